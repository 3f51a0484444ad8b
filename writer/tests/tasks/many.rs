//! Very many tasks at once.

use shmstat::{Definition, Field, FutureExt};
use shmstat_test_support::{eventually, fork};

use crate::*;

#[test]
fn ten_thousand_tasks_have_a_slot_each_and_churn_adds_few_more() {
    const TASKS: usize = 10_000;
    let segment = segment();
    let mut tasks = Vec::from_iter((0..TASKS).map(|_| segment.task_slot()));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..10 * TASKS {
        tasks[random.usize(..TASKS)] = segment.task_slot();
    }
    let snapshot = segment.reader().snapshot().unwrap();
    assert_eq!((snapshot.slots.len(), snapshot.shortages), (TASKS + 1, Default::default()));
    let highest = snapshot.slots.iter().map(|slot| slot.index).max().unwrap();
    assert!((highest as usize) < TASKS * 13 / 10, "{highest}");
    drop(tasks);
    assert_eq!(segment.reader().snapshot().unwrap().segment.slots_used, 2, "its own, and a spare");
}

#[test]
fn every_slot_of_a_large_table_can_be_had_and_had_again() {
    let segment = Segment::options().slots(2000).unnamed().unwrap();
    let mut tasks = Vec::from_iter((0..2100).map(|_| segment.task_slot()));
    let snapshot = segment.reader().snapshot().unwrap();
    assert_eq!((snapshot.slots.len(), snapshot.shortages.slots), (2000, 101));
    drop(tasks.remove(1500));
    eventually("the free slot is found", || {
        let _task = segment.task_slot();
        (slots(&segment).len() == 2000).then_some(())
    });
}

#[test]
fn a_flood_of_tasks_leaves_room_for_another_worker_s_new_series() {
    let segment = Segment::options().max_size(4 << 20).slots(4096).unnamed().unwrap();
    let hits = Definition::new("hits").label("page").field(Field::counter("count"));
    let _tasks = Vec::from_iter((0..4000).map(|_| segment.task_slot()));
    fork(|_| {
        let hits = segment.register_definition(hits).unwrap();
        (0..1000).for_each(|page| hits.update(&[&page.to_string()], |m| m.add(0, 1)));
    })
    .join();
    let shortages = segment.reader().snapshot().unwrap().shortages;
    assert!(shortages.slots > 0 && shortages.dropped_updates == 0, "{shortages:?}");
    assert_eq!(total(&segment, "hits", &["999"]), Some(Value::Unsigned(1)));
}

/// The counts of each phase are changed from several threads, and must come out even.
#[test]
fn tasks_that_wake_each_other_on_many_threads_end_with_nothing_shown() {
    let segment = segment();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap();
    let (shared, query) = (segment.task_slot(), segment.wait_event("db:query").unwrap());
    let spawn = |_| {
        let (segment, query) = (segment.clone(), query.clone());
        let task = async move {
            for _ in 0..200 {
                let child = tokio::task::yield_now().in_slot(shmstat::TaskSlot::current());
                let (child, own) = (tokio::spawn(child), segment.task_slot());
                child.in_wait(&query).in_slot(own).await.unwrap();
            }
        };
        runtime.spawn(task.in_slot(shared.clone()))
    };
    Vec::from_iter((0..50).map(spawn)).into_iter().for_each(|task| runtime.block_on(task).unwrap());
    drop(runtime);
    assert_eq!(rows(&segment), ["task"]);
    let mut last = Box::pin(std::future::pending::<()>().in_slot(shared));
    assert!(poll(last.as_mut()).is_pending());
    assert_eq!(rows(&segment), ["awaiting"]);
    assert_eq!(segment.reader().snapshot().unwrap().shortages, Default::default());
}
