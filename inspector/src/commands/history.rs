//! `shmstat history`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use serde_json::{Value as Json, json};
use shmstat_reader::{Moment, ProfileRow, TaskPhase};

use super::profile::filter::Filter;
use super::profile::past;
use crate::recording::{Past, Recording};
use crate::source;
use crate::table::{Column, Table};
use crate::window::{Period, Window, parse_time};
use crate::{json, text, units};

/// Show what everyone was waiting for at recent moments, even after the server has died
#[derive(clap::Args)]
#[command(after_help = "The history is kept by an always-on sampler; see `shmstat sample`. \
    A recording reaches further back; see `shmstat record`.")]
pub struct Args {
    /// A segment's name or path, or a recording
    #[arg(value_name = "NAME")]
    segment: String,
    /// Show this much, up to the newest moment or --to
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = units::parse_duration, conflicts_with = "from")]
    last: Duration,
    #[command(flatten)]
    window: Window,
    /// Show each busy slot at one moment: a time in UTC, as the table gives it, or how long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with_all = ["last", "from", "to"])]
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

/// A moment, after the filter.
struct Shown {
    moment: Moment,
    /// How many slots the history kept of it.
    kept: usize,
    /// In a recording, what the other busy slots were doing, and how many did it.
    others: Option<Vec<(ProfileRow, f64)>>,
    /// In a recording, how long before it nothing was recorded.
    gap: Duration,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let is_recording = source::is_recording(&self.segment);
        let mut shown = if is_recording { self.of_recording()? } else { self.of_segment()? };
        if let Some(time) = self.at {
            shown = vec![nearest(shown, time)?];
        }
        for Shown { moment, others, .. } in &mut shown {
            moment.slots.retain(|slot| self.filter.accepts_slot(slot));
            others
                .iter_mut()
                .for_each(|others| others.retain(|(row, _)| self.filter.accepts_row(row)));
        }
        if self.json {
            return Ok(json::write(out, &json::Lazy(shown.iter().map(moment_json)))?);
        }
        let each_slot = self.slots || self.at.is_some();
        Ok(if each_slot { write_slots(out, &shown) } else { write_moments(out, &shown) }?)
    }

    fn period(&self, all: Period) -> Result<Period> {
        let end = self.window.to.map_or(all.to, |to| to.min(all.to));
        let from = self.window.from.or(Some(Period::ending(end, self.last).from));
        Window { from, ..self.window }.within(all)
    }

    fn of_segment(&self) -> Result<Vec<Shown>> {
        let name = &self.segment;
        let reader = source::segment(name)?;
        source::warn_of_texts(reader.texts());
        let mut moments = reader.history()?;
        let Some((all, _)) = past::span(&moments) else {
            bail!("no sampler has kept a history in segment {name:?}; start `shmstat sample`");
        };
        if self.at.is_none() {
            // After the clock has stepped back, the first moment is not the earliest.
            let period = self.period(Period { from: SystemTime::UNIX_EPOCH, ..all })?;
            let is_open_ended = self.window.to.is_none();
            moments.retain(|moment| {
                period.contains(moment.time) || is_open_ended && moment.time > period.to
            });
        }
        let shown = |moment: Moment| Shown {
            kept: moment.slots.len(),
            moment,
            others: None,
            gap: Duration::ZERO,
        };
        Ok(moments.into_iter().map(shown).collect())
    }

    fn of_recording(&self) -> Result<Vec<Shown>> {
        const AROUND: Duration = Duration::from_secs(90);
        let recording = Recording::open(&self.segment)?;
        let period = match self.at {
            Some(time) => Period::ending(time + AROUND, 2 * AROUND),
            None => self.period(recording.span()?)?,
        };
        let (mut shown, mut covered) = (Vec::new(), period.from);
        recording.moments(period, |Past { period, moment, mut others, .. }| {
            others.retain(|(row, _)| !row.idle);
            let gap = age(std::mem::replace(&mut covered, period.to), period.from);
            shown.push(Shown { kept: moment.slots.len(), moment, others: Some(others), gap });
            Ok(())
        })?;
        Ok(shown)
    }
}

fn age(time: SystemTime, now: SystemTime) -> Duration {
    now.duration_since(time).unwrap_or_default()
}

/// The table shows whole seconds, so a moment within the second that is asked for is the one meant.
fn nearest(shown: Vec<Shown>, time: SystemTime) -> Result<Shown> {
    const NEAR: Duration = Duration::from_secs(2);
    let middle = time + Duration::from_millis(500);
    let distance = |Shown { moment, others, .. }: &Shown| {
        // A recording gives the start of the moment's second.
        let wanted = if others.is_some() { time } else { middle };
        age(moment.time, wanted).max(age(wanted, moment.time))
    };
    let time = units::time(time);
    let best = shown.into_iter().min_by_key(distance);
    let best = best.with_context(|| format!("nothing was recorded at {time}"))?;
    if distance(&best) > NEAR {
        let distance = units::duration(distance(&best));
        text::warn(format_args!("the history has nothing of {time}; this is {distance} from it"));
    }
    Ok(Shown { gap: Duration::ZERO, ..best })
}

fn write_moments(out: &mut dyn Write, shown: &[Shown]) -> io::Result<()> {
    let numbers = ["AGO", "BUSY", "IDLE"].map(Column::right);
    let columns = [Column::left("TIME")].into_iter().chain(numbers);
    let mut table = Table::new(columns.chain([Column::left("WAITS").cut()]));
    let now = SystemTime::now();
    for Shown { moment, kept, others, gap } in shown {
        if gap.as_secs() > 0 {
            let note = format!("(nothing was recorded for {})", units::duration(*gap));
            table.row([&units::time(moment.time - *gap), "", "", "", &note]);
        }
        // Of a random choice of the busy slots, the counts are scaled up and marked as estimates.
        let scale = if others.is_some() { 1.0 } else { f64::from(moment.busy) / *kept as f64 };
        let listed = Vec::from_iter(moment.slots.iter().map(|slot| (past::row(slot), scale)));
        let mut counts = BTreeMap::<&str, f64>::new();
        for (row, slots) in listed.iter().chain(others.iter().flatten()) {
            *counts.entry(row.name()).or_default() += slots;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_by(|a, b| b.1.total_cmp(&a.1));
        let counts = counts.iter().map(|(wait, count)| match scale > 1.0 {
            true => format!("~{count:.0} {wait}"),
            false => format!("{} {wait}", units::number(*count)),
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
        Column::left("ROUTE").optional(),
        Column::left("ACTIVITY").cut(),
    ]);
    let mut left_out = 0;
    for Shown { moment, kept, .. } in shown {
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
                slot.route.clone().unwrap_or_default(),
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
        let is_recording = shown.iter().any(|shown| shown.others.is_some());
        let remedy =
            if is_recording { "profile --by route,wait" } else { "sample --history-slots" };
        writeln!(out, "\n{left_out} more were busy; see `shmstat {remedy}`.")?;
    }
    Ok(())
}

fn moment_json(Shown { moment, kept, others, gap }: &Shown) -> Json {
    let others = others.iter().flatten().map(|(row, slots)| {
        json!({ "role": row.role, "route": row.route, "wait": row.waits.last(), "waits": row.waits, "slots": slots })
    });
    let slots = moment.slots.iter().map(|slot| {
        json!({
            "pid": slot.pid,
            "attach_id": slot.attach_id,
            "role": slot.role,
            "state": Some(&slot.state).filter(|state| !state.is_empty()),
            "task": slot.task.map(TaskPhase::name),
            "wait": slot.waits.last(),
            "waits": slot.waits,
            "route": slot.route,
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
        "others": others.collect::<Json>(),
        "gap_seconds": gap.as_secs(),
    })
}
