//! Resets against updates, folds and each other. A reset's time says which process made it.

use shmstat_layout::counts::totals::Query;
use shmstat_layout::memory::access::Effort;
use shmstat_layout::model::definition::Field;
use shmstat_layout::model::field_type::Number;
use shmstat_layout::model::merge::rank;
use shmstat_layout::sets::member::{MemberId, Reset};

use crate::race::{expect_of_all, race};
use crate::server::{Process, Segment, lone, pair, values};

/// Resets one series, or with none the whole kind.
fn reset(process: Process, series: Option<MemberId>, what: Reset) -> impl Fn() {
    move || {
        let admin = process.admin().unwrap();
        let done = series.map_or_else(|| admin.reset(what), |one| admin.reset_series(one, what));
        assert_eq!(done, Ok(true));
    }
}

/// The one series' totals, and the time of the last reset of any sort.
fn read(segment: Segment) -> String {
    let totals = segment.totals(Query::default()).unwrap();
    let (kind, series) = (totals.times, &totals.series[0]);
    let times = [kind, series.times].map(|times| times.reset_at.max(times.extremes_reset_at));
    let total = if series.unsettled { "unsettled".into() } else { values(&series.total) };
    format!("{total} since {}", times[0].max(times[1]))
}

/// A count never falls unless the reset is seen too, and the old count never survives it.
#[test]
fn a_reader_sees_a_reset_with_the_update_after_it() {
    let of_series = |one: bool| {
        let segment = Segment::new();
        let process = segment.worker();
        let entry = process.register(&lone()).entry("a");
        entry.add(1);
        let reset = reset(process, one.then_some(entry.series), Reset::Counts);
        race()
            .thread(move || {
                reset();
                entry.add(2);
            })
            .thread(move || read(segment))
    };
    expect_of_all([true, false].map(of_series), &["1 since 0", "0 since 101", "2 since 101"]);
}

#[test]
fn a_switch_and_a_reset_of_one_kind_both_hold() {
    let segment = Segment::new();
    segment.worker().register(&lone()).entry("a").add(1);
    let (switcher, kind) = (segment.attach(), segment.kind().unwrap());
    race()
        .thread(move || assert_eq!(kind.switch(switcher.writer, false), Ok(true)))
        .thread(reset(segment.attach(), None, Reset::Counts))
        .then(move || {
            format!(
                "{}, off: {}",
                read(segment),
                kind.watch_switch(segment.view()).is_some_and(|it| it.is_off())
            )
        })
        .expect(&["0 since 103, off: true"]);
}

/// An update that overlaps the reset counts as before it.
#[test]
fn a_reset_takes_all_of_an_update_or_none() {
    let segment = Segment::new();
    let entry = segment.worker().register(&pair()).entry("a");
    entry.add(1);
    race()
        .thread(move || entry.add(2))
        .thread(reset(segment.attach(), Some(entry.series), Reset::Counts))
        .thread(move || read(segment))
        .then(move || segment.audited())
        .expect(&[
            "1,1 since 0 | a=0,0",
            "3,3 since 0 | a=0,0",
            "0,0 since 102 | a=0,0",
            "1,1 since 0 | a=2,2",
            "0,0 since 102 | a=2,2",
            "2,2 since 102 | a=2,2",
            "unsettled since 0 | a=0,0",
            "unsettled since 102 | a=0,0",
            "unsettled since 102 | a=2,2",
        ]);
}

/// The fallback must take the stamps before the values.
#[test]
fn a_starved_reader_shows_nothing_from_before_a_reset() {
    let segment = Segment::new();
    let process = segment.worker();
    let entry = process.register(&pair()).entry("a");
    entry.add(1);
    let reset = reset(process, None, Reset::Counts);
    race()
        .thread(move || {
            entry.add(1);
            reset();
            entry.add(10);
        })
        .thread(move || {
            let totals = segment.totals(Query::default()).unwrap();
            let (series, was_reset) = (&totals.series[0], totals.times.reset_at != 0);
            for count in series.total.iter().map(|value| value.as_u64().unwrap()) {
                assert_eq!(was_reset, count % 10 == 0, "{count}");
            }
            format!("reset: {was_reset}, unsettled: {}", series.unsettled)
        })
        .depth(3)
        .expect(&[
            "reset: false, unsettled: false",
            "reset: false, unsettled: true",
            "reset: true, unsettled: false",
            "reset: true, unsettled: true",
        ]);
}

#[test]
fn a_reset_of_extremes_leaves_the_counts() {
    let segment = Segment::new();
    let process = segment.worker();
    let entry = process.register(&lone().field(Field::maximum("most"))).entry("a");
    let observe = move |value| {
        entry.update(|values| {
            values.add(0, 1);
            values.offer(1, rank(value, Number::Integer, false));
        });
    };
    observe(9);
    let reset = reset(process, Some(entry.series), Reset::Extremes);
    race()
        .thread(move || {
            reset();
            observe(4);
        })
        .thread(move || read(segment))
        .expect(&["1,9 since 0", "1,- since 101", "2,4 since 101", "unsettled since 101"]);
}

/// The stamp is the sum of two generations, which must not make two states look alike.
#[test]
fn resets_of_a_kind_and_of_its_series_both_take_effect() {
    let segment = Segment::new();
    let process = segment.worker();
    let entry = process.register(&lone()).entry("a");
    entry.add(1);
    let reset_kind = reset(process, None, Reset::Counts);
    race()
        .thread(move || {
            reset_kind();
            entry.add(2);
        })
        .thread(reset(segment.attach(), Some(entry.series), Reset::Counts))
        .then(move || {
            let before = segment.read();
            entry.add(4);
            format!("{before}, then {}", segment.audited())
        })
        .expect(&["a=0, then a=4", "a=2, then a=6"]);
}

#[test]
fn a_fold_brings_nothing_back_from_before_a_reset() {
    let segment = Segment::new();
    let folder = segment.attach();
    segment.dead_worker(&lone(), &["a"], 1);
    let process = segment.worker();
    let entry = process.register(&lone()).entry("a");
    let reset = reset(process, None, Reset::Counts);
    race()
        .thread(move || _ = folder.fold(Effort::Routine))
        .thread(move || {
            reset();
            entry.add(2);
            segment.read()
        })
        .then(move || segment.audited())
        .expect(&["a=2 | a=2"]);
}

/// The late one has seen the series, and stores its time once another has taken the row.
#[test]
fn a_late_reset_leaves_the_time_of_the_next_series_in_its_row() {
    let of = |what| {
        let segment = Segment::new();
        let user = segment.worker().register(&lone());
        let (late, series) = (segment.attach(), user.series("a").unwrap());
        race()
            .thread(move || _ = late.admin().unwrap().reset_series(series, what).unwrap())
            .thread(move || {
                assert_eq!(user.process.admin().unwrap().remove_series(series), Ok(true));
                reset(user.process, user.series("b").ok(), what)();
            })
            .then(move || read(segment))
    };
    expect_of_all([Reset::Counts, Reset::Extremes].map(of), &["0 since 101"]);
}
