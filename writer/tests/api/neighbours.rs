//! One worker cannot silence the others, whatever it uses up.

use std::sync::Barrier;

use shmstat::{Definition, Field, Selection};
use shmstat_test_support::{alone, eventually, in_child, linger};

use crate::*;

/// A new worker's 1,000 updates to a series that exists must all count.
#[track_caller]
fn assert_new_worker_counts(segment: &Segment) {
    let hits = segment.register::<Hits>().unwrap();
    let [before, ..] = parts(segment, "hits", &["0"]);
    in_child(|| (0..1000).for_each(|_| hits.update(Id { id: 0 }, |m| m.count.inc())));
    assert_eq!(parts(segment, "hits", &["0"])[0], before + 1000);
    assert_eq!(snapshot(segment).shortages.dropped_updates, 0);
}

fn with_first_hit(segment: Segment) -> Segment {
    segment.register::<Hits>().unwrap().update(Id { id: 0 }, |m| m.count.inc());
    segment
}

#[test]
fn threads_that_have_ended_give_their_slots_back() {
    const THREADS: usize = 1100;
    alone(|| {
        let segment = with_first_hit(segment());
        let (hits, all_there) = (segment.register::<Hits>().unwrap(), Barrier::new(THREADS));
        let work = || {
            hits.update(Id { id: 0 }, |m| m.count.inc());
            all_there.wait();
        };
        std::thread::scope(|scope| {
            let spawn =
                |_| std::thread::Builder::new().stack_size(1 << 18).spawn_scoped(scope, work);
            let threads = Vec::from_iter((0..THREADS).map(spawn));
            threads.into_iter().for_each(|thread| thread.unwrap().join().unwrap());
        });
        assert!(snapshot(&segment).segment.slots_used <= 2);
        assert_eq!(parts(&segment, "hits", &["0"]), [1101, 1101, 0]);
        assert_new_worker_counts(&segment);
    });
}

#[test]
fn a_worker_with_no_slot_counts_is_listed_and_is_folded() {
    let segment = with_first_hit(Segment::options().slots(1024).unnamed().unwrap());
    let tasks = Vec::from_iter((0..1100).map(|_| segment.task_slot()));
    assert_new_worker_counts(&segment);

    let pool = Definition::new("pool").field(Field::gauge("size", shmstat::Combine::Each));
    let worker = linger(|| {
        segment.set_role("late").unwrap();
        segment.register_definition(pool).unwrap().update(&[], |m| m.set(0, 7));
    });
    let share = series(&segment, "pool", &[]).shares.remove(0);
    assert_eq!((share.process.pid, &*share.role), (worker.pid(), "late"));
    assert_eq!(share.values, [Value::Signed(7)]);
    let now = snapshot(&segment);
    let row = now.slots.iter().find(|slot| slot.process.pid == worker.pid()).unwrap();
    assert_eq!((row.index, &*row.role, now.segment.processes), (1024, "late", 2));

    let pid = worker.pid();
    worker.kill();
    for _ in ["as it lies", "once folded"] {
        let now = snapshot(&segment);
        assert_eq!((now.exits.unexplained, now.segment.processes), (2, 1));
        assert!(now.departures.iter().any(|departure| departure.slot.process.pid == pid));
        assert_eq!(parts(&segment, "hits", &["0"]), [1001, 1, 1000]);
        assert_tidy(&segment);
    }
    drop(tasks);
}

#[test]
fn workers_with_no_slot_leave_nothing_behind() {
    let segment = with_first_hit(Segment::options().slots(1).unnamed().unwrap());
    let hits = segment.register::<Hits>().unwrap();
    let size_after = |workers| {
        (0..workers).for_each(|_| in_child(|| hits.update(Id { id: 0 }, |m| m.count.inc())));
        snapshot(&segment).segment.size
    };
    assert_eq!(size_after(20), size_after(300));
    assert_eq!(
        (snapshot(&segment).exits.unexplained, parts(&segment, "hits", &["0"])[0]),
        (320, 321)
    );
}

#[test]
fn a_runaway_label_overflows_and_leaves_room_for_new_workers_and_upkeep() {
    for megabytes in [1, 2, 8] {
        let segment =
            with_first_hit(Segment::options().max_size(megabytes << 20).unnamed().unwrap());
        let visits = Definition::new("visits").label("path").series_limit(1_000_000);
        let visits = segment.register_definition(visits.field(Field::counter("count"))).unwrap();
        let visit = |path: u64| visits.update(&[&path.to_string()], |m| m.add(0, 1));
        let runaway = linger(|| (0..40_000).for_each(visit));

        let (flooded, shortages) = (kind(&segment, "visits"), snapshot(&segment).shortages);
        assert_eq!(grand_total(&flooded), 40_000);
        assert_eq!(flooded.overflow().unwrap().total, [Value::Unsigned(shortages.memory)]);
        let neighbours = [(); 8].map(|()| linger(|| (0..50).for_each(visit)));
        assert_new_worker_counts(&segment);
        assert_eq!(parts(&segment, "visits", &["49"])[0], 9);

        // A small kind may still have its first error, say.
        segment.register::<Hits>().unwrap().update(Id { id: 500 }, |m| m.count.inc());
        assert_eq!(parts(&segment, "hits", &["500"])[0], 1);

        drop((runaway, neighbours));
        segment.remove(&Selection::kind("visits")).unwrap();
        eventually("new series are let in again", || {
            (0..100).for_each(visit);
            kind(&segment, "visits").get(&["99"]).map(drop)
        });
    }
}

#[test]
fn waits_with_ids_in_their_names_leave_room_for_roles_states_and_tools() {
    let segment = with_first_hit(segment());
    let refused =
        |name: &dyn Fn(usize) -> Result<(), shmstat::Error>| (0..).position(|id| name(id).is_err());
    assert_eq!(refused(&|id| segment.wait_event(&format!("db:{id}")).map(drop)), Some(16_384));
    segment.set_role("worker").unwrap();
    assert_eq!(refused(&|id| segment.state(&format!("job {id}")).map(drop)), Some(1023));
    segment.set_role("shmstat").unwrap();
    assert_eq!(snapshot(&segment).slots[0].role, "shmstat");
    assert_new_worker_counts(&segment);
}

#[test]
fn names_cannot_fill_a_small_segment() {
    let segment = with_first_hit(Segment::options().max_size(2 << 20).unnamed().unwrap());
    (0..16_000).for_each(|id| drop(segment.wait_event(&format!("db:{id:200}")).unwrap()));
    assert!(snapshot(&segment).shortages.memory > 0);
    assert_new_worker_counts(&segment);
    // It needs blocks of sizes that nothing has used yet.
    segment.register::<Http>().unwrap().update(CART, |m| m.requests.inc());
    assert_eq!(parts(&segment, "http", &["/cart", "200"])[0], 1);
}
