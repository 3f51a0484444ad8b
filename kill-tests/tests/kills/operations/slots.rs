//! Current state.

use crate::scenario::Scenario;
use crate::server::MAIL;

#[test]
fn role_state_and_waits() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        steps.begin();
        // The rival adds this name too.
        segment.set_role("rival").unwrap();
        steps.next();
        segment.idle_state("idle").unwrap().set();
        steps.next();
        let query = segment.wait_event("db:query").unwrap();
        let outer = query.enter();
        steps.next();
        let _inner = query.enter();
        steps.next();
        drop(outer);
        steps.end();
    })
    .run(|seen| {
        seen[4]
            .expect("slot of victim", "role=rival state=idle/true waits=db:query waits=db:query");
        seen[5].expect("slot of victim", "role=rival state=idle/true waits=db:query");
    });
}

#[test]
fn activity_and_attributes() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        steps.begin();
        let outer = segment.activity("POST /orders/export");
        steps.next();
        let inner = segment.activity("SELECT * FROM orders");
        steps.next();
        for guard in [inner, outer] {
            drop(guard);
            steps.next();
        }
        for client in ["10.0.0.7:40000", "192.168.100.200:50000"] {
            segment.set_attribute("client", client);
            steps.next();
        }
        segment.clear_attribute("client");
        steps.end();
    })
    .run(|seen| {
        seen[2].expect("slot of victim", "role= does=SELECT * FROM orders");
        seen[3].expect("slot of victim", "role= does=POST /orders/export");
        seen[6]
            .expect("slot of victim", "role= did=POST /orders/export client=192.168.100.200:50000");
        seen[7].expect("slot of victim", "role= did=POST /orders/export");
    });
}

#[test]
fn progress() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        steps.begin();
        let export = segment.progress("export", 10);
        steps.next();
        export.set("counting rows", 4, 20);
        steps.next();
        export.advance(1);
        steps.next();
        drop(export);
        steps.end();
    })
    .run(|seen| {
        seen[3].expect("slot of victim", "role= progress=export/counting rows/5/20");
        seen[4].expect("slot of victim", "role=");
    });
}

/// The second task gets the slot of the first, with what that left in it.
#[test]
fn task_slots() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        steps.begin();
        let first = segment.task_slot();
        steps.next();
        first.set_attribute("client", "10.0.0.7");
        steps.next();
        drop(first);
        steps.next();
        let second = segment.task_slot();
        steps.next();
        let _request = second.activity("GET /feed");
        steps.end();
    })
    .run(|seen| {
        seen[2].expect("task of victim", "role= client=10.0.0.7");
        seen[3].expect_no("task of victim");
        seen[4].expect("task of victim", "role=");
        seen[5].expect("task of victim", "role= does=GET /feed");
    });
}

/// The thread gets the slot and the entries of one that has ended.
#[test]
fn a_thread_takes_a_parked_slot() {
    Scenario::new(&|server, steps| {
        let (segment, jobs) = (server.segment(), server.jobs());
        let earlier = || {
            segment.set_thread_role("loader").unwrap();
            segment.set_attribute("file", "a.csv");
            jobs.update(MAIL, |m| m.finish(100));
        };
        let later = || {
            steps.begin();
            segment.attach_id().unwrap();
            steps.next();
            jobs.update(MAIL, |m| m.finish(100));
            steps.next();
        };
        std::thread::scope(|scope| {
            scope.spawn(earlier).join().unwrap();
            scope.spawn(later).join().unwrap();
        });
        steps.end();
    })
    .run(|seen| {
        seen[0].expect("slot of victim", "role=");
        seen[1].expect("slot of victim", "role= | role=");
        seen[3].expect("slot of victim", "role=");
        seen[3].expect("jobs{mail} share of victim", "done=200 time=[0, 2]/200 slowest=100");
    });
}
