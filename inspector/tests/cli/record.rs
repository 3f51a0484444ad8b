//! `record`, and the commands that read what it writes.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde_json::{Value as Json, json};
use shmstat::Segment;
use shmstat_test_support::{Child, Signal, eventually, linger};

use crate::support::{Place, Running, assert_row, fails, jobs};

/// A worker in two requests, of which one waits.
fn worker(segment: &Segment) -> Child {
    linger(|| {
        segment.set_role("worker").unwrap();
        let (task, query) = (segment.task_slot(), segment.wait_event("db:select").unwrap());
        std::mem::forget((
            task.activity("GET /orders/7"),
            task.wait(&query),
            segment.activity("GET /\x1b[2J"),
        ));
        task.set_route("/orders/{id}");
    })
}

/// Standard error may tell of gaps.
#[track_caller]
fn run(args: &[&str]) -> String {
    let output = Running::start(args).wait();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    output.stdout
}

#[track_caller]
fn json(args: &[&str]) -> Json {
    serde_json::from_str(&run(args)).unwrap()
}

#[track_caller]
fn jobs_done(file: &str) -> Json {
    json(&["stats", file, "jobs", "--json"])["kinds"][0]["series"][0]["total"]["done"].clone()
}

/// Waits until `file` has more moments than it has now.
fn await_look(file: &str) {
    let moments = || {
        let output = Running::start(&["history", file, "--json"]).wait();
        serde_json::from_str::<Vec<Json>>(&output.stdout).map_or(0, |moments| moments.len())
    };
    // One may have been under way.
    let wanted = moments() + 2;
    eventually("the recorder looks", || (moments() >= wanted).then_some(()));
}

#[test]
fn a_recording_alone_tells_of_a_server_that_crashed_and_restarted_and_of_a_killed_recorder() {
    let place = Place::new();
    let file = &place.path("night.db");
    let record = || Running::start(&["record", &place.segment, file]);
    let recorder = record();
    eventually("it has begun", || recorder.stdout().contains("Recording").then_some(()));
    record().wait().failure(&["another recorder is writing to it"]);

    let segment = place.open();
    jobs(&segment, 1);
    let crashing = worker(&segment);
    await_look(file);
    let pid = crashing.pid();
    crashing.kill();
    segment.record_exit(pid, ExitStatus::from_raw(11));
    jobs(&segment, 10);
    Segment::unlink(&place.segment).unwrap();
    let segment = place.open();
    jobs(&segment, 100);
    await_look(file);

    recorder.signal(Signal::SIGKILL);
    recorder.wait();
    assert_eq!(jobs_done(file), 111);
    std::thread::sleep(std::time::Duration::from_secs(3));
    let (recorder, unexplained) = (record(), worker(&segment));
    await_look(file);
    jobs(&segment, 1000);
    unexplained.kill();
    recorder.signal(Signal::SIGTERM);
    recorder.wait().success();
    Segment::unlink(&place.segment).unwrap();

    assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!fs::exists(format!("{file}-wal")).unwrap());
    assert_eq!(jobs_done(file), 1111);
    assert_eq!(
        json(&["diff", file, "jobs", "--json"])["kinds"][0]["series"][0]["fields"]["done"]["change"],
        1111
    );
    let rows = &json(&["profile", file, "--by", "route,wait", "--route", "/o*", "--json"])["rows"];
    assert_eq!(
        (&rows[0]["route"], &rows[0]["wait"], &rows[1]),
        (&json!("/orders/{id}"), &json!("db:select"), &Json::Null)
    );

    let gone = json(&["ps", file, "--exited", "--json"]);
    let facts = |at: usize| {
        json!([
            gone[at]["cause"],
            gone[at]["signal"],
            gone[at]["requests"].as_array().unwrap().len()
        ])
    };
    assert_eq!([facts(0), facts(1)], [json!(["unknown", null, 2]), json!(["signal", 11, 2])]);
    assert!(
        (0..2)
            .all(|at| gone[at]["rss_bytes"].as_u64() > Some(0) && gone[at]["age_seconds"].is_f64())
    );
    let crashed_at = gone[1]["left_at"].as_str().unwrap();
    let table = run(&["ps", file, "--exited", "--to", gone[0]["started_at"].as_str().unwrap()]);
    assert_eq!(table.lines().count(), 3, "{table}");
    assert!(table.contains("signal:SIGSEGV") && table.contains(r"GET /\u{1b}[2J"), "{table}");

    assert!(run(&["history", file]).contains("(nothing was recorded for "));
    let early = run(&["history", file, "--to", crashed_at, "--slots"]);
    assert!(early.contains("/orders/{id}") && early.contains("GET /orders/7"), "{early}");
    assert!(Running::start(&["stats", file]).wait().stderr.contains("with gaps of"));
    assert_eq!(run(&["check", file]), "No damage found.\n");
}

#[test]
fn other_files_are_left_as_they_are_and_mistakes_are_named() {
    let place = Place::new();
    let (segment, file) = (&place.segment, &stored(&place));
    place.open();
    let [notes, foreign] = ["notes.txt", "app.db"].map(|name| place.path(name));
    fs::write(&notes, "dear diary").unwrap();
    rusqlite::Connection::open(&foreign)
        .unwrap()
        .execute_batch("CREATE TABLE users (name)")
        .unwrap();
    for (path, cause) in [
        (&notes, "some other sort of file"),
        (segment, "some other sort of file"),
        (&foreign, "some other SQLite database"),
        (file, "a recording of segment"),
    ] {
        let before = fs::read(path).unwrap();
        fails(&["record", segment, path], &[cause]);
        assert!(fs::read(path).unwrap() == before, "{path} has changed");
    }
    fails(&["stats", &foreign], &["some other SQLite database"]);
    fails(
        &["stats", file, "--from", "2040-01-01"],
        &["nothing was kept of that time; there is 20"],
    );
    fails(&["stats", file, "--from", "1h", "--to", "2h"], &["is not before --to"]);
    fails(&["stats", segment, "--from", "1h"], &["are for a recording"]);
    fails(&["ps", file], &["add --exited"]);
    fails(&["reset", file], &["is a recording"]);
    fails(&["metrics", file], &["is a recording"]);
    fails(&["save", segment, file], &["recording"]);
    rusqlite::Connection::open(file).unwrap().pragma_update(None, "user_version", 99).unwrap();
    fails(&["stats", file], &["version 99; upgrade shmstat"]);
}

/// A recording of the demo, in the first version of the format. It is never made anew.
fn stored(place: &Place) -> String {
    let (file, mut bytes) = (place.path("version-1.db"), Vec::new());
    let packed = include_bytes!("version-1.recording.gz");
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn a_stored_recording_opens_whole() {
    let place = Place::new();
    let file = &stored(&place);
    assert_eq!(run(&["check", file]), "No damage found.\n");
    assert_row(
        &run(&["stats", file]),
        "/sleep 200 282 1.93KiB 282 40.5ms 27.4ms 65.2ms 282 40.5ms <50ms",
    );
    assert_row(
        &run(&["profile", file, "--by", "role,wait"]),
        "41.7% 10.00 2.50 10 worker demo:sleep",
    );
    assert_row(&run(&["ps", file, "--exited"]), "13672 worker 1.06s 12.5MiB unexplained");
    assert_eq!(json(&["history", file, "--json"])[3]["busy"], 4);
    assert_row(&run(&["history", file]), "3 3 3 demo:sleep");
    assert_row(&run(&["history", file, "--activity", "*"]), "1 5 1 demo:sleep");
}
