//! One thread's values for one series: both the writer's and the reader's side of the hot path.
//!
//! ```text
//! one counter   series │ stamp │ value
//! otherwise     series │ stamp │ extremes stamp │ sequence │ copy 0 │ copy 1
//! ```
//!
//! Only its own thread writes an entry, so a reset or a removal cannot clear it. Instead the entry's
//! *stamps* say which resets its values come after. A reader takes values with old stamps for empty,
//! and the thread clears them at its next update.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::counts::pages;
use crate::memory::access::Writer;
use crate::memory::word::{Word, Words, clear, fence};
use crate::memory::{optimistic, two_copy};
use crate::model::compat::cold_path;
use crate::model::fault::{Result, TRIES};
use crate::model::merge::{LINK, Merge, Valid};
use crate::model::shape::{RECORD, SINGLE_VALUE, Shape};
use crate::sets::member::{EXTREMES, GENERATION, MemberId, Seen};

const SERIES: usize = 0;
const STAMP: usize = 1;
const EXTREMES_STAMP: usize = 2;

/// Set in a copy's series word if its values may be of different updates.
const UNSETTLED: u64 = 1 << 63;

/// One copy of an entry's values, during an update.
#[derive(Clone, Copy)]
pub struct Values<'a>(&'a [Word], usize);

impl<'a> Values<'a> {
    /// The values of an entry between updates, for its own thread to read.
    #[inline(always)]
    pub fn of(entry: &'a [Word], shape: Shape) -> Self {
        Self(&entry[if shape.is_single() { SINGLE_VALUE } else { RECORD + 1 }..][..shape.width], 0)
    }

    /// Which of the two copies it is, for the [pages] that go with it.
    #[inline(always)]
    pub fn copy(self) -> usize {
        self.1
    }

    /// One word.
    #[inline(always)]
    pub fn get(self, at: usize) -> u64 {
        self.0.get(at).map_or(0, Word::get)
    }

    /// Stores a word that was worked out beforehand, once for both copies.
    #[inline(always)]
    pub fn set(self, at: usize, value: u64) {
        self.0.get(at).inspect(|word| word.set(value));
    }

    /// Adds to a count, saturating.
    #[inline(always)]
    pub fn add(self, at: usize, amount: u64) {
        self.change(at, |count| count_plus(count, amount));
    }

    /// Adds one to a bucket, which no process lives long enough to overflow.
    #[inline(always)]
    pub fn tally(self, at: usize) {
        self.change(at, |count| count.wrapping_add(1));
    }

    /// Adds to a float sum.
    #[inline(always)]
    pub fn add_float(self, at: usize, amount: f64) {
        self.change(at, |sum| (f64::from_bits(sum) + amount).to_bits());
    }

    /// Offers a [rank](crate::model::merge::rank) to a minimum or maximum.
    #[inline(always)]
    pub fn offer(self, at: usize, rank: u64) {
        self.change(at, |best| best.max(rank));
    }

    /// Publishes the process's value of a gauge.
    #[inline(always)]
    pub fn set_gauge(self, at: usize, ticket: u64, bits: u64) {
        self.set(at + 1, bits);
        self.set(at, ticket);
    }

    #[inline(always)]
    fn change(self, at: usize, change: impl FnOnce(u64) -> u64) {
        if let Some(word) = self.0.get(at) {
            word.set(change(word.get()));
        }
    }
}

/// A saturating sum. It branches, since a conditional move would delay the next update's load.
#[inline(always)]
pub fn count_plus(count: u64, amount: u64) -> u64 {
    match count.checked_add(amount) {
        Some(sum) => sum,
        None => {
            cold_path();
            std::hint::black_box(u64::MAX)
        }
    }
}

/// Applies `change`, all or nothing, to an entry of `shape.words()` words. It runs once for each copy.
#[inline(always)]
pub fn update(entry: &[Word], shape: Shape, change: impl Fn(Values)) {
    if shape.is_single() {
        change(Values(&entry[SINGLE_VALUE..=SINGLE_VALUE], 0));
    } else {
        two_copy::update(
            &entry[RECORD..],
            shape.width,
            #[inline(always)]
            |words, copy| change(Values(words, copy)),
        );
    }
}

/// Tells the hot path, in two loads, that nothing has reset, removed or switched its series or kind.
#[derive(Clone, Copy)]
pub struct Watch<'a> {
    kind: &'a [Word; 2],
    series: &'a [Word; 2],
    generations: u64,
    extremes: u64,
}

impl<'a> Watch<'a> {
    pub(crate) fn new(kind: &Seen<'a>, series: &Seen<'a>) -> Option<Self> {
        Some(Self {
            kind: kind.row.0.first_chunk()?,
            series: series.row.0.first_chunk()?,
            generations: kind.generation.0.wrapping_add(series.generation.0),
            extremes: kind.extremes.wrapping_add(series.extremes),
        })
    }

    /// No change to one word can cancel one to the other, so their sum changes when either does.
    #[inline(always)]
    pub fn is_current(&self, shape: Shape) -> bool {
        let sum = |word: usize| self.kind[word].get().wrapping_add(self.series[word].get());
        sum(GENERATION) == self.generations
            && (!shape.has_extremes || sum(EXTREMES) == self.extremes)
    }
}

/// Which series some values are of, and which resets they come after.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamps {
    pub series: u64,
    pub counts: u64,
    pub extremes: u64,
}

impl Stamps {
    /// What values written now are stamped with.
    pub fn now(kind: &Seen, series: &Seen) -> Self {
        Self {
            series: series.member.0,
            counts: kind.generation.version() + series.generation.version(),
            extremes: kind.extremes_resets() + series.extremes_resets(),
        }
    }

    /// What still counts of values with these stamps; nothing if they are of another series.
    #[inline(always)]
    pub fn valid_at(self, now: Self) -> Option<Valid> {
        let counts = self.counts == now.counts;
        let extremes = counts && self.extremes == now.extremes;
        (self.series == now.series).then_some(Valid { counts, extremes })
    }
}

/// Brings an entry up to `now`, emptying the fields that no longer count.
pub(crate) fn restart(
    writer: Writer,
    entry: &[Word],
    shape: Shape,
    fields: &[Merge],
    now: Stamps,
) -> Result<()> {
    let extremes = if shape.is_single() { now.extremes } else { entry[EXTREMES_STAMP].get() };
    let stamps = Stamps { series: entry[SERIES].get(), counts: entry[STAMP].get(), extremes };
    if stamps == now {
        return Ok(());
    }
    // ORDERING(entry-emptied): a reader that sees a zero below also sees the reset or removal
    // behind it, and so does not take the entry for one whose count fell.
    fence(Release);
    let valid = stamps.valid_at(now);
    let copies = if shape.is_single() { &entry[SINGLE_VALUE..] } else { &entry[RECORD + 1..] };
    for mut rest in copies.chunks_exact(shape.width) {
        for merge in fields {
            let field = rest.split_off(..merge.entry_width()).unwrap_or_default();
            match merge.paged() {
                _ if valid.is_some_and(|valid| merge.survives(valid)) => {}
                // The pages stay, for the values to come.
                Some(schema) => {
                    clear(&field[..LINK]);
                    for page in pages::items(schema).each(*writer, field[LINK].get()) {
                        clear(writer.writable(page?.1));
                    }
                }
                None => clear(field),
            }
        }
    }
    // ORDERING(entry-stamped): a reader that sees a new stamp does not see the old values.
    fence(Release);
    entry[SERIES].set(now.series);
    entry[STAMP].set(now.counts);
    if !shape.is_single() {
        entry[EXTREMES_STAMP].set(now.extremes);
    }
    Ok(())
}

/// The id of the series that `entry` is for.
#[inline(always)]
pub(crate) fn series_id(entry: Words) -> usize {
    MemberId(entry.get(SERIES)).id()
}

/// The stamps of `entry` and word `at` of its values, which may not belong together.
#[inline(always)]
pub(crate) fn peek(entry: Words, shape: Shape, at: usize) -> (Stamps, u64) {
    let stamps = Stamps { series: entry.get(SERIES), counts: entry.get(STAMP), extremes: 0 };
    (stamps, Values::of(entry.0, shape).get(at))
}

/// Copies `entry` to `out`, of `shape.copied_words()` words. `patience` is how many more retries
/// the whole reading may spend. Each try also gives `copy_pages` the values and the number of their
/// copy, and it says how many words it took.
#[inline(always)]
pub(crate) fn copy(
    entry: Words,
    shape: Shape,
    out: &mut [u64],
    patience: &mut usize,
    mut copy_pages: impl FnMut(&mut [u64], usize) -> usize,
) {
    if shape.is_single() {
        return copy_parts(entry.part(0, SINGLE_VALUE), entry.part(SINGLE_VALUE, 1), out);
    }
    let (stamps, record) =
        (entry.part(0, RECORD), entry.part(RECORD, two_copy::words(shape.width)));
    let mut copy = |sequence: u64| {
        copy_parts(stamps, two_copy::stable(record, shape.width, sequence), out);
        shape.width + copy_pages(&mut out[RECORD..], (sequence & 1) as usize)
    };
    // Even with no patience left, a failed try comes first: having seen the sequence move is what
    // makes the committed copy at least as new as any earlier snapshot's.
    for tries in 1..=TRIES {
        let mut words = 0;
        if optimistic::try_read(record, |sequence| words = copy(sequence)).is_some() {
            return;
        }
        *patience = patience.saturating_sub(words);
        if *patience == 0 && tries >= 2 {
            break;
        }
    }
    copy(two_copy::COMMITTED);
    out[SERIES] |= UNSETTLED;
}

#[inline(always)]
fn copy_parts(stamps: Words, values: Words, out: &mut [u64]) {
    let (out_stamps, out_values) = out.split_at_mut(stamps.0.len());
    out_stamps.iter_mut().zip(stamps.values()).for_each(|(out, word)| *out = word);
    // ORDERING(entry-stamped): pairs with `restart`.
    fence(Acquire);
    out_values.iter_mut().zip(values.values()).for_each(|(out, word)| *out = word);
}

/// An entry that a reader has copied.
#[derive(Clone, Copy)]
pub(crate) struct Copied<'c> {
    pub stamps: Stamps,
    pub unsettled: bool,
    pub values: &'c [u64],
}

impl<'c> Copied<'c> {
    #[inline(always)]
    pub fn new(words: &'c [u64], shape: Shape) -> Self {
        let series = words[SERIES];
        // In a lone counter this is the value, and no field asks.
        let extremes = words[EXTREMES_STAMP];
        Self {
            stamps: Stamps { series: series & !UNSETTLED, counts: words[STAMP], extremes },
            unsettled: series & UNSETTLED != 0,
            values: &words[shape.copied_words() - shape.width..],
        }
    }

    #[inline(always)]
    pub fn series_id(&self) -> usize {
        MemberId(self.stamps.series).id()
    }
}
