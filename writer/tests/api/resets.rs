//! Resets, removals, and restarting one process's view.

use shmstat::{Definition, Field, Gauge, Maximum, Selection};
use shmstat_test_support::{Signal, fork, in_child, linger};

use crate::*;

#[derive(Kind)]
#[kind(labels = Id)]
struct Queue {
    jobs: Counter,
    longest: Maximum,
    #[field(outlives)]
    depth: Gauge,
}

fn record(queue: &shmstat::Handle<Queue>, id: u64, n: i64) {
    queue.update(Id { id }, |m| {
        m.jobs.add(n as u64);
        m.longest.observe(n);
        m.depth.add(n);
    });
}

fn totals(segment: &Segment, id: u64) -> Option<(u64, Option<i64>, Option<i64>)> {
    Queue::totals(&snapshot(segment), Id { id })
        .map(|totals| (totals.jobs, totals.longest, totals.depth))
}

#[test]
fn a_reset_clears_live_dead_folded_and_stopped_writers_and_spares_gauges() {
    for selection in
        [Selection::everything(), Selection::kind("queue"), Selection::series("queue", &["1"])]
    {
        let segment = segment();
        let queue = segment.register::<Queue>().unwrap();
        in_child(|| record(&queue, 1, 1000));
        segment.fold().unwrap();
        in_child(|| record(&queue, 1, 100));
        let mut stopped = fork(|parent| {
            record(&queue, 1, 10);
            parent.pause();
            record(&queue, 1, 2);
        });
        stopped.await_pause();
        stopped.signal(Signal::SIGSTOP);
        let before = snapshot(&segment).taken_at;
        assert_eq!(series(&segment, "queue", &["1"]).reset_at, None);

        assert_eq!(segment.reset(&selection).unwrap(), 1);
        assert_eq!(totals(&segment, 1), Some((0, None, Some(1110))));
        assert!(series(&segment, "queue", &["1"]).reset_at >= Some(before));

        stopped.signal(Signal::SIGCONT);
        stopped.resume();
        stopped.join();
        assert_eq!(totals(&segment, 1), Some((2, Some(2), Some(1112))));
        assert_tidy(&segment);
        assert_eq!(totals(&segment, 1), Some((2, Some(2), Some(1112))));
    }
}

#[test]
fn a_reset_of_one_series_spares_the_others_and_reaches_held_handles() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    let held = [1, 2].map(|id| hits.series(Id { id }));
    for _ in 0..2 {
        held.iter().for_each(|hit| hit.update(|m| m.count.add(5)));
        segment.reset(&Selection::series("hits", &["1"])).unwrap();
    }
    held[0].update(|m| m.count.inc());
    assert_eq!([parts(&segment, "hits", &["1"])[0], parts(&segment, "hits", &["2"])[0]], [1, 10]);
    assert_eq!(series(&segment, "hits", &["2"]).reset_at, None);
    assert_eq!(segment.reset(&Selection::series("hits", &["3"])).unwrap(), 0);
    assert_eq!(segment.reset(&Selection::kind("absent")).unwrap(), 0);
}

#[test]
fn extremes_can_be_reset_alone() {
    for selection in [Selection::kind("queue"), Selection::series("queue", &["1"])] {
        let segment = segment();
        let queue = segment.register::<Queue>().unwrap();
        in_child(|| record(&queue, 1, 100));
        segment.fold().unwrap();
        record(&queue, 1, 10);
        segment.reset_extremes(&selection).unwrap();
        assert_eq!(totals(&segment, 1), Some((110, None, Some(110))));
        record(&queue, 1, 3);
        in_child(|| record(&queue, 1, 1));
        assert_tidy(&segment);
        assert_eq!(totals(&segment, 1), Some((114, Some(3), Some(114))));
        let series = series(&segment, "queue", &["1"]);
        assert_eq!((series.reset_at.is_some(), series.extremes_reset_at.is_some()), (false, true));
    }
}

#[test]
fn a_restarted_view_lowers_no_total() {
    let segment = segment();
    let queue = segment.register::<Queue>().unwrap();
    let mut worker = fork(|parent| {
        for n in [10, 3, 20] {
            record(&queue, 1, n);
            parent.pause();
        }
    });
    worker.await_pause();
    record(&queue, 1, 1);
    let share = |at: usize| series(&segment, "queue", &["1"]).shares.swap_remove(at);
    let values = |at| share(at).values.iter().map(Value::as_f64).collect::<Vec<_>>();

    segment.restart_view(share(1).process.attach_id).unwrap();
    assert_eq!(values(1), [Some(0.0), None, Some(10.0)]);
    worker.step();
    assert_eq!(values(1), [Some(3.0), None, Some(13.0)]);
    worker.step();
    assert_eq!(values(1), [Some(23.0), Some(20.0), Some(33.0)]);
    assert_eq!(values(0), [Some(1.0); 3]);
    assert_eq!([0, 1].map(|at| share(at).restarted_at.is_some()), [false, true]);

    worker.kill();
    assert_tidy(&segment);
    assert_eq!(totals(&segment, 1), Some((34, Some(20), Some(34))));
}

#[test]
fn what_is_removed_is_gone_for_every_process_and_starts_again_from_zero() {
    for selection in [
        Selection::series("queue", &["1"]),
        Selection::matching("queue", &[]),
        Selection::kind("queue"),
    ] {
        let segment = segment();
        let queue = segment.register::<Queue>().unwrap();
        let held = queue.series(Id { id: 1 });
        record(&queue, 1, 1000);
        in_child(|| record(&queue, 1, 100));
        segment.fold().unwrap();
        let idle = linger(|| record(&queue, 1, 10));

        assert_eq!(segment.remove(&selection).unwrap(), 1);
        assert_eq!(totals(&segment, 1), None);
        // Another series takes its id first.
        record(&queue, 2, 7);
        held.update(|m| m.depth.inc());
        idle.kill();
        assert_tidy(&segment);
        assert_eq!(
            [totals(&segment, 1), totals(&segment, 2)],
            [Some((0, None, Some(1))), Some((7, Some(7), Some(7)))]
        );
    }
}

#[test]
fn removal_by_labels_takes_those_that_match_them_all() {
    let segment = segment();
    let http = segment.register::<Http>().unwrap();
    for (route, status) in [("/a", 200), ("/a", 500), ("/b", 500)] {
        http.update(Request { route, status }, |m| m.requests.inc());
    }
    assert_eq!(
        segment
            .remove(&Selection::matching("http", &[("route", "/b"), ("status", "200")]))
            .unwrap(),
        0
    );
    assert_eq!(segment.remove(&Selection::matching("http", &[("status", "500")])).unwrap(), 2);
    assert_eq!(
        kind(&segment, "http")
            .series
            .iter()
            .map(|series| series.labels.join(" "))
            .collect::<Vec<_>>(),
        ["/a 200"]
    );
}

#[test]
fn a_million_series_a_hundred_at_a_time_keep_the_file_flat() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    let cycle = |ids: std::ops::Range<u64>| {
        for id in ids {
            hits.update(Id { id: id + 100 }, |m| m.count.inc());
            segment.remove(&Selection::series("hits", &[id.to_string()])).unwrap();
        }
        snapshot(&segment).segment.size
    };
    let early = cycle(0..10_000);
    assert_eq!(cycle(10_000..1_000_000), early);
    let hits = kind(&segment, "hits");
    assert_eq!((hits.series.len(), grand_total(&hits)), (100, 100));
}

#[test]
fn the_place_of_a_removed_kind_is_reused() {
    let segment = segment();
    let cycle = |numbers: std::ops::Range<u32>| {
        for name in numbers.map(|n| format!("plugin{n}")) {
            let plugin = segment
                .register_definition(
                    Definition::new(&name).label("id").field(Field::counter("count")),
                )
                .unwrap();
            let record = || {
                (0..50).for_each(|id| plugin.update(&[&id.to_string()], |update| update.add(0, 1)))
            };
            record();
            in_child(record);
            segment.remove(&Selection::kind(name)).unwrap();
        }
        segment.reader().check().unwrap()
    };
    let early = cycle(0..5);
    assert_eq!(cycle(5..200), early);
    assert!(snapshot(&segment).kinds.is_empty());
}
