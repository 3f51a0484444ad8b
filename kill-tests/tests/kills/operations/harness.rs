//! The harness itself must fail when it should.

use crate::scenario::Scenario;
use crate::server::MAIL;

#[test]
#[should_panic(expected = "that was after")]
fn two_updates_passed_off_as_one_are_caught() {
    Scenario::new(&|server, steps| {
        let mail = server.jobs().series(MAIL);
        steps.begin();
        mail.update(|m| m.done.add(100));
        mail.update(|m| m.slowest.observe(1000));
        steps.end();
    })
    .apart(&["jobs"])
    .run(|_| {});
}
