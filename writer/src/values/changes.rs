//! What an update may do to a field, and which numbers are refused.
//!
//! A kind that is defined at run time collects [`Change`]s. A derived kind has a collector for each
//! field instead, in `fields`, so that the compiler can drop all that the update does not use.

use std::sync::Arc;
use std::time::Duration;

use shmstat_layout::counts::entry::{Values, count_plus};
use shmstat_layout::model::compat::cold_path;
use shmstat_layout::model::exponential::Bucket;
use shmstat_layout::model::merge::rank;
use shmstat_layout::model::shape::Shape;
use shmstat_layout::sys::bucket_of;
use shmstat_reader::{Definition, FieldType, Number};

use crate::values::extras::{self, Extras};
use crate::values::gauge::GaugeChange;

/// The greatest magnitude that may be added to a float. Sums are exact up to 10³⁸.
const LARGEST_FLOAT: f64 = 1e30;

/// Whether `value` may be added to a float counter, gauge or sum: NaN and infinity would stay for ever.
#[inline(always)]
pub(crate) fn is_addable(value: f64) -> bool {
    let addable = value.abs() <= LARGEST_FLOAT;
    if !addable {
        cold_path();
    }
    addable
}

/// Whether `amount` may be added to a float counter.
#[inline(always)]
pub(crate) fn is_increment(amount: f64) -> bool {
    amount >= 0.0 && is_addable(amount)
}

/// Counts `value` in `bucket` of the histogram at `at`, and adds it to the sum.
#[inline(always)]
pub(crate) fn write_observation(
    values: Values,
    at: usize,
    bounds: usize,
    bucket: usize,
    value: f64,
) {
    values.tally(at + bucket.min(bounds));
    values.add_float(at + bounds + 1, value);
}

/// Counts in `bucket` of the exponential histogram at `at`, whose page must be among `extras`.
#[inline(always)]
pub(crate) fn write_exponential(
    values: Values,
    extras: Option<&Extras>,
    field: usize,
    at: usize,
    bucket: Bucket,
    count: u64,
) {
    if let Some(page) = extras::page(extras, field, bucket) {
        let word = page.count(bucket, values.copy());
        word.set(count_plus(word.get(), count));
        values.add(at, count);
    }
}

/// A number for a field of a kind that was defined at run time. It is converted to the field's own
/// sort of number; one that does not fit, such as 0.5 in an integer field, is refused.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Amount {
    /// From any unsigned integer.
    Unsigned(u64),
    /// From any signed integer.
    Signed(i64),
    /// From a float, or from a `Duration` as seconds.
    Float(f64),
}

macro_rules! amounts {
    ($variant:ident: $($type:ty),*) => {$(
        impl From<$type> for Amount {
            #[inline(always)]
            fn from(amount: $type) -> Self {
                Self::$variant(amount as _)
            }
        }
    )*};
}

amounts!(Unsigned: u8, u16, u32, u64, usize);
amounts!(Signed: i8, i16, i32, i64, isize);
amounts!(Float: f32, f64);

impl From<Duration> for Amount {
    #[inline(always)]
    fn from(amount: Duration) -> Self {
        Self::Float(amount.as_secs_f64())
    }
}

impl Amount {
    #[inline(always)]
    fn float(self) -> f64 {
        match self {
            Self::Unsigned(amount) => amount as f64,
            Self::Signed(amount) => amount as f64,
            Self::Float(amount) => amount,
        }
    }

    #[inline(always)]
    fn integer<T: TryFrom<i128>>(self) -> Option<T> {
        let wide = match self {
            Self::Unsigned(amount) => amount.into(),
            Self::Signed(amount) => amount.into(),
            Self::Float(amount) => Some(amount as i128).filter(|&whole| whole as f64 == amount)?,
        };
        T::try_from(wide).ok()
    }

    /// What it does to a counter, if it can be added to one.
    #[inline(always)]
    pub(crate) fn increment(self, number: Number) -> Option<Change> {
        match number {
            Number::Integer => self.integer().map(Change::Add),
            Number::Float => {
                Some(self.float()).filter(|&amount| is_increment(amount)).map(Change::AddFloat)
            }
        }
    }

    /// Its bits as an `i64` or an `f64`, unless it is NaN.
    #[inline(always)]
    fn bits(self, number: Number) -> Option<u64> {
        match number {
            Number::Integer => self.integer::<i64>().map(|amount| amount as u64),
            Number::Float => Some(self.float()).filter(|amount| !amount.is_nan()).map(f64::to_bits),
        }
    }
}

/// Where each of a definition's fields lies in an entry. It turns a call into a [`Change`] there.
#[derive(Debug)]
pub(crate) struct Layout {
    definition: Arc<Definition>,
    offsets: Box<[usize]>,
    pub shape: Shape,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Change {
    Add(u64),
    AddFloat(f64),
    Observe {
        bounds: u32,
        bucket: u32,
        value: f64,
    },
    Exponential {
        field: u16,
        bucket: Bucket,
        value: f64,
    },
    /// Observations without their sum.
    Tally {
        field: u16,
        bucket: Bucket,
        count: u64,
    },
    Offer(u64),
    Gauge {
        field: u32,
        change: GaugeChange,
        number: Number,
    },
    Publish {
        ticket: u64,
        bits: u64,
    },
}

impl Layout {
    pub fn of(definition: &Arc<Definition>) -> Self {
        let (offsets, shape) =
            (Shape::offsets(&definition.fields).collect(), Shape::of(&definition.fields));
        Self { definition: Arc::clone(definition), offsets, shape }
    }

    #[inline(always)]
    pub fn change(
        &self,
        field: usize,
        change: impl FnOnce(&FieldType, Number) -> Option<Change>,
    ) -> Option<(usize, Change)> {
        let described = self.definition.fields.get(field)?;
        Some((*self.offsets.get(field)?, change(&described.field_type, described.number)?))
    }

    /// Gives `each` the field of a change to a counter or a histogram, and the amount or a value in the bucket.
    pub fn amount(&self, (at, change): (usize, Change), each: &mut dyn FnMut(usize, f64)) {
        let field = self.offsets.partition_point(|&start| start <= at).saturating_sub(1);
        match (change, self.definition.fields.get(field).map(|field| &field.field_type)) {
            (Change::Add(amount), Some(FieldType::Counter)) => each(field, amount as f64),
            (Change::AddFloat(amount), Some(FieldType::Counter)) => each(field, amount),
            (Change::Observe { value, .. } | Change::Exponential { value, .. }, _) => {
                each(field, value)
            }
            (Change::Tally { bucket, .. }, Some(&FieldType::Exponential { schema })) => {
                each(field, bucket.edge(schema))
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub fn add(&self, field: usize, amount: Amount) -> Option<(usize, Change)> {
        self.change(field, |field_type, number| match (field_type, number) {
            (FieldType::Counter, _) => amount.increment(number),
            (_, Number::Float) if !is_addable(amount.float()) => None,
            (FieldType::Gauge { .. }, _) => Some(Change::Gauge {
                field: field as u32,
                change: GaugeChange::Add(amount.bits(number)?),
                number,
            }),
            _ => None,
        })
    }

    #[inline(always)]
    pub fn set(&self, field: usize, value: Amount) -> Option<(usize, Change)> {
        self.change(field, |field_type, number| match field_type {
            FieldType::Gauge { .. } => Some(Change::Gauge {
                field: field as u32,
                change: GaugeChange::Set(value.bits(number)?),
                number,
            }),
            _ => None,
        })
    }

    #[inline(always)]
    pub fn observe(&self, field: usize, value: Amount) -> Option<(usize, Change)> {
        self.change(field, |field_type, number| match field_type {
            FieldType::Histogram { bounds } => Some(value.float())
                .filter(|&value| is_addable(value))
                .map(|value| Change::Observe {
                    bounds: bounds.len() as u32,
                    bucket: bucket_of(bounds, value) as u32,
                    value,
                }),
            &FieldType::Exponential { schema } => Some(value.float())
                .filter(|&value| is_addable(value))
                .map(|value| Change::Exponential {
                    field: field as u16,
                    bucket: Bucket::of(value, schema),
                    value,
                }),
            FieldType::Minimum => Some(Change::Offer(rank(value.bits(number)?, number, true))),
            FieldType::Maximum => Some(Change::Offer(rank(value.bits(number)?, number, false))),
            _ => None,
        })
    }
}

/// Whether the thread has the page that `change` needs, if any.
#[inline(always)]
pub(crate) fn is_located(extras: Option<&Extras>, change: Change) -> bool {
    match change {
        Change::Exponential { field, bucket, .. } | Change::Tally { field, bucket, .. } => {
            extras::page(extras, field.into(), bucket).is_some()
        }
        _ => true,
    }
}

#[inline(always)]
pub(crate) fn write(values: Values, extras: Option<&Extras>, at: usize, change: Change) {
    match change {
        Change::Add(amount) => values.add(at, amount),
        Change::AddFloat(amount) => values.add_float(at, amount),
        Change::Observe { bounds, bucket, value } => {
            write_observation(values, at, bounds as usize, bucket as usize, value)
        }
        Change::Exponential { field, bucket, value } => {
            write_exponential(values, extras, field.into(), at, bucket, 1);
            values.add_float(at + 1, value);
        }
        Change::Tally { field, bucket, count } => {
            write_exponential(values, extras, field.into(), at, bucket, count)
        }
        Change::Offer(rank) => values.offer(at, rank),
        Change::Publish { ticket, bits } => values.set_gauge(at, ticket, bits),
        Change::Gauge { .. } => {}
    }
}
