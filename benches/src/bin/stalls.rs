//! The slowest recording call while the segment needs upkeep, by the calling thread's CPU time.

use std::time::Duration;

use shmstat::{Counter, Handle, Kind, Labels, Segment, Selection};
use shmstat_benches::duration;
use shmstat_benches::work::{cpu_time, snapshot};
use shmstat_test_support::{in_child, linger};

const TOO_LONG: Duration = Duration::from_millis(2);

#[derive(Labels)]
struct Id {
    id: u64,
}

#[derive(Kind)]
#[kind(labels = Id, series_limit = 16_000_000)]
struct Hits {
    count: Counter,
}

#[derive(Kind)]
#[kind(labels = Id, series_limit = 100_000, evict_by = count)]
struct Queries {
    count: Counter,
}

fn main() {
    println!("| Each call timed | Calls | p99.9 | Worst | Over 2 ms |\n|---|---|---|---|---|");
    // Each in a new process, or freeing the last one's snapshot would fall to one of its calls.
    in_child(|| after_exits(24, 100_000));
    in_child(|| after_exits(6, 1_000_000));
    in_child(after_a_removal);
    in_child(evicting);
    in_child(filling);
}

fn hit(hits: &Handle<Hits>, id: u64) {
    hits.update(Id { id }, |m| m.count.inc());
}

fn total<K: Kind>(segment: &Segment) -> u64 {
    let snapshot = snapshot(segment);
    let series = &snapshot.kind(&K::definition().name).unwrap().series;
    series.iter().map(|series| series.total[0].as_u64().unwrap()).sum()
}

fn print_calls(work: &str, calls: u64, mut call: impl FnMut(u64)) {
    let mut times = Vec::from_iter((0..calls).map(|number| {
        let start = cpu_time();
        call(number);
        cpu_time() - start
    }));
    times.sort_unstable();
    let at = |share: f64| duration(times[((calls - 1) as f64 * share) as usize].as_nanos() as f64);
    let long = times.iter().filter(|&&time| time > TOO_LONG).count();
    println!("| {work} | {calls} | {} | {} | {long} |", at(0.999), at(1.0));
}

fn after_exits(workers: u64, series: u64) {
    let segment = Segment::unnamed().unwrap();
    let hits = segment.register::<Hits>().unwrap();
    let worker = |_| linger(|| (0..series).for_each(|id| hit(&hits, id)));
    drop(Vec::from_iter((0..workers).map(worker)));
    let work = format!("A new worker, after {workers} with {series} series each have died");
    in_child(|| print_calls(&work, series, |id| hit(&hits, id)));
    assert_eq!(total::<Hits>(&segment), (workers + 1) * series);
}

fn after_a_removal() {
    const SERIES: u64 = 1_000_000;
    let segment = Segment::unnamed().unwrap();
    let hits = segment.register::<Hits>().unwrap();
    print_calls("New series", SERIES, |id| hit(&hits, id));
    in_child(|| assert_eq!(segment.remove(&Selection::kind("hits")).unwrap(), 1));
    print_calls("The same again, once their kind has been removed", SERIES, |id| hit(&hits, id));
    assert_eq!(total::<Hits>(&segment), SERIES);
}

fn evicting() {
    const CALLS: u64 = 500_000;
    let segment = Segment::unnamed().unwrap();
    let queries = segment.register::<Queries>().unwrap();
    let work = "New series, in a kind that keeps 100000 and evicts";
    print_calls(work, CALLS, |id| queries.update(Id { id }, |m| m.count.inc()));
    let kind = segment.reader().kind("queries").unwrap().unwrap();
    assert_eq!(kind.evicted + kind.series.len() as u64, CALLS);
}

fn filling() {
    const CALLS: u64 = 2_500_000;
    let segment = Segment::options().max_size(512 << 20).unnamed().unwrap();
    let hits = segment.register::<Hits>().unwrap();
    print_calls("New series, until 512 MiB are full and beyond", CALLS, |id| hit(&hits, id));
    let shortages = snapshot(&segment).shortages;
    assert!(shortages.memory > 0);
    assert_eq!(total::<Hits>(&segment) + shortages.dropped_updates, CALLS);
}
