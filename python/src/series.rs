//! The base of every metric class. A metric with a value has a target, and a parent has children.

use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyInt, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::cell::GilCell;
use crate::kind::Kind;
use crate::tally::Tally;
use crate::target::Target;

#[pyclass(frozen, subclass, module = "shmstat._native")]
pub struct Series {
    pub target: Arc<GilCell<Target>>,
    pub children: OnceLock<Children>,
}

pub struct Children {
    pub label_names: Vec<Py<PyString>>,
    /// A level of dictionaries for each label, so that a look-up builds no key. Python is never
    /// given one, so every key is a plain string or integer.
    pub index: Py<PyDict>,
}

type Label = (PyBackedStr, PyBackedStr);

fn borrowed(labels: &[Label]) -> Vec<(&str, &str)> {
    labels.iter().map(|(name, value)| (&**name, &**value)).collect()
}

#[pymethods]
impl Series {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<PyAny>, _kwargs: Option<&Bound<PyAny>>) -> Self {
        Self { target: Arc::new(GilCell::new(Target::default())), children: OnceLock::new() }
    }

    fn __traverse__(&self, visit: PyVisit) -> Result<(), PyTraverseError> {
        visit.call(self.children.get().map(|children| &children.index))
    }

    fn _bind(
        &self,
        py: Python,
        kind: &Kind,
        labels: Vec<String>,
        tally: Option<Py<Tally>>,
        adds: bool,
    ) {
        self.target.get(py).replace(Target { labels, tally, adds, ..Target::default() });
        kind.adopt(py, &self.target);
    }

    fn _settle(&self, py: Python, epoch: u64) {
        self.target.get(py).borrow_mut().settled_in = epoch;
    }

    fn _add(&self, py: Python, amount: f64) {
        self.target.get(py).borrow().adjust(amount);
    }

    fn _set(&self, py: Python, value: f64) {
        self.target.get(py).borrow().set_any(value);
    }

    fn _observe(&self, py: Python, value: f64) {
        self.target.get(py).borrow().observe(value);
    }

    fn _add_with_exemplar(&self, py: Python, amount: f64, exemplar: Vec<Label>) {
        self.target.get(py).borrow().add_with_exemplar(amount, &borrowed(&exemplar));
    }

    fn _observe_with_exemplar(&self, py: Python, value: f64, exemplar: Vec<Label>) {
        self.target.get(py).borrow().observe_with_exemplar(value, &borrowed(&exemplar));
    }

    fn _bind_children(&self, py: Python, label_names: Vec<Py<PyString>>) {
        let _ = self.children.set(Children { label_names, index: PyDict::new(py).unbind() });
    }

    /// Lets the shortcut find `child`, and says whether it can: only by plain strings and
    /// integers of up to 64 bits.
    fn _index_child(&self, values: &Bound<PyTuple>, child: &Bound<Self>) -> PyResult<bool> {
        let py = values.py();
        let is_plain = |value: Bound<PyAny>| {
            value.is_exact_instance_of::<PyString>()
                || value.is_exact_instance_of::<PyInt>() && value.extract::<i64>().is_ok()
        };
        let fits = |children: &&Children| children.label_names.len() == values.len();
        let Some(children) = self.children.get().filter(fits) else { return Ok(false) };
        let [path @ .., last] = &Vec::from_iter(values)[..] else { return Ok(false) };
        if !values.iter().all(is_plain) {
            return Ok(false);
        }
        let mut level = children.index.bind(py).clone();
        for value in path {
            level = match level.get_item(value)? {
                Some(next) => next.cast_into()?,
                None => {
                    let next = PyDict::new(py);
                    level.set_item(value, &next)?;
                    next
                }
            };
        }
        level.set_item(last, child).map(|()| true)
    }

    /// Makes the shortcut forget the child with these label values.
    fn _unindex_child(&self, py: Python, values: Vec<Bound<PyString>>) -> PyResult<()> {
        self.children.get().map_or(Ok(()), |children| unindex(children.index.bind(py), &values))
    }
}

fn unindex(level: &Bound<PyDict>, values: &[Bound<PyString>]) -> PyResult<()> {
    let [value, rest @ ..] = values else { return Ok(()) };
    let text = value.to_cow()?;
    let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
    let number = number.map(|number| PyInt::new(level.py(), number).into_any());
    for key in number.iter().chain([value.as_any()]) {
        let Some(next) = level.get_item(key)? else { continue };
        if !rest.is_empty() {
            unindex(next.cast()?, rest)?;
        }
        // Freeing a child may run any code, which may have removed this level already.
        if (rest.is_empty() || next.is_empty()?) && level.contains(key)? {
            level.del_item(key)?;
        }
    }
    Ok(())
}
