//! Futures in slots, the layers that are built on them, and the default segment.

mod default_segment;
mod futures;
mod http;
mod many;
#[cfg(feature = "usdt")]
mod probes;
mod spans;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use shmstat::reader::SlotSnapshot;
use shmstat::{Segment, Value};

fn segment() -> Segment {
    Segment::unnamed().unwrap()
}

/// For a test that runs alone.
fn default_segment() -> Segment {
    let segment = segment();
    segment.set_default().unwrap();
    segment
}

fn slots(segment: &Segment) -> Vec<SlotSnapshot> {
    segment.reader().snapshot().unwrap().slots
}

/// Each slot that shows anything, as its owner or phase, its activity and its waits. In order.
fn rows(segment: &Segment) -> Vec<String> {
    let row = |slot: &SlotSnapshot| {
        let owner = match (slot.task, slot.thread_id) {
            (Some(task), _) => task.phase.name(),
            (None, Some(_)) => "thread",
            (None, None) => "task",
        };
        let mut parts = vec![owner];
        parts.extend(slot.current_activity().map(|activity| activity.text.as_str()));
        parts.extend(slot.waits.iter().map(String::as_str));
        (parts != ["thread"]).then(|| parts.join(" "))
    };
    let mut rows = Vec::from_iter(slots(segment).iter().filter_map(row));
    rows.sort();
    rows
}

/// The first field of a series, if there is one.
fn total(segment: &Segment, kind: &str, labels: &[&str]) -> Option<Value> {
    Some(segment.reader().series(kind, labels).unwrap()?.series.total.swap_remove(0))
}

fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

fn local<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, future)
}
