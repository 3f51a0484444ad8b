//! The fields of a derived kind.
//!
//! Inside an `update` each only collects what is to change, and the changes are applied after the
//! closure has returned. So a panic, a nested update or a fork inside it is harmless. When the
//! closure is inlined, the collectors vanish, and what is left is the stores to the fields it used.

use shmstat_layout::counts::entry::{Values, count_plus};
use shmstat_layout::model::merge::{add_bits, rank};
use shmstat_layout::sys::bucket_of;
use shmstat_reader::{Buckets, Combine, Field, FieldType, Number, Value};
use smallvec::SmallVec;

use crate::values::changes::{is_addable, is_increment, write_observation};
use crate::values::gauge::{GaugeChange, Gauges, change_gauge};

/// What a collector needs between the closure and the stores.
#[doc(hidden)]
pub struct Preparation<'a> {
    pub(crate) gauges: Option<&'a Gauges<'a>>,
    pub(crate) refused: u32,
    pub(crate) current: Values<'a>,
}

/// A field's part of its kind.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Position {
    /// Among the fields.
    pub index: usize,
    /// Among the words of the values.
    pub at: usize,
    /// A histogram's.
    pub bounds: &'static [f64],
}

/// A type that a field of a derived kind can have.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of a kind",
    note = "use `Counter`, `Gauge`, `Histogram`, `Minimum` or `Maximum`, each also with `<f64>` except `Histogram`"
)]
pub trait Collector: Default + Sealed {
    /// What a reader gets.
    type Total;
    /// Its length in an entry, apart from a histogram's bounds.
    const WORDS: usize;
    const IS_EXTREME: bool = false;
    const IS_GAUGE: bool = false;
    const IS_HISTOGRAM: bool = false;

    fn describe(name: &str, bounds: &[f64], combine: Combine) -> Field;
    #[inline(always)]
    fn changes_gauge(&self) -> bool {
        false
    }
    /// Works out the new words, and does all that could fail.
    fn prepare(&mut self, preparation: &mut Preparation, position: Position);
    /// Changes one copy.
    fn write(&self, values: Values, position: Position);
    fn total(value: &Value) -> Option<Self::Total>;
}

/// No other crate can name it. A collector runs in the middle of an update, and must not record.
#[doc(hidden)]
pub trait Sealed {}

impl<T> Sealed for Counter<T> {}
impl<T> Sealed for Gauge<T> {}
impl<T> Sealed for Minimum<T> {}
impl<T> Sealed for Maximum<T> {}
impl Sealed for Histogram {}

/// A number that a field can hold.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "a gauge, minimum or maximum cannot hold `{Self}`",
    note = "use `i64`, which is the default, or `f64`"
)]
pub trait Scalar: Copy + Default {
    const NUMBER: Number;
    const ONE: Self;
    fn bits(self) -> u64;
    fn negated(self) -> Self;
    fn of(value: &Value) -> Option<Self>;

    /// Whether it passes `test`, which only a float can fail.
    #[inline(always)]
    fn passes(self, test: impl FnOnce(f64) -> bool) -> bool {
        Self::NUMBER == Number::Integer || test(f64::from_bits(self.bits()))
    }
}

macro_rules! scalar {
    ($type:ty, $number:ident, $bits:expr, $negated:expr, $total:ident) => {
        impl Scalar for $type {
            const NUMBER: Number = Number::$number;
            const ONE: Self = 1 as $type;

            #[inline(always)]
            fn bits(self) -> u64 {
                $bits(self)
            }

            #[inline(always)]
            fn negated(self) -> Self {
                $negated(self)
            }

            fn of(value: &Value) -> Option<Self> {
                value.$total()
            }
        }
    };
}

scalar!(i64, Integer, i64::cast_unsigned, i64::saturating_neg, as_i64);
scalar!(f64, Float, f64::to_bits, std::ops::Neg::neg, as_f64);

/// A number that only grows: `Counter` for `u64`, which stops at its maximum, or `Counter<f64>`.
#[derive(Debug, Default)]
pub struct Counter<T = u64> {
    added: Option<T>,
    word: u64,
    refused: u32,
}

impl Counter<u64> {
    /// Adds one.
    #[inline(always)]
    pub fn inc(&mut self) {
        self.add(1);
    }

    /// Adds `amount`.
    #[inline(always)]
    pub fn add(&mut self, amount: u64) {
        self.added = Some(self.added.map_or(amount, |added| added.saturating_add(amount)));
    }
}

impl Counter<f64> {
    /// Adds one.
    #[inline(always)]
    pub fn inc(&mut self) {
        self.add(1.0);
    }

    /// Adds `amount`. One that is negative, NaN or above 10³⁰ is refused, and counted as a shortage.
    #[inline(always)]
    pub fn add(&mut self, amount: f64) {
        if is_increment(amount) {
            self.added = Some(self.added.map_or(amount, |added| added + amount));
        } else {
            self.refused = self.refused.saturating_add(1);
        }
    }
}

macro_rules! counter {
    ($type:ty, $number:ident, $plus:ident, $total:ident) => {
        impl Collector for Counter<$type> {
            type Total = $type;
            const WORDS: usize = 1;

            fn describe(name: &str, _: &[f64], _: Combine) -> Field {
                Field::new(name, FieldType::Counter, Number::$number)
            }

            #[inline(always)]
            fn prepare(&mut self, preparation: &mut Preparation, Position { at, .. }: Position) {
                preparation.refused = preparation.refused.saturating_add(self.refused);
                if let Some(added) = self.added {
                    self.word = $plus(preparation.current.get(at), added);
                }
            }

            #[inline(always)]
            fn write(&self, values: Values, Position { at, .. }: Position) {
                if self.added.is_some() {
                    values.set(at, self.word);
                }
            }

            fn total(value: &Value) -> Option<$type> {
                value.$total()
            }
        }
    };
}

counter!(u64, Integer, count_plus, as_u64);
counter!(f64, Float, float_plus, as_f64);

#[inline(always)]
fn float_plus(bits: u64, amount: f64) -> u64 {
    (f64::from_bits(bits) + amount).to_bits()
}

/// A number that goes up and down: `Gauge` for `i64`, or `Gauge<f64>`.
///
/// Each process has one value, whichever of its threads changes it, and starts without one, also
/// after `fork`. `#[field(combine = ...)]` says how the processes' values make a total: `sum`
/// (the default), `min`, `max`, `latest` or `each`. The value goes when its process does, unless
/// the field says `outlives`.
#[derive(Debug, Default)]
pub struct Gauge<T = i64> {
    change: Option<GaugeChange>,
    published: Option<(u64, u64)>,
    refused: u32,
    number: std::marker::PhantomData<T>,
}

impl<T: Scalar> Gauge<T> {
    /// Sets this process's value. NaN is refused, and counted as a shortage.
    #[inline(always)]
    pub fn set(&mut self, value: T) {
        match value.passes(|value| !value.is_nan()) {
            true => self.change = Some(GaugeChange::Set(value.bits())),
            false => self.refused = self.refused.saturating_add(1),
        }
    }

    /// Adds to it. A float that is NaN or beyond ±10³⁰ is refused, and counted as a shortage.
    #[inline(always)]
    pub fn add(&mut self, amount: T) {
        if !amount.passes(is_addable) {
            self.refused = self.refused.saturating_add(1);
            return;
        }
        self.change = Some(match self.change {
            Some(GaugeChange::Set(value)) => {
                GaugeChange::Set(add_bits(value, amount.bits(), T::NUMBER))
            }
            Some(GaugeChange::Add(added)) => {
                GaugeChange::Add(add_bits(added, amount.bits(), T::NUMBER))
            }
            None => GaugeChange::Add(amount.bits()),
        });
    }

    /// Subtracts from it.
    #[inline(always)]
    pub fn sub(&mut self, amount: T) {
        self.add(amount.negated());
    }

    /// Adds one.
    #[inline(always)]
    pub fn inc(&mut self) {
        self.add(T::ONE);
    }

    /// Subtracts one.
    #[inline(always)]
    pub fn dec(&mut self) {
        self.sub(T::ONE);
    }
}

impl<T: Scalar> Collector for Gauge<T> {
    type Total = Option<T>;
    const WORDS: usize = 2;
    const IS_GAUGE: bool = true;

    fn describe(name: &str, _: &[f64], combine: Combine) -> Field {
        Field::new(name, FieldType::Gauge { combine, outlives: false }, T::NUMBER)
    }

    #[inline(always)]
    fn changes_gauge(&self) -> bool {
        self.change.is_some()
    }

    #[inline(always)]
    fn prepare(&mut self, preparation: &mut Preparation, Position { index, .. }: Position) {
        preparation.refused = preparation.refused.saturating_add(self.refused);
        self.published = self
            .change
            .and_then(|change| change_gauge(preparation.gauges, index, change, T::NUMBER));
    }

    #[inline(always)]
    fn write(&self, values: Values, Position { at, .. }: Position) {
        if let Some((ticket, bits)) = self.published {
            values.set_gauge(at, ticket, bits);
        }
    }

    fn total(value: &Value) -> Option<Option<T>> {
        Some(T::of(value))
    }
}

/// Counts observations by size, and sums them. `#[field(buckets = ...)]` gives the inclusive upper
/// bounds, as a constant array or slice; the default is [`DEFAULT_BUCKETS`](crate::DEFAULT_BUCKETS).
#[derive(Debug, Default)]
pub struct Histogram {
    first: Option<f64>,
    /// For the first: its bucket, that bucket's new count, and the new sum.
    prepared: Option<(usize, u64, u64)>,
    more: Option<SmallVec<[f64; 7]>>,
    refused: u32,
}

impl Histogram {
    /// Observes `value`. One that is NaN or beyond ±10³⁰ is refused, and counted as a shortage.
    /// More than eight observations in one update allocate.
    #[inline(always)]
    pub fn observe(&mut self, value: f64) {
        match self.first {
            _ if !is_addable(value) => self.refused = self.refused.saturating_add(1),
            None => self.first = Some(value),
            Some(_) => self.more.get_or_insert_default().push(value),
        }
    }

    /// Observes `duration`, in seconds.
    #[inline(always)]
    pub fn observe_duration(&mut self, duration: std::time::Duration) {
        self.observe(duration.as_secs_f64());
    }
}

impl Collector for Histogram {
    type Total = Buckets;
    const WORDS: usize = 2;
    const IS_HISTOGRAM: bool = true;

    fn describe(name: &str, bounds: &[f64], _: Combine) -> Field {
        Field::histogram(name, bounds)
    }

    #[inline(always)]
    fn prepare(&mut self, preparation: &mut Preparation, Position { at, bounds, .. }: Position) {
        preparation.refused = preparation.refused.saturating_add(self.refused);
        if let Some(first) = self.first {
            let bucket = bucket_of(bounds, first).min(bounds.len());
            let word = |within| preparation.current.get(at + within);
            let sum = float_plus(word(bounds.len() + 1), first);
            self.prepared = Some((bucket, word(bucket).wrapping_add(1), sum));
        }
    }

    #[inline(always)]
    fn write(&self, values: Values, Position { at, bounds, .. }: Position) {
        if let Some((bucket, count, sum)) = self.prepared {
            values.set(at + bucket, count);
            values.set(at + bounds.len() + 1, sum);
        }
        if let Some(more) = &self.more {
            more.iter().for_each(|&value| {
                write_observation(values, at, bounds.len(), bucket_of(bounds, value), value)
            });
        }
    }

    fn total(value: &Value) -> Option<Buckets> {
        value.as_buckets().cloned()
    }
}

macro_rules! extreme {
    ($(#[$doc:meta])* $name:ident, $least:literal) => {
        $(#[$doc])*
        #[derive(Debug, Default)]
        pub struct $name<T = i64> {
            rank: Option<u64>,
            refused: u32,
            number: std::marker::PhantomData<T>,
        }

        impl<T: Scalar> $name<T> {
            /// Observes `value`. NaN is refused, and counted as a shortage.
            #[inline(always)]
            pub fn observe(&mut self, value: T) {
                match value.passes(|value| !value.is_nan()) {
                    true => self.rank = self.rank.max(Some(rank(value.bits(), T::NUMBER, $least))),
                    false => self.refused = self.refused.saturating_add(1),
                }
            }
        }

        impl<T: Scalar> Collector for $name<T> {
            type Total = Option<T>;
            const WORDS: usize = 1;
            const IS_EXTREME: bool = true;

            fn describe(name: &str, _: &[f64], _: Combine) -> Field {
                Field::new(name, FieldType::$name, T::NUMBER)
            }

            #[inline(always)]
            fn prepare(&mut self, preparation: &mut Preparation, _: Position) {
                preparation.refused = preparation.refused.saturating_add(self.refused);
            }

            #[inline(always)]
            fn write(&self, values: Values, Position { at, .. }: Position) {
                if let Some(rank) = self.rank {
                    values.offer(at, rank);
                }
            }

            fn total(value: &Value) -> Option<Option<T>> {
                Some(T::of(value))
            }
        }
    };
}

extreme!(
    /// The least value observed: `Minimum` for `i64`, or `Minimum<f64>`.
    Minimum, true
);
extreme!(
    /// The greatest value observed: `Maximum` for `i64`, or `Maximum<f64>`.
    Maximum, false
);
