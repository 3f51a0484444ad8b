//! Timing several ways to do one thing, in the same run.
//!
//! The contenders take turns in short batches, and each is judged by its median batch. So a slow
//! spell of the machine hits them alike, and a ratio means more than any one time.

pub mod peers;
pub mod work;

use std::hint::black_box;
use std::time::{Duration, Instant};

const BATCH: Duration = Duration::from_micros(200);
const ROUNDS: usize = 301;

/// One way to do the work.
pub struct Contender<'a> {
    name: &'static str,
    batch: Box<dyn FnMut(usize) + 'a>,
}

impl<'a> Contender<'a> {
    /// `call` is given the number of the call within its batch.
    pub fn new(name: &'static str, mut call: impl FnMut(usize) + 'a) -> Self {
        Self::batched(name, move |calls| {
            for number in 0..calls {
                call(number);
                // Any memory may have changed, so that no work is shared between calls.
                black_box(());
            }
        })
    }

    /// `batch` is given how many calls to make.
    pub fn batched(name: &'static str, batch: impl FnMut(usize) + 'a) -> Self {
        Self { name, batch: Box::new(batch) }
    }

    fn time(&mut self, calls: u64) -> Duration {
        let start = Instant::now();
        (self.batch)(calls as usize);
        start.elapsed()
    }
}

/// What a contender did.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub name: &'static str,
    /// For one call, in the median batch.
    pub nanoseconds: f64,
    /// How often it was called in all, for checking its total.
    pub calls: u64,
}

/// Times each contender.
pub fn race<const N: usize>(mut contenders: [Contender; N]) -> [Timing; N] {
    let mut calls = [0; N];
    let sizes: [u64; N] = std::array::from_fn(|at| {
        let mut size = 1;
        loop {
            // The faster of two, since the first call of all does the set-up.
            calls[at] += 2 * size;
            if contenders[at].time(size).min(contenders[at].time(size)) >= BATCH {
                return size;
            }
            size *= 2;
        }
    });
    let mut times = [const { Vec::new() }; N];
    for _ in 0..ROUNDS {
        (0..N).for_each(|at| times[at].push(contenders[at].time(sizes[at])));
    }
    std::array::from_fn(|at| Timing {
        name: contenders[at].name,
        nanoseconds: median(times[at].iter().map(|time| time.as_nanos() as f64)) / sizes[at] as f64,
        calls: calls[at] + sizes[at] * ROUNDS as u64,
    })
}

/// Prints the head of a Markdown table for [`print_row`].
pub fn print_head() {
    println!("| Work | shmstat | Beside | Ratio |\n|---|---|---|---|");
}

/// Prints our time, the others', and the ratio to the fastest of them.
pub fn print_row(work: &str, ours: Timing, others: &[Timing]) {
    let fastest = others.iter().map(|other| other.nanoseconds).fold(f64::INFINITY, f64::min);
    let others: Vec<_> = others
        .iter()
        .map(|other| format!("{} {}", other.name, duration(other.nanoseconds)))
        .collect();
    let ratio = ours.nanoseconds / fastest;
    print_cells(work, &duration(ours.nanoseconds), &others.join(", "), ratio);
}

/// A row for any measure.
pub fn print_cells(work: &str, ours: &str, beside: &str, ratio: f64) {
    println!("| {work} | {ours} | {beside} | {ratio:.3} |");
}

/// The middle one of `values`.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    let middle = values.len() / 2;
    *values.select_nth_unstable_by(middle, f64::total_cmp).1
}

/// A size.
pub fn mebibytes(bytes: u64) -> String {
    format!("{:.2} MiB", bytes as f64 / f64::from(1 << 20))
}

/// A time, to about three digits.
pub fn duration(nanoseconds: f64) -> String {
    let (value, unit) = match nanoseconds {
        ..1e3 => (nanoseconds, "ns"),
        ..1e6 => (nanoseconds / 1e3, "µs"),
        _ => (nanoseconds / 1e6, "ms"),
    };
    format!("{value:.*} {unit}", usize::from(value < 100.0) + usize::from(value < 10.0))
}
