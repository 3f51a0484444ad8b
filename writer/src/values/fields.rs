//! The fields of a derived kind.
//!
//! Inside an `update` each only collects what is to change, and the changes are applied after the
//! closure has returned. So a panic, a nested update or a fork inside it is harmless. When the
//! closure is inlined, the collectors vanish, and what is left is the stores to the fields it used.

use std::time::Duration;

use shmstat_layout::counts::entry::{self, Values, count_plus};
use shmstat_layout::counts::pages::Page;
use shmstat_layout::memory::word::Word;
use shmstat_layout::model::exponential::Bucket;
use shmstat_layout::model::merge::{add_bits, rank};
use shmstat_layout::model::shape::Shape;
use shmstat_reader::{Combine, Field, FieldType, Value};

use crate::values::changes::is_increment;
use crate::values::extras::{Extras, change_gauge};
use crate::values::gauge::GaugeChange;
use crate::values::scalar::{Level, Scalar, Signed, field_of, optional_total};

/// What a collector needs between the closure and the stores.
#[doc(hidden)]
pub struct Preparation<'a> {
    pub(crate) entry: &'a [Word],
    pub(crate) extras: Option<&'a Extras<'static>>,
    pub(crate) refused: u32,
    pub(crate) current: Values<'a>,
}

impl Preparation<'_> {
    /// Runs `write` on each copy of the entry.
    #[inline(always)]
    pub fn update(&self, shape: Shape, write: impl Fn(Values)) {
        entry::update(self.entry, shape, write);
    }
}

/// Where an exponential histogram's values go, outside the entry.
#[doc(hidden)]
#[derive(Clone, Copy, Default)]
pub struct Located<'a> {
    pub(crate) first: Option<(Page<'a>, Bucket)>,
    /// If there are further values.
    pub(crate) more: Option<&'a Extras<'static>>,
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
    pub schema: i8,
}

/// A type that a field of a derived kind can have.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a field of a kind",
    note = "use `Counter`, `Gauge`, `Minimum` or `Maximum`, each also with `<f64>` or `<Duration>`, or else `Histogram` or `ExponentialHistogram`"
)]
pub trait Collector: Default + Sealed {
    /// What a reader gets.
    type Total;
    /// Its length in an entry, apart from a histogram's bounds.
    const WORDS: usize;
    const IS_EXTREME: bool = false;
    const IS_GAUGE: bool = false;
    const IS_HISTOGRAM: bool = false;
    const IS_EXPONENTIAL: bool = false;
    const IS_DURATION: bool = false;

    fn describe(name: &str, bounds: &[f64], combine: Combine) -> Field;
    #[inline(always)]
    fn changes_gauge(&self) -> bool {
        false
    }
    /// Gives `each` what is added to a counter, or each value that a histogram observes.
    fn amounts(&self, _each: &mut dyn FnMut(f64)) {}
    /// `None` if the thread lacks a page. It changes nothing.
    #[inline(always)]
    fn locate<'a>(&self, _: &Preparation<'a>, _: Position) -> Option<Located<'a>> {
        Some(Located::default())
    }
    /// Works out the new words, and does all that could fail.
    fn prepare(&mut self, preparation: &mut Preparation, position: Position, located: Located);
    /// Changes one copy.
    fn write(&self, values: Values, position: Position, located: Located);
    fn total(value: &Value) -> Option<Self::Total>;
}

/// No other crate can name it. A collector runs in the middle of an update, and must not record.
#[doc(hidden)]
pub trait Sealed {}

impl<T> Sealed for Counter<T> {}
impl<T> Sealed for Gauge<T> {}
impl<T> Sealed for Minimum<T> {}
impl<T> Sealed for Maximum<T> {}

/// A number that only grows: `Counter` for `u64`, which stops at its maximum, `Counter<f64>`, or
/// `Counter<Duration>`, which is stored as float seconds.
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

impl Counter<Duration> {
    /// Adds `amount`.
    #[inline(always)]
    pub fn add(&mut self, amount: Duration) {
        self.added = Some(self.added.map_or(amount, |added| added.saturating_add(amount)));
    }
}

macro_rules! counter {
    ($type:ty, $plus:ident, $total:path, $float:expr) => {
        impl Collector for Counter<$type> {
            type Total = $type;
            const WORDS: usize = 1;
            const IS_DURATION: bool = <$type>::IS_DURATION;

            fn describe(name: &str, _: &[f64], _: Combine) -> Field {
                field_of::<$type>(name, FieldType::Counter)
            }

            fn amounts(&self, each: &mut dyn FnMut(f64)) {
                self.added.map($float).into_iter().for_each(each);
            }

            #[inline(always)]
            fn prepare(
                &mut self,
                preparation: &mut Preparation,
                Position { at, .. }: Position,
                _: Located,
            ) {
                preparation.refused = preparation.refused.saturating_add(self.refused);
                if let Some(added) = self.added {
                    self.word = $plus(preparation.current.get(at), added);
                }
            }

            #[inline(always)]
            fn write(&self, values: Values, Position { at, .. }: Position, _: Located) {
                if self.added.is_some() {
                    values.set(at, self.word);
                }
            }

            fn total(value: &Value) -> Option<$type> {
                $total(value)
            }
        }
    };
}

counter!(u64, count_plus, Value::as_u64, |added| added as f64);
counter!(f64, float_plus, Value::as_f64, |added| added);
counter!(Duration, seconds_plus, Duration::of, |added| added.as_secs_f64());

#[inline(always)]
fn seconds_plus(bits: u64, amount: Duration) -> u64 {
    float_plus(bits, amount.as_secs_f64())
}

#[inline(always)]
pub(super) fn float_plus(bits: u64, amount: f64) -> u64 {
    (f64::from_bits(bits) + amount).to_bits()
}

/// A number that goes up and down: `Gauge` for `i64`, or `Gauge<f64>`. A `Gauge<Duration>` is stored
/// as float seconds, and can only be set.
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

impl<T> Gauge<T> {
    /// Adds one, for a `Hold`.
    #[inline(always)]
    pub(crate) fn hold(&mut self) {
        self.change = Some(GaugeChange::Hold);
    }
}

impl<T: Level> Gauge<T> {
    /// Sets this process's value. NaN is refused, and counted as a shortage.
    #[inline(always)]
    pub fn set(&mut self, value: T) {
        match value.bits() {
            Some(bits) => self.change = Some(GaugeChange::Set(bits)),
            None => self.refused = self.refused.saturating_add(1),
        }
    }
}

impl<T: Signed> Gauge<T> {
    /// Adds to it. A float that is NaN or beyond ±10³⁰ is refused, and counted as a shortage.
    #[inline(always)]
    pub fn add(&mut self, amount: T) {
        let Some(amount) = amount.addend() else {
            self.refused = self.refused.saturating_add(1);
            return;
        };
        self.change = Some(match self.change {
            Some(GaugeChange::Set(value)) => GaugeChange::Set(add_bits(value, amount, T::NUMBER)),
            Some(GaugeChange::Add(added)) => GaugeChange::Add(add_bits(added, amount, T::NUMBER)),
            // Nothing can follow a hold, since its guard has the last word in that update.
            Some(GaugeChange::Hold) | None => GaugeChange::Add(amount),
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

impl<T: Level> Collector for Gauge<T> {
    type Total = Option<T>;
    const WORDS: usize = 2;
    const IS_GAUGE: bool = true;
    const IS_DURATION: bool = T::IS_DURATION;

    fn describe(name: &str, _: &[f64], combine: Combine) -> Field {
        field_of::<T>(name, FieldType::Gauge { combine, outlives: false })
    }

    #[inline(always)]
    fn changes_gauge(&self) -> bool {
        self.change.is_some()
    }

    #[inline(always)]
    fn prepare(
        &mut self,
        preparation: &mut Preparation,
        Position { index, .. }: Position,
        _: Located,
    ) {
        preparation.refused = preparation.refused.saturating_add(self.refused);
        self.published = self
            .change
            .and_then(|change| change_gauge(preparation.extras, index, change, T::NUMBER));
    }

    #[inline(always)]
    fn write(&self, values: Values, Position { at, .. }: Position, _: Located) {
        if let Some((ticket, bits)) = self.published {
            values.set_gauge(at, ticket, bits);
        }
    }

    fn total(value: &Value) -> Option<Option<T>> {
        optional_total(value)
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
            /// Observes `value`. NaN, or a `u64` above `i64::MAX`, is refused and counted as a shortage.
            #[inline(always)]
            pub fn observe(&mut self, value: T) {
                match value.bits() {
                    Some(bits) => self.rank = self.rank.max(Some(rank(bits, T::NUMBER, $least))),
                    None => self.refused = self.refused.saturating_add(1),
                }
            }
        }

        impl<T: Scalar> Collector for $name<T> {
            type Total = Option<T>;
            const WORDS: usize = 1;
            const IS_EXTREME: bool = true;
            const IS_DURATION: bool = T::IS_DURATION;

            fn describe(name: &str, _: &[f64], _: Combine) -> Field {
                field_of::<T>(name, FieldType::$name)
            }

            #[inline(always)]
            fn prepare(&mut self, preparation: &mut Preparation, _: Position, _: Located) {
                preparation.refused = preparation.refused.saturating_add(self.refused);
            }

            #[inline(always)]
            fn write(&self, values: Values, Position { at, .. }: Position, _: Located) {
                if let Some(rank) = self.rank {
                    values.offer(at, rank);
                }
            }

            fn total(value: &Value) -> Option<Option<T>> {
                optional_total(value)
            }
        }
    };
}

extreme!(
    /// The least value observed: `Minimum` for `i64`, or with `<u64>`, `<f64>` or `<Duration>`.
    Minimum, true
);
extreme!(
    /// The greatest value observed: `Maximum` for `i64`, or with `<u64>`, `<f64>` or `<Duration>`.
    Maximum, false
);
