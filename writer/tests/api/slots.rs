//! Current state: slots, guards and departures.

use shmstat::reader::SlotSnapshot;
use shmstat_test_support::{fork, in_child, linger};

use crate::*;

fn own_slot(segment: &Segment) -> SlotSnapshot {
    snapshot(segment).slots.swap_remove(0)
}

fn activity(segment: &Segment) -> Option<String> {
    own_slot(segment).current_activity().map(|activity| activity.text.clone())
}

#[test]
fn a_slot_shows_what_its_thread_has_said() {
    let segment = segment();
    assert!(own_slot(&segment).is_idle());
    segment.set_role("worker").unwrap();
    segment.state("active").unwrap().set();
    segment.set_attribute("client", "10.0.0.7");
    segment.set_attribute("user", "ann");
    let _request = segment.activity("GET /cart");
    let _query = segment.wait_event("db:query").unwrap().enter();
    let job = segment.progress("export", 10);
    job.set("rows", 3, 12);
    job.advance(2);

    let snapshot = snapshot(&segment);
    let slot = &snapshot.slots[0];
    assert_eq!(
        (slot.process.pid, slot.thread_id),
        (std::process::id(), Some(nix::unistd::gettid().as_raw() as u32))
    );
    let (state, activity, progress) = (
        slot.state.as_ref().unwrap(),
        slot.activity.as_ref().unwrap(),
        slot.progress.as_ref().unwrap(),
    );
    assert_eq!([&slot.role, &state.name, &activity.text], ["worker", "active", "GET /cart"]);
    assert_eq!(slot.waits, ["db:query"]);
    assert_eq!(
        slot.attributes,
        [("client".into(), "10.0.0.7".into()), ("user".into(), "ann".into())]
    );
    assert_eq!(
        (&*progress.name, &*progress.phase, progress.done, progress.total),
        ("export", "rows", 5, 12)
    );
    assert!(
        [slot.process.started_at, state.since, activity.since, progress.since, snapshot.taken_at]
            .is_sorted()
    );
    assert!(!slot.is_idle());
}

#[test]
fn setting_the_same_state_again_keeps_its_start() {
    let segment = segment();
    let idle = segment.idle_state("idle").unwrap();
    let offset = || {
        let slot = own_slot(&segment);
        slot.state.unwrap().since.duration_since(slot.started_at).unwrap()
    };
    idle.set();
    let first = offset();
    idle.set();
    assert_eq!(offset(), first);
    assert!(own_slot(&segment).is_idle());
}

#[test]
fn long_text_is_cut_on_a_character_boundary() {
    let segment = Segment::options().activity_bytes(10).unnamed().unwrap();
    for (text, kept) in [
        ("0123456789", "0123456789"),
        ("012345678é", "012345678"),
        ("日本語です", "日本語"),
        ("", ""),
    ] {
        let _guard = segment.activity(text);
        let shown = own_slot(&segment).activity.unwrap();
        assert_eq!((shown.text.as_str(), shown.truncated), (kept, kept != text));
    }
    segment.set_attribute(&"é".repeat(20), &"語".repeat(40));
    assert_eq!(own_slot(&segment).attributes, [("é".repeat(12), "語".repeat(32))]);
}

#[test]
fn activities_and_jobs_nest_and_end_in_any_order() {
    let segment = segment();
    let [a, b, c] = ["a", "b", "c"].map(|text| (segment.activity(text), segment.progress(text, 1)));
    let shown = || (activity(&segment), own_slot(&segment).progress.map(|job| job.name));
    let both = |text: &str| (Some(text.to_owned()), Some(text.to_owned()));
    drop(b);
    assert_eq!(shown(), both("c"));
    drop(c);
    assert_eq!(shown(), both("a"));
    drop(a);
    assert_eq!(shown(), (None, None));
    assert_eq!(own_slot(&segment).activity.unwrap().text, "a");
}

#[test]
fn waits_nest_twelve_deep_and_end_in_any_order() {
    let segment = segment();
    let names: Vec<String> = (0..13).map(|n| format!("lock:{n}")).collect();
    let events: Vec<_> = names.iter().map(|name| segment.wait_event(name).unwrap()).collect();
    let mut guards: Vec<_> = events.iter().map(|event| event.enter()).collect();
    assert_eq!(own_slot(&segment).waits, names[..12]);
    assert_eq!(snapshot(&segment).shortages.slot_details, 1);
    guards.drain(1..11);
    assert_eq!(own_slot(&segment).waits, ["lock:0", "lock:11"]);
    guards.clear();
    assert!(own_slot(&segment).waits.is_empty());

    // Waits that overlap for ever never run out of stack.
    let mut older = events[0].enter();
    (0..100).for_each(|n| drop(std::mem::replace(&mut older, events[n % 13].enter())));
    assert_eq!(own_slot(&segment).waits, [format!("lock:{}", 99 % 13)]);
    assert_eq!(snapshot(&segment).shortages.slot_details, 1);
    assert!(complaint(segment.wait_event("query")).contains("class:event"));
}

#[test]
fn attributes_are_replaced_and_cleared() {
    let segment = segment();
    ["a", "b", "c", "d", "e"].into_iter().for_each(|name| segment.set_attribute(name, "1"));
    segment.clear_attribute("b");
    segment.set_attribute("d", "2");
    segment.set_attribute("f", "3");
    let shown: Vec<_> =
        own_slot(&segment).attributes.into_iter().map(|(name, value)| name + &value).collect();
    assert_eq!(shown, ["a1", "f3", "c1", "d2", "e1"]);
}

#[test]
fn five_thousand_connections_on_one_thread_show_five_thousand_rows() {
    let segment = segment();
    let tasks: Vec<_> =
        (0..5000).map(|n| segment.task_slot().activity(&format!("connection {n}"))).collect();
    let slots = snapshot(&segment).slots;
    let rows = slots
        .iter()
        .filter(|slot| slot.thread_id.is_none())
        .map(|slot| slot.activity.as_ref().unwrap().text.clone());
    assert!(rows.eq((0..5000).map(|n| format!("connection {n}"))));

    std::thread::spawn(|| drop(tasks)).join().unwrap();
    assert_eq!(snapshot(&segment).segment.slots_used, 1);
}

#[test]
fn a_reused_slot_shows_nothing_of_its_last_owner() {
    let segment = segment();
    let task = segment.task_slot();
    task.set_role("connection").unwrap();
    task.set_state(&segment.state("active").unwrap());
    task.set_attribute("client", "x");
    let guards =
        (task.activity("a"), task.progress("b", 1), task.wait(&segment.wait_event("c:d").unwrap()));
    let used = snapshot(&segment).slots.swap_remove(1);
    assert_eq!((used.role.as_str(), used.waits.len(), used.attributes.len()), ("connection", 1, 1));
    drop((task, guards));

    let _task = segment.task_slot();
    let SlotSnapshot {
        index, role, state, activity, waits, last_wait, attributes, progress, ..
    } = snapshot(&segment).slots.swap_remove(1);
    assert_eq!((index, role.len(), waits.len(), attributes.len()), (used.index, 0, 0, 0));
    assert_eq!((state, activity, last_wait, progress), (None, None, None, None));
}

#[test]
fn a_thread_role_is_its_own_and_a_process_role_is_inherited() {
    let segment = segment();
    segment.set_role("worker").unwrap();
    segment.set_thread_role("checkpointer").unwrap();
    let _task = segment.task_slot();
    let _child = linger(|| segment.state("new").unwrap().set());
    let roles: Vec<_> = snapshot(&segment).slots.into_iter().map(|slot| slot.role).collect();
    assert_eq!(roles, ["checkpointer", "worker", "worker"]);
}

#[test]
fn a_departure_says_what_the_process_was_doing_from_the_moment_of_its_death() {
    let segment = segment();
    let query = segment.wait_event("db:query").unwrap();
    let child = linger(|| {
        segment.set_role("worker").unwrap();
        drop(segment.activity("finished"));
        let task = segment.task_slot();
        std::mem::forget((task.activity("GET /slow"), task.wait(&query)));
    });
    let pid = child.pid();
    child.kill();
    for folded in [false, true] {
        let snapshot = snapshot(&segment);
        let [departure] = &snapshot.departures[..] else { panic!("{:?}", snapshot.departures) };
        let slot = &departure.slot;
        assert_eq!(
            (slot.process.pid, slot.role.as_str(), departure.orderly),
            (pid, "worker", false)
        );
        assert_eq!(
            (slot.current_activity().unwrap().text.as_str(), &slot.waits[..]),
            ("GET /slow", &["db:query".to_owned()][..])
        );
        assert_eq!(
            (snapshot.slots.len(), snapshot.exits.unexplained, departure.left_at.is_some()),
            (1, 1, folded)
        );
        segment.fold().unwrap();
    }
}

#[test]
fn exit_is_orderly_with_no_call_before_it() {
    let segment = segment();
    fork(|_| {
        drop(segment.activity("last request"));
        drop(segment.wait_event("db:query").unwrap().enter());
        // SAFETY: it ends the process. Rust's own `exit` may wait for a lock that the fork inherited.
        unsafe { libc::exit(0) }
    })
    .join();
    let departure = snapshot(&segment).departures.swap_remove(0);
    assert!(departure.orderly && departure.left_at.is_some());
    assert_eq!(
        departure.slot.activity.map(|activity| (activity.text, activity.ended)),
        Some(("last request".into(), true))
    );
    assert_eq!(departure.slot.last_wait.as_deref(), Some("db:query"));
}

#[test]
fn routine_recycling_does_not_push_out_the_last_64_unexplained_departures() {
    let segment = segment();
    (0..70).for_each(|n| {
        in_child(|| std::mem::forget(segment.activity(&format!("crash {n} {}", "é".repeat(600)))))
    });
    (0..200).for_each(|_| in_child(|| segment.mark_orderly_exit()));
    segment.fold().unwrap();
    let snapshot = snapshot(&segment);
    assert_eq!(
        (snapshot.exits.orderly, snapshot.exits.unexplained, snapshot.departures.len()),
        (200, 70, 128)
    );
    let crashes = snapshot.departures.iter().filter(|departure| !departure.orderly);
    let numbers: Vec<u32> = crashes
        .map(|crash| {
            crash.slot.activity.as_ref().unwrap().text.split(' ').nth(1).unwrap().parse().unwrap()
        })
        .collect();
    assert_eq!(numbers, (6..70).rev().collect::<Vec<_>>());
}
