//! The public API, with real forked processes and real SIGKILL.

#[cfg(feature = "files")]
mod checkpoints;
mod clashes;
mod counts;
mod definitions;
mod details;
mod exemplars;
mod exits;
mod exponential;
mod gauges;
mod growth;
mod guards;
mod interleavings;
mod labels;
mod limits;
mod neighbours;
mod numbers;
mod partial;
mod reading;
mod redeploys;
mod resets;
mod restores;
mod routes;
mod secrets;
mod segments;
mod selections;
mod sharing;
mod slots;
mod switches;

use shmstat::reader::{KindSnapshot, SeriesSnapshot};
use shmstat::{Counter, Histogram, Kind, Labels, Segment, Snapshot, Value};

#[derive(Clone, Copy, Labels)]
struct Request<'a> {
    route: &'a str,
    status: u16,
}

const CART: Request = Request { route: "/cart", status: 200 };

/// HTTP traffic.
#[derive(Kind)]
#[kind(labels = Request)]
struct Http {
    /// Requests answered.
    requests: Counter,
    #[field(unit = "seconds", buckets = [0.1, 1.0])]
    latency: Histogram,
}

#[derive(Labels)]
struct Id {
    id: u64,
}

#[derive(Kind)]
#[kind(labels = Id)]
struct Hits {
    count: Counter,
}

fn segment() -> Segment {
    Segment::unnamed().unwrap()
}

fn snapshot(segment: &Segment) -> Snapshot {
    let options = shmstat::reader::SnapshotOptions::new().shares(true);
    segment.reader().snapshot_with(&options).unwrap()
}

#[track_caller]
fn kind(segment: &Segment, name: &str) -> KindSnapshot {
    snapshot(segment).kind(name).expect("the kind").clone()
}

#[track_caller]
fn series(segment: &Segment, name: &str, labels: &[&str]) -> SeriesSnapshot {
    kind(segment, name).get(labels).expect("the series").clone()
}

/// The total, live and exited values of a series' first field, an integer counter.
#[track_caller]
fn parts(segment: &Segment, name: &str, labels: &[&str]) -> [u64; 3] {
    let series = series(segment, name, labels);
    [&series.total, &series.live, &series.exited].map(|values| values[0].as_u64().unwrap())
}

/// The first field over all of a kind's series, the overflow series too.
fn grand_total(kind: &KindSnapshot) -> u64 {
    kind.series.iter().filter_map(|series| series.total.first().and_then(Value::as_u64)).sum()
}

/// Folds, and requires that every byte is then in use or free.
#[track_caller]
fn assert_tidy(segment: &Segment) {
    segment.fold().unwrap().expect("nobody else folds");
    let space = segment.reader().check().unwrap();
    assert_eq!((space.dead, space.garbage), (0, 0), "{space:?}");
}

/// `unwrap_err` for results whose value has no `Debug`, as the message alone.
#[track_caller]
fn complaint<T>(result: Result<T, impl std::fmt::Display>) -> String {
    result.err().expect("an error").to_string()
}
