//! The views: their columns, and how each is filled. `docs/sql.md` describes them.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rusqlite::types::Value as Sql;
use rusqlite::{ToSql, params};
use serde_json::Value as Json;
use shmstat_reader::{
    Departure, Process, Profile, SlotSnapshot, Snapshot, TaskPhase, Usage, Value,
};

use crate::commands::profile::past;
use crate::distribution::{Percentile, USUAL};
use crate::evidence::Evidence;
use crate::{exits, json, tasks, units};

pub struct Input<'a> {
    pub evidence: &'a Evidence,
    pub step: Duration,
}

type Insert<'a> = &'a mut dyn FnMut(&[&dyn ToSql]) -> Result<()>;

pub struct View {
    pub name: &'static str,
    about: &'static str,
    /// Its columns, as `CREATE TABLE` takes them.
    pub definition: &'static str,
    pub fill: fn(&Input, Insert) -> Result<()>,
}

pub const VIEWS: [View; 9] = [
    View {
        name: "slots",
        about: "Each live slot of a segment or a snapshot file",
        definition: "pid INT, attach_id INT, slot INT, role TEXT, state TEXT, idle INT, task TEXT,
            route TEXT, wait TEXT, waits TEXT, activity TEXT, activity_seconds REAL, attributes TEXT,
            stack TEXT",
        fill: slots,
    },
    View {
        name: "departures",
        about: "Each process that has left",
        definition: "id INT, time TEXT, pid INT, attach_id INT, role TEXT, orderly INT, cause TEXT,
            exit_status INT, signal INT, age_seconds REAL, rss_bytes INT, requests INT, stack TEXT",
        fill: departures,
    },
    View {
        name: "requests",
        about: "Each request that was in flight when its process left",
        definition: "departure INT, pid INT, attach_id INT, slot INT, role TEXT, state TEXT, idle INT,
            task TEXT, route TEXT, wait TEXT, waits TEXT, activity TEXT, activity_seconds REAL,
            attributes TEXT, stack TEXT",
        fill: requests,
    },
    View {
        name: "totals",
        about: "Each field of each series; in a recording, what it counted in the period",
        definition: "kind TEXT, field TEXT, labels TEXT, overflow INT, text TEXT, value NUMERIC,
            count INT, sum REAL, p50 REAL, p99 REAL",
        fill: |input, insert| values(&[], &input.evidence.totals(&|_| true)?, insert),
    },
    View {
        name: "profile",
        about: "Where the time went",
        definition: "route TEXT, wait TEXT, class TEXT, role TEXT, idle INT, seconds REAL, slots REAL",
        fill: |input, insert| shares(&[], &input.evidence.profile()?, insert),
    },
    View {
        name: "load",
        about: "The profile of each step",
        definition: "time TEXT, route TEXT, wait TEXT, class TEXT, role TEXT, idle INT, seconds REAL,
            slots REAL",
        fill: load,
    },
    View {
        name: "changes",
        about: "The series that changed in each step of a recording",
        definition: "time TEXT, seconds REAL, kind TEXT, field TEXT, labels TEXT, overflow INT,
            text TEXT, value NUMERIC, count INT, sum REAL, p50 REAL, p99 REAL",
        fill: changes,
    },
    View {
        name: "usage",
        about: "Each process's memory and CPU time: in each step of a recording, or now in a segment",
        definition: "time TEXT, pid INT, attach_id INT, started_at TEXT, rss_bytes INT,
            cpu_seconds REAL",
        fill: usage,
    },
    View {
        name: "samples",
        about: "Each listed busy slot at each second",
        definition: "time TEXT, pid INT, attach_id INT, slot INT, role TEXT, route TEXT, wait TEXT,
            class TEXT, activity TEXT, activity_seconds REAL",
        fill: samples,
    },
];

impl View {
    pub fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.definition.split(',').filter_map(|column| column.split_whitespace().next())
    }
}

pub fn help() -> String {
    let mut help = String::from("Views:");
    for view in &VIEWS {
        help += &format!("\n  {:12}{}", view.name, view.about);
        for line in Vec::from_iter(view.columns()).chunks(8) {
            help += &format!("\n{:16}{}", "", line.join(" "));
        }
    }
    help
}

/// SQLite has no integers above 2⁶³, so the rest are floats.
fn whole(number: u64) -> Sql {
    i64::try_from(number).map_or(Sql::Real(number as f64), Sql::Integer)
}

fn unless_empty(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

/// Inserts `first`, and then `slot` as it was at `time`.
fn slot(
    first: &[&dyn ToSql],
    slot: &SlotSnapshot,
    time: Option<SystemTime>,
    insert: Insert,
) -> Result<()> {
    let activity = slot.current_activity();
    let age =
        time.zip(activity).map(|(time, it)| time.duration_since(it.since).unwrap_or_default());
    let (waits, attributes) =
        (Json::from(&slot.waits[..]), Json::from_iter(slot.attributes.iter().cloned()));
    let row = params![
        slot.process.pid,
        whole(slot.process.attach_id),
        slot.index,
        unless_empty(&slot.role),
        slot.state.as_ref().map(|state| &state.name),
        slot.is_idle(),
        tasks::phase(slot).map(TaskPhase::name),
        slot.route,
        slot.waits.last(),
        waits.to_string(),
        activity.map(|activity| &activity.text),
        age.map(|age| age.as_secs_f64()),
        attributes.to_string(),
        slot.stack,
    ];
    insert(&[first, row].concat())
}

fn slots(Input { evidence, .. }: &Input, insert: Insert) -> Result<()> {
    let Snapshot { slots, taken_at, .. } = &evidence.snapshot;
    slots.iter().try_for_each(|live| slot(&[], live, Some(*taken_at), insert))
}

/// Oldest first. Pids and attach ids come again in a recording, so neither will do for a join.
fn numbered(input: &Input) -> Result<impl Iterator<Item = (i64, Departure)> + use<>> {
    Ok((1..).zip(input.evidence.departures()?.into_iter().rev()))
}

fn departures(input: &Input, insert: Insert) -> Result<()> {
    numbered(input)?.try_for_each(|(id, gone)| {
        insert(params![
            id,
            gone.left_at.map(units::time),
            gone.slot.process.pid,
            whole(gone.slot.process.attach_id),
            unless_empty(&gone.slot.role),
            gone.orderly,
            gone.cause.name(),
            gone.exit_status,
            gone.signal,
            exits::age(&gone).map(|age| age.as_secs_f64()),
            gone.rss_bytes.map(whole),
            whole(exits::in_flight(&gone).count() as u64 + u64::from(gone.requests_omitted)),
            gone.stack,
        ])
    })
}

fn requests(input: &Input, insert: Insert) -> Result<()> {
    numbered(input)?.try_for_each(|(id, gone)| {
        exits::in_flight(&gone).try_for_each(|it| slot(params![id], it, gone.left_at, insert))
    })
}

/// Inserts each field of each series, after `first`.
fn values(first: &[&dyn ToSql], snapshot: &Snapshot, insert: Insert) -> Result<()> {
    for kind in &snapshot.kinds {
        for series in &kind.series {
            let labels = json::labels(kind, series).to_string();
            for (field, value) in kind.definition.fields.iter().zip(&series.total) {
                let histogram = value.count_and_sum();
                let [p50, p99] = USUAL
                    .map(|percent| Percentile::of(value, field, percent).map(Percentile::size));
                let number = match *value {
                    Value::Unsigned(number) => whole(number),
                    Value::Signed(number) => Sql::Integer(number),
                    Value::Float(number) => Sql::Real(number),
                    _ => Sql::Null,
                };
                let row = params![
                    kind.definition.name,
                    field.name,
                    labels,
                    series.overflow,
                    series.text,
                    number,
                    histogram.map(|(count, _)| whole(count)),
                    histogram.map(|(_, sum)| sum),
                    p50,
                    p99,
                ];
                insert(&[first, row].concat())?;
            }
        }
    }
    Ok(())
}

fn changes(Input { evidence, step }: &Input, insert: Insert) -> Result<()> {
    evidence.changes(*step, &|_| true)?.iter().try_for_each(|(period, changes)| {
        values(params![units::time(period.from), period.length().as_secs_f64()], changes, insert)
    })
}

/// Inserts each group of `profile`, after `first`.
fn shares(first: &[&dyn ToSql], profile: &Profile, insert: Insert) -> Result<()> {
    let groups = profile.group_by(|row| (&row.route, row.name(), row.class(), &row.role, row.idle));
    groups.into_iter().try_for_each(|((route, wait, class, role, idle), tally)| {
        let slots = Some(tally.seconds / profile.duration.as_secs_f64()).filter(|n| n.is_finite());
        let row = params![route, wait, class, unless_empty(role), idle, tally.seconds, slots];
        insert(&[first, row].concat())
    })
}

fn load(Input { evidence, step }: &Input, insert: Insert) -> Result<()> {
    let loads = evidence.loads(*step)?;
    loads
        .iter()
        .try_for_each(|it| shares(params![units::time(it.period.from)], &it.profile, insert))
}

fn usage(Input { evidence, step }: &Input, insert: Insert) -> Result<()> {
    let past = evidence.loads(*step)?.into_iter().map(|load| (load.period.from, load.usage));
    let mut started = HashMap::new();
    for (time, usage) in past.chain([(evidence.snapshot.taken_at, evidence.usage_now())]) {
        let time = units::time(time);
        for (Process { pid, attach_id, started_at, .. }, used) in usage {
            let Usage { resident_bytes, cpu_time, .. } = used;
            insert(params![
                time,
                pid,
                whole(attach_id),
                *started.entry(started_at).or_insert_with(|| units::time(started_at)),
                whole(resident_bytes),
                cpu_time.as_secs_f64(),
            ])?;
        }
    }
    Ok(())
}

fn samples(input: &Input, insert: Insert) -> Result<()> {
    let (mut last, mut time) = (None, String::new());
    input.evidence.samples(|moment, slot| {
        if last.replace(moment.time) != Some(moment.time) {
            time = units::time(moment.time);
        }
        let row = past::row(slot);
        insert(params![
            time,
            slot.pid,
            whole(slot.attach_id),
            slot.index,
            unless_empty(&slot.role),
            slot.route,
            row.name(),
            row.class(),
            slot.activity,
            slot.activity_age.map(|age| age.as_secs_f64()),
        ])
    })
}
