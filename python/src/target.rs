//! Where one metric object's updates go: to its series, and with `compat=strict` to its tally.

use pyo3::Py;
use shmstat::DynamicSeries;
use shmstat::reader::prometheus::python::VALUE;

use crate::tally::Tally;

/// The greatest magnitude that the library adds to a float.
pub const LARGEST_AMOUNT: f64 = 1e30;

#[derive(Default)]
pub struct Target {
    pub labels: Vec<String>,
    /// None while the metric has no place in a segment.
    pub series: Option<DynamicSeries>,
    pub tally: Option<Py<Tally>>,
    /// See [`crate::epoch`].
    pub settled_in: u64,
    /// Whether a gauge allows `inc` and `dec`.
    pub adds: bool,
    /// Whether adding to the gauge sets it to the tally, since its value may be a withdrawn one.
    pub sets_tally: bool,
}

impl Target {
    #[inline(always)]
    fn record(&self, own: impl FnOnce(&Tally), shared: impl FnOnce(&DynamicSeries)) {
        self.tally.as_ref().map(Py::get).map(own);
        self.series.as_ref().map(shared);
    }

    #[inline(always)]
    pub fn add(&self, amount: f64) {
        self.record(|tally| tally.add(amount), |series| series.add(VALUE, amount));
    }

    /// Adds to a gauge.
    #[inline(always)]
    pub fn adjust(&self, amount: f64) {
        match &self.tally {
            Some(tally) if self.sets_tally => self.set_any(tally.get().value() + amount),
            // With zero, so that no amount is -0, which would leave a withdrawn value as it is.
            _ => self.add(amount + 0.0),
        }
    }

    /// `value` is not NaN.
    #[inline(always)]
    pub fn set(&self, value: f64) {
        self.record(|tally| tally.set(value), |series| series.set(VALUE, value + 0.0));
    }

    #[inline(never)]
    pub fn set_any(&self, value: f64) {
        match value.is_nan() {
            true => self.record(|tally| tally.set(value), |series| series.set_nan(VALUE)),
            false => self.set(value),
        }
    }

    #[inline(always)]
    pub fn observe(&self, value: f64) {
        self.record(|tally| tally.observe(value), |series| series.observe(VALUE, value));
    }

    pub fn add_with_exemplar(&self, amount: f64, exemplar: &[(&str, &str)]) {
        self.record(
            |tally| tally.add(amount),
            |series| series.update_with_exemplar(exemplar, |update| update.add(VALUE, amount)),
        );
    }

    pub fn observe_with_exemplar(&self, value: f64, exemplar: &[(&str, &str)]) {
        self.record(
            |tally| tally.observe(value),
            |series| series.update_with_exemplar(exemplar, |update| update.observe(VALUE, value)),
        );
    }
}
