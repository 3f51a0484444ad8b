//! A metric as a kind. Its value is the first field; an `Info` or an `Enum` also has a turn.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use shmstat::reader::prometheus::python::{self, STRICT_GAUGE, VALUE};
use shmstat::{Combine, Definition, ExportedType, Field, FieldType};

use crate::instrument;

/// `shmstat._kinds.Description`.
#[derive(FromPyObject)]
pub struct Description {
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
    strict: bool,
    schema: Option<i8>,
    scope: Option<String>,
}

impl Description {
    fn field(&self) -> PyResult<Field> {
        let flag =
            |exported| Field::gauge("value", Combine::Latest).outlives().exported_type(exported);
        Ok(match self.metric_type.as_str() {
            "counter" => Field::counter("total").float(),
            "gauge" => gauge(&self.multiprocess_mode)?,
            "histogram" => match self.schema {
                Some(schema) => Field::exponential("observed").schema(schema),
                None => Field::histogram("observed", &*self.bounds),
            },
            "summary" => Field::histogram("observed", []).exported_type(ExportedType::Summary),
            "info" => flag(ExportedType::Info),
            "stateset" => flag(ExportedType::StateSet),
            other => return Err(PyValueError::new_err(format!("Invalid metric type: {other}"))),
        })
    }

    pub fn definition(self) -> PyResult<Definition> {
        let turn = python::turn(&self.exported_name, self.labels.len());
        let field = self.field()?.help(self.help).unit(self.unit).exported_name(self.exported_name);
        let plain = Definition::new(&self.name).field(field).series_limit(self.series_limit);
        if let Some(scope) = self.scope {
            return Ok(plain.free_labels().help(format!("{}{scope}", instrument::HELP)));
        }
        let labelled = |plain| self.labels.into_iter().fold(plain, Definition::label);
        Ok(match self.metric_type.as_str() {
            "info" => plain.field(turn).free_labels(),
            "stateset" => labelled(plain).field(turn).label(self.name),
            "gauge" if self.strict => labelled(plain).help(STRICT_GAUGE),
            _ => labelled(plain),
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

/// How the processes' values make one, if the metric is a gauge.
pub fn combine(definition: &Definition) -> Option<Combine> {
    match definition.fields.get(VALUE)?.field_type {
        FieldType::Gauge { combine, .. } => Some(combine),
        _ => None,
    }
}

/// Whether the metric is an `Info` or an `Enum`.
pub fn is_flags(definition: &Definition) -> bool {
    let mut types = definition.fields.iter().map(|field| field.exported_type);
    types.any(|exported| matches!(exported, ExportedType::Info | ExportedType::StateSet))
}
