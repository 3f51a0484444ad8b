//! How many instructions each recording call takes, by callgrind. Unlike a time, that is the same on
//! every x86-64 machine. It fails if a call has grown past its limit.

use std::env;
use std::hint::black_box;
use std::process::{Command, ExitCode};

use shmstat::{Counter, Definition, Field, Gauge, Kind, Labels, Segment};
use shmstat_benches::work::{Lone, Several, Spread};

#[derive(Labels)]
struct Request<'a> {
    method: &'a str,
    route: &'a str,
}

#[derive(Kind)]
#[kind(labels = Request, series_limit = 1)]
struct Http {
    requests: Counter,
    bytes: Counter,
}

#[derive(Labels)]
struct Login {
    failed: bool,
}

#[derive(Kind)]
#[kind(labels = Login)]
struct Logins {
    count: Counter,
}

#[derive(Kind)]
struct Pool {
    busy: Gauge,
}

/// A call's name, its limit, and how to make it so many times.
type Case = (&'static str, u64, fn(&Segment, u64));

const CASES: &[Case] = &[
    ("The loop and the call alone, which all the others include", 10, |_, calls| {
        repeat(calls, || black_box(()));
    }),
    ("`inc`, held handle, kind of one counter", 31, |segment, calls| {
        let lone = segment.register::<Lone>().unwrap().series(());
        repeat(calls, move || lone.update(|m| m.count.inc()));
    }),
    ("`inc`, held handle, kind of several fields", 37, |segment, calls| {
        let several = segment.register::<Several>().unwrap().series(());
        repeat(calls, move || several.update(|m| m.requests.inc()));
    }),
    ("`observe`, held handle", 83, |segment, calls| {
        let several = segment.register::<Several>().unwrap().series(());
        repeat(calls, move || several.update(|m| m.latency.observe(black_box(0.03))));
    }),
    ("`observe`, held handle, exponential", 100, |segment, calls| {
        let spread = segment.register::<Spread>().unwrap().series(());
        repeat(calls, move || spread.update(|m| m.latency.observe(black_box(0.03))));
    }),
    ("Add to a gauge, held handle", 59, |segment, calls| {
        let pool = segment.register::<Pool>().unwrap().series(());
        repeat(calls, move || pool.update(|m| m.busy.inc()));
    }),
    ("Look up two labels, and `inc`", 153, |segment, calls| {
        let http = segment.register::<Http>().unwrap();
        repeat(calls, move || http.update(request("/cart"), |m| m.requests.inc()));
    }),
    ("A label that is an enum, and `inc`", 40, |segment, calls| {
        let logins = segment.register::<Logins>().unwrap();
        repeat(calls, move || logins.update(Login { failed: black_box(true) }, |m| m.count.inc()));
    }),
    ("Two labels, past the series limit", 1200, |segment, calls| {
        let http = segment.register::<Http>().unwrap();
        http.update(request("/"), |m| m.requests.inc());
        repeat(calls, move || http.update(request("/cart"), |m| m.requests.inc()));
    }),
    ("`inc`, held handle, kind defined at run time", 175, |segment, calls| {
        let definition = Definition::new("jobs").field(Field::counter("done"));
        let jobs = segment.register_definition(definition).unwrap().series(&[] as &[&str]);
        repeat(calls, move || jobs.update(|m| m.add(0, 1)));
    }),
    ("Enter and leave a wait", 49, |segment, calls| {
        let query = segment.wait_event("db:query").unwrap();
        repeat(calls, move || drop((query.enter(), black_box(()))));
    }),
    ("Begin and end a 64-byte activity", 280, |segment, calls| {
        let text = "x".repeat(64);
        repeat(calls, move || drop((segment.activity(&text), black_box(()))));
    }),
];

fn request(route: &str) -> Request<'_> {
    Request { method: black_box("GET"), route: black_box(route) }
}

/// Through a pointer, so that no part of a call is moved out of the loop.
fn repeat(calls: u64, call: impl Fn()) {
    let call: &dyn Fn() = black_box(&call);
    (0..calls).for_each(|_| call());
}

/// The instructions of a whole run of this program.
fn count(case: usize, calls: u64) -> u64 {
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
        .arg(env::current_exe().unwrap())
        .args([case.to_string(), calls.to_string()])
        .output()
        .expect("install valgrind");
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{report}");
    let collected = report.lines().find_map(|line| line.split_once("Collected : "));
    collected.expect("callgrind's total").1.parse().unwrap()
}

fn main() -> ExitCode {
    if let [_, case, calls] = &Vec::from_iter(env::args())[..] {
        CASES[case.parse::<usize>().unwrap()].2(
            &Segment::unnamed().unwrap(),
            calls.parse().unwrap(),
        );
        return ExitCode::SUCCESS;
    }
    const CALLS: u64 = 100_000;
    let mut status = ExitCode::SUCCESS;
    println!("| Work | Instructions |\n|---|---|");
    for (case, &(work, limit, _)) in CASES.iter().enumerate() {
        // Setting up is the same in both runs.
        let each = (count(case, 2 * CALLS) - count(case, CALLS) + CALLS / 2) / CALLS;
        println!("| {work} | {each} |");
        if cfg!(target_arch = "x86_64") && each > limit {
            eprintln!("that is more than its limit of {limit}");
            status = ExitCode::FAILURE;
        }
    }
    status
}
