//! Bringing what this process has recorded along to another segment.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use pyo3::prelude::*;
use shmstat::reader::prometheus::python::{self, VALUE};
use shmstat::reader::{KindSnapshot, SnapshotOptions};
use shmstat::{DynamicHandle, Value};

use crate::cell::GilCell;
use crate::segment::Segment;
use crate::target::LARGEST_AMOUNT;
use crate::{definition, error};

/// Where from, where to, and which process.
type Move = (u128, u128, u64);

/// The last move, and the kinds that it has brought. Two interpreters in one process each make
/// the move, but have one share between them.
static CARRIED: LazyLock<GilCell<(Move, BTreeSet<String>)>> =
    LazyLock::new(|| GilCell::new(Default::default()));

/// Records again, through `handle`, this process's share of that kind in `from`.
pub fn carry(py: Python, from: &Segment, to: &Segment, handle: &DynamicHandle) -> PyResult<()> {
    let definition = handle.definition();
    let us = from.segment.attach_id().map_err(error::writing)?;
    let wanted = |name: &str| name == definition.name;
    let options = SnapshotOptions::new().kinds(&wanted).shares(true);
    let kinds = from.reader.snapshot_with(&options).map_err(error::reading)?.kinds;
    // Of several metrics with one name, only the one that readers show carries their values.
    let shown = |kind: &KindSnapshot| kind.definition == *definition;
    let Some(kind) = kinds.into_iter().find(shown) else { return Ok(()) };

    let (last, carried) = &mut *CARRIED.get(py).borrow_mut();
    if std::mem::replace(last, (from.id, to.id, us)) != *last {
        carried.clear();
    }
    if !carried.insert(definition.name.clone()) {
        return Ok(());
    }
    let is_withdrawn = |value: &&Value| {
        definition::combine(definition).is_some_and(|combine| python::is_withdrawn(combine, value))
    };
    for series in kind.series {
        let share = series.shares.iter().find(|share| share.process.attach_id == us);
        let value =
            share.and_then(|share| share.values.get(VALUE)).filter(|value| !is_withdrawn(value));
        let to = || handle.series(&Vec::from_iter(series.labels.iter().map(String::as_str)));
        match value {
            Some(&Value::Float(value)) if value.is_nan() => to().set_nan(VALUE),
            // Adding sets a gauge too, since this process's value starts from zero; but
            // nothing infinite can be added.
            Some(&Value::Float(value)) if value.abs() > LARGEST_AMOUNT => to().set(VALUE, value),
            Some(&Value::Float(value)) => to().add(VALUE, value),
            Some(Value::Histogram(buckets)) => {
                to().update(|update| update.observe_buckets(VALUE, buckets));
            }
            Some(Value::Exponential(buckets)) => {
                to().update(|update| update.observe_exponential(VALUE, buckets));
            }
            _ => {}
        }
    }
    Ok(())
}
