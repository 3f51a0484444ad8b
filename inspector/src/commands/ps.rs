//! `shmstat ps`

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::SystemTime;

use serde_json::{Value as Json, json};
use shmstat_reader::{Departure, ProgressSnapshot, SlotSnapshot, Snapshot, TaskPhase};

use crate::source::Source;
use crate::table::{Column, Table};
use crate::tasks::{self, Threads};
use crate::window::Window;
use crate::{exits, json, source, text, units};

/// Show what each process is doing
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::ANY_HELP)]
    source: String,
    /// Show the processes that left most recently, and what they were doing
    #[arg(long)]
    exited: bool,
    #[command(flatten)]
    window: Window,
    /// Also print the stack of each stuck request, exception, panic and timeout
    #[arg(long)]
    stacks: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        let snapshot = match Source::open_for(&self.source, self.window)? {
            Source::Recording(recording) => {
                anyhow::ensure!(
                    self.exited,
                    "a recording has no live processes; add --exited, or see `shmstat history`"
                );
                let (period, mut snapshot) =
                    (recording.period(self.window)?, recording.header.clone());
                source::tell_period(&recording, period)?;
                (snapshot.taken_at, snapshot.departures) =
                    (SystemTime::now(), recording.departures(period)?);
                snapshot
            }
            source => source.snapshot(&source::without_kinds())?,
        };
        source::warn_of_texts(snapshot.segment.texts);
        let (slots, threads) = (snapshot.slots.iter(), Threads::of(&snapshot));
        let slots = slots.map(|slot| {
            let mut row = slot_json(&snapshot, slot);
            row["polled_by"] = slot.task.and(threads.id(slot)).into();
            row
        });
        let off = &snapshot.segment.switched_off;
        if off.activities || off.waits {
            text::warn(format_args!("switched off: {}", super::switch::summary(off)));
        }
        let departures = snapshot.departures.iter();
        let departures = departures.map(|departure| departure_json(&snapshot, departure));
        match (self.exited, self.json) {
            (false, true) => return Ok(json::write(out, &json::Lazy(slots))?),
            (true, true) => return Ok(json::write(out, &json::Lazy(departures))?),
            (false, false) => write_slots(out, &snapshot)?,
            (true, false) => write_departures(out, &snapshot)?,
        }
        let stacks = if self.exited {
            failures(&snapshot)
        } else {
            snapshot.slots.iter().filter_map(stuck).collect()
        };
        if !self.stacks && !stacks.is_empty() {
            text::warn(format_args!(
                "add --stacks to see {}",
                units::count(stacks.len(), "stack", "stacks")
            ));
        }
        for (title, stack) in stacks.into_iter().filter(|_| self.stacks) {
            writeln!(out, "\n{}:", text::safe(&title))?;
            stack.lines().try_for_each(|line| writeln!(out, "  {}", text::safe(line)))?;
        }
        Ok(())
    }
}

/// The stack of a slot's request, under a title.
fn stuck(slot: &SlotSnapshot) -> Option<(String, &str)> {
    Some((
        format!("{} in {}", slot.process.pid, slot.activity.as_ref()?.text),
        slot.stack.as_deref()?,
    ))
}

fn failures(snapshot: &Snapshot) -> Vec<(String, &str)> {
    let stacks = snapshot.departures.iter().flat_map(|departure| {
        let title = format!("{}, {}", departure.slot.process.pid, exits::cause(departure));
        let own = departure.stack.as_deref().map(|stack| (title, stack));
        // A lone request that timed out would be there twice.
        let is_told = own.is_some() && departure.requests.len() == 1;
        own.into_iter().chain(departure.requests.iter().filter(move |_| !is_told).filter_map(stuck))
    });
    stacks.collect()
}

pub fn write_slots(out: &mut dyn Write, snapshot: &Snapshot) -> io::Result<()> {
    let attributes = Attributes::of(snapshot.slots.iter());
    let first = [
        Column::right("PID"),
        Column::right("THREAD").optional(),
        Column::left("ROLE"),
        Column::right("UPTIME"),
        Column::left("STATE"),
        Column::right("FOR"),
        Column::left("TASK").optional(),
        Column::left("WAIT"),
    ];
    let (mut table, threads) = (attributes.table(first), Threads::of(snapshot));
    for slot in &snapshot.slots {
        let since = slot.current_activity().map(|activity| activity.since);
        let since = since.or(slot.state.as_ref().map(|state| state.since));
        let first = [
            slot.process.pid.to_string(),
            threads.name(slot),
            slot.role.clone(),
            units::duration(snapshot.age(slot.process.started_at)),
            state(slot).unwrap_or_default().into(),
            since.map_or(String::new(), |since| units::duration(snapshot.age(since))),
            tasks::describe(snapshot, slot),
            slot.waits.join(">"),
        ];
        table.row(attributes.row(first, slot));
    }
    table.write(out)
}

pub fn write_departures(out: &mut dyn Write, snapshot: &Snapshot) -> io::Result<()> {
    let slots =
        snapshot.departures.iter().flat_map(|gone| gone.requests.iter().chain([&gone.slot]));
    let attributes = Attributes::of(slots);
    let first = [
        Column::right("PID"),
        Column::left("ROLE"),
        Column::right("AGE").optional(),
        Column::right("MEM").optional(),
        Column::left("EXIT"),
        Column::left("CAUSE").optional(),
        Column::right("AGO"),
        Column::left("STATE"),
        Column::left("WAIT"),
    ];
    let mut table = attributes.table(first);
    for departure in &snapshot.departures {
        let mut of_process = [
            exits::age(departure).map(units::duration).unwrap_or_default(),
            departure.rss_bytes.map(|bytes| units::bytes(bytes as f64)).unwrap_or_default(),
            if departure.orderly { "orderly" } else { "unexplained" }.into(),
            exits::cause(departure),
            departure.left_at.map(|left| units::duration(snapshot.age(left))).unwrap_or_default(),
        ];
        // Each further request has a row, which says nothing more of its process.
        let others = departure.requests.iter().filter(|other| other.index != departure.slot.index);
        for slot in [&departure.slot].into_iter().chain(others) {
            let wait = match (&slot.waits[..], &slot.last_wait) {
                ([], Some(last)) => format!("({last})"),
                (waits, _) => waits.join(">"),
            };
            let mut row = vec![slot.process.pid.to_string(), slot.role.clone()];
            row.extend(std::mem::take(&mut of_process));
            row.extend([state(slot).unwrap_or_default().into(), wait]);
            table.row(attributes.row(row, slot));
        }
    }
    table.write(out)?;
    match snapshot.departures.iter().map(|gone| u64::from(gone.requests_omitted)).sum() {
        0u64 => Ok(()),
        omitted => {
            writeln!(out, "\n{omitted} more requests were in flight, and are no longer kept.")
        }
    }
}

/// The attribute names in use, which with route, progress and activity make the last columns.
struct Attributes<'a>(BTreeSet<&'a str>);

impl<'a> Attributes<'a> {
    fn of(slots: impl Iterator<Item = &'a SlotSnapshot>) -> Self {
        let attributes = slots.flat_map(|slot| &slot.attributes);
        Self(attributes.map(|(name, _)| name.as_str()).collect())
    }

    fn table(&self, first: impl IntoIterator<Item = Column>) -> Table {
        let names = self.0.iter().map(|name| Column::left(name.to_uppercase()));
        let last = [
            Column::left("ROUTE").optional(),
            Column::left("PROGRESS").optional(),
            Column::left("ACTIVITY").cut(),
        ];
        Table::new(first.into_iter().chain(names).chain(last))
    }

    fn row(&self, first: impl Into<Vec<String>>, slot: &SlotSnapshot) -> Vec<String> {
        let mut row = first.into();
        row.extend(self.0.iter().map(|wanted| {
            let found = slot.attributes.iter().find(|(name, _)| name == wanted);
            found.map(|(_, value)| value.clone()).unwrap_or_default()
        }));
        row.push(slot.route.clone().unwrap_or_default());
        row.push(slot.progress.as_ref().map(progress).unwrap_or_default());
        row.extend(slot.activity.as_ref().map(|activity| {
            let text = activity.text.clone() + if activity.truncated { "…" } else { "" };
            if activity.ended { format!("({text})") } else { text }
        }));
        row
    }
}

fn state(slot: &SlotSnapshot) -> Option<&str> {
    slot.state.as_ref().map(|state| state.name.as_str())
}

pub fn progress(progress: &ProgressSnapshot) -> String {
    let ProgressSnapshot { name, phase, done, total, .. } = progress;
    let colon = if phase.is_empty() { "" } else { ":" };
    let units = match (u128::from(*done) * 100).checked_div(u128::from(*total)) {
        Some(percent) => format!("{done}/{total} {percent}%"),
        None => done.to_string(),
    };
    let counters = progress.counters.iter().map(|(name, value)| format!(" {name}={value}"));
    format!("{name}{colon}{phase} {units}{}", String::from_iter(counters))
}

fn slot_json(snapshot: &Snapshot, slot: &SlotSnapshot) -> Json {
    let activity = slot.current_activity();
    let progress = slot.progress.as_ref().map(|progress| {
        json!({
            "name": progress.name,
            "phase": progress.phase,
            "done": progress.done,
            "total": progress.total,
            "counters": progress.counters.iter().cloned().collect::<Json>(),
            "since": json::time(progress.since),
        })
    });
    json!({
        "pid": slot.process.pid,
        "attach_id": slot.process.attach_id,
        "thread_id": slot.thread_id,
        "role": slot.role,
        "started_at": json::time(slot.process.started_at),
        "state": state(slot),
        "state_since": json::time(slot.state.as_ref().map(|state| state.since)),
        "idle": slot.is_idle(),
        "activity": activity.map(|activity| &activity.text),
        "activity_since": json::time(activity.map(|activity| activity.since)),
        "activity_seconds": activity.map(|activity| snapshot.age(activity.since).as_secs_f64()),
        "activity_truncated": slot.activity.as_ref().is_some_and(|activity| activity.truncated),
        "last_activity": slot.activity.as_ref().map(|activity| &activity.text),
        "route": slot.route,
        "stack": slot.stack,
        "task": tasks::phase(slot).map(TaskPhase::name),
        "task_seconds": tasks::age(snapshot, slot).map(|age| age.as_secs_f64()),
        "wait": slot.waits.last(),
        "waits": slot.waits,
        "last_wait": slot.last_wait,
        "attributes": slot.attributes.iter().cloned().collect::<Json>(),
        "progress": progress,
        "unsettled": slot.unsettled,
    })
}

fn departure_json(snapshot: &Snapshot, departure: &Departure) -> Json {
    let of_slot = |slot| {
        let mut row = slot_json(snapshot, slot);
        // The moment of an exit is not always known, so neither is how long an activity ran.
        row["activity_seconds"] = Json::Null;
        row["task_seconds"] = Json::Null;
        row
    };
    let mut row = of_slot(&departure.slot);
    row["orderly"] = departure.orderly.into();
    row["left_at"] = json::time(departure.left_at);
    row["cause"] = departure.cause.name().into();
    row["exit_status"] = departure.exit_status.into();
    row["signal"] = departure.signal.into();
    row["rss_bytes"] = departure.rss_bytes.into();
    row["age_seconds"] = exits::age(departure).map(|age| age.as_secs_f64()).into();
    row["stack"] = departure.stack.as_deref().or(departure.slot.stack.as_deref()).into();
    row["requests"] = departure.requests.iter().map(of_slot).collect();
    row["requests_omitted"] = departure.requests_omitted.into();
    row
}
