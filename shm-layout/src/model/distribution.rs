//! An exponential histogram's value, as a reader sees it.

use crate::model::exponential::{self, Bucket, DEFAULT_SCHEMA, SCHEMAS, Side, upper_bound};

/// What an exponential histogram has observed.
///
/// With `base` = 2^(2^-schema), bucket `i` holds the magnitudes above base^(i-1) and up to base^i. Those
/// are Prometheus's buckets, by its indexes. OpenTelemetry has the same buckets, and calls that one `i - 1`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ExponentialBuckets {
    /// Each power of two is cut into 2^schema buckets. It is from -4 to 8.
    pub schema: i8,
    /// The index and the count of each bucket of positive values that is not empty, by rising index.
    pub positive: Vec<(i32, u64)>,
    /// The same for negative values.
    pub negative: Vec<(i32, u64)>,
    /// How many values were within [`ZERO_THRESHOLD`](Self::ZERO_THRESHOLD) of zero.
    pub zeros: u64,
    /// The sum of all observations.
    pub sum: f64,
}

impl Default for ExponentialBuckets {
    fn default() -> Self {
        Self::new(DEFAULT_SCHEMA)
    }
}

impl ExponentialBuckets {
    /// A value of this magnitude or less counts as zero. It is 2⁻¹²⁸.
    pub const ZERO_THRESHOLD: f64 = exponential::ZERO_THRESHOLD;

    /// Empty buckets.
    pub fn new(schema: i8) -> Self {
        Self { schema, positive: Vec::new(), negative: Vec::new(), zeros: 0, sum: 0.0 }
    }

    /// How many values were observed.
    pub fn count(&self) -> u64 {
        let counts = self.positive.iter().chain(&self.negative);
        counts.fold(self.zeros, |total, &(_, count)| total.saturating_add(count))
    }

    /// Their mean, if there are any.
    pub fn mean(&self) -> Option<f64> {
        let count = self.count();
        (count > 0).then(|| self.sum / count as f64)
    }

    /// The lower bound, the upper bound and the count of each bucket that is not empty, from the least
    /// value to the greatest. Both bounds of the zeros are 0.
    pub fn ranges(&self) -> impl Iterator<Item = (f64, f64, u64)> {
        let range = |&(index, count): &(i32, u64)| {
            (
                upper_bound(index.saturating_sub(1), self.schema),
                upper_bound(index, self.schema),
                count,
            )
        };
        let negative = self.negative.iter().rev().map(range);
        let negative = negative.map(|(lower, upper, count)| (-upper, -lower, count));
        let zeros = (self.zeros > 0).then_some((0.0, 0.0, self.zeros));
        negative.chain(zeros).chain(self.positive.iter().map(range))
    }

    /// Estimates the `q`-quantile (0 to 1): the least value that at least that share of the observations
    /// do not exceed. In the default schema it is within 4.4% of the true one.
    pub fn quantile(&self, q: f64) -> Option<f64> {
        // A hair less, since 0.07 × 100 comes out above 7.
        let rank = q.clamp(0.0, 1.0) * self.count() as f64 * (1.0 - 4.0 * f64::EPSILON);
        let mut seen = 0u64;
        let (lower, upper, _) = self.ranges().find(|&(.., count)| {
            seen = seen.saturating_add(count);
            seen as f64 >= rank
        })?;
        // The harmonic mean is equally far from both bounds, in proportion to each.
        Some(if upper == 0.0 { 0.0 } else { 2.0 / (1.0 / lower + 1.0 / upper) })
    }

    /// The same observations in `schema`, if that is coarser.
    #[doc(hidden)]
    #[must_use]
    pub fn coarsened(mut self, schema: i8) -> Self {
        if schema < self.schema {
            let shift = (i32::from(self.schema) - i32::from(schema)).min(31);
            for buckets in [&mut self.positive, &mut self.negative] {
                buckets.iter_mut().for_each(|it| it.0 = (it.0.saturating_sub(1) >> shift) + 1);
                settle(buckets);
            }
            self.schema = schema;
        }
        self
    }

    /// These observations and `other`'s, in the coarser schema of the two.
    #[doc(hidden)]
    #[must_use]
    pub fn plus(self, other: &Self) -> Self {
        let mut both = self.coarsened(other.schema);
        let other = other.clone().coarsened(both.schema);
        for (ours, theirs) in
            [(&mut both.positive, other.positive), (&mut both.negative, other.negative)]
        {
            ours.extend(theirs);
            settle(ours);
        }
        Self { zeros: both.zeros.saturating_add(other.zeros), sum: both.sum + other.sum, ..both }
    }

    /// What has been observed since `earlier`; `None` if any count has fallen, or the schema has changed.
    #[doc(hidden)]
    pub fn since(&self, earlier: &Self) -> Option<Self> {
        let less = |now: &[(i32, u64)], then: &[(i32, u64)]| {
            let mut now = now.to_vec();
            for &(index, count) in then {
                let at = now.binary_search_by_key(&index, |bucket| bucket.0).ok()?;
                now[at].1 = now[at].1.checked_sub(count)?;
            }
            now.retain(|bucket| bucket.1 > 0);
            Some(now)
        };
        Some(Self {
            schema: Some(self.schema).filter(|&schema| schema == earlier.schema)?,
            positive: less(&self.positive, &earlier.positive)?,
            negative: less(&self.negative, &earlier.negative)?,
            zeros: self.zeros.checked_sub(earlier.zeros)?,
            sum: self.sum - earlier.sum,
        })
    }

    /// Each bucket that is not empty, with its count; `None` unless a field could have observed all this.
    #[doc(hidden)]
    pub fn buckets(&self) -> Option<Vec<(Bucket, u64)>> {
        let sides = [(Side::Positive, &self.positive), (Side::Negative, &self.negative)];
        let is_tidy = |buckets: &[(i32, u64)]| {
            buckets.is_sorted_by(|a, b| a.0 < b.0) && buckets.iter().all(|bucket| bucket.1 > 0)
        };
        if !SCHEMAS.contains(&self.schema)
            || self.sum.is_nan()
            || !sides.iter().all(|(_, buckets)| is_tidy(buckets))
        {
            return None;
        }
        let others = sides.into_iter().flat_map(|(side, buckets)| {
            buckets
                .iter()
                .map(move |&(index, count)| Some((Bucket::at(side, index, self.schema)?, count)))
        });
        others.chain((self.zeros > 0).then_some(Some((Bucket::ZERO, self.zeros)))).collect()
    }

    /// From buckets that are in order and not empty.
    pub(crate) fn of(schema: i8, sum: f64, buckets: impl Iterator<Item = (Bucket, u64)>) -> Self {
        let mut this = Self { sum, ..Self::new(schema) };
        for (bucket, count) in buckets {
            match bucket.side() {
                Side::Positive => this.positive.push((bucket.index(), count)),
                Side::Negative => this.negative.push((bucket.index(), count)),
                Side::Zero => this.zeros = count,
            }
        }
        this
    }
}

/// Sorts buckets, and makes one of those that have the same index.
fn settle(buckets: &mut Vec<(i32, u64)>) {
    buckets.sort_by_key(|bucket| bucket.0);
    buckets.dedup_by(|later, first| {
        if later.0 == first.0 {
            first.1 = first.1.saturating_add(later.1);
        }
        later.0 == first.0
    });
}
