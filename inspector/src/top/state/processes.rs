//! Which slots and departures to list, and in what order.

use std::cmp::Ordering;
use std::time::SystemTime;

use shmstat_reader::{Departure, Process, SlotSnapshot};

use super::{Filter, List, Row, Sort};
use crate::top::collect::Reading;
use crate::{exits, tasks};

/// A slot, by what identifies it from one reading to the next.
#[derive(Clone, Copy, Hash, PartialEq)]
pub struct SlotName {
    /// Its attach id alone would come again after a restart.
    pub process: Process,
    pub index: u32,
}

impl SlotName {
    pub fn of(slot: &SlotSnapshot) -> Self {
        Self { process: slot.process, index: slot.index }
    }
}

/// When the activity began or, without one, the state.
pub fn since(slot: &SlotSnapshot) -> Option<SystemTime> {
    let activity = slot.current_activity().map(|activity| activity.since);
    activity.or(slot.state.as_ref().map(|state| state.since))
}

pub fn state_name(slot: &SlotSnapshot) -> Option<&str> {
    slot.state.as_ref().map(|state| state.name.as_str())
}

pub fn exit_name(orderly: bool) -> &'static str {
    if orderly { "orderly" } else { "unexplained" }
}

pub fn slots(reading: &Reading, list: &List) -> Vec<Row> {
    let (snapshot, filter) = (&reading.snapshot, Filter::new(&list.filter));
    let mut slots = Vec::from_iter(snapshot.slots.iter().enumerate());
    slots.retain(|(_, slot)| !(list.hide_idle && slot.is_idle()) && filter.matches(|| text(slot)));
    let age = |slot| since(slot).map(|since| snapshot.age(since));
    let cpu = |slot| reading.usage(slot)?.cpu;
    let memory = |slot| reading.usage(slot).map(|usage| usage.memory);
    let blocks = |slot| tasks::is_blocking(snapshot, slot);
    slots.sort_by(|(_, a), (_, b)| match list.sort {
        // A task that blocks its thread is why the older ones are still there.
        Sort::Age if blocks(a) != blocks(b) => blocks(b).cmp(&blocks(a)),
        // Idle slots stay in the order of their processes: how long they have idled is no news.
        Sort::Age if a.is_idle() || b.is_idle() => a.is_idle().cmp(&b.is_idle()),
        Sort::Age => list.order(age(a), age(b)),
        Sort::Cpu => list.order(cpu(a), cpu(b)),
        Sort::Memory => list.order(memory(a), memory(b)),
        _ => order(list, a, b),
    });
    slots.into_iter().map(|(index, _)| Row::Slot(index)).collect()
}

pub fn departures(reading: &Reading, list: &List) -> Vec<Row> {
    let filter = Filter::new(&list.filter);
    let mut departures = Vec::from_iter(reading.snapshot.departures.iter().enumerate());
    departures.retain(|(_, departure)| {
        !(list.hide_idle && departure.slot.is_idle())
            && filter.matches(|| departure_text(departure))
    });
    departures.sort_by(|(a_index, a), (b_index, b)| match list.sort {
        Sort::Ago => list.order(Some(a_index), Some(b_index)),
        Sort::Exit => list.order(Some(a.orderly), Some(b.orderly)),
        _ => order(list, &a.slot, &b.slot),
    });
    departures.into_iter().map(|(index, _)| Row::Departure(index)).collect()
}

fn order(list: &List, a: &SlotSnapshot, b: &SlotSnapshot) -> Ordering {
    fn key(sort: Sort, slot: &SlotSnapshot) -> Option<&str> {
        match sort {
            Sort::Role => Some(&slot.role),
            Sort::Route => slot.route.as_deref(),
            Sort::State => state_name(slot),
            Sort::Wait => slot.waits.last().map(String::as_str),
            _ => slot.current_activity().map(|activity| activity.text.as_str()),
        }
    }
    match list.sort {
        Sort::Pid => list.order(Some(a.process.pid), Some(b.process.pid)),
        sort => list.order(key(sort, a), key(sort, b)),
    }
}

fn departure_text(departure: &Departure) -> String {
    let slots = String::from_iter(departure.requests.iter().chain([&departure.slot]).map(text));
    format!("{slots}{} {}", exit_name(departure.orderly), exits::cause(departure))
}

/// All that a filter can find in a slot.
fn text(slot: &SlotSnapshot) -> String {
    let mut text = format!("{} {} ", slot.process.pid, slot.role);
    let mut add = |part: &str| text.extend([part, " "]);
    slot.thread_id.iter().for_each(|id| add(&id.to_string()));
    state_name(slot).into_iter().for_each(&mut add);
    slot.waits.iter().for_each(|wait| add(wait));
    slot.route.iter().for_each(|route| add(route));
    slot.activity.iter().for_each(|activity| add(&activity.text));
    slot.progress.iter().for_each(|job| add(&format!("{}:{}", job.name, job.phase)));
    slot.attributes.iter().for_each(|(name, value)| add(&format!("{name}={value}")));
    if slot.is_idle() {
        add("idle");
    } else if let Some(phase) = tasks::phase(slot) {
        add(phase.name());
    } else if !slot.is_waiting() {
        add(super::waits::RUNNING);
    }
    text
}
