//! The histograms of a derived kind. `fields` says how a field collects an update.

use std::time::Duration;

use shmstat_layout::counts::entry::Values;
use shmstat_layout::model::exponential::Bucket;
use shmstat_layout::sys::bucket_of;
use shmstat_reader::{Buckets, Combine, ExponentialBuckets, Field, Value};
use smallvec::SmallVec;

use crate::values::changes::{is_addable, write_exponential, write_observation};
use crate::values::extras::{self, Extras};
use crate::values::fields::{Collector, Located, Position, Preparation, Sealed, float_plus};

/// The values of one update. The first is apart, so that the compiler can drop the rest.
#[derive(Debug, Default)]
struct Observed {
    first: Option<f64>,
    more: Option<SmallVec<[f64; 7]>>,
    refused: u32,
}

impl Observed {
    #[inline(always)]
    fn push(&mut self, value: f64) {
        match self.first {
            _ if !is_addable(value) => self.refused = self.refused.saturating_add(1),
            None => self.first = Some(value),
            Some(_) => self.more.get_or_insert_default().push(value),
        }
    }

    fn all(&self) -> impl Iterator<Item = f64> {
        self.first.into_iter().chain(self.more.iter().flatten().copied())
    }
}

/// Counts observations by size, and sums them. `#[field(buckets = ...)]` gives the inclusive upper
/// bounds, as a constant array or slice; the default is [`DEFAULT_BUCKETS`](crate::DEFAULT_BUCKETS).
#[derive(Debug, Default)]
pub struct Histogram {
    observed: Observed,
    /// For the first: its bucket, that bucket's new count, and the new sum.
    prepared: Option<(usize, u64, u64)>,
}

/// A histogram with no buckets to choose. Each of its percentiles is within 5% of the true one, for
/// values of any size and either sign. `#[field(schema = 5)]` makes it finer: see [`Field::schema`].
///
/// Its memory follows the range of the values. So a thread's first value in each power of two may
/// allocate, as its first update of a series may.
#[derive(Debug, Default)]
pub struct ExponentialHistogram {
    observed: Observed,
    /// For the first: its bucket's new count, the new count of all, and the new sum.
    prepared: [u64; 3],
}

macro_rules! observe {
    ($($name:ident),*) => {$(
        impl Sealed for $name {}

        impl $name {
            /// Observes `value`. One that is NaN or beyond ±10³⁰ is refused, and counted as a shortage.
            /// More than eight observations in one update allocate.
            #[inline(always)]
            pub fn observe(&mut self, value: f64) {
                self.observed.push(value);
            }

            /// Observes `duration`, in seconds.
            #[inline(always)]
            pub fn observe_duration(&mut self, duration: Duration) {
                self.observe(duration.as_secs_f64());
            }
        }
    )*};
}

observe!(Histogram, ExponentialHistogram);

impl Collector for Histogram {
    type Total = Buckets;
    const WORDS: usize = 2;
    const IS_HISTOGRAM: bool = true;

    fn describe(name: &str, bounds: &[f64], _: Combine) -> Field {
        Field::histogram(name, bounds)
    }

    fn amounts(&self, each: &mut dyn FnMut(f64)) {
        self.observed.all().for_each(each);
    }

    #[inline(always)]
    fn prepare(
        &mut self,
        preparation: &mut Preparation,
        Position { at, bounds, .. }: Position,
        _: Located,
    ) {
        preparation.refused = preparation.refused.saturating_add(self.observed.refused);
        if let Some(first) = self.observed.first {
            let bucket = bucket_of(bounds, first).min(bounds.len());
            let word = |within| preparation.current.get(at + within);
            let sum = float_plus(word(bounds.len() + 1), first);
            self.prepared = Some((bucket, word(bucket).wrapping_add(1), sum));
        }
    }

    #[inline(always)]
    fn write(&self, values: Values, Position { at, bounds, .. }: Position, _: Located) {
        if let Some((bucket, count, sum)) = self.prepared {
            values.set(at + bucket, count);
            values.set(at + bounds.len() + 1, sum);
        }
        if let Some(more) = &self.observed.more {
            more.iter().for_each(|&value| {
                write_observation(values, at, bounds.len(), bucket_of(bounds, value), value)
            });
        }
    }

    fn total(value: &Value) -> Option<Buckets> {
        value.as_buckets().cloned()
    }
}

impl Collector for ExponentialHistogram {
    type Total = ExponentialBuckets;
    const WORDS: usize = 4;
    const IS_EXPONENTIAL: bool = true;

    fn describe(name: &str, _: &[f64], _: Combine) -> Field {
        Field::exponential(name)
    }

    fn amounts(&self, each: &mut dyn FnMut(f64)) {
        self.observed.all().for_each(each);
    }

    #[inline(always)]
    fn locate<'a>(
        &self,
        preparation: &Preparation<'a>,
        Position { index, schema, .. }: Position,
    ) -> Option<Located<'a>> {
        #[inline(never)]
        fn locate_all(values: &[f64], extras: Option<&Extras>, field: usize, schema: i8) -> bool {
            values
                .iter()
                .all(|&value| extras::page(extras, field, Bucket::of(value, schema)).is_some())
        }
        let (extras, Some(first)) = (preparation.extras, self.observed.first) else {
            return Some(Located::default());
        };
        let bucket = Bucket::of(first, schema);
        let page = match &self.observed.more {
            None => extras::pages(extras, index)?.recent(bucket)?,
            Some(more) => extras::page(extras, index, bucket)
                .filter(|_| locate_all(more, extras, index, schema))?,
        };
        Some(Located { first: Some((page, bucket)), more: self.observed.more.as_ref().and(extras) })
    }

    #[inline(always)]
    fn prepare(
        &mut self,
        preparation: &mut Preparation,
        Position { at, .. }: Position,
        located: Located,
    ) {
        preparation.refused = preparation.refused.saturating_add(self.observed.refused);
        if let (Some(first), Some((page, bucket))) = (self.observed.first, located.first) {
            let [count, sum] = [at, at + 1].map(|at| preparation.current.get(at));
            let in_bucket = page.count(bucket, 0).get();
            self.prepared =
                [in_bucket.wrapping_add(1), count.wrapping_add(1), float_plus(sum, first)];
        }
    }

    #[inline(always)]
    fn write(&self, values: Values, position @ Position { at, .. }: Position, located: Located) {
        if let Some((page, bucket)) = located.first {
            let [in_bucket, count, sum] = self.prepared;
            page.count(bucket, values.copy()).set(in_bucket);
            values.set(at, count);
            values.set(at + 1, sum);
        }
        #[inline(never)]
        fn write_all(all: &[f64], values: Values, extras: &Extras, position: Position) {
            let Position { index, at, schema, .. } = position;
            for &value in all {
                write_exponential(values, Some(extras), index, at, Bucket::of(value, schema), 1);
                values.add_float(at + 1, value);
            }
        }
        if let Some(extras) = located.more
            && let Some(more) = &self.observed.more
        {
            write_all(more, values, extras, position);
        }
    }

    fn total(value: &Value) -> Option<ExponentialBuckets> {
        value.as_exponential().cloned()
    }
}
