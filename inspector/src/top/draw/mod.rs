//! The state as lines of styled text. Nothing here reads a segment, a clock or a terminal.

mod graph;
mod grid;
mod header;
mod help;
mod processes;
mod series;
mod statistics;
mod theme;
mod waits;

use std::ops::Range;

use ratatui::style::Style;
use ratatui::text::Line;

use super::state::{Page, Room, Row, State, View};
use grid::Grid;
use theme::{FAINT, STRONG, span};

/// The summary, the tabs and the footer.
const FRAME_LINES: usize = 5;
/// With fewer lines for a view, it has its list alone.
const ROOMY: usize = 14;
/// A blank line, a caption, the titles and three departures.
const DEPARTURE_LINES: usize = 6;

/// Of the chart under the slots, with its legend and its axis.
const CHART_LINES: Range<usize> = 7..15;
const PRINTED_CHART_LINES: usize = 13;

/// What is drawn on.
#[derive(Clone, Copy)]
pub struct Screen<'a> {
    pub width: usize,
    pub height: usize,
    pub color: bool,
    /// A line of the caller's, above the footer.
    pub banner: Option<&'a str>,
}

impl Screen<'_> {
    pub fn room(&self) -> Room {
        let intervals = self.width.saturating_sub(graph::AXIS).max(1);
        Room { rows: self.body_height().saturating_sub(1), intervals }
    }

    fn body_height(&self) -> usize {
        self.height.saturating_sub(FRAME_LINES + usize::from(self.banner.is_some()))
    }

    pub fn draw(&self, state: &State) -> Vec<Line<'static>> {
        let mut body = match state.pages.last() {
            Some((page, viewport)) => {
                let mut lines = self.page(state, page);
                let (all, height) = (lines.len(), self.body_height());
                let shown = viewport.scroll(viewport.first.get().min(all), all, height);
                if shown.end < all && height > 1 {
                    let more = format!("↓ {} more lines", all - shown.end + 1);
                    lines[shown.end - 1] = span(more, FAINT).into();
                }
                lines.drain(shown).collect()
            }
            None => self.view(state),
        };
        body.resize(self.body_height(), Line::default());
        let mut lines = header::summary(state, self.width);
        lines.push(header::tabs(state, self.width));
        lines.extend(body);
        lines.extend(
            self.banner.map(|banner| grid::cut(span(banner, theme::BUSY).into(), self.width)),
        );
        lines.push(header::footer(state, self.width));
        if !self.color {
            let spans = lines.iter_mut().flat_map(|line| &mut line.spans);
            spans.for_each(|span| span.style = Style { fg: None, bg: None, ..span.style });
        }
        lines
    }

    /// The summary and then each view, with no cursor and nothing scrolled away.
    pub fn print(&self, state: &mut State) -> Vec<Line<'static>> {
        let mut lines = header::summary(state, self.width);
        state.resize(self.room());
        for view in View::ALL {
            state.show(view);
            state.arrange();
            let rows = state.rows.len().min(if view == View::Departures { 10 } else { usize::MAX });
            if rows > 0 {
                let caption = (view == View::Waits).then(|| waits::caption(state));
                lines.extend([Line::default(), caption.unwrap_or(format!("{view:?}").into())]);
                if view == View::Waits && state.playhead.is_some() {
                    lines.extend(waits::chart(state, self.width, PRINTED_CHART_LINES, self.color));
                }
                lines.extend(self.grid(state, 0..rows).lines(self.width));
            }
        }
        lines
    }

    fn page(&self, state: &State, page: &Page) -> Vec<Line<'static>> {
        match page {
            Page::Help => help::page(state.view, state.playhead.is_some(), self.width),
            Page::Slot(name) => processes::page(&state.reading, *name, self.width),
            Page::Series { name, field } => {
                series::page(state, name, field, self.width, self.body_height())
            }
        }
    }

    fn view(&self, state: &State) -> Vec<Line<'static>> {
        let height = self.body_height();
        match state.view {
            View::Processes if height >= ROOMY => self.overview(state, height),
            View::Waits if height >= ROOMY => {
                // An even number of lines in the chart gives its middle a round number.
                let table = state.rows.len().max(4) + 3;
                let chart = height.saturating_sub(table).clamp(height / 2, height * 2 / 3) | 1;
                let mut lines = vec![waits::caption(state)];
                lines.extend(waits::chart(state, self.width, chart, self.color));
                lines.extend(self.list(state, height - lines.len()));
                lines
            }
            _ => self.list(state, height),
        }
    }

    /// The slots, and as far as they leave room, the chart of waits and recent departures.
    fn overview(&self, state: &State, height: usize) -> Vec<Line<'static>> {
        let snapshot = &state.reading.snapshot;
        let departures = if snapshot.departures.is_empty() { 0 } else { DEPARTURE_LINES };
        let listed = (state.most_slots.max(1) + 1).min(height - departures);
        let mut lines = self.list(state, listed);
        lines.resize(listed, Line::default());
        let spare = height - listed - departures;
        if spare >= CHART_LINES.start {
            let chart = (spare * 3 / 4).clamp(CHART_LINES.start, CHART_LINES.end) - 3;
            lines.extend([Line::default(), waits::legend(&state.profile, self.width, self.color)]);
            lines.extend(waits::chart(state, self.width, chart | 1, self.color));
        }
        if departures > 0 {
            lines.extend([Line::default(), span("Recent departures", STRONG).into()]);
            let recent = Vec::from_iter(snapshot.departures.iter().take(height - lines.len() - 1));
            lines.extend(processes::departures(snapshot, &recent).lines(self.width));
        }
        lines
    }

    fn list(&self, state: &State, height: usize) -> Vec<Line<'static>> {
        let list = state.list();
        let shown = list.viewport.scroll(list.cursor, state.rows.len(), height.saturating_sub(1));
        let cursor = Some(list.cursor.saturating_sub(shown.start));
        let mut lines = Grid { cursor, ..self.grid(state, shown) }.lines(self.width);
        if state.rows.is_empty() {
            lines.push(span(why_empty(state), FAINT).into());
        }
        lines
    }

    fn grid<'a>(&self, state: &'a State, shown: Range<usize>) -> Grid<'a> {
        let (reading, rows) = (&*state.reading, &state.rows[shown.clone()]);
        let snapshot = &reading.snapshot;
        let positions = rows.iter().filter_map(|row| match row {
            Row::Slot(position) | Row::Departure(position) => Some(*position),
            _ => None,
        });
        let grid = match state.view {
            View::Processes => {
                let slots = Vec::from_iter(positions.map(|position| &snapshot.slots[position]));
                processes::slots(reading, &slots, state.list())
            }
            View::Departures => {
                let gone = Vec::from_iter(positions.map(|position| &snapshot.departures[position]));
                processes::departures(snapshot, &gone)
            }
            View::Statistics => statistics::grid(&state.statistics, rows),
            View::Waits => waits::grid(&state.profile, &state.profile.groups[shown], self.color),
        };
        Grid { list: Some(state.list()), ..grid }
    }
}

fn why_empty(state: &State) -> &'static str {
    let census = state.reading.replayed.as_ref().map(|replayed| replayed.census);
    match state.view {
        View::Processes if census == Some(None) => "Nothing was recorded at this moment.",
        View::Waits if census.is_some() && state.profile.ticks == 0 => "Nothing was recorded.",
        _ if !state.list().filter.is_empty() => "Nothing matches the filter; Esc clears it.",
        View::Statistics if !state.has_statistics => "Reading…",
        View::Waits if state.profile.ticks == 0 => "Sampling…",
        _ if state.list().hide_idle => "Nothing is busy; i shows what is idle.",
        View::Processes if census.is_some() => "No slot was listed at this moment.",
        View::Processes | View::Waits => "No process has a slot.",
        View::Statistics => "Nothing has been counted yet.",
        View::Departures => "No process has left yet.",
    }
}
