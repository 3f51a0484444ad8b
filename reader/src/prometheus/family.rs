//! A metric family: what a page holds of one field.

use std::sync::Arc;

use super::labels::Labels;
use super::spelling;
use crate::{Combine, Exemplar, Value, combine};

pub const SEGMENT_LABEL: &str = "shmstat_segment";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetricType {
    Counter,
    /// A counter whose samples have the family's own name, without a further `_total`.
    BareCounter,
    Gauge,
    Histogram,
    Summary,
    Info,
    StateSet,
}

impl MetricType {
    /// What the name of a sample that is one number adds to its family's.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Counter => "_total",
            Self::Info => "_info",
            _ => "",
        }
    }
}

#[derive(Debug)]
pub struct Sample {
    pub labels: Labels,
    pub value: Value,
    /// A histogram's upper bounds, in which segments may differ.
    pub bounds: Option<Arc<[f64]>>,
    /// Whether they are spelled as Python does.
    pub of_python: bool,
    pub exemplars: Vec<Exemplar>,
}

impl Sample {
    pub fn bounds(&self) -> &[f64] {
        self.bounds.as_deref().unwrap_or_default()
    }
}

impl From<(Labels, Value)> for Sample {
    fn from((labels, value): (Labels, Value)) -> Self {
        Self { labels, value, bounds: None, of_python: false, exemplars: Vec::new() }
    }
}

#[derive(Debug)]
pub struct Family {
    pub name: String,
    pub help: String,
    pub unit: String,
    pub metric_type: MetricType,
    /// What its samples' names add to its own.
    pub suffixes: &'static [&'static str],
    /// How two series with the same labels become one.
    pub combine: Combine,
    /// The labels of the segment that its last samples are from.
    pub segment: Labels,
    /// Labels that name its kind and field; none for shmstat's own.
    pub origin: Option<Labels>,
    /// Whether it is written as `metrics-exporter-prometheus` writes it.
    pub verbatim: bool,
    pub samples: Vec<Sample>,
}

impl Family {
    /// Every name that it takes on a page.
    pub fn names(&self) -> impl Iterator<Item = String> {
        [""].iter().chain(self.suffixes).map(|suffix| format!("{}{suffix}", self.name))
    }

    /// Its unit, if that may be declared: a name has to end with it.
    pub fn declared_unit(&self) -> Option<&str> {
        let has_units = !matches!(self.metric_type, MetricType::Info | MetricType::StateSet);
        let is_named = self.name.strip_suffix(&self.unit).is_some_and(|stem| stem.ends_with('_'));
        (has_units && is_named && !self.unit.is_empty()).then_some(&self.unit)
    }

    /// How text writes its finite bounds.
    pub fn spelling(&self) -> fn(f64) -> String {
        let of_python = self.samples.iter().any(|sample| sample.of_python);
        let is_fixed = self.samples.iter().any(|sample| sample.value.as_buckets().is_some());
        match (of_python, is_fixed) {
            _ if self.verbatim => spelling::as_rust,
            (true, true) => spelling::fixed::<true>,
            (false, true) => spelling::fixed::<false>,
            (true, false) => spelling::as_python,
            (false, false) => spelling::canonical,
        }
    }

    /// Whether `other` is this very family, in another segment. Or it is verbatim, and two of the
    /// program's names have come to one.
    pub fn can_take(&self, other: &Self) -> bool {
        (&self.name, self.metric_type, self.origin.is_some())
            == (&other.name, other.metric_type, other.origin.is_some())
            && (self.verbatim && other.verbatim || self.segment.compare(&other.segment).is_ne())
    }

    /// Makes a bare counter an ordinary one, if that gives the same samples and needs no name that
    /// `is_taken`. Only then can OpenMetrics call it a counter.
    pub fn prefer_ordinary_counter(&mut self, is_taken: impl Fn(&str) -> bool) {
        if self.metric_type == MetricType::BareCounter
            && let Some(stem) = self.name.strip_suffix("_total")
            && !(stem.is_empty() || is_taken(stem) || is_taken(&format!("{stem}_created")))
        {
            (self.name, self.metric_type) = (stem.into(), MetricType::Counter);
        }
    }

    pub fn take(&mut self, other: Self) {
        self.segment = other.segment;
        self.samples.extend(other.samples);
    }

    /// Sorts the series, and makes one of those that Prometheus could not tell apart.
    pub fn settle(&mut self) {
        if self.samples.is_sorted_by(|a, b| a.labels.compare(&b.labels).is_lt()) {
            return;
        }
        self.samples.sort_by(|a, b| a.labels.compare(&b.labels));
        self.samples.dedup_by(|later, first| {
            let same = first.labels.compare(&later.labels).is_eq();
            if same
                && first.bounds == later.bounds
                && let Some(both) = combine::two(self.combine, first.value.clone(), &later.value)
            {
                first.value = both;
                first.exemplars.append(&mut later.exemplars);
            }
            same
        });
    }
}
