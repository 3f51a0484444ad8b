//! Series limits, long labels, text and eviction.

use shmstat::{Definition, Field, Selection};
use shmstat_test_support::{fork, in_child};

use crate::*;

#[derive(Kind)]
#[kind(labels = Id, series_limit = 10)]
struct Few {
    count: Counter,
}

fn ordinary(kind: &KindSnapshot) -> usize {
    kind.series.iter().filter(|series| !series.overflow).count()
}

#[test]
fn past_the_limit_updates_overflow_and_the_total_stays_exact() {
    let segment = segment();
    let few = segment.register::<Few>().unwrap();
    let count =
        |ids: std::ops::Range<u64>| ids.for_each(|id| few.update(Id { id }, |m| m.count.inc()));
    count(0..10);
    assert!(kind(&segment, "few").overflow().is_none());

    let racers: Vec<_> = (0..4).map(|_| fork(|_| count(0..1000))).collect();
    racers.into_iter().for_each(|racer| racer.join());
    assert_tidy(&segment);
    let few = kind(&segment, "few");
    assert_eq!((ordinary(&few), grand_total(&few)), (10, 4010));
    assert_eq!(few.overflow().unwrap().total, [Value::Unsigned(3960)]);
    let shortages = snapshot(&segment).shortages;
    assert_eq!((shortages.series, shortages.dropped_updates), (3960, 0));
}

#[test]
fn a_thread_that_overflows_still_finds_what_others_insert_and_the_room_that_they_make() {
    let segment = segment();
    let definition = shmstat::Definition::new("few").label("id").series_limit(1);
    let few =
        segment.register_definition(definition.field(shmstat::Field::counter("count"))).unwrap();
    let count = |id| few.update(&[id], |update| update.add(0, 1));
    let total = |id| segment.reader().series("few", &[id]).unwrap().unwrap().series.total;
    let remove = |id| segment.remove(&shmstat::Selection::series("few", &[id])).unwrap();
    ["a", "b", "b", "b"].into_iter().for_each(count);
    remove("a");
    shmstat_test_support::in_child(|| count("b"));
    ["c", "b", "c"].into_iter().for_each(count);
    assert_eq!(total("b"), [Value::Unsigned(2)]);
    remove("b");
    count("c");
    assert_eq!(total("c"), [Value::Unsigned(1)]);
    assert_eq!(kind(&segment, "few").overflow().unwrap().total, [Value::Unsigned(5)]);
    assert_eq!(snapshot(&segment).shortages.series, 5);
}

#[test]
fn processes_that_race_to_fill_a_kind_exactly_never_overflow() {
    for _ in 0..30 {
        let segment = segment();
        let few = segment.register::<Few>().unwrap();
        let racers: Vec<_> = (0..4)
            .map(|_| fork(|_| (0..10).for_each(|id| few.update(Id { id }, |m| m.count.inc()))))
            .collect();
        racers.into_iter().for_each(|racer| racer.join());
        let few = kind(&segment, "few");
        assert_eq!((few.series.len(), ordinary(&few), grand_total(&few)), (10, 10, 40));
    }
}

#[test]
fn the_limit_changes_while_running_even_for_held_handles() {
    let segment = segment();
    let few = segment.register::<Few>().unwrap();
    let held: Vec<_> = (0..30).map(|id| few.series(Id { id })).collect();
    let count = || {
        held.iter().for_each(|series| series.update(|m| m.count.inc()));
        ordinary(&kind(&segment, "few"))
    };
    assert_eq!(count(), 10);
    assert!(segment.set_series_limit("few", 20).unwrap());
    // Registering again does not undo it.
    in_child(|| drop(segment.register::<Few>().unwrap()));
    assert_eq!(count(), 20);
    segment.set_series_limit("few", 19).unwrap();
    assert_eq!(count(), 20);
    segment.remove(&Selection::series("few", &["0"])).unwrap();
    assert_eq!(count(), 19);
    segment.remove(&Selection::series("few", &["1"])).unwrap();
    assert_eq!(count(), 19);
    assert!(!segment.set_series_limit("absent", 5).unwrap());
    assert!(complaint(segment.set_series_limit("few", 0)).contains("from 1 to 16000000"));
}

#[test]
fn a_changed_limit_lasts_until_a_redeploy_declares_another_or_the_kind_is_removed() {
    let segment = segment();
    let deploy = |field, limit| {
        let few = Definition::new("few").label("id").field(Field::counter(field));
        drop(segment.register_definition(few.series_limit(limit)).unwrap());
        kind(&segment, "few").series_limit
    };
    assert_eq!(deploy("first", 10), 10);
    segment.set_series_limit("few", 20).unwrap();
    assert_eq!(deploy("second", 10), 20);
    assert_eq!(deploy("third", 30), 30);
    segment.set_series_limit("few", 40).unwrap();
    segment.remove(&Selection::kind("few")).unwrap();
    assert_eq!(deploy("third", 30), 30);
}

fn resident_bytes() -> u64 {
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    statm.split(' ').nth(1).unwrap().parse::<u64>().unwrap() * 4096
}

#[test]
fn a_million_distinct_labels_grow_neither_the_segment_nor_the_heap() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    in_child(|| {
        let flood = |ids: std::ops::Range<u64>| {
            ids.for_each(|id| hits.update(Id { id }, |m| m.count.inc()))
        };
        flood(0..20_000);
        let (size, resident) = (snapshot(&segment).segment.size, resident_bytes());
        flood(20_000..1_000_000);
        assert!(resident_bytes() < resident + (1 << 20));
        assert_eq!(snapshot(&segment).segment.size, size);
    });
    let hits = kind(&segment, "hits");
    assert_eq!((ordinary(&hits), grand_total(&hits)), (10_000, 1_000_000));
}

#[test]
fn a_kind_can_hold_a_million_series() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    segment.set_series_limit("hits", 2_000_000).unwrap();
    // In a child, so that the other tests' forks stay cheap.
    in_child(|| {
        (0..1_000_000).for_each(|id| hits.update(Id { id }, |m| m.count.add(id)));
        assert_eq!(
            segment.reader().series("hits", &["999999"]).unwrap().unwrap().series.total,
            [Value::Unsigned(999_999)]
        );
        let hits = segment.reader().kind("hits").unwrap().unwrap();
        assert_eq!((ordinary(&hits), grand_total(&hits)), (1_000_000, 999_999 * 500_000));
    });
}

#[test]
fn any_text_is_a_label_and_one_that_is_too_long_is_never_merged_silently() {
    let segment = segment();
    let http = segment.register::<Http>().unwrap();
    let longest = "é".repeat(2048);
    let routes = ["", "\0", "\0\0", "a\"b\\c\n\u{1b}[0m", "🦀", &longest];
    for route in routes.into_iter().chain([format!("{longest}a").as_str(), &format!("{longest}b")])
    {
        http.update(Request { route, status: 200 }, |m| m.requests.inc());
    }
    routes.into_iter().for_each(|route| assert_eq!(parts(&segment, "http", &[route, "200"])[0], 1));
    assert_eq!(kind(&segment, "http").overflow().unwrap().total[0], Value::Unsigned(2));
    assert_eq!(snapshot(&segment).shortages.labels, 2);
}

#[derive(Kind)]
#[kind(labels = Id, series_limit = 100, evict_by = calls)]
struct Statements {
    calls: Counter,
}

#[test]
fn a_series_keeps_the_text_that_it_was_created_with() {
    let segment = segment();
    let statements = segment.register::<Statements>().unwrap();
    in_child(|| statements.update_with_text(Id { id: u64::MAX }, "SELECT 1", |m| m.calls.inc()));
    statements.update_with_text(Id { id: u64::MAX }, "select 2", |m| m.calls.inc());
    statements.series_with_text(Id { id: 1 }, &"語".repeat(6000));
    assert_eq!(
        series(&segment, "statements", &["18446744073709551615"]).text.as_deref(),
        Some("SELECT 1")
    );
    assert_eq!(series(&segment, "statements", &["1"]).text, Some("語".repeat(5461)));
}

#[test]
fn eviction_keeps_the_hot_and_makes_room_for_the_newly_hot() {
    let segment = segment();
    let statements = segment.register::<Statements>().unwrap();
    let call = |id, calls| statements.update_with_text(Id { id }, "SELECT", |m| m.calls.add(calls));
    let has =
        |id: u64| segment.reader().series("statements", &[&id.to_string()]).unwrap().is_some();
    // Last week's, counted by a process that has gone.
    in_child(|| (0..50).for_each(|id| call(id, 1_000_000)));

    let newly_hot = 777;
    let flood = |ids: std::ops::Range<u64>| {
        for id in ids {
            call(id, 1);
            call(newly_hot, u64::from(id % 10 == 0));
        }
        snapshot(&segment).segment.size
    };
    let size = flood(1000..4000);
    assert_eq!(flood(4000..21_000), size);
    assert!((0..50).all(has));
    assert_eq!(parts(&segment, "statements", &["777"])[0], 2000);

    let statements = kind(&segment, "statements");
    assert!(statements.overflow().is_none() && statements.series.len() <= 100);
    assert_eq!(statements.evicted + statements.series.len() as u64, 20_051);
}

#[test]
fn a_newly_hot_series_gets_its_row_in_a_kind_that_is_full_of_old_giants() {
    let segment = segment();
    let statements = segment.register::<Statements>().unwrap();
    (0..100)
        .for_each(|id| statements.update(Id { id }, |m| m.calls.add(1_000_000_000 + id * 1000)));
    for id in 1000..2000 {
        statements.update(Id { id }, |m| m.calls.inc());
        statements.update(Id { id: 777 }, |m| m.calls.inc());
    }
    assert!(parts(&segment, "statements", &["777"])[0] > 900);
}
