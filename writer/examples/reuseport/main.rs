//! A tokio server in several processes that share one port through `SO_REUSEPORT`. It counts with
//! the `metrics` macros, and whichever process gets `/metrics` answers for all of them.
//!
//! ```sh
//! cargo run -p shmstat --example reuseport --features metrics-0-25,prometheus -- 127.0.0.1:8080 web
//! curl 127.0.0.1:8080/ 127.0.0.1:8080/metrics
//! shmstat top web
//! ```

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, header};
use hyper_util::rt::TokioIo;
use metrics::{
    Unit, counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram,
};
use metrics_0_25 as metrics;
use nix::sys::{prctl, signal::Signal, wait::wait};
use nix::unistd::{ForkResult, fork};
use shmstat::reader::prometheus::{Format, Page};
use shmstat::{MetricsRecorder, Segment, TaskSlot, WaitEvent};
use tokio::net::{TcpSocket, TcpStream};

const WORKERS: usize = 3;

fn main() -> Result<()> {
    let [_, address, segment] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: reuseport ADDRESS SEGMENT");
    };
    supervise(address.parse()?, segment)
}

fn supervise(address: SocketAddr, segment: &str) -> Result<()> {
    let segment = Segment::open_or_create(segment)?;
    MetricsRecorder::new(&segment).install()?;
    describe_counter!("http_requests", "Requests answered.");
    describe_gauge!("http_connections", "Open connections.");
    describe_histogram!("http_latency_seconds", Unit::Seconds, "Time spent answering.");
    segment.set_role("master")?;

    (0..WORKERS).try_for_each(|_| start_worker(address, &segment))?;
    loop {
        wait()?;
        std::thread::sleep(Duration::from_millis(100));
        start_worker(address, &segment)?;
    }
}

fn start_worker(address: SocketAddr, segment: &Segment) -> Result<()> {
    // SAFETY: the master has one thread. Each worker starts its runtime after the fork.
    if let ForkResult::Child = unsafe { fork() }? {
        if let Err(error) = work(address, segment) {
            eprintln!("worker: {error}");
        }
        std::process::exit(1);
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn work(address: SocketAddr, segment: &Segment) -> Result<()> {
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    segment.set_role("worker")?;
    let backend = segment.wait_event("net:backend")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    let listener = socket.listen(1024)?;
    loop {
        let (stream, client) = listener.accept().await?;
        tokio::spawn(converse(stream, client, segment.clone(), backend.clone()));
    }
}

async fn converse(stream: TcpStream, client: SocketAddr, segment: Segment, backend: WaitEvent) {
    // The connection's own row in `shmstat top`.
    let slot = segment.task_slot();
    slot.set_attribute("client", &client.to_string());
    let (segment, slot, backend) = (&segment, &slot, &backend);
    let service = service_fn(|request| async move {
        let _request = slot.activity(request.uri().path());
        match request.uri().path() {
            "/metrics" => page(segment),
            _ => Ok(greet(slot, backend).await),
        }
    });
    gauge!("http_connections").increment(1);
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
    gauge!("http_connections").decrement(1);
}

async fn greet(slot: &TaskSlot, backend: &WaitEvent) -> Response<String> {
    let began = Instant::now();
    {
        let _waiting = slot.wait(backend);
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    counter!("http_requests", "status" => "200").increment(1);
    histogram!("http_latency_seconds").record(began.elapsed());
    Response::new(format!("Hello from {}\n", std::process::id()))
}

fn page(segment: &Segment) -> Result<Response<String>> {
    let text = Page::read(&segment.reader())?.encode(Format::Text);
    Ok(Response::builder().header(header::CONTENT_TYPE, Format::Text.content_type()).body(text)?)
}
