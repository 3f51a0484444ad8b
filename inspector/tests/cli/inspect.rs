//! `ls`, `ps`, `stats`, `info`, `check` and `completions`.

use serde_json::json;
use shmstat::{Combine, Definition, Field, Segment};
use shmstat_test_support::{Child, fork, in_child, linger};

use crate::support::*;

/// A worker that is in the middle of `activity`.
fn busy(segment: &Segment, activity: &str) -> Child {
    let mut worker = fork(|parent| {
        segment.set_role("worker").unwrap();
        segment.state("active").unwrap().set();
        segment.set_attribute("client", "10.0.0.7");
        let _request = segment.activity(activity);
        let _outer = segment.wait_event("db:query").unwrap().enter();
        let _inner = segment.wait_event("net:read").unwrap().enter();
        let job = segment.progress("export", 0);
        job.set("rows", 30, 120);
        parent.pause();
    });
    worker.await_pause();
    worker
}

/// One worker that was killed after three requests, and one that lives after two.
fn traffic(segment: &Segment) -> Child {
    linger(|| {
        request(segment, "/cart", 200, 0.0625);
        request(segment, "/cart", 500, 4.0);
        request(segment, "/", 200, 0.0625);
        jobs(segment, u64::MAX - 1);
    })
    .kill();
    linger(|| {
        segment.set_role("worker").unwrap();
        request(segment, "/cart", 200, 0.5);
        request(segment, "/cart", 500, 0.25);
    })
}

#[test]
fn ls_lists_sound_and_damaged_segments() {
    let (sound, cut) = (Name::new(), Name::new());
    let _segment = Segment::create(&sound.0).unwrap();
    drop(Segment::create(&cut.0).unwrap());
    let file = std::fs::File::options().write(true).open(format!("/dev/shm/{}", cut.0));
    file.unwrap().set_len(4096).unwrap();

    let table = run(&["ls"]);
    assert_row(&table, &format!("{} 1 ", sound.0));
    assert_row(&table, &format!("{:?}: it is truncated", cut.0));
    let listed = json(&["ls"]);
    let found = listed.as_array().unwrap().iter().find(|row| row["name"] == *sound.0);
    assert_eq!(found.unwrap()["processes"], 1);
}

#[test]
fn ps_shows_a_worker_and_then_what_it_was_doing_when_it_was_killed() {
    let place = Place::new();
    let segment = place.open();
    let worker = busy(&segment, "GET /cart");
    let pid = worker.pid();
    let rest = "db:query>net:read 10.0.0.7 export:rows 30/120 25% GET /cart";
    let check = |row: &serde_json::Value| {
        let found = ["pid", "role", "state", "activity", "wait"].map(|key| &row[key]);
        assert_eq!(json!(found), json!([pid, "worker", "active", "GET /cart", "net:read"]));
    };
    assert_row(&run(&["ps", &place.segment]), rest);
    check(&json(&["ps", &place.segment])[1]);

    worker.kill();
    assert_eq!(json(&["ps", &place.segment]).as_array().unwrap().len(), 1);
    let exited = run(&["ps", &place.segment, "--exited"]);
    assert_row(&exited, &format!("{pid} worker unexplained - active {rest}"));
    let departure = &json(&["ps", &place.segment, "--exited"])[0];
    check(departure);
    assert_eq!(departure["orderly"], false);
}

#[test]
fn stats_gives_exact_totals_in_human_units() {
    let place = Place::new();
    let _worker = traffic(&place.open());
    let expected = [
        "http: HTTP traffic.",
        "ROUTE STATUS REQUESTS LATENCY.COUNT MEAN P50 P99 OPEN FASTEST SLOWEST",
        "/ 200 1 1 62.5ms <100ms <100ms - 62.5ms 62.5ms",
        "/cart 200 2 2 281ms <100ms <1s 1 62.5ms 500ms",
        "/cart 500 2 2 2.12s <1s >1s 1 250ms 4s",
        "",
        "jobs",
        "DONE",
        "18446744073709551614",
    ];
    assert_eq!(rows(&run(&["stats", &place.segment])), expected);
    assert_eq!(totals(&place.segment, "jobs.done"), json!([u64::MAX - 1]));
}

#[test]
fn globs_choose_kinds_and_fields_and_options_choose_series() {
    let place = Place::new();
    let _worker = traffic(&place.open());
    let stats = |args: &[&str]| rows(&run(&[&["stats", &place.segment], args].concat()));
    assert_eq!(stats(&["*s"]), ["jobs", "DONE", "18446744073709551614"]);
    assert_eq!(
        stats(&["h*.*est", "--label", "status=500"])[1..],
        ["ROUTE STATUS FASTEST SLOWEST", "/cart 500 250ms 4s"]
    );
    assert_eq!(
        stats(&["http.slowest", "--sort", "slowest", "--limit", "1"])[2..],
        ["/cart 500 4s"]
    );
    fails(&["stats", &place.segment, "htp"], &["nothing matches \"htp\"", "are http, jobs"]);
    fails(&["stats", &place.segment, "--by", "host"], &["no label \"host\"", "route, status"]);
    fails(&["stats", &place.segment, "--sort", "size"], &["no field \"size\"", "requests"]);
}

#[test]
fn per_process_splits_a_total_into_live_shares_and_the_exited() {
    let place = Place::new();
    let worker = traffic(&place.open());
    let args = ["stats", &place.segment, "http.requests", "--per-process", "--by", "route"];
    let share = format!("/cart {} worker 2", worker.pid());
    assert_eq!(rows(&run(&args))[4..], [&share, "/cart - (exited) 2", "/cart - (total) 4"]);
    let cart = &json(&args)["kinds"][0]["series"][1];
    assert_eq!(cart["shares"][0]["pid"], worker.pid());
    assert_eq!(cart["shares"][0]["values"], json!({"requests": 2}));
}

#[test]
fn by_merges_each_type_of_field_in_its_own_way() {
    let place = Place::new();
    let segment = place.open();
    let _worker = traffic(&segment);
    let by_route = run(&["stats", &place.segment, "http", "--by", "route"]);
    assert_row(&by_route, "/cart 4 4 1.2s <1s >1s 2 62.5ms 4s");

    let gauges = [("least", Combine::Min), ("most", Combine::Max), ("last", Combine::Latest)];
    let kind = Definition::new("disks").free_labels().series_limit(3);
    let kind =
        gauges.into_iter().fold(kind, |kind, (name, how)| kind.field(Field::gauge(name, how)));
    let disks = segment.register_definition(kind).unwrap();
    for (pool, disk, value) in [("a", "0", -5), ("a", "1", 7), ("b", "0", 1), ("b", "1", 9)] {
        let set = |update: &mut shmstat::Update| (0..3).for_each(|n| update.set(n, value as i64));
        disks.update(&["disk", disk, "pool", pool], set);
    }
    let by_pool = rows(&run(&["stats", &place.segment, "--by", "pool"]));
    assert_eq!(by_pool[1..], ["POOL LEAST MOST LAST", "a -5 7 -", "b 1 1 1", "(overflow) 9 9 9"]);
}

#[test]
fn info_shows_limits_use_and_shortages() {
    let place = Place::new();
    let segment = Segment::options().slots(8).max_size(4 << 20).create(&place.segment).unwrap();
    in_child(|| request(&segment, "/", 200, f64::NAN));
    let table = run(&["info", &place.segment]);
    for row in
        ["MiB", "Slots 2 of 8", "Exits 0 orderly, 1 unexplained", "values 3", "http 5 1 10000"]
    {
        assert_row(&table, row);
    }
    let info = json(&["info", &place.segment]);
    assert_eq!(
        (&info["segment"]["max_slots"], &info["shortages"]["values"]),
        (&json!(8), &json!(3))
    );
}

#[test]
fn check_accounts_for_every_byte() {
    let place = Place::new();
    let _worker = traffic(&place.open());
    assert!(run(&["check", &place.segment]).starts_with("No damage found."));
    let space = &json(&["check", &place.segment])["space"];
    let parts = space.as_object().unwrap().values().map(|bytes| bytes.as_u64().unwrap());
    assert_eq!(parts.sum::<u64>(), std::fs::metadata(&place.segment).unwrap().len());
}

#[test]
fn text_from_the_segment_cannot_act_on_the_terminal() {
    const HOSTILE: &str = "a\x1b]0;x\x07\r\n\u{9b}2J\u{202e}\x7fz";
    let place = Place::new();
    let (name, empty) = (&place.segment, place.path("empty.json"));
    let segment = place.open();
    run(&["save", name, &empty]);
    segment.set_role(HOSTILE).unwrap();
    segment.set_attribute(HOSTILE, HOSTILE);
    let kind = Definition::new("k\u{202e}").help(HOSTILE).label("l\u{202e}");
    let kind = segment.register_definition(kind.field(Field::counter("f\u{202e}"))).unwrap();
    kind.update_with_text(&[HOSTILE], HOSTILE, |update| update.add(0, 1u64));
    busy(&segment, HOSTILE).kill();
    let _worker = busy(&segment, HOSTILE);

    let commands: [&[&str]; 6] = [
        &["ps", name],
        &["ps", name, "--exited"],
        &["stats", name, "--per-process"],
        &["info", name],
        &["diff", &empty, name],
        &["stats", name, "missing"],
    ];
    for args in commands.into_iter().flat_map(|args| [args.to_vec(), [args, &["--json"]].concat()])
    {
        let output = Running::start(&args).wait();
        let shown = output.stdout + &output.stderr;
        assert!(shown.contains("202e"), "{args:?}: {shown:?}");
        assert!(
            shown.chars().all(|c| c == '\n' || c == 'µ' || matches!(c, ' '..='~')),
            "{shown:?}"
        );
    }
    assert_eq!(json(&["ps", name])[1]["activity"], HOSTILE);
}

#[test]
fn info_names_the_crates_whose_kinds_clash() {
    let place = Place::new();
    let segment = place.open();
    assert!(!run(&["info", &place.segment]).contains("CLASH"));
    let clashes = segment.register_definition(shmstat_reader::clashes::definition()).unwrap();
    ["mailer", "billing"].into_iter().for_each(|name| clashes.series(&["jobs", name]).set(0, 1));
    assert_row(&run(&["info", &place.segment]), "jobs billing, mailer their counts are mixed");
    assert_eq!(json(&["info", &place.segment])["clashes"], json!({"jobs": ["billing", "mailer"]}));
}

#[test]
fn completions_know_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = run(&["completions", shell]);
        assert!(script.contains("restore") && script.contains("per-process"), "{shell}");
    }
}
