//! Bars and charts, in eighths of a cell.

use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::theme::{FAINT, GRAPH, span};

pub const RISING: [&str; 9] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
const WIDENING: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
/// The columns to the left of a chart.
pub const AXIS: usize = 9;

/// `fraction` of `width` columns. Anything above zero shows.
pub fn bar(fraction: f64, width: usize) -> String {
    let eighths = (fraction.clamp(0.0, 1.0) * (width * 8) as f64).round() as usize;
    let eighths = eighths.max(usize::from(fraction > 0.0 && width > 0));
    "█".repeat(eighths / 8) + WIDENING[eighths % 8]
}

/// Points, newest first, to be drawn from zero up. NaN is a gap.
struct Scale {
    low: f64,
    high: f64,
}

impl Scale {
    fn of(points: &[f32]) -> Self {
        let finite = points.iter().map(|&point| f64::from(point)).filter(|point| point.is_finite());
        Self { low: finite.clone().fold(0.0, f64::min), high: finite.fold(0.0, f64::max) }
    }

    /// From 0, for the lowest alone, to `steps`.
    fn level(&self, point: f32, steps: usize) -> usize {
        let part = (f64::from(point) - self.low) / (self.high - self.low);
        ((part * steps as f64).round() as usize).clamp(usize::from(part > 0.0), steps)
    }
}

/// `points`, which are newest first, with the newest at the right.
pub fn sparkline(points: &[f32], width: usize) -> Line<'static> {
    let points = &points[..points.len().min(width)];
    let scale = Scale::of(points);
    // Short of a whole cell, so that rows stay apart.
    let cells = points.iter().rev().map(|&point| match scale.level(point, 7) {
        _ if point.is_nan() => Span::raw(" "),
        0 => Span::styled("_", FAINT),
        level => Span::styled(RISING[level], GRAPH),
    });
    Line::from_iter([Span::raw(" ".repeat(width - points.len()))].into_iter().chain(cells))
}

/// A sparkline of several lines, with an axis.
pub fn chart(
    points: &[f32],
    width: usize,
    height: usize,
    label: impl Fn(f64) -> String,
) -> Vec<Line<'static>> {
    let width = width.saturating_sub(AXIS);
    let points = &points[..points.len().min(width)];
    let scale = Scale::of(points);
    let line = |row: usize| {
        let mark =
            [(height - 1, scale.high), (0, scale.low)].into_iter().find(|(at, _)| *at == row);
        let level = |&point| scale.level(point, height * 8).saturating_sub(row * 8).min(8);
        let cells: String = points.iter().rev().map(|point| RISING[level(point)]).collect();
        let cells = span(format!("{cells:>width$}"), GRAPH);
        Line::from(vec![axis(mark.map(|(_, value)| label(value))), cells])
    };
    (0..height).rev().map(line).collect()
}

pub fn axis(mark: Option<String>) -> Span<'static> {
    let line = if mark.is_some() { '┤' } else { '│' };
    span(format!("{:>1$}{line}", mark.unwrap_or_default(), AXIS - 1), FAINT)
}

/// A bar in a track of `width` columns.
pub fn gauge(fraction: f64, width: usize, style: Style) -> [Span<'static>; 2] {
    let filled = (fraction.clamp(0.0, 1.0) * width as f64).round() as usize;
    [span("━".repeat(filled), style), span("─".repeat(width - filled), FAINT)]
}

pub fn percent(fraction: f64) -> String {
    if fraction.is_finite() { format!("{:.1}%", fraction * 100.0) } else { String::new() }
}
