//! Counting each exit once, wherever its fold has got to.

use shmstat_layout::memory::access::Effort;
use shmstat_layout::state::departed::Departed;

use crate::race::{expect_of_all, race};
use crate::server::{Process, Segment};

/// A worker whose activity names it.
fn worker(segment: Segment, activity: &str) -> Process {
    let process = segment.attach();
    process.claim_slot().unwrap().1.set_activity(activity, false, 1);
    process
}

/// The number of exits, and each departure's pid and last activity.
fn departures(segment: Segment) -> String {
    let census = segment.census();
    let show =
        |Departed { slot, .. }| format!(" {}:{}", slot.identity.pid, slot.activity.unwrap().text);
    let departures: String = census.departures.into_iter().map(show).collect();
    format!("{} exits{departures}", census.exits.iter().sum::<u64>())
}

#[test]
fn a_departure_shows_its_last_activity() {
    let segment = Segment::new();
    let process = segment.attach();
    let (_, slot) = process.claim_slot().unwrap();
    slot.set_activity("first", false, 1);
    race()
        .thread(move || {
            slot.set_activity("last", false, 2);
            process.die();
        })
        .thread(move || departures(segment))
        .expect(&["0 exits", "1 exits 1:last"]);
}

#[test]
fn an_exit_counts_once_during_its_fold() {
    let segment = Segment::new();
    worker(segment, "a").die();
    let folder = segment.attach();
    race()
        .thread(move || _ = folder.fold(Effort::Routine))
        .thread(move || departures(segment))
        .expect(&["1 exits 1:a"]);
}

#[test]
fn an_exit_counts_once_while_its_slot_changes_hands() {
    let segment = Segment::with_slots(1);
    worker(segment, "a").die();
    let next = segment.attach();
    race()
        .thread(move || _ = next.claim_slot().unwrap())
        .thread(move || departures(segment))
        .depth(3)
        .expect(&["1 exits 1:a"]);
}

/// The ring keeps one departure in two cells, so the third takes the first one's.
#[test]
fn an_overwritten_departure_is_left_out() {
    let segment = Segment::new();
    worker(segment, "a").die();
    let folder = segment.attach();
    folder.fold(Effort::Routine);
    ["bb", "cccccccccccc"].iter().for_each(|activity| worker(segment, activity).die());
    race()
        .thread(move || _ = folder.fold(Effort::Routine))
        .thread(move || departures(segment))
        .depth(3)
        .expect(&[
            "3 exits 1:a 3:bb 4:cccccccccccc",
            "3 exits 3:bb 4:cccccccccccc",
            "3 exits 4:cccccccccccc",
        ]);
}

#[test]
fn an_exit_without_a_slot_counts_once_while_its_stand_in_is_freed_and_reused() {
    let segment = Segment::new();
    let (gone, next) = (segment.attach(), segment.attach());
    gone.claim_stand_in();
    gone.die();
    race()
        .thread(move || {
            next.fold(Effort::Routine);
            next.claim_stand_in();
        })
        .thread(move || {
            let census = segment.census();
            let gone = census.departures.iter().map(|departed| departed.slot.identity.pid);
            assert!(census.slots.iter().all(|slot| slot.identity.pid == 2));
            format!("{:?} {:?}", census.exits, Vec::from_iter(gone))
        })
        .then(move || segment.audit())
        .expect(&["[0, 1] [1]"]);
}

#[test]
fn a_process_without_a_slot_that_is_killed_at_any_store_leaks_nothing() {
    let races = (0..40).map(|stores| {
        let segment = Segment::new();
        let process = segment.attach();
        process.die_in(stores, || _ = process.claim_stand_in());
        race().thread(move || segment.exits().to_string()).then(move || segment.audit())
    });
    expect_of_all(races, &["0", "1"]);
}
