//! A field's value as a reader sees it.

use crate::model::distribution::ExponentialBuckets;

/// The value of one field in one series.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A gauge that nobody has set, or a minimum or maximum of nothing.
    #[default]
    Absent,
    /// An integer counter.
    Unsigned(u64),
    /// An integer gauge, minimum or maximum.
    Signed(i64),
    /// A float counter, gauge, minimum or maximum.
    Float(f64),
    /// A histogram.
    Histogram(Buckets),
    /// An exponential histogram.
    Exponential(Box<ExponentialBuckets>),
}

impl Value {
    /// An integer counter's value.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Unsigned(value) => Some(value),
            _ => None,
        }
    }

    /// An integer gauge's, minimum's or maximum's value.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Signed(value) => Some(value),
            _ => None,
        }
    }

    /// Any single number, as a float. Integers above 2⁵³ are rounded.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Unsigned(value) => Some(value as f64),
            Self::Signed(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            Self::Absent | Self::Histogram(_) | Self::Exponential(_) => None,
        }
    }

    /// A histogram's buckets.
    pub fn as_buckets(&self) -> Option<&Buckets> {
        match self {
            Self::Histogram(buckets) => Some(buckets),
            _ => None,
        }
    }

    /// An exponential histogram's buckets.
    pub fn as_exponential(&self) -> Option<&ExponentialBuckets> {
        match self {
            Self::Exponential(buckets) => Some(buckets),
            _ => None,
        }
    }

    /// The number and the sum of what a histogram of either sort has observed.
    #[doc(hidden)]
    pub fn count_and_sum(&self) -> Option<(u64, f64)> {
        match self {
            Self::Histogram(buckets) => Some((buckets.count(), buckets.sum)),
            Self::Exponential(buckets) => Some((buckets.count(), buckets.sum)),
            _ => None,
        }
    }
}

/// What a histogram has observed.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Buckets {
    /// The observations in each bucket, not cumulative: one count for each bound, then the rest.
    pub counts: Vec<u64>,
    /// The sum of all observations.
    pub sum: f64,
}

impl Buckets {
    /// Buckets with these counts and this sum.
    pub fn new(counts: Vec<u64>, sum: f64) -> Self {
        Self { counts, sum }
    }

    /// How many values were observed.
    pub fn count(&self) -> u64 {
        self.counts.iter().fold(0, |total, &count| total.saturating_add(count))
    }

    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<f64> {
        let count = self.count();
        (count > 0).then(|| self.sum / count as f64)
    }

    /// Estimates the `q`-quantile (0 to 1) by interpolating within its bucket, given the field's
    /// `bounds`. It is infinite if it lies above the last bound, and `None` without observations
    /// or without bounds.
    pub fn quantile(&self, bounds: &[f64], q: f64) -> Option<f64> {
        let rank = q.clamp(0.0, 1.0) * self.count() as f64;
        let first = *bounds.first()?;
        let mut below = 0.0;
        for (index, &count) in self.counts.iter().enumerate() {
            let count = count as f64;
            if count > 0.0 && below + count >= rank {
                let Some(&upper) = bounds.get(index) else {
                    return Some(f64::INFINITY);
                };
                let lower = index.checked_sub(1).map_or(first.min(0.0), |i| bounds[i]);
                return Some(lower + (upper - lower) * (rank - below) / count);
            }
            below += count;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_interpolate_within_a_bucket() {
        let bounds = [1.0, 2.0, 4.0];
        let buckets = Buckets::new(vec![2, 0, 6, 2], 40.0);
        assert_eq!(buckets.quantile(&bounds, 0.1), Some(0.5));
        assert_eq!(buckets.quantile(&bounds, 0.5), Some(3.0));
        assert_eq!(buckets.quantile(&bounds, 0.99), Some(f64::INFINITY));
        assert_eq!(buckets.mean(), Some(4.0));
        assert_eq!(Buckets::new(vec![0; 4], 0.0).quantile(&bounds, 0.5), None);
    }
}
