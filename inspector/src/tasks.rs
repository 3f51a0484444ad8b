//! How `ps` and `top` show tasks, and the threads that poll them.

use std::collections::HashMap;
use std::time::Duration;

use shmstat_reader::{SlotSnapshot, Snapshot, TaskPhase};

use crate::units;

/// An executor expects each poll to be far shorter than this.
const BLOCKING: Duration = Duration::from_millis(100);

/// How long the slot's task has been in its phase.
pub fn age(snapshot: &Snapshot, slot: &SlotSnapshot) -> Option<Duration> {
    slot.task.map(|task| snapshot.age(task.since))
}

/// Whether the slot's task has held its thread for too long.
pub fn is_blocking(snapshot: &Snapshot, slot: &SlotSnapshot) -> bool {
    slot.task.is_some_and(|task| task.is_being_polled()) && age(snapshot, slot) >= Some(BLOCKING)
}

pub fn phase(slot: &SlotSnapshot) -> Option<TaskPhase> {
    slot.task.map(|task| task.phase)
}

/// Such as `running 3.2s`, or for a thread `polling`. Times are kept to a few milliseconds, so short
/// ones are left out.
pub fn describe(snapshot: &Snapshot, slot: &SlotSnapshot) -> String {
    match (phase(slot), age(snapshot, slot)) {
        (Some(phase), Some(age)) if age >= BLOCKING => {
            format!("{} {}", phase.name(), units::duration(age))
        }
        (Some(phase), _) => phase.name().into(),
        (None, _) => slot.polling.map_or("", |_| "polling").into(),
    }
}

/// Finds the thread of each slot: its own, or the one that is polling its task.
pub struct Threads(HashMap<(u64, u32), u32>);

impl Threads {
    pub fn of(snapshot: &Snapshot) -> Self {
        let poller =
            |slot: &SlotSnapshot| Some(((slot.process.attach_id, slot.polling?), slot.thread_id?));
        Self(snapshot.slots.iter().filter_map(poller).collect())
    }

    pub fn id(&self, slot: &SlotSnapshot) -> Option<u32> {
        slot.thread_id.or_else(|| self.0.get(&(slot.process.attach_id, slot.index)).copied())
    }

    /// Empty for a process's main thread.
    pub fn name(&self, slot: &SlotSnapshot) -> String {
        self.id(slot)
            .filter(|&id| id != slot.process.pid)
            .map_or_else(String::new, |id| id.to_string())
    }
}
