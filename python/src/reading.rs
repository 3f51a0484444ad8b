//! Snapshots, as text and as values.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use shmstat::reader::prometheus::python::{self, WORKERS};
use shmstat::reader::prometheus::{Format, Page, Wire, protobuf};
use shmstat::reader::{FieldType, KindSnapshot, SnapshotOptions, combine};
use shmstat::{Definition, Snapshot, Value};

use crate::family::{Family, families};
use crate::{definition, error, instrument, text};

#[pyclass(frozen, module = "shmstat._native")]
pub struct Reader(pub Arc<shmstat::Reader>);

#[pymethods]
impl Reader {
    #[new]
    fn new(name: PathBuf) -> PyResult<Self> {
        Ok(Self(Arc::new(shmstat::Reader::open(name).map_err(error::reading)?)))
    }

    fn json<'py>(&self, py: Python<'py>, shares: bool) -> PyResult<Bound<'py, PyBytes>> {
        let snapshot = py.detach(|| self.0.snapshot_with(&SnapshotOptions::new().shares(shares)));
        let mut json = Vec::new();
        snapshot.map_err(error::reading)?.write_json(&mut json)?;
        Ok(PyBytes::new(py, &json))
    }

    /// The help of the metric that has this kind's name, and whether a live process has recorded to it.
    fn holder(&self, name: &str) -> PyResult<Option<(String, bool)>> {
        let names = [name];
        let options = SnapshotOptions::new().named(&names).shares(true);
        let kind = self.0.snapshot_with(&options).map_err(error::reading)?.kinds.pop();
        Ok(kind.map(|kind| {
            let help = kind.definition.fields.first().map(|field| field.help.clone());
            (help.unwrap_or_default(), kind.series.iter().any(|series| !series.shares.is_empty()))
        }))
    }
}

type Pairs = Vec<(String, String)>;
/// A sample of prometheus_client's: its name, labels, value, time and exemplar.
type Line = (String, Pairs, f64, Option<f64>, Option<(Pairs, f64, Option<f64>)>);

/// Kinds as a page shows them. Only the thread that made it uses it.
#[pyclass(module = "shmstat._native")]
pub struct Reading(Snapshot);

#[pymethods]
impl Reading {
    /// The kinds in `names`, or with `invert` all others, over all of `readers`.
    #[new]
    fn new(
        py: Python,
        readers: Vec<Py<Reader>>,
        names: HashSet<String>,
        invert: bool,
    ) -> PyResult<Self> {
        let read = |reader: &Py<Reader>| {
            let is_other = |name: &str| !names.contains(name) || name == WORKERS;
            let listed = Vec::from_iter(names.iter().map(String::as_str).chain([WORKERS]));
            let options = SnapshotOptions::new();
            let options = if invert { options.kinds(&is_other) } else { options.named(&listed) };
            let mut snapshot = reader.get().0.snapshot_with(&options)?;
            python::resolve_in_place(&mut snapshot);
            snapshot.kinds.iter_mut().for_each(instrument::rename);
            Ok(snapshot)
        };
        let snapshots = py.detach(|| readers.iter().map(read).collect::<Result<Vec<_>, _>>());
        let merged = snapshots.map_err(error::reading)?.into_iter().reduce(merge);
        merged.map(Self).ok_or_else(|| PyValueError::new_err("there is no segment to read"))
    }

    /// Keeps the kinds that take one of `names` on a page; with `invert`, the others.
    fn select(&mut self, names: HashSet<String>, invert: bool) {
        self.0
            .kinds
            .retain(|kind| names_of(&kind.definition).any(|name| names.contains(&name)) != invert);
    }

    fn names(&self) -> HashSet<String> {
        self.0.kinds.iter().flat_map(|kind| names_of(&kind.definition)).collect()
    }

    fn text<'py>(&self, py: Python<'py>, openmetrics: bool, strict: bool) -> Bound<'py, PyBytes> {
        let format = if openmetrics { Format::OpenMetrics } else { Format::Text };
        let mut page = String::new();
        py.detach(|| match strict {
            true => self
                .families()
                .into_iter()
                .for_each(|family| text::write(&mut page, family, openmetrics)),
            false => Page::new().kinds(&self.0).append_to(&mut page, format),
        });
        PyBytes::new(py, page.as_bytes())
    }

    /// The content type of the protobuf format, if `accept` prefers that.
    #[staticmethod]
    fn protobuf_type(accept: &str) -> Option<&'static str> {
        let wire = Wire::negotiate(accept);
        matches!(wire, Wire::Protobuf(_)).then(|| wire.content_type())
    }

    /// The kinds, after `others`: the help, type and samples of each of those families.
    fn protobuf<'py>(
        &self,
        py: Python<'py>,
        accept: &str,
        others: Vec<(String, String, Vec<Line>)>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let wire @ Wire::Protobuf(le) = Wire::negotiate(accept) else {
            return Err(PyValueError::new_err(format!("{accept:?} does not prefer protobuf")));
        };
        let plain = |(name, labels, value, at, exemplar)| protobuf::Plain {
            name,
            labels,
            value,
            at,
            exemplar,
        };
        let mut page = Vec::new();
        py.detach(|| {
            for (help, word, lines) in others {
                protobuf::plain(
                    &mut page,
                    &help,
                    &word,
                    lines.into_iter().map(plain).collect(),
                    le,
                );
            }
            page.extend(Page::new().kinds(&self.0).into_bytes(wire));
        });
        Ok(PyBytes::new(py, &page))
    }

    /// The names on a page of the exponential histograms.
    fn exponential_names(&self) -> HashSet<String> {
        let definitions = self.0.kinds.iter().map(|kind| &kind.definition);
        let fields = definitions.flat_map(|it| it.fields.iter().map(move |field| (it, field)));
        fields
            .filter(|(_, field)| matches!(field.field_type, FieldType::Exponential { .. }))
            .map(|(definition, field)| definition.exported_name(field))
            .collect()
    }

    fn has_lacked_room(&self) -> bool {
        self.0.shortages.dropped_updates > 0 || self.0.shortages.memory > 0
    }

    fn greatest_bound(&self) -> f64 {
        let fields = self.0.kinds.iter().flat_map(|kind| &kind.definition.fields);
        fields.flat_map(|field| field.bounds().last().copied()).fold(0.0, f64::max)
    }

    /// Whether the text changes the name of no kind and of no label.
    fn has_plain_names(&self) -> bool {
        let plain = |name: &str| {
            name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
                && name.starts_with(|first: char| !first.is_ascii_digit())
        };
        self.0.kinds.iter().all(|kind| {
            let Definition { name, labels, free_labels, .. } = &kind.definition;
            let mut free = kind.series.iter().flat_map(|series| kind.labels_of(series));
            let exemplars = kind.series.iter().flat_map(|series| &series.exemplars);
            labels.iter().chain([name]).all(|name| plain(name))
                && exemplars.flat_map(|exemplar| &exemplar.labels).all(|(name, _)| plain(name))
                && (!free_labels || free.all(|(name, _)| plain(name)))
        })
    }

    fn families(&self) -> Vec<Family<'_>> {
        self.0.kinds.iter().flat_map(families).collect()
    }
}

/// Every name that a kind takes on a page, and its own if Python declared it under another.
fn names_of(definition: &Definition) -> impl Iterator<Item = String> {
    definition.fields.iter().flat_map(move |field| {
        let declared = field.exported_name.as_ref().map(|_| definition.name.clone());
        let stems = declared.into_iter().chain([definition.exported_name(field)]);
        stems.flat_map(|stem| {
            [""].iter().chain(field.sample_suffixes()).map(move |suffix| format!("{stem}{suffix}"))
        })
    })
}

/// The workers of one server, where some had to record to a stand-in. In doubt, `first` wins.
fn merge(mut first: Snapshot, second: Snapshot) -> Snapshot {
    let taken = HashSet::<String>::from_iter(
        first.kinds.iter().flat_map(|kind| names_of(&kind.definition)),
    );
    for kind in second.kinds {
        if !names_of(&kind.definition).any(|name| taken.contains(&name)) {
            first.kinds.push(kind);
        } else if let Some(same) =
            first.kinds.iter_mut().find(|same| can_merge(&same.definition, &kind.definition))
        {
            merge_series(same, kind);
        }
    }
    first
}

fn can_merge(a: &Definition, b: &Definition) -> bool {
    (&a.name, &a.labels, a.fields.len()) == (&b.name, &b.labels, b.fields.len())
        && a.fields.iter().zip(&b.fields).all(|(a, b)| a.is_same_as(b))
        && !definition::is_flags(a)
}

fn merge_series(first: &mut KindSnapshot, second: KindSnapshot) {
    let positions = first.series.iter().map(|series| (series.overflow, series.labels.clone()));
    let positions: HashMap<_, usize> = positions.zip(0..).collect();
    for series in second.series {
        let Some(&at) = positions.get(&(series.overflow, series.labels.clone())) else {
            first.series.push(series);
            continue;
        };
        let same = &mut first.series[at];
        same.shares.extend(series.shares);
        for ((ours, theirs), field) in
            same.total.iter_mut().zip(&series.total).zip(&first.definition.fields)
        {
            let both = combine::all(combine::combination(field), [&*ours, theirs].into_iter());
            if both != Value::Absent {
                *ours = both;
            }
        }
    }
}
