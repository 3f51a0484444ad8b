//! Prints the least time, in seconds, that a snapshot and its text take of the segment that is
//! named. `python/bench.py` sets that beside Python's scrape of the same data.

use std::hint::black_box;
use std::time::{Duration, Instant};

use shmstat::Reader;
use shmstat::reader::prometheus::{Format, Page};

fn main() {
    let reader = Reader::open(std::env::args().nth(1).expect("a segment")).unwrap();
    let (end, mut least) = (Instant::now() + Duration::from_millis(100), Duration::MAX);
    while Instant::now() < end {
        let start = Instant::now();
        black_box(Page::of(&reader.snapshot().unwrap()).encode(Format::Text));
        least = least.min(start.elapsed());
    }
    println!("{}", least.as_secs_f64());
}
