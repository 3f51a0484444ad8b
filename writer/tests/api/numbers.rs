//! Durations and unsigned extremes, which are stored as floats and as signed integers.

use std::time::Duration;

use shmstat::{Combine, Definition, Field, Gauge, Maximum, Minimum};

use crate::*;

#[derive(Kind)]
struct Times {
    busy: Counter<Duration>,
    #[field(unit = "seconds")]
    fastest: Minimum<Duration>,
    slowest: Maximum<Duration>,
    lag: Gauge<Duration>,
}

#[derive(Kind)]
struct Sizes {
    least: Minimum<u64>,
    most: Maximum<u64>,
}

#[test]
fn durations_are_float_seconds_and_share_their_totals_with_those() {
    let segment = segment();
    let times = segment.register::<Times>().unwrap();
    let fields = [
        Field::counter("busy"),
        Field::minimum("fastest"),
        Field::maximum("slowest"),
        Field::gauge("lag", Combine::Sum),
    ];
    let as_floats = fields.map(|field| field.float().unit("seconds"));
    assert_eq!(Times::definition().fields, as_floats);

    let (short, long) = (Duration::from_nanos(1), Duration::new(86_400, 123_456_789));
    times.update((), |m| {
        for took in [short, long] {
            m.busy.add(took);
            m.fastest.observe(took);
            m.slowest.observe(took);
        }
        m.lag.set(long);
    });
    let dynamic = segment.register_definition(Times::definition()).unwrap();
    dynamic.update(&[], |update| update.add(0, Duration::from_millis(1500)));
    let busy = short + long + Duration::from_millis(1500);
    let expected = TimesTotals { busy, fastest: Some(short), slowest: Some(long), lag: Some(long) };
    assert_eq!(Times::totals(&snapshot(&segment), ()), Some(expected));

    (0..2).for_each(|_| times.update((), |m| (0..2).for_each(|_| m.busy.add(Duration::MAX))));
    assert_eq!(Times::totals(&snapshot(&segment), ()).unwrap().busy, Duration::MAX);
}

#[test]
fn an_unsigned_extreme_refuses_what_does_not_fit_and_misreads_nothing() {
    let segment = segment();
    let sizes = segment.register::<Sizes>().unwrap();
    let signed = Definition::new("sizes").field(Field::minimum("least"));
    assert_eq!(Sizes::definition(), signed.field(Field::maximum("most")));
    let totals = || Sizes::totals(&snapshot(&segment), ()).map(|all| (all.least, all.most));
    assert_eq!(totals(), Some((None, None)));

    let greatest = i64::MAX.cast_unsigned();
    for size in [0, greatest, greatest + 1, u64::MAX] {
        sizes.update((), |m| {
            m.least.observe(size);
            m.most.observe(size);
        });
    }
    assert_eq!(totals(), Some((Some(0), Some(greatest))));
    assert_eq!(snapshot(&segment).shortages.values, 4);

    segment.register_definition(Sizes::definition()).unwrap().series(&[]).observe(0, -1);
    assert_eq!(totals(), None);
}

impl From<u64> for Id {
    fn from(id: u64) -> Self {
        Self { id }
    }
}

/// Each of these fails to compile if a parameter becomes generic, or a method gets a namesake.
#[test]
fn calls_that_leave_their_types_to_be_inferred_compile() {
    #[derive(Kind)]
    #[kind(labels = Id)]
    struct Plain {
        count: Counter,
        level: Gauge,
        most: Maximum,
        latency: Histogram,
    }

    let segment = segment();
    segment.register::<Plain>().unwrap().update(7.into(), |m| {
        m.count.add(3_u8.into());
        Gauge::set(&mut m.level, 1 << 40);
        Gauge::inc(&mut m.level);
        Maximum::observe(&mut m.most, "5".parse().unwrap());
        m.latency.observe([0.25, 0.5].iter().sum());
    });
    let totals = Plain::totals(&snapshot(&segment), 7.into()).unwrap();
    assert_eq!((totals.count, totals.level, totals.most), (3, Some((1 << 40) + 1), Some(5)));
}
