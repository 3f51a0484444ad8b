//! Slots and departures, as rows and as pages.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, SystemTime};

use ratatui::text::Line;
use shmstat_reader::{Departure, ProgressSnapshot, SlotSnapshot, Snapshot, TaskPhase};

use super::graph;
use super::grid::{Cell, Column, Grid, fact};
use super::theme::*;
use crate::commands::ps;
use crate::tasks::{self, Threads};
use crate::top::collect::Reading;
use crate::top::state::processes::{SlotName, exit_name, since, state_name};
use crate::top::state::{List, Sort};
use crate::{exits, units};

/// An activity this old stands out.
const SLOW: Duration = Duration::from_secs(1);
const VERY_SLOW: Duration = Duration::from_secs(10);

pub fn slots<'a>(reading: &Reading, slots: &[&SlotSnapshot], list: &List) -> Grid<'a> {
    // An attribute keeps its column while nobody has it, or the columns would never keep still.
    let mut attributes = list.attributes.borrow_mut();
    attributes.extend(attribute_names(slots.iter().copied()));
    let mut columns = vec![
        Column::number("PID").sort(Sort::Pid),
        Column::number("THREAD").optional().spare(6),
        Column::text("ROLE", 6).optional().sort(Sort::Role),
        Column::text("STATE", 6).optional().sort(Sort::State),
        Column::quantity("FOR").sort(Sort::Age),
        Column::number("CPU").optional().spare(2).sort(Sort::Cpu),
        Column::number("MEM").optional().spare(3).sort(Sort::Memory),
        Column::text("TASK", 8).optional(),
        Column::text("WAIT", 10).sort(Sort::Wait),
    ];
    columns.extend(attributes.iter().map(|name| attribute_column(name)));
    columns.push(route_column());
    columns.push(Column::text("PROGRESS", 10).optional().spare(1));
    columns.push(Column::text("ACTIVITY", 20).wide().sort(Sort::Activity));
    let threads = Threads::of(&reading.snapshot);
    // CPU and memory are the whole process's, so only its topmost row has them.
    let topmost = slots.iter().rev().map(|slot| (slot.process.attach_id, slot.index));
    let topmost: HashMap<_, _> = topmost.collect();
    let row = |slot: &&SlotSnapshot| {
        let style = if slot.is_idle() { FAINT } else { PLAIN };
        let age = since(slot).map(|since| reading.snapshot.age(since));
        let age_style = match age.filter(|_| !slot.is_idle()) {
            Some(age) if age >= VERY_SLOW => ALARM,
            Some(age) if age >= SLOW => WAITING,
            _ => style,
        };
        let usage = reading.usage(slot).filter(|_| topmost[&slot.process.attach_id] == slot.index);
        let cpu = usage.and_then(|usage| usage.cpu).map(|cpu| format!("{:3.0}%", cpu * 100.0));
        let mut cells = vec![
            Cell::new(slot.process.pid.to_string(), style),
            Cell::new(threads.name(slot), style),
            Cell::new(&slot.role, style),
            Cell::new(state_name(slot).unwrap_or(""), if slot.is_idle() { FAINT } else { BUSY }),
            Cell::new(age.map(units::duration).unwrap_or_default(), age_style),
            Cell::new(cpu.unwrap_or_default(), style),
            Cell::new(
                usage.map(|usage| units::bytes(usage.memory as f64)).unwrap_or_default(),
                style,
            ),
            task(&reading.snapshot, slot),
            waits(slot),
        ];
        cells.extend(attributes.iter().map(|name| Cell::new(attribute(slot, name), style)));
        cells.extend([route(slot), progress(slot.progress.as_ref()), activity(slot)]);
        cells
    };
    Grid::new(columns, slots.iter().map(row))
}

pub fn departures<'a>(snapshot: &Snapshot, departures: &[&Departure]) -> Grid<'a> {
    let attributes = attribute_names(snapshot.departures.iter().map(|departure| &departure.slot));
    let mut columns = vec![
        Column::number("PID").sort(Sort::Pid),
        Column::text("ROLE", 6).optional().sort(Sort::Role),
        Column::text("EXIT", 14).sort(Sort::Exit),
        Column::quantity("AGO").sort(Sort::Ago),
        Column::number("AGE").optional().spare(4),
        Column::number("MEM").optional().spare(2),
        Column::number("REQUESTS").optional().spare(3),
        Column::text("STATE", 6).optional().spare(5).sort(Sort::State),
        Column::text("WAIT", 10).sort(Sort::Wait),
    ];
    columns.extend(attributes.iter().map(|name| attribute_column(name)));
    columns.extend([route_column(), Column::text("ACTIVITY", 20).wide().sort(Sort::Activity)]);
    let row = |departure: &Departure| {
        let Departure { slot, orderly, left_at, rss_bytes, .. } = departure;
        let requests = Some(in_flight(departure)).filter(|&requests| requests > 1);
        let style = if *orderly { FAINT } else { PLAIN };
        let ago = left_at.map(|time| units::duration(snapshot.age(time)));
        let mut cells = vec![
            Cell::new(slot.process.pid.to_string(), style),
            Cell::new(&slot.role, style),
            Cell::new(exit(departure), if exits::is_death(departure) { ALARM } else { FAINT }),
            Cell::new(ago.unwrap_or_default(), style),
            Cell::new(exits::age(departure).map(units::duration).unwrap_or_default(), style),
            Cell::new(rss_bytes.map(|bytes| units::bytes(bytes as f64)).unwrap_or_default(), style),
            Cell::new(requests.map(|count| count.to_string()).unwrap_or_default(), style),
            Cell::new(state_name(slot).unwrap_or(""), style),
            match (&slot.waits[..], &slot.last_wait) {
                ([], Some(last)) => Cell::new(format!("({last})"), FAINT),
                _ => waits(slot),
            },
        ];
        cells.extend(attributes.iter().map(|name| Cell::new(attribute(slot, name), style)));
        cells.extend([route(slot), activity(slot)]);
        cells
    };
    Grid::new(columns, departures.iter().copied().map(row))
}

/// Its cause, or failing that its sort.
fn exit(departure: &Departure) -> String {
    match exits::cause(departure) {
        cause if cause.is_empty() || cause == "exit" => exit_name(departure.orderly).into(),
        cause => cause,
    }
}

fn in_flight(departure: &Departure) -> usize {
    exits::in_flight(departure).count() + departure.requests_omitted as usize
}

fn route_column() -> Column {
    Column::text("ROUTE", 10).optional().spare(1).sort(Sort::Route)
}

fn route(slot: &SlotSnapshot) -> Cell {
    Cell::plain(slot.route.as_deref().unwrap_or_default())
}

fn attribute_names<'a>(slots: impl Iterator<Item = &'a SlotSnapshot>) -> BTreeSet<String> {
    slots.flat_map(|slot| &slot.attributes).map(|(name, _)| name.clone()).collect()
}

fn attribute_column(name: &str) -> Column {
    Column::text(&name.to_uppercase(), 21).spare(7)
}

fn attribute<'a>(slot: &'a SlotSnapshot, wanted: &str) -> &'a str {
    slot.attributes.iter().find(|(name, _)| name == wanted).map_or("", |(_, value)| value)
}

fn task(snapshot: &Snapshot, slot: &SlotSnapshot) -> Cell {
    let style = match tasks::phase(slot) {
        _ if tasks::is_blocking(snapshot, slot) => ALARM,
        Some(TaskPhase::Running) => BUSY,
        Some(TaskPhase::Woken) => WAITING,
        _ => FAINT,
    };
    Cell::new(tasks::describe(snapshot, slot), style)
}

/// The innermost first, since that is what must survive a cut.
fn waits(slot: &SlotSnapshot) -> Cell {
    let mut waits = slot.waits.iter().rev();
    let style = if slot.is_waiting() { WAITING } else { BUSY };
    let innermost = waits.next().map(|wait| span(wait, if slot.is_idle() { FAINT } else { style }));
    let outer = waits.map(|wait| span(format!(" in {wait}"), FAINT));
    Cell::Text(innermost.into_iter().chain(outer).collect())
}

fn activity(slot: &SlotSnapshot) -> Cell {
    let Some(activity) = &slot.activity else { return Cell::plain("") };
    let words = Vec::from_iter(activity.text.split_ascii_whitespace());
    let text = words.join(" ") + if activity.truncated { "…" } else { "" };
    if activity.ended { Cell::new(format!("({text})"), FAINT) } else { Cell::plain(text) }
}

fn progress(job: Option<&ProgressSnapshot>) -> Cell {
    let Some(ProgressSnapshot { name, phase, done, total, .. }) = job else {
        return Cell::plain("");
    };
    let mut line = Line::default();
    match (u128::from(*done) * 100).checked_div(u128::from(*total)) {
        Some(percent) => {
            line.extend(graph::gauge(percent as f64 / 100.0, 5, BUSY));
            line.push_span(format!("{percent:3}%"));
        }
        None => line.push_span(done.to_string()),
    }
    let colon = if phase.is_empty() { "" } else { ":" };
    line.push_span(span(format!(" {name}{colon}{phase}"), FAINT));
    Cell::Text(line)
}

/// All that is known of one slot, or of its process's departure.
pub fn page(reading: &Reading, name: SlotName, width: usize) -> Vec<Line<'static>> {
    let snapshot = &reading.snapshot;
    let mut departures = snapshot.departures.iter();
    let departure = departures.find(|gone| gone.slot.process == name.process);
    let live = snapshot.slots.iter().find(|slot| SlotName::of(slot) == name);
    let Some(slot) = live.or(departure.map(|departure| &departure.slot)) else {
        return vec![span("That slot is no longer in use.", FAINT).into()];
    };
    let ago = |time: SystemTime| format!("{} ago", units::duration(snapshot.age(time)));
    let mut lines = Vec::new();
    let mut add =
        |title: &str, content: &str, style| lines.extend(fact(title, content, style, width));
    let process = slot.process;
    let attached = format!("attach id {}, attached {}", process.attach_id, ago(process.started_at));
    add("Process", &format!("{} ({attached})", process.pid), STRONG);
    add("Thread", &Threads::of(snapshot).name(slot), PLAIN);
    add("Role", &slot.role, PLAIN);
    if let Some(gone) = departure {
        let when = gone.left_at.map(|time| format!(", {}", ago(time))).unwrap_or_default();
        add("Exit", &(exit(gone) + &when), if exits::is_death(gone) { ALARM } else { PLAIN });
        add("Age", &exits::age(gone).map(units::duration).unwrap_or_default(), PLAIN);
        let memory = gone.rss_bytes.map(|bytes| units::bytes(bytes as f64) + " resident");
        add("Memory", &memory.unwrap_or_default(), PLAIN);
    } else if let Some(usage) = reading.usage(slot) {
        let now =
            usage.cpu.map(|cpu| format!("{:.0}% of a core, ", cpu * 100.0)).unwrap_or_default();
        add("CPU", &format!("{now}{} in all", units::duration(usage.cpu_time)), PLAIN);
        add("Memory", &format!("{} resident", units::bytes(usage.memory as f64)), PLAIN);
    } else if reading.replayed.is_none() {
        add("CPU", "unknown: the process cannot be identified from here", FAINT);
    }
    match &slot.state {
        // A sample does not say when a state began.
        Some(state) if reading.replayed.is_some() => add("State", &state.name, PLAIN),
        Some(state) => add("State", &format!("{}, since {}", state.name, ago(state.since)), PLAIN),
        None => {}
    }
    if departure.is_none() {
        add("Task", &tasks::describe(snapshot, slot), PLAIN);
    }
    match &slot.last_wait {
        Some(last) if slot.waits.is_empty() => add("Last wait", last, FAINT),
        _ => add("Waits", &slot.waits.join(" > "), WAITING),
    }
    slot.attributes.iter().for_each(|(name, value)| add(name, value, PLAIN));
    if let Some(job) = &slot.progress {
        add("Progress", &format!("{}, begun {}", ps::progress(job), ago(job.since)), PLAIN);
    }
    add("Route", slot.route.as_deref().unwrap_or_default(), PLAIN);
    if let Some(activity) = &slot.activity {
        let ended = if activity.ended { ", and since ended" } else { "" };
        add("Activity", &format!("begun {}{ended}", ago(activity.since)), FAINT);
        add("", &(activity.text.clone() + if activity.truncated { "…" } else { "" }), PLAIN);
    }
    let stack = departure.and_then(|gone| gone.stack.as_deref()).or(slot.stack.as_deref());
    add("Stack", stack.unwrap_or_default(), PLAIN);
    lines.extend(departure.into_iter().flat_map(|gone| other_requests(gone, width)));
    lines
}

/// Those that were in flight beside the one of its `slot`.
fn other_requests(departure: &Departure, width: usize) -> Vec<Line<'static>> {
    let mut lines = Vec::new();
    for slot in departure.requests.iter().filter(|other| other.index != departure.slot.index) {
        let Some(activity) = &slot.activity else { continue };
        let age = departure.left_at.and_then(|end| end.duration_since(activity.since).ok());
        let text = activity.text.clone() + if activity.truncated { "…" } else { "" };
        let facts = [
            ("In flight", text, STRONG),
            ("For", age.map(units::duration).unwrap_or_default(), PLAIN),
            ("Route", slot.route.clone().unwrap_or_default(), PLAIN),
            ("Waits", slot.waits.join(" > "), WAITING),
            ("Stack", slot.stack.clone().unwrap_or_default(), PLAIN),
        ];
        lines.push(Line::default());
        lines
            .extend(facts.iter().flat_map(|(title, text, style)| fact(title, text, *style, width)));
    }
    if departure.requests_omitted > 0 {
        let more = format!("Further requests, which were not kept: {}", departure.requests_omitted);
        lines.extend([Line::default(), span(more, FAINT).into()]);
    }
    lines
}
