//! A slot's attributes. Each is a record of its own, which is unused while its name is empty.
//!
//! ```text
//! two copies of: lengths │ name (3) │ value (12)
//! ```

use crate::memory::two_copy;
use crate::memory::word::{Word, Words, pack, words_for};
use crate::model::compat::cut;
use crate::model::fault::Result;
use crate::state::text::TextPair;

/// The longest name of an attribute, in bytes.
pub const NAME_BYTES: usize = 24;
/// The longest value of an attribute, in bytes.
pub const VALUE_BYTES: usize = 96;

const TEXTS: TextPair = TextPair(NAME_BYTES, VALUE_BYTES);
pub(super) const WIDTH: usize = TEXTS.words();
pub(super) const WORDS: usize = two_copy::words(WIDTH);

/// Sets an attribute in one of `records`, or with no value removes it. Says whether there was room.
pub(super) fn set<'a>(
    records: impl Iterator<Item = &'a [Word]> + Clone,
    name: &str,
    value: Option<&str>,
) -> bool {
    let name = cut(name, NAME_BYTES);
    let named = |name: &str| {
        records.clone().find(|&record| {
            let copy = two_copy::stable(record.into(), WIDTH, record[0].get());
            copy.get(0) as u32 as usize == name.len()
                && copy.part(1, words_for(name.len())).values().eq(pack(name.as_bytes()))
        })
    };
    let Some(record) = named(name).or_else(|| value.and(named(""))) else {
        return value.is_none();
    };
    two_copy::replace(record, WIDTH, |copy| match value {
        Some(value) => TEXTS.store(copy, name, value),
        None => copy[0].set(0),
    });
    true
}

/// The name and the value.
pub(super) fn read(record: Words) -> Result<Option<(String, String)>> {
    two_copy::read(record, WIDTH, |copy, _| (copy.get(0) as u32 != 0).then(|| TEXTS.load(copy)))
}
