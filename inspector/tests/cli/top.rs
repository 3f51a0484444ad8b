//! `shmstat top`, and the demo that opens it, in a terminal.

use std::fs;

use nix::sys::signal::Signal;
use shmstat::{Reader, Segment};
use shmstat_test_support::{Child, eventually, fork, in_child, linger};

use crate::support::*;
use crate::terminal::Terminal;

/// A worker that has answered three requests, and is stuck in a fourth.
fn stuck_worker(place: &Place) -> Child {
    let mut child = fork(|parent| {
        let segment = place.open();
        segment.set_role("worker").unwrap();
        segment.state("active").unwrap().set();
        (0..3).for_each(|_| request(&segment, "/cart", 200, 0.05));
        let query = segment.wait_event("db:query").unwrap();
        let _guards = (segment.activity("GET /商品\u{1b}[?1049l"), query.enter());
        parent.pause();
    });
    child.await_pause();
    child
}

fn top(place: &Place, environment: &[(&str, &str)]) -> Terminal {
    let mut top = Terminal::start(&["top", &place.segment, "--interval", "100ms"], environment);
    top.shows(&["q quit"]);
    top
}

#[test]
fn it_shows_a_worker_its_counts_its_waits_and_then_its_death() {
    let place = Place::new();
    in_child(|| request(&place.open(), "/cart", 200, 0.05));
    let worker = stuck_worker(&place);
    let pid = worker.pid().to_string();
    let mut top = top(&place, &[]);
    top.shows(&["1 process: 1 active; 1 waiting"]);
    top.shows(&[&format!("{pid} worker active"), " 0% ", "iB db:query GET /商品\\u{1b}"]);
    top.press("3").shows(&["db:query 1.00 1.00 1.00", "100.0%"]);
    top.press("2").shows(&["route=/cart,status=200 4 0/s"]);
    top.press("j\r").shows(&[&format!("{pid} worker 3 0/s 75.0%")]).shows(&["(exited) 1 25.0%"]);
    worker.kill();
    top.shows(&["(exited) 4 100.0%"]).shows(&["No process is attached."]);
    top.press("4").shows(&[&format!("{pid} worker unexplained"), "db:query GET /商品"]);
    top.press("q");
    top.finish();
}

#[test]
fn a_busy_process_has_a_rate_and_uses_a_core() {
    let place = Place::new();
    drop(place.open());
    let _spinner = fork(|_| {
        let segment = place.open();
        loop {
            jobs(&segment, 1);
        }
    });
    let mut top = top(&place, &[]);
    let above_zero = |start: &'static str, unit: &'static str| {
        move |top: &mut Terminal| {
            let lines = top.lines();
            let words =
                lines.iter().filter(|line| line.starts_with(start)).flat_map(|l| l.split(' '));
            words.filter_map(|word| word.strip_suffix(unit)?.parse().ok()).any(|n: f64| n > 0.0)
        }
    };
    top.until("CPU in use", above_zero("1 process", "%"));
    top.press("2").until("a rate", above_zero("jobs.done", "/s"));
}

#[test]
fn it_follows_a_segment_that_is_removed_and_recreated() {
    let place = Place::new();
    let _old = stuck_worker(&place);
    let mut top = top(&place, &[]);
    top.press("2").shows(&["http.requests 3"]);
    Segment::unlink(&place.segment).unwrap();
    top.shows(&["removed; waiting for a new segment"]);
    fs::write(&place.segment, "something else").unwrap();
    top.shows(&["cannot open segment"]);
    fs::remove_file(&place.segment).unwrap();
    let _new = linger(|| {
        let segment = Box::leak(Box::new(place.open()));
        jobs(segment, 7);
        std::mem::forget(Box::leak(Box::new(segment.wait_event("disk:sync").unwrap())).enter());
    });
    top.shows(&["recreated"]).shows(&["jobs.done 7"]).shows(&["Shortages none"]);
    top.press("3").shows(&["disk:sync 1.00"]);
}

#[test]
fn it_fills_the_terminal_after_a_resize_even_while_paused() {
    let place = Place::new();
    let _worker = stuck_worker(&place);
    let mut top = top(&place, &[]);
    top.press("p").shows(&["PAUSED"]);
    for (width, height) in [(150, 50), (40, 8), (80, 24)] {
        top.resize(width, height);
        top.until("the footer in the corner", |top| {
            let corner = top.screen().rows(width - 6, 6).nth(usize::from(height) - 1);
            corner.as_deref() == Some("q quit") && top.lines()[0].contains("PAUSED")
        });
    }
}

#[test]
fn no_color_leaves_the_cursor_visible_and_nothing_coloured() {
    let place = Place::new();
    let _worker = stuck_worker(&place);
    for (value, coloured) in [("", true), ("1", false)] {
        let mut top = top(&place, &[("NO_COLOR", value)]);
        let screen = top.screen();
        let mut cells = (0..24).flat_map(|row| (0..80).flat_map(move |col| screen.cell(row, col)));
        assert_eq!(cells.any(|cell| cell.fgcolor() != vt100::Color::Default), coloured);
        assert!(screen.cell(5, 0).unwrap().inverse());
    }
}

#[test]
fn the_terminal_is_restored_however_it_is_asked_to_end() {
    let place = Place::new();
    drop(place.open());
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT] {
        let mut top = top(&place, &[]);
        assert!(top.screen().alternate_screen());
        top.process.signal(signal);
        top.finish();
    }
    let mut typing = top(&place, &[]);
    typing.press("/q").shows(&["/q", "Esc clear"]).press("\x03");
    typing.finish();
}

#[test]
fn ctrl_z_gives_the_terminal_back_until_the_job_continues() {
    let place = Place::new();
    drop(place.open());
    let mut top = top(&place, &[]);
    top.press("\x1a").restored();
    let status = format!("/proc/{}/status", top.process.pid());
    eventually("it stops", || fs::read_to_string(&status).unwrap().find("(stopped)"));
    top.process.signal(Signal::SIGCONT);
    top.shows(&["q quit"]).press("q");
    top.finish();
}

#[test]
fn it_ends_without_a_panic_when_the_terminal_hangs_up() {
    let place = Place::new();
    drop(place.open());
    let output = top(&place, &[]).hang_up();
    assert!(matches!(output.code, Some(0 | 1)) && !output.stderr.contains("panic"), "{output:?}");
}

#[test]
fn redirected_it_prints_one_frame_of_every_view_as_plain_text() {
    let place = Place::new();
    stuck_worker(&place).kill();
    let worker = stuck_worker(&place);
    let frame = run(&["top", &place.segment, "--interval", "100ms"]);
    let live = format!("{} worker active", worker.pid());
    for row in ["1 process: 1 active", &live, "http.requests 6 0/s", "worker unexplained"] {
        assert_row(&frame, row);
    }
    assert!(!frame.contains('\u{1b}') && frame.matches("Shortages").count() == 1, "{frame}");
}

#[test]
fn what_cannot_be_watched_is_refused_before_the_terminal_is_touched() {
    let place = Place::new();
    let mut top = Terminal::start(&["top", &place.segment], &[]);
    top.until("an error", |top| !top.process.stderr().is_empty());
    assert_eq!(top.restored().screen().contents(), "");
    top.process.wait().failure(&["no such segment"]);

    let names = [Name::new(), Name::new()];
    names.iter().for_each(|name| drop(Segment::open_or_create(&name.0).unwrap()));
    fails(&["top"], &["name a segment; the segments are"]);
}

#[test]
fn the_demo_opens_it_and_still_ends_with_its_count_and_cleans_up() {
    let mut demo = Terminal::start(&["demo", "--for", "10m"], &[]);
    demo.shows(&["Demo: serving http://127.0.0.1:", "q stops it"]).shows(&["master idle"]);
    let reader = Reader::open(format!("demo-{}", demo.process.pid())).unwrap();
    demo.press("3").shows(&["demo:sleep", "%"]);
    demo.press("q").restored().shows(&["The client counted"]).shows(&["shmstat counted"]);
    demo.finish();
    assert!(reader.is_unlinked());
    assert_eq!(reader.snapshot().unwrap().segment.processes, 0);

    let mut brief = Terminal::start(&["demo", "--for", "300ms"], &[]);
    brief.shows(&["shmstat counted"]);
    brief.finish();
}
