//! Upkeep in steps, and segments with many series or kinds.

use shmstat::{Definition, Error, Field, Selection};
use shmstat_test_support::{in_child, linger};

use crate::*;

const SERIES: u64 = 9000;

fn count_all(hits: &shmstat::Handle<Hits>) {
    (0..SERIES).for_each(|id| hits.update(Id { id }, |m| m.count.inc()));
}

/// Three workers have used every series and died together. Also gives the bytes that they left.
fn after_three_deaths() -> (Segment, shmstat::Handle<Hits>, u64) {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    drop([(); 3].map(|()| linger(|| count_all(&hits))));
    let dead = dead_bytes(&segment);
    assert!(dead > 3 * 24 * SERIES, "{dead}");
    (segment, hits, dead)
}

fn dead_bytes(segment: &Segment) -> u64 {
    segment.reader().check().unwrap().dead
}

#[test]
fn no_one_call_folds_a_large_worker_and_even_brief_workers_get_there() {
    let (segment, hits, left) = after_three_deaths();
    let brief_workers =
        |count| (0..count).for_each(|_| in_child(|| hits.update(Id { id: 0 }, |m| m.count.inc())));
    // One of these begins a round.
    brief_workers(9);
    assert!(dead_bytes(&segment) >= left);
    let mut workers = 9;
    while dead_bytes(&segment) > left / 3 {
        assert!(workers < 1000, "the dead are never folded");
        brief_workers(50);
        workers += 50;
        assert_eq!(grand_total(&kind(&segment, "hits")), 3 * SERIES + workers);
    }
    assert_tidy(&segment);
}

#[test]
fn a_worker_that_needs_room_folds_the_dead_as_it_goes_on() {
    let (segment, hits, _) = after_three_deaths();
    let size = snapshot(&segment).segment.size;
    for round in 4..14 {
        in_child(|| count_all(&hits));
        let all = kind(&segment, "hits").series;
        assert!(all.iter().all(|series| series.total == [Value::Unsigned(round)]));
    }
    assert!(snapshot(&segment).segment.size <= size + 2 * 32 * SERIES);
    assert_tidy(&segment);
}

#[test]
fn a_large_kind_evicts_in_steps_and_only_once_it_has_been_full() {
    #[derive(Kind)]
    #[kind(labels = Id, series_limit = 5000, evict_by = calls)]
    struct Queries {
        calls: Counter,
    }

    let segment = segment();
    let queries = segment.register::<Queries>().unwrap();
    let call = |id, calls| queries.update(Id { id }, |m| m.calls.add(calls));
    in_child(|| (0..100).for_each(|id| call(id, 1_000_000)));
    (100..5000).for_each(|id| call(id, 1));
    let full = kind(&segment, "queries");
    assert_eq!((full.series.len(), full.evicted), (5000, 0));

    (5000..12_000).for_each(|id| call(id, 1));
    let flooded = kind(&segment, "queries");
    assert!(flooded.overflow().is_none() && (4600..=5000).contains(&flooded.series.len()));
    assert_eq!(flooded.evicted + flooded.series.len() as u64, 12_000);
    let is_hot = |series: &&SeriesSnapshot| series.total == [Value::Unsigned(1_000_000)];
    assert_eq!(flooded.series.iter().filter(is_hot).count(), 100);
    assert!(flooded.get(&["11999"]).is_some());
}

#[test]
fn many_series_count_on_through_switches_and_a_removal() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    for on in [true, false, true, false, true] {
        segment.switch_kind("hits", on).unwrap();
        count_all(&hits);
    }
    assert_eq!(grand_total(&kind(&segment, "hits")), 3 * SERIES);
    segment.remove(&Selection::kind("hits")).unwrap();
    count_all(&hits);
    assert_eq!(grand_total(&kind(&segment, "hits")), SERIES);
    assert_tidy(&segment);
}

#[test]
fn among_many_kinds_that_are_registered_in_a_row_a_taken_name_is_still_refused() {
    let segment = segment();
    let register = |kind: &str, name: String| {
        let field = Field::counter("n").exported_name(name);
        segment.register_definition(Definition::new(kind).field(field)).map(drop)
    };
    in_child(|| register("theirs", "name".into()).unwrap());
    for number in 0..600 {
        register(&format!("kind{number}"), format!("name{number}")).unwrap();
        if number % 100 == 99 {
            for (name, owner) in [
                (format!("name{number}"), format!("kind{number}")),
                ("name".into(), "theirs".into()),
            ] {
                let refusal = register("rival", name).unwrap_err();
                assert!(matches!(refusal, Error::Collision { other, .. } if other == owner));
            }
        }
    }
    segment.remove(&Selection::kind("kind599")).unwrap();
    register("rival", "name599".into()).unwrap();
}
