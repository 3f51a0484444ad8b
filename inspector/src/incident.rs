//! A made-up recording, for the tests of the commands that read one.
//!
//! All is calm for the first half. Then one route's query turns slow, another route leaks, the recorder
//! misses a while, and two workers die.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clap::Parser;
use serde_json::{Value as Json, from_value, json};
use shmstat::{Definition, DynamicHandle, Field, Segment};
use shmstat_reader::{Departure, SlotSnapshot, Usage};
use tempfile::TempDir;

use crate::recording::{Look, Store};

/// Each route's pattern, the wait that it has, and its statement.
const ROUTES: [[&str; 3]; 5] = [
    [
        "/orders/{id}",
        "db:select",
        "SELECT * FROM orders o\n  JOIN lines l ON l.order_id = o.id WHERE o.id = ?",
    ],
    ["/search", "http:search.internal", "SELECT id, name FROM products WHERE id IN (?)"],
    ["/cart", "redis:get", "SELECT * FROM carts WHERE session = ?"],
    ["/checkout", "db:update", "UPDATE stock SET count = count - ? WHERE product = ?"],
    ["/export", "db:select", "SELECT * FROM invoices WHERE month = ?"],
];
const STACK: &str =
    "  File \"/srv/shop/views.py\", line 41, in order\n    lines = list(order.lines.all())";

/// The recording starts at 2027-01-15T08:00:00Z.
pub fn at(second: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000 + second)
}

/// The standard output of a command, or its error.
pub fn run(args: &[&str]) -> Result<String, String> {
    let (cli, mut out) = (crate::Cli::parse_from(["shmstat"].iter().chain(args)), Vec::new());
    cli.command.run(&mut out).map_err(|error| format!("{error:#}"))?;
    Ok(String::from_utf8(out).unwrap())
}

pub struct Incident {
    pub file: String,
    /// What the recording has of the second half, counted as it was made.
    pub truth: Truth,
    pub folder: TempDir,
}

#[derive(Default)]
pub struct Truth {
    pub busy_seconds: u64,
    /// Those of the first route, in its wait.
    pub slow_seconds: u64,
    pub requests: u64,
    pub errors: u64,
}

impl Incident {
    /// Of 200 seconds and 8 workers. The gap is from second 140 to 150, and the deaths are in seconds
    /// 160 and 180. `suffix` ends every text that the server gives.
    pub fn new(suffix: &str) -> Self {
        Self::of(200, 8, suffix)
    }

    /// Makes it two days old, and so kept by the minute.
    pub fn age(&self) {
        let mut store = Store::open(self.file.as_ref(), "shop", u64::MAX).unwrap();
        store.keep_up(at(2 * 86_400)).unwrap();
    }

    fn of(length: u64, workers: u32, suffix: &str) -> Self {
        let (folder, mut truth) = (TempDir::new().unwrap(), Truth::default());
        let file = folder.path().join("shop.db");
        let mut store = Store::open(&file, "shop", u64::MAX).unwrap();
        let (mut server, mut earlier) = (Server::new(workers, suffix), None);
        for second in 0..length {
            let part = |percent| length * percent / 100;
            if (part(70)..part(75)).contains(&second) {
                continue;
            } else if second == part(50) {
                (server.is_ailing, truth) = (true, Truth::default());
            }
            let leaving = [60, 80, 90].iter().position(|&percent| second == part(percent));
            let departures = Vec::from_iter(leaving.map(|worker| server.replace(worker, second)));
            let slots = server.work(second, &mut truth);
            let mut snapshot = server.segment.reader().snapshot().unwrap();
            (snapshot.taken_at, snapshot.slots) = (at(second) + Duration::from_millis(500), slots);
            snapshot.segment.name = format!("shop{}", suffix.replace('/', ""));
            let usage = server.workers.iter().map(|(slot, usage)| (slot.process, *usage));
            let look = Look {
                snapshot: &snapshot,
                is_sample: true,
                usage: usage.filter(|_| second % 10 == 0).collect(),
                exits: departures.iter().map(|gone| (gone.cause, 1)).collect(),
                departures: &departures,
                earlier: earlier.as_ref(),
                with_totals: second % 3600 == 0,
            };
            store.add(&look).unwrap();
            earlier = Some(snapshot);
        }
        Self { file: file.display().to_string(), truth, folder }
    }
}

struct Server {
    segment: Segment,
    /// Requests, latency, memory growth and statements.
    kinds: [DynamicHandle; 4],
    routes: [[String; 3]; 5],
    suffix: String,
    /// Each as it is when idle.
    workers: Vec<(SlotSnapshot, Usage)>,
    is_ailing: bool,
    random: fastrand::Rng,
}

fn time(second: u64) -> Json {
    crate::json::time(at(second))
}

fn new_worker(pid: u32, second: u64) -> (SlotSnapshot, Usage) {
    let process =
        json!({ "attach_id": pid, "pid": pid, "pid_namespace": 1, "started_at": time(second) });
    let slot = json!({
        "index": pid, "process": process, "started_at": time(second), "role": "worker",
        "waits": [], "attributes": [],
    });
    let mut usage = Usage::default();
    usage.resident_bytes = u64::from(80 + pid % 8 * 3) << 20;
    (from_value(slot).unwrap(), usage)
}

impl Server {
    fn new(workers: u32, suffix: &str) -> Self {
        let segment = Segment::unnamed().unwrap();
        let http = |name| Definition::new(name).label("method").label("route");
        let statements = Definition::new("sql_statements").label("system").label("id");
        let fields = [Field::counter("seconds").float(), Field::maximum("slowest").float()];
        let fields = ["calls", "errors"].map(Field::counter).into_iter().chain(fields);
        let kinds = [
            http("shop_http_requests").label("status").field(Field::counter("total")),
            http("shop_http_latency_native_seconds").field(Field::exponential("observed")),
            Definition::new("memory_growth_bytes").label("route").field(Field::counter("total")),
            fields.fold(statements, Definition::field),
        ];
        Self {
            kinds: kinds.map(|kind| segment.register_definition(kind).unwrap()),
            segment,
            routes: ROUTES.map(|texts| texts.map(|text| format!("{text}{suffix}"))),
            suffix: suffix.into(),
            workers: (0..workers).map(|worker| new_worker(4100 + worker, 0)).collect(),
            is_ailing: false,
            random: fastrand::Rng::with_seed(1),
        }
    }

    fn busy(
        &self,
        worker: usize,
        route: usize,
        is_waiting: bool,
        since: SystemTime,
    ) -> SlotSnapshot {
        let (mut slot, [route, wait, _]) = (self.workers[worker].0.clone(), &self.routes[route]);
        let (text, since) =
            (format!("GET {}", route.replace("{id}", "7")), crate::json::time(since));
        let activity = json!({ "text": text, "truncated": false, "since": since, "ended": false });
        (slot.activity, slot.route) = (from_value(activity).unwrap(), Some(route.clone()));
        slot.waits.extend(is_waiting.then(|| wait.clone()));
        slot
    }

    /// Each worker that is busy in this second also ends a request in it.
    fn work(&mut self, second: u64, truth: &mut Truth) -> Vec<SlotSnapshot> {
        let workers = 0..self.workers.len();
        let slot = |worker: usize| {
            let [pick, size, luck] = [(); 3].map(|()| self.random.f64());
            let is_slow = self.is_ailing && self.random.f64() < 0.5;
            if !is_slow && self.random.f64() < 0.65 {
                return self.workers[worker].0.clone();
            }
            let which = if is_slow { 0 } else { (pick * pick * 5.0) as usize };
            let (seconds, is_waiting) =
                ((size + 0.1) * if is_slow { 3.0 } else { 0.05 }, luck < 0.7 || is_slow);
            let (failed, growth) = (
                is_slow && luck < 0.1,
                if self.is_ailing && which == 4 { 1 << 20 } else { 512u64 },
            );
            let ([requests, latency, memory, statements], [route, _, sql]) =
                (&self.kinds, &self.routes[which]);
            requests.update(&["GET", route, if failed { "500" } else { "200" }], |m| m.add(0, 1));
            latency.update(&["GET", route], |m| m.observe(0, seconds));
            memory.update(&[route], |m| m.add(0, growth));
            statements.update_with_text(&["postgresql", &which.to_string()], sql, |m| {
                m.add(0, 1);
                m.add(2, seconds / 3.0);
                m.observe(3, seconds / 3.0);
            });
            let usage = &mut self.workers[worker].1;
            usage.resident_bytes += growth;
            usage.cpu_time += Duration::from_millis(200);
            truth.busy_seconds += 1;
            truth.slow_seconds += u64::from(which == 0 && is_waiting);
            truth.requests += 1;
            truth.errors += u64::from(failed);
            let now = at(second) + Duration::from_millis(500);
            self.busy(worker, which, is_waiting, now - Duration::from_secs_f64(seconds))
        };
        workers.map(slot).collect()
    }

    /// The first is recycled, the second times out in two requests, and the third crashes in one.
    fn replace(&mut self, worker: usize, second: u64) -> Departure {
        let [mut other, slow] = [2, 0].map(|route| self.busy(worker, route, true, at(second - 30)));
        (other.index, other.stack) =
            (0, Some(format!("  File \"/srv/shop/cart.py\", line 9{}", self.suffix)));
        let mut gone = match worker {
            0 => json!({ "slot": self.workers[0].0, "cause": "exit", "exit_status": 0 }),
            1 => json!({
                "slot": slow, "cause": "timeout", "requests": [slow, other],
                "stack": format!("{STACK}{}", self.suffix),
            }),
            _ => json!({ "slot": slow, "cause": "signal", "signal": 11, "requests": [slow] }),
        };
        gone["orderly"] = (worker == 0).into();
        gone["left_at"] = crate::json::time(at(second) + Duration::from_millis(100));
        gone["rss_bytes"] = self.workers[worker].1.resident_bytes.into();
        self.workers[worker] = new_worker(5100 + worker as u32, second);
        from_value(gone).unwrap()
    }
}
