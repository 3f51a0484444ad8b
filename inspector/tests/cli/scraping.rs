//! The exporter against the real promtool, Prometheus and wrk.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgid};
use serde_json::{Value as Json, json};
use shmstat::{Combine, Definition, ExportedType, Field, Reader};
use shmstat_test_support::eventually;
pub use shmstat_test_support::have;

use crate::serve::{Listening, get};
use crate::support::*;

const CONNECTIONS: u64 = 4;

pub fn start(program: &str, args: &[&str], stdin: Stdio) -> Running {
    let mut command = Command::new(program);
    command.args(args).stdin(stdin);
    Running::spawn(command, |_| ())
}

/// Polls gently, since each try makes work for other processes.
pub fn patiently<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    eventually(what, || {
        thread::sleep(Duration::from_millis(100));
        ready()
    })
}

pub struct Prometheus {
    _process: Running,
    address: SocketAddr,
    _place: Place,
}

impl Prometheus {
    /// Returns once it has scraped every target.
    pub fn scraping(targets: &[SocketAddr]) -> Self {
        Self::with("", json!({}), targets)
    }

    /// The same, with features switched on, and more settings for the job.
    pub fn with(features: &str, mut job: Json, targets: &[SocketAddr]) -> Self {
        let place = Place::new();
        (job["job_name"], job["static_configs"]) = (json!("test"), json!([{ "targets": targets }]));
        let config = json!({ "global": { "scrape_interval": "500ms" }, "scrape_configs": [job] });
        fs::write(place.path("config"), config.to_string()).unwrap();
        let args = [
            &format!("--config.file={}", place.path("config")),
            &format!("--storage.tsdb.path={}", place.path("data")),
            &format!("--enable-feature={features}"),
            "--web.listen-address=127.0.0.1:0",
        ];
        let process = start("prometheus", &args, Stdio::null());
        let address = patiently("Prometheus is ready", || {
            let log = Some(process.stderr()).filter(|log| log.contains("Server is ready"))?;
            let line = log.lines().find(|line| line.contains("Listening on"))?;
            line.split_once("address=")?.1.split(' ').next()?.parse().ok()
        });
        let this = Self { _process: process, address, _place: place };
        patiently("every target is up", || {
            (this.numbers("sum(up)") == [targets.len() as f64]).then_some(())
        });
        this
    }

    pub fn ask(&self, path: &str) -> Json {
        let answer: Json = serde_json::from_slice(&get(self.address, path, "").1).unwrap();
        assert_eq!(answer["status"], "success", "{answer}");
        answer["data"].clone()
    }

    pub fn query(&self, query: &str) -> Vec<Json> {
        let escaped = String::from_iter(query.bytes().map(|byte| format!("%{byte:02x}")));
        self.ask(&format!("/api/v1/query?query={escaped}"))["result"].as_array().unwrap().clone()
    }

    pub fn numbers(&self, query: &str) -> Vec<f64> {
        let number = |series: &Json| series["value"][1].as_str().unwrap().parse().unwrap();
        self.query(query).iter().map(number).collect()
    }

    /// That of a query for one number, or 0 while it has no answer.
    pub fn number(&self, query: &str) -> f64 {
        self.numbers(query).pop().unwrap_or_default()
    }
}

/// A demo server and its exporter.
struct Host {
    exporter: Listening,
    demo: Listening,
    place: Place,
}

impl Host {
    fn start() -> Self {
        let place = Place::new();
        let exporter = Listening::start(&["serve", &place.segment, "--sample"]);
        let recycling = ["demo", "--no-load", "--max-requests", "100", "--name", &place.segment];
        Self { exporter, demo: Listening::start(&recycling), place }
    }

    fn load(&self) -> Running {
        let (connections, url) =
            (CONNECTIONS.to_string(), format!("http://{}/", self.demo.address));
        start("wrk", &["-t1", "-d2s", "-c", &connections, &url], Stdio::null())
    }

    /// SIGKILLs a worker, a busy one if there is any, and says how many that made.
    fn kill_a_worker(&self) -> u64 {
        let slots = Reader::open(&self.place.segment).unwrap().snapshot().unwrap().slots;
        let pid = |role| {
            let of_role = slots.iter().filter(|slot| slot.role == role);
            Some(Pid::from_raw(of_role.min_by_key(|slot| slot.is_idle())?.process.pid as i32))
        };
        let is_still_ours = |&worker: &Pid| getpgid(Some(worker)).ok() == pid("master");
        let worker = pid("worker").filter(is_still_ours);
        worker.is_some_and(|worker| kill(worker, Signal::SIGKILL).is_ok()).into()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.demo.process.signal(Signal::SIGTERM);
        let reader = Reader::open(&self.place.segment).unwrap();
        if !thread::panicking() {
            patiently("the demo has gone", || {
                reader.snapshot().unwrap().slots.is_empty().then_some(())
            });
        }
    }
}

#[test]
fn promtool_finds_nothing_to_say_about_the_demo() {
    if !have(&["promtool"]) {
        return;
    }
    let host = Host::start();
    get(host.demo.address, "/", "");
    let served = patiently("the waits are on the page", || {
        Some(host.exporter.page())
            .filter(|page| page.contains("shmstat_exporter_profile_seconds_total{"))
    });
    for page in [run(&["metrics", &host.place.segment]), served] {
        for name in ["requests_total", "response_bytes_total", "latency_seconds_bucket"] {
            assert!(page.contains(&format!("\nhttp_{name}{{")), "{page}");
        }
        fs::write(host.place.path("page"), page).unwrap();
        let page = fs::File::open(host.place.path("page")).unwrap();
        assert_eq!(start("promtool", &["check", "metrics"], page.into()).wait().success(), "");
    }
}

#[test]
fn prometheus_sees_no_reset_and_every_request_while_workers_are_recycled_and_killed() {
    if !have(&["prometheus", "wrk"]) {
        return;
    }
    let hosts = [Host::start(), Host::start()];
    let prometheus = Prometheus::scraping(&hosts.each_ref().map(|host| host.exporter.address));
    let (mut answered, mut killed, mut cut_off) = (0, 0, 0);
    let exits = |how| prometheus.number(&format!("min(shmstat_exits_total{{exit='{how}'}})"));
    patiently("Prometheus has watched both hosts through recycling and kills", || {
        let loads = hosts.each_ref().map(Host::load);
        for _ in 0..10 {
            thread::sleep(Duration::from_millis(150));
            killed += hosts.iter().map(Host::kill_a_worker).sum::<u64>();
        }
        for load in loads {
            let report = load.wait().success();
            let count = report.split_once(" requests in").unwrap().0.rsplit(' ').next().unwrap();
            answered += count.parse::<u64>().unwrap();
            cut_off += CONNECTIONS;
        }
        let changes = prometheus.number("min(changes(http_requests_total[1h]))");
        (changes >= 8.0 && exits("orderly") >= 5.0 && exits("unexplained") >= 5.0).then_some(())
    });

    // A worker counts before it answers. A kill can lose one answer, and wrk's end one a connection.
    let in_segment = |host: &Host| {
        let totals = totals(&host.place.segment, "http.requests");
        totals.as_array().unwrap().iter().flat_map(Json::as_u64).sum::<u64>()
    };
    let counted = patiently("Prometheus has the final counts", || {
        let counted = prometheus.number("sum(http_requests_total)") as u64;
        (counted == hosts.iter().map(in_segment).sum::<u64>()).then_some(counted)
    });
    let possible = answered..=answered + killed + cut_off;
    assert!(possible.contains(&counted), "{counted} is not in {possible:?}");

    let names: Vec<String> =
        serde_json::from_value(prometheus.ask("/api/v1/label/__name__/values")).unwrap();
    let ends = ["_total", "_bucket", "_count", "_sum"];
    let counters =
        Vec::from_iter(names.iter().filter(|name| ends.iter().any(|end| name.ends_with(end))));
    assert!(counters.len() >= 10, "{counters:?}");
    for name in counters {
        assert_eq!(prometheus.numbers(&format!("max(resets({name}[1h]))")), [0.0], "{name}");
    }
    assert_eq!(prometheus.numbers("min(min_over_time(shmstat_up[1h]))"), [1.0]);
    assert_eq!(prometheus.ask("/api/v1/label/pid/values"), json!([]));
}

/// Prometheus asks the exporter for OpenMetrics, so this gives it text.
pub fn serve_regardless(page: String) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let head = "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4";
            let _ = write!(stream, "{head}\r\nContent-Length: {}\r\n\r\n{page}", page.len());
        }
    });
    address
}

#[test]
fn any_label_value_and_every_type_reach_prometheus_unchanged_in_both_formats() {
    if !have(&["prometheus"]) {
        return;
    }
    let mut values = [
        "say \"hi\"",
        r#"\n \\ \" \"#,
        "two\nlines\r\n# EOF\n",
        "\"} 1\nforged 2",
        "nul \0 tab \t escape \x1b",
        "\0",
        " café 日本 🦀 \u{2028}\u{feff}\u{10ffff} ",
    ];
    values.sort_unstable();
    let place = Place::new();
    let segment = place.open();
    let level = |name| Field::gauge(name, Combine::Max).float();
    let fields = [
        Field::counter("calls"),
        level("level"),
        level("build").exported_type(ExportedType::Info),
        level("phase").exported_type(ExportedType::StateSet),
        Field::histogram("size", [1.0, 1e6]).unit("bytes"),
        Field::histogram("time", []).exported_type(ExportedType::Summary),
    ];
    let definition = Definition::new("odd").help(values.concat()).label("text").label("odd_phase");
    let odd = segment.register_definition(fields.into_iter().fold(definition, Definition::field));
    for value in values {
        odd.as_ref().unwrap().update(&[value, "on"], |update| {
            (0..4).for_each(|field| update.add(field, 1));
            (4..6).for_each(|field| update.observe(field, 1));
        });
    }
    let exporter = Listening::start(&["serve", &place.segment]);
    let targets = [exporter.address, serve_regardless(run(&["metrics", &place.segment]))];
    let prometheus = Prometheus::scraping(&targets);
    let selectors = [
        "calls_total{",
        "level{",
        "build_info{",
        "phase{",
        "size_bytes_bucket{le='1e+06',",
        "time_sum{",
    ];
    for (target, selector) in targets.iter().flat_map(|at| selectors.map(|name| (at, name))) {
        let found = prometheus.query(&format!("odd_{selector}instance='{target}'}} == 1"));
        let mut found =
            Vec::from_iter(found.iter().flat_map(|series| series["metric"]["text"].as_str()));
        found.sort_unstable();
        assert_eq!(found, values, "{selector}");
    }
}
