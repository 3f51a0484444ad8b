//! A server that is the same in every run, and a screen on it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode;
use ratatui::layout::Rect;
use ratatui::text::Text;
use ratatui::widgets::Widget;
use serde_json::{Value as Json, json};
use shmstat::Segment;
use shmstat_reader::{
    Combine, Definition, Field, Profile, ProfileRow, SlotSnapshot, Snapshot, SnapshotOptions,
};
use unicode_width::UnicodeWidthStr;

use crate::top::collect::{Reading, Shares, Statistics, Update, Usage, Waits};
use crate::top::draw::Screen;
use crate::top::state::State;

const NOW: u64 = 1_800_000_000;

fn ago(seconds: f64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(NOW) - Duration::from_secs_f64(seconds)
}

fn time(seconds_ago: f64) -> String {
    humantime::format_rfc3339_nanos(ago(seconds_ago)).to_string()
}

/// A worker that is `seconds` into `activity`, or has been idle for so long after it.
pub fn slot(pid: u32, busy: bool, seconds: f64, activity: &str, waits: &[&str]) -> SlotSnapshot {
    let (since, state) = (time(seconds), if busy { "active" } else { "idle" });
    from(json!({
        "index": pid,
        "process": { "attach_id": pid, "pid": pid, "pid_namespace": 1, "started_at": time(11_000.0) },
        "started_at": time(11_000.0),
        "role": "worker",
        "state": { "name": state, "idle": !busy, "since": since },
        "activity": { "text": activity, "truncated": false, "since": since, "ended": !busy },
        "waits": waits,
        "attributes": if busy { json!([["client", format!("10.0.0.{}", pid % 100)]]) } else { json!([]) },
    }))
}

fn from<T: serde::de::DeserializeOwned>(json: Json) -> T {
    serde_json::from_value(json).unwrap()
}

pub fn slots() -> Vec<SlotSnapshot> {
    let mut cron = slot(4105, true, 95.0, "VACUUM 注文", &["io:read"]);
    cron.role = "cron".into();
    cron.progress = from(
        json!({ "name": "vacuum", "phase": "scan", "done": 45, "total": 120, "since": time(95.0) }),
    );
    vec![
        slot(4101, false, 300.0, "GET /", &[]),
        slot(4102, true, 0.012, "GET /商品/検索?q=日本語のとても長い検索の言葉", &[]),
        slot(4103, true, 2.5, "POST /cart\n\u{1b}[2J\u{202e}", &["db:query", "net:read"]),
        slot(4104, false, 0.5, "GET /cart", &[]),
        cron,
    ]
}

pub struct Shop {
    pub segment: Segment,
    pub state: State,
    pub screen: Screen<'static>,
    seconds: u32,
}

impl Shop {
    /// After twelve seconds of rising traffic, on a screen of this size.
    pub fn new(width: usize, height: usize) -> Self {
        let segment = Segment::unnamed().unwrap();
        segment.set_role("worker").unwrap();
        let state = State::new(reading(&segment, slots()), Duration::from_secs(1));
        let screen = Screen { width, height, color: true, banner: None };
        let mut shop = Self { segment, state, screen, seconds: 0 };
        for second in 1..=12 {
            shop.serve("/", 200, 10 * second, 0.004);
            shop.serve("/cart", 200, 20, 0.02 * f64::from(second));
            shop.serve("/cart", 200, 5, 0.05);
            shop.serve("/商品", 500, u32::from(second == 7), 3.0);
            let pool = Definition::new("pool").field(Field::gauge("open", Combine::Sum));
            let pool = shop.segment.register_definition(pool).unwrap();
            pool.update(&[], |update| update.set(0, i64::from(second % 5)));
            shop.tick();
        }
        shop
    }

    pub fn serve(&self, route: &str, status: u16, requests: u32, seconds: f64) {
        let http = Definition::new("http").help("HTTP traffic.").label("route").label("status");
        let latency = Field::histogram("latency", [0.01, 0.1, 1.0]).unit("seconds");
        let http = http.field(Field::counter("requests")).field(latency.help("Time to answer."));
        let http = self.segment.register_definition(http).unwrap();
        for _ in 0..requests {
            http.update(&[route, &status.to_string()], |update| {
                update.add(0, 1u64);
                update.observe(1, seconds);
            });
        }
    }

    /// Reads the kinds, a second after the last time.
    pub fn tick(&mut self) {
        self.seconds += 1;
        let mut snapshot = self.segment.reader().snapshot().unwrap();
        snapshot.taken_at = ago(100.0 - f64::from(self.seconds));
        let series = snapshot.kinds.iter_mut().flat_map(|kind| &mut kind.series);
        series.flat_map(|series| &mut series.exemplars).for_each(|it| it.at = ago(102.0));
        let earlier = self.state.has_statistics.then_some(&*self.state.statistics);
        let statistics = Statistics::new(snapshot, earlier);
        self.state.receive(Update::Statistics(Ok(statistics.into())));
    }

    pub fn set_slots(&mut self, slots: Vec<SlotSnapshot>) {
        self.state.receive(Update::Reading(Ok(reading(&self.segment, slots))));
    }

    /// Reads the shares that the state asks for, two seconds after the last time.
    pub fn read_shares(&mut self, at: &mut Instant) {
        let name = self.state.request().series.unwrap();
        let mut shares = Shares::read(&self.segment.reader(), &name, None).unwrap().unwrap();
        shares.series.shares.iter_mut().for_each(|share| share.process.pid = 4101);
        *at += Duration::from_secs(2);
        let earlier = self.state.shares.as_deref();
        let shares = Shares::new(name, shares.definition, shares.series, *at, earlier);
        self.state.receive(Update::Shares(shares.into()));
    }

    /// `\n` is Enter, `\x1b` Escape, and arrows are themselves.
    pub fn press(&mut self, keys: &str) -> &mut Self {
        for key in keys.chars() {
            self.render();
            let code = match key {
                '\n' => KeyCode::Enter,
                '\x1b' => KeyCode::Esc,
                '→' => KeyCode::Right,
                '⇟' => KeyCode::PageDown,
                '⇲' => KeyCode::End,
                key => KeyCode::Char(key),
            };
            assert_eq!(self.state.press(code.into()), None);
        }
        self
    }

    pub fn render(&mut self) -> Buffer {
        self.state.resize(self.screen.room());
        self.state.arrange();
        let area = Rect::new(0, 0, self.screen.width as u16, self.screen.height as u16);
        let mut buffer = Buffer::empty(area);
        Text::from(self.screen.draw(&self.state)).render(area, &mut buffer);
        buffer
    }

    pub fn lines(&mut self) -> Vec<String> {
        let buffer = self.render();
        let line = |row: &[ratatui::buffer::Cell]| {
            let mut line = String::new();
            for (column, cell) in row.iter().enumerate() {
                // The cell after a wide character is hidden by it.
                line.extend((line.width() == column).then(|| cell.symbol()));
            }
            line.trim_end().to_owned()
        };
        buffer.content.chunks(self.screen.width).map(line).collect()
    }

    /// The rows of the list, with one space between their cells.
    pub fn rows(&mut self) -> Vec<String> {
        let lines = self.lines().into_iter().skip(5).take_while(|line| !line.is_empty());
        lines.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }
}

fn reading(segment: &Segment, slots: Vec<SlotSnapshot>) -> Arc<Reading> {
    let without_kinds = SnapshotOptions::new().kinds(&|_| false);
    let mut snapshot: Snapshot = segment.reader().snapshot_with(&without_kinds).unwrap();
    snapshot.taken_at = ago(0.0);
    (snapshot.segment.name, snapshot.segment.size) = ("shop".into(), 3 << 20);
    (snapshot.segment.processes, snapshot.slots) = (slots.len() as u32, slots);
    (snapshot.exits.orderly, snapshot.exits.unexplained, snapshot.shortages.series) = (120, 1, 7);
    let killed = slot(4090, true, 40.0, "POST /export", &["db:query"]);
    snapshot.departures = from(json!([
        { "slot": slot(4095, false, 9.0, "GET /", &[]), "orderly": true, "left_at": time(8.0) },
        { "slot": killed, "orderly": false, "left_at": time(31.0) },
    ]));
    let usage = |pid: u64, cpu, mebibytes: u64| {
        (pid, Usage { cpu_time: Duration::from_secs(61), cpu: Some(cpu), memory: mebibytes << 20 })
    };
    let usage =
        HashMap::from([usage(4101, 0.0, 40), usage(4102, 0.97, 52), usage(4103, 0.03, 310)]);
    Reading { snapshot, usage, waits: waits(), recreated_at: None, replayed: None }.into()
}

/// Forty seconds of five slots, in the last ten of which the database has been slow.
fn waits() -> Waits {
    let mut waits = Waits::default();
    for second in 0..40 {
        let row = |role: &str, idle, stack: &[&str], seconds| {
            let mut row = ProfileRow::default();
            (row.role, row.idle, row.tally.seconds) = (role.into(), idle, seconds);
            row.waits = stack.iter().map(|wait| wait.to_string()).collect();
            row
        };
        let database = if second < 30 { 0.5 } else { 2.0 };
        let mut profile = Profile::default();
        (profile.duration, profile.ticks) = (Duration::from_secs(1), 100);
        profile.rows = vec![
            row("worker", false, &[], 1.0),
            row("worker", false, &["db:query", "net:read"], database),
            row("cron", false, &["io:read"], 0.5),
            row("worker", true, &[], 3.5 - database),
        ];
        waits.push(profile);
    }
    waits
}
