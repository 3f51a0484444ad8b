//! The route beside an activity.

use shmstat::Segment;
use shmstat_test_support::linger;

use crate::{segment, snapshot};

fn routes(segment: &Segment) -> Vec<String> {
    snapshot(segment).slots.into_iter().filter_map(|slot| slot.route).collect()
}

#[test]
fn a_route_lasts_as_long_as_its_activity_and_shows_through_inner_ones() {
    let segment = segment();
    segment.set_route("/nobody");
    let request = segment.activity("GET /users/7");
    assert_eq!(routes(&segment), [""; 0]);
    segment.set_route("/users/:id");
    let rendering = segment.activity("render");
    assert_eq!(routes(&segment), ["/users/:id"]);
    segment.set_route("/inner");
    // The route shares a word with the job.
    segment.progress("export", 3).advance(1);
    assert_eq!(routes(&segment), ["/inner"]);
    drop(rendering);
    assert_eq!(routes(&segment), ["/users/:id"]);
    drop(request);
    let _next = segment.activity("GET /");
    assert_eq!(routes(&segment), [""; 0]);
    assert_eq!(
        segment.reader().waits().unwrap().iter().find(|wait| wait.name.starts_with('/')),
        None
    );
}

#[test]
fn a_slot_that_changes_hands_loses_its_route_and_a_departure_keeps_it() {
    let segment = segment();
    linger(|| {
        std::mem::forget(segment.activity("GET /cart"));
        segment.set_route(&"é".repeat(200));
    })
    .kill();
    segment.fold().unwrap();
    assert_eq!(snapshot(&segment).departures[0].slot.route, Some("é".repeat(127)));
    let task = segment.task_slot();
    let _request = task.activity("GET /");
    assert_eq!(routes(&segment), [""; 0]);
}

#[test]
fn routes_without_end_leave_room_for_waits_and_never_show_another_route() {
    let segment = segment();
    let _request = segment.activity("GET /");
    (0..20_000).for_each(|id| segment.set_route(&format!("/users/{id}")));
    assert_eq!(routes(&segment), [""; 0]);
    segment.set_route("/users/5");
    let _waiting = segment.wait_event("db:query").unwrap().enter();
    assert_eq!(
        (routes(&segment), &snapshot(&segment).slots[0].waits),
        (vec!["/users/5".into()], &vec!["db:query".into()])
    );
}
