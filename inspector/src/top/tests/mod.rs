//! The views, against the pictures in `screens`, and what the keys do to them.

mod replay;
mod shop;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use ratatui::style::{Color, Modifier};
use shmstat::Selection;
use shmstat_reader::{Definition, Field};

use super::collect::Update;
use shop::{Shop, slot, slots};

/// With `SHMSTAT_BLESS=1`, renews the picture instead.
#[track_caller]
fn assert_picture(name: &str, shop: &mut Shop) {
    let (name, drawn) =
        (format!("src/top/tests/screens/{name}.txt"), shop.lines().join("\n") + "\n");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(&name);
    if env::var_os("SHMSTAT_BLESS").is_some() {
        fs::write(&path, &drawn).unwrap();
    }
    let expected = fs::read_to_string(&path).unwrap();
    assert!(drawn == expected, "{name} is\n{expected}but the screen is\n{drawn}");
}

fn pids(shop: &mut Shop) -> Vec<String> {
    shop.rows().iter().map(|row| row.split(' ').next().unwrap().to_owned()).collect()
}

#[track_caller]
fn assert_starts(rows: Vec<String>, starts: &[&str]) {
    let agree = rows.iter().zip(starts).all(|(row, start)| row.starts_with(start));
    assert!(agree && rows.len() >= starts.len(), "{rows:#?} do not start as {starts:#?}");
}

/// The line that the cursor is on.
fn selected(shop: &mut Shop) -> String {
    let buffer = shop.render();
    let is_selected = |&y: &u16| buffer[(4, y)].modifier.contains(Modifier::REVERSED);
    let line = (4..buffer.area.height).find(is_selected).unwrap();
    shop.lines().swap_remove(line.into())
}

#[test]
fn each_view_looks_as_it_should() {
    let views = [
        ("processes", ""),
        ("process", "j\n"),
        ("statistics", "2"),
        ("waits", "3"),
        ("departures", "4"),
        ("help", "?"),
    ];
    for (name, keys) in views {
        assert_picture(name, Shop::new(80, 24).press(keys));
    }
    assert_picture("processes-wide", &mut Shop::new(140, 32));
}

#[test]
fn a_series_opens_to_its_help_histogram_and_shares() {
    for (name, width, height) in [("series", 80, 24), ("series-tall", 100, 40)] {
        let (mut shop, mut at) = (Shop::new(width, height), Instant::now());
        shop.press("2jj\n→").read_shares(&mut at);
        shop.serve("/cart", 200, 30, 0.05);
        shop.tick();
        shop.read_shares(&mut at);
        assert_picture(name, &mut shop);
    }
}

#[test]
fn an_exponential_series_opens_to_its_distribution_and_greatest_exemplars() {
    let (mut shop, mut at) = (Shop::new(100, 31), Instant::now());
    let calls = shmstat::Definition::new("calls")
        .field(shmstat::Field::exponential("time").unit("seconds"));
    let calls = shop.segment.register_definition(calls).unwrap();
    for call in 1..=1000 {
        let trace = format!("\x1b[2J{call}");
        calls.update_with_exemplar(&[], &[("trace_id", &trace)], |m| {
            m.observe(0, f64::from(call) / 1e6)
        });
    }
    shop.tick();
    shop.press("2/calls\n\n").read_shares(&mut at);
    assert_picture("series-exponential", &mut shop);
}

#[test]
fn without_colour_bands_have_patterns_and_no_cell_is_coloured() {
    let mut shop = Shop::new(80, 24);
    let coloured = |shop: &mut Shop| {
        shop.render().content.iter().any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset))
    };
    assert!(coloured(&mut shop));
    shop.screen.color = false;
    assert!(["1", "2", "4", "3"].iter().all(|view| !coloured(shop.press(view))));
    assert_picture("waits-without-colour", shop.press("igg"));
}

#[test]
fn every_view_and_page_can_be_drawn_at_any_size() {
    let mut shop = Shop::new(80, 24);
    for keys in ["1", "\n⇲", "2", "\n", "\n→", "3", "4⇲", "?", "1/nothing"] {
        shop.press(keys);
        for (width, height) in [(0, 0), (1, 1), (9, 7), (10, 19), (13, 40), (41, 6), (130, 45)] {
            (shop.screen.width, shop.screen.height) = (width, height);
            let buffer = shop.render();
            let mut symbols = buffer.content.iter().map(|cell| cell.symbol());
            assert!(!symbols.any(|symbol| symbol.contains(crate::text::is_unsafe)));
        }
        assert!(shop.lines()[0].starts_with("shop  up 3h03m"));
    }
}

#[test]
fn processes_sort_filter_and_hide_the_idle() {
    let mut shop = Shop::new(80, 24);
    assert_eq!(pids(&mut shop), ["4105", "4103", "4102", "4101", "4104"]);
    assert_eq!(pids(shop.press("s")), ["4102", "4103", "4101", "4104", "4105"], "by CPU");
    assert_eq!(pids(shop.press("r")), ["4101", "4103", "4102", "4104", "4105"], "unknown is last");
    assert_eq!(pids(shop.press("si")), ["4103", "4102", "4105"], "the busy, by memory");
    assert_eq!(pids(shop.press("/WORKER !db:\n")), ["4102"]);
    assert_eq!(pids(shop.press("\x1b/client=10.0.0.5 注文")), ["4105"]);
    assert_starts(shop.press(" q").rows(), &["Nothing matches"]);
}

#[test]
fn a_route_has_a_column_once_it_is_used_and_a_stuck_request_shows_its_stack() {
    let mut shop = Shop::new(100, 24);
    assert!(!shop.lines()[4].contains("ROUTE"));
    let mut slots = slots();
    (slots[2].route, slots[2].stack) = (Some("/{basket}".into()), Some("a.py\n  \x1bb.py".into()));
    shop.set_slots(slots);
    assert!(shop.lines()[4].contains("ROUTE"));
    assert_eq!(pids(shop.press("/basket\n")), ["4103"]);
    let page = shop.press("\n").lines().join("\n");
    assert!(page.contains("Stack       a.py\n              \\u{1b}b.py"), "{page}");
}

#[test]
fn a_process_has_its_cpu_and_memory_on_one_row_whichever_are_listed() {
    let mut shop = Shop::new(120, 24);
    let tasks = [(1, "first"), (2, "second"), (3, "third")].map(|(index, activity)| {
        let mut task = slot(4102, true, 10.0 - f64::from(index), activity, &[]);
        task.index = index;
        task
    });
    shop.set_slots(tasks.into());
    let with =
        |shop: &mut Shop, cell| Vec::from_iter(shop.rows().iter().map(|row| row.contains(cell)));
    assert_eq!(with(&mut shop, "97%"), [true, false, false]);
    assert_eq!(with(&mut shop, " 52"), [true, false, false]);
    assert_eq!(with(shop.press("/!first\n"), "97%"), [true, false]);
}

#[test]
fn the_header_says_when_texts_are_withheld() {
    let (directory, mut shop) = (tempfile::tempdir().unwrap(), Shop::new(80, 24));
    let (path, copy) = (directory.path().join("shop"), tempfile::NamedTempFile::new().unwrap());
    shop.segment = shmstat::Segment::options().private_texts().create(&path).unwrap();
    shop.set_slots(slots());
    assert!(!shop.lines()[0].contains("withheld"));
    // The key is not beside the copy.
    fs::copy(&path, &copy).unwrap();
    shop.segment = shmstat::Segment::open(copy.path()).unwrap();
    shop.set_slots(slots());
    assert!(shop.lines()[0].contains("texts withheld"));
}

#[test]
fn the_cursor_keeps_to_its_slot_and_the_page_to_its_process() {
    let mut shop = Shop::new(80, 24);
    assert!(selected(shop.press("j")).contains("4103"));
    shop.set_slots([vec![slot(4200, true, 999.0, "older", &[])], slots()].concat());
    assert!(selected(&mut shop).contains("4103"));

    shop.set_slots(vec![slot(4090, true, 1.0, "POST /export", &[])]);
    assert!(shop.press("\n").lines()[4].contains("4090"));
    shop.set_slots(Vec::new());
    assert!(shop.lines().contains(&"Exit        unexplained, 31s ago".into()));
}

#[test]
fn five_thousand_slots_can_be_paged_to_the_end() {
    let mut shop = Shop::new(80, 24);
    shop.set_slots((1..=5000).map(|pid| slot(pid, true, pid.into(), "GET /", &[])).collect());
    assert!(selected(shop.press("⇟")).starts_with("4988 "));
    assert!(selected(shop.press("⇲")).starts_with("   1 "));
    assert!(shop.lines()[3].ends_with(" 5000/5000"));
}

#[test]
fn a_pause_holds_the_screen_and_its_end_shows_the_newest() {
    let mut shop = Shop::new(80, 24);
    let paused = shop.press("p").lines();
    assert!(paused[0].contains("PAUSED"));
    shop.set_slots(vec![slot(1, true, 1.0, "", &[])]);
    shop.set_slots(vec![slot(2, true, 1.0, "", &[])]);
    assert_eq!(shop.lines(), paused);
    assert_eq!(pids(shop.press("p")), ["2"]);
}

#[test]
fn the_interval_steps_between_its_limits() {
    let mut shop = Shop::new(80, 24);
    let mut interval = |keys| shop.press(keys).state.request().interval;
    let seconds = ["+", "++++++", "-", "---------"].map(|keys| interval(keys).as_secs_f64());
    assert_eq!(seconds, [2.0, 60.0, 30.0, 0.1]);
    assert_eq!(shop.state.interval, Duration::from_millis(100));
}

#[test]
fn rates_and_percentiles_are_of_the_last_interval_and_sums_of_what_the_filter_keeps() {
    let mut shop = Shop::new(100, 24);
    shop.serve("/", 200, 6, 0.5);
    shop.serve("/cart", 200, 2, 0.5);
    shop.tick();
    let expected = ["http.latency 1088 8/s 500ms <1s <1s", "route=/,status=200 786 6/s 500ms"];
    assert_starts(shop.press("2/latency status=200\n").rows(), &expected);
    assert_starts(shop.press("\x1b/500\n").rows(), &["http.requests 1 0/s _____▇______"]);
    assert_starts(shop.press("i").rows(), &["Nothing matches"]);
}

#[test]
fn a_reset_or_a_removal_gives_no_false_rate() {
    let mut shop = Shop::new(100, 24);
    shop.press("2/requests\nj\n");
    shop.segment.remove(&Selection::matching("http", &[("route", "/")])).unwrap();
    shop.tick();
    assert_eq!(shop.lines()[4], "That series has been removed.");
    shop.segment.reset(&Selection::everything()).unwrap();
    shop.tick();
    shop.serve("/cart", 200, 3, 0.5);
    shop.tick();
    let expected = ["http.requests 3 3/s", "route=/cart,status=200 3 3/s ▇▇▇▇▇▇▇▇▇▇▇__▁"];
    assert_starts(shop.press("\x1b").rows(), &expected);
}

#[test]
fn a_field_of_many_series_shows_its_first_and_opens_to_them_all() {
    let mut shop = Shop::new(80, 24);
    let calls = Definition::new("calls").label("id").field(Field::counter("n")).series_limit(500);
    let calls = shop.segment.register_definition(calls).unwrap();
    (1..=501u64).for_each(|id| calls.update(&[&id.to_string()], |update| update.add(0, id)));
    shop.tick();
    let rows = shop.press("2").rows();
    assert_starts(rows.clone(), &["calls.n 125751 125751/s", "(overflow) 501", "id=500 500"]);
    assert!(rows.contains(&"… 494 more".into()), "{rows:#?}");
    assert!(rows[17].starts_with("pool.open"), "every field is on the screen: {rows:#?}");

    shop.press("\n\n").read_shares(&mut Instant::now());
    assert!(
        shop.lines().iter().any(|line| line.contains("4101  worker") && line.contains(" 501 "))
    );
    assert!(selected(shop.press("\x1b⇲")).starts_with("  id=1 "));
    assert!(selected(shop.press("\x1b")).starts_with("calls.n"));
}

#[test]
fn waits_regroup_and_open_to_the_slots_that_are_in_them() {
    let mut shop = Shop::new(80, 18);
    assert_starts(shop.press("3ggg").rows(), &["█ running 1.00", "█ net 2.00 0.88 2.00 35s 36.8%"]);
    assert_starts(shop.press("g").rows(), &["█ worker 3.00", "█ cron 0.50 0.50 0.50 20s 21.1%"]);
    assert_eq!(pids(shop.press("gj\n")), ["4103"]);
    assert_eq!(pids(shop.press("3k\n")), ["4102"], "running");
}

#[test]
fn a_failed_reading_is_told_beside_the_last_good_one_until_the_next() {
    let mut shop = Shop::new(80, 24);
    shop.state.receive(Update::Statistics(Err(anyhow::anyhow!("it is damaged"))));
    shop.set_slots(slots());
    assert_eq!((shop.lines()[2].as_str(), pids(&mut shop).len()), ("it is damaged", 5));
    shop.tick();
    assert!(shop.lines()[2].starts_with("Exits"));
}
