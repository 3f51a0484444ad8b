//! An axum server in several processes that share one port through `SO_REUSEPORT`. Whichever process
//! gets `/metrics` answers for all of them.
//!
//! ```sh
//! cargo run -p shmstat --example prefork-axum --features axum,protobuf,tracing -- 127.0.0.1:8080 web
//! curl 127.0.0.1:8080/items/7 127.0.0.1:8080/report 127.0.0.1:8080/metrics
//! curl 127.0.0.1:8080/block/5 & shmstat top web
//! ```
//!
//! `app` has the routes. `store` stands for a library, which is handed no segment and no slot.

mod app;
mod store;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::sys::{prctl, signal::Signal, wait::WaitStatus, wait::wait};
use nix::unistd::{ForkResult, fork};
use shmstat::{Segment, SpanLayer, waits};
use tokio::net::TcpSocket;
use tracing_subscriber::prelude::*;

const WORKERS: usize = 3;

fn main() -> Result<()> {
    let [_, address, segment] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: prefork-axum ADDRESS SEGMENT");
    };
    supervise(address.parse()?, segment)
}

fn supervise(address: SocketAddr, segment: &str) -> Result<()> {
    let segment = Segment::open_or_create(segment)?;
    segment.set_default()?;
    segment.set_role("master")?;
    let spans = SpanLayer::new().wait(|span| span.name() == "prices", &waits::HTTP_REQUEST);
    tracing_subscriber::registry().with(spans).try_init()?;

    (0..WORKERS).try_for_each(|_| start_worker(address, &segment))?;
    loop {
        if let WaitStatus::Signaled(worker, signal, _) = wait()? {
            segment.record_exit(worker.as_raw() as u32, ExitStatus::from_raw(signal as i32));
        }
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
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseport(true)?;
    socket.bind(address)?;
    Ok(axum::serve(socket.listen(1024)?, app::router(segment.reader())).await?)
}
