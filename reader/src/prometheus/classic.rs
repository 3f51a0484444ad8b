//! Classic buckets: those with an `le`, each of which includes all below it.

use std::borrow::Cow;
use std::sync::Arc;

use shmstat_layout::model::exponential::upper_bound;

use super::exemplars;
use super::family::Sample;
use crate::{Exemplar, ExponentialBuckets, Value};

pub struct Bucket<'a> {
    #[cfg_attr(not(feature = "protobuf"), expect(dead_code))]
    pub bound: f64,
    pub count: u64,
    pub exemplar: Option<&'a Exemplar>,
}

/// A histogram's buckets, up to the one whose bound is infinite.
pub fn buckets(sample: &Sample) -> impl Iterator<Item = Bucket<'_>> {
    let bounds = sample.bounds();
    let counts = match &sample.value {
        Value::Histogram(observed) => Cow::Borrowed(&observed.counts[..]),
        Value::Exponential(observed) => Cow::Owned(counts(observed, bounds)),
        _ => Cow::default(),
    };
    let position = move |value: f64| bounds.partition_point(|&bound| bound < value);
    let mut count = 0u64;
    (0..counts.len().min(bounds.len() + 1)).map(move |at| {
        count = count.saturating_add(counts[at]);
        let inside = sample.exemplars.iter().filter(|exemplar| position(exemplar.value) == at);
        let bound = bounds.get(at).copied().unwrap_or(f64::INFINITY);
        Bucket { bound, count, exemplar: exemplars::latest(inside) }
    })
}

/// No bound lies inside one of the exponential buckets, so each of those goes whole to a classic one.
pub fn counts(observed: &ExponentialBuckets, bounds: &[f64]) -> Vec<u64> {
    let mut counts = vec![0u64; bounds.len() + 1];
    for (lower, upper, count) in observed.ranges() {
        // A bucket includes its end that is further from zero.
        let included = if upper < 0.0 { lower } else { upper };
        let total = &mut counts[bounds.partition_point(|&bound| bound < included)];
        *total = total.saturating_add(count);
    }
    counts
}

/// Gives the exponential histograms among `samples` one set of bounds, so that they can be added up.
pub fn choose_bounds(samples: &mut [Sample]) {
    let all = samples.iter().filter_map(|sample| sample.value.as_exponential());
    let bounds = Arc::<[f64]>::from(bounds(all));
    for sample in samples.iter_mut().filter(|sample| sample.value.as_exponential().is_some()) {
        sample.bounds = Some(Arc::clone(&bounds));
    }
}

/// Powers of two, over the range that any of `all` has used.
pub fn bounds<'a>(all: impl Iterator<Item = &'a ExponentialBuckets> + Clone) -> Vec<f64> {
    let schema = all.clone().map(|observed| observed.schema).fold(0, i8::min);
    // From the bound below the least magnitude, without which quantiles would be spread down to zero.
    let powers = |side: fn(&ExponentialBuckets) -> &[(i32, u64)]| {
        let indexes = all.clone().flat_map(|observed| {
            let shift = (i32::from(observed.schema) - i32::from(schema)).min(31);
            let ends = [side(observed).first(), side(observed).last()].into_iter().flatten();
            // No float has a greater exponent.
            ends.map(move |bucket| (bucket.0.saturating_sub(1) >> shift).clamp(-1023, 1023))
        });
        let range = indexes.clone().min().zip(indexes.max());
        let indexes = range.into_iter().flat_map(|(least, greatest)| least..=greatest + 1);
        indexes.map(move |index| upper_bound(index, schema))
    };
    // -2 shares its bucket with -1.9, so the count that is known is of the values just below it.
    let negative = powers(|observed| &observed.negative).rev().map(|power| (-power).next_down());
    let mut bounds = Vec::from_iter(negative);
    if !bounds.is_empty() || all.clone().any(|observed| observed.zeros > 0) {
        bounds.push(0.0);
    }
    bounds.extend(powers(|observed| &observed.positive));
    bounds.dedup();
    bounds
}
