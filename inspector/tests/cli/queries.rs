//! `sql` and `report` on segments and snapshot files, and `top` on a real recording.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;
use shmstat::{Definition, Field, Segment};
use shmstat_test_support::{Child, eventually, linger};

use crate::support::*;
use crate::terminal::Terminal;

fn worker(segment: &Segment) -> Child {
    linger(|| {
        let query = segment.wait_event("db:select").unwrap();
        std::mem::forget((segment.activity("GET /orders/7\x1b[2J"), query.enter()));
        segment.set_route("/orders/{id}");
    })
}

/// Runs a sampler until it has kept a profile and a history.
fn sample(place: &Place) {
    let sampler = Running::start(&["sample", &place.segment]);
    let both =
        "SELECT (SELECT count(*) FROM samples) > 1 AND EXISTS (SELECT * FROM profile) AS both";
    eventually("it has sampled", || {
        (json(&["sql", &place.segment, both])[0]["both"] == 1).then_some(())
    });
    drop(sampler);
}

#[test]
fn a_segment_and_its_snapshot_file_give_the_same_answers_and_reports_of_what_each_has() {
    let place = Place::new();
    let (segment, saved) = (place.open(), &place.path("saved.json"));
    let latency = Field::histogram("observed", [0.1, 1.0]);
    let latency = Definition::new("http_latency_seconds").label("route").field(latency);
    let latency = segment.register_definition(latency).unwrap();
    (0..30).for_each(|route| latency.update(&[&format!("/{route}")], |m| m.observe(0, 0.5)));
    let (_worker, killed) = (worker(&segment), worker(&segment));
    let pid = killed.pid();
    killed.kill();
    sample(&place);
    run(&["save", &place.segment, saved]);
    for source in [&place.segment, saved] {
        let ask = |statement| json(&["sql", source, statement]);
        let busy = json!([{ "route": "/orders/{id}", "wait": "db:select" }]);
        assert_eq!(ask("SELECT route, wait FROM slots WHERE activity LIKE 'GET%'"), busy);
        assert_eq!(ask("SELECT route, wait FROM profile WHERE class = 'db'"), busy);
        assert_eq!(ask("SELECT pid FROM requests"), json!([{ "pid": pid }]));
        let totals = ask("SELECT sum(count) AS n, max(p99) AS p99 FROM totals");
        assert_eq!(totals, json!([{ "n": 30, "p99": 1.0 }]));
        let table = run(&["sql", source, "SELECT '007' AS t, NULL AS n, activity FROM requests"]);
        assert_eq!(rows(&table), ["T N ACTIVITY", "007 - GET /orders/7\\u{1b}[2J"]);

        let page = run(&["report", source, "-o", "-"]);
        for part in [
            "The busiest route was <code>/orders/{id}",
            "&lt;1s",
            "Only 20 of the 3",
            "(1 unexplained)",
        ] {
            assert!(page.contains(part), "no {part:?} in {page}");
        }
        let is_live = source != saved;
        assert_eq!(page.contains("Busy slots by wait, over time"), is_live);
        let over_time = "SELECT EXISTS (SELECT * FROM load) + EXISTS (SELECT * FROM usage) AS n";
        assert_eq!(ask(over_time)[0]["n"], 2 * u8::from(is_live));
        fails(&["report", source, "-o", "-", "--from", "1m"], &["are for a recording"]);
    }
}

#[test]
fn a_statement_can_only_read_and_each_mistake_is_named() {
    let place = Place::new();
    let (_segment, other) = (place.open(), place.path("other.db"));
    for (statement, error) in [
        (&*format!("ATTACH '{other}' AS other"), "only a SELECT"),
        (&*format!("VACUUM INTO '{other}'"), "only a SELECT"),
        ("PRAGMA table_list", "only a SELECT"),
        ("DELETE FROM slots RETURNING pid", "only a SELECT"),
        ("CREATE TEMP TABLE t (n)", "only a SELECT"),
        ("COMMIT", "only a SELECT"),
        ("/* nothing */", "is empty"),
        ("SELECT load_extension('none')", "not authorized"),
        ("SELECT 1; SELECT 2", "one statement"),
        (" ", "is empty"),
        ("SELECT ?", "no parameters"),
        ("SELEKT", "syntax error"),
        ("SELECT * FROM slot", "no such table: slot; the views are slots, departures"),
        ("SELECT size FROM slots", "no such column: size; `shmstat sql --help`"),
        ("SELECT 1 AS n, 2 AS n", "two columns are called \"n\""),
    ] {
        fails(&["sql", &place.segment, statement, "--json"], &[error]);
    }
    assert!(!fs::exists(other).unwrap());
    let odd =
        "SELECT value, CAST(x'ff' AS TEXT) AS t, x'ff' AS b, 1e999 AS f FROM json_each('[1]');";
    let expected = json!([{ "value": 1, "t": "\u{fffd}", "b": "ff", "f": "inf" }]);
    assert_eq!(json(&["sql", &place.segment, odd]), expected);
    assert!(run(&["sql", "--help"]).contains("route wait class role idle seconds slots"));
}

#[test]
fn a_report_is_private_and_replaces_no_source_and_a_recording_can_be_played() {
    let place = Place::new();
    let _worker = worker(&place.open());
    let [page, saved, recording, link] =
        ["page.html", "saved", "night", "link"].map(|it| place.path(it));
    let recorder = Running::start(&["record", &place.segment, &recording]);
    fs::write(&page, "an older report").unwrap();
    assert_eq!(run(&["report", &place.segment, "-o", &page]), "");
    assert_eq!(fs::metadata(&page).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fs::read_to_string(&page).unwrap().contains("No sampler has kept a history"));

    run(&["save", &place.segment, &saved]);
    symlink(&place.segment, &link).unwrap();
    eventually("three seconds are recorded", || {
        let answer = Running::start(&["sql", &recording, "SELECT time FROM samples"]).wait();
        (answer.stdout.lines().count() > 3).then_some(())
    });
    for (file, what) in [
        (&place.segment, "a segment"),
        (&link, "a segment"),
        (&saved, "a JSON file"),
        (&recording, "a recording"),
        (&format!("{recording}-wal"), "a recording"),
        (&place.path(""), "not a plain file"),
        (&place.path("missing/page.html"), "No such file"),
    ] {
        fails(&["report", &place.segment, "-o", file], &["cannot write report", what]);
    }
    drop(recorder);

    let mut top = Terminal::start(&["top", &recording], &[]);
    top.shows(&["REPLAY", "step 1s"]).shows(&["db:select /orders/{id} GET /orders/7"]);
    let end = top.lines().remove(0);
    top.press("{").until("an earlier time", |top| top.lines()[0] != end);
    top.press("p").until("it has played to the end", |top| top.lines()[0] == end);
    top.press("q");
    top.finish();

    let mut live = Terminal::start(&["top", &place.segment, "--interval", "100ms"], &[]);
    live.shows(&["db:select /orders/{id} GET /orders/7"]).press("3g").shows(&["/orders/{id} 1.00"]);
    live.press("q");
    live.finish();
}
