//! The profile, as a table and as a stacked chart over time.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::graph::{AXIS, RISING, axis, bar, percent};
use super::grid::{Cell, Column, Grid};
use super::header::apart;
use super::theme::*;
use crate::top::state::waits::{BANDS, Group, Profile};
use crate::top::state::{Sort, State};
use crate::units;
use crate::window::Period;

/// What fills a column of the chart in which nothing was recorded.
const GAP: &str = "╱";

pub fn grid<'a>(profile: &Profile, groups: &[Group], color: bool) -> Grid<'a> {
    let columns = [
        Column::graph(" ", 1, 1),
        Column::text(&profile.grouping.title().to_uppercase(), 24).sort(Sort::Name),
        Column::number("NOW").sort(Sort::Now),
        Column::number("MEAN").spare(2),
        Column::number("PEAK").spare(3),
        Column::quantity("TIME").spare(1),
        Column::number("SHARE").sort(Sort::Share),
        Column::graph("", 8, 100).spare(1),
    ];

    let row = |group: &Group| {
        let (band, share) = (group.band.unwrap_or(BANDS), profile.share(group));
        let style = if group.idle { FAINT } else { PLAIN };
        let mut name = Line::from(span(name(group), style));
        name.extend((group.idle && group.name != "idle").then(|| span(" (idle)", FAINT)));
        let slots = |slots: f64| Cell::new(format!("{slots:.2}"), style);
        vec![
            Cell::graph(move |_| solid(band, color).into()),
            Cell::Text(name),
            slots(group.slots[0]),
            slots(group.seconds / profile.seconds),
            slots(group.slots.iter().copied().fold(0.0, f64::max)),
            Cell::new(units::seconds(group.seconds), style),
            Cell::new(percent(share), style),
            Cell::graph(move |width| {
                span(bar(share, width), Style::new().fg(BAND_COLORS[band].0)).into()
            }),
        ]
    };
    Grid::new(columns, groups.iter().map(row))
}

/// What the chart and the table cover.
pub fn caption(state: &State) -> Line<'static> {
    let profile = &state.profile;
    let mut line = Line::from(span(format!("Slots by {}", profile.grouping.title()), STRONG));
    if let Some(period) = replayed_period(state) {
        let gaps =
            if profile.gaps.contains(&true) { format!("; {GAP} is a gap") } else { "".into() };
        line.push_span(span(format!("  {period}{gaps}"), FAINT));
    } else if profile.ticks > 0 {
        let (span_of_time, hz) =
            (units::seconds(profile.seconds), profile.ticks as f64 / profile.seconds);
        line.push_span(span(format!("  in the last {span_of_time}, sampled at {hz:.0} Hz"), FAINT));
    }
    line
}

/// In a replay, the time that the chart covers.
fn replayed_period(State { reading, profile, .. }: &State) -> Option<Period> {
    let length = reading.replayed.as_ref()?.step * profile.gaps.len() as u32;
    Some(Period::ending(reading.snapshot.taken_at, length))
}

/// The largest groups, for a chart that has no table.
pub fn legend(profile: &Profile, width: usize, color: bool) -> Line<'static> {
    let mut line = Line::from(span(format!("Busy slots by {}", profile.grouping.title()), STRONG));
    for group in &profile.groups {
        let entry = Line::from(vec![
            Span::raw("   "),
            solid(group.band.unwrap_or(BANDS), color),
            span(format!(" {} ", name(group)), PLAIN),
            span(format!("{:.0}%", profile.share(group) * 100.0), FAINT),
        ]);
        if line.width() + entry.width() > width {
            break;
        }
        line.extend(entry.spans);
    }
    line
}

fn name(group: &Group) -> &str {
    if group.name.is_empty() { "(none)" } else { &group.name }
}

/// A column for each interval, the newest at the right, and a last line for the time axis.
pub fn chart(state: &State, width: usize, height: usize, color: bool) -> Vec<Line<'static>> {
    let profile = &state.profile;
    let (Some(width), Some(height)) = (width.checked_sub(AXIS), height.checked_sub(1)) else {
        return Vec::new();
    };
    let intervals = profile.gaps.len().min(width);
    let mut stacks = vec![[0.0; BANDS + 1]; intervals];
    for group in &profile.groups {
        for (stack, slots) in stacks.iter_mut().zip(&group.slots) {
            stack[group.band.unwrap_or(BANDS)] += slots;
        }
    }
    let top = round_up(stacks.iter().map(|stack| stack.iter().sum()).fold(0.0, f64::max));
    let mut lines = Vec::from_iter((0..height).rev().map(|row| {
        let level = |row: usize| top * row as f64 / height as f64;
        let marked = row + 1 == height || (row + 1) * 2 == height;
        let mut line = Line::from(axis(marked.then(|| units::number(level(row + 1)))));
        line.push_span(" ".repeat(width - intervals));
        line.extend(stacks.iter().zip(&profile.gaps).rev().map(|(stack, &is_gap)| match is_gap {
            true => span(GAP, FAINT),
            false => cell(stack, level(row), level(row + 1), color),
        }));
        line
    }));
    let mut start = format!("{:>1$}", "0└", AXIS);
    let [oldest, newest] = match replayed_period(state) {
        Some(Period { from, to }) => [from, to].map(|time| units::time(time)[11..19].to_owned()),
        None => [format!("-{}", units::seconds(profile.seconds)), "now".into()],
    };
    let oldest = format!(" {oldest} ");
    if intervals > oldest.len() + newest.len() + 2 {
        start += &("─".repeat(width - intervals) + &oldest);
    }
    let rule = "─".repeat((AXIS + width).saturating_sub(start.chars().count() + newest.len() + 1));
    lines.push(apart(span(start + &rule, FAINT).into(), span(newest, FAINT).into(), AXIS + width));
    lines
}

/// The top of an axis: a round number, at least `value`.
fn round_up(value: f64) -> f64 {
    // Sums of floats pass a whole number of slots by a hair.
    let value = if value > 0.0 { (value * 0.999).max(0.01) } else { 1.0 };
    let power = 10f64.powf(value.log10().floor());
    let steps = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0].into_iter();
    steps.map(|step| step * power).find(|&top| top >= value).unwrap_or(10.0 * power)
}

/// The part of `stack` between two levels. A cell can show two bands, or one and the empty sky.
fn cell(stack: &[f64; BANDS + 1], low: f64, high: f64, color: bool) -> Span<'static> {
    let band_at = |eighth: usize| {
        let (level, mut top) = (low + (high - low) * (eighth as f64 + 0.5) / 8.0, 0.0);
        stack.iter().position(|slots| {
            top += slots;
            top > level
        })
    };
    let filled = Vec::from_iter((0..8).map_while(band_at));
    let mut runs = Vec::from_iter(filled.chunk_by(|a, b| a == b));
    runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
    let foreground = |band: usize| Style::new().fg(BAND_COLORS[band].0);
    match runs[..] {
        [largest, ..] if !color && filled.len() >= 4 => solid(largest[0], color),
        [largest, ..] if filled.len() < 8 => span(RISING[filled.len()], foreground(largest[0])),
        [a, b, ..] => {
            let (lower, upper) = (a[0].min(b[0]), a[0].max(b[0]));
            let eighths = filled.partition_point(|&band| band <= lower);
            span(RISING[eighths], foreground(lower).bg(BAND_COLORS[upper].0))
        }
        [only] => solid(only[0], color),
        [] => Span::raw(" "),
    }
}

fn solid(band: usize, color: bool) -> Span<'static> {
    let (foreground, pattern) = BAND_COLORS[band];
    span(if color { "█" } else { pattern }, Style::new().fg(foreground))
}
