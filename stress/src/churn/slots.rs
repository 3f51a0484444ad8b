//! Activities and progress that show whether they are whole: both the writing and the check.

use anyhow::{Result, ensure};
use fastrand::Rng;
use shmstat::reader::SlotSnapshot;
use shmstat::{Segment, Snapshot};

fn activity(number: u16) -> String {
    format!("{number};").repeat(repeats(number))
}

fn repeats(number: u16) -> usize {
    usize::from(number) % 30 + 1
}

fn is_whole(activity: &str) -> Option<bool> {
    let (number, rest) = activity.split_once(';')?;
    let length = (number.len() + 1) * repeats(number.parse().ok()?);
    Some(activity.len() == length && activity.starts_with(rest))
}

pub fn describe(segment: &Segment, rng: &mut Rng) {
    let texts = [(); 2].map(|()| activity(rng.u16(..)));
    let job = segment.progress("job", 0);
    for turn in 0..rng.usize(1..60) {
        let _activity = segment.activity(&texts[turn % 2]);
        let done = rng.u64(1..1 << 60);
        job.set(&done.to_string(), done, 3 * done);
    }
}

pub fn check(snapshot: &Snapshot) -> Result<()> {
    let departed = snapshot.departures.iter().map(|departure| &departure.slot);
    snapshot.slots.iter().chain(departed).try_for_each(check_slot)
}

fn check_slot(slot: &SlotSnapshot) -> Result<()> {
    if let Some(text) = slot.activity.as_ref().map(|activity| &activity.text) {
        ensure!(is_whole(text) == Some(true), "G2: the activity {text:?} is torn");
    }
    if let Some(job) = &slot.progress {
        let phase = if job.phase.is_empty() { Ok(0) } else { job.phase.parse() };
        ensure!(
            job.name == "job" && phase == Ok(job.done) && job.total == job.done.wrapping_mul(3),
            "G2: {job:?} is torn"
        );
    }
    Ok(())
}
