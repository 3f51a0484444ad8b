//! The lines above and below every view.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ratatui::text::{Line, Span};
use shmstat_reader::{SlotSnapshot, TaskPhase};

use super::graph::gauge;
use super::grid::cut;
use super::theme::*;
use crate::commands::switch;
use crate::top::collect::Reading;
use crate::top::state::processes::state_name;
use crate::top::state::{Page, Playhead, State, View};
use crate::{tasks, units};

/// For how long the header says that the segment is a new one.
const NEWS: Duration = Duration::from_secs(60);

/// The server at a glance, in three lines.
pub fn summary(state: &State, width: usize) -> Vec<Line<'static>> {
    if let Some(playhead) = &state.playhead {
        return replay_summary(state, playhead, width);
    }
    let snapshot = &state.reading.snapshot;
    let clock = units::time(snapshot.taken_at);
    let clock = span(format!(" {} UTC", &clock[11..19]), FAINT);
    let pace = match state.paused {
        true => span(" PAUSED ", WAITING.reversed()),
        false => span(format!("every {} ", units::duration(state.interval)), FAINT),
    };
    let last = match state.problems.iter().flatten().next() {
        Some(problem) => span(problem, ALARM).into(),
        None => exits_and_shortages(&state.reading),
    };
    let first = apart(identity(&state.reading), vec![pace, clock].into(), width);
    vec![first, apart(census(&state.reading), cpu(&state.reading), width), cut(last, width)]
}

fn replay_summary(state: &State, playhead: &Playhead, width: usize) -> Vec<Line<'static>> {
    let (reading, period) = (&state.reading, playhead.period);
    let dated = |time| units::time(time)[..19].replace('T', " ");
    let mode = if playhead.is_playing { " REPLAY, playing " } else { " REPLAY " };
    let name = vec![span(name(reading), STRONG), span("  ", PLAIN), span(mode, WAITING.reversed())];
    let clock = vec![
        span(format!("step {}  ", units::duration(state.interval)), FAINT),
        span(format!("{} UTC", dated(reading.snapshot.taken_at)), STRONG),
    ];
    let census = match reading.replayed.as_ref().and_then(|replayed| replayed.census) {
        Some((busy, idle)) => vec![
            span(units::count(busy as usize + idle as usize, "slot", "slots") + ": ", STRONG),
            span(format!("{busy} busy"), BUSY),
            span(format!(", {idle} idle"), PLAIN),
        ],
        None => vec![span("A gap in the recording", ALARM)],
    };
    let done = reading.snapshot.age(period.from).div_duration_f64(period.length());
    let mut place = Line::from(span(dated(period.from)[5..16].to_owned() + " ", FAINT));
    place.extend(gauge(done, width / 5, GRAPH));
    place.push_span(span(format!(" {}", &dated(period.to)[5..16]), FAINT));
    let last = match state.problems.iter().flatten().next() {
        Some(problem) => span(problem, ALARM).into(),
        None => exits(reading),
    };
    vec![
        apart(name.into(), clock.into(), width),
        apart(census.into(), place, width),
        cut(last, width),
    ]
}

fn name(reading: &Reading) -> &str {
    reading.snapshot.segment.name.rsplit('/').next().unwrap_or_default()
}

/// `left`, cut if need be, and `right` at the other edge.
pub fn apart(left: Line<'static>, right: Line<'static>, width: usize) -> Line<'static> {
    let mut line = cut(left, width.saturating_sub(right.width() + 1));
    line.push_span(" ".repeat(width.saturating_sub(line.width() + right.width())));
    line.extend(right.spans);
    line
}

fn identity(reading: &Reading) -> Line<'static> {
    let snapshot = &reading.snapshot;
    let ago = |time| units::duration(Duration::from_secs(snapshot.age(time).as_secs()));
    let mut line = Line::from(span(name(reading), STRONG));
    let oldest = snapshot.slots.iter().map(|slot| slot.process.started_at).min();
    line.extend(oldest.map(|oldest| span(format!("  up {}", ago(oldest)), PLAIN)));
    if snapshot.segment.texts != shmstat_reader::Texts::Shown {
        line.push_span(span("  texts withheld", WAITING));
    }
    line.push_span(match reading.recreated_at {
        _ if snapshot.segment.unlinked => span("  removed; waiting for a new segment", ALARM),
        Some(time) if snapshot.age(time) < NEWS => {
            span(format!("  recreated {} ago", ago(time)), WAITING)
        }
        _ => {
            let [size, max] = [snapshot.segment.size, snapshot.segment.max_size].map(|n| n as f64);
            span(format!("  segment {} of {}", units::bytes(size), units::bytes(max)), FAINT)
        }
    });
    let off = switch::summary(&snapshot.segment.switched_off);
    line.extend((!off.is_empty()).then(|| span(format!("  off: {off}"), WAITING)));
    line
}

fn census(reading: &Reading) -> Line<'static> {
    let (slots, processes) = (&reading.snapshot.slots, reading.snapshot.segment.processes as usize);
    if processes == 0 {
        return span("No process is attached.", ALARM).into();
    }
    let mut line = Line::from(span(units::count(processes, "process", "processes"), STRONG));
    if slots.len() != processes {
        line.push_span(span(format!(", {}", units::count(slots.len(), "slot", "slots")), STRONG));
    }
    let mut states = BTreeMap::<_, usize>::new();
    for slot in slots {
        let unnamed = if slot.is_idle() { "idle" } else { "busy" };
        *states.entry((slot.is_idle(), state_name(slot).unwrap_or(unnamed))).or_default() += 1;
    }
    for (position, ((idle, name), count)) in states.into_iter().enumerate() {
        line.push_span(if position == 0 { ": " } else { ", " });
        line.push_span(span(format!("{count} {name}"), if idle { PLAIN } else { BUSY }));
    }
    let count =
        |test: &dyn Fn(&SlotSnapshot) -> bool| slots.iter().filter(|slot| test(slot)).count();
    let notes = [
        (count(&|slot| !slot.is_idle() && slot.is_waiting()), "waiting", WAITING),
        (count(&|slot| tasks::phase(slot) == Some(TaskPhase::Woken)), "woken", WAITING),
        (count(&|slot| tasks::is_blocking(&reading.snapshot, slot)), "blocking", ALARM),
    ];
    for (count, name, style) in notes.into_iter().filter(|note| note.0 > 0) {
        line.extend([Span::raw("; "), span(format!("{count} {name}"), style)]);
    }
    line
}

/// That of all processes, unless some are in a pid namespace that cannot be seen into.
fn cpu(reading: &Reading) -> Line<'static> {
    let slots = reading.snapshot.slots.iter();
    let seen = slots.clone().filter(|slot| reading.usage(slot).is_some());
    let seen = BTreeSet::from_iter(seen.map(|slot| slot.process.pid_namespace));
    let sum = reading.usage.values().filter_map(|usage| usage.cpu).reduce(|a, b| a + b);
    let sum = sum.filter(|_| slots.clone().all(|slot| seen.contains(&slot.process.pid_namespace)));
    sum.map_or_else(Line::default, |sum| {
        vec![span("CPU ", FAINT), span(format!("{:.0}%", sum * 100.0), PLAIN)].into()
    })
}

fn exits(reading: &Reading) -> Line<'static> {
    let exits = reading.snapshot.exits;
    let unexplained = if exits.unexplained > 0 { ALARM } else { PLAIN };
    Line::from(vec![
        span("Exits ", FAINT),
        span(format!("{} orderly, ", exits.orderly), PLAIN),
        span(format!("{} unexplained", exits.unexplained), unexplained),
    ])
}

fn exits_and_shortages(reading: &Reading) -> Line<'static> {
    let shortages = reading.snapshot.shortages.iter().filter(|&(_, count)| count > 0);
    let shortages = Vec::from_iter(shortages.map(|(name, count)| format!("{name} {count}")));
    let mut line = exits(reading);
    line.extend([
        span("   Shortages ", FAINT),
        if shortages.is_empty() { span("none", PLAIN) } else { span(shortages.join(", "), ALARM) },
    ]);
    line
}

pub fn tabs(state: &State, width: usize) -> Line<'static> {
    let mut tabs = Line::default();
    for (view, number) in View::ALL.into_iter().zip(1..) {
        let style = if view == state.view { TITLE.reversed() } else { PLAIN };
        tabs.push_span(span(format!(" {number} {view:?} "), style));
    }
    let list = state.list();
    let mut notes = Vec::new();
    // Where there are very many series, they are read less often than was asked.
    let slow = state.statistics.elapsed.filter(|&elapsed| elapsed > state.interval.mul_f32(1.5));
    if let Some(elapsed) = slow.filter(|_| state.view == View::Statistics) {
        notes.push(span(format!(" over {}", units::duration(elapsed)), WAITING));
    }
    if state.pages.is_empty() {
        notes.extend(list.hide_idle.then(|| span(" idle hidden", WAITING)));
        if state.rows.len() > list.viewport.height.get() {
            notes.push(span(format!(" {}/{}", list.cursor + 1, state.rows.len()), FAINT));
        }
    }
    let notes = Line::from(notes);
    let rule = width.saturating_sub(tabs.width() + notes.width());
    tabs.push_span(span("─".repeat(rule), FAINT));
    tabs.extend(notes.spans);
    tabs
}

/// The filter, and the keys that are of most use here.
pub fn footer(state: &State, width: usize) -> Line<'static> {
    let filter = &state.list().filter;
    let mut line = Line::default();
    if state.typing || !filter.is_empty() && state.pages.is_empty() {
        // The end of a long filter is where the typing is.
        let skipped = filter.chars().count().saturating_sub(width / 3);
        line.push_span(span(
            String::from_iter("/".chars().chain(filter.chars().skip(skipped))),
            WAITING,
        ));
        line.extend([span(" ", if state.typing { SELECTED } else { PLAIN }), span(" ", PLAIN)]);
    }
    let pause = match &state.playhead {
        Some(playhead) => ("p", if playhead.is_playing { "pause" } else { "play" }),
        None => ("p", if state.paused { "resume" } else { "pause" }),
    };
    let inside = state.view == View::Statistics && state.field.is_some();
    let keys = match state.pages.last() {
        _ if state.typing => vec![("Enter", "keep"), ("Esc", "clear"), ("!word", "excludes")],
        Some((Page::Series { .. }, _)) => {
            vec![("Esc", "back"), ("←→", "field"), ("↑↓", "scroll"), pause]
        }
        Some(_) => vec![("Esc", "back"), ("↑↓", "scroll"), pause],
        None => {
            let escape = (!filter.is_empty()).then_some(("Esc", "clear"));
            let escape = inside.then_some(("Esc", "back")).or(escape);
            let open = if state.view == View::Waits { ("g", "group") } else { ("Enter", "open") };
            let (filter, sort) = (("/", "filter"), ("s", "sort"));
            let always = match state.playhead {
                Some(_) => {
                    [(",.", "step"), ("[]", "jump"), ("+-", "step size"), pause, open, filter]
                }
                None => [open, filter, sort, ("i", "idle"), pause, ("+-", "interval")],
            };
            escape.into_iter().chain(always).collect()
        }
    };
    let hint = |(key, what): (&str, &str)| [span(key, STRONG), span(format!(" {what}"), FAINT)];
    let mut last = Line::default();
    if !state.typing {
        last.extend(hint(("?", "help  ")).into_iter().chain(hint(("q", "quit"))));
    }
    for (key, what) in keys {
        let hint = Line::from_iter(hint((key, what)));
        if line.width() + hint.width() + 2 + last.width() <= width {
            line.extend(hint.spans.into_iter().chain([Span::raw("  ")]));
        }
    }
    line.push_span(" ".repeat(width.saturating_sub(line.width() + last.width())));
    line.extend(last.spans);
    line
}
