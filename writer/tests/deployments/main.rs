//! The places that servers really run in: containers, small memory file systems, several users,
//! daemons, and clocks that step.
//!
//! Each test runs in a process of its own, and makes its own namespaces and mounts there. One that needs
//! privileges says so and is skipped without them, unless `CI` is `true`.

mod clocks;
mod containers;
mod daemons;
mod forks;
mod hot_path;
mod interposed;
mod liveness;
mod oom;
mod portable;
mod replaced;
mod sandbox;
mod space;
mod users;

use shmstat::reader::SeriesSnapshot;
use shmstat::{Counter, Handle, Kind, Labels, Reader, Segment, Snapshot};
use shmstat_test_support::heap::Counting;
use shmstat_test_support::{eventually, fork, in_child, linger};

use crate::sandbox::{as_root, isolated, with_namespaces};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Labels)]
struct Id {
    id: u64,
}

#[derive(Kind)]
#[kind(labels = Id, series_limit = 1_000_000)]
struct Hits {
    count: Counter,
}

/// A segment with one kind, and a reader of it.
struct Shop {
    segment: Segment,
    hits: Handle<Hits>,
    reader: Reader,
}

impl Shop {
    fn of(segment: Segment) -> Self {
        Self { hits: segment.register().unwrap(), reader: segment.reader(), segment }
    }

    fn unnamed() -> Self {
        Self::of(Segment::unnamed().unwrap())
    }

    fn at(name_or_path: &str) -> Self {
        Self::of(Segment::open_or_create(name_or_path).unwrap())
    }

    fn count(&self, amount: u64) {
        self.hits.update(Id { id: 0 }, |m| m.count.add(amount));
    }

    /// Counts one in each of these series. A few thousand make the file grow.
    fn spread(&self, ids: std::ops::Range<u64>) {
        ids.for_each(|id| self.hits.update(Id { id }, |m| m.count.inc()));
    }

    fn snapshot(&self) -> Snapshot {
        self.reader.snapshot().unwrap()
    }

    fn live_and_exited(&self) -> (u64, u64) {
        live_and_exited(&self.snapshot())
    }

    /// Folds, requires that no space is lost, and says how many processes had gone.
    #[track_caller]
    fn fold(&self) -> usize {
        let folded = self.segment.fold().unwrap().expect("nobody else folds");
        let space = self.reader.check().unwrap();
        assert_eq!((space.dead, space.garbage), (0, 0), "{space:?}");
        folded
    }
}

/// Whether the suite is being run on the portable back end.
fn is_forced_portable() -> bool {
    std::env::var("SHMSTAT_BACKEND").is_ok_and(|backend| backend == "portable")
}

/// The hits of all series together.
fn live_and_exited(snapshot: &Snapshot) -> (u64, u64) {
    let series = &snapshot.kind("hits").expect("the kind").series;
    let sum = |part: fn(&SeriesSnapshot) -> Option<u64>| series.iter().filter_map(part).sum();
    (sum(|series| series.live[0].as_u64()), sum(|series| series.exited[0].as_u64()))
}

/// The message of an error.
#[track_caller]
fn complaint<T>(result: Result<T, impl std::fmt::Display>) -> String {
    result.err().expect("an error").to_string()
}

#[track_caller]
fn assert_refused<T>(result: Result<T, impl std::fmt::Display>, cause: &str) {
    let message = complaint(result);
    assert!(message.contains(cause), "{message:?} does not say {cause:?}");
}
