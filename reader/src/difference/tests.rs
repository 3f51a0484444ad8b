use super::Interruption::*;
use super::*;
use crate::sample::{at, series, snapshot, values};

/// The sample ten seconds on, with 20 more requests for `/`, and then `change`d.
fn later(change: impl FnOnce(&mut Snapshot)) -> Snapshot {
    let mut later = snapshot();
    later.taken_at = at(110);
    later.kinds[0].series[0].total = values(30, [17, 12, 1], 10.0, 1, 2.0);
    change(&mut later);
    later
}

fn root(snapshot: &mut Snapshot) -> &mut SeriesSnapshot {
    &mut snapshot.kinds[0].series[0]
}

fn fields(later: &Snapshot) -> Vec<FieldDifference> {
    later.since(&snapshot()).kinds[0].series[0].fields.clone()
}

fn interruptions(later: &Snapshot) -> Vec<Option<Interruption>> {
    fields(later).iter().map(|field| field.interruption).collect()
}

fn requests(later: &Snapshot) -> (Option<u64>, Option<f64>, Option<Interruption>) {
    let requests = &fields(later)[0];
    (requests.change.as_u64(), requests.rate(), requests.interruption)
}

#[test]
fn each_type_of_field_changes_in_its_own_way() {
    let later = later(|_| ());
    let fields = fields(&later);
    let mut expected = values(20, [10, 10, 0], 5.5, -2, 0.0);
    expected[3] = Value::Absent;
    assert!(fields.iter().map(|field| &field.change).eq(&expected));
    let rates: Vec<_> = fields.iter().map(FieldDifference::rate).collect();
    assert_eq!(rates, [Some(2.0), Some(2.0), None, None]);
    assert_eq!(interruptions(&later), [None; 4]);
}

#[test]
fn a_reset_is_seen_even_when_the_count_has_passed_its_old_value() {
    let later = later(|later| root(later).reset_at = Some(at(105)));
    assert_eq!(requests(&later), (Some(30), Some(6.0), Some(Reset)));
    let spares_gauges = [Some(Reset), Some(Reset), None, Some(Reset)];
    assert_eq!(interruptions(&later), spares_gauges);
}

#[test]
fn a_reset_of_extremes_interrupts_nothing_else() {
    let later = later(|later| root(later).extremes_reset_at = Some(at(105)));
    assert_eq!(interruptions(&later), [None, None, None, Some(Reset)]);
}

#[test]
fn a_recreated_series_counts_from_zero() {
    let later = later(|later| root(later).created_at = at(109));
    assert_eq!(requests(&later), (Some(30), Some(3.0), Some(Recreated)));
}

#[test]
fn series_match_by_labels_and_the_rest_are_added_or_removed() {
    let earlier = snapshot();
    let later = later(|later| {
        later.kinds[0].series[1] = series("/new", values(5, [5, 0, 0], 0.1, 1, 0.1));
        later.kinds[0].series.reverse();
    });
    let http = &later.since(&earlier).kinds[0];
    assert_eq!(http.removed, [&earlier.kinds[0].series[1]]);
    let [added, root] = &http.series[..] else { panic!("{http:?}") };
    assert_eq!((added.before, added.fields[0].interruption), (None, None));
    assert_eq!(added.fields[0].rate(), Some(0.5));
    assert_eq!(root.fields[0].change, Value::Unsigned(20));
}

#[test]
fn fields_match_by_name_and_other_buckets_are_never_subtracted() {
    let later = later(|later| {
        let fields = &mut later.kinds[0].definition.fields;
        fields[1] = Field::histogram("latency", [0.2, 2.0]).unit("seconds");
        fields.swap(0, 1);
        root(later).total.swap(0, 1);
    });
    assert_eq!(interruptions(&later), [Some(Redefined), None, None, None]);
    assert_eq!(fields(&later)[0].change, later.kinds[0].series[0].total[0]);
    assert_eq!(fields(&later)[1].change, Value::Unsigned(20));
}

#[test]
fn a_count_that_falls_unexplained_gives_no_negative_change() {
    let later = later(|later| root(later).total[0] = Value::Unsigned(4));
    assert_eq!(requests(&later), (Some(4), Some(0.4), Some(Redefined)));
}

#[test]
fn a_new_segment_counts_from_its_start() {
    let later = later(|later| {
        later.segment.id = 7;
        later.segment.created_at = at(107);
        root(later).created_at = at(108);
    });
    assert!(later.since(&snapshot()).other_segment);
    assert_eq!(requests(&later), (Some(30), Some(10.0), Some(NewSegment)));
}

#[test]
fn restored_totals_are_not_taken_for_new_counts() {
    let mut later = later(|later| {
        later.segment.id = 7;
        later.segment.restored_as_of = Some(at(90));
    });
    assert_eq!(requests(&later), (Some(20), Some(2.0), Some(Restored)));
    root(&mut later).total[0] = Value::Unsigned(9);
    assert_eq!(requests(&later), (None, None, Some(Restored)));
}

#[test]
fn no_time_between_snapshots_gives_no_rate() {
    assert_eq!(requests(&snapshot()), (Some(0), None, None));
}
