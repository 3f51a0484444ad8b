//! The ring of recent moments, as a sampler keeps it and a reader finds it.

use std::collections::BTreeSet;
use std::mem::forget;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use shmstat::reader::{Moment, SamplerOptions};
use shmstat::{AlwaysOnOptions, Reader, Segment};
use shmstat_test_support::{eventually, fork, linger};

use crate::{segment, sleep_until, waiting_worker};

const INTERVAL: Duration = Duration::from_millis(2);

fn quick(moments: u32, slots: u32) -> AlwaysOnOptions {
    AlwaysOnOptions::new()
        .history_interval(INTERVAL)
        .history(INTERVAL * moments)
        .history_slots(slots)
}

fn await_history(reader: &Reader, ready: impl Fn(&[Moment]) -> bool) -> Vec<Moment> {
    eventually("the history is ready", || Some(reader.history().unwrap()).filter(|h| ready(h)))
}

#[test]
fn it_tells_what_the_busy_were_doing_after_they_and_the_sampler_have_died() {
    let segment = segment();
    let text = "é".repeat(31) + "x日本";
    let worker = linger(|| {
        segment.set_role("web").unwrap();
        segment.state("active").unwrap().set();
        forget(segment.activity(&text));
        let waits = (0..12).map(|depth| segment.wait_event(&format!("at:{depth}")).unwrap());
        waits.for_each(|wait| forget(wait.enter()));
    });
    let (pid, idle) = (worker.pid(), waiting_worker(&segment, "spare", &[]));
    let sampler = fork(|_| segment.run_sampler(&quick(100, 8), |_| true).unwrap());
    await_history(&segment.reader(), |moments| moments.len() >= 2);
    drop([sampler, worker, idle]);

    let moments = segment.reader().history().unwrap();
    let [earlier, later] = [&moments[0], &moments[moments.len() - 1]];
    assert_eq!((later.busy, later.idle, later.slots.len()), (1, 1, 1));
    let slot = &later.slots[0];
    assert_eq!((slot.pid, &*slot.role, &*slot.state), (pid, "web", "active"));
    assert_eq!(slot.waits, Vec::from_iter((0..12).map(|depth| format!("at:{depth}"))));
    assert_eq!((slot.activity.as_deref(), slot.activity_truncated), (Some(&text[..63]), true));
    assert!(earlier.time < later.time && earlier.slots[0].activity_age < slot.activity_age);
}

#[test]
fn of_more_busy_slots_than_it_keeps_each_gets_its_turn_and_the_ring_stays_its_size() {
    let segment = segment();
    let (reader, query) = (segment.reader(), segment.wait_event("db:query").unwrap());
    let _waiting = Vec::from_iter((0..10).map(|_| segment.task_slot().wait(&query)));
    let sampling = segment.start_sampler(&quick(20, 4)).unwrap();
    let mut turns = BTreeSet::new();
    let full = await_history(&reader, |moments| moments.len() >= 20);
    eventually("the ring has turned over, and each slot has been kept", || {
        let moments = reader.history().unwrap();
        for moment in &moments {
            assert_eq!((moment.busy, moment.slots.len()), (10, 4));
            turns.extend(moment.slots.iter().map(|slot| slot.index));
        }
        (turns.len() == 10 && moments.first()?.time > full[19].time).then_some(())
    });
    sampling.finish().unwrap();
    assert_eq!(reader.history().unwrap().len(), 21);
    assert_eq!(reader.check().unwrap().garbage, 0);
}

#[test]
fn a_sampler_that_is_told_to_keep_none_keeps_none() {
    let segment = segment();
    let mut steps = 0..3;
    segment.run_sampler(&quick(0, 4), |_| steps.next().is_some()).unwrap();
    assert_eq!(segment.reader().history().unwrap(), []);
}

/// Each word that the history and the slots are found through is given bad values in turn.
#[test]
fn damage_is_an_error_or_a_wrong_answer_but_no_panic_or_hang() {
    let directory = tempfile::tempdir().unwrap();
    let (path, copy) = (directory.path().join("whole"), directory.path().join("damaged"));
    let segment = Segment::options().slots(4).create(&path).unwrap();
    let _worker = linger(|| {
        forget((segment.activity("GET /"), segment.wait_event("db:query").unwrap().enter()));
    });
    let sampling = segment.start_sampler(&quick(8, 1)).unwrap();
    await_history(&segment.reader(), |moments| moments.len() >= 8);
    sampling.finish().unwrap();

    let bytes = std::fs::read(&path).unwrap();
    let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
    let bad = [0, 1, u64::MAX, u64::MAX / 2, words[132], words[132] + 1];
    // A sampler's own words, and the first cells of the ring.
    let own = (128..136).chain(words[132] as usize..words[132] as usize + 2);
    for (at, value) in own.flat_map(|at| bad.map(|value| (at, value))) {
        std::fs::write(&copy, &bytes).unwrap();
        let file = std::fs::File::options().write(true).open(&copy).unwrap();
        file.write_all_at(&value.to_le_bytes(), at as u64 * 8).unwrap();
        let damaged = Segment::open(&copy).unwrap();
        let _ = damaged.reader().history();
        let mut steps = 0..1;
        let _ = damaged.run_sampler(&quick(8, 1), |_| steps.next().is_some());
        let _ = damaged.reader().history();
    }

    // Every word in use, under a reader that takes the worker for alive.
    let file = std::fs::File::options().write(true).open(&path).unwrap();
    let (reader, mut errors) = (segment.reader(), 0);
    let options = SamplerOptions::new().hz(10_000).activities(true).processes(true);
    for (at, &word) in words.iter().enumerate().skip(32).filter(|&(_, &word)| word != 0) {
        for value in [u64::MAX, word + 1, word << 16, word] {
            file.write_all_at(&value.to_le_bytes(), at as u64 * 8).unwrap();
            let mut sampler = reader.sampler(&options);
            sleep_until(sampler.due());
            let failed =
                [sampler.tick().is_err(), reader.history().is_err(), reader.usage().is_err()];
            errors += usize::from(failed.contains(&true));
        }
    }
    assert!(errors > 0);
}
