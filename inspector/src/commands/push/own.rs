//! shmstat's own metrics. They are read back from a page's text, so that the two cannot differ.

use std::borrow::Cow;
use std::time::SystemTime;

use shmstat_reader::Value;
use shmstat_reader::prometheus::{Format, Page};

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
    let (mut samples, mut help) = (Vec::new(), "");
    for line in page.encode(Format::Text).split('\n') {
        if let Some(rest) = line.strip_prefix("# HELP ") {
            help = rest.split_once(' ').unwrap_or_default().1;
        } else if !line.starts_with('#')
            && let Some((series, value)) = line.rsplit_once(' ')
            && let Ok(value) = value.parse()
        {
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let since = (name == "shmstat_cpu_seconds_total").then_some(command_started_at);
            let labels = parse_labels(labels);
            samples.push(Sample { name: name.into(), help: help.into(), labels, value, since });
        }
    }
    samples
}

fn parse_labels(mut text: &str) -> Vec<(String, String)> {
    let mut labels = Vec::new();
    while let Some((name, rest)) = text.split_once("=\"") {
        let (mut value, mut chars) = (String::new(), rest.chars());
        while let Some(c) = chars.next().filter(|&c| c != '"') {
            value.extend(match c {
                '\\' => chars.next().map(|c| if c == 'n' { '\n' } else { c }),
                _ => Some(c),
            });
        }
        labels.push((name.trim_start_matches(',').into(), value));
        text = chars.as_str();
    }
    labels
}
