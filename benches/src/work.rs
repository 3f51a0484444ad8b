//! The kinds and values that several benchmarks record.

use std::time::Duration;

use shmstat::{Counter, DEFAULT_BUCKETS, ExponentialHistogram, Histogram, Kind, Segment, Snapshot};

/// A kind of one counter.
#[derive(Kind)]
pub struct Lone {
    pub count: Counter,
}

/// A kind of several fields.
#[derive(Kind)]
pub struct Several {
    pub requests: Counter,
    pub bytes: Counter,
    pub latency: Histogram,
}

/// The same fields, with an exponential histogram.
#[derive(Kind)]
pub struct Spread {
    pub requests: Counter,
    pub bytes: Counter,
    pub latency: ExponentialHistogram,
}

impl Several {
    /// What a server records for each request.
    #[inline(always)]
    pub fn answered(&mut self, latency: f64) {
        self.requests.inc();
        self.bytes.add(RESPONSE_BYTES);
        self.latency.observe(latency);
    }
}

pub const RESPONSE_BYTES: u64 = 512;

pub fn snapshot(segment: &Segment) -> Snapshot {
    segment.reader().snapshot().unwrap()
}

/// The calling thread's.
pub fn cpu_time() -> Duration {
    nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into()
}

/// Values spread evenly over the default buckets, in an order too long for a branch predictor.
pub fn latencies() -> impl FnMut() -> f64 {
    const VALUES: usize = 1 << 16;
    let states = std::iter::successors(Some(1u64), |state| {
        Some(state.wrapping_mul(6364136223846793005).wrapping_add(1))
    });
    let within = |state: u64| {
        DEFAULT_BUCKETS.get((state >> 33) as usize % 15).map_or(20.0, |bound| bound * 0.9)
    };
    let values: Box<[f64; VALUES]> =
        Vec::from_iter(states.map(within).take(VALUES)).try_into().unwrap();
    let mut at = 0;
    #[inline(always)]
    move || {
        at = (at + 1) % VALUES;
        values[at]
    }
}

/// The sum of the samples called `name` on a Prometheus page.
pub fn sum_of(page: &str, name: &str) -> u64 {
    let samples = page.lines().filter(|line| line.split([' ', '{']).next() == Some(name));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64).sum()
}
