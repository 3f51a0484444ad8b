//! Many attributes, and a job's counters.

use shmstat::TaskSlot;
use shmstat_test_support::linger;

use crate::*;

fn fill(task: &TaskSlot, attributes: usize, value: &str) {
    (0..attributes).for_each(|number| task.set_attribute(&format!("a{number}"), value));
}

#[test]
fn a_slot_has_sixteen_attributes_and_the_next_task_inherits_none() {
    let segment = segment();
    let mut size = None;
    for round in 0..200 {
        let tasks = [segment.task_slot(), segment.task_slot()];
        fill(&tasks[0], 17, "old");
        fill(&tasks[0], 16, "new");
        tasks[0].clear_attribute("a9");
        fill(&tasks[1], 5, "five");
        let snapshot = snapshot(&segment);
        let mut found = Vec::from_iter(snapshot.slots[1..].iter().map(|slot| &slot.attributes));
        found.sort_by_key(|attributes| attributes.len());
        assert_eq!([found[0].len(), found[1].len()], [5, 15]);
        assert!(found[1].iter().all(|(name, value)| name != "a9" && value == "new"));
        assert_eq!(snapshot.shortages.slot_details, round + 1);
        let live = segment.reader().check().unwrap().live;
        assert_eq!(*size.get_or_insert(live), live, "the room for them is used again");
    }
}

#[test]
fn a_job_has_eight_counters_which_a_nested_job_does_not_share() {
    let segment = segment();
    let counters = || snapshot(&segment).slots.remove(0).progress.unwrap().counters;
    let export = segment.progress("export", 10);
    export.set_counters(&[("bytes", 5), ("skipped", 1)]);
    export.set_counters(&[("bytes", 9)]);
    export.advance(1);
    let expected = [("bytes".to_owned(), 9), ("skipped".to_owned(), 1)];
    assert_eq!(counters(), expected);

    let nested = segment.progress("sort", 0);
    assert_eq!(counters(), []);
    (0..9).for_each(|number| {
        nested.set_counters(&[(&format!("{number}{}", "é".repeat(20)), number)])
    });
    assert_eq!(counters().pop(), Some((format!("7{}", "é".repeat(11)), 7)));
    assert_eq!(snapshot(&segment).shortages.slot_details, 1);
    drop(nested);
    assert_eq!(counters(), expected);
}

#[test]
fn a_departure_keeps_the_counters_and_as_many_attributes_as_fit() {
    for (activity, value, kept) in [(10, 10, 16..=16), (1024, 96, 7..=8)] {
        let segment = segment();
        let worker = linger(|| {
            let task = segment.task_slot();
            let job = task.progress("export", 10);
            job.set_counters(&[("bytes", 5)]);
            fill(&task, 16, &"v".repeat(value));
            std::mem::forget((task.activity(&"a".repeat(activity)), job));
        });
        worker.kill();
        let departed = || snapshot(&segment).departures.remove(0).slot;
        assert_eq!(departed().attributes.len(), 16);
        assert_tidy(&segment);
        // A departure's numbers take as many bytes as their values need.
        assert!(kept.contains(&departed().attributes.len()));
        assert_eq!(departed().progress.unwrap().counters, [("bytes".to_owned(), 5)]);
        assert_eq!(segment.reader().check().unwrap().live, 0);
    }
}
