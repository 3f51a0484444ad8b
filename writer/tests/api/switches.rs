//! Switching activities, waits and kinds off and on.

use shmstat::{Combine, Definition, Field, Gauge, Selection};
use shmstat_test_support::fork;

use crate::*;

#[derive(Kind)]
#[kind(labels = Id, series_limit = 3)]
struct Pool {
    taken: Counter,
    open: Gauge,
}

fn pool(segment: &Segment, id: &str) -> [Option<f64>; 2] {
    let total = series(segment, "pool", &[id]).total;
    [total[0].as_f64(), total[1].as_f64()]
}

#[test]
fn a_kind_that_is_off_keeps_its_totals_and_counts_no_more_in_any_worker() {
    let segment = segment();
    let (http, hits) = (segment.register::<Http>().unwrap(), segment.register::<Hits>().unwrap());
    let lone = Definition::new("lone").label("l").field(Field::counter("count"));
    let lone = segment.register_definition(lone).unwrap();
    let (cart, held) = (http.series(CART), lone.series(&["a"]));
    let mut worker = fork(|parent| {
        loop {
            http.update(CART, |m| m.requests.inc());
            cart.update(|m| m.requests.inc());
            lone.update(&["a"], |m| m.add(0, 1));
            held.update(|m| m.add(0, 1));
            held.add(0, 1);
            hits.update(Id { id: 1 }, |m| m.count.inc());
            parent.pause();
        }
    });
    worker.await_pause();
    let totals = || {
        [("http", &["/cart", "200"][..]), ("lone", &["a"]), ("hits", &["1"])]
            .map(|(kind, labels)| parts(&segment, kind, labels)[0])
    };
    let mut expected = [2, 3, 1];
    for on in [false, false, true, false, true, true] {
        ["lone", "http"].iter().for_each(|kind| segment.switch_kind(kind, on).unwrap());
        (0..2).for_each(|_| worker.step());
        let counted = 2 * u64::from(on);
        expected = [expected[0] + 2 * counted, expected[1] + 3 * counted, expected[2] + 2];
        assert_eq!(totals(), expected);
        let off = snapshot(&segment).segment.switched_off.kinds;
        assert_eq!(off, if on { &[][..] } else { &["http", "lone"] });
    }
    assert_eq!(kind(&segment, "http").reset_at, None);
    assert_eq!(snapshot(&segment).shortages, Default::default());
    assert!(complaint(segment.switch_kind("htpp", false)).contains("no such kind"));
}

#[test]
fn a_reset_leaves_a_kind_off_and_a_removal_forgets_that() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    let hit = || hits.update(Id { id: 1 }, |m| m.count.inc());
    segment.switch_kind("hits", false).unwrap();
    hit();
    segment.reset(&Selection::everything()).unwrap();
    hit();
    assert_eq!(kind(&segment, "hits").series, []);
    segment.remove(&Selection::kind("hits")).unwrap();
    hit();
    assert_eq!(parts(&segment, "hits", &["1"])[0], 1);
}

/// Any mix of handles, updates and switches, against a model.
#[test]
fn gauges_go_on_while_their_kind_is_off() {
    let segment = segment();
    let handles = [(); 2].map(|()| segment.register::<Pool>().unwrap());
    let dynamic = Definition::new("pool").label("id").series_limit(3);
    let dynamic = dynamic.field(Field::counter("taken")).field(Field::gauge("open", Combine::Sum));
    let dynamic = segment.register_definition(dynamic).unwrap();
    let held = [0, 1].map(|id| (handles[0].series(Id { id }), dynamic.series(&[&id.to_string()])));
    held.iter().for_each(|held| held.0.update(|m| m.open.set(0)));
    let (mut random, mut on, mut model) = (fastrand::Rng::with_seed(7), true, [[0.0; 2]; 2]);
    for _ in 0..3000 {
        if random.u8(..6) == 0 {
            on = !on;
            segment.switch_kind("pool", on).unwrap();
        }
        let (id, opens) = (random.usize(..2), random.bool());
        let derived = |m: &mut Pool| {
            m.taken.inc();
            opens.then(|| m.open.inc());
        };
        let by_position = |m: &mut shmstat::Update| (0..=opens.into()).for_each(|at| m.add(at, 1));
        match random.usize(..6) {
            handle @ (0 | 1) => handles[handle].update(Id { id: id as u64 }, derived),
            2 => held[id].0.update(derived),
            3 => dynamic.update(&[&id.to_string()], by_position),
            4 => held[id].1.update(by_position),
            _ => (0..=opens.into()).for_each(|at| held[id].1.add(at, 1)),
        }
        model[id] = [model[id][0] + f64::from(on), model[id][1] + f64::from(opens)];
        assert_eq!(pool(&segment, &id.to_string()), model[id].map(Some));
    }
}

#[test]
fn with_waits_off_none_is_shown_and_open_ones_still_end() {
    let segment = segment();
    let (query, task) = (segment.wait_event("db:query").unwrap(), segment.task_slot());
    let enter = || (query.enter(), task.wait(&query), task.run(|| query.enter()));
    let depths = || Vec::from_iter(snapshot(&segment).slots.iter().map(|slot| slot.waits.len()));
    let before = enter();
    segment.switch_waits(false);
    let during = enter();
    assert_eq!(depths(), [1, 2]);
    assert!(snapshot(&segment).segment.switched_off.waits);
    drop(before);
    assert_eq!(depths(), [0, 0]);
    segment.switch_waits(true);
    let _after = enter();
    drop(during);
    assert_eq!(depths(), [1, 2]);
}

#[test]
fn with_activities_off_a_slot_is_busy_but_has_no_text() {
    let segment = segment();
    let shown = || snapshot(&segment).slots[0].current_activity().map(|it| it.text.clone());
    segment.switch_activities(false);
    let secret = segment.activity("password=hunter2");
    assert_eq!(shown().as_deref(), Some(""));
    assert!(!snapshot(&segment).slots[0].is_idle());
    assert!(snapshot(&segment).segment.switched_off.activities);
    drop(secret);
    assert_eq!(shown(), None);
    segment.switch_activities(true);
    let _request = segment.activity("GET /");
    assert_eq!(shown().as_deref(), Some("GET /"));
}

#[test]
fn a_restored_segment_has_the_same_switches() {
    let segment = segment();
    segment.register::<Http>().unwrap().update(CART, |m| m.requests.inc());
    segment.switch_kind("http", false).unwrap();
    segment.switch_activities(false);
    let restored = Segment::options().restore(snapshot(&segment)).unnamed().unwrap();
    restored.register::<Http>().unwrap().update(CART, |m| m.requests.inc());
    let after = snapshot(&restored);
    assert_eq!(after.segment.switched_off, snapshot(&segment).segment.switched_off);
    assert_eq!(Http::totals(&after, CART).unwrap().requests, 1);
}
