//! The layer's three kinds. They are defined exactly as Python's middleware defines them, so that
//! workers in both languages share their totals.

use shmstat_reader::{Combine, Definition, Field};

use crate::counts::dynamic::{DynamicHandle, DynamicSeries};
use crate::error::Error;
use crate::segment::handle::Segment;
use crate::values::DEFAULT_BUCKETS;

/// In case a route function lets clients choose labels.
const SERIES_LIMIT: u32 = 5000;

#[derive(Clone)]
pub(super) struct Metrics {
    pub segment: Segment,
    /// By method, route and status.
    pub requests: DynamicHandle,
    /// By method and route.
    pub latency: DynamicHandle,
    pub in_progress: DynamicSeries,
}

impl Metrics {
    pub fn register(segment: &Segment, namespace: &str) -> Result<Self, Error> {
        let register = |name: &str, labels: &[&str], field: Field| {
            let name =
                format!("{namespace}{}http_{name}", if namespace.is_empty() { "" } else { "_" });
            let kind = Definition::new(&name).field(field.exported_name(name));
            let kind = labels.iter().copied().fold(kind, Definition::label);
            segment.register_definition(kind.series_limit(SERIES_LIMIT))
        };
        let requests = Field::counter("total").float().help("Requests answered.");
        let latency = Field::histogram("observed", DEFAULT_BUCKETS)
            .unit("seconds")
            .help("Time spent answering.");
        let in_progress =
            Field::gauge("value", Combine::Sum).float().help("Requests being answered.");
        Ok(Self {
            segment: segment.clone(),
            requests: register("requests", &["method", "route", "status"], requests)?,
            latency: register("latency_seconds", &["method", "route"], latency)?,
            in_progress: register("requests_in_progress", &[], in_progress)?.series(&[]),
        })
    }
}
