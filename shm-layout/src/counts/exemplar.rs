//! Exemplars: for each bucket of a series, one recent observation with labels of its own.
//!
//! ```text
//! item   cell │ cell            an item of a list, whose key says which bucket it is for
//! cell   0 time │ 1 checksum │ 2 series │ 3 stamp │ 4 value │ 5 bytes │ the text
//! text   for each name and each value: its length in digits, ":", itself
//! ```
//!
//! All processes write to the same cells, with plain stores and no lock, so writers can tear a cell for
//! each other. A reader believes only a cell whose checksum is right. Each writer takes the older cell,
//! so one that is killed leaves the other whole.

use std::fmt::Write;

use crate::counts::entry::Stamps;
use crate::memory::access::{View, Writer};
use crate::memory::word::{Word, Words, pack, store_all};
use crate::model::definition::Field;
use crate::model::exponential::Bucket;
use crate::model::fault::Result;
use crate::model::field_type::FieldType;
use crate::model::limits::{MAX_EXEMPLAR_CHARS, MAX_WIDTH};
use crate::space::list::{self, Items};

const TIME: usize = 0;
const CHECKSUM: usize = 1;
const SERIES: usize = 2;
const STAMP: usize = 3;
const VALUE: usize = 4;
const BYTES: usize = 5;
const TEXT: usize = 6;
const CELL_WORDS: usize = if cfg!(loom) { 7 } else { 119 };

pub(crate) const ITEMS: Items = Items { words: 2 * CELL_WORDS, most: MAX_WIDTH };

/// An exemplar as it was read. The reader's `Exemplar` describes the fields.
#[expect(missing_docs)]
pub struct ExemplarData {
    pub field: usize,
    pub value: f64,
    pub at: u64,
    /// Its labels, as they are stored: see [`labels`].
    pub text: String,
    pub(crate) stamps: Stamps,
}

/// Spells `labels` in `text`, and says whether they make an exemplar: they are not none, are short
/// enough, and have names, all different.
pub fn spell(labels: &[(&str, &str)], text: &mut String) -> bool {
    let parts = || labels.iter().flat_map(|&(name, value)| [name, value]);
    let is_named = |(at, (name, _)): (usize, &(&str, &str))| {
        !name.is_empty() && labels[..at].iter().all(|other| other.0 != *name)
    };
    let fits = (1..=MAX_EXEMPLAR_CHARS).contains(&labels.len())
        && parts().flat_map(str::chars).nth(MAX_EXEMPLAR_CHARS).is_none()
        && labels.iter().enumerate().all(is_named);
    text.clear();
    // Once and for all, so that no later exemplar allocates.
    text.reserve(8 * MAX_EXEMPLAR_CHARS);
    fits && parts().all(|part| write!(text, "{}:{part}", part.len()).is_ok())
}

/// The labels that `text` spells.
pub fn labels(mut text: &str) -> Option<Vec<(String, String)>> {
    fn part(text: &mut &str) -> Option<String> {
        let (length, rest) = text.split_once(':')?;
        let part;
        (part, *text) = rest.split_at_checked(length.parse().ok()?)?;
        Some(part.into())
    }
    let mut labels = Vec::new();
    while !text.is_empty() {
        labels.push((part(&mut text)?, part(&mut text)?));
    }
    Some(labels)
}

/// The key under which `field` keeps an exemplar of `value`, if it keeps any. An exponential histogram
/// has one for each power of two.
pub(crate) fn key(field: &Field, value: f64) -> Option<u32> {
    match &field.field_type {
        FieldType::Counter => Some(0),
        FieldType::Histogram { bounds } => {
            Some(bounds.partition_point(|&bound| bound < value) as u32)
        }
        FieldType::Exponential { .. } => Some(Bucket::of(value, 3).page_key()),
        _ => None,
    }
}

fn checksum(view: View, cell: &[u64]) -> u64 {
    view.geometry().hash_words(cell[..CHECKSUM].iter().chain(&cell[CHECKSUM + 1..]).copied())
}

/// Puts an exemplar in `item`, and says whether its text had room.
pub(crate) fn write(writer: Writer, item: &[Word], now: Stamps, value: f64, text: &str) -> bool {
    let (mut cell, length) = ([0; CELL_WORDS], TEXT + text.len().div_ceil(8));
    let Some(cell) = cell.get_mut(..length) else { return false };
    let (first, second) = item.split_at(CELL_WORDS);
    let times = [first, second].map(|cell| cell[TIME].get());
    // After the times of the cells, so that those are ahead only if the clock has been set back.
    let time = writer.host.wall_clock().max(1);
    cell[..TEXT].copy_from_slice(&[
        time,
        0,
        now.series,
        now.counts,
        value.to_bits(),
        text.len() as u64,
    ]);
    cell[TEXT..].iter_mut().zip(pack(text.as_bytes())).for_each(|(word, bytes)| *word = bytes);
    cell[CHECKSUM] = checksum(*writer, cell);

    let [first_age, second_age] = times.map(|then| time.wrapping_sub(then));
    let older = if first_age >= second_age { first } else { second };
    // So that the next writer takes this cell too, if we are killed.
    older[TIME].set(0);
    store_all(&older[CHECKSUM..], cell[CHECKSUM..].iter().copied());
    older[TIME].set(time);
    true
}

fn read_cell(view: View, field: usize, words: Words) -> Option<ExemplarData> {
    let bytes = words.get(BYTES) as usize;
    let length = Some(bytes.div_ceil(8).saturating_add(TEXT)).filter(|&it| it <= CELL_WORDS)?;
    let cell = Vec::from_iter(words.values().take(length));
    let text = cell[TEXT..].iter().flat_map(|word| word.to_le_bytes()).take(bytes);
    let is_whole =
        cell[TIME] != 0 && cell[BYTES] == bytes as u64 && cell[CHECKSUM] == checksum(view, &cell);
    is_whole.then_some(())?;
    Some(ExemplarData {
        field,
        value: Some(f64::from_bits(cell[VALUE])).filter(|value| value.is_finite())?,
        at: cell[TIME],
        text: String::from_utf8(text.collect()).ok()?,
        stamps: Stamps { series: cell[SERIES], counts: cell[STAMP], extremes: 0 },
    })
}

/// Adds the newest whole exemplar of each bucket to `found`, and returns how many words it has passed.
pub(crate) fn read(
    view: View,
    link: Words,
    field: usize,
    found: &mut Vec<ExemplarData>,
) -> Result<usize> {
    let mut words = 0;
    for item in ITEMS.each(view, list::head(link)) {
        let cells = item?.1.records(CELL_WORDS).filter_map(|cell| read_cell(view, field, cell));
        found.extend(cells.max_by_key(|exemplar| exemplar.at));
        words += ITEMS.words;
    }
    Ok(words)
}
