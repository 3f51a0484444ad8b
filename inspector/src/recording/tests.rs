//! Recordings of made-up days.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use shmstat::{Combine, Definition, DynamicHandle, Field, Segment, Selection};
use shmstat_reader::{ExitCause, Snapshot, Value};
use tempfile::TempDir;

use super::{Look, Recording, Store};
use crate::window::Period;

const DAY: u64 = 86_400;

fn at(second: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000 + second)
}

fn period(from: u64, to: u64) -> Period {
    Period { from: at(from), to: at(to) }
}

fn http() -> Definition {
    Definition::new("http")
        .label("route")
        .field(Field::counter("requests"))
        .field(Field::counter("seconds").float())
        .field(Field::histogram("fixed", [1.0]))
        .field(Field::exponential("native"))
        .field(Field::gauge("open", Combine::Sum))
}

/// A server, and a recorder whose clock the test sets.
struct Shop {
    segment: Segment,
    http: DynamicHandle,
    store: Store,
    earlier: Option<Snapshot>,
    folder: TempDir,
}

impl Shop {
    fn new(max_size: u64) -> Self {
        let (folder, segment) = (TempDir::new().unwrap(), Segment::unnamed().unwrap());
        let store = Store::open(&folder.path().join("shop.db"), "shop", max_size).unwrap();
        let http = segment.register_definition(http()).unwrap();
        Self { segment, http, store, earlier: None, folder }
    }

    fn request(&self, route: &str, seconds: f64) {
        self.http.update(&[route], |m| {
            [0, 4].into_iter().for_each(|field| m.add(field, 1));
            m.add(1, seconds);
            [2, 3].into_iter().for_each(|field| m.observe(field, seconds));
        });
    }

    fn try_look(&mut self, second: u64) -> anyhow::Result<()> {
        let mut snapshot = self.segment.reader().snapshot().unwrap();
        snapshot.taken_at = at(second) + Duration::from_millis(300);
        let (usage, exits, earlier) = (Vec::new(), Vec::new(), self.earlier.as_ref());
        let with_totals = earlier.is_none() || second.is_multiple_of(3600);
        self.store.add(&Look {
            snapshot: &snapshot,
            is_sample: true,
            usage,
            exits,
            departures: &[],
            earlier,
            with_totals,
        })?;
        self.earlier = Some(snapshot);
        Ok(())
    }

    fn look(&mut self, second: u64) {
        self.try_look(second).unwrap();
    }

    fn read(&self) -> Recording {
        Recording::open(self.folder.path().join("shop.db").to_str().unwrap()).unwrap()
    }

    fn counted(&self, period: Period, route: &str) -> Vec<Value> {
        let changes = self.read().changes(period, &|_| true).unwrap();
        changes.kind("http").unwrap().get(&[route]).unwrap().total.clone()
    }

    fn number(&self, query: &str) -> i64 {
        self.store.database().query_row(query, [], |row| row.get(0)).unwrap()
    }
}

#[test]
fn the_changes_of_a_period_are_exact_through_a_reset_and_a_gap() {
    let mut shop = Shop::new(u64::MAX);
    shop.request("/", 9.0);
    shop.look(0);
    let first = shop.earlier.clone().unwrap();
    for (second, seconds) in [(1, 0.25), (2, 2.0), (9, 0.5)] {
        shop.request("/", seconds);
        shop.look(second);
    }
    let last = shop.earlier.clone().unwrap();
    let mut expected = Vec::from_iter(
        last.since(&first).kinds[0].series[0].fields.iter().map(|it| it.change.clone()),
    );
    expected[4] = Value::Signed(4);
    assert_eq!(shop.counted(period(0, 10), "/"), expected);
    assert_eq!(shop.counted(period(2, 3), "/")[..2], [Value::Unsigned(1), Value::Float(2.0)]);
    let still = shop.counted(period(4, 8), "/");
    assert_eq!((&still[0], &still[4]), (&Value::Unsigned(0), &Value::Signed(3)));
    assert_eq!(shop.read().covered(period(0, 10)).unwrap(), Duration::from_secs(4));

    shop.segment.reset(&Selection::kind("http")).unwrap();
    shop.request("/", 1.0);
    shop.look(10);
    let ends = shop.read().ends(period(2, 11), &|_| true).unwrap();
    assert_eq!(ends.map(|end| end.kinds[0].series[0].total[0].as_u64()), [Some(2), Some(5)]);
}

#[test]
fn a_series_that_is_removed_keeps_its_counts_and_loses_its_gauge() {
    let mut shop = Shop::new(u64::MAX);
    shop.look(0);
    shop.request("/", 1.0);
    shop.look(1);
    shop.segment.remove(&Selection::series("http", &["/"])).unwrap();
    shop.look(2);
    let counted = shop.counted(period(0, 3), "/");
    assert_eq!((&counted[0], &counted[4]), (&Value::Unsigned(1), &Value::Absent));
}

#[test]
fn what_comes_before_the_first_sample_or_at_its_very_start_is_within_the_span() {
    for (millis, is_sample, exits) in [(0, true, 0), (400, false, 0), (400, false, 1)] {
        let mut shop = Shop::new(u64::MAX);
        let empty = shop.segment.reader().snapshot().unwrap();
        shop.request("/", 1.0);
        let mut snapshot = shop.segment.reader().snapshot().unwrap();
        snapshot.taken_at = at(5) + Duration::from_millis(millis);
        let (usage, exits, earlier) = (Vec::new(), vec![(ExitCause::Signal, exits)], Some(&empty));
        let first = Look {
            snapshot: &snapshot,
            is_sample,
            usage,
            exits,
            departures: &[],
            earlier,
            with_totals: true,
        };
        shop.store.add(&first).unwrap();
        shop.earlier = Some(snapshot);
        for _ in 0..2 {
            assert_eq!(shop.counted(shop.read().span().unwrap(), "/")[0], Value::Unsigned(1));
            shop.look(6);
        }
    }
}

#[test]
fn a_kind_that_is_redefined_keeps_the_fields_that_stay() {
    let mut shop = Shop::new(u64::MAX);
    shop.look(0);
    shop.request("/", 1.0);
    shop.look(1);
    let later = Definition::new("http")
        .label("route")
        .field(Field::counter("errors"))
        .field(Field::counter("requests"));
    shop.segment
        .register_definition(later)
        .unwrap()
        .update(&["/"], |m| [0, 1].into_iter().for_each(|at| m.add(at, 5)));
    shop.look(2);
    assert_eq!(shop.counted(period(0, 3), "/"), [5, 6].map(Value::Unsigned));
}

#[test]
fn after_a_day_seconds_become_minutes_with_the_same_sums_and_after_a_month_they_go() {
    let mut shop = Shop::new(u64::MAX);
    let (segment, query) = (shop.segment.clone(), shop.segment.wait_event("db:query").unwrap());
    let _request = segment.activity("GET /old");
    segment.set_route("/old");
    for second in (0..150).filter(|second| !(70..80).contains(second)) {
        let _waiting = (second % 3 == 0).then(|| query.enter());
        shop.request("/old", second as f64 / 8.0);
        shop.look(second);
    }
    let sums = |shop: &Shop| {
        (shop.read().profile(period(0, 180)).unwrap(), shop.counted(period(0, 180), "/old"))
    };
    let fine = sums(&shop);
    assert_eq!((fine.0.ticks, fine.0.missed_ticks, fine.0.rows[1].tally.samples), (140, 40, 47));

    shop.store.keep_up(at(DAY + 125)).unwrap();
    assert_eq!(shop.number("SELECT count(*) FROM samples"), 2 + 30);
    shop.store.keep_up(at(DAY + 500)).unwrap();
    assert_eq!(
        shop.number("SELECT (SELECT count(*) FROM samples) + (SELECT count(*) FROM changes)"),
        6
    );
    assert_eq!(sums(&shop), fine);

    segment.set_route("/new");
    segment.remove(&Selection::series("http", &["/old"])).unwrap();
    shop.request("/new", 1.0);
    [DAY, DAY + 7200, 31 * DAY + 7200].into_iter().for_each(|second| shop.look(second));
    shop.store.keep_up(at(31 * DAY + 7201)).unwrap();
    assert_eq!(shop.read().span().unwrap(), period(31 * DAY + 7200, 31 * DAY + 7201));
    assert_eq!(shop.number("SELECT count(*) FROM terms WHERE json LIKE '%/old%'"), 0);
    shop.read().check().unwrap();
}

#[test]
fn past_its_size_a_recording_forgets_its_oldest_part() {
    const MAX_SIZE: u64 = 400_000;
    let mut shop = Shop::new(MAX_SIZE);
    let tasks = Vec::from_iter((0..60).map(|_| shop.segment.task_slot().activity("GET /")));
    for second in 0..1500 {
        shop.look(second);
        if second % 20 == 0 {
            shop.store.keep_up(at(second)).unwrap();
        }
    }
    let span = shop.read().span().unwrap();
    assert!(span.to == at(1500) && (at(500)..at(1300)).contains(&span.from), "{span}");
    assert_eq!(
        shop.read().profile(span).unwrap().rows[0].tally.samples,
        span.length().as_secs() * tasks.len() as u64
    );
    drop(shop.store);
    assert!(shop.folder.path().join("shop.db").metadata().unwrap().len() <= MAX_SIZE);
}

#[test]
fn a_full_disk_costs_its_seconds_and_no_count() {
    let mut shop = Shop::new(u64::MAX);
    shop.look(0);
    shop.number("PRAGMA max_page_count = 1");
    (0..500).for_each(|id| shop.request(&format!("/{id}"), 1.0));
    assert!(shop.try_look(1).unwrap_err().to_string().contains("full"));
    shop.number("PRAGMA max_page_count = 100000");
    shop.look(2);
    shop.read().check().unwrap();
    assert_eq!(shop.counted(period(0, 3), "/0")[0], Value::Unsigned(1));
    assert_eq!(shop.read().profile(period(0, 3)).unwrap().missed_ticks, 1);
}

#[test]
fn any_damaged_byte_of_a_frame_gives_an_answer_or_an_error() {
    let mut shop = Shop::new(u64::MAX);
    let segment = shop.segment.clone();
    let _request = segment.activity("GET /");
    for second in 0..2 {
        shop.request("/", 0.5);
        shop.look(second);
    }
    let (database, recording, mut refused) = (shop.store.database(), shop.read(), 0);
    for table in ["samples", "changes", "totals"] {
        let first =
            format!("SELECT data FROM {table} WHERE rowid = (SELECT min(rowid) FROM {table})");
        let sound: Vec<u8> = database.query_row(&first, [], |row| row.get(0)).unwrap();
        let put = |data: &[u8]| {
            database.execute(&format!("UPDATE {table} SET data = ?"), [data]).unwrap()
        };
        for (at, byte) in (0..sound.len()).flat_map(|at| [(at, 0), (at, 3), (at, 0xff)]) {
            put(&[&sound[..at], &[byte], &sound[at + 1..]].concat());
            refused += usize::from(
                recording.check().and(recording.moments(period(0, 2), |_| Ok(()))).is_err(),
            );
        }
        put(&sound);
    }
    assert!(refused > 0 && recording.check().is_ok());
    database.execute("UPDATE samples SET data = x'ff' WHERE rowid = 1", []).unwrap();
    shop.store.keep_up(at(DAY + 100)).unwrap();
    assert_eq!(recording.profile(period(0, 2)).unwrap().ticks, 1);
}
