//! The recorder, and its settings.

use std::fmt;
use std::sync::Arc;

use shmstat_layout::model::limits::DEFAULT_SERIES_LIMIT;
use shmstat_layout::model::validate;
use shmstat_layout::sys;
use shmstat_reader::{Combine, Definition, ExportedType, Field};

use super::exporter;
use super::metric::{Metric, MetricType, Naming, Settings};
use super::names::{self, Patterns};
use crate::error::Error;
use crate::segment::handle::Segment;
use crate::values::DEFAULT_BUCKETS;
use crate::values::trie::Trie;

/// Sends `counter!`, `gauge!` and `histogram!` of the `metrics` crate to a segment, where they add
/// up across processes. It needs the feature `metrics-0-24` or `metrics-0-25`, or both.
///
/// ```
/// use shmstat::{MetricsRecorder, Segment};
///
/// let segment = Segment::unnamed()?;
/// MetricsRecorder::new(&segment).buckets("*_bytes", [1e3, 1e6])?.install()?;
/// # Ok::<(), shmstat::Error>(())
/// ```
///
/// Install it before or after `fork`; handles work in any thread and any child. It also implements
/// `metrics::Recorder`, for use in a layer or with `with_local_recorder`.
///
/// A *pattern* is a metric's name, or has one `*` that stands for any text. Of the patterns that
/// match a name, the name itself wins, and then the longest.
pub struct MetricsRecorder {
    pub(super) id: u64,
    pub(super) segment: Segment,
    histograms: Patterns<Field>,
    combines: Patterns<Combine>,
    series_limits: Patterns<u32>,
    unit_suffixes: bool,
    naming: Naming,
    pub(super) global_labels: Vec<(String, String)>,
    metrics: Trie<(MetricType, String), Arc<Metric>>,
}

impl MetricsRecorder {
    /// A recorder that writes to `segment`.
    pub fn new(segment: &Segment) -> Self {
        Self {
            id: sys::unique(),
            segment: segment.clone(),
            histograms: Patterns::new(),
            combines: Patterns::new(),
            series_limits: Patterns::new(),
            unit_suffixes: false,
            naming: Naming::Own,
            global_labels: Vec::new(),
            metrics: Trie::new(),
        }
    }

    /// Sets the upper bounds of the histograms that match `pattern`, in place of [`DEFAULT_BUCKETS`].
    pub fn buckets(self, pattern: &str, bounds: impl Into<Vec<f64>>) -> Result<Self, Error> {
        self.histogram(pattern, Field::histogram("observed", bounds))
    }

    /// Makes the histograms that match `pattern` exponential, so that there are no buckets to choose.
    /// The usual `schema` is 3: see [`Field::schema`].
    pub fn exponential(self, pattern: &str, schema: i8) -> Result<Self, Error> {
        self.histogram(pattern, Field::exponential("observed").schema(schema))
    }

    fn histogram(mut self, pattern: &str, field: Field) -> Result<Self, Error> {
        validate::validate(&Definition::new("any").field(field.clone()))
            .and_then(|()| self.histograms.add(pattern, field))
            .map_err(|cause| Error::invalid(format!("buckets for {pattern:?}"), cause))?;
        Ok(self)
    }

    /// Sets how the processes' values of the gauges that match `pattern` make a total, in place of
    /// their sum.
    pub fn combine(mut self, pattern: &str, combine: Combine) -> Result<Self, Error> {
        let added = self.combines.add(pattern, combine);
        added.map_err(|cause| Error::invalid(format!("pattern {pattern:?}"), cause))?;
        Ok(self)
    }

    /// Sets how many sets of labels each metric that matches `pattern` may have, in place of 10,000.
    pub fn series_limit(mut self, pattern: &str, limit: u32) -> Result<Self, Error> {
        validate::series_limit(limit)
            .and_then(|()| self.series_limits.add(pattern, limit))
            .map_err(|cause| Error::invalid(format!("series limit for {pattern:?}"), cause))?;
        Ok(self)
    }

    /// Adds each metric's unit to its exported name, unless it is there already.
    #[must_use]
    pub fn unit_suffixes(self) -> Self {
        Self { unit_suffixes: true, ..self }
    }

    /// Gives the names and series that `metrics-exporter-prometheus` gives, so that dashboards keep
    /// working.
    ///
    /// A counter then gets no `_total`, and a histogram that matches no pattern of
    /// [`buckets`](Self::buckets) is a summary, without quantiles. The manual lists what else differs.
    #[must_use]
    pub fn exporter_names(self) -> Self {
        Self { naming: Naming::Exporter { recommended: false }, ..self }
    }

    /// The same for an exporter that was built `with_recommended_naming(true)`.
    #[must_use]
    pub fn exporter_recommended_names(self) -> Self {
        Self { naming: Naming::Exporter { recommended: true }, ..self }
    }

    /// Gives every series this label, unless it has one of that name itself.
    #[must_use]
    pub fn global_label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.global_labels.push((name.into(), value.into()));
        self
    }

    pub(super) fn describe(&self, metric_type: MetricType, name: &str, unit: &str, help: &str) {
        if self.naming == Naming::Own {
            return self.metric(metric_type, name).describe(unit, help);
        }
        // The exporter describes a name, whichever macro is used.
        let help = exporter::help(help);
        MetricType::ALL.into_iter().for_each(|any| self.metric(any, name).describe(unit, &help));
    }

    fn field(&self, metric_type: MetricType, name: &str) -> Field {
        match (metric_type, self.histograms.get(name)) {
            (MetricType::Counter, _) => Field::counter("total"),
            (MetricType::Gauge, _) => {
                Field::gauge("value", *self.combines.get(name).unwrap_or(&Combine::Sum)).float()
            }
            (MetricType::Histogram, Some(field)) => field.clone(),
            (MetricType::Histogram, None) => Field::histogram("observed", DEFAULT_BUCKETS)
                .exported_type(match self.naming {
                    Naming::Own => ExportedType::Natural,
                    Naming::Exporter { .. } => ExportedType::Summary,
                }),
        }
    }

    pub(super) fn metric(&self, metric_type: MetricType, name: &str) -> &Arc<Metric> {
        let name = names::metric(name);
        self.metrics.get_or_insert(&(metric_type, name.clone()), || {
            let recommended = self.naming == Naming::Exporter { recommended: true };
            let settings = Settings {
                field: self.field(metric_type, &name),
                series_limit: *self.series_limits.get(&name).unwrap_or(&DEFAULT_SERIES_LIMIT),
                unit_suffix: self.unit_suffixes || recommended,
                naming: self.naming,
            };
            Arc::new(Metric::new(self.segment.clone(), metric_type, name.clone(), settings))
        })
    }
}

impl fmt::Debug for MetricsRecorder {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("MetricsRecorder").field(&self.segment).finish()
    }
}
