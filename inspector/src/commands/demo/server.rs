//! A pre-fork HTTP server that records with shmstat. This is the file to copy from.

use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::Signal;
use shmstat::{
    Counter, ExponentialHistogram, Handle, Histogram, Kind, Labels, Segment, State, WaitEvent,
};

use super::child::{Child, POLL};
use super::http;
use crate::stop::Stop;

/// How long workers get to finish their requests when the server stops.
pub const GRACE: Duration = Duration::from_secs(2);
const KILL_INTERVAL: Duration = Duration::from_millis(900);
const LATENCY: [f64; 13] =
    [0.0001, 0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0];

#[derive(Labels)]
pub struct Request<'a> {
    route: &'a str,
    status: u16,
}

/// HTTP traffic.
#[derive(Kind)]
#[kind(name = "http", labels = Request)]
pub struct Http {
    /// Requests answered.
    requests: Counter,
    /// Size of the response bodies.
    #[field(unit = "bytes")]
    response_bytes: Counter,
    /// Time from a complete request to its response.
    #[field(unit = "seconds", exported_name = "http_latency_native_seconds")]
    latency: ExponentialHistogram,
    /// The same, in fixed buckets.
    #[field(unit = "seconds", buckets = LATENCY, exported_name = "http_latency_seconds")]
    latency_fixed: Histogram,
}

pub struct Settings {
    pub workers: usize,
    /// After how many requests a worker makes way for a new one.
    pub max_requests: u64,
    /// Whether the master sends SIGKILL to a worker now and then.
    pub kill_workers: bool,
}

/// Everything is declared once, before any fork, and works as it is in every child.
pub struct Server {
    segment: Segment,
    http: Handle<Http>,
    idle: State,
    active: State,
    reading: WaitEvent,
    sleeping: WaitEvent,
    listener: TcpListener,
    settings: Settings,
    stop: Stop,
}

impl Server {
    pub fn new(
        segment: &Segment,
        listener: TcpListener,
        settings: Settings,
        stop: Stop,
    ) -> Result<Self> {
        Ok(Self {
            segment: segment.clone(),
            http: segment.register()?,
            idle: segment.idle_state("idle")?,
            active: segment.state("active")?,
            reading: segment.wait_event("client:read")?,
            sleeping: segment.wait_event("demo:sleep")?,
            listener,
            settings,
            stop,
        })
    }

    /// Keeps the workers running. Their counts are safe however they end, but only their parent can say how.
    pub fn master(&self) -> Result<()> {
        self.segment.set_role("master")?;
        self.idle.set();
        let mut workers = Vec::new();
        let mut last_kill = Instant::now();
        while !self.stop.requested() {
            workers.retain_mut(|worker: &mut Child| {
                let ended = worker.try_wait();
                ended.map(|(pid, status)| self.segment.record_exit(pid, status)).is_none()
            });
            while workers.len() < self.settings.workers {
                workers.push(Child::fork(|| self.worker())?);
            }
            if self.settings.kill_workers && last_kill.elapsed() > KILL_INTERVAL {
                // The youngest, so that the others live to be recycled.
                workers.last().inspect(|worker| worker.signal(Signal::SIGKILL));
                last_kill = Instant::now();
            }
            thread::sleep(POLL);
        }
        for (pid, status) in Child::stop_all(&mut workers, GRACE) {
            self.segment.record_exit(pid, status);
        }
        Ok(())
    }

    fn worker(&self) -> Result<()> {
        self.segment.set_role("worker")?;
        let mut served = 0;
        while served < self.settings.max_requests && !self.stop.requested() {
            self.idle.set();
            // The listener has a timeout, so that a stop is noticed.
            if let Ok((stream, client)) = self.listener.accept() {
                self.active.set();
                self.segment.set_attribute("client", &client.to_string());
                served += u64::from(self.serve(&stream).is_ok());
                self.segment.clear_attribute("client");
            }
        }
        Ok(())
    }

    fn serve(&self, stream: &TcpStream) -> std::io::Result<()> {
        let request_line = {
            let _waiting = self.reading.enter();
            http::read_request_line(stream)?
        };
        let _request = self.segment.activity(&request_line);
        let started = Instant::now();
        let (route, status, body) = self.answer(&request_line);
        let body = if request_line.starts_with("HEAD ") { "" } else { body };
        // Before the response is sent, so that whatever a client has seen is counted.
        self.http.update(Request { route, status }, |m| {
            m.requests.inc();
            m.response_bytes.add(body.len() as u64);
            let took = started.elapsed();
            m.latency.observe_duration(took);
            m.latency_fixed.observe_duration(took);
        });
        http::respond(stream, status, body)
    }

    /// The route, status and body. The route is never the client's text, or anyone could fill the
    /// kind with series.
    fn answer(&self, request_line: &str) -> (&'static str, u16, &'static str) {
        const NEEDS_MS: &str = "Add ?ms=N, in milliseconds.\n";
        let Some(target) = request_line.split(' ').nth(1) else {
            return ("other", 400, "That is not HTTP.\n");
        };
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let ms = query.split('&').find_map(|pair| pair.strip_prefix("ms=")?.parse::<u32>().ok());
        let until = ms.map(|ms| Instant::now() + Duration::from_millis(ms.into()));
        match (path, until) {
            ("/", _) => ("/", 200, "Hello from shmstat. Try /sleep?ms=500 and /spin?ms=500.\n"),
            ("/sleep", Some(until)) => {
                let _waiting = self.sleeping.enter();
                self.stop.sleep_until(until);
                ("/sleep", 200, "Slept.\n")
            }
            ("/spin", Some(until)) => {
                while Instant::now() < until && !self.stop.requested() {}
                ("/spin", 200, "Spun.\n")
            }
            ("/sleep", None) => ("/sleep", 400, NEEDS_MS),
            ("/spin", None) => ("/spin", 400, NEEDS_MS),
            _ => ("other", 404, "Not found.\n"),
        }
    }
}
