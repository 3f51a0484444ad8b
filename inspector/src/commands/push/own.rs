//! shmstat's own metrics. They are read back from a page, so that the two cannot differ.

use std::borrow::Cow;
use std::time::SystemTime;

use prometheus_client::encoding::prometheus_protobuf::prometheus_data_model::MetricFamily;
use prost::Message;
use shmstat_reader::Value;
use shmstat_reader::prometheus::{Page, Spelling, Wire};

use super::points::{Head, Point, Shape};

#[derive(Clone)]
pub struct Sample {
    pub name: String,
    help: String,
    pub labels: Vec<(String, String)>,
    pub value: f64,
    /// When this command began to count it. The others count from the creation of the segment.
    pub since: Option<SystemTime>,
}

impl Sample {
    pub fn collision(kind: &str, field: &str) -> Self {
        Self {
            name: "shmstat_name_collision".into(),
            help: "A field that is left out, because another has its exported name.".into(),
            labels: vec![("kind".into(), kind.into()), ("field".into(), field.into())],
            value: 1.0,
            since: None,
        }
    }

    pub fn is_counter(&self) -> bool {
        self.name.ends_with("_total")
    }

    pub fn head(&self) -> Head {
        let name = self.name.strip_suffix("_total").unwrap_or(&self.name);
        let unit = ["seconds", "bytes"].into_iter().find(|unit| name.ends_with(unit));
        let shape = if self.is_counter() { Shape::Counter } else { Shape::Gauge };
        Head::as_on_a_page(name.into(), self.help.clone(), unit.unwrap_or_default(), shape)
    }

    pub fn point(&self, start: Option<SystemTime>) -> Point<'_> {
        let labels = self.labels.iter().filter(|(_, value)| !value.is_empty());
        Point {
            labels: labels.map(|(name, value)| (name.into(), value.into())).collect(),
            value: Cow::Owned(Value::Float(self.value)),
            start,
            ..Point::default()
        }
    }
}

/// The samples of a `page` of counters and gauges, family by family.
pub fn samples(page: Page, command_started_at: SystemTime) -> Vec<Sample> {
    let page = page.into_bytes(Wire::Protobuf(Spelling::Kept));
    let (mut rest, mut samples) = (&page[..], Vec::new());
    while let Ok(MetricFamily { name, help, metric, .. }) =
        Message::decode_length_delimited(&mut rest)
    {
        let since = (name == "shmstat_cpu_seconds_total").then_some(command_started_at);
        samples.extend(metric.into_iter().filter_map(|metric| {
            let value = metric.counter.map(|it| it.value).or(metric.gauge.map(|it| it.value))?;
            let labels = metric.label.into_iter().map(|it| (it.name, it.value)).collect();
            Some(Sample { name: name.clone(), help: help.clone(), labels, value, since })
        }));
    }
    samples
}
