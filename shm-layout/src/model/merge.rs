//! How each type of field lies in words, and how two values of it become one.
//!
//! ```text
//!                  in an entry                in a total (exited, or a reader's)
//! integer counter  count                      count
//! float counter    f64                        4 words, see `sum`
//! histogram        a count per bucket, f64    a count per bucket, 4 words
//! exponential      count, f64, 0, link        count, 4 words, pages
//! min, max         rank                       rank: the greater wins
//! gauge            ticket, value              ticket, value
//! ```
//!
//! All zeros is always the empty value. An exponential histogram's buckets are in `counts::pages`.

use crate::model::definition::Field;
use crate::model::distribution::ExponentialBuckets;
use crate::model::field_type::{Combine, FieldType, Number};
use crate::model::sum::{self, Sum};
use crate::model::value::{Buckets, Value};

const SIGN: u64 = 1 << 63;
/// Where an exponential histogram has the link to its pages, in an entry.
pub(crate) const LINK: usize = 3;
/// Where it has its pages in a total.
pub(crate) const PAGES: usize = 1 + sum::WORDS;

/// Which fields of an entry no reset has cleared. Gauges always count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Valid {
    pub counts: bool,
    pub extremes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Merge {
    Count,
    Sum,
    Histogram { buckets: usize },
    Exponential { schema: i8 },
    Extreme { least: bool, number: Number },
    Gauge { combine: Combine, outlives: bool, number: Number },
}

/// Maps the bits of a number to a word that is greater the more extreme the number is, and never 0.
/// The one integer that would map to 0, at the far end of `i64`, is taken for its neighbour.
#[inline(always)]
pub fn rank(bits: u64, number: Number, least: bool) -> u64 {
    let ordered = match number {
        Number::Float if bits & SIGN != 0 => !bits,
        _ => bits ^ SIGN,
    };
    (if least { !ordered } else { ordered }).max(1)
}

fn unrank(rank: u64, number: Number, least: bool) -> u64 {
    let ordered = if least { !rank } else { rank };
    match number {
        Number::Float if ordered & SIGN == 0 => !ordered,
        _ => ordered ^ SIGN,
    }
}

/// The bits of the sum of two gauge values.
#[inline]
pub fn add_bits(a: u64, b: u64, number: Number) -> u64 {
    match number {
        Number::Integer => (a as i64).saturating_add(b as i64) as u64,
        Number::Float => (f64::from_bits(a) + f64::from_bits(b)).to_bits(),
    }
}

impl Merge {
    pub fn of(field: &Field) -> Self {
        let number = field.number;
        match field.field_type {
            FieldType::Counter if number == Number::Integer => Self::Count,
            FieldType::Counter => Self::Sum,
            FieldType::Histogram { ref bounds } => Self::Histogram { buckets: bounds.len() + 1 },
            FieldType::Exponential { schema } => Self::Exponential { schema },
            FieldType::Minimum => Self::Extreme { least: true, number },
            FieldType::Maximum => Self::Extreme { least: false, number },
            FieldType::Gauge { combine, outlives } => Self::Gauge { combine, outlives, number },
        }
    }

    /// How many plain counts the field starts with, and whether a float sum follows them.
    #[inline]
    fn additive(self) -> Option<(usize, bool)> {
        match self {
            Self::Count => Some((1, false)),
            Self::Sum => Some((0, true)),
            Self::Histogram { buckets } => Some((buckets, true)),
            Self::Exponential { .. } => Some((1, true)),
            Self::Extreme { .. } | Self::Gauge { .. } => None,
        }
    }

    pub fn entry_width(self) -> usize {
        match self.additive() {
            _ if self.paged().is_some() => LINK + 1,
            Some((counts, has_sum)) => counts + usize::from(has_sum),
            None => 1 + usize::from(self.is_gauge()),
        }
    }

    /// The schema of a field that has pages.
    #[inline(always)]
    pub fn paged(self) -> Option<i8> {
        if let Self::Exponential { schema } = self { Some(schema) } else { None }
    }

    pub fn total_width(self) -> usize {
        self.column_width() + usize::from(self.paged().is_some())
    }

    /// How many words of a total are stored in its column.
    pub fn column_width(self) -> usize {
        match self.additive() {
            Some((counts, true)) => counts + sum::WORDS,
            _ => self.entry_width(),
        }
    }

    pub fn is_gauge(self) -> bool {
        matches!(self, Self::Gauge { .. })
    }

    /// Whether the value still counts once its process has gone.
    pub fn outlives(self) -> bool {
        !matches!(self, Self::Gauge { outlives: false, .. })
    }

    /// Whether no reset has cleared this field.
    #[inline]
    pub fn survives(self, valid: Valid) -> bool {
        match self {
            Self::Gauge { .. } => true,
            Self::Extreme { .. } => valid.extremes,
            _ => valid.counts,
        }
    }

    /// Adds an entry to a total. A gauge's total must be that of the entry's own process.
    #[inline]
    pub fn add_entry(self, total: &mut [u64], entry: &[u64]) {
        match self.additive() {
            Some((counts, has_sum)) => {
                add_counts(&mut total[..counts], entry);
                if has_sum {
                    Sum::add_float_to(f64::from_bits(entry[counts]), &mut total[counts..]);
                }
            }
            // The greater rank, or the newer ticket.
            None if entry[0] > total[0] => {
                let width = self.entry_width();
                total[..width].copy_from_slice(&entry[..width]);
            }
            None => {}
        }
    }

    /// Adds the total of other processes.
    #[inline]
    pub fn add_total(self, total: &mut [u64], other: &[u64]) {
        match (self.additive(), self) {
            (Some((counts, has_sum)), _) => {
                add_counts(&mut total[..counts], other);
                if has_sum {
                    Sum::load(&other[counts..]).add_to(&mut total[counts..]);
                }
            }
            (_, Self::Gauge { combine, number, .. }) if total[0] != 0 && other[0] != 0 => {
                let (ours, theirs) = (total[1], other[1]);
                let beats = |least| rank(theirs, number, least) > rank(ours, number, least);
                total[1] = match combine {
                    Combine::Sum | Combine::Each => add_bits(ours, theirs, number),
                    Combine::Min if beats(true) => theirs,
                    Combine::Max if beats(false) => theirs,
                    Combine::Latest if other[0] > total[0] => theirs,
                    _ => ours,
                };
                total[0] = total[0].max(other[0]);
            }
            _ => self.add_entry(total, other),
        }
    }

    /// Takes from `entry` what it held at `baseline`. An extreme is known only if it has moved since.
    pub fn subtract(self, entry: &mut [u64], baseline: &[u64]) {
        if let Some((counts, has_sum)) = self.additive() {
            let pairs = entry[..counts].iter_mut().zip(baseline);
            pairs.for_each(|(count, &before)| *count = count.saturating_sub(before));
            if has_sum {
                entry[counts] =
                    (f64::from_bits(entry[counts]) - f64::from_bits(baseline[counts])).to_bits();
            }
        } else if !self.is_gauge() && entry[0] == baseline[0] {
            entry[0] = 0;
        }
    }

    /// That of an exponential histogram lacks its buckets.
    #[inline]
    pub fn value(self, total: &[u64]) -> Value {
        let typed = |bits: u64, number| match number {
            Number::Integer => Value::Signed(bits as i64),
            Number::Float => Value::Float(f64::from_bits(bits)),
        };
        match self {
            Self::Count => Value::Unsigned(total[0]),
            Self::Sum => Value::Float(Sum::load(total).to_float()),
            Self::Histogram { buckets } => {
                let sum = Sum::load(&total[buckets..]).to_float();
                Value::Histogram(Buckets::new(total[..buckets].to_vec(), sum))
            }
            Self::Exponential { schema } => {
                let sum = Sum::load(&total[1..]).to_float();
                Value::Exponential(
                    ExponentialBuckets { sum, ..ExponentialBuckets::new(schema) }.into(),
                )
            }
            _ if total[0] == 0 => Value::Absent,
            Self::Extreme { least, number } => typed(unrank(total[0], number, least), number),
            Self::Gauge { number, .. } => typed(total[1], number),
        }
    }

    /// The words of an entry that holds `value`, if that is of this field's type.
    pub fn entry_for(self, value: &Value) -> Option<Vec<u64>> {
        let bits = |number| match (value, number) {
            (&Value::Signed(value), Number::Integer) => Some(value as u64),
            (&Value::Float(value), Number::Float) => Some(value.to_bits()),
            _ => None,
        };
        match (self, value) {
            (_, Value::Absent) => Some(vec![0; self.entry_width()]),
            (Self::Count, &Value::Unsigned(count)) => Some(vec![count]),
            (Self::Sum, &Value::Float(sum)) if sum >= 0.0 => Some(vec![sum.to_bits()]),
            (Self::Histogram { buckets }, Value::Histogram(Buckets { counts, sum })) => {
                (counts.len() == buckets && !sum.is_nan())
                    .then(|| [counts, &[sum.to_bits()][..]].concat())
            }
            (Self::Exponential { schema }, Value::Exponential(buckets)) => (buckets.schema
                == schema)
                .then(|| vec![buckets.count(), buckets.sum.to_bits(), 0, 0]),
            (Self::Extreme { least, number }, _) => Some(vec![rank(bits(number)?, number, least)]),
            (Self::Gauge { number, .. }, _) => Some(vec![OLDEST_TICKET, bits(number)?]),
            _ => None,
        }
    }
}

/// The ticket of a restored gauge. Any write has a greater one.
pub const OLDEST_TICKET: u64 = 1;

#[inline]
fn add_counts(total: &mut [u64], counts: &[u64]) {
    total.iter_mut().zip(counts).for_each(|(total, &count)| *total = total.saturating_add(count));
}
