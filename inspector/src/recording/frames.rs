//! What the rows of a recording hold. Stored files depend on the order of these fields.
//!
//! A frame is in postcard's encoding. What is long and comes again and again is a *term*: a row of JSON,
//! which frames name by its id.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::Read;

use anyhow::Result;
use flate2::Compression;
use flate2::read::{ZlibDecoder, ZlibEncoder};
use serde::{Deserialize, Serialize};
use shmstat_reader::{Departure, ProfileRow, SlotSnapshot, TaskPhase};

use super::values::{Stored, add};

/// Far more than 65,536 requests in flight take.
const MAX_DEPARTURE_BYTES: u64 = 256 << 20;
/// A coarse sample keeps the usage of this many processes, the largest first.
const MOST_COARSE_PROCESSES: usize = 256;

pub type TermId = i64;

/// A term: what a slot was doing.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Doing {
    role: String,
    state: String,
    pub idle: bool,
    task: Option<TaskPhase>,
    route: Option<String>,
    waits: Vec<String>,
}

impl Doing {
    pub fn of(slot: &SlotSnapshot) -> Self {
        Self {
            role: slot.role.clone(),
            state: slot.state.as_ref().map(|state| state.name.clone()).unwrap_or_default(),
            idle: slot.is_idle(),
            task: slot.task.map(|task| task.phase),
            route: slot.route.clone(),
            waits: slot.waits.clone(),
        }
    }

    pub fn into_row(self) -> ProfileRow {
        let mut row = ProfileRow::default();
        (row.role, row.state, row.idle) = (self.role, self.state, self.idle);
        (row.task, row.route, row.waits) = (self.task, self.route, self.waits);
        row
    }
}

/// A term: one series of one definition.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Series {
    /// A term that is a kind without series, as snapshot files spell it.
    pub kind: TermId,
    pub labels: Vec<String>,
    pub overflow: bool,
    pub text: Option<String>,
}

/// Frames that can be joined into a coarser one.
pub trait Frame: Default + Serialize + for<'a> Deserialize<'a> {
    const TABLE: &str;

    fn append(&mut self, later: Self);
}

/// What the slots were doing: at one moment of a second, or at those of a minute together.
#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    /// How many moments. Each stands for a second. With none, it only has the last exits of a segment.
    pub ticks: u32,
    /// The busy slots with the oldest activities.
    pub slots: Vec<Slot>,
    /// How often each [`Doing`] was seen in the other slots.
    pub rest: BTreeMap<TermId, u64>,
    /// Now and then, the usage of each process.
    pub usage: BTreeMap<TermId, Used>,
    /// How many exits were counted, by the position of their cause.
    pub exits: BTreeMap<u8, u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Slot {
    pub process: TermId,
    pub index: u32,
    pub doing: TermId,
    /// The age of its activity in milliseconds, plus one; 0 if it has none.
    pub age: u64,
    /// The start of that activity, and whether there was more, if there was room.
    pub activity: Option<(String, bool)>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Used {
    pub resident_kib: u64,
    pub cpu_millis: u64,
}

impl Sample {
    /// Each [`Doing`] that was seen, and how often. One may come more than once.
    pub fn counts(&self) -> impl Iterator<Item = (TermId, u64)> {
        let listed = self.slots.iter().map(|slot| (slot.doing, 1));
        listed.chain(self.rest.iter().map(|(&doing, &count)| (doing, count)))
    }
}

impl Frame for Sample {
    const TABLE: &str = "samples";

    fn append(&mut self, later: Self) {
        self.ticks = self.ticks.saturating_add(later.ticks);
        later.counts().for_each(|(doing, count)| add(self.rest.entry(doing).or_default(), count));
        later
            .exits
            .iter()
            .for_each(|(&cause, &count)| add(self.exits.entry(cause).or_default(), count));
        if !later.usage.is_empty() {
            let mut usage = Vec::from_iter(later.usage);
            usage.sort_by_key(|(_, used)| std::cmp::Reverse(used.resident_kib));
            self.usage = usage.into_iter().take(MOST_COARSE_PROCESSES).collect();
        }
    }
}

/// For each [`Series`] that has changed, a value for each field. In the table `totals`, it is the
/// change from nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Changes(pub BTreeMap<TermId, Vec<Stored>>);

impl Frame for Changes {
    const TABLE: &str = "changes";

    fn append(&mut self, later: Self) {
        for (series, values) in later.0 {
            match self.0.entry(series) {
                Entry::Vacant(new) => drop(new.insert(values)),
                Entry::Occupied(known) => {
                    known
                        .into_mut()
                        .iter_mut()
                        .zip(values)
                        .for_each(|(sum, more)| sum.append(more));
                }
            }
        }
    }
}

/// As snapshot files spell it, compressed.
pub fn encode_departure(departure: &Departure) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    ZlibEncoder::new(&*serde_json::to_vec(departure)?, Compression::default())
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn decode_departure(bytes: &[u8]) -> Result<Departure> {
    let mut json = Vec::new();
    ZlibDecoder::new(bytes).take(MAX_DEPARTURE_BYTES).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
