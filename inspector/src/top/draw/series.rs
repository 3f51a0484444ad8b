//! The page of one series: its fields, and of one of those the help, histogram and shares.

use ratatui::text::Line;
use shmstat_reader::combine::combination;
use shmstat_reader::{Combine, Exemplar, Field, Snapshot, Value};

use super::graph::{self, bar, percent};
use super::grid::{Cell, Column, Grid, fact};
use super::statistics::{columns, is_histogram, rate, series_cells, trend};
use super::theme::*;
use crate::commands::stats::label_list;
use crate::top::collect::{FieldId, SeriesName, Shares, count, has_rate};
use crate::top::state::State;
use crate::{distribution, units};

/// Shorter screens leave the chart to the sparkline.
const HEIGHT_FOR_CHART: usize = 32;

pub fn page(
    state: &State,
    name: &SeriesName,
    field: &str,
    width: usize,
    height: usize,
) -> Vec<Line<'static>> {
    let statistics = &state.statistics;
    let found = statistics.find(&name.kind, field).and_then(|id| {
        Some((id, statistics.kind(id).series.iter().position(|series| name.is_of(series))?))
    });
    let Some((id, index)) = found else {
        return vec![span("That series has been removed.", FAINT).into()];
    };
    let (kind, field) = (statistics.kind(id), statistics.field(id));
    let (series, movement) = (&kind.series[index], statistics.movement(id, index));

    let title = format!("{}  {}", statistics.name(id), label_list(kind, series));
    let mut lines = fact("Series", &title, STRONG, width);
    lines.extend(fact(
        "Help",
        format!("{} {}", kind.definition.help, field.help).trim(),
        PLAIN,
        width,
    ));
    lines.extend(fact("Text", series.text.as_deref().unwrap_or_default(), PLAIN, width));
    let reset = series.reset_at.map(|time| units::duration(statistics.snapshot.age(time)) + " ago");
    lines.extend(fact("Reset", &reset.unwrap_or_default(), PLAIN, width));

    let fields = kind.definition.fields.iter().enumerate().map(|(position, field)| {
        let (mark, style) = if position == id.field { ('▸', STRONG) } else { (' ', PLAIN) };
        let name = span(format!("{mark} {}", units::title(field)), style).into();
        series_cells(statistics, name, FieldId { field: position, ..id }, index)
    });
    let mut section = |content: Vec<Line<'static>>| {
        lines.extend([Line::default()].into_iter().chain(content));
    };
    section(Grid::new(columns("  FIELD"), fields).lines(width));
    if height >= HEIGHT_FOR_CHART {
        let (title, label): (_, &dyn Fn(f64) -> String) = match has_rate(field) {
            true if !is_histogram(field) => ("RATE", &|value| rate(value, field)),
            is_mean => (if is_mean { "MEAN" } else { "VALUE" }, &|value| {
                units::quantity(value, &field.unit)
            }),
        };
        let chart = graph::chart(&trend(field, movement, statistics.points), width, 5, label);
        section([span(title, TITLE).into()].into_iter().chain(chart).collect());
    }
    let total = &series.total[id.field];
    if total.count_and_sum().is_some_and(|(count, _)| count > 0) {
        section(histogram(field, &movement.change, total).lines(width));
    }
    let exemplars = Vec::from_iter(series.exemplars.iter().filter(|it| it.field == id.field));
    if !exemplars.is_empty() {
        section(greatest(&exemplars, field, &statistics.snapshot).lines(width));
    }
    let shares = state.shares.as_deref().filter(|shares| shares.name == *name);
    section(
        match shares.and_then(|shares| Some((shares, shares.definition.field_index(&field.name)?)))
        {
            Some((shares, position)) => processes(shares, position).lines(width),
            None if state.playhead.is_some() => Vec::new(),
            None => vec![span("Reading each process's share…", FAINT).into()],
        },
    );
    lines
}

/// From the first bucket that has ever been used to the last.
fn histogram<'a>(field: &Field, change: &Value, total: &Value) -> Grid<'a> {
    let columns = [
        Column::number("BUCKET"),
        Column::number("INTERVAL"),
        Column::graph("", 8, 50),
        Column::number("TOTAL"),
        Column::quantity("SHARE"),
        Column::graph(" ", 8, 50),
    ];
    let rows = distribution::rows(total, field);
    let [recent, all] = [change, total].map(|value| distribution::counts_in(&rows, value, field));
    let bound = |bound: &f64| units::quantity(*bound, &field.unit);
    let row = |(row, upper): (usize, &f64)| {
        let name = match field.bounds().last() {
            _ if upper.is_finite() => format!("≤{}", bound(upper)),
            Some(lower) => format!(">{}", bound(lower)),
            None => "all".into(),
        };
        let count_and_bar = |counts: &[u64]| {
            let (count, most) = (counts[row], counts.iter().max().unwrap_or(&0));
            let style = if count > 0 { PLAIN } else { FAINT };
            (Cell::new(count.to_string(), style), bar_cell(count as f64 / *most as f64))
        };
        let share = percent(all[row] as f64 / count(total).unwrap_or_default());
        let (recent, all) = (count_and_bar(&recent), count_and_bar(&all));
        vec![Cell::plain(name), recent.0, recent.1, all.0, Cell::plain(share), all.1]
    };
    Grid::new(columns, rows.iter().enumerate().map(row))
}

/// The exemplars with the greatest values, which in a latency are those to look into.
fn greatest<'a>(exemplars: &[&Exemplar], field: &Field, snapshot: &Snapshot) -> Grid<'a> {
    let columns =
        [Column::number("EXEMPLAR"), Column::number("AGO"), Column::text("LABELS", 20).wide()];
    let row = |exemplar: &&Exemplar| {
        let labels = exemplar.labels.iter().map(|(name, value)| format!("{name}={value}"));
        let value = units::quantity(exemplar.value, &field.unit);
        let ago = units::duration(snapshot.age(exemplar.at));
        [value, ago, Vec::from_iter(labels).join(",")].map(Cell::plain).into()
    };
    Grid::new(columns, exemplars.iter().rev().take(3).map(row))
}

fn bar_cell(fraction: f64) -> Cell {
    Cell::graph(move |width| span(bar(fraction, width), GRAPH).into())
}

/// Each live process, largest first, and then those that have gone.
fn processes<'a>(shares: &Shares, position: usize) -> Grid<'a> {
    let (field, series) = (&shares.definition.fields[position], &shares.series);
    let columns = [
        Column::number("PID"),
        Column::text("PROCESS", 8),
        Column::number("TOTAL"),
        Column::quantity("RATE").optional(),
        Column::quantity("MEAN").optional(),
        Column::quantity("P50").optional().spare(2),
        Column::quantity("P99").optional(),
        Column::quantity("SHARE").optional(),
        Column::graph("", 8, 50).optional().spare(1),
    ];
    let adds_up = matches!(combination(field), Combine::Sum | Combine::Each);
    let whole = count(&series.total[position]).filter(|_| adds_up);
    let row = |pid: String, role: &str, value: &Value, per_second: Option<f64>| {
        let per_second = per_second.filter(|_| has_rate(field));
        let mut cells = vec![
            Cell::plain(pid),
            Cell::plain(role),
            Cell::plain(units::value(value, &field.unit)),
            Cell::plain(per_second.map(|per_second| rate(per_second, field)).unwrap_or_default()),
        ];
        cells.extend(
            distribution::cells(value, field, &distribution::USUAL).into_iter().map(Cell::plain),
        );
        if let Some(share) = count(value).zip(whole).map(|(part, whole)| part / whole) {
            cells.extend([Cell::plain(percent(share)), bar_cell(share)]);
        }
        cells
    };
    let mut live = Vec::from_iter(series.shares.iter().zip(&shares.rates));
    let size = |values: &[Value]| count(&values[position]).unwrap_or(f64::NEG_INFINITY);
    live.sort_by(|(a, _), (b, _)| size(&b.values).total_cmp(&size(&a.values)));
    let live = live.into_iter().map(|(share, rates)| {
        row(share.process.pid.to_string(), &share.role, &share.values[position], rates[position])
    });
    let exited = Some(&series.exited[position]).filter(|value| **value != Value::Absent);
    Grid::new(columns, live.chain(exited.map(|value| row(String::new(), "(exited)", value, None))))
}
