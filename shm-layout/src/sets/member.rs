//! One member of a set: a kind, a series or a name. It has a *row*, which is found by its id and is
//! reused after it, and a *record*, which holds its key.
//!
//! ```text
//! row     0 generation   bits 30-63: version │ 28-29: state │ 0-27: record address / 8
//!         1 extremes     bits 30-63: born of the member it counts for │ 0-29: resets
//!         2-3 time of the reset that made an even, an odd version
//!         4-5 the same for resets of extremes
//! record  0 born │ 1 created at │ 2 payload │ 3 key bytes, text bytes << 32 │ key │ text
//! ```
//!
//! The row's first word is its *generation*. An insertion, a reset and a removal are each one
//! compare-and-swap that raises the version in that word, and the version never starts again. `born` is the
//! version at which a member was inserted. Together with the id, it tells the member from all that had the
//! row before or have it later.
//!
//! A live kind can be switched off. That is state 3, which format 1 takes for live.
//!
//! A record never changes, but it is freed once its member is removed. So it is read optimistically,
//! with the generation as its guard.

use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::memory::access::{View, Writer};
use crate::memory::header::CHUNK_WORDS;
use crate::memory::optimistic;
use crate::memory::word::{Words, pack, store_all, store_bytes, words_for};
use crate::model::fault::{Fault, Result};
use crate::space::heap::{self, Claim, Use};

pub(crate) const ROW_WORDS: usize = 6;
pub(crate) const GENERATION: usize = 0;
pub(crate) const EXTREMES: usize = 1;
const RESET_AT: usize = 2;
const EXTREMES_RESET_AT: usize = 4;

const BORN: usize = 0;
const CREATED_AT: usize = 1;
const PAYLOAD: usize = 2;
const LENGTHS: usize = 3;
pub(crate) const RECORD_HEADER_WORDS: usize = 4;

const VERSION_SHIFT: u32 = 30;
const STATE_SHIFT: u32 = 28;
const RESETS_MASK: u64 = (1 << VERSION_SHIFT) - 1;
pub(crate) const ID_BITS: u32 = 24;

/// Names one member for good, though its id is reused: `born << 24 | id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemberId(pub(crate) u64);

impl MemberId {
    pub(crate) fn new(id: usize, born: u64) -> Self {
        Self(born << ID_BITS | id as u64)
    }

    /// Its row.
    #[inline]
    pub fn id(self) -> usize {
        (self.0 & ((1 << ID_BITS) - 1)) as usize
    }

    /// Whether it has id 0, which is outside its set's index and limit: a kind's overflow series.
    #[inline]
    pub fn is_reserved(self) -> bool {
        self.id() == 0
    }

    pub(crate) fn born(self) -> u64 {
        self.0 >> ID_BITS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Vacant = 0,
    /// Inserted, but not yet known to be the only one with its key.
    Pending = 1,
    Live = 2,
}

/// The first word of a row. Every change but one raises it as a number. Switching a kind on lowers
/// it, though by less than any change to a live series raises that series' word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generation(pub u64);

impl Generation {
    pub fn version(self) -> u64 {
        self.0 >> VERSION_SHIFT
    }

    pub fn state(self) -> State {
        match self.0 >> STATE_SHIFT & 3 {
            0 => State::Vacant,
            1 => State::Pending,
            _ => State::Live,
        }
    }

    pub fn record(self) -> usize {
        (self.0 & ((1 << STATE_SHIFT) - 1)) as usize * 8
    }

    /// The next version, in `state`, with the record at `record`.
    pub fn next(self, state: State, record: usize) -> Self {
        let version = self.version().wrapping_add(1) << VERSION_SHIFT;
        Self(version | (state as u64) << STATE_SHIFT | (record / 8) as u64)
    }

    /// Whether a live member is switched off.
    pub fn is_off(self) -> bool {
        self.0 >> STATE_SHIFT & 3 == 3
    }

    /// A live generation, switched off or on.
    pub fn switched(self, off: bool) -> Self {
        Self(self.0 & !(1 << STATE_SHIFT) | u64::from(off) << STATE_SHIFT)
    }

    /// A pending generation, made live.
    pub fn confirmed(self) -> Self {
        Self(self.0 + (1 << STATE_SHIFT))
    }
}

/// A member's row as it was at one instant.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    /// Who it is.
    pub member: MemberId,
    pub(crate) row: Words<'a>,
    pub(crate) generation: Generation,
    pub(crate) extremes: u64,
    /// What its set keeps with it.
    pub(crate) payload: u64,
    pub(crate) times: Times,
}

/// When things happened to a member, in nanoseconds since the Unix epoch; 0 for never.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// Its insertion.
    pub created_at: u64,
    /// Its last reset.
    pub reset_at: u64,
    /// The last reset of its extremes alone.
    pub extremes_reset_at: u64,
}

/// What a reset clears. Neither touches gauges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// Counters, histograms, minimums and maximums.
    Counts,
    /// Minimums and maximums.
    Extremes,
}

impl<'a> Seen<'a> {
    pub(crate) fn is_live(&self) -> bool {
        self.generation.state() == State::Live
    }

    /// How often this member's extremes have been reset alone.
    pub(crate) fn extremes_resets(&self) -> u64 {
        extremes_resets(self.extremes, self.member.born())
    }

    /// Resets the member as of time `at`, unless it has changed since it was seen.
    pub(crate) fn try_reset(&self, writer: Writer<'a>, what: Reset, at: u64) -> bool {
        let (word, old, new, time) = match what {
            Reset::Counts => {
                let next = self.generation.next(State::Live, self.generation.record());
                let next = next.switched(self.generation.is_off());
                (GENERATION, self.generation.0, next.0, RESET_AT + parity(next.version()))
            }
            Reset::Extremes => {
                let resets = self.extremes_resets() % (RESETS_MASK - 1) + 1;
                let next = self.member.born() << VERSION_SHIFT | resets;
                (EXTREMES, self.extremes, next, EXTREMES_RESET_AT + parity(resets))
            }
        };
        let row = writer.writable(self.row);
        // Not a plain store: by then the word may hold the time of another reset, or member.
        // ORDERING(reset-time): whoever finds a later reset's time finds the row changed.
        let replaced = row[time].acquire();
        row[GENERATION].get() == self.generation.0
            && row[word].get() == old
            // ORDERING(reset-time): pairs with the load above.
            // No model: the fence of `KindPin::new` comes between a change of the row and this.
            && row[time].cas(replaced, at, Release)
            // ORDERING(member-ready): a reader that sees the reset sees its time.
            && row[word].cas(old, new, Release)
    }

    /// Switches a live member off or on, unless it has changed since it was seen.
    pub(crate) fn try_switch(&self, writer: Writer<'a>, off: bool) -> bool {
        let switched = self.generation.switched(off);
        writer.writable(self.row)[GENERATION].cas(self.generation.0, switched.0, Relaxed)
    }

    /// Removes the member, unless it has changed since it was seen.
    pub(crate) fn try_remove(&self, writer: Writer<'a>) -> bool {
        let vacant = self.generation.next(State::Vacant, 0);
        writer.writable(self.row)[GENERATION].cas(self.generation.0, vacant.0, Relaxed)
    }
}

fn parity(number: u64) -> usize {
    (number & 1) as usize
}

fn extremes_resets(word: u64, born: u64) -> u64 {
    if word >> VERSION_SHIFT == born { word & RESETS_MASK } else { 0 }
}

/// A record's key and text, which may be garbage until [`read`] has returned.
#[derive(Clone, Copy)]
pub(crate) struct Content<'a> {
    key: Words<'a>,
    key_bytes: usize,
    text: Words<'a>,
    text_bytes: usize,
}

impl Content<'_> {
    pub fn key(self) -> Vec<u8> {
        self.key.bytes(self.key_bytes)
    }

    pub fn copy_key(self, to: &mut Vec<u8>) {
        self.key.copy_bytes(self.key_bytes, to);
    }

    pub fn has_key(self, key: &[u8]) -> bool {
        self.key_bytes == key.len() && self.key.values().eq(pack(key))
    }

    pub fn key_passes(self, test: impl FnOnce(Words, usize) -> bool) -> bool {
        test(self.key, self.key_bytes)
    }

    pub fn text(self) -> Option<String> {
        (self.text_bytes > 0).then(|| self.text.text(self.text_bytes))
    }

    pub fn words(self) -> usize {
        RECORD_HEADER_WORDS + words_for(self.key_bytes) + words_for(self.text_bytes)
    }
}

/// The member in `row`, if any, and what `take` made of its record.
pub(crate) fn read<'a, T>(
    view: View<'a>,
    id: usize,
    row: Words<'a>,
    mut take: impl FnMut(Content<'a>) -> T,
) -> Result<Option<(Seen<'a>, T)>> {
    optimistic::read(row.part(GENERATION, 1), |generation| {
        if Generation(generation).state() == State::Vacant {
            return Ok(None);
        }
        let (seen, content) = read_record(view, id, row, Generation(generation))?;
        Ok(Some((seen, take(content))))
    })?
}

/// For looking at the key of each member of a set, and at no more than that.
pub(crate) struct Keys<'a> {
    view: View<'a>,
    /// The chunk of the last record, and its address. The next record is mostly there too.
    chunk: (Words<'a>, usize),
}

impl<'a> Keys<'a> {
    pub fn new(view: View<'a>) -> Self {
        Self { view, chunk: (Words(&[]), 0) }
    }

    /// Whether `row` has a member, and `test` accepts its key, given as words and a length in bytes.
    /// Other words may follow the key's.
    #[inline(always)]
    pub fn pass(&mut self, row: Words, test: impl Fn(Words, usize) -> bool) -> Result<bool> {
        optimistic::read(
            row.part(GENERATION, 1),
            #[inline(always)]
            |generation| {
                let generation = Generation(generation);
                if generation.state() == State::Vacant {
                    return Ok(false);
                }
                if generation.record().wrapping_sub(self.chunk.1) >= self.chunk.0.0.len() {
                    self.move_to(generation.record())?;
                }
                let record = &self.chunk.0.0[generation.record() - self.chunk.1..];
                let (header, key) = record
                    .split_first_chunk::<RECORD_HEADER_WORDS>()
                    .ok_or(Fault::Damaged("a record lies across two chunks"))?;
                Ok(test(Words(key), header[LENGTHS].get() as u16 as usize))
            },
        )?
    }

    #[cold]
    fn move_to(&mut self, address: usize) -> Result<()> {
        let within = address.saturating_sub(self.view.geometry().heap) % CHUNK_WORDS;
        self.chunk = (self.view.span(address - within, CHUNK_WORDS)?, address - within);
        Ok(())
    }
}

fn read_record<'a>(
    view: View<'a>,
    id: usize,
    row: Words<'a>,
    generation: Generation,
) -> Result<(Seen<'a>, Content<'a>)> {
    let header = view.span(generation.record(), RECORD_HEADER_WORDS)?;
    let (born, lengths) = (header.get(BORN), header.get(LENGTHS));
    let (key_bytes, text_bytes) = (lengths as u16 as usize, (lengths >> 32) as u16 as usize);
    let (key_words, text_words) = (words_for(key_bytes), words_for(text_bytes));
    let body = view.span(generation.record() + RECORD_HEADER_WORDS, key_words + text_words)?;
    let (key, text) = (body.part(0, key_words), body.part(key_words, text_words));

    // ORDERING(member-ready): pairs with `try_reset`.
    let extremes = row.acquire(EXTREMES);
    let resets = extremes_resets(extremes, born);
    let time = |happened: bool, index: usize| if happened { row.get(index) } else { 0 };
    let times = Times {
        created_at: header.get(CREATED_AT),
        reset_at: time(generation.version() != born, RESET_AT + parity(generation.version())),
        extremes_reset_at: time(resets != 0, EXTREMES_RESET_AT + parity(resets)),
    };
    let (member, payload) = (MemberId::new(id, born), header.get(PAYLOAD));
    let seen = Seen { member, row, generation, extremes, payload, times };
    Ok((seen, Content { key, key_bytes, text, text_bytes }))
}

/// What a new member is made of. Key and text are each shorter than 64 KiB.
#[derive(Clone, Copy)]
pub(crate) struct Draft<'k> {
    pub key: &'k [u8],
    pub text: &'k str,
    pub payload: u64,
    pub created_at: u64,
}

impl Draft<'_> {
    /// Writes the record, which no row holds yet.
    pub fn write(self, writer: Writer) -> Result<Claim> {
        let text_at = RECORD_HEADER_WORDS + words_for(self.key.len());
        let record = heap::claim(writer, text_at + words_for(self.text.len()), Use::Member)?;
        let lengths = self.key.len() as u64 | (self.text.len() as u64) << 32;
        store_all(&record.words[CREATED_AT..], [self.created_at, self.payload, lengths]);
        store_bytes(&record.words[RECORD_HEADER_WORDS..], self.key);
        store_bytes(&record.words[text_at..], self.text.as_bytes());
        Ok(record)
    }
}

/// Puts `record` into `row` if that is vacant.
pub(crate) fn try_place<'a>(
    writer: Writer<'a>,
    id: usize,
    row: Words<'a>,
    record: &Claim,
    state: State,
) -> Option<MemberId> {
    let vacant = Some(Generation(row.get(GENERATION))).filter(|g| g.state() == State::Vacant)?;
    let placed = vacant.next(state, record.address());
    record.words[BORN].set(placed.version());
    // ORDERING(member-ready): whoever finds the record finds it whole.
    // No model: a pending member is met through `cell-ready`, a live one by a later step.
    let won = writer.writable(row)[GENERATION].cas(vacant.0, placed.0, Release);
    won.then(|| MemberId::new(id, placed.version()))
}
