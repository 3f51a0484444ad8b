//! Gauges: one value for each process.

use shmstat::Gauge;
use shmstat_test_support::{in_child, linger};

use crate::*;

#[derive(Kind)]
struct Levels {
    sum: Gauge,
    #[field(combine = min)]
    min: Gauge,
    #[field(combine = max)]
    max: Gauge<f64>,
    #[field(combine = latest)]
    latest: Gauge,
}

#[derive(Kind)]
struct Kept {
    #[field(outlives)]
    sum: Gauge,
    #[field(combine = min, outlives)]
    min: Gauge,
    #[field(combine = max, outlives)]
    max: Gauge<f64>,
    #[field(combine = latest, outlives)]
    latest: Gauge,
}

macro_rules! set_all {
    ($handle:expr, $value:expr) => {
        $handle.update((), |m| {
            m.sum.set($value);
            m.min.set($value);
            m.max.set($value as f64);
            m.latest.set($value);
        })
    };
}

fn totals(segment: &Segment, name: &str) -> Vec<Option<f64>> {
    series(segment, name, &[]).total.iter().map(Value::as_f64).collect()
}

#[test]
fn processes_combine_as_declared_and_only_some_gauges_outlive_them() {
    let segment = segment();
    let (levels, kept) =
        (segment.register::<Levels>().unwrap(), segment.register::<Kept>().unwrap());
    assert_eq!(totals(&segment, "levels"), [None; 4]);
    let [high, low, last] = [9, -2, 5].map(|value| {
        linger(|| {
            set_all!(levels, value);
            set_all!(kept, value);
        })
    });
    let _never_sets = linger(|| levels.update((), |_| {}));
    let all = [12.0, -2.0, 9.0, 5.0].map(Some);
    assert_eq!(totals(&segment, "levels"), all);

    drop((high, last));
    for _folded in [false, true] {
        assert_eq!(totals(&segment, "levels"), [Some(-2.0); 4]);
        assert_eq!(totals(&segment, "kept"), all);
        segment.fold().unwrap();
    }
    // Folded last, but not written last.
    low.kill();
    assert_tidy(&segment);
    assert_eq!(totals(&segment, "levels"), [None; 4]);
    assert_eq!(totals(&segment, "kept"), all);
}

#[test]
fn the_threads_of_a_process_share_one_value() {
    shmstat_test_support::alone(threads_share_one_value);
}

fn threads_share_one_value() {
    let segment = segment();
    let (levels, kept) =
        (segment.register::<Levels>().unwrap(), segment.register::<Kept>().unwrap());
    let child = linger(|| {
        levels.update((), |m| m.sum.set(100));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..20_000 {
                        levels.update((), |m| m.sum.add(2));
                        levels.update((), |m| m.sum.dec());
                        kept.update((), |m| m.sum.inc());
                    }
                });
            }
        });
    });
    assert_eq!(totals(&segment, "levels")[0], Some(80_100.0));
    child.kill();
    assert_tidy(&segment);
    assert_eq!(totals(&segment, "kept")[0], Some(80_000.0));
}

#[test]
fn a_child_starts_without_its_parents_value() {
    let segment = segment();
    let kept = segment.register::<Kept>().unwrap().series(());
    kept.update(|m| m.sum.set(100));
    in_child(|| kept.update(|m| m.sum.inc()));
    let series = series(&segment, "kept", &[]);
    assert_eq!([&series.live[0], &series.exited[0]], [&Value::Signed(100), &Value::Signed(1)]);
}

#[test]
fn a_gauge_for_each_process_has_shares_unasked() {
    #[derive(Kind)]
    struct Heap {
        #[field(combine = each)]
        bytes: Gauge,
    }
    let segment = segment();
    let heap = segment.register::<Heap>().unwrap();
    let children = [3, 4].map(|bytes| linger(|| heap.update((), |m| m.bytes.set(bytes))));
    let series = segment.reader().series("heap", &[]).unwrap().unwrap().series;
    let shares: Vec<_> = series
        .shares
        .iter()
        .map(|share| (share.process.pid, share.values[0].as_i64().unwrap()))
        .collect();
    assert_eq!(shares, [(children[0].pid(), 3), (children[1].pid(), 4)]);
    assert_eq!(series.total, [Value::Signed(7)]);
}
