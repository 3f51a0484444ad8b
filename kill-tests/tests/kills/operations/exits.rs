//! Routes, and the notes on a death.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use shmstat::Segment;
use shmstat_test_support::linger;

use crate::scenario::Scenario;
use crate::server;

/// A worker was killed in two requests, and has not been folded.
fn crashed_past(path: &Path) {
    server::quiet_past(path);
    let segment = Segment::open(path).unwrap();
    linger(|| {
        ["GET /a", "GET /b"]
            .into_iter()
            .for_each(|text| std::mem::forget(segment.task_slot().activity(text)))
    })
    .kill();
}

#[test]
fn route() {
    Scenario::new(&|server, steps| {
        let request = server.segment().activity("GET /users/7");
        steps.begin();
        server.segment().set_route("/users/{id}");
        steps.end();
        std::mem::forget(request);
    })
    .run(|seen| {
        assert_eq!(
            seen.iter().map(|seen| seen.mentions("route=/users/{id}")).collect::<Vec<_>>(),
            [false, true]
        )
    });
}

#[test]
fn fold_with_requests() {
    Scenario::new(&|server, steps| {
        server.segment().attach_id().unwrap();
        steps.begin();
        server.segment().fold().unwrap();
        steps.end();
    })
    .past(&crashed_past)
    .run(|seen| {
        assert_eq!(seen[0].differences(seen[1]), [].into());
        assert!(seen[1].mentions("requests of"));
    });
}

#[test]
fn record_exit() {
    Scenario::new(&|server, steps| {
        let departures = server.segment().reader().snapshot().unwrap().departures;
        let crashed = departures.iter().find(|gone| gone.requests.len() == 2).unwrap();
        server.segment().attach_id().unwrap();
        steps.begin();
        server.segment().record_exit(crashed.slot.process.pid, ExitStatus::from_raw(11));
        steps.end();
    })
    .past(&crashed_past)
    .apart(&["cause of", "signal of"])
    .run(|seen| {
        assert!(
            !seen[0].mentions("cause of")
                && seen[1].mentions("cause of")
                && seen[1].mentions("signal of")
        )
    });
}
