//! What recording costs, beside `prometheus` and `prometheus-client`.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use prometheus_client::metrics as client;
use shmstat::{Counter, DEFAULT_BUCKETS, Handle, Histogram, Kind, Labels, Segment, Snapshot};
use shmstat_benches::{Contender, Timing, print_head, print_row, race};

#[derive(Kind)]
struct Lone {
    count: Counter,
}

#[derive(Kind)]
struct Several {
    requests: Counter,
    bytes: Counter,
    latency: Histogram,
}

#[derive(Labels)]
struct Request<'a> {
    route: &'a str,
    status: &'a str,
}

#[derive(Kind)]
#[kind(labels = Request)]
struct Labelled {
    count: Counter,
}

fn main() {
    print_head();
    increments();
    increments_beside_a_rival();
    observations();
    look_ups();
    floods();
}

fn snapshot(segment: &Segment) -> Snapshot {
    segment.reader().snapshot().unwrap()
}

fn increments() {
    let segment = Segment::unnamed().unwrap();
    let lone = segment.register::<Lone>().unwrap().series(());
    let several = segment.register::<Several>().unwrap().series(());
    let first = prometheus::IntCounter::new("count", "count").unwrap();
    let second = client::counter::Counter::<u64>::default();
    let plain = AtomicU64::new(0);
    let [in_lone, in_several, floor, peers @ ..] = race([
        Contender::new("", |_| black_box(&lone).update(|m| m.count.inc())),
        Contender::new("", |_| black_box(&several).update(|m| m.requests.inc())),
        Contender::new("", |_| {
            let plain = black_box(&plain);
            plain.store(plain.load(Relaxed) + 1, Relaxed);
        }),
        Contender::new("prometheus", |_| black_box(&first).inc()),
        Contender::new("prometheus-client", |_| _ = black_box(&second).inc()),
    ]);
    assert_eq!(Lone::totals(&snapshot(&segment), ()).unwrap().count, in_lone.calls);
    assert_eq!(Several::totals(&snapshot(&segment), ()).unwrap().requests, in_several.calls);
    assert_eq!([first.get(), second.get()], peers.map(|peer| peer.calls));
    assert_eq!(plain.load(Relaxed), floor.calls);
    print_row("The floor: a plain load and store", floor, &peers);
    print_row("`inc`, held handle, kind of one counter", in_lone, &peers);
    print_row("`inc`, held handle, kind of several fields", in_several, &peers);
}

/// The same series, while a second thread increments it as fast as it can.
fn increments_beside_a_rival() {
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Lone>().unwrap().series(());
    let first = prometheus::IntCounter::new("count", "count").unwrap();
    let second = client::counter::Counter::<u64>::default();
    let (timing, total) = beside_a_rival("", || black_box(&ours).update(|m| m.count.inc()));
    assert_eq!(Lone::totals(&snapshot(&segment), ()).unwrap().count, total);
    let peers = [
        beside_a_rival("prometheus", || black_box(&first).inc()),
        beside_a_rival("prometheus-client", || _ = black_box(&second).inc()),
    ];
    assert_eq!([first.get(), second.get()], peers.map(|(_, total)| total));
    print_row(
        "`inc`, held handle, two writers on one series",
        timing,
        &peers.map(|(timing, _)| timing),
    );
}

/// The timing, and the calls of both threads.
fn beside_a_rival(name: &str, call: impl Fn() + Sync) -> (Timing<'_>, u64) {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let rival = scope.spawn(|| {
            (0..)
                .take_while(|_: &u64| !done.load(Relaxed))
                .map(|_| call())
                .fold(0, |calls, ()| calls + 1)
        });
        let [timing] = race([Contender::new("", |_| call())]);
        done.store(true, Relaxed);
        let Timing { nanoseconds, calls, .. } = timing;
        (Timing { name, nanoseconds, calls }, calls + rival.join().unwrap())
    })
}

/// Values spread evenly over the buckets, in an order that no branch predictor learns.
fn latencies() -> Vec<f64> {
    let states = std::iter::successors(Some(1u64), |state| {
        Some(state.wrapping_mul(6364136223846793005).wrapping_add(1))
    });
    let within = |state: u64| {
        DEFAULT_BUCKETS.get((state >> 33) as usize % 15).map_or(20.0, |bound| bound * 0.9)
    };
    states.map(within).take(LATENCIES).collect()
}

const LATENCIES: usize = 1 << 16;

fn observations() {
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Several>().unwrap().series(());
    let options =
        prometheus::HistogramOpts::new("latency", "latency").buckets(DEFAULT_BUCKETS.into());
    let first = prometheus::Histogram::with_opts(options).unwrap();
    let second = client::histogram::Histogram::new(DEFAULT_BUCKETS);
    let latencies: &[f64; LATENCIES] = &latencies().try_into().unwrap();
    // Each carries on where its last batch stopped.
    let stream = || {
        let mut at = 0;
        move || {
            at = (at + 1) % LATENCIES;
            latencies[at]
        }
    };
    let [mut a, mut b, mut c] = [stream(), stream(), stream()];
    let [timing, peers @ ..] = race([
        Contender::new("", |_| black_box(&ours).update(|m| m.latency.observe(a()))),
        Contender::new("prometheus", |_| black_box(&first).observe(b())),
        Contender::new("prometheus-client", |_| black_box(&second).observe(c())),
    ]);
    assert_eq!(Several::totals(&snapshot(&segment), ()).unwrap().latency.count(), timing.calls);
    assert_eq!(first.get_sample_count(), peers[0].calls);
    assert!(encoded(second.clone()).contains(&format!("latency_count {}\n", peers[1].calls)));
    print_row("`observe`, held handle, 14 bounds", timing, &peers);
}

fn encoded(histogram: client::histogram::Histogram) -> String {
    let (mut registry, mut text) =
        (prometheus_client::registry::Registry::default(), String::new());
    registry.register("latency", "latency", histogram);
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    text
}

fn look_ups() {
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Labelled>().unwrap();
    let first = prometheus::IntCounterVec::new(
        prometheus::Opts::new("count", "count"),
        &["route", "status"],
    )
    .unwrap();
    let second = client::family::Family::<[&str; 2], client::counter::Counter>::default();
    let routes = (0..50).map(|route| &*format!("/api/items/{route}").leak());
    let labels: Vec<[&str; 2]> = routes
        .flat_map(|route| ["200", "302", "404", "500"].map(|status| [route, status]))
        .collect();
    let labels: &[[&str; 2]; 200] = &labels.try_into().unwrap();
    let [timing, peers @ ..] = race([
        Contender::new("", |n| {
            let [route, status] = labels[n % 200];
            black_box(&ours).update(Request { route, status }, |m| m.count.inc());
        }),
        Contender::new("prometheus", |n| {
            black_box(&first).with_label_values(&labels[n % 200]).inc()
        }),
        Contender::new("prometheus-client", |n| {
            _ = black_box(&second).get_or_create(&labels[n % 200]).inc()
        }),
    ]);
    assert_eq!(
        Labelled::all_totals(&snapshot(&segment)).map(|(_, totals)| totals.count).sum::<u64>(),
        timing.calls
    );
    assert_eq!(
        labels.iter().map(|labels| first.with_label_values(labels).get()).sum::<u64>(),
        peers[0].calls
    );
    assert_eq!(
        labels.iter().map(|labels| second.get_or_create(labels).get()).sum::<u64>(),
        peers[1].calls
    );
    print_row("Look up two string labels among 200 series, and `inc`", timing, &peers);
}

#[derive(Labels)]
struct User {
    id: usize,
}

#[derive(Kind)]
#[kind(labels = User)]
struct Users {
    count: Counter,
}

/// A kind at its series limit, which is given label values that it has never seen.
fn floods() {
    const LIMIT: usize = 10_000;
    let segment = Segment::unnamed().unwrap();
    let flooded = segment.register::<Users>().unwrap();
    let calm = Segment::unnamed().unwrap().register::<Users>().unwrap();
    let count = |users: &Handle<Users>, id| black_box(users).update(User { id }, |m| m.count.inc());
    (0..LIMIT).for_each(|id| count(&calm, id));
    (0..LIMIT + 1_000_000).for_each(|id| count(&flooded, id));
    let mut unseen = LIMIT + 1_000_000..;
    let [known, overflow, peer] = race([
        Contender::new("", |n| count(&flooded, n % 200)),
        Contender::new("", |_| count(&flooded, unseen.next().unwrap())),
        Contender::new("a known series of a calm kind", |n| count(&calm, n % 200)),
    ]);
    assert_eq!(snapshot(&segment).shortages.series, 1_000_000 + overflow.calls);
    print_row("A known series, while millions of others overflow", known, &[peer]);
    print_row("An update that overflows", overflow, &[peer]);
}
