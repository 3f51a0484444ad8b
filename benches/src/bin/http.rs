//! What the tower layer costs an axum hello-world, under wrk.
//!
//! The server has one core and wrk another. Within one run of wrk, the routers take turns at answering
//! short batches of requests, so that a slow spell of the machine hits them alike.

use std::convert::Infallible;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::extract::Request;
use axum::response::Response;
use axum::routing::future::RouteFuture;
use axum::routing::get;
use axum::{Router, ServiceExt};
use axum_prometheus::PrometheusMetricLayer;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use shmstat::{HttpLayer, Segment};
use shmstat_benches::{duration, median};
use tower_service::Service;

const BATCH: usize = 2000;
const NAMES: [&str; 4] = ["No layer", "A layer that does nothing", "shmstat", "axum-prometheus"];

/// The wall clock and the server's CPU time, at the start of each batch.
#[derive(Default)]
struct Log {
    requests: usize,
    starts: Vec<(Instant, Duration)>,
}

#[derive(Clone)]
struct Turns(Arc<Mutex<([Router; 4], Log)>>);

impl Service<Request> for Turns {
    type Response = Response;
    type Error = Infallible;
    type Future = RouteFuture<Infallible>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (routers, log) = &mut *self.0.lock().unwrap();
        if log.requests % BATCH == 0 {
            let cpu = nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap();
            log.starts.push((Instant::now(), cpu.into()));
        }
        let router = &mut routers[log.requests / BATCH % NAMES.len()];
        log.requests += 1;
        router.call(request)
    }
}

fn pin_to(cpu: usize) {
    let mut only = CpuSet::new();
    only.set(cpu).unwrap();
    sched_setaffinity(Pid::from_raw(0), &only).unwrap();
}

fn main() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus = Vec::from_iter((0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()));
    let segment = Segment::unnamed().unwrap();
    segment.set_default().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _inside = runtime.enter();
    let hello = || Router::new().route("/", get(async || "Hello, world!"));
    let (peer, page) = PrometheusMetricLayer::pair();
    let nothing = hello().layer(tower_layer::Identity::new());
    let routers = [hello(), nothing, hello().layer(HttpLayer::new()), hello().layer(peer)];
    // As `axum::serve` does, so that no route is built for each request.
    let routers = routers.map(|router| router.with_state(()));
    let turns = Turns(Arc::new(Mutex::new((routers, Log::default()))));

    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    pin_to(cpus[1]);
    let mut wrk = Command::new("wrk")
        .args(["-t1", "-c64", "-d30s", &format!("http://{}/", listener.local_addr().unwrap())])
        .stdout(Stdio::null())
        .spawn()
        .expect("wrk is installed");
    let done = runtime.spawn_blocking(move || wrk.wait());
    pin_to(cpus[0]);
    runtime.spawn(axum::serve(listener, turns.clone().into_make_service()).into_future());
    assert!(runtime.block_on(done).unwrap().unwrap().success());

    let log = &turns.0.lock().unwrap().1;
    let share = |turn| (0..log.requests).filter(|at| at / BATCH % NAMES.len() == turn).count();
    let counted = segment.reader().series("http_requests", &["GET", "/", "200"]).unwrap().unwrap();
    assert_eq!(counted.series.total[0].as_f64(), Some(share(2) as f64));
    assert!(page.render().contains(&format!("}} {}\n", share(3))));
    report(&log.starts);
}

fn report(starts: &[(Instant, Duration)]) {
    let batch = |pair: &[(Instant, Duration)]| {
        [pair[1].0 - pair[0].0, pair[1].1 - pair[0].1].map(|time| time.as_secs_f64())
    };
    let batches = Vec::from_iter(starts.windows(2).map(batch));
    let rounds = batches.as_chunks::<{ NAMES.len() }>().0;
    println!(
        "| Around a hello-world | Requests a second | Throughput | Server's CPU for a request |"
    );
    println!("|---|---|---|---|");
    for (turn, name) in NAMES.into_iter().enumerate() {
        let rate = median(rounds.iter().map(|round| BATCH as f64 / round[turn][0]));
        let change = median(rounds.iter().map(|round| round[0][0] / round[turn][0] - 1.0));
        let cpu = duration(median(rounds.iter().map(|round| round[turn][1] * 1e9 / BATCH as f64)));
        println!("| {name} | {rate:.0} | {:+.1}% | {cpu} |", 100.0 * change);
    }
}
