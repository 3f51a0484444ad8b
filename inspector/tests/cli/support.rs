//! Running the command, and a small server for it to look at.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value as Json;
use shmstat::{Counter, Gauge, Histogram, Kind, Labels, Maximum, Minimum, Segment};
use shmstat_test_support::eventually;
use tempfile::{NamedTempFile, TempDir};

/// A file of format version 1. It must load for ever, checksums and all.
pub const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/version-1.json");

pub fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shmstat"));
    command.args(args).stdin(Stdio::null()).process_group(0);
    command
}

/// A command that has been started. Dropping it kills it.
///
/// Its output goes to files: a child that another test forks would hold a pipe open.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn start(args: &[&str]) -> Self {
        Self::spawn(command(args), |_| ())
    }

    /// `adjust` may redirect what would have been captured.
    pub fn spawn(mut command: Command, adjust: impl FnOnce(&mut Command)) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        adjust(command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap()));
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into()
    }

    pub fn wait(mut self) -> Output {
        let status = eventually("the command ends", || self.child.try_wait().unwrap());
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Output {
    /// The standard output of a command that succeeded without complaint.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!((self.code, self.stderr.as_str()), (Some(0), ""), "{}", self.stdout);
        self.stdout
    }

    /// Requires a failure with one line, which has each of `parts`.
    #[track_caller]
    pub fn failure(self, parts: &[&str]) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(1), 1), "{self:?}");
        assert!(self.stderr.starts_with("shmstat: "), "{self:?}");
        assert!(parts.iter().all(|part| self.stderr.contains(part)), "{parts:?} in {self:?}");
    }
}

#[track_caller]
pub fn run(args: &[&str]) -> String {
    Running::start(args).wait().success()
}

#[track_caller]
pub fn json(args: &[&str]) -> Json {
    serde_json::from_str(&run(&[args, &["--json"]].concat())).unwrap()
}

#[track_caller]
pub fn fails(args: &[&str], parts: &[&str]) {
    Running::start(args).wait().failure(parts);
}

/// Each line, with one space between its cells.
pub fn rows(table: &str) -> Vec<String> {
    table.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[track_caller]
pub fn assert_row(table: &str, row: &str) {
    assert!(rows(table).iter().any(|found| found.contains(row)), "no {row:?} in\n{table}");
}

/// A directory for one test, and the path of a segment in it.
pub struct Place {
    directory: TempDir,
    pub segment: String,
}

impl Place {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Self { segment: directory.path().join("segment").display().to_string(), directory }
    }

    pub fn path(&self, name: &str) -> String {
        self.directory.path().join(name).display().to_string()
    }

    /// Starts a command in this directory.
    pub fn start(&self, args: &[&str]) -> Running {
        Running::spawn(command(args), |command| _ = command.current_dir(&self.directory))
    }

    pub fn open(&self) -> Segment {
        Segment::open_or_create(&self.segment).unwrap()
    }
}

/// A name under `/dev/shm`, which is removed when this is dropped.
pub struct Name(pub String);

impl Name {
    pub fn new() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(format!(
            "shmstat-test-{}-{}",
            std::process::id(),
            NEXT.fetch_add(1, Ordering::Relaxed)
        ))
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let _ = Segment::unlink(&self.0);
    }
}

#[derive(Labels)]
struct Request<'a> {
    route: &'a str,
    status: u16,
}

/// HTTP traffic.
#[derive(Kind)]
#[kind(labels = Request)]
struct Http {
    requests: Counter,
    #[field(unit = "seconds", buckets = [0.1, 1.0])]
    latency: Histogram,
    open: Gauge,
    #[field(unit = "seconds")]
    fastest: Minimum<f64>,
    #[field(unit = "seconds")]
    slowest: Maximum<f64>,
}

#[derive(Kind)]
struct Jobs {
    done: Counter,
}

/// Records a request in kind `http`, whose connection stays open.
pub fn request(segment: &Segment, route: &str, status: u16, seconds: f64) {
    segment.register::<Http>().unwrap().update(Request { route, status }, |m| {
        m.requests.inc();
        m.latency.observe(seconds);
        m.open.inc();
        m.fastest.observe(seconds);
        m.slowest.observe(seconds);
    });
}

/// Records in kind `jobs`.
pub fn jobs(segment: &Segment, done: u64) {
    segment.register::<Jobs>().unwrap().update((), |m| m.done.add(done));
}

/// The total of `KIND.FIELD` in each series, in the order of their labels.
#[track_caller]
pub fn totals(source: &str, field: &str) -> Json {
    let name = field.split_once('.').unwrap().1;
    let stats = json(&["stats", source, field]);
    let series = stats["kinds"][0]["series"].as_array().unwrap();
    series.iter().map(|series| series["total"][name].clone()).collect()
}
