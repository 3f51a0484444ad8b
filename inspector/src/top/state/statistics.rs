//! Which fields and series to list: each field's sum over its series, and then the first of those.

use shmstat_reader::combine::{self, combination};
use shmstat_reader::{Field, KindSnapshot, Value};

use super::{Filter, List, Row, Sort};
use crate::commands::stats::label_list;
use crate::distribution::{self, Percentile};
use crate::top::collect::{FieldId, Movement, Statistics, blank, count, has_rate};

/// How many series each field shows, even if the list then has to be scrolled.
const FEWEST_SERIES: usize = 3;

/// A field over the series that the filter keeps.
pub struct Summary {
    pub id: FieldId,

    pub total: Value,
    pub movement: Movement,
}

/// The rows of `only` one field, or else of all, with as many series as fit in `height` lines.
pub fn rows(
    statistics: &Statistics,
    list: &List,
    only: Option<FieldId>,
    height: usize,
) -> Vec<Row> {
    let filter = Filter::new(&list.filter);
    let mut found_in_kinds = vec![None; statistics.snapshot.kinds.len()];
    let mut fields = Vec::new();
    for id in statistics.fields().filter(|id| only.is_none_or(|only| only == *id)) {
        let found =
            found_in_kinds[id.kind].get_or_insert_with(|| search(&filter, statistics.kind(id)));
        let in_name = filter.found_in(|| statistics.name(id));
        let mut series = Vec::from_iter(0..found.len());
        series.retain(|&series| {
            filter.accepts(found[series] | in_name)
                && !(list.hide_idle && is_idle(statistics, id, series))
        });
        if !series.is_empty() {
            fields.push((id, series));
        }
    }
    let is_fixed = |id| statistics.kind(id).definition.is_fixed();
    let lines = |each: usize| {
        let below = fields.iter().filter(|(id, _)| !is_fixed(*id));
        fields.len() + below.map(|(_, series)| series.len().min(each + 1)).sum::<usize>()
    };
    let fitting = (FEWEST_SERIES..height).rfind(|&each| lines(each) <= height);
    let each = if only.is_some() { usize::MAX } else { fitting.unwrap_or(FEWEST_SERIES) };

    let mut rows = Vec::new();
    for (id, series) in fields {
        rows.push(Row::Field(summarize(statistics, id, &series).into()));
        if !is_fixed(id) {
            // A line that told of one more might as well show it.
            let shown = if series.len() - 1 <= each { series.len() } else { each };
            let first = first_in_order(statistics, list, id, &series, shown);
            rows.extend(first.map(|series| Row::Series(id, series)));
            rows.extend((shown < series.len()).then(|| Row::More(id, series.len() - shown)));
        }
    }
    rows
}

fn search(filter: &Filter, kind: &KindSnapshot) -> Vec<u64> {
    let found = kind.series.iter().map(|series| {
        filter.found_in(|| label_list(kind, series) + " " + series.text.as_deref().unwrap_or(""))
    });
    found.collect()
}

/// Whether it has not moved in the last interval. Until one has passed, none is taken to be idle.
fn is_idle(statistics: &Statistics, id: FieldId, series: usize) -> bool {
    let movement = statistics.movement(id, series);
    match movement.trend[..] {
        _ if has_rate(statistics.field(id)) => movement.rate == Some(0.0),
        [now, before, ..] => now == before,
        _ => *statistics.total(id, series) == Value::Absent,
    }
}

fn first_in_order(
    statistics: &Statistics,
    list: &List,
    id: FieldId,
    series: &[usize],
    wanted: usize,
) -> impl Iterator<Item = usize> + use<> {
    let keys = |&series: &usize| {
        let (total, movement) =
            (count(statistics.total(id, series)), statistics.movement(id, series));
        let percentile = |percent| {
            Percentile::of(&movement.change, statistics.field(id), percent).map(Percentile::size)
        };
        let key = match list.sort {
            Sort::Name => Some(series as f64),
            Sort::Rate => movement.rate,
            Sort::Mean => distribution::mean(&movement.change),
            Sort::P50 => percentile(50.0),
            Sort::P99 => percentile(99.0),
            _ => total,
        };
        (key, total, series)
    };
    type Keys = (Option<f64>, Option<f64>, usize);
    let order = |a: &Keys, b: &Keys| {
        list.order(a.0, b.0).then_with(|| list.order(a.1, b.1)).then(a.2.cmp(&b.2))
    };
    let mut keyed = Vec::from_iter(series.iter().map(keys));
    if wanted < keyed.len() {
        keyed.select_nth_unstable_by(wanted, order);
        keyed.truncate(wanted);
    }
    keyed.sort_unstable_by(order);
    keyed.into_iter().map(|(.., series)| series)
}

fn summarize(statistics: &Statistics, id: FieldId, series: &[usize]) -> Summary {
    let field = statistics.field(id);
    let movements = || series.iter().map(|&series| statistics.movement(id, series));
    Summary {
        id,

        total: combine::all(
            combination(field),
            series.iter().map(|&series| statistics.total(id, series)),
        ),
        movement: Movement {
            change: combine::all(combination(field), movements().map(|movement| &movement.change)),
            rate: movements().filter_map(|movement| movement.rate).reduce(|a, b| a + b),
            trend: merge_trends(field, movements().map(|movement| &movement.trend)),
            sum_trend: merge_trends(field, movements().map(|movement| &movement.sum_trend)),
        },
    }
}

fn merge_trends<'a>(field: &Field, trends: impl Iterator<Item = &'a Vec<f32>>) -> Vec<f32> {
    let mut merged = Vec::new();
    for trend in trends {
        merged.resize(merged.len().max(trend.len()), blank(field));
        for (merged, &point) in merged.iter_mut().zip(trend).filter(|(_, point)| !point.is_nan()) {
            if merged.is_nan() {
                *merged = point;
            } else if let Some(both) =
                combine::floats(combination(field), (*merged).into(), point.into())
            {
                *merged = both as f32;
            } else {
                return Vec::new();
            }
        }
    }
    merged
}
