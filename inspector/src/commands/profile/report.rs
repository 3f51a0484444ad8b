//! A profile as a table or as JSON, with a row for each group.

use std::io::{self, Write};

use serde_json::{Value as Json, json};
use shmstat_reader::{Profile, ProfileRow, Tally, TaskPhase};

use crate::table::{Column, Table};
use crate::{json, units};

/// What samples can be grouped by.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Key {
    /// The innermost wait; else running, woken, awaiting or the idle state
    Wait,
    /// The class of that wait
    Class,
    /// All the waits, outermost first
    Stack,
    Role,
    State,
    Process,
    Activity,
    /// The pattern that a request matched, or the name of a task
    Route,
    /// Whether a task was running, woken or awaiting
    Task,
}

/// A group's value for one key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Text(Option<&'a str>),
    Stack(Vec<&'a str>),
    /// Pid and attach id.
    Process(Option<(u32, u64)>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group<'a> {
    parts: Vec<Part<'a>>,
    /// Set if a key says what the time went on.
    idle: Option<bool>,
}

impl Key {
    fn name(self) -> &'static str {
        match self {
            Self::Wait => "wait",
            Self::Class => "class",
            Self::Stack => "stack",
            Self::Role => "role",
            Self::State => "state",
            Self::Process => "pid",
            Self::Activity => "activity",
            Self::Route => "route",
            Self::Task => "task",
        }
    }

    fn of(self, row: &ProfileRow) -> Part<'_> {
        match self {
            Self::Wait => Part::Text(Some(row.name())),
            Self::Class => Part::Text(Some(row.class())),
            Self::Stack => Part::Stack(super::stack(row)),
            Self::Role => Part::Text(Some(&row.role)),
            Self::State => Part::Text(Some(row.state.as_str()).filter(|state| !state.is_empty())),
            Self::Process => Part::Process(row.process.map(|known| (known.pid, known.attach_id))),
            Self::Activity => Part::Text(row.activity.as_deref()),
            Self::Route => Part::Text(row.route.as_deref()),
            Self::Task => Part::Text(row.task.map(TaskPhase::name)),
        }
    }

    fn tells_idle_apart(self) -> bool {
        matches!(self, Self::Wait | Self::Class | Self::Stack | Self::State)
    }
}

fn groups<'a>(profile: &'a Profile, by: &[Key]) -> Vec<(Group<'a>, Tally)> {
    profile.group_by(|row| Group {
        parts: by.iter().map(|key| key.of(row)).collect(),
        idle: by.iter().any(|key| key.tells_idle_apart()).then_some(row.idle),
    })
}

/// How many slots were doing this, on average.
fn slots(profile: &Profile, tally: Tally) -> Option<f64> {
    (!profile.duration.is_zero()).then(|| tally.seconds / profile.duration.as_secs_f64())
}

/// `5000 samples in 10s; 1000 ticks, 2 missed`
pub fn summary(profile: &Profile) -> String {
    let samples = units::count(profile.total().samples as usize, "sample", "samples");
    let (time, ticks) = (units::duration(profile.duration), profile.ticks as usize);
    match ticks {
        0 => samples,
        _ => {
            let ticks = units::count(ticks, "tick", "ticks");
            format!("{samples} in {time}; {ticks}, {} missed", profile.missed_ticks)
        }
    }
}

pub fn write_table(out: &mut dyn Write, profile: &Profile, by: &[Key]) -> io::Result<()> {
    let numbers = ["SHARE", "SECONDS", "SLOTS", "SAMPLES"].map(|n| Column::right(n).optional());
    let keys = by.iter().enumerate().map(|(position, key)| {
        let column = Column::left(key.name().to_uppercase());
        if position + 1 == by.len() { column.cut() } else { column }
    });
    let mut table = Table::new(numbers.into_iter().chain(keys));
    let (total, marked) = (profile.total(), by.iter().position(|key| key.tells_idle_apart()));
    for (group, tally) in groups(profile, by) {
        let numbers = [
            format!("{:.1}%", 100.0 * tally.share_of(total)),
            format!("{:.2}", tally.seconds),
            slots(profile, tally).map(|slots| format!("{slots:.2}")).unwrap_or_default(),
            tally.samples.to_string(),
        ];
        let keys = group.parts.iter().enumerate().map(|(position, part)| {
            let text = match *part {
                Part::Text(text) => text.unwrap_or_default().into(),
                Part::Stack(ref stack) => stack.join(">"),
                Part::Process(process) => process.map_or(String::new(), |(pid, _)| pid.to_string()),
            };
            let idle = group.idle == Some(true) && marked == Some(position) && text != "idle";
            if idle { format!("{text} (idle)").trim_start().into() } else { text }
        });
        table.row(numbers.into_iter().chain(keys));
    }
    if !table.is_empty() {
        table.write(out)?;
        writeln!(out)?;
    }
    writeln!(out, "{}.", summary(profile))
}

pub fn write_json(out: &mut dyn Write, profile: &Profile, by: &[Key]) -> io::Result<()> {
    let (total, groups) = (profile.total(), groups(profile, by));
    let rows = groups.iter().map(|(group, tally)| {
        let mut row = json!({
            "share": json::float(tally.share_of(total)),
            "seconds": json::float(tally.seconds),
            "slots": json::float(slots(profile, *tally)),
            "samples": tally.samples,
            "idle": group.idle,
        });
        for (key, part) in by.iter().zip(&group.parts) {
            row[key.name()] = match *part {
                Part::Text(text) => text.into(),
                Part::Stack(ref stack) => json!(stack),
                Part::Process(process) => {
                    row["attach_id"] = process.map(|(_, attach_id)| attach_id).into();
                    process.map(|(pid, _)| pid).into()
                }
            };
        }
        row
    });
    let head: Json = json!({
        "seconds": profile.duration.as_secs_f64(),
        "ticks": profile.ticks,
        "missed_ticks": profile.missed_ticks,
        "samples": total.samples,
    });
    json::write(out, &json::with_array(head, "rows", json::Lazy(rows)))
}
