#![allow(dead_code)]
use shmstat::{Counter, Gauge, Kind, Labels};

#[derive(Kind)]
struct Misspelt {
    #[field(units = "bytes")]
    size: Counter,
}

#[derive(Kind)]
struct UnknownCombination {
    #[field(combine = mean)]
    level: Gauge,
}

#[derive(Kind)]
#[kind(evict_by = calls)]
struct NoSuchField {
    count: Counter,
}

#[derive(Kind)]
struct BucketsOnACounter {
    #[field(buckets = [1.0])]
    count: Counter,
}

#[derive(Labels)]
struct Unnamed(u16);

fn main() {}
