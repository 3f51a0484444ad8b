//! Current state.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use shmstat::FutureExt;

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

/// The second task gets the annex of the first.
#[test]
fn many_attributes_and_counters() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        let first = segment.task_slot();
        ["a", "b", "c", "d"].iter().for_each(|name| first.set_attribute(name, "1"));
        steps.begin();
        first.set_attribute("e", "2");
        steps.next();
        drop(first);
        steps.next();
        let export = segment.progress("export", 10);
        steps.next();
        export.set_counters(&[("rows", 1), ("bytes", 2)]);
        steps.next();
        export.set_counters(&[("rows", 3), ("bytes", 4)]);
        steps.end();
    })
    .run(|seen| {
        seen[1].expect("task of victim", "role= a=1 b=1 c=1 d=1 e=2");
        seen[5].expect("slot of victim", "role= progress=export//0/10 rows:3 bytes:4");
    });
}

#[test]
fn a_future_in_a_slot() {
    Scenario::new(&|server, steps| {
        let slot = server.segment().task_slot();
        let mut waker = None;
        let future = poll_fn(|context| {
            waker = Some(context.waker().clone());
            steps.next();
            Poll::<()>::Pending
        });
        steps.begin();
        let mut future = Box::pin(future.in_slot(slot.clone()));
        steps.next();
        _ = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        steps.next();
        drop(future);
        steps.next();
        waker.unwrap().wake();
        server.segment().wait_event_with_help("wal:flush", "The log.").unwrap();
        steps.end();
    })
    .run(|seen| {
        for (step, phase) in ["", " woken", " running", " awaiting", "", ""].into_iter().enumerate()
        {
            seen[step].expect("task of victim", &format!("role={phase}"));
        }
        seen[5].expect("help", "The log.");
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
