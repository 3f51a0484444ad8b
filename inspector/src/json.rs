//! The output of `--json`. Times and values are spelt as in snapshot files.

use std::io::{self, Write};
use std::time::SystemTime;

use serde::{Serialize, Serializer};
use serde_json::ser::Formatter;
use serde_json::{Value as Json, json};
use shmstat_reader::{Field, FieldType, KindSnapshot, SeriesSnapshot, Value};

use crate::distribution::Percentile;
use crate::text;

/// Prints `value` on one line.
pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, TerminalSafe))?;
    writeln!(out)
}

/// JSON itself escapes only the first 32 characters.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W>(&mut self, out: &mut W, fragment: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        fragment.chars().try_for_each(|c| match text::is_unsafe(c) {
            true => write!(out, "\\u{:04x}", u32::from(c)),
            false => out.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }
}

/// An array whose items are made as they are written, since there may be millions.
pub struct Lazy<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Lazy<I> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.clone())
    }
}

/// An object with the keys of `head`, and `items` under `key`.
pub fn with_array(head: Json, key: &'static str, items: impl Serialize) -> impl Serialize {
    #[derive(Serialize)]
    struct Joined<Tail> {
        #[serde(flatten)]
        head: Json,
        #[serde(flatten)]
        tail: Tail,
    }
    let tail = std::collections::BTreeMap::from([(key, items)]);
    Joined { head, tail }
}

pub fn time(time: impl Into<Option<SystemTime>>) -> Json {
    let text = time.into().map(humantime::format_rfc3339_nanos);
    text.map(|text| text.to_string()).into()
}

pub fn float(value: impl Into<Option<f64>>) -> Json {
    match value.into() {
        Some(value) if !value.is_finite() => value.to_string().into(),
        value => value.into(),
    }
}

pub fn value(value: &Value, field: &Field, percents: &[f64]) -> Json {
    let mut histogram = match value {
        Value::Unsigned(value) => return json!(value),
        Value::Signed(value) => return json!(value),
        Value::Histogram(buckets) => json!({
            "count": buckets.count(),
            "sum": float(buckets.sum),
            "mean": float(buckets.mean()),
            "p50": float(buckets.quantile(field.bounds(), 0.5)),
            "p99": float(buckets.quantile(field.bounds(), 0.99)),
            "counts": buckets.counts,
        }),
        Value::Exponential(buckets) => json!({
            "count": buckets.count(),
            "sum": float(buckets.sum),
            "mean": float(buckets.mean()),
            "p50": float(buckets.quantile(0.5)),
            "p99": float(buckets.quantile(0.99)),
            "schema": buckets.schema,
            "positive": buckets.positive,
            "negative": buckets.negative,
            "zeros": buckets.zeros,
        }),
        _ => return float(value.as_f64()),
    };
    let percentile = |&percent: &f64| {
        let Percentile { estimate, lower, upper } = Percentile::of(value, field, percent)?;
        Some(
            json!({ "percent": percent, "value": estimate, "lower": float(lower), "upper": float(upper) }),
        )
    };
    histogram["percentiles"] = percents.iter().filter_map(percentile).collect();
    histogram
}

/// Each value under its field's name.
pub fn values(values: &[Value], fields: &[Field], percents: &[f64]) -> Json {
    let pairs = fields.iter().zip(values);
    pairs.map(|(f, v)| (f.name.clone(), value(v, f, percents))).collect()
}

pub fn labels(kind: &KindSnapshot, series: &SeriesSnapshot) -> Json {
    kind.labels_of(series).collect()
}

pub fn field(field: &Field) -> Json {
    let traits = field.field_type.traits();
    json!({
        "name": field.name,
        "type": traits.name,
        "unit": field.unit,
        "help": field.help,
        "bounds": matches!(field.field_type, FieldType::Histogram { .. }).then(|| field.bounds()),
    })
}
