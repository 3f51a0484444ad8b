//! What `shmstat record` costs beside 50 busy workers, and how long it takes to read a day.
//!
//! A minute is recorded. The day is that minute again and again.

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;
use shmstat::{Definition, Field, Segment};
use shmstat_benches::{duration, median};
use shmstat_test_support::fork;

const WORKERS: u64 = 50;
const ROUTES: u64 = 20;
const STATEMENTS: u64 = 60;
const MINUTE: Duration = Duration::from_secs(60);

/// Requests of 5 to 80 ms, with the kinds that an instrumented Python server has.
fn work(segment: &Segment, seed: u64) {
    let kind = |name, fields: Vec<Field>| {
        let definition =
            fields.into_iter().fold(Definition::new(name).label("of"), Definition::field);
        segment.register_definition(definition).unwrap()
    };
    let requests = kind("requests", vec![Field::counter("total").float()]);
    let fixed = kind("fixed", vec![Field::histogram("observed", shmstat::DEFAULT_BUCKETS)]);
    let native = kind("native", vec![Field::exponential("observed")]);
    let statements =
        kind("statements", vec![Field::counter("calls"), Field::counter("seconds").float()]);
    let waits = ["db:select", "db:update", "cache:get", "http:pay"]
        .map(|name| segment.wait_event(name).unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        let (began, route) = (Instant::now(), format!("/shop/section-{}/", random.u64(..ROUTES)));
        let _request = segment.activity(&format!("GET {route}{}", random.u32(..)));
        segment.set_route(&(route.clone() + "<id>"));
        let waiting = waits.get(random.usize(..5)).map(|wait| wait.enter());
        sleep(Duration::from_millis(random.u64(5..80)));
        drop(waiting);
        let seconds = began.elapsed().as_secs_f64();
        requests.update(&[&route], |m| m.add(0, 1.0));
        [&fixed, &native]
            .into_iter()
            .for_each(|kind| kind.update(&[&route], |m| m.observe(0, seconds)));
        statements.update(&[&random.u64(..STATEMENTS).to_string()], |m| {
            m.add(0, 1);
            m.add(1, seconds);
        });
    }
}

fn main() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let on_disk = tempfile::tempdir().unwrap();
    let (name, file) = (folder.path().join("shop"), on_disk.path().join("shop.db"));
    let command = std::env::current_exe().unwrap().with_file_name("shmstat");
    let segment = Segment::open_or_create(&name).unwrap();
    let workers = Vec::from_iter((0..WORKERS).map(|seed| fork(|_| work(&segment, seed))));
    sleep(Duration::from_secs(3));

    let mut recorder = Command::new(&command)
        .arg("record")
        .args([&name, &file])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let pid = Pid::from_raw(recorder.id() as i32);
    sleep(MINUTE);
    let cpu = Duration::from(clock_getcpuclockid(pid).unwrap().now().unwrap());
    kill(pid, Signal::SIGTERM).unwrap();
    assert!(recorder.wait().unwrap().success());
    drop(workers);

    println!("| Work | Figure |\n|---|---|");
    println!(
        "| Record {WORKERS} busy workers | {:.2}% of a core |",
        100.0 * cpu.div_duration_f64(MINUTE)
    );
    repeat_for_a_day(&file);
    println!("| A day of that | {:.0} MB |", file.metadata().unwrap().len() as f64 / 1e6);
    let page = on_disk.path().join("report.html");
    for arguments in [
        &["profile", "--by", "route,wait"][..],
        &["stats"],
        &["diff"],
        &["ps", "--exited"],
        &["history", "--last", "24h"],
        &["report", "-o", page.to_str().unwrap()],
    ] {
        let time = |_| {
            let (began, mut reader) = (Instant::now(), Command::new(&command));
            let output =
                reader.arg(arguments[0]).arg(&file).args(&arguments[1..]).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            began.elapsed().as_nanos() as f64
        };
        println!("| `{}` over that day | {} |", arguments[0], duration(median((0..3).map(time))));
    }
}

/// In the order of time, as the recorder would have filled the pages.
fn repeat_for_a_day(file: &Path) {
    let database = rusqlite::Connection::open(file).unwrap();
    let copies = |table: &str, times: &str, rest: &str, count: u32, step: u32| {
        format!(
            "CREATE TEMP TABLE minute AS SELECT * FROM {table} WHERE end <= (SELECT min(start) FROM samples) + 60000;
             WITH RECURSIVE later(shift) AS (SELECT {step} UNION ALL SELECT shift + {step} FROM later LIMIT {count})
             INSERT INTO {table} SELECT {times} end + shift AS at, {rest} FROM later, minute ORDER BY at;
             DROP TABLE minute;"
        )
    };
    let frames = ["samples", "changes"]
        .map(|table| copies(table, "start + shift,", "coarse, data", 1439, 60_000));
    database
        .execute_batch(&(frames.concat() + &copies("totals", "", "data", 23, 3_600_000)))
        .unwrap();
}
