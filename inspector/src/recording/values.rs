//! One field in a frame of changes. Stored files depend on the order of these variants and fields.

use serde::{Deserialize, Serialize};
use shmstat_reader::{Buckets, ExponentialBuckets, Field, FieldType, Number, Value};

/// The index and the count of each bucket that is not empty, in order.
type Counts = Vec<(i32, u64)>;

/// What a counter or a histogram has counted, or the value that another field has come to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stored {
    /// Nothing was counted.
    Still,
    /// It is also for a float counter's whole amounts, which are the usual ones.
    Count(u64),
    Amount(f64),
    Fixed {
        counts: Counts,
        sum: f64,
    },
    Exponential {
        positive: Counts,
        negative: Counts,
        zeros: u64,
        sum: f64,
    },
    Absent,
    Integer(i64),
    Float(f64),
}

impl Stored {
    /// Of a counter or a histogram.
    pub fn counted(change: &Value) -> Self {
        const EXACT: f64 = (1u64 << 53) as f64;
        match change {
            _ if change.count_and_sum().is_some_and(|(count, _)| count == 0) => Self::Still,
            Value::Unsigned(0) | Value::Float(0.0) => Self::Still,
            &Value::Unsigned(count) => Self::Count(count),
            &Value::Float(whole @ 0.0..EXACT) if whole.fract() == 0.0 => Self::Count(whole as u64),
            &Value::Float(amount) => Self::Amount(amount),
            Value::Histogram(buckets) => {
                let counts = (0..).zip(buckets.counts.iter().copied());
                Self::Fixed {
                    counts: counts.filter(|bucket| bucket.1 > 0).collect(),
                    sum: buckets.sum,
                }
            }
            Value::Exponential(buckets) => {
                let ExponentialBuckets { positive, negative, zeros, sum, .. } = (**buckets).clone();
                Self::Exponential { positive, negative, zeros, sum }
            }
            _ => Self::Still,
        }
    }

    /// Of a gauge, a minimum or a maximum.
    pub fn level(value: &Value) -> Self {
        match *value {
            Value::Signed(value) => Self::Integer(value),
            Value::Float(value) => Self::Float(value),
            _ => Self::Absent,
        }
    }

    pub fn is_counted(&self) -> bool {
        !matches!(self, Self::Absent | Self::Integer(_) | Self::Float(_))
    }

    pub fn append(&mut self, later: Self) {
        match (&mut *self, later) {
            (_, Self::Still) => {}
            (Self::Count(sum), Self::Count(more)) => add(sum, more),
            (Self::Count(sum), Self::Amount(more)) => *self = Self::Amount(*sum as f64 + more),
            (Self::Amount(sum), Self::Count(more)) => *sum += more as f64,
            (Self::Amount(sum), Self::Amount(more)) => *sum += more,
            (Self::Fixed { counts, sum }, Self::Fixed { counts: more, sum: amount }) => {
                join(counts, more);
                *sum += amount;
            }
            (
                Self::Exponential { positive, negative, zeros, sum },
                Self::Exponential { positive: above, negative: below, zeros: more, sum: amount },
            ) => {
                join(positive, above);
                join(negative, below);
                add(zeros, more);
                *sum += amount;
            }
            (_, later) => *self = later,
        }
    }

    /// `None` if it is no value of `field`.
    pub fn into_value(self, field: &Field) -> Option<Value> {
        Some(match (self, &field.field_type) {
            (Self::Still, FieldType::Counter) => return Self::Count(0).into_value(field),
            (Self::Count(count), FieldType::Counter) if field.number == Number::Integer => {
                Value::Unsigned(count)
            }
            (Self::Count(count), FieldType::Counter) => Value::Float(count as f64),
            (Self::Amount(amount), FieldType::Counter) => Value::Float(amount),
            (stored, FieldType::Histogram { bounds }) => {
                let mut buckets = Buckets::new(vec![0; bounds.len() + 1], 0.0);
                if let Self::Fixed { counts, sum } = stored {
                    buckets.sum = sum;
                    for (index, count) in counts {
                        *buckets.counts.get_mut(index as usize)? = count;
                    }
                }
                Value::Histogram(buckets)
            }
            (stored, &FieldType::Exponential { schema }) => {
                let mut buckets = ExponentialBuckets::new(schema);
                if let Self::Exponential { positive, negative, zeros, sum } = stored {
                    (buckets.positive, buckets.negative) = (positive, negative);
                    (buckets.zeros, buckets.sum) = (zeros, sum);
                }
                buckets.buckets()?;
                Value::Exponential(buckets.into())
            }
            (_, FieldType::Counter) => return None,
            (Self::Integer(value), _) => Value::Signed(value),
            (Self::Float(value), _) => Value::Float(value),
            _ => Value::Absent,
        })
    }
}

pub fn add(sum: &mut u64, count: u64) {
    *sum = sum.saturating_add(count);
}

fn join(counts: &mut Counts, more: Counts) {
    for (index, count) in more {
        match counts.binary_search_by_key(&index, |bucket| bucket.0) {
            Ok(at) => add(&mut counts[at].1, count),
            Err(at) => counts.insert(at, (index, count)),
        }
    }
}
