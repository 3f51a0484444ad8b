//! `shmstat demo`.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::json;
use shmstat::{Reader, Snapshot};
use shmstat_test_support::eventually;

use crate::support::*;

pub struct Demo {
    pub process: Running,
    pub address: String,
    pub name: String,
    reader: Reader,
}

impl Demo {
    /// Returns once it is serving.
    pub fn start(args: &[&str]) -> Self {
        let process = Running::start(&[&["demo"], args].concat());
        let line = eventually("the demo serves", || {
            assert_eq!(process.stderr(), "");
            Some(process.stdout().split_once(".\n")?.0.to_owned())
        });
        let address = line.split('/').nth(2).unwrap().to_owned();
        let name = line.split_once("segment ").unwrap().1.to_owned();
        Self { process, address, reader: Reader::open(&name).unwrap(), name }
    }

    fn send(&self, target: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {target} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        stream
    }

    pub fn get(&self, target: &str) -> String {
        io::read_to_string(self.send(target)).unwrap()
    }

    fn until<T>(&self, what: &str, ready: impl Fn(Snapshot) -> Option<T>) -> T {
        eventually(what, || ready(self.reader.snapshot().unwrap()))
    }

    /// Starts a request that does not end, and returns its worker.
    fn occupy_a_worker(&self) -> (Pid, TcpStream) {
        let stream = self.send("/sleep?ms=600000");
        let sleeper = |snapshot: Snapshot| {
            snapshot.slots.into_iter().find(|slot| slot.waits == ["demo:sleep"])
        };
        (Pid::from_raw(self.until("a worker sleeps", sleeper).process.pid as i32), stream)
    }

    /// Waits for it to end, and to have left no process, and no segment under `/dev/shm`.
    fn finish(self) -> Output {
        let output = self.process.wait();
        let has_gone = || (self.reader.snapshot().unwrap().segment.processes == 0).then_some(());
        eventually("every process has gone", has_gone);
        assert_eq!(self.reader.is_unlinked(), !self.name.contains('/'));
        output
    }
}

fn number_after(text: &str, words: &str) -> u64 {
    let rest = text.split_once(words).unwrap_or_else(|| panic!("no {words:?} in\n{text}")).1;
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn under_load_workers_are_recycled_and_killed_and_no_answered_request_is_lost() {
    let demo = Demo::start(&["--for", "10m", "--max-requests", "5"]);
    demo.until("workers are recycled and killed", |snapshot| {
        // A death shows at once, and its cause only when the master has waited for the worker.
        let is_reported = snapshot.departures.iter().any(|gone| gone.signal.is_some());
        (snapshot.exits.orderly >= 4 && snapshot.exits.unexplained >= 1 && is_reported)
            .then_some(())
    });
    killpg(demo.process.pid(), Signal::SIGINT).unwrap();
    let report = demo.finish().success();
    let (answered, counted) =
        (number_after(&report, "client counted"), number_after(&report, "shmstat counted"));
    let unanswered = number_after(&report, "which left");
    assert!(answered >= 20 && (answered..=answered + unanswered).contains(&counted), "{report}");
    for row in
        ["master", "unexplained signal:SIGKILL", "ROUTE STATUS REQUESTS RESPONSE_BYTES LATENCY"]
    {
        assert_row(&report, row);
    }
}

#[test]
fn a_named_segment_is_left_behind_and_a_later_run_adds_to_it() {
    let place = Place::new();
    let args = ["--name", &place.segment, "--for", "300ms"];
    let runs =
        [(); 2].map(|()| number_after(&Demo::start(&args).finish().success(), "shmstat counted"));
    let totals = totals(&place.segment, "http.requests");
    let total: u64 = totals.as_array().unwrap().iter().map(|n| n.as_u64().unwrap()).sum();
    assert_eq!(total, runs[0] + runs[1]);
}

#[test]
fn without_load_it_serves_its_routes_and_replaces_a_killed_worker() {
    let demo = Demo::start(&["--no-load", "--workers", "1", "--max-requests", "2"]);
    let (sleeper, _connection) = demo.occupy_a_worker();
    let worker = &json(&["ps", &demo.name])[2];
    assert_eq!(worker["role"], "worker");
    assert_eq!(worker["activity"], "GET /sleep?ms=600000 HTTP/1.1");
    kill(sleeper, Signal::SIGKILL).unwrap();

    let routes = [
        ("/", 200),
        ("/sleep?ms=1", 200),
        ("/spin?ms=1", 200),
        ("/spin?ms=-1", 400),
        ("/a", 404),
        ("/b", 404),
    ];
    for (target, status) in routes {
        assert!(demo.get(target).starts_with(&format!("HTTP/1.1 {status} ")), "{target}");
    }
    let table = rows(&run(&["stats", &demo.name, "http.requests"]));
    assert_eq!(
        table[2..],
        ["/ 200 1", "/sleep 200 1", "/spin 200 1", "/spin 400 1", "other 404 2"]
    );
    assert_eq!(totals(&demo.name, "http.response_bytes")[4], json!(2 * "Not found.\n".len()));
    demo.until("three are recycled", |s| {
        ((s.exits.orderly, s.exits.unexplained) == (3, 1)).then_some(())
    });
    demo.process.signal(Signal::SIGTERM);
    demo.finish().success();
}

#[test]
fn nothing_is_left_when_the_command_is_killed() {
    let demo = Demo::start(&["--no-load"]);
    let _busy = demo.occupy_a_worker();
    demo.process.signal(Signal::SIGKILL);
    assert_eq!(demo.finish().code, None);
}

#[test]
fn nothing_is_left_when_the_master_is_killed() {
    let demo = Demo::start(&["--no-load"]);
    let _busy = demo.occupy_a_worker();
    let master =
        demo.until("it has a master", |s| s.slots.into_iter().find(|slot| slot.role == "master"));
    kill(Pid::from_raw(master.process.pid as i32), Signal::SIGKILL).unwrap();
    demo.finish().failure(&["master has died"]);
}

#[test]
fn an_address_in_use_is_refused_before_anything_is_created() {
    let place = Place::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    fails(
        &["demo", "--listen", &address, "--name", &place.segment],
        &[&address, "in use", "--listen"],
    );
    assert!(!Path::new(&place.segment).exists());
}
