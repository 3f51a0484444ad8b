//! What recording to a held handle costs, beside other libraries.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use prometheus_client::metrics as client;
use shmstat::{DEFAULT_BUCKETS, Kind, Segment};
use shmstat_benches::peers::{Counters, Histograms, microseconds};
use shmstat_benches::work::{Lone, RESPONSE_BYTES, Several, Spread, latencies, snapshot};
use shmstat_benches::{Contender, Timing, print_head, print_row, race};

fn main() {
    let facade = PrometheusBuilder::new().set_buckets(&DEFAULT_BUCKETS).unwrap();
    let facade = facade.install_recorder().unwrap();
    print_head();
    increments(&facade);
    increments_beside_a_rival(&facade);
    observations(&facade);
    exponential();
    requests(&facade);
}

fn increments(facade: &PrometheusHandle) {
    let segment = Segment::unnamed().unwrap();
    let lone = segment.register::<Lone>().unwrap().series(());
    let several = segment.register::<Several>().unwrap().series(());
    let (theirs, plain) = (Counters::new("alone"), AtomicU64::new(0));
    let [in_lone, in_several, floor, peers @ ..] = race([
        Contender::new("", |_| lone.update(|m| m.count.inc())),
        Contender::new("", |_| several.update(|m| m.requests.inc())),
        Contender::new("", |_| plain.store(plain.load(Relaxed) + 1, Relaxed)),
        Contender::new("prometheus", |_| theirs.prometheus.inc()),
        Contender::new("prometheus-client", |_| _ = theirs.client.inc()),
        Contender::new("metrics", |_| theirs.facade.increment(1)),
        Contender::new("fastmetrics", |_| theirs.fastmetrics.inc()),
        Contender::new("fast-telemetry", |_| theirs.telemetry.inc()),
        Contender::new("measured", |_| theirs.measured.inc()),
    ]);
    assert_eq!(Lone::totals(&snapshot(&segment), ()).unwrap().count, in_lone.calls);
    assert_eq!(Several::totals(&snapshot(&segment), ()).unwrap().requests, in_several.calls);
    assert_eq!(theirs.totals(facade), peers.map(|peer| peer.calls));
    assert_eq!(plain.load(Relaxed), floor.calls);
    print_row("The floor: a plain load and store, without shmstat", floor, &peers);
    print_row("`inc`, held handle, kind of one counter", in_lone, &peers);
    let work = "`inc`, held handle, kind of several fields";
    print_row(work, in_several, &peers);
}

/// The same series, while a second thread increments it as fast as it can.
fn increments_beside_a_rival(facade: &PrometheusHandle) {
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Lone>().unwrap().series(());
    let theirs = Counters::new("rivalled");
    let (timing, total) = beside_a_rival("", || ours.update(|m| m.count.inc()));
    let peers = [
        beside_a_rival("prometheus", || theirs.prometheus.inc()),
        beside_a_rival("prometheus-client", || _ = theirs.client.inc()),
        beside_a_rival("metrics", || theirs.facade.increment(1)),
        beside_a_rival("fastmetrics", || theirs.fastmetrics.inc()),
        beside_a_rival("fast-telemetry", || theirs.telemetry.inc()),
        beside_a_rival("measured", || theirs.measured.inc()),
    ];
    assert_eq!(Lone::totals(&snapshot(&segment), ()).unwrap().count, total);
    assert_eq!(theirs.totals(facade), peers.map(|(_, total)| total));
    let work = "`inc`, held handle, two writers on one series";
    print_row(work, timing, &peers.map(|(timing, _)| timing));
}

/// The timing, and the calls of both threads.
fn beside_a_rival(name: &'static str, call: impl Fn() + Sync + Copy) -> (Timing, u64) {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let rival = scope.spawn(|| {
            (0..)
                .take_while(|_: &u64| !done.load(Relaxed))
                .map(|_| call())
                .fold(0, |calls, ()| calls + 1)
        });
        let [timing] = race([Contender::new(name, move |_| call())]);
        done.store(true, Relaxed);
        (timing, timing.calls + rival.join().unwrap())
    })
}

/// A contender that is given a latency at each call.
fn observing<'a>(name: &'static str, observe: impl Fn(f64) + 'a) -> Contender<'a> {
    let mut next = latencies();
    Contender::new(
        name,
        #[inline(always)]
        move |_| observe(next()),
    )
}

fn observations(facade: &PrometheusHandle) {
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Several>().unwrap().series(());
    let theirs = Histograms::new("observed");
    let [timing, peers @ ..] = race([
        observing("", |value| ours.update(|m| m.latency.observe(value))),
        observing("prometheus", |value| theirs.prometheus.observe(value)),
        observing("prometheus-client", |value| theirs.client.observe(value)),
        observing("metrics", |value| theirs.facade.record(value)),
        observing("fastmetrics", |value| theirs.fastmetrics.observe(value)),
        observing("fast-telemetry", |value| theirs.telemetry.record(microseconds(value))),
        observing("measured", |value| theirs.measured.observe(value)),
    ]);
    assert_eq!(Several::totals(&snapshot(&segment), ()).unwrap().latency.count(), timing.calls);
    assert_eq!(theirs.counts(facade), peers.map(|peer| peer.calls));
    print_row("`observe`, held handle, 14 bounds", timing, &peers);
}

fn exponential() {
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Spread>().unwrap().series(());
    let fixed = segment.register::<Several>().unwrap().series(());
    let config = client::histogram::NativeHistogramConfig::with_schema(3);
    let native = client::histogram::Histogram::new_native(config);
    let [timing, own, peer, traced] = race([
        observing("", |value| ours.update(|m| m.latency.observe(value))),
        observing("our own with 14 bounds", |value| fixed.update(|m| m.latency.observe(value))),
        observing("prometheus-client's native one", |value| native.observe(value)),
        observing("", |value| {
            let trace = [("trace_id", "4bf92f3577b34da6a3ce929d0e0e4736")];
            ours.update_with_exemplar(&trace, |m| m.latency.observe(value));
        }),
    ]);
    let counted = Spread::totals(&snapshot(&segment), ()).unwrap().latency.count();
    assert_eq!((counted, native.count()), (timing.calls + traced.calls, peer.calls));
    print_row("`observe`, held handle, exponential", timing, &[peer]);
    print_row("The same", timing, &[own]);
    print_row("The same, with an exemplar", traced, &[Timing { name: "without", ..timing }]);
}

fn requests(facade: &PrometheusHandle) {
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Several>().unwrap().series(());
    let (requests, bytes) = (Counters::new("requests"), Counters::new("bytes"));
    let latency = Histograms::new("latency");
    let [timing, peers @ ..] = race([
        observing("", |value| ours.update(|m| m.answered(value))),
        observing("prometheus", |value| {
            requests.prometheus.inc();
            bytes.prometheus.inc_by(RESPONSE_BYTES);
            latency.prometheus.observe(value);
        }),
        observing("prometheus-client", |value| {
            requests.client.inc();
            bytes.client.inc_by(RESPONSE_BYTES);
            latency.client.observe(value);
        }),
        observing("metrics", |value| {
            requests.facade.increment(1);
            bytes.facade.increment(RESPONSE_BYTES);
            latency.facade.record(value);
        }),
        observing("fastmetrics", |value| {
            requests.fastmetrics.inc();
            bytes.fastmetrics.inc_by(RESPONSE_BYTES);
            latency.fastmetrics.observe(value);
        }),
        observing("fast-telemetry", |value| {
            requests.telemetry.inc();
            bytes.telemetry.add(RESPONSE_BYTES as isize);
            latency.telemetry.record(microseconds(value));
        }),
        observing("measured", |value| {
            requests.measured.inc();
            bytes.measured.inc_by(RESPONSE_BYTES);
            latency.measured.observe(value);
        }),
    ]);
    let totals = Several::totals(&snapshot(&segment), ()).unwrap();
    let counts = [totals.requests, totals.bytes / RESPONSE_BYTES, totals.latency.count()];
    assert_eq!(counts, [timing.calls; 3]);
    let sized = bytes.totals(facade).map(|total| total / RESPONSE_BYTES);
    let counts = [requests.totals(facade), sized, latency.counts(facade)];
    assert_eq!(counts, [peers.map(|peer| peer.calls); 3]);
    let work = "One `update` of two counters and a histogram";
    print_row(work, timing, &peers);
}
