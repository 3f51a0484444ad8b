//! A kind's fields as metric families.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use shmstat_layout::model::definition::exported_identifier;
use shmstat_layout::model::validate::{is_reserved_label, label_needed_by};
use shmstat_layout::model::verbatim;

use super::family::{Family, MetricType, Sample};
use super::labels::{Labels, Sheet};
use super::{exemplars, python};
use crate::{
    Combine, Definition, Exemplar, ExportedType, Field, KindSnapshot, SeriesSnapshot, Value,
};

type Row<'a> = (Labels, &'a SeriesSnapshot);

pub fn families(kind: &KindSnapshot, segment: &Labels) -> Vec<Family> {
    let definition = &kind.definition;
    let (rows, verbatim) = (rows(kind, segment), verbatim::name(definition));
    let family = |(at, field): (usize, &Field)| {
        let mut family = Family {
            name: verbatim.map_or_else(|| definition.exported_name(field), String::from),
            help: help(definition, field),
            unit: exported_identifier(&field.unit),
            metric_type: metric_type(field),
            suffixes: field.sample_suffixes(),
            combine: combine(field),
            segment: segment.clone(),
            origin: Some(segment.with([("kind", &definition.name), ("field", &field.name)])),
            verbatim: verbatim.is_some(),
            samples: samples(&rows, at, field),
        };
        match family.metric_type {
            MetricType::Counter if family.verbatim => {
                (family.metric_type, family.suffixes) = (MetricType::BareCounter, &[]);
            }
            MetricType::Info => family.samples.retain(|sample| is_on(&sample.value)),
            MetricType::StateSet => as_state_set(&mut family),
            _ => {}
        }
        family
    };
    definition.fields.iter().enumerate().map(family).collect()
}

/// Sorted here, once, so that each family finds its samples in order.
fn rows<'a>(kind: &'a KindSnapshot, segment: &Labels) -> Vec<Row<'a>> {
    let definition = &kind.definition;
    let names = Vec::from_iter(definition.labels.iter().map(|name| exported_identifier(name)));
    let (mut sheet, mut free_names) = (Sheet::default(), HashMap::new());
    let labels = |series: &'a SeriesSnapshot| {
        if series.overflow {
            sheet.add(segment, [("shmstat_overflow", "true")])
        } else if definition.free_labels {
            let pairs = kind.labels_of(series).map(|(name, value)| {
                let name = free_names.entry(name).or_insert_with(|| free_name(definition, name));
                (Arc::clone(name), value)
            });
            // By name, and of two with one name the later.
            sheet.add(segment, pairs.collect::<BTreeMap<_, _>>())
        } else {
            sheet.add(segment, names.iter().zip(&series.labels))
        }
    };
    let ranges = Vec::from_iter(kind.series.iter().map(labels));
    let sheet = Arc::new(sheet);
    let labels = ranges.into_iter().map(|range| Labels(Arc::clone(&sheet), range));
    let mut rows: Vec<Row> = labels.zip(&kind.series).collect();
    rows.sort_by(|a, b| a.0.compare(&b.0));
    rows
}

/// No registration has checked the name of a free label.
fn free_name(definition: &Definition, name: &str) -> Arc<str> {
    let name = exported_identifier(name);
    let is_needed = definition.fields.iter().any(|field| label_needed_by(field) == Some(&name));
    // Of the names that it reserves, Prometheus refuses only this one.
    let is_let_through =
        name.starts_with("__") && name != "__name__" && verbatim::name(definition).is_some();
    if name.is_empty() || is_reserved_label(&name) && !is_let_through || is_needed {
        return format!("exported_{name}").into();
    }
    name.into()
}

fn samples(rows: &[Row], at: usize, field: &Field) -> Vec<Sample> {
    let traits = field.field_type.traits();
    let bounds: Option<Arc<[f64]>> = traits.has_buckets.then(|| field.bounds().into());
    let of_python = python::is_histogram(field);
    let mut samples = Vec::with_capacity(rows.len());
    let mut add = |labels: Labels, values: &[Value], exemplars: &[Exemplar]| {
        if let Some(value) = values.get(at).filter(|value| **value != Value::Absent) {
            samples.push(Sample {
                labels,
                value: value.clone(),
                bounds: bounds.clone(),
                of_python,
                exemplars: exemplars::of_field(exemplars, at),
            });
        }
    };
    if traits.combine != Combine::Each {
        rows.iter()
            .for_each(|(labels, series)| add(labels.clone(), &series.total, &series.exemplars));
        return samples;
    }
    for (labels, series) in rows {
        let mut holders = HashMap::<u32, usize>::new();
        series.shares.iter().for_each(|share| *holders.entry(share.process.pid).or_default() += 1);
        for share in &series.shares {
            let process = share.process;
            // Containers that share a segment can have the same pids.
            let namespace = (holders[&process.pid] > 1)
                .then(|| ("shmstat_pid_namespace", process.pid_namespace.to_string()));
            let pid = [("pid", process.pid.to_string())];
            add(labels.with(pid.into_iter().chain(namespace)), &share.values, &[]);
        }
    }
    samples
}

/// A state is 0 or 1, and is named by a label that is called as the family is. That label goes
/// last, which keeps the states of one set together. Without it, the family is a gauge.
fn as_state_set(family: &mut Family) {
    for Sample { labels, value, .. } in &mut family.samples {
        let mut pairs = Vec::from_iter(labels.pairs());
        pairs.sort_by_key(|&(name, _)| name == family.name);
        if pairs.last().is_none_or(|&(name, _)| name != family.name) {
            family.metric_type = MetricType::Gauge;
        }
        (*labels, *value) = (Labels::default().with(pairs), Value::Signed(is_on(value).into()));
    }
}

fn is_on(value: &Value) -> bool {
    value.as_f64().is_some_and(|number| number != 0.0)
}

fn help(definition: &Definition, field: &Field) -> String {
    let given = [&field.help, &definition.help].into_iter().find(|help| !help.trim().is_empty());
    given.cloned().unwrap_or_else(|| format!("Field {} of kind {}.", field.name, definition.name))
}

fn metric_type(field: &Field) -> MetricType {
    match (field.field_type.traits().metric_type, field.exported_type) {
        ("counter", _) => MetricType::Counter,
        ("histogram", ExportedType::Summary) => MetricType::Summary,
        ("histogram", _) => MetricType::Histogram,
        (_, ExportedType::Info) => MetricType::Info,
        (_, ExportedType::StateSet) => MetricType::StateSet,
        _ => MetricType::Gauge,
    }
}

fn combine(field: &Field) -> Combine {
    match field.exported_type {
        ExportedType::StateSet => Combine::Max,
        _ => crate::combine::combination(field),
    }
}
