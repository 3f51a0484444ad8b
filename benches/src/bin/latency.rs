//! What readers cost a writer: its slowest updates, and its rate.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use prometheus::core::Collector;
use shmstat::{DEFAULT_BUCKETS, Kind, Segment};
use shmstat_benches::work::{RESPONSE_BYTES, Several, latencies, snapshot};
use shmstat_benches::{duration, median};
use shmstat_test_support::{Child, Signal, fork};

const TIMED_UPDATES: u64 = 5_000_000;
const SPELLS: u64 = 101;
const UPDATES_IN_A_SPELL: u64 = 2_000_000;

fn main() {
    let segment = Segment::unnamed().unwrap();
    let series = segment.register::<Several>().unwrap().series(());
    let update = |value| series.update(|m| m.answered(value));
    // The first attaches, which is no part of a running server's updates.
    update(0.0);

    println!("| Two counters and a histogram, each call timed | Median | p99.9 | Worst |");
    println!("|---|---|---|---|");
    print_latencies("shmstat, no reader", update);
    let busy = reader(&segment, Duration::ZERO);
    print_latencies("shmstat, a reader that never pauses", update);
    print_latencies("Nothing, beside that reader: the clock and the machine", |_| ());
    busy.kill();
    print_latencies_of_prometheus();

    let polling = reader(&segment, Duration::from_millis(1));
    let mut next = latencies();
    let mut spell = |signal| {
        polling.signal(signal);
        let start = Instant::now();
        for _ in 0..UPDATES_IN_A_SPELL {
            update(next());
            black_box(());
        }
        start.elapsed().as_secs_f64()
    };
    let ratio = median((0..SPELLS).map(|_| spell(Signal::SIGCONT) / spell(Signal::SIGSTOP)));
    println!(
        "\nA reader that takes 1,000 snapshots a second changes a spinning writer's time by {:+.1}%.",
        100.0 * (ratio - 1.0)
    );
    let requests = Several::totals(&snapshot(&segment), ()).unwrap().requests;
    assert_eq!(requests, 1 + 2 * TIMED_UPDATES + 2 * SPELLS * UPDATES_IN_A_SPELL);
}

/// A process that starts a snapshot every `period`.
fn reader(segment: &Segment, period: Duration) -> Child {
    let mut child = fork(|parent| {
        let (reader, mut due) = (segment.reader(), Instant::now());
        parent.report();
        loop {
            black_box(reader.snapshot().unwrap());
            due = Instant::now().max(due + period);
            std::thread::sleep(due - Instant::now());
        }
    });
    child.await_pause();
    child
}

fn print_latencies_of_prometheus() {
    let [requests, bytes] =
        ["requests", "bytes"].map(|name| prometheus::IntCounter::new(name, name).unwrap());
    let options = prometheus::HistogramOpts::new("latency", "latency");
    let latency =
        prometheus::Histogram::with_opts(options.buckets(DEFAULT_BUCKETS.into())).unwrap();
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                black_box((requests.collect(), bytes.collect(), latency.collect()));
            }
        });
        print_latencies("prometheus, a reader that never pauses", |value| {
            requests.inc();
            bytes.inc_by(RESPONSE_BYTES);
            latency.observe(value);
        });
        done.store(true, Relaxed);
    });
    let counts = [requests.get(), bytes.get() / RESPONSE_BYTES, latency.get_sample_count()];
    assert_eq!(counts, [TIMED_UPDATES; 3]);
}

fn print_latencies(name: &str, record: impl Fn(f64)) {
    // Not zeros, so that its pages are there before the timing starts.
    let (mut times, mut next) = (vec![u32::MAX; TIMED_UPDATES as usize], latencies());
    for time in &mut times {
        let (value, start) = (next(), Instant::now());
        record(value);
        *time = start.elapsed().as_nanos() as u32;
    }
    times.sort_unstable();
    let at = |share: f64| duration(times[((times.len() - 1) as f64 * share) as usize].into());
    println!("| {name} | {} | {} | {} |", at(0.5), at(0.999), at(1.0));
}
