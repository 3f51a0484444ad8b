//! Choosing series by some of their labels, without copying a key out of the segment.
//!
//! A kind's index is of whole keys. So unless every label is given, each key has to be looked at.

use std::collections::BTreeSet;

use crate::counts::schema::Version;
use crate::memory::access::{Budget, View};
use crate::memory::word::{Word, Words, pack};
use crate::model::fault::Result;
use crate::model::key::{self, Key};
use crate::model::limits::{MAX_LABEL_BYTES, MAX_LABELS};
use crate::sets::member::Keys;
use crate::sets::set::Set;

/// The series of one definition that have some labels.
pub(crate) enum Filter {
    /// Those with one of these keys.
    Keys(Vec<Vec<u8>>),
    /// Those with each of these values at its position.
    Values(Vec<(usize, Piece)>),
    /// Those with each of these names and values among their free labels.
    Pairs(Vec<Piece>),
}

impl Filter {
    const NOTHING: Self = Self::Keys(Vec::new());

    /// For the series whose label values are exactly one of `series`.
    pub fn exactly(version: &Version, series: &[&[&str]]) -> Self {
        let mut key = Key::default();
        let spell = |values: &&[&str]| {
            key.restart(version.label_set);
            values.iter().for_each(|value| key.push(value));
            key.finish(&version.definition).map(Vec::from)
        };
        Self::Keys(series.iter().filter_map(spell).collect())
    }

    /// For the series that have all of these labels, of which there is at least one.
    pub fn matching(version: &Version, labels: &[(&str, &str)]) -> Self {
        let names = &version.definition.labels;
        if version.definition.free_labels {
            let pairs = labels.iter().map(|&(name, value)| Piece::of(&[name, value]));
            return pairs.collect::<Option<_>>().map_or(Self::NOTHING, Self::Pairs);
        }
        let mut values = vec![None; names.len()];
        for &(name, value) in labels {
            match names.iter().position(|known| known == name) {
                Some(at) if *values[at].get_or_insert(value) == value => {}
                _ => return Self::NOTHING,
            }
        }
        if let Some(all) = values.iter().copied().collect::<Option<Vec<_>>>() {
            return Self::exactly(version, &[&all]);
        }
        let given = values.iter().enumerate().filter_map(|(at, &value)| Some((at, value?)));
        let given = given.map(|(at, value)| Some((at, Piece::of(&[value])?)));
        given.collect::<Option<_>>().map_or(Self::NOTHING, Self::Values)
    }

    /// The ids of the series that pass, rising. By the time that they are read, they may be others'.
    pub fn ids(&self, view: View, series: Set, budget: &mut Budget) -> Result<Vec<usize>> {
        match self {
            Self::Keys(keys) => {
                let found = keys.iter().filter_map(|key| series.find(key).transpose());
                let ids = found.map(|seen| Ok(seen?.member.id())).collect::<Result<BTreeSet<_>>>();
                Ok(Vec::from_iter(ids?))
            }
            Self::Values(values) => search(
                view,
                series,
                budget,
                #[inline(always)]
                |key, bytes| has_values(key, bytes, values),
            ),
            Self::Pairs(pairs) => {
                search(view, series, budget, |key, bytes| has_pairs(key, bytes, pairs))
            }
        }
    }

    /// Whether a key of the definition's label set passes. It may be garbage.
    pub fn passes(&self, key: Words, bytes: usize) -> bool {
        match self {
            Self::Keys(keys) => {
                keys.iter().any(|it| bytes == it.len() && key.values().eq(pack(it)))
            }
            Self::Values(values) => has_values(key, bytes, values),
            Self::Pairs(pairs) => has_pairs(key, bytes, pairs),
        }
    }
}

fn search(
    view: View,
    series: Set,
    budget: &mut Budget,
    test: impl Fn(Words, usize) -> bool + Copy,
) -> Result<Vec<usize>> {
    let (mut ids, mut keys) = (Vec::new(), Keys::new(view));
    series.for_each_row(
        budget,
        #[inline(always)]
        |_, id, row| {
            if keys.pass(row, test)? {
                ids.push(id);
            }
            Ok(())
        },
    )?;
    Ok(ids)
}

#[inline(always)]
fn has_values(key: Words, bytes: usize, values: &[(usize, Piece)]) -> bool {
    values.iter().all(|(position, value)| {
        value.is_at(key, bytes, (0..*position).fold(key::PREFIX, |at, _| after(key, at)))
    })
}

fn has_pairs(key: Words, bytes: usize, pairs: &[Piece]) -> bool {
    pairs.iter().all(|pair| {
        let starts =
            std::iter::successors(Some(key::PREFIX), |&at| Some(after(key, after(key, at))));
        starts.take(MAX_LABELS).take_while(|&at| at < bytes).any(|at| pair.is_at(key, bytes, at))
    })
}

/// Where the value that starts at byte `at` ends.
#[inline(always)]
fn after(key: Words, at: usize) -> usize {
    at + 2 + load(key, at) as u16 as usize
}

/// Some values in a row, as a key spells them.
pub(crate) struct Piece {
    /// Each word, and which of its bits count.
    words: Vec<(u64, u64)>,
    bytes: usize,
}

impl Piece {
    fn of(values: &[&str]) -> Option<Self> {
        let mut bytes = Vec::new();
        for value in values {
            let length = (value.len() <= MAX_LABEL_BYTES).then_some(value.len() as u16)?;
            bytes.extend(length.to_le_bytes().into_iter().chain(value.bytes()));
        }
        let mask = vec![u8::MAX; bytes.len()];
        Some(Self { words: pack(&bytes).zip(pack(&mask)).collect(), bytes: bytes.len() })
    }

    #[inline(always)]
    fn is_at(&self, key: Words, bytes: usize, at: usize) -> bool {
        let mut words = self.words.iter().enumerate();
        words.all(|(index, &(word, mask))| load(key, at + 8 * index) & mask == word)
            && at + self.bytes <= bytes
    }
}

/// The eight bytes from byte `at`, with zeros past the end.
#[inline(always)]
fn load(key: Words, at: usize) -> u64 {
    let word = |index: usize| key.0.get(index).map_or(0, Word::get);
    ((u128::from(word(at / 8 + 1)) << 64 | u128::from(word(at / 8))) >> (at % 8 * 8)) as u64
}
