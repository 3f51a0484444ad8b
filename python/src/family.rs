//! A kind's fields as the metric families that Python has.

use std::borrow::Cow;
use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use pyo3::prelude::*;
use shmstat::reader::prometheus::{classic_bounds, classic_counts};
use shmstat::reader::{self, KindSnapshot, SeriesSnapshot};
use shmstat::{Combine, ExportedType, Field, FieldType, Value};

/// `shmstat._native.Family`.
#[derive(IntoPyObject)]
pub struct Family<'a> {
    pub kind: &'a str,
    pub name: String,
    pub help: &'a str,
    #[pyo3(item("type"))]
    pub metric_type: &'static str,
    pub unit: &'a str,
    pub bounds: Vec<f64>,
    pub series: Vec<Row<'a>>,
}

/// Labels, the value or sum, a histogram's counts, and exemplars by their bucket. A counter's is 0.
pub type Row<'a> = (Vec<(&'a str, String)>, f64, Cow<'a, [u64]>, HashMap<usize, Exemplar<'a>>);
/// Labels, a value, and seconds since 1970.
pub type Exemplar<'a> = (&'a [(String, String)], f64, f64);

pub fn families(kind: &KindSnapshot) -> impl Iterator<Item = Family<'_>> {
    kind.definition.fields.iter().enumerate().map(|(at, field)| {
        let bounds = match field.field_type {
            FieldType::Exponential { .. } => classic_bounds(
                kind.series.iter().filter_map(|series| series.total.get(at)?.as_exponential()),
            ),
            _ => field.bounds().to_vec(),
        };
        let mut series =
            Vec::from_iter(kind.series.iter().flat_map(|series| rows(kind, series, at, &bounds)));
        series.sort_by(|a, b| a.0.cmp(&b.0));
        Family {
            kind: &kind.definition.name,
            name: kind.definition.exported_name(field),
            help: if field.help.is_empty() { &kind.definition.help } else { &field.help },
            metric_type: metric_type(field),
            unit: &field.unit,
            bounds,
            series,
        }
    })
}

fn metric_type(field: &Field) -> &'static str {
    match field.exported_type {
        ExportedType::Summary => "summary",
        ExportedType::Info => "info",
        ExportedType::StateSet => "stateset",
        _ => field.field_type.traits().metric_type,
    }
}

/// The newest of each bucket.
fn exemplars<'a>(
    series: &'a SeriesSnapshot,
    at: usize,
    bounds: &[f64],
) -> HashMap<usize, Exemplar<'a>> {
    let mut found = Vec::from_iter(series.exemplars.iter().filter(|one| one.field == at));
    found.sort_by_key(|one| one.at);
    let placed = |one: &'a reader::Exemplar| {
        let time = one.at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        (bounds.partition_point(|&bound| bound < one.value), (&*one.labels, one.value, time))
    };
    found.into_iter().map(placed).collect()
}

fn rows<'a>(
    kind: &'a KindSnapshot,
    series: &'a SeriesSnapshot,
    at: usize,
    bounds: &[f64],
) -> Vec<Row<'a>> {
    let row = |values: &'a [Value], more: Vec<(&'a str, String)>| {
        let (value, counts) = match values.get(at)? {
            Value::Histogram(buckets) => (buckets.sum, Cow::from(&buckets.counts)),
            Value::Exponential(buckets) => (buckets.sum, classic_counts(buckets, bounds).into()),
            number => (number.as_f64()?, Cow::default()),
        };
        let labels = kind.labels_of(series).map(|(name, value)| (name, value.to_owned()));
        let overflow = vec![("shmstat_overflow", "true".into())];
        let mut labels = if series.overflow { overflow } else { labels.collect() };
        labels.extend(more);
        Some((labels, value, counts, exemplars(series, at, bounds)))
    };
    let field_type = &kind.definition.fields[at].field_type;
    if !matches!(field_type, FieldType::Gauge { combine: Combine::Each, .. }) {
        return row(&series.total, Vec::new()).into_iter().collect();
    }
    let mut holders = HashMap::<u32, usize>::new();
    series.shares.iter().for_each(|share| *holders.entry(share.process.pid).or_default() += 1);
    let rows = series.shares.iter().filter_map(|share| {
        let mut more = vec![("pid", share.process.pid.to_string())];
        // Containers that share a segment can have the same pids.
        if holders[&share.process.pid] > 1 {
            more.push(("shmstat_pid_namespace", share.process.pid_namespace.to_string()));
        }
        row(&share.values, more)
    });
    rows.collect()
}
