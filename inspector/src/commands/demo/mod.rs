//! `shmstat demo`
//!
//! This process forks the master of `server`, and then plays both the `client` and an outside reader,
//! which opens `top` on a terminal, and prints the `report`. `http` and `child` are plumbing.

mod child;
mod client;
mod http;
mod report;
mod server;

use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::time::{Duration, Instant};
use std::{process, slice, thread};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{self, Backlog, sockopt};
use nix::sys::time::TimeVal;
use nix::unistd::{Pid, setpgid};
use shmstat::{Reader, Segment};

use crate::stop::Stop;
use crate::top::{self, Host};
use crate::{source, text, units};
use child::{Child, POLL};
use server::{Server, Settings};

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const DEFAULT_MAX_REQUESTS: u64 = 50;
/// In `top`, there must be time to look around, and workers must live long enough to be seen.
const WATCHED_DURATION: Duration = Duration::from_secs(30);
const WATCHED_MAX_REQUESTS: u64 = 500;
const WATCHED_INTERVAL: Duration = Duration::from_millis(500);

/// Run a small pre-fork HTTP server, load it, kill its workers, and see that the counts hold
#[derive(clap::Args)]
pub struct Args {
    /// The segment's name or path. It is left behind, and a later run adds to its totals
    #[arg(long)]
    name: Option<String>,
    /// The address to serve on; port 0 is any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: String,
    /// How many workers to keep running
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=512))]
    workers: u16,
    /// Recycle a worker after this many requests; 0 for never [default: 50; 500 on a terminal; 0
    /// with --no-load]
    #[arg(long, value_name = "N")]
    max_requests: Option<u64>,
    /// Stop after this long [default: 10s; 30s on a terminal; until Ctrl-C with --no-load]
    #[arg(long = "for", value_name = "DURATION", value_parser = units::parse_duration)]
    duration: Option<Duration>,
    /// Only serve and respawn workers: send no requests and kill none
    #[arg(long)]
    no_load: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let stop = Stop::on_signals()?;
        let watched = top::is_in_foreground();
        let listener = listen(&self.listen).with_context(|| {
            format!("cannot listen on {:?} (choose another address with --listen)", self.listen)
        })?;
        let address = client::reachable(listener.local_addr()?);
        let mut demo = Demo::new(self.name.clone(), stop.clone())?;
        let reader = Reader::open(&demo.name)?;
        let before = reader.snapshot()?;
        demo.start(Server::new(&demo.segment, listener, self.settings(watched), stop)?)?;
        demo.await_workers(&reader, self.workers.into())?;
        self.announce(out, &demo.name, address)?;

        let duration = if watched { WATCHED_DURATION } else { DEFAULT_DURATION };
        let duration = self.duration.or((!self.no_load).then_some(duration));
        let connections = if self.no_load { 0 } else { self.workers.min(16).into() };
        let (tally, outcome) = client::load(address, connections, || {
            match watched {
                true => demo.show(address, duration)?,
                false => demo.watch(out, &reader, duration, !self.no_load)?,
            }
            anyhow::Ok(report::workers(out, reader.snapshot_with(&source::without_kinds())?)?)
        });
        outcome?;
        demo.stop_server();
        let after = reader.snapshot()?;
        report::totals(out, &after)?;
        if !self.no_load {
            report::comparison(out, tally, &before, &after)?;
        }
        Ok(())
    }

    fn settings(&self, watched: bool) -> Settings {
        let max_requests = if watched { WATCHED_MAX_REQUESTS } else { DEFAULT_MAX_REQUESTS };
        let max_requests = self.max_requests.or((!self.no_load).then_some(max_requests));
        Settings {
            workers: self.workers.into(),
            max_requests: max_requests.filter(|&limit| limit > 0).unwrap_or(u64::MAX),
            kill_workers: !self.no_load,
        }
    }

    fn announce(&self, out: &mut dyn Write, name: &str, address: SocketAddr) -> Result<()> {
        let (name, workers) =
            (text::safe(name), units::count(self.workers.into(), "worker", "workers"));
        writeln!(out, "Serving http://{address}/ with {workers}, recording in segment {name}.")?;
        writeln!(
            out,
            "From another terminal, try `shmstat top {name}` or `shmstat stats {name}`."
        )?;
        Ok(out.flush()?)
    }
}

fn listen(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address)?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    socket::setsockopt(&listener, sockopt::ReceiveTimeout, &TimeVal::new(0, 100_000))?;
    Ok(listener)
}

/// The running server. Dropping it stops that, and removes a segment that nobody asked to keep.
struct Demo {
    name: String,
    temporary: bool,
    segment: Segment,
    master: Option<Child>,
    stop: Stop,
}

impl Demo {
    fn new(name: Option<String>, stop: Stop) -> Result<Self> {
        let temporary = name.is_none();
        let name = name.unwrap_or_else(|| format!("demo-{}", process::id()));
        let segment = Segment::open_or_create(&name)?;
        let demo = Self { name, temporary, segment, master: None, stop };
        demo.segment.set_role("demo")?;
        Ok(demo)
    }

    fn start(&mut self, server: Server) -> Result<()> {
        self.master = Some(Child::fork(|| {
            // Out of reach of Ctrl-C, so that the load stops before the server does.
            setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
            let served = server.master();
            // This process's parent may have been killed.
            self.remove_temporary_segment();
            served
        })?);
        Ok(())
    }

    /// Whether to go on. It is an error if the master has gone unasked.
    fn is_running(&mut self) -> Result<bool> {
        let alive = self.master.as_mut().is_some_and(Child::is_running);
        ensure!(
            alive || self.stop.requested(),
            "the demo's master has died, and its workers with it"
        );
        Ok(!self.stop.requested())
    }

    fn await_workers(&mut self, reader: &Reader, wanted: usize) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(10);
        while self.is_running()? && Instant::now() < deadline {
            let slots = reader.snapshot_with(&source::without_kinds())?.slots;
            if slots.iter().filter(|slot| slot.role == "worker").count() >= wanted {
                break;
            }
            thread::sleep(POLL);
        }
        Ok(())
    }

    /// Opens `top` until `duration` has passed, or the user has seen enough.
    fn show(&mut self, address: SocketAddr, duration: Option<Duration>) -> Result<()> {
        let started = Instant::now();
        top::show(&self.name.clone(), WATCHED_INTERVAL, || {
            let left = duration.map(|limit| limit.saturating_sub(started.elapsed()));
            if !self.is_running()? || left == Some(Duration::ZERO) {
                return Ok(Host::Close);
            }
            let left = left.map(|left| units::seconds(left.as_secs_f64().ceil()));
            let left = left.map(|left| format!(" for {left} more")).unwrap_or_default();
            let banner = format!("Demo: serving http://{address}/{left}; q stops it and counts.");
            Ok(Host::Continue(Some(banner)))
        })
    }

    /// Returns after `duration`, or when asked to stop.
    fn watch(
        &mut self,
        out: &mut dyn Write,
        reader: &Reader,
        duration: Option<Duration>,
        progress: bool,
    ) -> Result<()> {
        let started = Instant::now();
        let mut seconds_shown = 0;
        while self.is_running()? && duration.is_none_or(|limit| started.elapsed() < limit) {
            let seconds = started.elapsed().as_secs();
            if progress && seconds > seconds_shown {
                report::progress(out, seconds, &reader.snapshot()?)?;
                seconds_shown = seconds;
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn stop_server(&mut self) {
        if let Some(master) = &mut self.master {
            Child::stop_all(slice::from_mut(master), server::GRACE * 5);
        }
    }

    fn remove_temporary_segment(&self) {
        if self.temporary && !self.segment.is_unlinked() {
            let _ = Segment::unlink(&self.name);
        }
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        self.stop_server();
        self.remove_temporary_segment();
    }
}
