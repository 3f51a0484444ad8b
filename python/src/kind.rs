//! One metric's kind and series, and moving them to another segment. The kind has a single field.

use std::sync::{Arc, OnceLock, Weak};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};
use shmstat::reader::{KindSnapshot, SnapshotOptions};
use shmstat::{
    Combine, Definition, DynamicHandle, DynamicSeries, ExportedType, Field, FieldType, Selection,
    Value,
};

use crate::cell::GilCell;
use crate::error;
use crate::segment::Segment;

pub const FIELD: usize = 0;

#[pyclass(frozen, module = "shmstat._native")]
pub struct Kind {
    name: String,
    home: GilCell<Home>,
}

struct Home {
    segment: shmstat::Segment,
    segment_id: u128,
    handle: DynamicHandle,
    /// Every series that Python may still hold, so that a move takes them along.
    targets: Vec<Weak<Target>>,
}

pub struct Target {
    labels: Vec<String>,
    pub series: GilCell<DynamicSeries>,
}

/// `shmstat._kinds.Description`.
#[derive(FromPyObject)]
struct Description {
    name: String,
    exported_name: String,
    help: String,
    #[pyo3(attribute("type"))]
    metric_type: String,
    unit: String,
    labels: Vec<String>,
    bounds: Vec<f64>,
    multiprocess_mode: String,
    series_limit: u32,
}

impl Description {
    fn field(&self) -> PyResult<Field> {
        let flag = |combine, exported| Field::gauge("value", combine).exported_type(exported);
        Ok(match self.metric_type.as_str() {
            "counter" => Field::counter("total").float(),
            "gauge" => gauge(&self.multiprocess_mode)?,
            "histogram" => Field::histogram("observed", &*self.bounds),
            "summary" => Field::histogram("observed", []).exported_type(ExportedType::Summary),
            "info" => flag(Combine::Max, ExportedType::Info).outlives(),
            "stateset" => flag(Combine::Latest, ExportedType::StateSet).outlives(),
            other => return Err(PyValueError::new_err(format!("Invalid metric type: {other}"))),
        })
    }

    fn definition(self) -> PyResult<Definition> {
        let field = self.field()?.help(self.help).unit(self.unit).exported_name(self.exported_name);
        let definition = Definition::new(self.name).field(field).series_limit(self.series_limit);
        Ok(match self.metric_type.as_str() {
            "info" => definition.free_labels(),
            _ => self.labels.into_iter().fold(definition, Definition::label),
        })
    }
}

fn gauge(mode: &str) -> PyResult<Field> {
    let live = mode.strip_prefix("live");
    let combine = match live.unwrap_or(mode) {
        "all" => Combine::Each,
        "min" => Combine::Min,
        "max" => Combine::Max,
        "sum" => Combine::Sum,
        "mostrecent" => Combine::Latest,
        _ => return Err(PyValueError::new_err(format!("Invalid multiprocess mode: {mode}"))),
    };
    let field = Field::gauge("value", combine).float();
    Ok(if live.is_some() || combine == Combine::Each { field } else { field.outlives() })
}

fn borrowed(labels: &[String]) -> Vec<&str> {
    labels.iter().map(String::as_str).collect()
}

/// Makes a series show. A gauge shows only once it has a value, and zero is harmless only in a sum.
fn announce(handle: &DynamicHandle, labels: &[String]) -> DynamicSeries {
    let series = handle.series(&borrowed(labels));
    let field_type = &handle.definition().fields[FIELD].field_type;
    if matches!(field_type, FieldType::Gauge { combine: Combine::Sum, .. }) {
        series.add(FIELD, 0.0);
    }
    series
}

#[pymethods]
impl Kind {
    #[new]
    fn new(segment: &Segment, description: Description) -> PyResult<Self> {
        let (segment, segment_id) = (segment.segment.clone(), segment.id);
        let handle =
            segment.register_definition(description.definition()?).map_err(error::writing)?;
        let name = handle.definition().name.clone();
        Ok(Self {
            name,
            home: GilCell::new(Home { segment, segment_id, handle, targets: Vec::new() }),
        })
    }

    /// Holds the GIL throughout, so each update is either carried or made in the new segment.
    fn move_to(&self, py: Python, segment: &Segment, carry: bool) -> PyResult<()> {
        let home = &mut *self.home.get(py).borrow_mut();
        if home.segment_id == segment.id {
            return Ok(());
        }
        let definition = home.handle.definition().clone();
        let handle = segment.segment.register_definition(definition).map_err(error::writing)?;
        // Python gives an info or a state set its value again, since that is several series.
        let exported_type = handle.definition().fields[FIELD].exported_type;
        if carry && !matches!(exported_type, ExportedType::Info | ExportedType::StateSet) {
            self.carry(home, &handle)?;
        }
        for target in home.targets.iter().filter_map(Weak::upgrade) {
            target.series.get(py).replace(announce(&handle, &target.labels));
        }
        (home.segment, home.segment_id) = (segment.segment.clone(), segment.id);
        home.handle = handle;
        Ok(())
    }

    fn set(&self, py: Python, labels: Vec<String>, value: f64) {
        let home = self.home.get(py).borrow();
        home.handle.update(&borrowed(&labels), |update| update.set(FIELD, value));
    }

    fn value(&self, py: Python, labels: Vec<String>) -> PyResult<Option<f64>> {
        let reader = self.home.get(py).borrow().segment.reader();
        let found = reader.series(&self.name, &borrowed(&labels)).map_err(error::reading)?;
        Ok(found.and_then(|found| found.series.total.get(FIELD)?.as_f64()))
    }

    fn series_under(&self, py: Python, prefix: Vec<String>) -> PyResult<Vec<Vec<String>>> {
        let kind = self.home.get(py).borrow().segment.reader().kind(&self.name);
        let series = kind.map_err(error::reading)?.into_iter().flat_map(|kind| kind.series);
        let series = series.filter(|series| !series.overflow && series.labels.starts_with(&prefix));
        Ok(series.map(|series| series.labels).collect())
    }

    fn reset(&self, py: Python, labels: Vec<String>) -> PyResult<usize> {
        let selection = Selection::series(&self.name, &labels);
        self.home.get(py).borrow().segment.reset(&selection).map_err(error::writing)
    }

    fn remove(&self, py: Python, labels: Vec<String>) -> PyResult<usize> {
        let selection = Selection::series(&self.name, &labels);
        self.home.get(py).borrow().segment.remove(&selection).map_err(error::writing)
    }

    fn remove_matching(&self, py: Python, labels: Vec<(String, String)>) -> PyResult<usize> {
        let labels: Vec<_> = labels.iter().map(|(name, value)| (&**name, &**value)).collect();
        let selection = Selection::matching(&self.name, &labels);
        self.home.get(py).borrow().segment.remove(&selection).map_err(error::writing)
    }
}

impl Kind {
    /// Records again, through `to`, what this process has recorded at `home`.
    fn carry(&self, home: &Home, to: &DynamicHandle) -> PyResult<()> {
        let us = home.segment.attach_id().map_err(error::writing)?;
        let wanted = |name: &str| name == self.name;
        let options = SnapshotOptions::new().kinds(&wanted).shares(true);
        let kinds = home.segment.reader().snapshot_with(&options).map_err(error::reading)?.kinds;
        // Of several metrics with one name, only the one that readers show carries their values.
        let shown = |kind: &KindSnapshot| kind.definition == *to.definition();
        for series in kinds.into_iter().filter(shown).flat_map(|kind| kind.series) {
            let share = series.shares.iter().find(|share| share.process.attach_id == us);
            let labels = borrowed(&series.labels);
            match share.and_then(|share| share.values.get(FIELD)) {
                // Adding sets a gauge too, since this process's value starts from zero; but
                // nothing infinite can be added.
                Some(&Value::Float(value)) if value.abs() > crate::shortcuts::LARGEST_AMOUNT => {
                    to.update(&labels, |update| update.set(FIELD, value));
                }
                Some(&Value::Float(value)) => to.update(&labels, |update| update.add(FIELD, value)),
                Some(Value::Histogram(buckets)) => {
                    to.update(&labels, |update| update.observe_buckets(FIELD, buckets));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The base of every metric class. A metric with a value has a target, and a parent has children.
#[pyclass(frozen, subclass, module = "shmstat._native")]
#[derive(Default)]
pub struct Series {
    pub target: OnceLock<Arc<Target>>,
    pub children: OnceLock<Children>,
    /// Whether `inc` and `dec` are allowed.
    pub adds: OnceLock<()>,
}

pub struct Children {
    pub label_names: Vec<Py<PyString>>,
    /// A level of dictionaries for each label, so that a look-up builds no key.
    pub index: Py<PyDict>,
}

#[pymethods]
impl Series {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<PyAny>, _kwargs: Option<&Bound<PyAny>>) -> Self {
        Self::default()
    }

    fn _bind(&self, py: Python, kind: &Kind, labels: Vec<String>, adds: bool) {
        let home = &mut *kind.home.get(py).borrow_mut();
        let series = GilCell::new(announce(&home.handle, &labels));
        let target = self.target.get_or_init(|| Arc::new(Target { labels, series }));
        if home.targets.len() == home.targets.capacity() {
            home.targets.retain(|target| target.strong_count() > 0);
            home.targets.reserve(home.targets.len());
        }
        home.targets.push(Arc::downgrade(target));
        if adds {
            let _ = self.adds.set(());
        }
    }

    fn _bind_children(&self, label_names: Vec<Py<PyString>>, index: Py<PyDict>) {
        let _ = self.children.set(Children { label_names, index });
    }

    fn _add(&self, py: Python, amount: f64) {
        self.record(py, |series| series.add(FIELD, amount));
    }

    fn _set(&self, py: Python, value: f64) {
        self.record(py, |series| series.set(FIELD, value));
    }

    fn _observe(&self, py: Python, value: f64) {
        self.record(py, |series| series.observe(FIELD, value));
    }
}

impl Series {
    #[inline(always)]
    pub fn record(&self, py: Python, update: impl FnOnce(&DynamicSeries)) -> Option<()> {
        update(&*self.target.get()?.series.get(py).try_borrow().ok()?);
        Some(())
    }
}
