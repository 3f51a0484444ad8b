//! One family in Prometheus's delimited protobuf format, as the series that its text would give.
//!
//! A bound is a number here, and Prometheus spells it. Prometheus 2 keeps the spelling of a text page,
//! so to it a histogram that text spells in another way goes as [`Plain`] series, with `le` as a label.

use std::time::UNIX_EPOCH;

use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model as wire;
use prost::Message;

use super::family::{Family, MetricType, Sample};
use super::format::Spelling;
use super::{classic, exemplars, spelling};
use crate::{Exemplar, ExponentialBuckets};

type Pairs = Vec<(String, String)>;

/// One line of a text page. Times are in seconds since 1970.
pub struct Plain {
    /// Its name, with any suffix.
    pub name: String,
    /// With `le` or `quantile`, if it has one.
    pub labels: Pairs,
    /// Its value.
    pub value: f64,
    /// Its timestamp.
    pub at: Option<f64>,
    /// The labels, value and time of its exemplar.
    pub exemplar: Option<(Pairs, f64, Option<f64>)>,
}

/// Adds the lines of a family of the OpenMetrics type `word`, as one family for each of their names.
pub fn plain(page: &mut Vec<u8>, help: &str, word: &str, mut lines: Vec<Plain>, le: Spelling) {
    let respelled = match (word, le) {
        ("histogram", Spelling::Respelled) => Some("le"),
        ("summary", Spelling::Respelled) => Some("quantile"),
        _ => None,
    };
    let labels = lines.iter_mut().flat_map(|line| &mut line.labels);
    for (_, value) in labels.filter(|label| Some(&*label.0) == respelled) {
        if let Ok(number) = value.parse() {
            *value = spelling::as_prometheus(number);
        }
    }
    lines.sort_by(|a, b| a.name.cmp(&b.name));
    for lines in lines.chunk_by(|a, b| a.name == b.name) {
        let name = &lines[0].name;
        let is_total =
            ["_total", "_bucket", "_count", "_sum"].iter().any(|end| name.ends_with(end));
        let wire_type = match word {
            "counter" | "histogram" | "summary" if is_total => wire::MetricType::Counter,
            "unknown" => wire::MetricType::Untyped,
            _ => wire::MetricType::Gauge,
        };
        let metric = |line: &Plain| {
            let exemplar = line.exemplar.as_ref();
            let exemplar = exemplar.map(|(labels, value, at)| wire_exemplar(labels, *value, *at));
            wire::Metric {
                label: line.labels.iter().map(|(name, value)| pair((name, value))).collect(),
                timestamp_ms: line.at.map_or(0, |at| (at * 1e3) as i64),
                ..number(wire_type, line.value, exemplar)
            }
        };
        let head = wire::MetricFamily {
            name: name.clone(),
            help: help.into(),
            r#type: wire_type.into(),
            ..Default::default()
        };
        write(page, head, lines.iter().map(metric));
    }
}

pub(super) fn family(page: &mut Vec<u8>, family: &Family, le: Spelling) {
    let wire_type = match family.metric_type {
        MetricType::Counter | MetricType::BareCounter => wire::MetricType::Counter,
        MetricType::Gauge | MetricType::Info | MetricType::StateSet => wire::MetricType::Gauge,
        MetricType::Histogram => wire::MetricType::Histogram,
        MetricType::Summary => wire::MetricType::Summary,
    };
    // Prometheus looks for a counter's unit in front of its `_total`.
    let unit = family.declared_unit().filter(|_| family.metric_type != MetricType::BareCounter);
    let head = wire::MetricFamily {
        name: format!("{}{}", family.name, family.metric_type.suffix()),
        help: family.help.clone(),
        r#type: wire_type.into(),
        unit: unit.unwrap_or_default().into(),
        ..Default::default()
    };
    // Segments may differ, and Prometheus takes all of a family for the sort that its first is of.
    let (native, others): (Vec<_>, Vec<_>) =
        family.samples.iter().partition(|sample| sample.value.as_exponential().is_some());
    let metric = |sample: &Sample| metric(sample, family.metric_type, wire_type);
    write(page, head.clone(), native.into_iter().filter_map(metric));
    if le == Spelling::Kept && would_be_renamed(family, &others) {
        let spell = family.spelling();
        let lines = others.into_iter().flat_map(|sample| lines(&family.name, sample, spell));
        plain(page, &family.help, "histogram", lines.collect(), le);
    } else {
        write(page, head, others.into_iter().filter_map(metric));
    }
}

fn write(page: &mut Vec<u8>, head: wire::MetricFamily, all: impl Iterator<Item = wire::Metric>) {
    let family = wire::MetricFamily { metric: all.collect(), ..head };
    if !family.metric.is_empty() {
        // A vector always has room.
        let _ = family.encode_length_delimited(page);
    }
}

fn would_be_renamed(family: &Family, samples: &[&Sample]) -> bool {
    let mut lists = Vec::from_iter(samples.iter().map(|sample| sample.bounds()));
    lists.dedup();
    let (spell, mut bounds) = (family.spelling(), lists.into_iter().flatten());
    family.metric_type == MetricType::Histogram
        && bounds.any(|&bound| spell(bound) != spelling::as_prometheus(bound))
}

fn lines(name: &str, sample: &Sample, spell: fn(f64) -> String) -> Vec<Plain> {
    let Some((count, sum)) = sample.value.count_and_sum() else { return Vec::new() };
    let line = |suffix: &str, value| Plain {
        name: format!("{name}{suffix}"),
        labels: sample.labels.pairs().map(|(name, value)| (name.into(), value.into())).collect(),
        value,
        at: None,
        exemplar: None,
    };
    let buckets = classic::buckets(sample).map(|bucket| {
        let mut line = line("_bucket", bucket.count as f64);
        let le = if bucket.bound.is_finite() { spell(bucket.bound) } else { "+Inf".into() };
        line.labels.push(("le".into(), le));
        line.exemplar = bucket.exemplar.map(|it| (it.labels.clone(), it.value, Some(seconds(it))));
        line
    });
    buckets.chain([line("_sum", sum), line("_count", count as f64)]).collect()
}

fn metric(sample: &Sample, ours: MetricType, wire_type: wire::MetricType) -> Option<wire::Metric> {
    let mut metric = wire::Metric::default();
    match (ours, sample.value.count_and_sum()) {
        (MetricType::Histogram, totals) => metric.histogram = Some(histogram(sample, totals?)),
        (MetricType::Summary, totals) => {
            let (sample_count, sample_sum) = totals?;
            metric.summary = Some(wire::Summary { sample_count, sample_sum, ..Default::default() });
        }
        (MetricType::Info, _) => metric = number(wire_type, 1.0, None),
        _ => {
            let latest = exemplars::latest(&sample.exemplars).map(exemplar);
            metric = number(wire_type, sample.value.as_f64()?, latest);
        }
    }
    metric.label = sample.labels.pairs().map(pair).collect();
    Some(metric)
}

fn number(of: wire::MetricType, value: f64, exemplar: Option<wire::Exemplar>) -> wire::Metric {
    let mut metric = wire::Metric::default();
    match of {
        wire::MetricType::Counter => {
            metric.counter = Some(wire::Counter { value, exemplar, ..Default::default() });
        }
        wire::MetricType::Untyped => metric.untyped = Some(wire::Untyped { value }),
        _ => metric.gauge = Some(wire::Gauge { value }),
    }
    metric
}

fn histogram(sample: &Sample, (sample_count, sample_sum): (u64, f64)) -> wire::Histogram {
    let bucket = classic::buckets(sample).map(|bucket| wire::Bucket {
        cumulative_count: bucket.count,
        upper_bound: bucket.bound,
        exemplar: bucket.exemplar.map(exemplar),
        ..Default::default()
    });
    let bucket = bucket.collect();
    let classic = wire::Histogram { sample_count, sample_sum, bucket, ..Default::default() };
    let Some(observed) = sample.value.as_exponential() else { return classic };
    let (positive_span, positive_delta) = spans(&observed.positive);
    let (negative_span, negative_delta) = spans(&observed.negative);
    // Prometheus drops an exemplar that is older than the one before it.
    let mut by_time = Vec::from_iter(&sample.exemplars);
    by_time.sort_by_key(|exemplar| exemplar.at);
    wire::Histogram {
        schema: observed.schema.into(),
        // This is also what marks an empty one as native.
        zero_threshold: ExponentialBuckets::ZERO_THRESHOLD,
        zero_count: observed.zeros,
        positive_span,
        positive_delta,
        negative_span,
        negative_delta,
        exemplars: by_time.into_iter().map(exemplar).collect(),
        ..classic
    }
}

/// Each run of neighbours, by its distance from the last run, and each count less the one before it.
fn spans(buckets: &[(i32, u64)]) -> (Vec<wire::BucketSpan>, Vec<i64>) {
    let (mut end, mut before) = (0i32, 0);
    let spans = buckets.chunk_by(|a, b| a.0.checked_add(1) == Some(b.0)).map(|run| {
        let span =
            wire::BucketSpan { offset: run[0].0.wrapping_sub(end), length: run.len() as u32 };
        end = run[0].0.wrapping_add(run.len() as i32);
        span
    });
    let deltas = buckets.iter().map(|&(_, count)| {
        let count = i64::try_from(count).unwrap_or(i64::MAX);
        count - std::mem::replace(&mut before, count)
    });
    (spans.collect(), deltas.collect())
}

fn exemplar(exemplar: &Exemplar) -> wire::Exemplar {
    wire_exemplar(&exemplar.labels, exemplar.value, Some(seconds(exemplar)))
}

fn seconds(exemplar: &Exemplar) -> f64 {
    exemplar.at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn wire_exemplar(labels: &Pairs, value: f64, at: Option<f64>) -> wire::Exemplar {
    let label = labels.iter().map(|(name, value)| pair((name, value))).collect();
    let mut exemplar = wire::Exemplar { label, value, timestamp: None };
    if let Some(at) = at {
        let timestamp = exemplar.timestamp.get_or_insert_default();
        (timestamp.seconds, timestamp.nanos) = (at as i64, (at.fract() * 1e9) as i32);
    }
    exemplar
}

fn pair((name, value): (&str, &str)) -> wire::LabelPair {
    wire::LabelPair { name: name.into(), value: value.into() }
}
