//! The header, and where each fixed region lies.
//!
//! ```text
//! ┌ header      512 words: the constants below
//! ├ pins        who is working inside which kind without a block there
//! ├ fold log    which process each recent fold took
//! ├ slot table  one owner for each slot, then one body address for each
//! ├ chunk table one word for each chunk that the heap may ever have
//! ├ departures  two rings
//! └ heap        chunks of 64 KiB, added as the file grows
//! ```

use std::hash::Hasher;
use std::sync::atomic::Ordering::Relaxed;

use siphasher::sip::SipHasher13;

use crate::memory::word::{Word, Words, store_all};
use crate::model::secrecy::{Key, Secrecy};

/// The format that a segment with plain texts starts in. It moves on only when it needs to: see `upgrade`.
pub const FIRST_FORMAT: u64 = 1;
/// The newest format that this code understands.
pub const KNOWN_FORMAT: u64 = 4;
/// The format whose programs seal and open texts. Older ones would store secrets as they are, and
/// save sealed texts to a checkpoint in place of the real ones.
const SEALED_TEXTS: u64 = 3;
/// The first word of every segment.
pub const MAGIC_VALUE: u64 = u64::from_le_bytes(*b"shmstat\0");

/// The most slots that a segment can have.
pub const MAX_SLOTS: u32 = 65_536;
/// The most bytes of activity text that a slot can keep.
pub const MAX_ACTIVITY_BYTES: u32 = 16_384;
/// The largest size limit: addresses have 28 bits, in units of 64 bytes.
pub const MAX_SIZE: u64 = 16 << 30;

/// The length of the header in words.
pub const WORDS: usize = 512;

// The sizes of the other regions. Under loom they are small, so that a model reaches their ends.
pub(crate) const PIN_WORDS: usize = if cfg!(loom) { 4 } else { 512 };
pub(crate) const FOLD_LOG_WORDS: usize = if cfg!(loom) { 4 } else { 4096 };
pub(crate) const DEPARTURE_CELLS: usize = if cfg!(loom) { 2 } else { 65 };
pub(crate) const DEPARTURE_CELL_WORDS: usize = if cfg!(loom) { 16 } else { 240 };
const DEPARTURE_WORDS: usize = 2 * DEPARTURE_CELLS * DEPARTURE_CELL_WORDS;
pub(crate) const CHUNK_HEADER_WORDS: usize = if cfg!(loom) { 16 } else { 512 };
pub(crate) const CHUNK_WORDS: usize = if cfg!(loom) { 272 } else { 8192 };

// Written before the file has a name. Only the two lowest versions change, and the checksum with them.
const MAGIC: usize = 0;
const VERSION: usize = 1;
const LOWEST_READER: usize = 2;
const LOWEST_WRITER: usize = 3;
const CONSTANTS: usize = 4;
pub(crate) const KEY_FINGERPRINT: usize = 16;
const CHECKSUM: usize = 31;

// Changed by writers.
pub(crate) const LAST_ATTACH_ID: usize = 32;
pub(crate) const FOLD_LOCK: usize = 33;
pub(crate) const FOLD_STATE: usize = 34;
pub(crate) const PROBE_CURSOR: usize = 35;
pub(crate) const SLOTS_HIGH: usize = 36;
pub(crate) const SWEEPS: usize = 37;
pub(crate) const LOOSE_WORDS: usize = 38;
pub(crate) const RESTORED_AS_OF: usize = 39;
pub(crate) const CHUNKS: usize = 40;
pub(crate) const ROOM: usize = 41;
pub(crate) const ADMISSIONS: usize = 42;
pub(crate) const SIGNS: usize = 43;
pub(crate) const STAND_INS: usize = 44;
pub(crate) const SLOT_SEARCH: usize = 45;
pub(crate) const CLASS_CURSORS: usize = 48;
pub(crate) const SHORTAGES: usize = 64;
pub(crate) const EXITS: usize = 80;
pub(crate) const CATALOG: usize = 96;
pub(crate) const NAMES: usize = 112;
pub(crate) const SAMPLER_LEASE: usize = 128;
pub(crate) const HISTORY: usize = 129;
// In a cache line of their own, since every wait loads one.
pub(crate) const SWITCHES: usize = 144;
pub(crate) const EXIT_CAUSES: usize = 152;
pub(crate) const PAUSED_BY: usize = 160;
pub(crate) const PAUSED_AT: usize = 161;
pub(crate) const PAUSED_ROUNDS: usize = 162;

/// Why the first words of a file are not the header of a segment that this code can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// It is some other file.
    Foreign,
    /// It needs code that knows at least this format version.
    TooNew(u64),
    /// Its constants are not as they were written.
    Damaged,
}

/// What never changes in a segment: its identity, its limits and the address of each region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The format version of its creator.
    pub version: u64,
    /// Random; also the key of the segment's hashes.
    pub id: u128,
    /// Nanoseconds since the Unix epoch.
    pub created_at: u64,
    /// How many slots there are.
    pub slots: usize,
    /// How many bytes of activity text a slot keeps.
    pub activity_bytes: usize,
    /// How texts are kept. The header has only a fingerprint of the key.
    pub secrecy: Secrecy,
    pub(crate) max_chunks: usize,
    pub(crate) pins: usize,
    pub(crate) fold_log: usize,
    pub(crate) slot_table: usize,
    pub(crate) chunk_table: usize,
    pub(crate) departures: usize,
    pub(crate) heap: usize,
}

impl Geometry {
    /// Lays out a segment of at most `max_size` bytes. The arguments are within the limits above.
    pub fn new(id: u128, created_at: u64, max_size: u64, slots: u32, activity_bytes: u32) -> Self {
        let max_words = (max_size / 8) as usize;
        let mut end = WORDS;
        let mut region = |words: usize| {
            let start = end;
            end = (start + words).next_multiple_of(8);
            start
        };
        let pins = region(PIN_WORDS);
        let fold_log = region(FOLD_LOG_WORDS);
        let slot_table = region(2 * slots as usize);
        let chunk_table = region(max_words / CHUNK_WORDS);
        let departures = region(DEPARTURE_WORDS);
        let heap = end.next_multiple_of(CHUNK_HEADER_WORDS);
        Self {
            version: FIRST_FORMAT,
            id,
            created_at,
            slots: slots as usize,
            activity_bytes: activity_bytes as usize,
            secrecy: Secrecy::Plain,
            max_chunks: max_words.saturating_sub(heap) / CHUNK_WORDS,
            pins,
            fold_log,
            slot_table,
            chunk_table,
            departures,
            heap,
        }
    }

    /// The same, with texts that are sealed with `key`.
    #[must_use]
    pub fn sealed(self, key: Key) -> Self {
        Self { version: SEALED_TEXTS, secrecy: Secrecy::Keyed(key), ..self }
    }

    /// The length in words of the segment when its heap has `chunks` chunks.
    pub fn words_with(&self, chunks: usize) -> usize {
        self.heap + chunks.min(self.max_chunks) * CHUNK_WORDS
    }

    /// How many whole chunks lie in the first `words` words.
    pub fn chunks_within(&self, words: usize) -> usize {
        (words.saturating_sub(self.heap) / CHUNK_WORDS).min(self.max_chunks)
    }

    /// How many chunks the heap may grow to.
    pub fn max_chunks(&self) -> usize {
        self.max_chunks
    }

    /// The length in words that the segment may grow to.
    pub fn max_words(&self) -> usize {
        self.words_with(self.max_chunks)
    }

    /// The length in words that writers have published. The file is at least this long.
    pub fn published_words(&self, header: Words) -> usize {
        self.words_with(header.get(CHUNKS) as usize)
    }

    /// Turns zeroed memory into an empty segment.
    pub fn write(&self, header: &[Word]) {
        let lowest = if self.secrecy.is_plain() { FIRST_FORMAT } else { SEALED_TEXTS };
        let start = [MAGIC_VALUE, self.version, lowest, lowest];
        let identity = [self.id as u64, (self.id >> 64) as u64, self.created_at];
        let sizes = [self.slots, self.activity_bytes, self.max_chunks];
        let regions = self.regions().map(|(start, _)| start);
        let rest = sizes.into_iter().chain(regions).chain([self.heap]);
        let constants = start.into_iter().chain(identity).chain(rest.map(|n| n as u64));
        store_all(header, constants.chain(self.secrecy.fingerprint()));
        write_checksum(header);
    }

    /// Reads the [`WORDS`] words at the start of a file.
    pub fn read(header: &[u64; WORDS], to_write: bool) -> Result<Self, Refusal> {
        if header[MAGIC] != MAGIC_VALUE {
            return Err(Refusal::Foreign);
        }
        let needed = header[LOWEST_READER].max(if to_write { header[LOWEST_WRITER] } else { 0 });
        if needed > KNOWN_FORMAT {
            return Err(Refusal::TooNew(needed));
        }
        let constant = |index: usize| header[CONSTANTS + index];
        let size = |index: usize| constant(index).min(MAX_SIZE) as usize;
        let geometry = Self {
            version: header[VERSION],
            id: u128::from(constant(0)) | u128::from(constant(1)) << 64,
            created_at: constant(2),
            slots: size(3),
            activity_bytes: size(4),
            secrecy: Secrecy::from_fingerprint([0, 1].map(|word| header[KEY_FINGERPRINT + word])),
            max_chunks: size(5),
            pins: size(6),
            fold_log: size(7),
            slot_table: size(8),
            chunk_table: size(9),
            departures: size(10),
            heap: size(11),
        };
        let sound = has_checksum(header) && geometry.is_sound();
        sound.then_some(geometry).ok_or(Refusal::Damaged)
    }

    fn regions(&self) -> [(usize, usize); 5] {
        [
            (self.pins, PIN_WORDS),
            (self.fold_log, FOLD_LOG_WORDS),
            (self.slot_table, 2 * self.slots),
            (self.chunk_table, self.max_chunks),
            (self.departures, DEPARTURE_WORDS),
        ]
    }

    fn is_sound(&self) -> bool {
        let fits = |(start, len): (usize, usize)| start >= WORDS && start + len <= self.heap;
        self.regions().into_iter().all(fits)
            && (1..=MAX_SLOTS as usize).contains(&self.slots)
            && self.activity_bytes <= MAX_ACTIVITY_BYTES as usize
            && self.heap.is_multiple_of(8)
            && self.max_words() as u64 <= MAX_SIZE / 8
    }

    /// A hash that every process computes alike, and that nobody outside can predict.
    pub(crate) fn hash(&self, bytes: &[u8]) -> u64 {
        SipHasher13::new_with_keys(self.id as u64, (self.id >> 64) as u64).hash(bytes)
    }

    /// The same for the bytes of `words`.
    pub(crate) fn hash_words(&self, words: impl Iterator<Item = u64>) -> u64 {
        let mut hasher = SipHasher13::new_with_keys(self.id as u64, (self.id >> 64) as u64);
        words.for_each(|word| hasher.write(&word.to_le_bytes()));
        hasher.finish()
    }
}

/// The oldest format that a program must know to read the segment.
pub fn lowest_reader(header: Words) -> u64 {
    header.get(LOWEST_READER)
}

pub(crate) fn lowest_writer(header: Words) -> u64 {
    header.get(LOWEST_WRITER)
}

/// Makes programs older than `format` refuse to open the segment for writing.
pub(crate) fn raise_lowest_writer(header: &[Word], format: u64) {
    if format > FIRST_FORMAT {
        header[LOWEST_WRITER].raise(format, Relaxed);
        // Format 1 has no other reason to accept the change, and may go on reading.
        write_checksum(header);
    }
}

fn write_checksum(header: &[Word]) {
    let written: Vec<u64> = Words::from(header).values().take(CHECKSUM).collect();
    header[CHECKSUM].set(checksum(&written));
}

/// The lowest versions rise before the checksum follows, so it may be that of earlier ones.
fn has_checksum(header: &[u64; WORDS]) -> bool {
    let earlier = |word: usize| (FIRST_FORMAT..=header[word].min(u8::MAX.into())).rev();
    let mut words = header[..CHECKSUM].to_vec();
    earlier(LOWEST_READER).any(|reader| {
        earlier(LOWEST_WRITER).any(|writer| {
            (words[LOWEST_READER], words[LOWEST_WRITER]) = (reader, writer);
            checksum(&words) == header[CHECKSUM]
        })
    })
}

fn checksum(words: &[u64]) -> u64 {
    let mut hasher = SipHasher13::new();
    words.iter().for_each(|word| hasher.write(&word.to_le_bytes()));
    hasher.finish()
}
