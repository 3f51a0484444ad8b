//! One family as text, through `prometheus-client`.
//!
//! That crate knows no summary and no state set, and spells `le` differently in its two formats,
//! which would make two series of each bucket. So histograms always go through its OpenMetrics
//! encoder, whose lines are valid in both, and `mend` puts the rest right.

use std::fmt::{self, Write};

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabelSet, LabelSetEncoder, MetricEncoder, NoLabelSet, prometheus_text,
    text as openmetrics,
};
use prometheus_client::metrics::MetricType as KnownType;
use prometheus_client::registry::{Registry, Unit};

use super::family::{Family, MetricType, Sample};
use super::labels::Labels;
use super::{Format, spelling};
use crate::Value;

pub fn family(text: &mut String, mut family: Family, format: Format) {
    family.settle();
    let (start, mends) = (text.len(), mends(&family, format));
    let as_openmetrics = format == Format::OpenMetrics
        || matches!(family.metric_type, MetricType::Histogram | MetricType::Summary);
    if as_openmetrics {
        // Only the other encoder does this itself.
        family.help = family.help.replace('\\', r"\\").replace('\n', r"\n");
    }
    match (format, family.metric_type) {
        (Format::Text, _) => family.unit.clear(),
        (_, metric_type) => {
            family.help = family.help.replace('"', "\\\"");
            if matches!(metric_type, MetricType::Info | MetricType::StateSet) {
                family.unit.clear();
            }
        }
    }
    let is_negative = |sample: &Sample| {
        sample.bounds.iter().any(|all| all.first().is_some_and(|&least| least < 0.0))
    };
    let without_sums = (format == Format::OpenMetrics
        && family.metric_type == MetricType::Histogram
        && family.samples.iter().any(is_negative))
    .then(|| family.name.clone());
    let mut registry = Registry::default();
    registry.register_collector(Box::new(family));
    // Writing to a string cannot fail.
    let _ = match as_openmetrics {
        true => openmetrics::encode_registry(text, &registry),
        false => prometheus_text::encode(text, &registry),
    };
    mend(text, start, &mends);
    if let Some(name) = without_sums {
        drop_sums(text, start, &name);
    }
}

pub fn end(text: &mut String) {
    let _ = openmetrics::encode_eof(text);
}

/// The starts of lines that the encoder gets wrong, each with the right one.
fn mends(family: &Family, format: Format) -> Vec<[String; 2]> {
    let name = &family.name;
    let retype = |types: [&str; 2]| vec![types.map(|word| format!("# TYPE {name} {word}"))];
    match (family.metric_type, format) {
        (MetricType::Summary, _) => retype(["histogram", "summary"]),
        (MetricType::StateSet, Format::OpenMetrics) => retype(["gauge", "stateset"]),
        (MetricType::BareCounter, Format::OpenMetrics) => retype(["gauge", "unknown"]),
        (MetricType::BareCounter, _) => retype(["gauge", "counter"]),
        _ => {
            let mut lists: Vec<_> = family.samples.iter().flat_map(|s| s.bounds.as_ref()).collect();
            lists.dedup();
            let bounds = lists.into_iter().flat_map(|bounds| bounds.iter());
            let of_python = family.samples.iter().any(|sample| sample.of_python);
            let spell = match (family.verbatim, of_python) {
                (true, _) => spelling::as_rust,
                (_, true) => spelling::as_python,
                _ => spelling::canonical,
            };
            let spellings =
                bounds.map(|&bound| [dtoa::Buffer::new().format(bound).into(), spell(bound)]);
            let wrong = spellings.filter(|[written, right]| written != right);
            wrong.map(|pair| pair.map(|le| format!("{name}_bucket{{le=\"{le}\""))).collect()
        }
    }
}

/// OpenMetrics takes a sum for a counter, so it allows none beside a negative bucket, and then no count.
fn drop_sums(text: &mut String, start: usize, name: &str) {
    for line in text.split_off(start).split_inclusive('\n') {
        let suffix = line.strip_prefix(name).unwrap_or_default();
        if !suffix.starts_with("_sum") && !suffix.starts_with("_count") {
            text.push_str(line);
        }
    }
}

fn mend(text: &mut String, start: usize, mends: &[[String; 2]]) {
    if mends.is_empty() {
        return;
    }
    // Buckets come in the order of their bounds, so the next mend is nearly always the one.
    let mut next = 0;
    for line in text.split_off(start).split_inclusive('\n') {
        let mut order = (next..mends.len()).chain(0..next);
        match order.find(|&at| line.starts_with(&mends[at][0])) {
            Some(at) => {
                let [wrong, right] = &mends[at];
                text.extend([right, &line[wrong.len()..]]);
                next = at + 1;
            }
            None => text.push_str(line),
        }
    }
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // The encoder adds the unit to the name, and OpenMetrics allows no unit that is not there.
        let stem = self.name.strip_suffix(&self.unit).and_then(|stem| stem.strip_suffix('_'));
        let stem = stem.filter(|_| !self.unit.is_empty());
        let unit = stem.map(|_| Unit::Other(self.unit.clone()));
        let known_type = match self.metric_type {
            MetricType::Counter => KnownType::Counter,
            MetricType::Gauge | MetricType::StateSet | MetricType::BareCounter => KnownType::Gauge,
            MetricType::Histogram | MetricType::Summary => KnownType::Histogram,
            MetricType::Info => KnownType::Info,
        };
        let name = stem.unwrap_or(&self.name);
        let mut encoder = encoder.encode_descriptor(name, &self.help, unit.as_ref(), known_type)?;
        let mut buckets = Vec::new();
        self.samples.iter().try_for_each(|sample| {
            encode(sample, self.metric_type, encoder.encode_family(&sample.labels)?, &mut buckets)
        })
    }
}

fn encode(
    sample: &Sample,
    metric_type: MetricType,
    mut to: MetricEncoder,
    buckets: &mut Vec<(f64, u64)>,
) -> fmt::Result {
    match (metric_type, &sample.value) {
        (MetricType::Info, _) => to.encode_info(&Labels::default()),
        (MetricType::Counter, Value::Unsigned(count)) => {
            to.encode_counter::<NoLabelSet, _, u64>(count, None)
        }
        (MetricType::Counter, Value::Float(count)) => {
            to.encode_counter::<NoLabelSet, _, u64>(count, None)
        }
        (_, Value::Unsigned(level)) => to.encode_gauge(level),
        (_, Value::Signed(level)) => to.encode_gauge(level),
        (_, Value::Float(level)) => to.encode_gauge(level),
        (_, Value::Histogram(observed)) => {
            buckets.clear();
            if metric_type == MetricType::Histogram {
                let bounds = sample.bounds.iter().flat_map(|bounds| bounds.iter().copied());
                // The encoder adds the counts up, and must not overflow.
                let mut room = u64::MAX;
                let counts = observed.counts.iter().map(|&count| {
                    let count = count.min(room);
                    room -= count;
                    count
                });
                buckets.extend(bounds.chain([f64::INFINITY]).zip(counts));
            }
            to.encode_histogram::<NoLabelSet>(observed.sum, observed.count(), buckets, None)
        }
        _ => Ok(()),
    }
}

impl EncodeLabelSet for Labels {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        self.pairs().try_for_each(|(name, value)| {
            let mut label = encoder.encode_label();
            let mut key = label.encode_label_key()?;
            key.write_str(name)?;
            let mut text = key.encode_label_value()?;
            text.write_str(value)?;
            text.finish()
        })
    }
}
