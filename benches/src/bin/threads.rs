//! What sharing entries saves a process of very many threads, and what it costs.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use shmstat::{Handle, Histogram, Kind, Labels, Segment};
use shmstat_benches::work::{cpu_time, snapshot};
use shmstat_benches::{Contender, duration, mebibytes, print_cells, print_head, print_row, race};

const THREADS: usize = 2000;
const SERIES: usize = 1000;
const OWN: &str = "entries of their own";

#[derive(Labels)]
struct Id {
    id: usize,
}

#[derive(Kind)]
#[kind(labels = Id)]
struct Calls {
    latency: Histogram,
}

fn open(shares: bool) -> (Segment, Handle<Calls>) {
    let segment = Segment::unnamed().unwrap();
    if shares {
        segment.share_entries();
    }
    let calls = segment.register().unwrap();
    (segment, calls)
}

fn observe(calls: &Handle<Calls>, id: usize) {
    calls.update(Id { id }, |m| m.latency.observe(0.03));
}

fn count(segment: &Segment) -> u64 {
    Calls::all_totals(&snapshot(segment)).map(|(_, it)| it.latency.count()).sum()
}

/// The segment's size, and the time of an update, when every thread uses every series once.
fn seldom(shares: bool) -> (u64, f64) {
    let ((segment, calls), end) = (open(shares), Barrier::new(THREADS));
    let work = || {
        (0..SERIES).for_each(|id| observe(&calls, id));
        let spent = cpu_time();
        end.wait();
        spent
    };
    let spent: Duration = thread::scope(|scope| {
        let threads = Vec::from_iter((0..THREADS).map(|_| scope.spawn(work)));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert_eq!(count(&segment), (THREADS * SERIES) as u64);
    (snapshot(&segment).segment.size, spent.as_nanos() as f64 / (THREADS * SERIES) as f64)
}

fn main() {
    print_head();
    let [(size, time), (own_size, own_time)] = [true, false].map(seldom);
    let work = "Segment, after 2,000 threads have each used 1,000 histograms once";
    let beside = format!("{OWN} {}", mebibytes(own_size));
    print_cells(work, &mebibytes(size), &beside, size as f64 / own_size as f64);
    let beside = format!("{OWN} {}", duration(own_time));
    print_cells("One of those updates", &duration(time), &beside, time / own_time);

    let [(segment, shared), (_, own)] = [true, false].map(open);
    let [timing, peer] = race([
        Contender::new("", |n| observe(&shared, n % 16)),
        Contender::new(OWN, |n| observe(&own, n % 16)),
    ]);
    assert_eq!(count(&segment), timing.calls);
    print_row("An update by a thread that is busy with 16 series", timing, &[peer]);
}
