//! Metrics and their points, in OpenTelemetry's types.

use std::borrow::Cow;
use std::time::{SystemTime, UNIX_EPOCH};

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1 as wire;
use prost::Message;
use shmstat_reader::{Exemplar, ExponentialBuckets, Value};
use wire::metric::Data;
use wire::number_data_point::Value::{AsDouble, AsInt};

/// Each unit that a translation to Prometheus knows: the word that it adds to a name, and the code.
const UNITS: &[(&str, &str)] = &[
    ("days", "d"),
    ("hours", "h"),
    ("minutes", "min"),
    ("seconds", "s"),
    ("milliseconds", "ms"),
    ("microseconds", "us"),
    ("nanoseconds", "ns"),
    ("bytes", "By"),
    ("kibibytes", "KiBy"),
    ("mebibytes", "MiBy"),
    ("gibibytes", "GiBy"),
    ("meters", "m"),
    ("volts", "V"),
    ("amperes", "A"),
    ("joules", "J"),
    ("watts", "W"),
    ("grams", "g"),
    ("celsius", "Cel"),
    ("hertz", "Hz"),
    ("percent", "%"),
    ("ratio", "1"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Counter,
    /// A sum that can fall.
    UpDown,
    Gauge,
    Histogram,
    Exponential,
    Summary,
}

/// A metric without its points.
pub struct Head {
    /// `None` is shmstat's own.
    pub scope: Option<String>,
    pub name: String,
    pub help: String,
    pub unit: String,
    pub shape: Shape,
}

impl Head {
    /// A translation to Prometheus adds a unit that the name lacks, unless the unit is in braces.
    pub fn as_on_a_page(name: String, help: String, unit: &str, shape: Shape) -> Self {
        let last_word = name.strip_suffix("_total").unwrap_or(&name).rsplit('_').next();
        let unit = match UNITS.iter().find(|(word, _)| *word == unit && last_word == Some(unit)) {
            Some((_, code)) => code.to_string(),
            None if unit.is_empty() => String::new(),
            None => format!("{{{unit}}}"),
        };
        Self { scope: None, name, help, unit, shape }
    }

    pub fn metric(&self) -> wire::Metric {
        let aggregation_temporality = wire::AggregationTemporality::Cumulative.into();
        let data = match self.shape {
            Shape::Counter | Shape::UpDown => Data::Sum(wire::Sum {
                data_points: Vec::new(),
                aggregation_temporality,
                is_monotonic: self.shape == Shape::Counter,
            }),
            Shape::Gauge => Data::Gauge(wire::Gauge::default()),
            Shape::Histogram => {
                Data::Histogram(wire::Histogram { data_points: vec![], aggregation_temporality })
            }
            Shape::Exponential => Data::ExponentialHistogram(wire::ExponentialHistogram {
                data_points: Vec::new(),
                aggregation_temporality,
            }),
            Shape::Summary => Data::Summary(wire::Summary::default()),
        };
        wire::Metric {
            name: self.name.clone(),
            description: self.help.clone(),
            unit: self.unit.clone(),
            data: Some(data),
            ..Default::default()
        }
    }
}

pub type Labels<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

#[derive(Default)]
pub struct Point<'a> {
    pub labels: Labels<'a>,
    pub overflow: bool,
    pub value: Cow<'a, Value>,
    pub bounds: &'a [f64],
    pub start: Option<SystemTime>,
    pub exemplars: Vec<&'a Exemplar>,
}

impl Point<'_> {
    /// Adds itself to `metric`, and says by at most how many bytes that has grown.
    pub fn add_to(&self, metric: &mut wire::Metric, time: SystemTime) -> usize {
        let labels = self.labels.iter().map(|(name, value)| text_attribute(name, value));
        let overflow = || attribute("otel.metric.overflow", any_value::Value::BoolValue(true));
        let attributes = labels.chain(self.overflow.then(overflow)).collect();
        let time_unix_nano = nanoseconds(time);
        // A reset can come while the snapshot is being taken, and the clock can step back.
        let start_time_unix_nano = self.start.map_or(0, nanoseconds).min(time_unix_nano);
        let exemplars = self.exemplars.iter().map(|it| exemplar(it)).collect();
        let (count, sum) = self.value.count_and_sum().unwrap_or_default();
        match (&mut metric.data, &*self.value) {
            (Some(Data::Histogram(to)), Value::Histogram(buckets)) => {
                let point = wire::HistogramDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    count,
                    sum: Some(sum),
                    bucket_counts: buckets.counts.clone(),
                    explicit_bounds: self.bounds.into(),
                    exemplars,
                    ..Default::default()
                };
                add(&mut to.data_points, point)
            }
            (Some(Data::ExponentialHistogram(to)), Value::Exponential(buckets)) => {
                let point = wire::ExponentialHistogramDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    count,
                    sum: Some(sum),
                    scale: buckets.schema.into(),
                    zero_count: buckets.zeros,
                    zero_threshold: ExponentialBuckets::ZERO_THRESHOLD,
                    positive: Some(dense(&buckets.positive)),
                    negative: Some(dense(&buckets.negative)),
                    exemplars,
                    ..Default::default()
                };
                add(&mut to.data_points, point)
            }
            (Some(Data::Summary(to)), _) => {
                let point = wire::SummaryDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    count,
                    sum,
                    ..Default::default()
                };
                add(&mut to.data_points, point)
            }
            (
                Some(
                    Data::Sum(wire::Sum { data_points, .. })
                    | Data::Gauge(wire::Gauge { data_points }),
                ),
                value,
            ) => {
                let integer = value.as_i64().or_else(|| value.as_u64()?.try_into().ok());
                let point = wire::NumberDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    value: integer.map(AsInt).or(value.as_f64().map(AsDouble)),
                    exemplars,
                    ..Default::default()
                };
                add(data_points, point)
            }
            _ => 0,
        }
    }
}

fn add<P: Message>(points: &mut Vec<P>, point: P) -> usize {
    let size = point.encoded_len();
    points.push(point);
    1 + prost::length_delimiter_len(size) + size
}

/// Every bucket from the first to the last. OpenTelemetry's index is Prometheus's less one.
fn dense(sparse: &[(i32, u64)]) -> wire::exponential_histogram_data_point::Buckets {
    let first = sparse.first().map_or(1, |&(index, _)| index);
    let mut bucket_counts = Vec::new();
    for &(index, count) in sparse {
        bucket_counts.resize(index.abs_diff(first) as usize, 0);
        bucket_counts.push(count);
    }
    wire::exponential_histogram_data_point::Buckets { offset: first - 1, bucket_counts }
}

fn exemplar(from: &Exemplar) -> wire::Exemplar {
    let mut to = wire::Exemplar {
        time_unix_nano: nanoseconds(from.at),
        value: Some(wire::exemplar::Value::AsDouble(from.value)),
        ..Default::default()
    };
    for (name, value) in &from.labels {
        match (name.as_str(), id(value)) {
            ("trace_id", Some(id)) if id.len() == 16 => to.trace_id = id,
            ("span_id", Some(id)) if id.len() == 8 => to.span_id = id,
            _ => to.filtered_attributes.push(text_attribute(name, value)),
        }
    }
    to
}

/// The bytes of an id in hexadecimal. One that is all zeros is not valid.
fn id(text: &str) -> Option<Vec<u8>> {
    let (pairs, []) = text.as_bytes().as_chunks() else { return None };
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let bytes = pairs.iter().map(|&[high, low]| Some((digit(high)? * 16 + digit(low)?) as u8));
    bytes.collect::<Option<Vec<_>>>().filter(|bytes| bytes.iter().any(|&byte| byte != 0))
}

pub fn text_attribute(key: &str, value: &str) -> KeyValue {
    attribute(key, any_value::Value::StringValue(value.into()))
}

fn attribute(key: &str, value: any_value::Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos().try_into().unwrap_or(u64::MAX)
}
