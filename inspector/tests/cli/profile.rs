//! `profile`, `sample` and `history`.

use std::fs;
use std::mem::forget;

use nix::sys::signal::Signal;
use serde_json::{Value as Json, json as literal};
use shmstat::Segment;
use shmstat_test_support::{Child, eventually, linger};

use crate::support::{Place, Running, assert_row, fails, json, rows, run};

fn worker(segment: &Segment, role: &str, activity: &str, waits: &[&str]) -> Child {
    linger(|| {
        segment.set_role(role).unwrap();
        segment.state("active").unwrap().set();
        forget(segment.activity(activity));
        waits.iter().for_each(|wait| forget(segment.wait_event(wait).unwrap().enter()));
    })
}

/// Five slots: two in a lock inside a query, one in a query, one running, and this thread idle.
fn server(place: &Place) -> (Segment, [Child; 4]) {
    let segment = place.open();
    segment.set_thread_role("master").unwrap();
    segment.idle_state("listening").unwrap().set();
    let workers = [
        worker(&segment, "web", "GET /cart", &["db:query", "lock:row"]),
        worker(&segment, "web", "GET /cart", &["db:query", "lock:row"]),
        worker(&segment, "web", "GET /", &["db:query"]),
        worker(&segment, "cron", "report", &[]),
    ];
    (segment, workers)
}

fn briefly<'a>(place: &'a Place, more: &[&'a str]) -> Vec<&'a str> {
    [&["profile", &place.segment, "--for", "100ms", "--hz", "500"], more].concat()
}

/// Each row's `key`, and its share in per cent. Equal shares are in the order of their keys.
fn shares(profile: &Json, key: &str) -> Json {
    let rows = profile["rows"].as_array().unwrap().iter();
    let percent = |row: &Json| (row["share"].as_f64().unwrap() * 100.0).round() as i64;
    let mut rows = Vec::from_iter(rows.map(|row| (percent(row), row[key].clone())));
    assert!(rows.is_sorted_by_key(|row| -row.0), "{profile}");
    rows.sort_by_key(|(percent, key)| (-percent, key.to_string()));
    rows.into_iter().map(|(percent, key)| literal!([key, percent])).collect()
}

fn start_sampler(place: &Place, news: &str) -> Running {
    let sampler = Running::start(&["sample", &place.segment, "--history-interval", "20ms"]);
    await_news(&sampler, news);
    sampler
}

fn await_news(sampler: &Running, news: &str) {
    eventually(news, || sampler.stdout().lines().last()?.contains(news).then_some(()));
}

fn await_stored(segment: &Segment, wait: &str) {
    eventually("the wait is in the profile and the history", || {
        let profile = segment.reader().snapshot().unwrap().profile()?;
        let moment = segment.reader().history().unwrap().pop()?;
        moment.slots.iter().find(|slot| slot.waits.last().is_some_and(|last| last == wait))?;
        profile.rows.iter().find(|row| row.name() == wait).map(drop)
    });
}

#[test]
fn a_profile_shows_each_wait_largest_first_with_running_and_idle() {
    let place = Place::new();
    let _server = server(&place);
    let table = rows(&run(&briefly(&place, &[])));
    assert_eq!(table[0], "SHARE SECONDS SLOTS SAMPLES WAIT");
    assert!(table[1].starts_with("40.0%") && table[1].ends_with(" lock:row"), "{table:?}");
    assert_eq!(table[1].split(' ').nth(2), Some("2.00"));
    for name in ["db:query", "running", "listening (idle)"] {
        let is_its = |row: &String| row.starts_with("20.0%") && row.ends_with(name);
        assert!(table.iter().any(is_its), "{table:?}");
    }
    assert!(table[6].contains(" samples in ") && table[6].ends_with(" missed."), "{table:?}");
}

#[test]
fn it_groups_and_filters_by_role_process_class_and_activity() {
    let place = Place::new();
    let (_segment, workers) = server(&place);
    let pid = workers[3].pid();
    let cases: [(&[&str], _, _); 7] = [
        (&["--by", "role"], "role", literal!([["web", 60], ["cron", 20], ["master", 20]])),
        (&["--by", "class", "--role", "w*"], "class", literal!([["lock", 67], ["db", 33]])),
        (
            &["--by", "activity", "--class", "db"],
            "activity",
            literal!([["GET /cart", 67], ["GET /", 33]]),
        ),
        (
            &["--by", "stack", "--activity", "*cart"],
            "stack",
            literal!([[["db:query", "lock:row"], 100]]),
        ),
        (&["--by", "process", "--role", "cron"], "pid", literal!([[pid, 100]])),
        (&["--pid", &pid.to_string()], "wait", literal!([["running", 100]])),
        (&["--by", "state", "--busy"], "state", literal!([["active", 100]])),
    ];
    for (arguments, key, expected) in cases {
        assert_eq!(shares(&json(&briefly(&place, arguments)), key), expected, "{arguments:?}");
    }
    let nothing = Running::start(&briefly(&place, &["--role", "mail"])).wait();
    assert!(nothing.stderr.contains("passes the filter"), "{nothing:?}");
}

#[test]
fn folded_stacks_and_the_flame_graph_keep_a_servers_text_as_text() {
    let place = Place::new();
    let (segment, _workers) = server(&place);
    let _odd = worker(&segment, "<b>&", "a;b\n</text><script>", &["shard:read 12"]);
    let folded = run(&briefly(&place, &["--folded"]));
    let stacks = Vec::from_iter(folded.lines().map(|line| line.rsplit_once(' ').unwrap()));
    let count =
        |stack| stacks.iter().find(|line| line.0 == stack).unwrap().1.parse::<u32>().unwrap();
    let ones =
        ["web;db:query", "cron;running", "master;listening", "<b>&;shard:read_12"].map(count);
    assert_eq!(ones.map(|one| 2 * one), [count("web;db:query;lock:row"); 4]);
    assert_eq!(stacks.len(), 5);

    let file = place.path("flame.svg");
    assert_row(&run(&briefly(&place, &["--by", "activity", "--flamegraph", &file])), "GET /cart");
    let svg = fs::read_to_string(&file).unwrap();
    assert!(svg.contains("<title>lock:row (") && svg.contains("33.33%"), "{svg}");
    assert!(svg.contains(r"a,b\n&lt;/text&gt;&lt;script&gt;") && !svg.contains("<b>"), "{svg}");
}

#[test]
fn ctrl_c_prints_what_there_is() {
    let place = Place::new();
    let _server = server(&place);
    let profile = Running::start(&["profile", &place.segment, "--for", "1h", "--json"]);
    let status = format!("/proc/{}/status", profile.pid());
    eventually("it has slept between some ticks", || {
        let status = fs::read_to_string(&status).unwrap();
        let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let catches_sigint = u64::from_str_radix(field("SigCgt:")?, 16).ok()? & 2 != 0;
        (catches_sigint && field("voluntary_ctxt_switches:")?.parse::<u32>().ok()? > 50)
            .then_some(())
    });
    profile.signal(Signal::SIGINT);
    let profile: Json = serde_json::from_str(&profile.wait().success()).unwrap();
    assert_eq!(shares(&profile, "wait")[0], literal!(["lock:row", 40]));
}

#[test]
fn a_stored_profile_is_saved_compared_exported_and_reset() {
    let place = Place::new();
    let (segment, name) = (place.open(), place.segment.as_str());
    let [before, after] = ["before.json", "after.json"].map(|file| place.path(file));
    for (wait, file) in [("warm:up", &before), ("bench:mark", &after)] {
        let _worker = worker(&segment, "web", "", &[wait]);
        let sampler = start_sampler(&place, "Sampling");
        await_stored(&segment, wait);
        sampler.signal(Signal::SIGTERM);
        sampler.wait().success();
        run(&["save", name, file]);
    }
    let waits =
        |arguments: &[&str]| shares(&json(&[&["profile", "--busy"], arguments].concat()), "wait");
    assert_eq!(waits(&[&before]), literal!([["warm:up", 100]]));
    for interval in [[&*before, &*after], [&*after, &*before], [&*before, name]] {
        assert_eq!(waits(&interval), literal!([["bench:mark", 100]]));
    }
    assert_eq!(waits(&[name, "--stored"]), waits(&[&after]));
    assert!(run(&["diff", &before, &after, "shmstat_profile"]).contains("bench:mark"));
    let page = run(&["metrics", name]);
    let is_sample = |line: &str| line.starts_with("shmstat_profile_seconds_total{");
    assert!(
        page.lines().any(|line| is_sample(line) && line.contains(r#"wait="warm:up""#)),
        "{page}"
    );
    run(&["reset", name]);
    let empty = Running::start(&["profile", name, "--stored"]).wait();
    assert_eq!((empty.code, empty.stdout.as_str()), (Some(0), "0 samples.\n"));
}

#[test]
fn sample_waits_for_a_segment_stands_by_takes_over_and_follows_a_new_one() {
    let place = Place::new();
    let first = start_sampler(&place, "Waiting for segment");
    let _old = place.open();
    await_news(&first, "Sampling");
    let second = start_sampler(&place, "Standing by");
    drop(first);
    await_news(&second, "Sampling");
    let new = Segment::create_afresh(&place.segment).unwrap();
    let _worker = worker(&new, "web", "", &["db:query"]);
    await_stored(&new, "db:query");
}

#[test]
fn history_answers_after_the_server_and_the_sampler_have_been_killed() {
    let place = Place::new();
    let (segment, workers) = server(&place);
    let (name, pid) = (place.segment.as_str(), workers[2].pid());
    let sampler = start_sampler(&place, "Sampling");
    eventually("there are moments", || segment.reader().history().unwrap().get(2).map(drop));
    drop((sampler, workers, segment));

    let table = run(&["history", name, "--last", "2m"]);
    assert_eq!(rows(&table)[0], "TIME AGO BUSY IDLE WAITS");
    assert_row(&table, " 4 1 2 lock:row, 1 db:query, 1 running");
    assert_eq!(rows(&run(&["history", name, "--last", "1ns"])).len(), 2);
    assert_row(&run(&["history", name, "--role", "cron"]), " 4 1 1 running");

    let time = table.lines().last().unwrap().split(' ').next().unwrap();
    let slots = rows(&run(&["history", name, "--at", time]));
    assert_eq!(slots.len(), 5);
    assert!(slots[1].starts_with(time) && slots[1].ends_with("db:query>lock:row GET /cart"));
    let moments = json(&["history", name, "--pid", &pid.to_string()]);
    assert_eq!((&moments[0]["busy"], &moments[0]["kept"]), (&literal!(4), &literal!(4)));
    assert_eq!(moments[0]["slots"][0]["activity"], "GET /");
    let far = Running::start(&["history", name, "--at", "1h"]).wait();
    assert!(far.stderr.contains("the history has nothing of"), "{far:?}");
}

#[test]
fn mistakes_are_named_before_any_sampling() {
    let place = Place::new();
    let (_segment, name, file) = (place.open(), place.segment.as_str(), place.path("saved.json"));
    run(&["save", name, &file]);
    let nowhere = place.path("no/flame.svg");
    fails(
        &["profile", name, "--for", "1h", "--flamegraph", &nowhere],
        &["cannot write flame graph"],
    );
    fails(&["profile", name, "--for", "1h", "--flamegraph", name], &["that is a segment"]);
    fails(&["profile", &file], &["no sampler has kept a profile", "shmstat sample"]);
    fails(&["profile", &file, "--for", "1s"], &["is a snapshot file"]);
    fails(
        &["profile", name, "--stored", "--by", "activity"],
        &["keeps no processes or activities"],
    );
    fails(&["history", name], &["no sampler has kept a history"]);
    fails(&["sample", name, "--history", "30d"], &["more than 128 MiB"]);
}
