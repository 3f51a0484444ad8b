//! The sections that have a chart: load, latency and memory.

use std::collections::HashMap;

use maud::{Markup, html};
use shmstat_reader::{Process, Snapshot, Usage};

use super::chart::{Chart, Scale, Timeline};
use super::summary::{Latency, Summary};
use super::words::{self, code, note, percent};
use crate::recording::Load;
use crate::units;
use crate::window::Period;

/// How many waits have a colour of their own. The style sheet has one more, for the rest.
const BANDS: usize = 7;
const RUNNING: &str = "running";
const MOST_PROCESSES: usize = 50;
/// So many of those have a colour and a name.
const NAMED_PROCESSES: usize = 4;

/// The waits that have a colour, from the foot of the chart up. Running always has the first.
pub struct Colours<'a>(Vec<&'a str>);

impl<'a> Colours<'a> {
    /// `waits` come largest first.
    pub fn new(waits: &'a [(String, f64)]) -> Self {
        let others = waits.iter().map(|wait| &*wait.0).filter(|&wait| wait != RUNNING);
        Self([RUNNING].into_iter().chain(others).take(BANDS).collect())
    }

    fn band(&self, wait: &str) -> usize {
        self.0.iter().position(|&known| known == wait).unwrap_or(BANDS)
    }

    pub fn class(&self, wait: &str) -> String {
        class(self.band(wait))
    }
}

fn class(band: usize) -> String {
    format!("c{band}")
}

/// How many slots were busy in a step, on average. `None` in a gap.
pub fn busy(load: &Load) -> Option<f64> {
    let rows = load.profile.rows.iter().filter(|row| !row.idle);
    let seconds = rows.fold(0.0, |sum, row| sum + row.tally.seconds);
    Some(seconds / load.profile.duration.as_secs_f64()).filter(|slots| slots.is_finite())
}

pub fn load(timeline: &Timeline, loads: &[Load], colours: &Colours) -> Markup {
    let stacks = Vec::from_iter(loads.iter().map(|Load { profile, .. }| {
        let mut stack = [0.0; BANDS + 1];
        for row in profile.rows.iter().filter(|row| !row.idle) {
            stack[colours.band(row.name())] += row.tally.seconds / profile.duration.as_secs_f64();
        }
        stack
    }));
    let top = loads.iter().filter_map(busy).fold(0.0, f64::max);
    let chart = Chart { timeline, scale: Scale::linear(top, 1.0), height: 280.0 };
    let used = (0..=BANDS).filter(|&band| stacks.iter().any(|stack| stack[band] > 0.0));
    let name = |band: usize| colours.0.get(band).copied();
    // Each is drawn from the foot, over the one above it, so that no seams show.
    let areas = html! {
        @for band in used.clone().rev() {
            @let tops = stacks.iter().map(|stack| stack[..=band].iter().sum());
            path.area.(class(band)) d=(chart.area(loads.iter().map(|load| load.period).zip(tops))) {
                title { (words::plain(name(band).unwrap_or("other waits"), 100)) }
            }
        }
    };
    html! {
        (note(&format!(
            "How many slots were busy, on average, in each {}. Times are in UTC.",
            units::duration(timeline.step)
        )))
        (chart.draw("Busy slots by wait, over time", units::number, areas))
        ul.legend {
            @for band in used {
                li { span.swatch.(class(band)) {} (name(band).map_or(html! { "other waits" }, code)) }
            }
            @if !timeline.gaps.is_empty() { li { span.swatch.missing {} "not recorded" } }
            @if !timeline.deaths.is_empty() { li { span.alarm { "▼ " } "death" } }
        }
    }
}

/// The table under the chart of load.
pub fn waits(summary: &Summary, colours: &Colours) -> Markup {
    const MOST: usize = 10;
    let all = &summary.all;
    html! {
        @if !all.waits.is_empty() {
            table.narrow {
                thead { tr { th { "Wait" } th.n { "Share of busy time" } th.n { "Slots" } th.n { "Time" } } }
                @for (wait, seconds) in all.waits.iter().take(MOST) {
                    tr {
                        td { span.swatch.(colours.class(wait)) {} (code(wait)) }
                        td.n { (percent(seconds / all.seconds)) }
                        td.n { @if let Some(slots) = summary.rate(*seconds) { (format!("{slots:.2}")) } }
                        td.n { (units::seconds(*seconds)) }
                    }
                }
            }
            (words::cut(all.waits.len(), MOST, "waits"))
        }
    }
}

pub fn latency(timeline: &Timeline, changes: &[(Period, Snapshot)]) -> Markup {
    let steps = changes.iter().filter_map(|(step, totals)| Some((*step, Latency::of(totals)?)));
    let steps = Vec::from_iter(steps);
    let points = |which: usize| {
        steps.iter().filter_map(move |(step, latency)| Some((*step, latency.percentiles()[which]?)))
    };
    let Some(top) = points(1).map(|point| point.1).reduce(f64::max) else {
        return note("No latencies were recorded in this period.");
    };
    let least = points(0).map(|point| point.1).fold(top, f64::min);
    let chart = Chart { timeline, scale: Scale::logarithmic(least, top), height: 210.0 };
    let lines = html! {
        path.line.c1 d=(chart.line(points(0))) {}
        path.line.c2 d=(chart.line(points(1))) {}
    };
    html! {
        p.note {
            "Of the requests that ended in each " (units::duration(timeline.step))
            ", on a logarithmic scale."
            @if !steps.iter().all(|step| step.1.is_exact()) {
                " The buckets are fixed, so each value is only the bound of its bucket."
            }
        }
        (chart.draw("Latency over time", units::seconds, lines))
        ul.legend { li { span.swatch.c2 {} "P99" } li { span.swatch.c1 {} "P50" } }
    }
}

pub fn memory(timeline: &Timeline, loads: &[Load]) -> Markup {
    let mut lines = HashMap::<Process, Vec<(Period, f64)>>::new();
    for load in loads {
        for (process, usage) in &load.usage {
            lines.entry(*process).or_default().push((load.period, usage.resident_bytes as f64));
        }
    }
    let peak = |points: &[(Period, f64)]| points.iter().map(|point| point.1).fold(0.0, f64::max);
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_cached_key(|(it, points)| (-peak(points) as i64, it.started_at, it.pid));
    let Some(top) = lines.first().map(|(_, points)| peak(points)) else {
        return note("No memory use was recorded in this period.");
    };
    let unit = 1024f64.powf((top.max(1.0).log2() / 10.0).floor());
    let chart = Chart { timeline, scale: Scale::linear(top, unit), height: 210.0 };
    let colour = |rank: usize| class(if rank < NAMED_PROCESSES { rank + 1 } else { BANDS });
    let paths = html! {
        @for (rank, (process, points)) in lines.iter().enumerate().take(MOST_PROCESSES).rev() {
            path.line.(colour(rank)) d=(chart.line(points.iter().copied())) { title { (process.pid) } }
        }
    };
    html! {
        (note("The resident memory of each process. Those with the highest peaks are named."))
        (chart.draw("Memory over time", units::bytes, paths))
        ul.legend {
            @for (rank, (process, points)) in lines.iter().enumerate().take(NAMED_PROCESSES) {
                li {
                    span.swatch.(colour(rank)) {} (process.pid)
                    span.faint { " up to " (units::bytes(peak(points))) }
                }
            }
            @if lines.len() > NAMED_PROCESSES { li { span.swatch.(class(BANDS)) {} "others" } }
        }
        (words::cut(lines.len(), MOST_PROCESSES, "processes"))
    }
}

/// For a segment, which keeps no past usage.
pub fn memory_now(mut usage: Vec<(Process, Usage)>) -> Markup {
    const MOST: usize = 10;
    usage.sort_by_key(|(_, usage)| std::cmp::Reverse(usage.resident_bytes));
    html! {
        (note("Only a recording has memory over time."))
        @if !usage.is_empty() {
            table.narrow {
                thead { tr { th { "Process" } th.n { "Resident now" } th.n { "CPU time" } } }
                @for (process, usage) in usage.iter().take(MOST) {
                    tr {
                        td { (process.pid) }
                        td.n { (units::bytes(usage.resident_bytes as f64)) }
                        td.n { (units::duration(usage.cpu_time)) }
                    }
                }
            }
            (words::cut(usage.len(), MOST, "processes"))
        }
    }
}
