//! A series' key: its label set in 8 bytes, then each label value as 2 bytes of length and its UTF-8.
//! The overflow series has id 0 and an empty key.

use crate::model::definition::Definition;
use crate::model::fault::{Fault, Result};
use crate::model::limits::{MAX_KEY_BYTES, MAX_LABEL_BYTES, MAX_LABELS};

pub(crate) const PREFIX: usize = 8;

/// A key under construction. Its buffer can be used again.
#[derive(Default)]
pub struct Key {
    bytes: Vec<u8>,
    values: usize,
    too_long: bool,
}

impl Key {
    /// Starts on another key.
    #[inline]
    pub(crate) fn restart(&mut self, label_set: u64) {
        self.bytes.clear();
        self.bytes.extend_from_slice(&label_set.to_le_bytes());
        (self.values, self.too_long) = (0, false);
    }

    /// Adds the next label value.
    #[inline]
    pub fn push(&mut self, value: &str) {
        self.values += 1;
        self.too_long |= value.len() > MAX_LABEL_BYTES
            || self.values > 2 * MAX_LABELS
            || self.bytes.len() + 2 + value.len() > PREFIX + 2 * self.values + MAX_KEY_BYTES;
        if !self.too_long {
            self.bytes.extend_from_slice(&(value.len() as u16).to_le_bytes());
            self.bytes.extend_from_slice(value.as_bytes());
        }
    }

    /// The key, unless the values are too long, or too many or few for `definition`.
    #[inline]
    pub(crate) fn finish(&self, definition: &Definition) -> Option<&[u8]> {
        (!self.too_long && fits(definition, self.values)).then_some(&self.bytes)
    }
}

fn fits(definition: &Definition, values: usize) -> bool {
    match definition.free_labels {
        true => values.is_multiple_of(2) && values <= 2 * MAX_LABELS,
        false => values == definition.labels.len(),
    }
}

/// The label set that `key` belongs to; none for the overflow series.
pub(crate) fn label_set(key: &[u8]) -> Option<u64> {
    key.first_chunk().copied().map(u64::from_le_bytes)
}

/// The label values in a key of `definition`'s label set.
pub(crate) fn labels(key: &[u8], definition: &Definition) -> Result<Vec<String>> {
    const DAMAGED: Fault = Fault::Damaged("a series' labels are malformed");
    let mut rest = key.get(PREFIX..).ok_or(DAMAGED)?;
    let mut labels = Vec::with_capacity(definition.labels.len());
    while let Some((&len, after)) =
        rest.split_first_chunk().filter(|_| labels.len() <= 2 * MAX_LABELS)
    {
        let value;
        (value, rest) = after.split_at_checked(u16::from_le_bytes(len).into()).ok_or(DAMAGED)?;
        labels.push(str::from_utf8(value).map_err(|_| DAMAGED)?.to_owned());
    }
    (rest.is_empty() && fits(definition, labels.len())).then_some(labels).ok_or(DAMAGED)
}
