//! Claiming slots, handing them on, and reading what their threads are doing.

use shmstat_layout::model::fault::Fault;
use shmstat_layout::state::annex::Annex;
use shmstat_layout::state::progress::Progress;
use shmstat_layout::state::slot::{Slot, SlotData};
use shmstat_layout::state::slot_table;

use crate::race::race;
use crate::server::{Process, Segment};

fn claim(process: Process) -> impl Fn() -> String {
    move || match process.claim_slot() {
        Ok((index, _)) => format!("slot {index}"),
        Err(Fault::NoSlot) => "none".into(),
        Err(fault) => panic!("{fault}"),
    }
}

/// A process's one slot, and a way to read it.
fn watched_slot() -> (Slot<'static>, impl Fn() -> SlotData + Copy) {
    let process = Segment::new().attach();
    let (index, slot) = process.claim_slot().unwrap();
    let view = process.segment.view();
    (slot, move || slot_table::read(view, index, process.writer.id()).unwrap().unwrap())
}

/// Each live process's pid, with its role and activity.
fn tenants(segment: Segment) -> String {
    let show = |slot: SlotData| {
        assert_eq!(
            (slot.process, slot.tenant.thread_id),
            (slot.identity.pid.into(), slot.identity.pid)
        );
        let activity = slot.activity.map_or("idle".into(), |activity| activity.text);
        format!("{} as {}, {activity}", slot.identity.pid, slot.tenant.role)
    };
    let tenants: Vec<String> = segment.census().slots.into_iter().map(show).collect();
    if tenants.is_empty() { "nobody".into() } else { tenants.join("; ") }
}

/// Both need a body, and so a longer file.
#[test]
fn two_processes_claim_different_slots() {
    let segment = Segment::empty(2);
    race()
        .thread(claim(segment.attach()))
        .thread(claim(segment.attach()))
        .then(move || segment.audit())
        .expect(&["slot 0 | slot 1", "slot 1 | slot 0"]);
}

#[test]
fn one_of_two_gets_a_dead_process_s_slot() {
    let segment = Segment::with_slots(1);
    segment.worker().die();
    race()
        .thread(claim(segment.attach()))
        .thread(claim(segment.attach()))
        .then(move || segment.audit())
        .expect(&["slot 0 | none", "none | slot 0"]);
}

#[test]
fn a_new_slot_is_seen_whole() {
    let segment = Segment::new();
    race()
        .thread(claim(segment.attach()))
        .thread(move || tenants(segment))
        .expect(&["slot 0 | nobody", "slot 0 | 1 as 0, idle"]);
}

#[test]
fn a_new_slot_s_tenant_is_seen_whole_by_itself() {
    let segment = Segment::new();
    let process = segment.attach();
    let tenant = move || slot_table::read_tenant(segment.view(), 0, process.writer.id()).unwrap();
    race()
        .thread(move || _ = process.claim_slot())
        .thread(move || {
            format!("{:?}", tenant().map(|slot| (slot.identity.pid, slot.tenant.thread_id)))
        })
        .expect(&["None", "Some((1, 1))"]);
}

#[test]
fn a_slot_s_next_owner_inherits_nothing() {
    let segment = Segment::with_slots(1);
    let (first, second) = (segment.attach(), segment.attach());
    let (index, slot) = first.claim_slot().unwrap();
    race()
        .thread(move || {
            slot.set_activity("old", false, 1);
            slot.set_role(7);
            slot_table::leave(first.writer, index, slot);
        })
        .thread(move || _ = second.claim_slot())
        .then(move || tenants(segment))
        .expect(&["nobody", "2 as 0, idle"]);
}

#[test]
fn a_reader_never_mixes_two_owners_of_a_slot() {
    let segment = Segment::with_slots(1);
    let (first, second) = (segment.attach(), segment.attach());
    let (index, slot) = first.claim_slot().unwrap();
    slot.set_activity("old", false, 1);
    slot.set_role(7);
    race()
        .thread(move || {
            slot_table::leave(first.writer, index, slot);
            second.claim_slot().unwrap().1.set_activity("new", false, 2);
        })
        .thread(move || tenants(segment))
        .expect(&["1 as 7, old", "nobody", "2 as 0, idle", "2 as 0, new"]);
}

#[test]
fn an_activity_is_seen_whole() {
    let (slot, read) = watched_slot();
    slot.set_activity("aaaaaaaaa", false, 1);
    race()
        .thread(move || {
            slot.set_activity("bbbbbbbbbb", false, 2);
            slot.set_activity("ccccccccccc", false, 3);
        })
        .thread(move || {
            read().activity.map(|it| format!("{} since {}", it.text, it.since)).unwrap()
        })
        .depth(3)
        .expect(&["aaaaaaaaa since 1", "bbbbbbbbbb since 2", "ccccccccccc since 3"]);
}

#[test]
fn an_ended_activity_never_reopens() {
    let (slot, read) = watched_slot();
    slot.set_activity("a", false, 1);
    slot.end_activity();
    race()
        .thread(move || {
            slot.set_activity("b", false, 2);
            slot.end_activity();
        })
        .thread(move || {
            read().activity.map(|it| format!("{}, ended: {}", it.text, it.ended)).unwrap()
        })
        .expect(&["a, ended: true", "b, ended: false", "b, ended: true"]);
}

#[test]
fn progress_is_seen_whole() {
    let (slot, read) = watched_slot();
    let report = move |phase: &str, done, total| {
        let (name, phase) = ("job".into(), phase.into());
        slot.set_progress(Some(&Progress {
            name,
            phase,
            done,
            total,
            since: 1,
            counters: Vec::new(),
        }));
    };
    report("scan", 9, 9);
    race()
        .thread(move || {
            report("sort", 1, 4);
            slot.set_progress(None);
        })
        .thread(move || {
            read()
                .progress
                .map_or("none".into(), |it| format!("{} {}/{}", it.phase, it.done, it.total))
        })
        .expect(&["scan 9/9", "sort 1/4", "none"]);
}

#[test]
fn a_state_and_an_attribute_are_each_seen_whole() {
    let (slot, read) = watched_slot();
    slot.set_state(1, false, || 10);
    slot.set_attribute("user", Some("ann"));
    race()
        .thread(move || {
            slot.set_state(2, true, || 20);
            slot.set_attribute("user", Some("brian"));
        })
        .thread(move || {
            let SlotData { state, attributes, .. } = read();
            let state = state.unwrap();
            format!("{} {} {}, {}", state.name, state.idle, state.since, attributes[0].1)
        })
        .expect(&["1 false 10, ann", "1 false 10, brian", "2 true 20, ann", "2 true 20, brian"]);
}

/// Wait 2 is only ever inside 1, and 4 inside 3.
#[test]
fn a_stack_of_waits_is_one_that_existed() {
    let (slot, read) = watched_slot();
    race()
        .thread(move || {
            for names in [[1, 2], [3, 4]] {
                let [outer, inner] = names.map(|name| slot.enter_wait(name).unwrap());
                inner.leave();
                outer.leave();
            }
        })
        .thread(move || format!("{:?}", read().waits))
        .expect(&["[]", "[1]", "[1, 2]", "[3]", "[3, 4]"]);
}

fn report(slot: Slot, done: u64) {
    let counters = vec![("c".into(), done)];
    slot.set_progress(Some(&Progress { done, since: 1, counters, ..Progress::default() }));
}

fn job(slot: SlotData) -> String {
    let job = slot.progress.unwrap();
    format!("{} {:?}", job.done, Vec::from_iter(job.counters.iter().map(|counter| counter.1)))
}

/// The annex has been another slot's, and must show nothing of that.
#[test]
fn a_job_s_counters_change_with_the_rest_from_when_its_slot_gets_an_annex() {
    let process = Segment::new().attach();
    let ((index, slot), (_, mut other)) =
        (process.claim_slot().unwrap(), process.claim_slot().unwrap());
    other.link_annex(Annex::claim(process.writer).unwrap());
    report(other, 7);
    let annex = other.unlink_annex().unwrap();
    report(slot, 1);
    let read = move || slot_table::read(process.segment.view(), index, process.writer.id());
    race()
        .thread(move || {
            let mut slot = slot;
            slot.link_annex(annex);
            report(slot, 2);
        })
        .thread(move || job(read().unwrap().unwrap()))
        .expect(&["1 []", "2 [2]"]);
}

#[test]
fn a_slot_never_shows_what_its_annex_holds_for_the_next() {
    let process = Segment::new().attach();
    let ((index, mut slot), (_, next)) =
        (process.claim_slot().unwrap(), process.claim_slot().unwrap());
    slot.link_annex(Annex::claim(process.writer).unwrap());
    report(slot, 1);
    let read = move || slot_table::read(process.segment.view(), index, process.writer.id());
    race()
        .thread(move || {
            let (mut slot, mut next) = (slot, next);
            next.link_annex(slot.unlink_annex().unwrap());
            report(next, 7);
        })
        .thread(move || job(read().unwrap().unwrap()))
        .expect(&["1 [1]", "1 []"]);
}
