//! What one metric object has recorded in this process. Only `compat=strict` keeps that.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use shmstat::ExponentialBuckets;
use shmstat::reader::prometheus::classic_bounds;

/// The bits of a float below its sign and exponent.
const FRACTION_BITS: u32 = 52;

/// The exponents of the least and the greatest power of two that a page can have as a bound.
const LEAST: i32 = -128;
const GREATEST: i32 = 112;

/// The bounds by which a tally counts for an exponential histogram: all that a page can give one.
pub fn powers_of_two() -> Vec<f64> {
    let powers = (LEAST..=GREATEST).map(|exponent| 2f64.powi(exponent));
    let negative = powers.clone().rev().map(|power| (-power).next_down());
    negative.chain([0.0]).chain(powers).collect()
}

/// The positions of those that a page would give a histogram of `schema` with these tallies.
#[pyfunction]
pub fn powers_in_use(schema: i8, tallies: Vec<PyRef<Tally>>) -> Vec<usize> {
    let is_used = |at: i32| {
        let mut counts = tallies.iter().filter_map(|tally| tally.counts.get(at as usize));
        counts.any(|count| count.load(Relaxed) > 0)
    };
    let zero = GREATEST - LEAST + 1;
    let side = |position: &dyn Fn(i32) -> i32| {
        let used = (LEAST + 1..=GREATEST).filter(|index| is_used(position(index - LEAST)));
        used.map(|index| (index, 1)).collect()
    };
    let mut used = ExponentialBuckets::new(0);
    (used.negative, used.positive) = (side(&|step| zero - step), side(&|step| zero + 1 + step));
    used.zeros = u64::from(is_used(zero) || is_used(zero + 1));
    let (all, shown) = (powers_of_two(), classic_bounds([used.coarsened(schema)].iter()));
    shown.iter().map(|&bound| all.partition_point(|&power| power < bound)).collect()
}

/// A histogram's bounds. The library searches them too, so this second search must cost little.
#[derive(Clone)]
pub struct Buckets {
    /// The last is infinite.
    bounds: Arc<[f64]>,
    /// By sign and exponent, the first bucket that can hold such a number.
    starts: Arc<[u16]>,
}

impl Buckets {
    pub fn new(finite: &[f64]) -> Self {
        let start = |top: u64| {
            // Of negative numbers, the least is the one with the greatest fraction.
            let ends = [top << FRACTION_BITS, top << FRACTION_BITS | ((1 << FRACTION_BITS) - 1)];
            let least = f64::from_bits(ends[0]).min(f64::from_bits(ends[1]));
            finite.partition_point(|&bound| bound < least).try_into().unwrap_or(u16::MAX)
        };
        let tops = if finite.is_empty() { 0 } else { 1 << (64 - FRACTION_BITS) };
        let bounds = finite.iter().copied().chain([f64::INFINITY]).collect();
        Self { bounds, starts: (0..tops).map(start).collect() }
    }

    /// No bound holds NaN, so that goes in the last.
    #[inline(always)]
    fn of(&self, value: f64) -> usize {
        let start = self.starts.get((value.to_bits() >> FRACTION_BITS) as usize);
        let mut bucket = start.map_or(0, |&start| usize::from(start));
        while let Some(&bound) = self.bounds.get(bucket) {
            if value <= bound {
                return bucket;
            }
            bucket += 1;
        }
        self.bounds.len() - 1
    }
}

/// The GIL orders every access, so an update is a plain load and store.
#[pyclass(frozen, module = "shmstat._native")]
pub struct Tally {
    /// A counter's or gauge's value, or the sum of observations.
    value: AtomicU64,
    buckets: Buckets,
    counts: Box<[AtomicU64]>,
}

#[pymethods]
impl Tally {
    /// The value and the count of each bucket, at one moment.
    fn read(&self) -> (f64, Vec<u64>) {
        (self.value(), self.counts.iter().map(|count| count.load(Relaxed)).collect())
    }

    /// Counts that are left out become zero.
    fn write(&self, value: f64, counts: Vec<u64>) {
        self.set(value);
        let given = counts.into_iter().chain(std::iter::repeat(0));
        self.counts.iter().zip(given).for_each(|(count, given)| count.store(given, Relaxed));
    }
}

impl Tally {
    pub fn new(buckets: Buckets) -> Self {
        let counts = buckets.bounds.iter().map(|_| AtomicU64::new(0)).collect();
        Self { value: AtomicU64::new(0), buckets, counts }
    }

    #[inline(always)]
    pub fn value(&self) -> f64 {
        f64::from_bits(self.value.load(Relaxed))
    }

    #[inline(always)]
    pub fn set(&self, value: f64) {
        self.value.store(value.to_bits(), Relaxed);
    }

    #[inline(always)]
    pub fn add(&self, amount: f64) {
        self.set(self.value() + amount);
    }

    #[inline(always)]
    pub fn observe(&self, value: f64) {
        let count = &self.counts[self.buckets.of(value)];
        count.store(count.load(Relaxed) + 1, Relaxed);
        self.add(value);
    }
}
