//! Damages the specimen as some bytes dictate, and reads it in every way. The fuzzer uses this file too.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use shmstat::reader::prometheus::{Format, Page};
use shmstat::reader::{Error, SamplerOptions, SnapshotOptions};
use shmstat::{Reader, Snapshot};

use crate::specimen;

/// Each harm takes this many bytes of a plan: its sort, its place (3), and its amount (8).
pub const HARM_BYTES: usize = 12;
/// These words have a checksum, so damage to them ends every reading at once.
const CONSTANTS: usize = 32;

/// A segment to damage.
pub struct Victim {
    words: Vec<u64>,
    /// The words that are in use, and their neighbours. Most of a segment is zeros that nobody reads.
    targets: Vec<usize>,
}

impl Victim {
    pub fn new(bytes: &[u8]) -> Self {
        let words =
            Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
        let used = (CONSTANTS..words.len() - 1).filter(|&at| words[at] != 0);
        let targets = BTreeSet::from_iter(used.flat_map(|at| [at - 1, at, at + 1]));
        Self { words, targets: targets.into_iter().collect() }
    }
}

pub static SPECIMEN: LazyLock<Victim> = LazyLock::new(|| Victim::new(&specimen::BYTES));

pub fn damaged(Victim { words: whole, targets }: &Victim, plan: &[u8]) -> Vec<u8> {
    let (mut words, mut length) = (whole.clone(), whole.len() * 8);
    for &[sort, a, b, c, ref amount @ ..] in plan.as_chunks::<HARM_BYTES>().0 {
        let target = |choice: u64| targets[choice as usize % targets.len()];
        let (at, amount) =
            (target(u32::from_le_bytes([a, b, c, 0]).into()), u64::from_le_bytes(*amount));
        let run = 1 + (amount >> 56) as usize;
        let run = run.min(words.len() - at).min(words.len() - target(amount));
        match sort {
            0..32 => words[at] = amount,
            32..64 => words[at] = amount >> (amount % 64),
            64..96 => words[at] ^= 1 << (amount % 64),
            96..128 => words[at] = words[at].wrapping_add_signed(i64::from(amount as i8)),
            128..160 => {
                words[at] = [0, u64::MAX, u64::MAX / 2, u32::MAX.into()][amount as usize % 4]
            }
            // These make links that lead to real records, and so loops.
            160..208 => words[at] = whole[target(amount)],
            208..224 => words[at] = target(amount) as u64 / 8 * 8,
            224..240 => words.copy_within(target(amount)..target(amount) + run, at),
            240..254 => words[at..at + run].fill(0),
            254 => words[at % CONSTANTS] ^= amount,
            255 => length = amount as usize % (whole.len() * 8),
        }
    }
    let mut bytes = Vec::with_capacity(whole.len() * 8);
    words.iter().for_each(|word| bytes.extend_from_slice(&word.to_le_bytes()));
    bytes.truncate(length);
    bytes
}

/// Makes every call of a reader, and returns their errors.
pub fn read_in_every_way(path: &Path) -> Vec<Error> {
    let reader = match Reader::open(path) {
        Ok(reader) => reader,
        Err(error) => return vec![error],
    };
    let mut sampler = reader.sampler(&SamplerOptions::new().processes(true).activities(true));
    let results = [
        reader.check().map(drop),
        reader.snapshot().map(drop),
        reader.snapshot_with(&SnapshotOptions::new().shares(true)).map(put_to_use),
        reader.series("http", &["/"]).map(drop),
        reader.series_with_shares("many", &["59"]).map(drop),
        reader
            .snapshot_with(&SnapshotOptions::new().labels(&[("route", "/")]).shares(true))
            .map(drop),
        (1..8).try_for_each(|id| reader.process(id, &SnapshotOptions::new()).map(drop)),
        reader.snapshot_with(&SnapshotOptions::new().labels(&[("id", "1")])).map(drop),
        reader.attach_ids(1).map(drop),
        reader.history().map(drop),
        reader.usage().map(drop),
        sampler.tick(),
        sampler.moment(2).map(drop),
    ];
    results.into_iter().filter_map(Result::err).collect()
}

fn put_to_use(snapshot: Snapshot) {
    for format in [Format::Text, Format::OpenMetrics] {
        Page::of(&snapshot).encode(format);
    }
    let _ = (snapshot.since(&snapshot), snapshot.profile());
    let mut json = Vec::new();
    if snapshot.write_json(&mut json).is_ok() {
        let _ = Snapshot::read_json(&json[..]);
    }
}
