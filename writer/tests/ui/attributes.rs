#![allow(dead_code)]
use shmstat::{Counter, Gauge, Kind, Label, Labels};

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

#[derive(Kind)]
#[kind(namespace = "")]
struct EmptyNamespace {
    count: Counter,
}

#[derive(Kind)]
struct NotInSeconds {
    #[field(unit = "milliseconds")]
    busy: Counter<std::time::Duration>,
}

#[derive(Label)]
struct NoEnum {
    status: u16,
}

#[derive(Label)]
enum WithFields {
    Failed(u16),
}

#[derive(Label)]
enum OneValueTwice {
    NotFound,
    #[label(rename = "not_found")]
    Gone,
}

#[derive(Label)]
enum MisspeltRename {
    #[label(name = "GET")]
    Get,
}

#[derive(Label)]
#[label(rename = "method")]
enum RenamedAsAWhole {
    Get,
}

#[derive(Kind)]
struct TooFine {
    #[field(schema = 9)]
    latency: shmstat::ExponentialHistogram,
}

#[derive(Kind)]
struct SchemaOfAFixedHistogram {
    #[field(schema = 3)]
    latency: shmstat::Histogram,
}

fn main() {}
