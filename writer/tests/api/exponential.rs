//! Exponential histograms.

use shmstat::{Definition, ExponentialBuckets, ExponentialHistogram, Field, Gauge, Selection};
use shmstat_test_support::{fork, in_child, linger};

use crate::*;

#[derive(Kind)]
#[kind(labels = Id, series_limit = 1000)]
struct Calls {
    count: Counter,
    time: ExponentialHistogram,
    #[field(schema = 8)]
    fine: ExponentialHistogram,
    open: Gauge,
}

const ONE: Id = Id { id: 1 };

fn time(segment: &Segment) -> ExponentialBuckets {
    Calls::totals(&snapshot(segment), ONE).unwrap().time
}

/// The count of each bucket that is not empty, under its upper bound.
fn ranges(value: &Value) -> Vec<(f64, u64)> {
    value.as_exponential().unwrap().ranges().map(|(_, upper, count)| (upper, count)).collect()
}

fn observe(segment: &Segment, values: &[f64]) {
    let calls = segment.register::<Calls>().unwrap();
    values.iter().for_each(|&value| calls.update(ONE, |m| m.time.observe(value)));
}

#[test]
fn every_percentile_is_within_five_percent_at_any_size_and_sign() {
    let mut random = fastrand::Rng::with_seed(1);
    for (least, most) in [(1e-9, 1e6), (1.0, 1e13), (4.4e-7, 4.5e-7), (1e-30, 1e30_f64)] {
        let mut values = Vec::from_iter((0..2000).map(|_| {
            let sign = [1.0, 1.0, -1.0, 0.0][random.usize(..4)];
            sign * least * (most / least).powf(random.f64())
        }));
        let segment = segment();
        let calls = segment.register::<Calls>().unwrap().series(ONE);
        for &value in &values {
            calls.update(|m| {
                [&mut m.time, &mut m.fine].into_iter().for_each(|it| it.observe(value))
            });
        }
        values.sort_by(f64::total_cmp);
        let totals = Calls::totals(&snapshot(&segment), ONE).unwrap();
        for (buckets, error) in [(totals.time, 0.044), (totals.fine, 0.0014)] {
            assert_eq!(buckets.count(), 2000);
            for (below, &value) in values.iter().enumerate() {
                let estimate = buckets.quantile((below + 1) as f64 / 2000.0).unwrap();
                assert!((estimate - value).abs() <= error * value.abs(), "{estimate} for {value}");
            }
        }
    }
}

#[test]
fn buckets_have_prometheus_s_indexes_and_what_cannot_be_summed_is_refused() {
    let segment = segment();
    observe(&segment, &[1.0, 1.05, 2.0, 0.5, -4.0, 0.0, 1e-40, f64::NAN, f64::INFINITY]);
    let time = time(&segment);
    assert_eq!(time.positive, [(-8, 1), (0, 1), (1, 1), (8, 1)]);
    assert_eq!((time.negative, time.zeros), (vec![(16, 1)], 2));
    assert!((time.sum - 0.55).abs() < 1e-12);
    assert_eq!(snapshot(&segment).shortages.values, 2);
    let coarse = Definition::new("coarse").field(Field::exponential("size").schema(9));
    assert!(complaint(segment.register_definition(coarse)).contains("from -4 to 8"));
}

#[test]
fn a_dynamic_kind_counts_as_a_derived_one_and_takes_buckets_in_bulk() {
    let segment = segment();
    let values = [0.001, 3.0, -7.0, 0.0, 3.0, 1e9];
    observe(&segment, &values);
    let expected = time(&segment);
    let dynamic = segment.register_definition(Calls::definition()).unwrap();
    values.iter().for_each(|&value| dynamic.series(&["2"]).observe(1, value));
    dynamic.update(&["3"], |m| values.iter().for_each(|&value| m.observe(1, value)));
    dynamic.update(&["4"], |m| m.observe_exponential(1, &expected));
    let typed = segment.register::<Calls>().unwrap();
    typed.update(Id { id: 5 }, |m| values.iter().for_each(|&value| m.time.observe(value)));
    for id in 2..=5 {
        assert_eq!(Calls::totals(&snapshot(&segment), Id { id }).unwrap().time, expected, "{id}");
    }
    // It cannot be made finer.
    dynamic.update(&["4"], |m| m.observe_exponential(2, &expected));
    assert_eq!(snapshot(&segment).shortages.values, 1);
}

#[test]
fn counts_outlive_their_workers_through_folds_and_take_no_more_space() {
    let segment = segment();
    observe(&segment, &[1.0]);
    let round = || {
        linger(|| observe(&segment, &[1.0, 1024.0])).kill();
        in_child(|| observe(&segment, &[0.0, -2.0]));
        let before = series(&segment, "calls", &["1"]);
        assert_tidy(&segment);
        assert_eq!(series(&segment, "calls", &["1"]), before);
        segment.reader().check().unwrap().shared
    };
    let space = round();
    (0..9).for_each(|_| assert_eq!(round(), space));
    let found = series(&segment, "calls", &["1"]);
    assert_eq!(ranges(&found.live[1]), [(1.0, 1)]);
    assert_eq!(ranges(&found.exited[1])[1..], [(0.0, 10), (1.0, 10), (1024.0, 10)]);
    assert_eq!((time(&segment).count(), time(&segment).sum), (41, 10231.0));
}

#[test]
fn resets_and_removals_empty_the_live_and_the_exited_and_free_everything() {
    let segment = segment();
    segment.register::<Hits>().unwrap();
    let empty = segment.reader().check().unwrap();
    let worker = fork(|_| {
        in_child(|| observe(&segment, &[4.0]));
        segment.fold().unwrap();
        observe(&segment, &[1.0, 64.0]);
        segment.reset(&Selection::kind("calls")).unwrap();
        assert_eq!(time(&segment), ExponentialBuckets::default());
        observe(&segment, &[1.0]);
        assert_eq!(time(&segment).positive, [(0, 1)]);

        // Another series takes over the id, and so the pages.
        segment.remove(&Selection::series("calls", &["1"])).unwrap();
        segment.register::<Calls>().unwrap().update(Id { id: 2 }, |m| m.time.observe(64.0));
    });
    worker.join();
    assert_tidy(&segment);
    assert_eq!(ranges(&series(&segment, "calls", &["2"]).total[1]), [(64.0, 1)]);
    segment.remove(&Selection::kind("calls")).unwrap();
    assert_tidy(&segment);
    // Two more slots have been used.
    assert_eq!(segment.reader().check().unwrap().shared, empty.shared + 2 * 3840);
}

#[test]
fn a_restore_and_a_difference_keep_every_bucket() {
    let segment = segment();
    observe(&segment, &[1.0, -1e-9, 0.0, 5e12]);
    let before = snapshot(&segment);
    let restored = Segment::options().restore(before.clone()).unnamed().unwrap();
    assert_eq!(time(&restored), time(&segment));
    in_child(|| observe(&restored, &[1.0, 8.0]));
    assert_tidy(&restored);
    let after = snapshot(&restored);
    let difference = after.since(&before);
    let change = &difference.kinds[0].series[0].fields[1];
    assert_eq!(ranges(&change.change), [(1.0, 1), (8.0, 1)]);
    assert!(change.rate().unwrap() > 0.0);
}

#[cfg(feature = "files")]
#[test]
fn a_file_keeps_every_bucket_and_notices_a_change_to_one() {
    let (segment, directory) = (segment(), tempfile::tempdir().unwrap());
    let file = directory.path().join("saved.json");
    let saved = || {
        let snapshot = snapshot(&segment);
        snapshot.save(&file).unwrap();
        assert_eq!(Snapshot::load(&file).unwrap().kinds, snapshot.kinds);
        serde_json::from_slice::<serde_json::Value>(&std::fs::read(&file).unwrap()).unwrap()
    };
    assert_eq!(saved()["version"], 1);
    observe(&segment, &[1.0, -1e-9, 0.0, 5e12]);
    assert_eq!(saved()["version"], 2);
    for (buckets, cause) in [
        (serde_json::json!([[1, 1]]), "checksum"),
        (serde_json::json!([[2, 1], [1, 1]]), "in order"),
        (serde_json::json!([[2_000_000_000, 1]]), "in range"),
    ] {
        let mut json = saved();
        json["kinds"][0]["series"][0]["total"]["time"]["positive"] = buckets;
        std::fs::write(&file, json.to_string()).unwrap();
        assert!(complaint(Snapshot::load(&file)).contains(cause), "{cause}");
    }
}

/// So many pages that a baseline takes several blocks.
#[test]
fn a_share_counts_from_a_restarted_view() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap();
    let spread =
        |id| (0..1000).for_each(|at| calls.update(Id { id }, |m| m.fine.observe(1.03f64.powi(at))));
    (1..=2).for_each(spread);
    segment.restart_view(segment.attach_id().unwrap()).unwrap();
    assert_tidy(&segment);
    calls.update(Id { id: 2 }, |m| [1.0, 0.5].into_iter().for_each(|value| m.fine.observe(value)));
    let one = segment.reader().series_with_shares("calls", &["2"]).unwrap().unwrap().series;
    assert_eq!(one, series(&segment, "calls", &["2"]));
    assert_eq!(ranges(&one.shares[0].values[2]), [(0.5, 1), (1.0, 1)]);
    assert_eq!(one.total[2].as_exponential().unwrap().count(), 1002);
    assert_eq!(ranges(&series(&segment, "calls", &["1"]).shares[0].values[2]), []);
}

#[test]
fn the_overflow_series_has_pages_too_and_a_kind_that_is_off_makes_none() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap();
    segment.set_series_limit("calls", 1).unwrap();
    (0..4).for_each(|id| calls.update(Id { id }, |m| m.time.observe(4f64.powi(id as i32))));
    let overflow = kind(&segment, "calls").overflow().unwrap().clone();
    assert_eq!(ranges(&overflow.total[1]), [(4.0, 1), (16.0, 1), (64.0, 1)]);
    segment.switch_kind("calls", false).unwrap();
    calls.update(Id { id: 0 }, |m| {
        m.time.observe(1e9);
        m.open.inc();
    });
    let totals = Calls::totals(&snapshot(&segment), Id { id: 0 }).unwrap();
    assert_eq!((totals.time.count(), totals.open), (1, Some(1)));
}

#[test]
fn a_gauge_changes_once_in_an_update_that_needs_a_new_page() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap();
    let (held, dynamic) =
        (calls.series(ONE), segment.register_definition(Calls::definition()).unwrap());
    for value in [1.0, 100.0, 1e4] {
        held.update(|m| {
            m.open.inc();
            m.time.observe(value);
        });
        calls.update(ONE, |m| {
            m.open.inc();
            m.time.observe(value * 4.0);
        });
        dynamic.update(&["1"], |m| {
            m.add(3, 1);
            m.observe(1, value * 16.0);
        });
    }
    let totals = Calls::totals(&snapshot(&segment), ONE).unwrap();
    assert_eq!((totals.open, totals.time.count()), (Some(9), 9));
}

#[test]
fn an_update_is_seen_whole_while_pages_are_added_and_workers_are_killed() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap().series(ONE);
    let (mut last, mut settled) = (ExponentialBuckets::default(), 0);
    for seed in 0..20 {
        let mut worker = fork(|parent| {
            let mut random = fastrand::Rng::with_seed(seed);
            parent.report();
            loop {
                let value = (random.f64() * 40.0).exp2();
                calls.update(|m| {
                    m.count.inc();
                    m.time.observe(value);
                    m.time.observe(-value);
                });
                (0..200).for_each(|_| std::hint::spin_loop());
            }
        });
        worker.await_pause();
        let mut worker = Some(worker);
        for look in 0..20 {
            if let Some(worker) = worker.take_if(|_| look == 18) {
                worker.kill();
            }
            if look == 19 {
                assert_tidy(&segment);
            }
            let found = series(&segment, "calls", &["1"]);
            let now = found.total[1].as_exponential().unwrap();
            assert!(now.since(&last).is_some(), "a bucket has fallen");
            if !found.unsettled {
                assert_eq!(now.positive, now.negative);
                assert_eq!(now.count(), 2 * found.total[0].as_u64().unwrap());
                settled += 1;
            }
            last = now.clone();
        }
    }
    assert!(settled >= 40 && last.count() > 0);
}

#[test]
fn a_full_segment_drops_and_counts_only_the_updates_that_need_a_page() {
    let segment = Segment::options().max_size(2 << 20).unnamed().unwrap();
    let calls = segment.register::<Calls>().unwrap().series(ONE);
    let values = (0..40_000).map(|at| f64::from(at % 2 * 2 - 1) * 1e-30 * 1.0034f64.powi(at));
    values.for_each(|value| {
        calls.update(|m| {
            m.count.inc();
            m.fine.observe(value);
        })
    });
    let dropped = snapshot(&segment).shortages.dropped_updates;
    calls.update(|m| {
        m.count.inc();
        m.fine.observe(-1e-30);
    });
    let calls = kind(&segment, "calls");
    assert!(dropped > 0 && snapshot(&segment).shortages.dropped_updates == dropped);
    assert_eq!(grand_total(&calls) + dropped, 40_001);
    let observed =
        calls.series.iter().map(|series| series.total[2].as_exponential().unwrap().count());
    assert_eq!(observed.sum::<u64>(), grand_total(&calls));
}

#[test]
fn an_update_that_gets_no_page_still_changes_the_gauges_of_its_own_series() {
    let segment = Segment::options().max_size(2 << 20).unnamed().unwrap();
    let calls = segment.register::<Calls>().unwrap();
    segment.set_series_limit("calls", 1).unwrap();
    calls.update(ONE, |m| m.open.inc());
    // The overflow series gets the page, and then fills the segment.
    let values = (0..40_000).map(|at| f64::from(at % 2 * 2 - 1) * 1e-30 * 1.0034f64.powi(at));
    values.for_each(|value| calls.update(Id { id: 2 }, |m| m.fine.observe(value)));
    let dropped = snapshot(&segment).shortages.dropped_updates;
    calls.update(ONE, |m| {
        m.open.dec();
        m.count.inc();
        m.fine.observe(-1e-30);
    });
    assert_eq!(snapshot(&segment).shortages.dropped_updates, dropped + 1);
    let calls = kind(&segment, "calls");
    let open = calls.series.iter().map(|series| (series.overflow, series.total[3].as_f64()));
    assert_eq!(Vec::from_iter(open.filter(|it| it.1.is_some())), [(false, Some(0.0))]);
    assert_eq!(grand_total(&calls), 0);
}

#[test]
fn three_decades_cost_a_thread_less_than_two_kibibytes_of_the_segment() {
    let segment = segment();
    let latency = Definition::new("latency").label("id").field(Field::exponential("seconds"));
    let latency = segment.register_definition(latency).unwrap();
    let record = || {
        for id in (0..200).map(|id| id.to_string()) {
            (0..=30).for_each(|step| {
                latency.update(&[&id], |m| m.observe(0, 1e-3 * 10f64.powf(f64::from(step) / 10.0)))
            });
        }
    };
    record();
    let before = segment.reader().check().unwrap();
    std::thread::scope(|scope| scope.spawn(record).join().unwrap());
    let after = segment.reader().check().unwrap();
    let each = (after.live - before.live) / 200;
    assert!((1300..2048).contains(&each), "{each}");
}
