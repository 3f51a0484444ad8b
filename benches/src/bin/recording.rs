//! What recording costs, beside `prometheus`, `prometheus-client` and `metrics`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use prometheus_client::metrics as client;
use shmstat::{Counter, DEFAULT_BUCKETS, Handle, Kind, Labels, Segment};
use shmstat_benches::work::{Lone, RESPONSE_BYTES, Several, Spread, latencies, snapshot, sum_of};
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
    let (ours, peers) = look_ups(&facade, "/api/items/");
    let work = "Look up two string labels among 200 series, and `inc`";
    print_row(work, ours, &peers);
    let (ours, peers) = look_ups(&facade, "/api/v2/organisations/projects/builds/");
    print_row("The same, with a label of 40 bytes", ours, &peers);
    floods();
}

/// A counter of each peer.
struct Counters {
    name: &'static str,
    prometheus: prometheus::IntCounter,
    client: client::counter::Counter,
    facade: metrics::Counter,
}

impl Counters {
    fn new(name: &'static str) -> Self {
        Self {
            name,
            prometheus: prometheus::IntCounter::new(name, name).unwrap(),
            client: Default::default(),
            facade: metrics::counter!(name),
        }
    }

    fn totals(&self, facade: &PrometheusHandle) -> [u64; 3] {
        [self.prometheus.get(), self.client.get(), sum_of(&facade.render(), self.name)]
    }
}

/// A histogram of each peer.
struct Histograms {
    name: &'static str,
    prometheus: prometheus::Histogram,
    client: client::histogram::Histogram,
    facade: metrics::Histogram,
}

impl Histograms {
    fn new(name: &'static str) -> Self {
        let options = prometheus::HistogramOpts::new(name, name).buckets(DEFAULT_BUCKETS.into());
        Self {
            name,
            prometheus: prometheus::Histogram::with_opts(options).unwrap(),
            client: client::histogram::Histogram::new(DEFAULT_BUCKETS),
            facade: metrics::histogram!(name),
        }
    }

    fn counts(&self, facade: &PrometheusHandle) -> [u64; 3] {
        let (mut registry, mut page) =
            (prometheus_client::registry::Registry::default(), String::new());
        registry.register(self.name, "", self.client.clone());
        prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
        let count = |page: &str| sum_of(page, &format!("{}_count", self.name));
        [self.prometheus.get_sample_count(), count(&page), count(&facade.render())]
    }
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

/// A contender that is given each of `labels` in turn.
fn cycling<'a>(
    name: &'static str,
    labels: &'a [[&'static str; 2]],
    count: impl Fn(&[&'static str; 2]) + 'a,
) -> Contender<'a> {
    let mut labels = labels.iter().cycle();
    Contender::new(name, move |_| labels.next().into_iter().for_each(&count))
}

/// Each route starts with `prefix`.
fn look_ups(facade: &PrometheusHandle, prefix: &str) -> (Timing, [Timing; 3]) {
    let counted_before = sum_of(&facade.render(), "labelled");
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Labelled>().unwrap();
    let options = prometheus::Opts::new("count", "count");
    let first = prometheus::IntCounterVec::new(options, &["route", "status"]).unwrap();
    let second = client::family::Family::<[&str; 2], client::counter::Counter>::default();
    let routes = (0..50).map(|route| &*format!("{prefix}{route}").leak());
    let labels: Vec<[&str; 2]> = routes
        .flat_map(|route| ["200", "302", "404", "500"].map(|status| [route, status]))
        .collect();
    let [timing, peers @ ..] = race([
        cycling("", &labels, |&[route, status]| {
            ours.update(Request { route, status }, |m| m.count.inc())
        }),
        cycling("prometheus", &labels, |labels| first.with_label_values(labels).inc()),
        cycling("prometheus-client", &labels, |labels| _ = second.get_or_create(labels).inc()),
        cycling("metrics", &labels, |&[route, status]| {
            metrics::counter!("labelled", "route" => route, "status" => status).increment(1)
        }),
    ]);
    let totals = [
        Labelled::all_totals(&snapshot(&segment)).map(|(_, totals)| totals.count).sum(),
        labels.iter().map(|labels| first.with_label_values(labels).get()).sum(),
        labels.iter().map(|labels| second.get_or_create(labels).get()).sum(),
        sum_of(&facade.render(), "labelled") - counted_before,
    ];
    assert_eq!(totals, [timing.calls, peers[0].calls, peers[1].calls, peers[2].calls]);
    (timing, peers)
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
    let count = |users: &Handle<Users>, id| users.update(User { id }, |m| m.count.inc());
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
