//! One family as Prometheus text or OpenMetrics.

use std::fmt::Write;
use std::time::UNIX_EPOCH;

use super::family::{Family, MetricType, Sample};
use super::{Format, classic, exemplars};
use crate::{Exemplar, Value};

pub const END: &str = "# EOF\n";

pub fn family(text: &mut String, family: &Family, format: Format) {
    let is_open = format == Format::OpenMetrics;
    describe(text, family, is_open);
    let mut lines = Lines { text, name: &family.name, labels: String::new() };
    match family.metric_type {
        MetricType::Histogram | MetricType::Summary => histograms(&mut lines, family, is_open),
        _ => numbers(&mut lines, family, is_open),
    }
}

fn describe(text: &mut String, family: &Family, is_open: bool) {
    let word = match (family.metric_type, is_open) {
        (MetricType::Counter, _) | (MetricType::BareCounter, false) => "counter",
        (MetricType::BareCounter, true) => "unknown",
        (MetricType::Gauge, _) | (MetricType::Info | MetricType::StateSet, false) => "gauge",
        (MetricType::Histogram, _) => "histogram",
        (MetricType::Summary, _) => "summary",
        (MetricType::Info, true) => "info",
        (MetricType::StateSet, true) => "stateset",
    };
    let (name, suffix) = (&*family.name, if is_open { "" } else { family.metric_type.suffix() });
    text.extend(["# HELP ", name, suffix, " "]);
    escape(text, &family.help, is_open);
    text.extend(["\n# TYPE ", name, suffix, " ", word, "\n"]);
    if let Some(unit) = family.declared_unit().filter(|_| is_open) {
        text.extend(["# UNIT ", name, " ", unit, "\n"]);
    }
}

fn numbers(lines: &mut Lines, family: &Family, is_open: bool) {
    for sample in &family.samples {
        let Some(number) = sample.value.as_f64() else { continue };
        lines.turn_to(sample);
        let text = lines.start(family.metric_type.suffix());
        match sample.value {
            _ if family.metric_type == MetricType::Info => text.push('1'),
            Value::Unsigned(count) => integer(text, count),
            Value::Signed(level) => integer(text, level),
            _ if number.is_infinite() && !is_open => {
                text.push_str(if number > 0.0 { "+Inf" } else { "-Inf" });
            }
            _ => float(text, number),
        }
        let takes_exemplar = is_open && family.metric_type == MetricType::Counter;
        end(text, exemplars::latest(&sample.exemplars).filter(|_| takes_exemplar));
    }
}

fn histograms(lines: &mut Lines, family: &Family, is_open: bool) {
    let has_buckets = family.metric_type == MetricType::Histogram;
    // OpenMetrics takes a sum for a counter, so it allows none beside a negative bucket, and then no count.
    let is_negative = |sample: &Sample| sample.bounds().first().is_some_and(|&least| least < 0.0);
    let has_sums = !(is_open && has_buckets && family.samples.iter().any(is_negative));
    let (spell, mut bounds, mut spelled) = (family.spelling(), None, Vec::new());
    for sample in &family.samples {
        let Some((count, sum)) = sample.value.count_and_sum() else { continue };
        lines.turn_to(sample);
        if has_sums {
            float(lines.start("_sum"), sum);
            lines.text.push('\n');
            integer(lines.start("_count"), count);
            lines.text.push('\n');
        }
        if !has_buckets {
            continue;
        }
        if bounds.replace(sample.bounds()) != Some(sample.bounds()) {
            spelled = sample.bounds().iter().map(|&bound| spell(bound)).collect();
            spelled.push("+Inf".into());
        }
        for (bucket, le) in classic::buckets(sample).zip(&spelled) {
            integer(lines.start_bucket(le), bucket.count);
            end(lines.text, bucket.exemplar.filter(|_| is_open));
        }
    }
}

/// Starts the lines of one series after another.
struct Lines<'a> {
    text: &'a mut String,
    name: &'a str,
    /// Those of the current series, each after a comma.
    labels: String,
}

impl Lines<'_> {
    fn turn_to(&mut self, sample: &Sample) {
        self.labels.clear();
        for (name, value) in sample.labels.pairs() {
            self.labels.push(',');
            label(&mut self.labels, name, value);
        }
    }

    fn start(&mut self, suffix: &str) -> &mut String {
        match self.labels.get(1..) {
            Some(labels) => self.text.extend([self.name, suffix, "{", labels, "} "]),
            None => self.text.extend([self.name, suffix, " "]),
        }
        self.text
    }

    fn start_bucket(&mut self, le: &str) -> &mut String {
        self.text.extend([self.name, "_bucket{le=\"", le, "\"", &self.labels, "} "]);
        self.text
    }
}

fn end(text: &mut String, exemplar: Option<&Exemplar>) {
    if let Some(Exemplar { labels, value, at, .. }) = exemplar {
        text.push_str(" # {");
        for (position, (name, value)) in labels.iter().enumerate() {
            text.extend((position > 0).then_some(','));
            label(text, name, value);
        }
        text.push_str("} ");
        float(text, *value);
        let at = at.duration_since(UNIX_EPOCH).unwrap_or_default();
        // Writing to a string cannot fail.
        let _ = write!(text, " {}.{:03}", at.as_secs(), at.subsec_millis());
    }
    text.push('\n');
}

fn label(text: &mut String, name: &str, value: &str) {
    text.extend([name, "=\""]);
    escape(text, value, true);
    text.push('"');
}

fn escape(text: &mut String, raw: &str, quotes_too: bool) {
    // Without an early exit, so that the compiler looks at many bytes at once.
    if !raw.bytes().fold(false, |found, byte| found | matches!(byte, b'\\' | b'"' | b'\n')) {
        return text.push_str(raw);
    }
    for character in raw.chars() {
        match character {
            '\\' => text.push_str(r"\\"),
            '\n' => text.push_str(r"\n"),
            '"' if quotes_too => text.push_str("\\\""),
            _ => text.push(character),
        }
    }
}

fn integer(text: &mut String, number: impl itoa::Integer) {
    text.push_str(itoa::Buffer::new().format(number));
}

fn float(text: &mut String, number: f64) {
    text.push_str(dtoa::Buffer::new().format(number));
}
