//! The progress of a slot's long job.
//!
//! ```text
//! in the slot    two copies of: since │ done │ total │ lengths │ name (6) │ phase (6)
//! in its annex   two copies of: how many counters │ eight times: value │ length │ name (3)
//! ```
//!
//! The sequence in the slot names the stable copy of both parts, so they change as one.

use crate::memory::two_copy;
use crate::memory::word::{Word, Words, store_all};
use crate::model::compat::cut;
use crate::model::fault::Result;
use crate::state::text::TextPair;

/// The longest name of a job or of its phase, in bytes.
pub const TEXT_BYTES: usize = 48;
/// How many counters a job can have, beside its units of work.
pub const MAX_COUNTERS: usize = 8;
/// The longest name of a counter, in bytes.
pub const COUNTER_NAME_BYTES: usize = 24;

const TEXTS: TextPair = TextPair(TEXT_BYTES, TEXT_BYTES);
pub(super) const WIDTH: usize = 3 + TEXTS.words();
pub(super) const WORDS: usize = two_copy::words(WIDTH);

const COUNTER_NAME: TextPair = TextPair(COUNTER_NAME_BYTES, 0);
const COUNTER_WORDS: usize = 1 + COUNTER_NAME.words();
const COUNTERS_WIDTH: usize = 1 + MAX_COUNTERS * COUNTER_WORDS;
pub(super) const COUNTERS_WORDS: usize = 2 * COUNTERS_WIDTH;

/// The reader's `ProgressSnapshot` describes the fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs)]
pub struct Progress {
    pub name: String,
    pub phase: String,
    pub done: u64,
    pub total: u64,
    pub since: u64,
    pub counters: Vec<(String, u64)>,
}

impl Progress {
    /// Sets a counter, and says whether there was room.
    pub fn set_counter(&mut self, name: &str, value: u64) -> bool {
        let (name, has_room) = (cut(name, COUNTER_NAME_BYTES), self.counters.len() < MAX_COUNTERS);
        match self.counters.iter_mut().find(|counter| counter.0 == name) {
            Some(counter) => counter.1 = value,
            None if has_room => self.counters.push((name.into(), value)),
            None => return false,
        }
        true
    }
}

pub(super) fn write(record: &[Word], counters: Option<&[Word]>, progress: Option<&Progress>) {
    two_copy::switch(&record[0], |idle| {
        let copy = &record[1 + idle * WIDTH..][..WIDTH];
        let Some(progress) = progress else { return copy[0].set(0) };
        store_all(copy, [progress.since.max(1), progress.done, progress.total]);
        TEXTS.store(&copy[3..], &progress.name, &progress.phase);
        if let Some(counters) = counters {
            let copy = &counters[idle * COUNTERS_WIDTH..][..COUNTERS_WIDTH];
            copy[0].set(progress.counters.len() as u64);
            for (words, (name, value)) in copy[1..].chunks(COUNTER_WORDS).zip(&progress.counters) {
                words[0].set(*value);
                COUNTER_NAME.store(&words[1..], name, "");
            }
        }
    });
}

pub(super) fn read(record: Words, counters: Option<Words>) -> Result<Option<Progress>> {
    two_copy::read(record, WIDTH, |copy, sequence| {
        let since = Some(copy.get(0)).filter(|&since| since != 0)?;
        let (name, phase) = TEXTS.load(copy.part(3, TEXTS.words()));
        let counters = counters.map_or_else(Vec::new, |counters| {
            let copy = counters.part((sequence & 1) as usize * COUNTERS_WIDTH, COUNTERS_WIDTH);
            let all = copy.part(1, COUNTERS_WIDTH - 1).records(COUNTER_WORDS);
            let name = |words: Words| COUNTER_NAME.load(words.part(1, COUNTER_WORDS - 1)).0;
            all.take(copy.get(0) as usize).map(|words| (name(words), words.get(0))).collect()
        });
        Some(Progress { name, phase, since, done: copy.get(1), total: copy.get(2), counters })
    })
}

/// Whether there is a job, or one that changes too fast to be read.
pub(super) fn is_shown(record: Words) -> bool {
    two_copy::read(record, WIDTH, |copy, _| copy.get(0) != 0) != Ok(false)
}
