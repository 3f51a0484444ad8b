//! The three ways to read: one series afresh, a cached view, a snapshot.

use shmstat::reader::SnapshotOptions;
use shmstat::{Definition, Field};

use crate::*;

#[test]
fn a_fetch_is_fresh_and_a_cached_view_is_as_first_read() {
    let segment = segment();
    let (hits, reader) = (segment.register::<Hits>().unwrap(), segment.reader());
    let count = || (1..=3).for_each(|id| hits.update(Id { id }, |m| m.count.inc()));
    let mut view = reader.cached();
    let mut cached = |id| {
        view.series("hits", &[id]).unwrap().map(|hit| hit.total("count").unwrap().as_u64().unwrap())
    };
    assert_eq!(cached("3"), None);
    count();
    assert_eq!(cached("1"), Some(1));
    count();
    assert_eq!([cached("1"), cached("2"), cached("3")], [Some(1), Some(2), None]);

    let fresh = reader.series("hits", &["1"]).unwrap();
    assert_eq!(fresh.as_ref().unwrap().total("count"), Some(&Value::Unsigned(2)));
    view.clear();
    assert_eq!(view.series("hits", &["1"]).unwrap(), fresh.as_ref());
}

#[test]
fn what_is_missing_is_absent_and_no_error() {
    let segment = segment();
    segment.register::<Hits>().unwrap().series(Id { id: 1 });
    let reader = segment.reader();
    for (kind, labels) in
        [("hits", &["2"][..]), ("hits", &[]), ("hits", &["1", "1"]), ("absent", &[])]
    {
        assert_eq!(reader.series(kind, labels).unwrap(), None);
    }
    assert_eq!(reader.kind("absent").unwrap(), None);
}

#[test]
fn a_snapshot_has_the_kinds_and_shares_that_were_asked_for() {
    let segment = segment();
    segment.register::<Http>().unwrap().series(CART);
    segment.register::<Hits>().unwrap().series(Id { id: 1 });
    let names = |snapshot: &Snapshot| {
        snapshot.kinds.iter().map(|kind| kind.definition.name.clone()).collect::<Vec<_>>()
    };
    assert_eq!(names(&segment.reader().snapshot().unwrap()), ["hits", "http"]);
    let only = segment
        .reader()
        .snapshot_with(&SnapshotOptions::new().kinds(&|name| name == "http"))
        .unwrap();
    assert_eq!(names(&only), ["http"]);
    assert!(only.kinds[0].series[0].shares.is_empty());
}

#[test]
fn typed_access_matches_fields_by_name_and_never_misreads_another_definition() {
    for (count, expected) in [
        (Field::counter("count"), Some(HitsTotals { count: 5 })),
        (Field::counter("count").float(), None),
    ] {
        let segment = segment();
        let hits = Definition::new("hits").label("id").field(Field::counter("extra")).field(count);
        segment.register_definition(hits).unwrap().update(&["1"], |update| update.add(1, 5));
        assert_eq!(Hits::totals(&snapshot(&segment), Id { id: 1 }), expected);
    }
}
