//! What finding a series by its labels costs, beside other libraries.

use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;

use lasso::{Rodeo, RodeoReader};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use prometheus_client::metrics as client;
use shmstat::{Counter, Handle, Kind, Label, Labels, Segment};
use shmstat_benches::peers::shards;
use shmstat_benches::work::{Lone, snapshot, sum_of};
use shmstat_benches::{Contender, Timing, print_head, print_row, race};

const STATUSES: [&str; 4] = ["200", "302", "404", "500"];

fn main() {
    let facade = PrometheusBuilder::new().install_recorder().unwrap();
    print_head();
    let (ours, peers) = look_ups(&facade, "/api/items/");
    print_row("Look up two string labels among 200 series, and `inc`", ours, &peers);
    let (ours, peers) = look_ups(&facade, "/api/v2/organisations/projects/builds/");
    print_row("The same, with a label of 40 bytes", ours, &peers);
    enums();
    floods();
}

/// `measured` is told every value beforehand, which is its fastest way.
#[derive(Clone, Copy, measured::LabelGroup)]
#[label(set = MeasuredSet)]
struct Measured<'a> {
    #[label(fixed_with = RodeoReader)]
    route: &'a str,
    #[label(fixed_with = RodeoReader)]
    status: &'a str,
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
fn look_ups(facade: &PrometheusHandle, prefix: &str) -> (Timing, [Timing; 6]) {
    let counted_before = sum_of(&facade.render(), "labelled");
    let segment = Segment::unnamed().unwrap();
    let ours = segment.register::<Labelled>().unwrap();
    let options = prometheus::Opts::new("count", "count");
    let first = prometheus::IntCounterVec::new(options, &["route", "status"]).unwrap();
    let second = client::family::Family::<[&str; 2], client::counter::Counter>::default();
    let third = fastmetrics::metrics::family::Family::<
        [&str; 2],
        fastmetrics::metrics::counter::Counter,
    >::default();
    let fourth = fast_telemetry::DynamicCounter::new(shards());
    let routes = Vec::from_iter((0..50).map(|route| &*format!("{prefix}{route}").leak()));
    let fifth = measured::CounterVec::with_label_set(MeasuredSet {
        route: Rodeo::from_iter(&routes).into_reader(),
        status: Rodeo::from_iter(STATUSES).into_reader(),
    });
    let labels = routes.iter().flat_map(|&route| STATUSES.map(|status| [route, status]));
    let labels = Vec::from_iter(labels);
    let [timing, peers @ ..] = race([
        cycling("", &labels, |&[route, status]| {
            ours.update(Request { route, status }, |m| m.count.inc())
        }),
        cycling("prometheus", &labels, |labels| first.with_label_values(labels).inc()),
        cycling("prometheus-client", &labels, |labels| _ = second.get_or_create(labels).inc()),
        cycling("metrics", &labels, |&[route, status]| {
            metrics::counter!("labelled", "route" => route, "status" => status).increment(1)
        }),
        cycling("fastmetrics", &labels, |labels| third.with_or_new(labels, |count| count.inc())),
        cycling("fast-telemetry", &labels, |&[route, status]| {
            fourth.inc(&[("route", route), ("status", status)])
        }),
        cycling("measured", &labels, |&[route, status]| fifth.inc(Measured { route, status })),
    ]);
    let sum = |count: &dyn Fn(&[&'static str; 2]) -> u64| labels.iter().map(count).sum::<u64>();
    let totals = [
        sum(&|labels| first.with_label_values(labels).get()),
        sum(&|labels| second.get_or_create(labels).get()),
        sum_of(&facade.render(), "labelled") - counted_before,
        sum(&|labels| third.with_or_new(labels, |count| count.total())),
        fourth.sum_all() as u64,
        sum(&|&[route, status]| {
            fifth.get_metric(fifth.with_labels(Measured { route, status })).count.load(Relaxed)
        }),
    ];
    assert_eq!(totals, peers.map(|peer| peer.calls));
    let counted: u64 = Labelled::all_totals(&snapshot(&segment)).map(|(_, it)| it.count).sum();
    assert_eq!(counted, timing.calls);
    (timing, peers)
}

#[derive(Clone, Copy, Label)]
enum Method {
    Get,
    Post,
    Put,
    Delete,
}

#[derive(Clone, Copy, Labels)]
struct Call {
    method: Method,
    failed: bool,
}

#[derive(Kind)]
#[kind(labels = Call)]
struct Calls {
    count: Counter,
}

fn enums() {
    let segment = Segment::unnamed().unwrap();
    let calls = segment.register::<Calls>().unwrap();
    let held = segment.register::<Lone>().unwrap().series(());
    let methods = [Method::Get, Method::Post, Method::Put, Method::Delete];
    let all: [Call; 8] =
        black_box(std::array::from_fn(|at| Call { method: methods[at / 2], failed: at % 2 == 1 }));
    let [timing, peer] = race([
        Contender::new("", |n| calls.update(all[n % 8], |m| m.count.inc())),
        Contender::new("a held handle", |_| held.update(|m| m.count.inc())),
    ]);
    let counted: u64 = Calls::all_totals(&snapshot(&segment)).map(|(_, it)| it.count).sum();
    assert_eq!(counted, timing.calls);
    print_row("Two labels that are enums, and `inc`", timing, &[peer]);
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
