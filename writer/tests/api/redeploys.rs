//! Old and new definitions of one kind, side by side.

use shmstat::{Buckets, Definition, DynamicHandle, Field};
use shmstat_test_support::{Child, fork, in_child};

use crate::*;

fn old() -> Definition {
    Definition::new("http")
        .label("route")
        .field(Field::counter("requests"))
        .field(Field::counter("dropped"))
        .field(Field::histogram("latency", [1.0]))
}

/// Adds a field, drops one, changes the buckets and the help, and moves what stays.
fn new() -> Definition {
    Definition::new("http")
        .label("route")
        .field(Field::histogram("latency", [0.5, 2.0]))
        .field(Field::counter("added"))
        .field(Field::counter("requests").help("Now explained."))
}

fn record(http: &DynamicHandle) {
    let definition = http.definition();
    http.update(&vec!["/"; definition.labels.len()], |update| {
        for (index, field) in definition.fields.iter().enumerate() {
            if field.bounds().is_empty() {
                update.add(index, 1)
            } else {
                update.observe(index, 0.75)
            }
        }
    });
}

/// Records once now, and once more at each step.
fn worker(segment: &Segment, definition: Definition) -> Child {
    let mut worker = fork(|parent| {
        let http = segment.register_definition(definition).unwrap();
        loop {
            record(&http);
            parent.pause();
        }
    });
    worker.await_pause();
    worker
}

fn histogram(counts: &[u64]) -> Value {
    Value::Histogram(Buckets::new(counts.into(), counts.iter().sum::<u64>() as f64 * 0.75))
}

#[track_caller]
fn assert_shows(segment: &Segment, definition: Definition, totals: &[Value]) {
    let http = kind(segment, "http");
    assert_eq!(http.definition, definition);
    assert_eq!(http.series.iter().map(|series| &series.total[..]).collect::<Vec<_>>(), [totals]);
}

#[test]
fn old_and_new_workers_overlap_and_unchanged_fields_carry_on() {
    let segment = segment();
    worker(&segment, old()).kill();
    segment.fold().unwrap();
    let mut old_worker = worker(&segment, old());
    let mut new_worker = worker(&segment, new());
    old_worker.step();
    new_worker.step();
    // An old worker that is respawned during the overlap does not take the page back.
    let late = worker(&segment, old());
    let totals = [histogram(&[0, 2, 0]), Value::Unsigned(2), Value::Unsigned(6)];
    assert_shows(&segment, new(), &totals);
    assert_eq!(kind(&segment, "http").other_definitions, 1);

    drop((old_worker, late));
    assert_tidy(&segment);
    assert_shows(&segment, new(), &totals);
    assert_eq!(kind(&segment, "http").other_definitions, 0);

    // With the whole server down, the last definition stays.
    new_worker.kill();
    assert_tidy(&segment);
    assert_shows(&segment, new(), &totals);
}

#[test]
fn a_canary_that_is_rolled_back_leaves_the_old_totals_whole() {
    let segment = segment();
    let _old_worker = worker(&segment, old());
    worker(&segment, new()).kill();
    for _folded in [false, true] {
        assert_shows(
            &segment,
            old(),
            &[Value::Unsigned(2), Value::Unsigned(1), histogram(&[1, 0])],
        );
        assert_tidy(&segment);
    }
    assert_eq!(kind(&segment, "http").other_definitions, 0);
}

#[test]
fn a_rollback_after_the_old_definition_was_freed_carries_on_what_both_have() {
    let segment = segment();
    worker(&segment, old()).kill();
    let new_worker = worker(&segment, new());
    assert_tidy(&segment);
    let _old_worker = worker(&segment, old());
    assert_shows(&segment, old(), &[Value::Unsigned(3), Value::Unsigned(1), histogram(&[1, 0])]);
    new_worker.kill();
    assert_tidy(&segment);
    assert_shows(&segment, old(), &[Value::Unsigned(3), Value::Unsigned(1), histogram(&[1, 0])]);
}

#[test]
fn new_labels_start_new_series_and_the_old_ones_are_freed() {
    let segment = segment();
    let mut old_worker = worker(&segment, old());
    let relabelled = || old().label("method").series_limit(2);
    let mut new_worker = worker(&segment, relabelled());
    old_worker.step();
    new_worker.step();
    assert_shows(
        &segment,
        relabelled(),
        &[Value::Unsigned(2), Value::Unsigned(2), histogram(&[2, 0])],
    );

    old_worker.kill();
    assert_tidy(&segment);
    segment
        .register_definition(relabelled())
        .unwrap()
        .update(&["/b", "GET"], |update| update.add(0, 1));
    assert_eq!(parts(&segment, "http", &["/b", "GET"])[0], 1);
}

#[test]
fn endless_redeploys_need_no_upkeep_and_keep_the_file_flat() {
    let segment = segment();
    let deploy = |numbers: std::ops::Range<u32>| {
        for n in numbers {
            let definition =
                old().field(Field::histogram("changing", [f64::from(n)]).help("x".repeat(2000)));
            in_child(|| record(&segment.register_definition(definition).unwrap()));
        }
        snapshot(&segment).segment.size
    };
    let early = deploy(0..100);
    assert_eq!(deploy(100..400), early);
    assert_eq!(parts(&segment, "http", &["/"])[0], 400);
}

#[test]
fn a_handle_from_before_a_fork_works_after_its_definition_was_freed() {
    let segment = segment();
    let http = segment.register_definition(old()).unwrap();
    segment.remove(&shmstat::Selection::kind("http")).unwrap();
    worker(&segment, new()).kill();
    in_child(|| record(&http));
    assert_shows(&segment, old(), &[Value::Unsigned(2), Value::Unsigned(1), histogram(&[1, 0])]);
}

#[test]
fn naming_a_unit_keeps_the_totals_and_changing_it_does_not() {
    let segment = segment();
    let timed = |unit: &str| Definition::new("http").field(Field::counter("time").unit(unit));
    let _unnamed = worker(&segment, timed(""));
    let _seconds = worker(&segment, timed("seconds"));
    assert_shows(&segment, timed("seconds"), &[Value::Unsigned(2)]);
    let _milliseconds = worker(&segment, timed("milliseconds"));
    assert_shows(&segment, timed("milliseconds"), &[Value::Unsigned(1)]);
}
