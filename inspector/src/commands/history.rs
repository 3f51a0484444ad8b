//! `shmstat history`

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value as Json, json};
use shmstat_layout::model::compat::push_mut;
use shmstat_reader::{Moment, ProfileRow, TaskPhase};

use super::profile::filter::Filter;
use super::profile::past;
use crate::recording::{Past, Recording};
use crate::source;
use crate::table::{Column, Table};
use crate::window::{Period, Window, parse_time};
use crate::{json, text, units};

/// As many as a segment's history can hold.
const MOST_ROWS: usize = 1 << 20;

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
        let recording = source::is_recording(&self.segment).then(|| Recording::open(&self.segment));
        let recording = recording.transpose()?;
        let (is_brief, mut summary) =
            (!(self.json || self.slots || self.at.is_some()), Summary::new());
        let needs_slots = self.filter.needs_processes() || self.filter.needs_activities();
        match &recording {
            Some(recording) if is_brief && !needs_slots => {
                self.summarise(recording, &mut summary)?
            }
            _ if is_brief => self.each(recording, |shown| {
                summary.add_shown(&shown);
                Ok(())
            })?,
            _ if self.json => {
                // One at a time, since a day has millions of slots.
                let (mut before, mut text) = ("[", Vec::new());
                self.each(recording, |shown| {
                    text.clear();
                    json::write(&mut text, &moment_json(&shown))?;
                    out.write_all(std::mem::replace(&mut before, ",").as_bytes())?;
                    Ok(out.write_all(text.trim_ascii_end())?)
                })?;
                return Ok(writeln!(out, "{}]", before.trim_matches(','))?);
            }
            _ => {
                let (mut all, mut slots) = (Vec::new(), 0);
                self.each(recording, |shown| {
                    slots += push_mut(&mut all, shown).moment.slots.len();
                    ensure!(
                        slots <= MOST_ROWS,
                        "that is over {MOST_ROWS} rows; choose a shorter time, or use --json"
                    );
                    Ok(())
                })?;
                return Ok(write_slots(out, &all)?);
            }
        }
        Ok(summary.table.write(out)?)
    }

    /// Visits each moment that is asked for, after the filter.
    fn each(
        &self,
        recording: Option<Recording>,
        mut visit: impl FnMut(Shown) -> Result<()>,
    ) -> Result<()> {
        let mut near = Vec::new();
        let mut take = |mut shown: Shown| {
            shown.moment.slots.retain(|slot| self.filter.accepts_slot(slot));
            shown
                .others
                .iter_mut()
                .for_each(|others| others.retain(|(row, _)| self.filter.accepts_row(row)));
            if self.at.is_none() {
                return visit(shown);
            }
            near.push(shown);
            Ok(())
        };
        match recording {
            Some(recording) => self.of_recording(&recording, take)?,
            None => self.of_segment()?.into_iter().try_for_each(&mut take)?,
        }
        self.at.map_or(Ok(()), |time| visit(nearest(near, time)?))
    }

    /// Without looking at each slot by itself, which for a day takes seconds.
    fn summarise(&self, recording: &Recording, summary: &mut Summary) -> Result<()> {
        let period = self.period(recording.span()?)?;
        let (name, mut covered) = (
            |row: &ProfileRow| self.filter.accepts_row(row).then(|| row.name().into()),
            period.from,
        );
        recording.tallies(period, name, |period, moment, counts| {
            summary.add(
                &moment,
                age(std::mem::replace(&mut covered, period.to), period.from),
                counts,
                false,
            );
        })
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

    fn of_recording(
        &self,
        recording: &Recording,
        mut visit: impl FnMut(Shown) -> Result<()>,
    ) -> Result<()> {
        const AROUND: Duration = Duration::from_secs(90);
        let period = match self.at {
            Some(time) => Period::ending(time + AROUND, 2 * AROUND),
            None => self.period(recording.span()?)?,
        };
        let mut covered = period.from;
        recording.moments(period, |Past { period, moment, mut others, .. }| {
            others.retain(|(row, _)| !row.idle);
            let gap = age(std::mem::replace(&mut covered, period.to), period.from);
            visit(Shown { kept: moment.slots.len(), moment, others: Some(others), gap })
        })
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

/// A row for each moment.
struct Summary {
    table: Table,
    now: SystemTime,
}

impl Summary {
    fn new() -> Self {
        let numbers = ["AGO", "BUSY", "IDLE"].map(Column::right);
        let columns = [Column::left("TIME")].into_iter().chain(numbers);
        Self {
            table: Table::new(columns.chain([Column::left("WAITS").cut()])),
            now: SystemTime::now(),
        }
    }

    fn add_shown(&mut self, Shown { moment, kept, others, gap }: &Shown) {
        // Of a random choice of the busy slots, the counts are scaled up and marked as estimates.
        let scale = if others.is_some() { 1.0 } else { f64::from(moment.busy) / *kept as f64 };
        let listed = Vec::from_iter(moment.slots.iter().map(|slot| (past::row(slot), scale)));
        let mut counts = BTreeMap::<&str, f64>::new();
        for (row, slots) in listed.iter().chain(others.iter().flatten()) {
            *counts.entry(row.name()).or_default() += slots;
        }
        self.add(moment, *gap, counts.into_iter().collect(), scale > 1.0);
    }

    fn add(
        &mut self,
        moment: &Moment,
        gap: Duration,
        mut counts: Vec<(&str, f64)>,
        are_estimates: bool,
    ) {
        if gap.as_secs() > 0 {
            let note = format!("(nothing was recorded for {})", units::duration(gap));
            self.table.row([&units::time(moment.time - gap), "", "", "", &note]);
        }
        counts.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(b.0)));
        let counts = counts.iter().map(|&(wait, count)| match are_estimates {
            true => format!("~{count:.0} {wait}"),
            false if count.fract() == 0.0 => format!("{} {wait}", count as u64),
            false => format!("{} {wait}", units::number(count)),
        });
        self.table.row([
            units::time(moment.time),
            units::duration(Duration::from_secs(age(moment.time, self.now).as_secs())),
            moment.busy.to_string(),
            moment.idle.to_string(),
            Vec::from_iter(counts).join(", "),
        ]);
    }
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
