//! Starting a segment from a snapshot.

use shmstat::{Gauge, Minimum, Selection};

use crate::*;

#[derive(Kind)]
#[kind(labels = Id, series_limit = 2)]
struct Saved {
    count: Counter,
    seconds: Counter<f64>,
    sizes: Histogram,
    least: Minimum<f64>,
    #[field(combine = latest, outlives)]
    version: Gauge,
    connections: Gauge,
}

#[derive(Kind)]
#[kind(transient)]
struct Scratch {
    count: Counter,
}

fn record(segment: &Segment, id: u64, version: i64) {
    segment.register::<Saved>().unwrap().update_with_text(Id { id }, "text", |m| {
        m.count.add(1 << 60 | 1);
        m.seconds.add(0.1);
        m.sizes.observe(0.3);
        m.least.observe(-0.5);
        m.version.set(version);
        m.connections.inc();
    });
}

fn saved() -> Snapshot {
    let segment = segment();
    record(&segment, 1, 1);
    segment.reset(&Selection::kind("saved")).unwrap();
    segment.reset_extremes(&Selection::series("saved", &["1"])).unwrap();
    (1..=3).for_each(|id| record(&segment, id, 7));
    segment.register::<Scratch>().unwrap().update((), |m| m.count.inc());
    segment.register::<Http>().unwrap().update(CART, |m| m.requests.inc());
    snapshot(&segment)
}

#[test]
fn a_restore_brings_back_totals_texts_limits_and_times() {
    let saved = saved();
    let segment = Segment::options().restore(saved.clone()).unnamed().unwrap();
    assert_tidy(&segment);
    let restored = snapshot(&segment);
    assert_eq!(restored.segment.restored_as_of, Some(saved.taken_at));
    assert_eq!((restored.exits, restored.kind("scratch")), (Default::default(), None));

    let mut expected = saved.kind("saved").unwrap().clone();
    assert_eq!(expected.series.len(), 3);
    for (series, restored) in
        expected.series.iter_mut().zip(&restored.kind("saved").unwrap().series)
    {
        // It went with its process.
        series.total[5] = Value::Absent;
        assert_eq!(restored.live[0], Value::Unsigned(0));
        (series.exited, series.live, series.shares) =
            (series.total.clone(), restored.live.clone(), Vec::new());
    }
    assert_eq!(restored.kind("saved"), Some(&expected));
}

#[test]
fn recording_carries_on_and_a_kind_that_nobody_registers_is_kept() {
    let segment = Segment::options().restore(saved()).unnamed().unwrap();
    record(&segment, 2, 3);
    assert_tidy(&segment);
    let totals = Saved::totals(&snapshot(&segment), Id { id: 2 }).unwrap();
    assert_eq!(
        (totals.count, totals.seconds, totals.version, totals.connections),
        (1 << 61 | 2, 0.2, Some(3), Some(1))
    );
    assert_eq!(parts(&segment, "http", &["/cart", "200"]), [1, 0, 1]);
}

#[test]
fn a_segment_that_exists_is_not_restored_into_again() {
    let directory = tempfile::tempdir().unwrap();
    let (path, options) = (directory.path().join("shop"), Segment::options().restore(saved()));
    drop(options.open_or_create(&path).unwrap());
    assert_eq!(parts(&options.open_or_create(&path).unwrap(), "http", &["/cart", "200"])[0], 1);
    assert!(complaint(options.create(&path)).contains("exists already"));
}

#[test]
fn a_restore_that_fails_leaves_no_segment() {
    let directory = tempfile::tempdir().unwrap();
    type Damage = fn(&mut KindSnapshot);
    let damages: [(Damage, &str); 4] = [
        (|kind| kind.series[1].total[0] = Value::Float(1.0), "does not fit"),
        (|kind| kind.series[1].labels.clear(), "does not fit"),
        (|kind| kind.series.push(kind.series[1].clone()), "twice"),
        (|kind| kind.definition.fields.clear(), "no fields"),
    ];
    for (damage, cause) in damages {
        let mut snapshot = saved();
        damage(&mut snapshot.kinds[1]);
        let complaint =
            complaint(Segment::options().restore(snapshot).create(directory.path().join("shop")));
        assert!(complaint.contains("kind \"saved\"") && complaint.contains(cause), "{complaint}");
        assert_eq!(directory.path().read_dir().unwrap().count(), 0);
    }
}
