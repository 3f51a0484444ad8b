//! The kinds that writers count in. Each is a *book*: some of the ledger's rows, and a way to tell
//! from a snapshot how often each lane has updated each.

use std::ops::Range;

use shmstat::{
    Combine, Counter, Definition, ExponentialHistogram, Field, Gauge, Histogram, Kind, Labels,
    Maximum, Minimum,
};

use super::ledger::{LANES, ROWS};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Book {
    /// Never cleared.
    Steady,
    /// Its entries are so wide that a spinning writer starves a reader.
    Wide,
    /// A lone counter, which has a protocol of its own.
    Lone,
    /// A gauge that outlives its process, and that resets leave alone.
    Outliving,
    /// More labels than it has room for. Its one row is the sum of its series.
    Limited,
    /// Workers register it under different definitions.
    Redeployed,
    Reset,
    Removed,
    LoneCleared,
    /// Like `Limited`, but removed at times, so that its last places are fought over again.
    LimitedRemoved,
    /// More rows than it has room for.
    Evicting,
}

/// How many labels the one row of a limited book is spread over.
pub const LIMITED_LABELS: usize = 12;
/// No book's series limit is ever higher.
pub const HIGHEST_LIMIT: u32 = 5;
pub const EVICTING_LIMIT: u32 = 4;
/// How many definitions of the redeployed book there are.
pub const VERSIONS: usize = 5;

impl Book {
    pub const ALL: [Self; 11] = [
        Self::Steady,
        Self::Wide,
        Self::Lone,
        Self::Outliving,
        Self::Limited,
        Self::Redeployed,
        Self::Reset,
        Self::Removed,
        Self::LoneCleared,
        Self::LimitedRemoved,
        Self::Evicting,
    ];

    const fn describe(self) -> (&'static str, Range<usize>) {
        match self {
            Self::Steady => ("steady", 0..8),
            Self::Wide => ("wide", 8..9),
            Self::Lone => ("lone", 9..10),
            Self::Outliving => ("outliving", 10..11),
            Self::Limited => ("limited", 11..12),
            Self::Redeployed => ("redeployed", 12..14),
            Self::Reset => ("reset", 14..16),
            Self::Removed => ("removed", 16..20),
            Self::LoneCleared => ("lone_cleared", 20..21),
            Self::LimitedRemoved => ("limited_removed", 21..22),
            Self::Evicting => ("evicting", 22..ROWS),
        }
    }

    /// The name of its kind.
    pub fn name(self) -> &'static str {
        self.describe().0
    }

    pub fn rows(self) -> Range<usize> {
        self.describe().1
    }

    /// Whether its counts never fall, so that they are known exactly.
    pub fn is_lasting(self) -> bool {
        (self as usize) < Self::Reset as usize
    }

    /// Whether each lane has a series of its own, of one field.
    pub fn is_by_lane(self) -> bool {
        matches!(self, Self::Lone | Self::Outliving | Self::LoneCleared)
    }

    pub fn is_limited(self) -> bool {
        matches!(self, Self::Limited | Self::LimitedRemoved)
    }

    pub fn definition(self, version: usize) -> Definition {
        let mut definition =
            if self.is_by_lane() { Lone::definition() } else { Steady::definition() };
        definition.name = self.name().into();
        match self {
            Self::Wide => Wide::definition(),
            Self::Reset => Reset::definition(),
            Self::Removed => Removed::definition(),
            Self::Outliving => {
                definition.fields = vec![Field::gauge("updates", Combine::Sum).outlives()];
                definition
            }
            Self::Limited | Self::LimitedRemoved => definition.series_limit(2),
            Self::Evicting => definition.series_limit(EVICTING_LIMIT).evict_by("updates"),
            Self::Redeployed => {
                // Each version has as many buckets, so that adding them together would go unnoticed.
                let bounds: Vec<f64> =
                    (0..VERSIONS).map(|bound| (bound + version * 10) as f64).collect();
                definition.fields.insert(version, Field::histogram(EXTRA, bounds));
                definition.field(Field::counter(format!("only_in_{version}")))
            }
            _ => definition,
        }
    }
}

/// The histogram that the wide and the redeployed book have besides.
pub const EXTRA: &str = "extra";

/// The one bucket of an extra histogram that is used. Each version has another.
pub fn extra_bucket(field: &Field) -> usize {
    field.bounds()[0] as usize / 10
}

/// What a lane adds to a float counter. No float is a tenth, so sums depend on their order.
pub fn cost(lane: usize) -> f64 {
    0.1 * (lane + 1) as f64
}

/// What a lane adds to a counter, to show values that stray into another series.
pub fn weight(row: usize, lane: usize) -> u64 {
    (row * LANES + lane + 1) as u64
}

/// Names one update, such that a lane's later ones are greater.
pub fn signature(number: u64, lane: usize) -> i64 {
    (number * LANES as u64 + lane as u64) as i64
}

/// The text that is stored with a series of the evicting book.
pub fn text(row: usize) -> String {
    format!("SELECT {row};").repeat(row % 7 * 5 + 1)
}

const LANE_BOUNDS: [f64; LANES - 1] = whole_numbers();
const WIDE_BOUNDS: [f64; 500] = whole_numbers();

const fn whole_numbers<const N: usize>() -> [f64; N] {
    let (mut numbers, mut at) = ([0.0; N], 0);
    while at < N {
        numbers[at] = at as f64;
        at += 1;
    }
    numbers
}

#[derive(Labels)]
pub struct Row {
    pub row: usize,
}

#[derive(Labels)]
pub struct RowAndLane {
    pub row: usize,
    pub lane: usize,
}

/// One update changes every field, and `lanes` has a bucket for each lane. So all lanes share a
/// series, yet each can be checked by itself, and the other fields follow from the buckets.
macro_rules! shared_series {
    ($($name:ident $(with $spread:ident)? $(+ $extra:ident: $bounds:expr)?),*) => {$(
        #[derive(Kind)]
        #[kind(labels = Row)]
        pub struct $name {
            updates: Counter,
            $(#[field(buckets = $bounds)] $extra: Histogram,)?
            #[field(buckets = LANE_BOUNDS)]
            lanes: Histogram,
            cost: Counter<f64>,
            last: Maximum,
            last_negated: Minimum<f64>,
            weight: Counter,
            $($spread: ExponentialHistogram,)?
        }

        impl $name {
            #[inline]
            pub fn fill(&mut self, row: usize, lane: usize, number: u64) {
                self.updates.inc();
                $(self.$extra.observe(0.0);)?
                self.lanes.observe(lane as f64);
                $(self.$spread.observe(spread(lane));)?
                self.cost.add(cost(lane));
                if let Some(bad) = bad_amount(number) {
                    self.cost.add(bad);
                }
                self.last.observe(signature(number, lane));
                self.last_negated.observe(-signature(number, lane) as f64);
                self.weight.add(weight(row, lane));
            }
        }
    )*};
}

shared_series!(Steady, Wide with spread + extra: WIDE_BOUNDS, Reset with spread, Removed with spread);

/// A value in the exponential bucket whose index is four times `lane`.
#[inline]
pub fn spread(lane: usize) -> f64 {
    0.99 * (lane as f64 / 2.0).exp2()
}

/// An amount that some updates also add to the float counter, and that must be refused.
#[inline]
pub fn bad_amount(number: u64) -> Option<f64> {
    [f64::NAN, -1.0, f64::INFINITY].get(number as usize % 1024).copied()
}

#[derive(Kind)]
#[kind(labels = RowAndLane)]
pub struct Lone {
    pub updates: Counter,
}

#[derive(Kind)]
#[kind(labels = RowAndLane)]
pub struct LoneCleared {
    pub updates: Counter,
}

/// Gauges that go with their process. Every thread changes them all in each update.
#[derive(Kind)]
pub struct Levels {
    #[field(combine = each)]
    pub changes: Gauge,
    pub halves: Gauge<f64>,
    #[field(combine = max)]
    pub highest_post: Gauge,
    #[field(combine = min)]
    pub lowest_post: Gauge,
    #[field(combine = latest)]
    pub latest_post: Gauge,
}
