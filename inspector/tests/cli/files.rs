//! `save`, `restore` and `diff`, and snapshot files in place of segments.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value as Json, json};
use shmstat::{Definition, Field, Segment, Snapshot};
use shmstat_test_support::{Signal, eventually, linger};

use crate::support::*;

fn saved_jobs(file: &str) -> Option<u64> {
    Snapshot::load(file).ok()?.kind("jobs")?.series.first()?.total[0].as_u64()
}

#[test]
fn ps_stats_and_info_read_a_file_of_version_1() {
    assert_row(&run(&["ps", VERSION_1]), "4101 worker 1m29s active 2s db:query>net:read 10.0.0.7");
    assert_row(
        &run(&["ps", VERSION_1, "--exited"]),
        "unexplained 1s active (db:query) GET /report",
    );
    assert_row(&run(&["stats", VERSION_1]), "/cart 200 10 20KiB 10 150ms <100ms <1s 2 750ms");
    assert_row(&run(&["stats", VERSION_1]), "18446744073709551615 inf");
    assert_row(&run(&["info", VERSION_1]), "Exits 7 orderly, 1 unexplained");
    assert_eq!(run(&["check", VERSION_1]), "No damage found.\n");
}

#[test]
fn a_saved_file_shows_what_its_segment_does_by_any_route() {
    let place = Place::new();
    let (segment, file) = (place.open(), place.path("saved"));
    request(&segment, "/", 200, 0.1 + 0.2);
    jobs(&segment, u64::MAX);
    run(&["save", &place.segment, &file, "--per-process"]);
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);

    let expected = run(&["stats", &place.segment, "--per-process"]);
    for source in [&file, "saved", "-", "/dev/stdin"] {
        let stats = Running::spawn(command(&["stats", source, "--per-process"]), |command| {
            command.current_dir(place.path("")).stdin(File::open(&file).unwrap());
        });
        assert_eq!(stats.wait().success(), expected, "{source}");
    }
}

#[test]
fn save_replaces_no_segment_and_no_device() {
    let place = Place::new();
    let name = &place.segment;
    jobs(&place.open(), 5);
    fails(&["save", name, name], &["that is a segment"]);
    fails(&["save", name, &place.path("")], &["not a regular file"]);
    fails(&["save", name, &place.path("no/file")], &["No such file", "check the path"]);
    assert_eq!(totals(name, "jobs.done"), json!([5]));
}

#[test]
fn restore_carries_totals_and_reset_times_on_and_cannot_count_twice() {
    let place = Place::new();
    let (name, file) = (&place.segment, &place.path("saved.json"));
    let segment = Segment::options().slots(77).max_size(1 << 20).create(name).unwrap();
    let cache = Definition::new("cache").field(Field::counter("hits")).transient();
    let _cache = segment.register_definition(cache).unwrap();
    request(&segment, "/", 200, 0.5);
    run(&["reset", name, "http"]);
    request(&segment, "/", 200, 0.5);
    jobs(&segment, 7);
    run(&["save", name, file]);
    fails(&["restore", name, file], &["exists already", "count twice", "shmstat rm"]);
    run(&["rm", "--force", name]);

    assert!(run(&["restore", name, file, "--mode", "640"]).starts_with("Restored 2 kinds"));
    assert!(run(&["restore", name, file, "--if-needed"]).contains("nothing to restore"));
    jobs(&place.open(), 1);
    assert_eq!(totals(name, "jobs.done"), json!([8]));
    assert_eq!(totals(name, "http.requests"), json!([1]));
    let reset_at = |source| json(&["stats", source, "http"])["kinds"][0]["reset_at"].clone();
    assert!(reset_at(file).is_string() && reset_at(name) == reset_at(file));
    for limit in ["max_slots", "max_size"] {
        let [restored, saved] = [name, file].map(|source| json(&["info", source]));
        assert_eq!(restored["segment"][limit], saved["segment"][limit]);
    }
    assert_eq!(fs::metadata(name).unwrap().mode() & 0o777, 0o640);
    assert_row(&run(&["diff", file, name, "jobs"]), "done 7 8 +1 ");

    run(&["rm", "--force", name]);
    run(&["restore", name, file, "--max-size", "64M"]);
    let max_size = json(&["info", name])["segment"]["max_size"].as_u64().unwrap();
    assert_eq!(max_size.div_ceil(1 << 20), 64);
}

#[test]
fn json_says_what_was_saved_and_whether_anything_was_restored() {
    let place = Place::new();
    let (name, file) = (&place.segment, &place.path("saved.json"));
    let restore = || json(&["restore", name, file, "--if-needed"]);
    assert_eq!(restore(), json!({"restored": false, "reason": "no_file"}));
    jobs(&place.open(), 1);
    let saved = json(&["save", name, file]);
    let taken_at = &json(&["info", file])["taken_at"];
    assert_eq!(saved, json!({"file": file, "taken_at": taken_at, "kinds": ["jobs"]}));
    assert_eq!(json(&["save", name, "-"])["format"], "shmstat-snapshot");
    assert_eq!(restore(), json!({"restored": false, "reason": "exists"}));

    let old = fs::metadata(name).unwrap();
    run(&["rm", "--force", name]);
    let expected = json!({
        "restored": true, "taken_at": taken_at, "kinds": ["jobs"],
        "owner": old.uid(), "group": old.gid(), "mode": 0o600, "not_kept": [],
    });
    assert_eq!(restore(), expected);
}

#[test]
fn an_emptied_segment_does_not_stop_a_restore() {
    let place = Place::new();
    File::create(&place.segment).unwrap();
    run(&["restore", &place.segment, VERSION_1, "--if-needed"]);
    assert_eq!(totals(&place.segment, "jobs.done"), totals(VERSION_1, "jobs.done"));
}

#[test]
fn restore_names_a_kind_that_the_save_left_out() {
    let place = Place::new();
    let file = &place.path("saved.json");
    let mut saved: Json = serde_json::from_slice(&fs::read(VERSION_1).unwrap()).unwrap();
    saved["skipped"] = json!([{"name": "queries", "too_new": true}]);
    fs::write(file, saved.to_string()).unwrap();
    let output = Running::start(&["restore", &place.segment, file]).wait();
    assert_eq!(output.code, Some(0));
    assert!(output.stderr.contains("kind \"queries\" starts from zero"), "{output:?}");
}

#[test]
fn a_bad_file_is_refused_with_its_cause_and_nothing_changes() {
    let place = Place::new();
    let (name, file) = (&place.segment, &place.path("saved.json"));
    fails(&["restore", name, file], &["saved.json", "No such file"]);
    run(&["restore", name, file, "--if-needed"]);
    let good = fs::read_to_string(VERSION_1).unwrap();
    let cases = [
        (String::new(), "empty or cut off; use another copy"),
        (good[..good.len() / 2].into(), "cut off; use another copy"),
        (good.replace("\"version\":1", "\"version\":3"), "version 3, and this shmstat reads"),
        (good.replace("20480", "20481"), "kind \"http\": its checksum does not match"),
        ("{\"name\": \"shop\"}".into(), "not a shmstat snapshot"),
    ];
    for (text, cause) in cases {
        fs::write(file, &text).unwrap();
        fails(&["stats", file], &[cause]);
        fails(&["restore", name, file, "--if-needed"], &[cause]);
        assert_eq!(fs::read_to_string(file).unwrap(), text);
    }
    assert!(!Path::new(name).exists());
}

#[test]
fn a_pretty_printed_reordered_file_with_crlf_restores() {
    let place = Place::new();
    let file = &place.path("edited.json");
    let mut saved: Json = serde_json::from_slice(&fs::read(VERSION_1).unwrap()).unwrap();
    saved["kinds"][0]["series"].as_array_mut().unwrap().reverse();
    saved["kinds"].as_array_mut().unwrap().reverse();
    fs::write(file, format!("\u{feff}{saved:#}\n").replace('\n', "\r\n")).unwrap();
    run(&["restore", &place.segment, file]);
    for field in ["http.requests", "http.latency", "http.slowest", "jobs.done", "jobs.lag"] {
        assert_eq!(totals(&place.segment, field), totals(VERSION_1, field));
    }
}

#[test]
fn diff_gives_changes_and_rates_and_names_what_lies_between() {
    let place = Place::new();
    let (name, before) = (&place.segment, &place.path("before.json"));
    let segment = place.open();
    let done = |diff: &Json| diff["kinds"][0]["series"][0]["fields"]["done"].clone();
    let change = || {
        let done = done(&json(&["diff", before, name, "jobs"]));
        json!([done["change"], done["interruption"]])
    };
    jobs(&segment, 10);
    request(&segment, "/", 200, 0.5);
    run(&["save", name, before]);
    assert_row(&run(&["diff", before, name]), "No changes.");

    linger(|| jobs(&segment, 5)).kill();
    let diff = json(&["diff", name, before, "jobs"]);
    assert_eq!(done(&diff)["rate"], 5.0 / diff["seconds"].as_f64().unwrap());
    assert_eq!(change(), json!([5, null]));

    run(&["reset", name, "jobs"]);
    jobs(&segment, 20);
    assert_eq!(change(), json!([20, "reset"]));
    assert_row(&run(&["diff", before, name]), "reset: a reset lies between");

    request(&segment, "/other", 200, 0.5);
    run(&["remove", name, "http", "-l", "route=/"]);
    assert_eq!(
        json(&["diff", before, name, "http"])["kinds"][0]["removed_series"],
        json!([{"labels": {"route": "/", "status": "200"}, "overflow": false}])
    );

    run(&["remove", name, "*"]);
    jobs(&segment, 30);
    assert_eq!(change(), json!([30, "recreated"]));
    assert_row(&run(&["diff", before, name]), "http: removed");

    jobs(&Segment::create_afresh(name).unwrap(), 40);
    assert_eq!(change(), json!([40, "new_segment"]));
    assert_row(&run(&["diff", before, name]), "is of a new segment");
}

#[test]
fn diff_blames_no_reset_that_came_before_both_snapshots() {
    let place = Place::new();
    let (name, before) = (&place.segment, &place.path("before.json"));
    let segment = place.open();
    request(&segment, "/old", 200, 0.5);
    run(&["reset", name]);
    run(&["reset", name, "--extremes"]);
    run(&["save", name, before]);
    request(&segment, "/old", 200, 0.5);
    request(&segment, "/new", 200, 0.5);
    let table = run(&["diff", before, name]);
    assert_row(&table, "route=/new,status=200 requests - 1 +1 ");
    assert!(!table.contains("reset"), "{table}");
}

#[test]
fn diff_says_when_a_redeploy_has_changed_a_field() {
    let place = Place::new();
    let (segment, before) = (place.open(), &place.path("before.json"));
    let deploy = |bound: f64| {
        let kind = Definition::new("db").field(Field::counter("calls"));
        let kind = segment.register_definition(kind.field(Field::histogram("time", [bound])));
        kind.inspect(|db| db.update(&[], |m| (m.add(0, 1u64), m.observe(1, 0.5)).0)).unwrap()
    };
    let _old = deploy(1.0);
    run(&["save", &place.segment, before]);
    let _new = deploy(2.0);
    let fields = &json(&["diff", before, &place.segment])["kinds"][0]["series"][0]["fields"];
    assert_eq!(
        json!([fields["calls"]["change"], fields["calls"]["interruption"]]),
        json!([1, null])
    );
    assert_eq!(fields["time"]["interruption"], "redefined");
}

#[test]
fn save_every_waits_for_its_segment_follows_a_restored_one_and_spares_good_totals() {
    let place = Place::new();
    let (name, file) = (&place.segment, &place.path("saved.json"));
    let saver = Running::start(&["save", name, file, "--every", "5ms"]);
    let complaints = |n| {
        eventually("it waits", || {
            (saver.stderr().matches("no such segment").count() == n).then_some(())
        })
    };
    let saves = |n| eventually("it saves", || (saved_jobs(file) == Some(n)).then_some(()));
    complaints(1);
    let segment = place.open();
    jobs(&segment, 1);
    saves(1);

    // As when systemd's RemoveIPC deletes the file under a running server.
    Segment::unlink(name).unwrap();
    jobs(&segment, 1);
    saves(2);
    drop(segment);
    complaints(2);

    run(&["restore", name, file]);
    jobs(&place.open(), 1);
    saves(3);

    Segment::create_afresh(name).unwrap();
    let output = saver.wait();
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains("the totals of another segment"), "{output:?}");
    fails(&["save", name, file, "--checkpoint"], &["another segment", "move it away"]);
    assert_eq!(saved_jobs(file), Some(3));
}

#[test]
fn save_every_saves_once_more_on_sigterm() {
    let place = Place::new();
    let (segment, file) = (place.open(), &place.path("saved.json"));
    jobs(&segment, 1);
    let saver = Running::start(&["save", &place.segment, file, "--every", "1h", "--json"]);
    eventually("it says that it has saved", || saver.stdout().ends_with('\n').then_some(()));
    assert_eq!(saved_jobs(file), Some(1));
    jobs(&segment, 1);
    saver.signal(Signal::SIGTERM);
    assert_eq!(saver.wait().success().lines().count(), 2);
    assert_eq!(saved_jobs(file), Some(2));
}
