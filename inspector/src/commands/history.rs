//! `shmstat history`

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde_json::{Value as Json, json};
use shmstat_reader::{BusySlot, Moment, ProfileRow, TaskPhase};

use super::profile::filter::Filter;
use crate::source;
use crate::table::{Column, Table};
use crate::{json, text, units};

/// Show what everyone was waiting for at recent moments, even after the server has died
#[derive(clap::Args)]
#[command(after_help = "The history is kept by an always-on sampler; see `shmstat sample`.")]
pub struct Args {
    #[arg(value_name = "NAME", help = source::SEGMENT_HELP)]
    segment: String,
    /// Show this much, up to the newest moment
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = units::parse_duration)]
    last: Duration,
    /// Show each busy slot at one moment: a time in UTC, as the table gives it, or how long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "last")]
    at: Option<SystemTime>,
    /// Show each busy slot at every moment
    #[arg(long)]
    slots: bool,
    #[command(flatten)]
    filter: Filter,
    /// Print JSON, with each busy slot
    #[arg(long)]
    json: bool,
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let ago = || SystemTime::now().checked_sub(units::parse_duration(text).ok()?);
    let time = humantime::parse_rfc3339_weak(text).ok().or_else(ago);
    time.filter(|&time| time >= SystemTime::UNIX_EPOCH)
        .ok_or("give a time such as 2030-01-31T23:59:59Z, or how long ago, such as 1m")
}

/// A moment, after the filter.
struct Shown {
    moment: Moment,
    /// How many slots the history kept of it.
    kept: usize,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let name = &self.segment;
        let reader = source::segment(name)?;
        source::warn_of_texts(reader.texts());
        let mut moments = reader.history()?;
        let Some(newest) = moments.last().map(|moment| moment.time) else {
            bail!("no sampler has kept a history in segment {name:?}; start `shmstat sample`");
        };
        match self.at {
            Some(time) => moments = vec![nearest(moments, time)],
            None => moments.retain(|moment| age(moment.time, newest) < self.last),
        }
        let shown = moments.into_iter().map(|mut moment| {
            let kept = moment.slots.len();
            moment.slots.retain(|slot| self.filter.accepts_slot(slot));
            Shown { moment, kept }
        });
        let shown: Vec<Shown> = shown.collect();
        if self.json {
            return Ok(json::write(out, &json::Lazy(shown.iter().map(moment_json)))?);
        }
        let each_slot = self.slots || self.at.is_some();
        Ok(if each_slot { write_slots(out, &shown) } else { write_moments(out, &shown) }?)
    }
}

fn age(time: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(time).unwrap_or_default()
}

/// The table shows whole seconds, so a moment within the second that is asked for is the one meant.
fn nearest(mut moments: Vec<Moment>, time: SystemTime) -> Moment {
    const NEAR: Duration = Duration::from_secs(2);
    let middle = time + Duration::from_millis(500);
    let distance = |moment: &Moment| age(moment.time, middle).max(age(middle, moment.time));
    let best = (0..moments.len()).min_by_key(|&index| distance(&moments[index]));
    let moment = moments.swap_remove(best.unwrap_or(0));
    if distance(&moment) > NEAR {
        let (time, distance) = (units::time(time), units::duration(distance(&moment)));
        text::warn(format_args!("the history has nothing of {time}; this is {distance} from it"));
    }
    moment
}

/// As a profile names it.
fn wait(slot: &BusySlot) -> String {
    let mut row = ProfileRow::default();
    (row.waits, row.task) = (slot.waits.clone(), slot.task);
    row.name().into()
}

fn write_moments(out: &mut dyn Write, shown: &[Shown]) -> io::Result<()> {
    let numbers = ["AGO", "BUSY", "IDLE"].map(Column::right);
    let columns = [Column::left("TIME")].into_iter().chain(numbers);
    let mut table = Table::new(columns.chain([Column::left("WAITS").cut()]));
    let now = SystemTime::now();
    for Shown { moment, kept } in shown {
        let mut counts = BTreeMap::<String, usize>::new();
        moment.slots.iter().for_each(|slot| *counts.entry(wait(slot)).or_default() += 1);
        let mut counts = Vec::from_iter(counts);
        counts.sort_by_key(|&(_, count)| Reverse(count));
        // Of a random choice of the busy slots, the counts are scaled up and marked as estimates.
        let scale = f64::from(moment.busy) / *kept as f64;
        let counts = counts.iter().map(|(wait, count)| {
            format!("{}{:.0} {wait}", if scale > 1.0 { "~" } else { "" }, *count as f64 * scale)
        });
        table.row([
            units::time(moment.time),
            units::duration(Duration::from_secs(age(moment.time, now).as_secs())),
            moment.busy.to_string(),
            moment.idle.to_string(),
            Vec::from_iter(counts).join(", "),
        ]);
    }
    table.write(out)
}

fn write_slots(out: &mut dyn Write, shown: &[Shown]) -> io::Result<()> {
    let mut table = Table::new([
        Column::left("TIME"),
        Column::right("PID"),
        Column::left("ROLE"),
        Column::left("STATE"),
        Column::right("FOR"),
        Column::left("TASK").optional(),
        Column::left("WAIT"),
        Column::left("ACTIVITY").cut(),
    ]);
    let mut left_out = 0;
    for Shown { moment, kept } in shown {
        left_out += (moment.busy as usize).saturating_sub(*kept);
        for slot in &moment.slots {
            let cut = if slot.activity_truncated { "…" } else { "" };
            table.row([
                units::time(moment.time),
                slot.pid.to_string(),
                slot.role.clone(),
                slot.state.clone(),
                slot.activity_age.map(units::duration).unwrap_or_default(),
                slot.task.map_or("", TaskPhase::name).into(),
                slot.waits.join(">"),
                slot.activity.clone().unwrap_or_default() + cut,
            ]);
        }
    }
    match (table.is_empty(), shown) {
        (true, [Shown { moment, .. }]) => {
            writeln!(out, "No busy slot to show at {}.", units::time(moment.time))?;
        }
        _ => table.write(out)?,
    }
    if left_out > 0 {
        writeln!(out, "\n{left_out} more were busy; see `shmstat sample --history-slots`.")?;
    }
    Ok(())
}

fn moment_json(Shown { moment, kept }: &Shown) -> Json {
    let slots = moment.slots.iter().map(|slot| {
        json!({
            "pid": slot.pid,
            "attach_id": slot.attach_id,
            "role": slot.role,
            "state": Some(&slot.state).filter(|state| !state.is_empty()),
            "task": slot.task.map(TaskPhase::name),
            "wait": slot.waits.last(),
            "waits": slot.waits,
            "activity": slot.activity,
            "activity_seconds": slot.activity_age.map(|age| age.as_secs_f64()),
            "activity_truncated": slot.activity_truncated,
        })
    });
    json!({
        "time": json::time(moment.time),
        "busy": moment.busy,
        "idle": moment.idle,
        "kept": kept,
        "slots": slots.collect::<Json>(),
    })
}
