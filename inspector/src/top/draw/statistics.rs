//! The list of fields and series.

use ratatui::style::Style;
use ratatui::text::Line;
use shmstat_reader::{Field, Value};

use super::graph;
use super::grid::{Cell, Column, Grid};
use super::theme::*;
use crate::commands::stats::label_list;
use crate::top::collect::{FieldId, Movement, Statistics, blank};
use crate::top::state::{Row, Sort};
use crate::{distribution, units};

pub fn grid<'a>(statistics: &Statistics, rows: &[Row]) -> Grid<'a> {
    let row = |row: &Row| match *row {
        Row::Field(ref summary) => {
            let (id, field) = (summary.id, statistics.field(summary.id));
            let name = format!("{}.{}", statistics.kind(id).definition.name, units::title(field));
            let name = span(name, STRONG).into();
            cells(statistics, name, field, &summary.total, &summary.movement, STRONG)
        }
        Row::Series(id, index) => {
            let (kind, series) = (statistics.kind(id), &statistics.kind(id).series[index]);
            let mut name = Line::from(span(format!("  {}", label_list(kind, series)), PLAIN));
            let words = series.text.iter().flat_map(|text| text.split_ascii_whitespace());
            name.extend(words.map(|word| span(format!(" {word}"), FAINT)));
            series_cells(statistics, name, id, index)
        }
        Row::More(_, more) => vec![Cell::new(format!("  … {more} more"), FAINT)],
        _ => Vec::new(),
    };
    Grid::new(columns("NAME"), rows.iter().map(row))
}

pub fn columns(first: &str) -> [Column; 7] {
    [
        Column::text(first, 25).wide().sort(Sort::Name),
        Column::number("TOTAL").sort(Sort::Total),
        Column::quantity("RATE").sort(Sort::Rate),
        Column::quantity("MEAN").optional().spare(3).sort(Sort::Mean),
        Column::quantity("P50").optional().spare(2).sort(Sort::P50),
        Column::quantity("P99").optional().sort(Sort::P99),
        Column::graph("TREND", 8, 120).spare(1),
    ]
}

pub fn series_cells(
    statistics: &Statistics,
    name: Line<'static>,
    id: FieldId,
    series: usize,
) -> Vec<Cell> {
    let (total, movement) = (statistics.total(id, series), statistics.movement(id, series));
    cells(statistics, name, statistics.field(id), total, movement, PLAIN)
}

fn cells(
    statistics: &Statistics,
    name: Line<'static>,
    field: &Field,
    total: &Value,
    movement: &Movement,
    style: Style,
) -> Vec<Cell> {
    let rate_style = if movement.rate == Some(0.0) { FAINT } else { style };
    let mut cells = vec![
        Cell::Text(name),
        Cell::new(units::value(total, &field.unit), style),
        Cell::new(
            movement.rate.map(|per_second| rate(per_second, field)).unwrap_or_default(),
            rate_style,
        ),
    ];
    let distribution = distribution::cells(&movement.change, field, &distribution::USUAL);
    cells.extend(distribution.into_iter().map(|text| Cell::new(text, style)));
    let points = trend(field, movement, statistics.points);
    cells.push(Cell::graph(move |width| graph::sparkline(&points, width)));
    cells
}

pub fn is_histogram(field: &Field) -> bool {
    field.field_type.traits().has_buckets
}

pub fn rate(per_second: f64, field: &Field) -> String {
    units::quantity(per_second, if is_histogram(field) { "" } else { &field.unit }) + "/s"
}

/// A counter's rate, a histogram's mean, or another field's value, in the newest `points` intervals.
pub fn trend(field: &Field, movement: &Movement, points: usize) -> Vec<f32> {
    let point = |index: usize| {
        let point = movement.trend.get(index).copied().unwrap_or(blank(field));
        let sum = movement.sum_trend.get(index).copied().unwrap_or(0.0);
        if is_histogram(field) { sum / point } else { point }
    };
    (0..points).map(point).collect()
}
