//! A kind's checksum. It is taken over what the kind holds, not over the file's bytes, and is a sum
//! over fields and series, so that a reformatted or reordered file keeps it.
//!
//! Files keep it for ever: what it covers cannot change within a version of the format.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::{Field, KindSnapshot, SeriesSnapshot, Value};

pub(super) fn checksum(kind: &KindSnapshot) -> u32 {
    let definition = &kind.definition;
    let head = Crc::default().text(&definition.name);
    let head = head.texts(&definition.labels).time(kind.reset_at);
    let fields = definition.fields.iter().map(|field| {
        let crc = Crc::default().text(&field.name).text(&field.unit);
        let bounds = field.bounds().iter();
        bounds.fold(crc, |crc, &bound| crc.float(bound)).finish()
    });
    fields
        .fold(head.finish(), u32::wrapping_add)
        .wrapping_add(of_all(&definition.fields, &kind.series))
}

/// What some series add to their kind's checksum.
pub(super) fn of_all(fields: &[Field], series: &[SeriesSnapshot]) -> u32 {
    series.iter().map(|series| of_series(fields, series)).fold(0, u32::wrapping_add)
}

fn of_series(fields: &[Field], series: &SeriesSnapshot) -> u32 {
    let key = Crc::default()
        .texts(&series.labels)
        .text(series.text.as_deref().unwrap_or_default())
        .time(Some(series.created_at))
        .time(series.reset_at);
    let values = series.total.iter().zip(&series.live).zip(&series.exited);
    let crcs = fields.iter().zip(values);
    crcs.map(|(field, ((total, live), exited))| {
        let crc = key.clone().text(&field.name);
        crc.value(total).value(live).value(exited).finish()
    })
    .fold(0, u32::wrapping_add)
}

#[derive(Clone, Default)]
struct Crc(crc32fast::Hasher);

impl Crc {
    fn word(mut self, word: u64) -> Self {
        self.0.update(&word.to_le_bytes());
        self
    }

    fn float(self, value: f64) -> Self {
        // Text keeps no NaN's payload, and JSON tools drop the sign of zero.
        let value = if value.is_nan() { f64::MAX } else { value + 0.0 };
        self.word(value.to_bits())
    }

    fn text(mut self, text: &str) -> Self {
        self.0.update(text.as_bytes());
        self.word(text.len() as u64)
    }

    fn texts(self, texts: &[String]) -> Self {
        texts.iter().fold(self, |crc, text| crc.text(text))
    }

    fn time(self, time: Option<SystemTime>) -> Self {
        let age = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        self.word(age.unwrap_or_default().as_nanos() as u64)
    }

    fn value(self, value: &Value) -> Self {
        match value {
            Value::Unsigned(value) => self.word(*value),
            Value::Signed(value) => self.word(value.cast_unsigned()),
            Value::Float(value) => self.float(*value),
            Value::Histogram(buckets) => {
                let counts = buckets.counts.iter().copied();
                counts.fold(self, Self::word).float(buckets.sum)
            }
            Value::Exponential(buckets) => {
                let head = self.word(buckets.schema as u64).word(buckets.zeros).float(buckets.sum);
                [&buckets.positive, &buckets.negative].into_iter().fold(head, |crc, side| {
                    let words = side.iter().flat_map(|&(index, count)| [index as u64, count]);
                    words.fold(crc.word(side.len() as u64), Self::word)
                })
            }
            _ => self.text("null"),
        }
    }

    fn finish(self) -> u32 {
        self.0.finalize()
    }
}
