//! A block that has had another use shows nothing of it.

use shmstat_layout::memory::access::Effort;
use shmstat_layout::ops::admin::Admin;
use shmstat_layout::sets::names;

use crate::memory;
use crate::race::race;
use crate::server::{DIRT, Process, Segment, lone, other};

fn id_of(process: Process, name: &'static str) -> impl Fn() -> String {
    move || names::intern(process.writer, name, names::Sort::Wait).unwrap().to_string()
}

/// Old words look like taken rows. Whoever skipped one would cost the set that place.
#[test]
fn no_row_of_a_new_page_is_skipped() {
    let segment = Segment::new();
    race()
        .thread(id_of(segment.attach(), "a"))
        .thread(id_of(segment.attach(), "b"))
        .expect(&["1 | 2", "2 | 1"]);
}

#[test]
fn a_new_page_is_seen_empty() {
    let segment = Segment::new();
    race()
        .thread(id_of(segment.attach(), "a"))
        .thread(move || format!("{:?}", names::name(segment.view(), 2)))
        .expect(&["1 | Ok(None)"]);
}

/// The new kind gets the block of a removed one, which a pin that came too late still names. Only
/// when there is garbage does the collector look for pins.
#[test]
fn a_collector_follows_no_old_link_in_a_new_kind() {
    let segment = Segment::new();
    let (process, late, collector) = (segment.worker(), segment.worker(), segment.attach());
    let garbage = process.register(&other()).series("a").unwrap();
    segment.dead_worker(&lone(), &["a"], 1);
    let removed = segment.kind().unwrap();
    collector.remove_kind_and_collect();
    segment.soil(DIRT);
    assert!(!memory::run_for(2, || _ = Admin::new(late.writer, removed)));
    process.admin_of("other").unwrap().remove_series(garbage).unwrap();
    race()
        .thread(move || _ = process.open(&lone()))
        .thread(move || _ = collector.fold(Effort::Everything))
        .then(move || segment.audited())
        .expect(&["empty"]);
}

/// Every old word is the attach id of the process that gets the body. It is even, like a tenure that has begun.
#[test]
fn a_new_slot_is_not_read_before_it_is_cleared() {
    let segment = Segment::new();
    let [_, process] = [(); 2].map(|()| segment.attach());
    segment.soil(process.writer.id().get());
    let pids = move || Vec::from_iter(segment.census().slots.iter().map(|slot| slot.identity.pid));
    race()
        .thread(move || _ = process.claim_slot().unwrap())
        .thread(move || format!("{:?}", pids()))
        .expect(&["[]", "[2]"]);
}
