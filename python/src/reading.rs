//! Snapshots, as text and as values.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use shmstat::reader::prometheus::{Format, Page};
use shmstat::reader::{KindSnapshot, SeriesSnapshot, SnapshotOptions};
use shmstat::{Combine, ExportedType, Field, FieldType, Snapshot, Value};

use crate::error;

#[pyclass(frozen, module = "shmstat._native")]
pub struct Reader(pub Arc<shmstat::Reader>);

#[pymethods]
impl Reader {
    #[new]
    fn new(name: PathBuf) -> PyResult<Self> {
        Ok(Self(Arc::new(shmstat::Reader::open(name).map_err(error::reading)?)))
    }

    fn read(&self, py: Python, names: HashSet<String>, invert: bool) -> PyResult<Reading> {
        let snapshot = py.detach(|| {
            let wanted = |name: &str| names.contains(name) != invert;
            self.0.snapshot_with(&SnapshotOptions::new().kinds(&wanted))
        });
        snapshot.map(Reading).map_err(error::reading)
    }

    fn json<'py>(&self, py: Python<'py>, shares: bool) -> PyResult<Bound<'py, PyBytes>> {
        let snapshot = py.detach(|| self.0.snapshot_with(&SnapshotOptions::new().shares(shares)));
        let mut json = Vec::new();
        snapshot.map_err(error::reading)?.write_json(&mut json)?;
        Ok(PyBytes::new(py, &json))
    }
}

#[pyclass(frozen, module = "shmstat._native")]
pub struct Reading(Snapshot);

/// `shmstat._native.Family`.
#[derive(IntoPyObject)]
struct Family<'a> {
    kind: &'a str,
    name: String,
    help: &'a str,
    #[pyo3(item("type"))]
    metric_type: &'static str,
    unit: &'a str,
    bounds: &'a [f64],
    series: Vec<Row<'a>>,
}

/// Labels, the value or sum, and a histogram's counts.
type Row<'a> = (Vec<(&'a str, String)>, f64, &'a [u64]);

#[pymethods]
impl Reading {
    fn text<'py>(&self, py: Python<'py>, openmetrics: bool) -> Bound<'py, PyBytes> {
        let format = if openmetrics { Format::OpenMetrics } else { Format::Text };
        let mut text = String::new();
        py.detach(|| Page::new().kinds(&self.0).append_to(&mut text, format));
        PyBytes::new(py, text.as_bytes())
    }

    fn kinds(&self) -> HashSet<&str> {
        self.0.kinds.iter().map(|kind| &*kind.definition.name).collect()
    }

    fn dropped_updates(&self) -> u64 {
        self.0.shortages.dropped_updates
    }

    /// Whether the text changes the name of no kind and of no label.
    fn has_plain_names(&self) -> bool {
        let plain = |name: &String| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && !name.starts_with(|first: char| first.is_ascii_digit())
        };
        let definitions = self.0.kinds.iter().map(|kind| &kind.definition);
        definitions.flat_map(|kind| kind.labels.iter().chain([&kind.name])).all(plain)
    }

    fn families(&self) -> Vec<Family<'_>> {
        fn family(kind: &KindSnapshot, at: usize) -> Family<'_> {
            let field = &kind.definition.fields[at];
            Family {
                kind: &kind.definition.name,
                name: kind.definition.exported_name(field),
                help: if field.help.is_empty() { &kind.definition.help } else { &field.help },
                metric_type: metric_type(field),
                unit: &field.unit,
                bounds: field.bounds(),
                series: kind.series.iter().flat_map(|series| rows(kind, series, at)).collect(),
            }
        }
        let kinds = self.0.kinds.iter();
        kinds
            .flat_map(|kind| (0..kind.definition.fields.len()).map(|at| family(kind, at)))
            .collect()
    }
}

fn metric_type(field: &Field) -> &'static str {
    match (field.exported_type, &field.field_type) {
        (ExportedType::Summary, _) => "summary",
        (ExportedType::Info, _) => "info",
        (ExportedType::StateSet, _) => "stateset",
        (_, FieldType::Counter) => "counter",
        (_, FieldType::Histogram { .. }) => "histogram",
        _ => "gauge",
    }
}

fn rows<'a>(kind: &'a KindSnapshot, series: &'a SeriesSnapshot, at: usize) -> Vec<Row<'a>> {
    let row = |values: &'a [Value], pid: Option<u32>| {
        let (value, counts) = match values.get(at)? {
            Value::Histogram(buckets) => (buckets.sum, &*buckets.counts),
            number => (number.as_f64()?, &[][..]),
        };
        let labels = kind.labels_of(series).map(|(name, value)| (name, value.to_owned()));
        let labels = labels.chain(series.overflow.then(|| ("shmstat_overflow", "true".into())));
        Some((labels.chain(pid.map(|pid| ("pid", pid.to_string()))).collect(), value, counts))
    };
    match kind.definition.fields[at].field_type {
        FieldType::Gauge { combine: Combine::Each, .. } => {
            let shares = series.shares.iter();
            shares.filter_map(|share| row(&share.values, Some(share.process.pid))).collect()
        }
        _ => row(&series.total, None).into_iter().collect(),
    }
}
