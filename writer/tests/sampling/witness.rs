//! What an always-on sampler knows of routes and of deaths.

use std::time::{Duration, SystemTime};

use shmstat::reader::ExitCause;
use shmstat::{AlwaysOnOptions, Segment};
use shmstat_test_support::{eventually, linger};

#[test]
fn a_sampler_keeps_routes_and_notes_when_a_worker_died_and_how_large_it_was() {
    const BALLAST: usize = 64 << 20;
    let segment = Segment::unnamed().unwrap();
    let worker = linger(|| {
        std::hint::black_box(vec![1u8; BALLAST].leak());
        std::mem::forget(segment.activity("GET /users/7"));
        segment.set_route("/users/{id}");
    });
    let options = AlwaysOnOptions::new().history_interval(Duration::from_millis(20));
    let _sampling = segment.start_sampler(&options).unwrap();
    let (reader, route) = (segment.reader(), Some("/users/{id}".to_owned()));
    // By its second step, it has read the worker's memory.
    let ticks = || reader.snapshot().unwrap().profile().map_or(0, |profile| profile.ticks);
    let first = eventually("it samples", || Some(ticks()).filter(|&ticks| ticks > 0));
    eventually("it goes on", || (ticks() > first).then_some(()));

    let snapshot = reader.snapshot().unwrap();
    let routes = |by_route| {
        let rows = snapshot.stored_profile(None, by_route).unwrap().rows;
        Vec::from_iter(rows.into_iter().filter(|row| !row.idle).map(|row| row.route))
    };
    assert_eq!((routes(true), routes(false)), (vec![route.clone()], vec![None]));
    assert_eq!(eventually("a moment", || reader.history().unwrap().pop()).slots[0].route, route);

    let killed_at = SystemTime::now();
    worker.kill();
    let gone = eventually("it is noticed", || {
        reader.snapshot().unwrap().departures.pop().filter(|gone| gone.rss_bytes.is_some())
    });
    assert!(gone.rss_bytes > Some(BALLAST as u64) && gone.left_at > Some(killed_at), "{gone:?}");
    eventually("it is counted", || {
        let mut counts = reader.snapshot().unwrap().exits.by_cause();
        counts.find(|&count| count == (ExitCause::Unknown, 1))
    });
    assert_eq!(reader.snapshot().unwrap().departures, [gone]);
}
