//! `reset`, `remove`, `limit` and `rm`.

use std::path::Path;

use serde_json::json;
use shmstat::{Definition, Field, Segment};
use shmstat_test_support::{Child, Signal, fork, linger};

use crate::support::*;

/// A dead worker's requests, and a live one that repeats its own at each step.
fn server(place: &Place) -> (Segment, Child) {
    let segment = place.open();
    let work = || {
        request(&segment, "/a", 200, 0.5);
        request(&segment, "/b", 200, 0.5);
        request(&segment, "/b", 500, 0.5);
        jobs(&segment, 10);
    };
    linger(work).kill();
    let mut worker = fork(|parent| {
        loop {
            work();
            parent.pause();
        }
    });
    worker.await_pause();
    (segment, worker)
}

#[test]
fn reset_clears_live_and_exited_counts_of_a_stopped_worker_and_spares_gauges() {
    let place = Place::new();
    let (name, (_segment, mut worker)) = (&place.segment, server(&place));
    worker.signal(Signal::SIGSTOP);
    worker.peek();
    assert_eq!(run(&["reset", name]), "Reset 2 kinds.\n");
    assert_eq!(totals(name, "http.requests"), json!([0, 0, 0]));
    assert_eq!(totals(name, "http.open"), json!([1, 1, 1]));
    assert_row(&run(&["stats", name]), "jobs [reset 2");

    worker.signal(Signal::SIGCONT);
    worker.step();
    worker.kill();
    assert_eq!(totals(name, "http.requests"), json!([1, 1, 1]));
    assert_eq!(totals(name, "jobs.done"), json!([10]));
}

#[test]
fn reset_can_be_narrowed_to_kinds_series_or_extremes() {
    let place = Place::new();
    let (name, _server) = (&place.segment, server(&place));
    fails(&["reset", name, "http", "typo"], &["nothing matches \"typo\"", "http, jobs"]);
    fails(&["reset", name, "-l", "route=/c"], &["no series", "shmstat stats"]);
    assert_eq!(run(&["reset", name, "j*"]), "Reset 1 kind.\n");
    assert_eq!(run(&["reset", name, "-l", "route=/b", "-l", "status=200"]), "Reset 1 series.\n");
    assert_eq!(totals(name, "jobs.done"), json!([0]));
    assert_eq!(totals(name, "http.slowest"), json!([0.5, null, 0.5]));
    assert_row(&run(&["stats", name, "http.requests"]), "/b 200 0 reset ");

    run(&["reset", name, "--extremes"]);
    assert_eq!(totals(name, "http.slowest"), json!([null, null, null]));
    assert_eq!(totals(name, "http.requests"), json!([2, 0, 2]));
}

#[test]
fn restarting_a_view_lowers_no_total() {
    let place = Place::new();
    let (name, (_segment, mut worker)) = (&place.segment, server(&place));
    run(&["reset", name, "--pid", &worker.pid().to_string()]);
    worker.step();
    let table = run(&["stats", name, "jobs", "--per-process"]);
    assert_row(&table, &format!("{} - 10 restarted ", worker.pid()));
    assert_row(&table, "(total) 30");
    fails(&["reset", name, "--attach-id", "999"], &["no such live process", "shmstat ps"]);
}

#[test]
fn what_is_removed_is_gone_until_a_later_update_starts_it_from_zero() {
    let place = Place::new();
    let (name, (_segment, mut worker)) = (&place.segment, server(&place));
    assert_eq!(run(&["remove", name, "http", "--label", "route=/b"]), "Removed 2 series.\n");
    assert_eq!(run(&["remove", name, "jobs"]), "Removed 1 kind.\n");
    assert_eq!(totals(name, "http.requests"), json!([2]));
    fails(&["stats", name, "jobs"], &["the kinds are http"]);
    worker.step();
    assert_eq!(totals(name, "http.requests"), json!([3, 1, 1]));
    assert_eq!(totals(name, "jobs.done"), json!([10]));
}

#[test]
fn a_limit_changes_while_the_server_runs() {
    let place = Place::new();
    let (name, (segment, _worker)) = (&place.segment, server(&place));
    run(&["limit", name, "http", "3"]);
    request(&segment, "/c", 200, 0.5);
    assert_row(&run(&["stats", name, "http.requests"]), "(overflow) (overflow) 1");
    assert_row(&run(&["info", name]), "http 5 3 3 has overflowed");

    run(&["limit", name, "http", "2000000"]);
    request(&segment, "/c", 200, 0.5);
    assert_eq!(run(&["remove", name, "http", "--overflow"]), "Removed 1 series.\n");
    assert_eq!(totals(name, "http.requests"), json!([2, 2, 2, 1]));
    fails(&["limit", name, "http", "0"], &["from 1 to"]);
}

#[test]
fn commands_that_change_a_segment_are_not_among_its_exits() {
    let place = Place::new();
    let name = &place.segment;
    let segment = place.open();
    request(&segment, "/", 200, 0.5);
    run(&["reset", name]);
    run(&["limit", name, "*", "5"]);
    fails(&["remove", name, "*", "-l", "a=b"], &[]);
    let snapshot = segment.reader().snapshot().unwrap();
    assert_eq!((snapshot.departures, snapshot.exits), Default::default());
}

#[test]
fn a_segment_whose_slots_and_names_are_used_up_can_be_looked_after() {
    let place = Place::new();
    let name = &place.segment;
    let segment = Segment::options().slots(1).create(name).unwrap();
    jobs(&segment, 1);
    request(&segment, "/", 200, 0.5);
    // A segment has room for 16,384 names, whichever sort they are of.
    for number in 0..17_000 {
        let _ = segment.wait_event(&format!("db:{number}"));
        let _ = segment.set_role(&format!("worker {number}"));
    }
    run(&["reset", name]);
    assert_eq!(totals(name, "jobs.done"), json!([0]));
    run(&["limit", name, "http", "5"]);
    run(&["remove", name, "jobs"]);
    let kinds = &json(&["info", name])["kinds"];
    assert_eq!(json!([kinds[0]["series_limit"], kinds[1]]), json!([5, null]));
}

#[test]
fn a_kind_without_labels_has_no_limit_to_change() {
    let place = Place::new();
    let (name, (segment, _worker)) = (&place.segment, server(&place));
    let _joins =
        segment.register_definition(Definition::new("joins").field(Field::counter("done")));
    let limits = || {
        let kinds = json(&["info", name])["kinds"].clone();
        [0, 1, 2].map(|kind| kinds[kind]["series_limit"].clone())
    };
    let [_, jobs, joins] = limits();
    fails(&["limit", name, "jobs", "5"], &["kind \"jobs\"", "no labels", "shmstat info"]);
    fails(&["limit", name, "j*", "5"], &["match \"j*\"", "no labels"]);
    assert_eq!(run(&["limit", name, "*", "5"]), "Set the series limit of 1 kind to 5.\n");
    assert_eq!(limits(), [json!(5), jobs, joins]);
}

#[test]
fn json_names_what_was_changed() {
    let place = Place::new();
    let (name, (_segment, worker)) = (&place.segment, server(&place));
    let both = json!({"kinds": ["http", "jobs"], "series": null});
    assert_eq!(json(&["reset", name]), both);
    assert_eq!(json(&["reset", name, "--extremes"]), both);
    assert_eq!(json(&["reset", name, "-l", "status=200"]), json!({"kinds": ["http"], "series": 2}));

    let slots = json(&["ps", name]);
    let slot = slots.as_array().unwrap().iter().find(|slot| slot["pid"] == worker.pid()).unwrap();
    assert_eq!(
        json(&["reset", name, "--pid", &worker.pid().to_string()]),
        json!({"pid": worker.pid(), "attach_id": slot["attach_id"]})
    );
    assert_eq!(json(&["limit", name, "*", "9"]), json!({"kinds": ["http"], "series_limit": 9}));
    assert_eq!(
        json(&["remove", name, "*", "-l", "route=/a"]),
        json!({"kinds": ["http"], "series": 1})
    );
    assert_eq!(json(&["remove", name, "*"]), both);
}

#[test]
fn rm_refuses_while_writers_live_unless_forced() {
    let place = Place::new();
    let name = &place.segment;
    let writer = || linger(|| std::mem::forget(place.open()));
    let first = writer();
    fails(&["rm", name], &["1 live process", "--force"]);
    first.kill();
    assert_eq!(json(&["rm", name]), json!({"removed": name}));

    let _second = writer();
    run(&["rm", name, "--force"]);
    assert!(!Path::new(name).exists());
}
