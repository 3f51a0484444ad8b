//! shmstat's own metrics. None is labelled by pid, so churn makes no new series.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use shmstat_layout::model::validate::RESERVED_PREFIX;

use super::family::{Family, MetricType};
use super::labels::Labels;
use crate::{Combine, KindSnapshot, SlotSnapshot, Snapshot, SwitchedOff, Usage, Value};

impl Family {
    /// One of shmstat's own, without samples. A `name` that ends in `_total` makes a counter.
    pub(super) fn own(name: &str, help: &str, segment: &Labels) -> Self {
        let counter = name.strip_suffix("_total");
        let name = counter.unwrap_or(name);
        let unit = ["seconds", "bytes"].into_iter().find(|unit| name.ends_with(unit));
        Self {
            name: format!("{RESERVED_PREFIX}{name}"),
            help: help.into(),
            unit: unit.unwrap_or_default().into(),
            metric_type: if counter.is_some() { MetricType::Counter } else { MetricType::Gauge },
            suffixes: if counter.is_some() { &["_total", "_created"] } else { &[] },
            combine: Combine::Sum,
            segment: segment.clone(),
            origin: None,
            verbatim: false,
            samples: Vec::new(),
        }
    }

    /// Adds series. Those with the same label values are summed.
    fn with<'a, const N: usize>(
        mut self,
        names: [&str; N],
        series: impl IntoIterator<Item = ([&'a str; N], Value)>,
    ) -> Self {
        let sample = |(labels, value)| (self.segment.with(names.into_iter().zip(labels)), value);
        self.samples.extend(series.into_iter().map(sample).map(Into::into));
        self
    }
}

pub fn collisions() -> Family {
    let help = "A field that is left off this page, because another has its exported name.";
    Family::own("name_collision", help, &Labels::default())
}

pub fn families(snapshot: &Snapshot, segment: &Labels) -> Vec<Family> {
    let own = |name: &str, help: &str| Family::own(name, help, segment);
    let mut families = Vec::from(current_state(snapshot, &own));
    families.extend(tasks(snapshot, &own));
    families.extend(upkeep(snapshot, &own));
    families.push(switched_off(&snapshot.segment.switched_off, &own));
    let skipped = snapshot.skipped.iter().map(|kind| ([kind.name.as_str()], Value::Unsigned(1)));
    let help = "A kind that is left off this page, because its definition cannot be read.";
    families.push(own("skipped_kind", help).with(["kind"], skipped));
    families
}

type Own<'a> = &'a dyn Fn(&str, &str) -> Family;

fn current_state(snapshot: &Snapshot, own: Own) -> [Family; 4] {
    let mut roles = BTreeMap::<&str, (u64, Duration)>::new();
    for slot in &snapshot.slots {
        let (busy, oldest) = roles.entry(&slot.role).or_default();
        *busy += u64::from(!slot.is_idle());
        let age = slot.current_activity().map(|activity| snapshot.age(activity.since));
        *oldest = age.unwrap_or_default().max(*oldest);
    }
    let processes = processes(snapshot);
    let processes = processes.values().map(|&(role, slot)| [role, state(slot)]);
    let slots = snapshot.slots.iter().map(|slot| [&slot.role, state(slot)]);
    [
        own("processes", "Live processes.").with(["role", "state"], tally(processes)),
        own("slots", "Live threads and tasks that have a slot.")
            .with(["role", "state"], tally(slots)),
        own("busy_slots", "Slots whose owner is not idle.").with(
            ["role"],
            roles.iter().map(|(&role, (busy, _))| ([role], Value::Unsigned(*busy))),
        ),
        own("oldest_activity_age_seconds", "How long the oldest unfinished activity has run.")
            .with(["role"], roles.iter().map(|(&role, (_, age))| ([role], seconds(*age)))),
    ]
}

fn tasks(snapshot: &Snapshot, own: Own) -> [Family; 2] {
    let tasks = snapshot.slots.iter().filter_map(|slot| Some((slot.role.as_str(), slot.task?)));
    let mut polls = BTreeMap::<&str, Duration>::new();
    for (role, task) in tasks.clone() {
        let age = task.is_being_polled().then(|| snapshot.age(task.since));
        let oldest = polls.entry(role).or_default();
        *oldest = age.unwrap_or_default().max(*oldest);
    }
    [
        own("tasks", "Tasks that have a slot, by where they stand with their executor.")
            .with(["role", "phase"], tally(tasks.map(|(role, task)| [role, task.phase.name()]))),
        own("oldest_poll_age_seconds", "Age of the oldest poll of a task that has not returned.")
            .with(["role"], polls.into_iter().map(|(role, age)| ([role], seconds(age)))),
    ]
}

fn switched_off(off: &SwitchedOff, own: Own) -> Family {
    let parts = [(off.activities, "activities"), (off.waits, "waits")];
    let parts = parts.into_iter().filter(|part| part.0).map(|part| [part.1, ""]);
    let all = parts.chain(off.kinds.iter().map(|kind| ["kind", kind]));
    own("switched_off", "Something that the workers have been told not to record.")
        .with(["switch", "kind"], tally(all))
}

pub fn usage(snapshot: &Snapshot, usage: &HashMap<u64, Usage>, segment: &Labels) -> [Family; 2] {
    // One process that is missing has just exited. All those of a pid namespace cannot be seen.
    let mut found = HashMap::<(&str, u64), Vec<&Usage>>::new();
    for (id, (role, slot)) in processes(snapshot) {
        found.entry((role, slot.process.pid_namespace)).or_default().extend(usage.get(&id));
    }
    let mut roles = BTreeMap::<&str, Option<Usage>>::new();
    for ((role, _), processes) in found {
        let total = roles.entry(role).or_insert(Some(Usage::default()));
        total.take_if(|_| processes.is_empty());
        if let Some(total) = total {
            total.cpu_time += processes.iter().map(|used| used.cpu_time).sum::<Duration>();
            total.resident_bytes += processes.iter().map(|used| used.resident_bytes).sum::<u64>();
        }
    }
    let by_role = |name, help, value: fn(Usage) -> Value| {
        let series = roles.iter().filter_map(|(&role, &total)| Some(([role], value(total?))));
        Family::own(name, help, segment).with(["role"], series)
    };
    [
        by_role("live_cpu_seconds", "CPU time that the live processes have used.", |total| {
            seconds(total.cpu_time)
        }),
        by_role("resident_memory_bytes", "Resident memory of the live processes.", |total| {
            Value::Unsigned(total.resident_bytes)
        }),
    ]
}

/// By attach id, each process's first role, and its first busy slot or else its first.
fn processes(snapshot: &Snapshot) -> HashMap<u64, (&str, &SlotSnapshot)> {
    let mut processes = HashMap::new();
    for slot in &snapshot.slots {
        let (role, shown) = processes.entry(slot.process.attach_id).or_insert(("", slot));
        if role.is_empty() {
            *role = slot.role.as_str();
        }
        if shown.is_idle() && !slot.is_idle() {
            *shown = slot;
        }
    }
    processes
}

fn state(slot: &SlotSnapshot) -> &str {
    let implied = if slot.is_idle() { "idle" } else { "active" };
    slot.state.as_ref().map_or(implied, |state| &state.name)
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> impl Iterator<Item = (T, Value)> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts.into_iter().map(|(item, count)| (item, Value::Unsigned(count)))
}

fn seconds(duration: Duration) -> Value {
    Value::Float(duration.as_secs_f64())
}

fn upkeep(snapshot: &Snapshot, own: Own) -> [Family; 12] {
    let (info, exits) = (&snapshot.segment, snapshot.exits);
    let one = |name, help, value| own(name, help).with([], [([], value)]);
    let count = |name, help, count: u64| one(name, help, Value::Unsigned(count));
    let by = |name, help, label, counts: &mut dyn Iterator<Item = (&str, u64)>| {
        own(name, help).with([label], counts.map(|(key, count)| ([key], Value::Unsigned(count))))
    };
    let by_kind = |name, help, count: fn(&KindSnapshot) -> Option<u64>| {
        let labelled = snapshot.kinds.iter().filter(|kind| !kind.definition.is_fixed());
        let mut counts = labelled.filter_map(|kind| Some((&*kind.definition.name, count(kind)?)));
        by(name, help, "kind", &mut counts)
    };
    let created_at = seconds(info.created_at.duration_since(UNIX_EPOCH).unwrap_or_default());
    let mut by_cause = exits.by_cause().map(|(cause, count)| (cause.name(), count));
    let exits = [("orderly", exits.orderly), ("unexplained", exits.unexplained)];
    let mut causes = snapshot.shortages.iter().filter(|(cause, _)| *cause != "dropped_updates");
    let dropped = snapshot.shortages.dropped_updates;
    [
        by("exits_total", "Processes that have gone.", "exit", &mut exits.into_iter()),
        by("exit_causes_total", "Processes that have gone, by cause.", "cause", &mut by_cause),
        by(
            "shortages_total",
            "Times that something was not recorded as asked.",
            "cause",
            &mut causes,
        ),
        count("dropped_updates_total", "Updates lost, whatever the cause.", dropped),
        one("segment_start_time_seconds", "When the segment was created.", created_at),
        count("segment_size_bytes", "The size of the segment's file.", info.size),
        count("segment_max_size_bytes", "The size that it may grow to.", info.max_size),
        count(
            "segment_slots_used",
            "Slots taken, also by processes not yet folded.",
            info.slots_used.into(),
        ),
        count("segment_max_slots", "Slots that the segment has.", info.max_slots.into()),
        by_kind("series", "Series of a kind, without its overflow series.", |kind| {
            Some(kind.series.iter().filter(|series| !series.overflow).count() as u64)
        }),
        by_kind("series_limit", "Series that a kind may have.", |kind| {
            Some(kind.series_limit.into())
        }),
        by_kind("evicted_series_total", "Series that a kind has discarded to make room.", |kind| {
            kind.definition.evict_by.as_ref().map(|_| kind.evicted)
        }),
    ]
}
