//! What a reader saw: plain, owned data.

mod kinds;
mod segment;
mod slots;

use std::fmt;
use std::time::{Duration, SystemTime};

pub use self::kinds::*;
pub use self::segment::*;
pub use self::slots::*;
use crate::data;

/// An owned, immutable copy of what a reader saw.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// When it was taken, on the wall clock. Use [`Snapshot::age`], since that clock can step back.
    pub taken_at: SystemTime,
    /// The segment's identity, limits and use.
    pub segment: SegmentInfo,
    /// The slots of live processes, oldest process first.
    pub slots: Vec<SlotSnapshot>,
    /// The processes that left most recently, newest first: at least 64 of each sort of exit.
    pub departures: Vec<Departure>,
    /// How many processes have left since the segment was created.
    pub exits: Exits,
    /// What could not be recorded.
    pub shortages: Shortages,
    /// The kinds, by name.
    pub kinds: Vec<KindSnapshot>,
    /// The kinds that were asked for but are left out, because their definitions cannot be read.
    pub skipped: Vec<SkippedKind>,
}

impl Snapshot {
    /// The kind called `name`.
    pub fn kind(&self, name: &str) -> Option<&KindSnapshot> {
        self.kinds.iter().find(|kind| kind.definition.name == name)
    }

    /// How long before this snapshot `time` was.
    pub fn age(&self, time: SystemTime) -> Duration {
        self.taken_at.duration_since(time).unwrap_or_default()
    }

    /// The same without the texts that can hold secrets. Activities and the values of attributes
    /// are empty, in departures too, and there are no stacks. Series have no text and no exemplars, and kinds' own data is gone. Label values,
    /// and the names of attributes, jobs and phases, stay.
    #[must_use]
    pub fn without_secrets(mut self) -> Self {
        let departed = self.departures.iter_mut().flat_map(|departure| {
            departure.stack = None;
            departure.requests.iter_mut().chain([&mut departure.slot])
        });
        for slot in self.slots.iter_mut().chain(departed) {
            slot.stack = None;
            slot.attributes.iter_mut().for_each(|(_, value)| value.clear());
            if let Some(activity) = &mut slot.activity {
                (activity.text, activity.truncated) = (String::new(), false);
            }
        }
        self.kinds.retain(|kind| kind.definition.name != data::KIND);
        let series = self.kinds.iter_mut().flat_map(|kind| &mut kind.series);
        series.for_each(|series| (series.text, series.exemplars) = (None, Vec::new()));
        self.segment.texts = Texts::Removed;
        self
    }
}

/// One live process: what it is doing, and what it has counted. See [`Reader::process`](crate::Reader::process).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProcessSnapshot {
    /// When it was taken, on the wall clock.
    pub taken_at: SystemTime,
    /// Who it is.
    pub process: Process,
    /// Its slots.
    pub slots: Vec<SlotSnapshot>,
    /// The kinds and series that it has used, as if there had never been another process. So a
    /// series' `total` is all that the process has counted, and its one share is the part of that
    /// since the process's view was restarted.
    pub kinds: Vec<KindSnapshot>,
    /// The kinds that were asked for but are left out, because their definitions cannot be read.
    pub skipped: Vec<SkippedKind>,
}

impl ProcessSnapshot {
    /// The kind called `name`, if the process has used it.
    pub fn kind(&self, name: &str) -> Option<&KindSnapshot> {
        self.kinds.iter().find(|kind| kind.definition.name == name)
    }
}

/// A kind that a snapshot leaves out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SkippedKind {
    /// Its name.
    pub name: String,
    /// Whether a later release of shmstat defined it. If not, its definition is damaged.
    pub too_new: bool,
}

/// Says which kind, why, and what to do about it.
impl fmt::Display for SkippedKind {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let cause = match self.too_new {
            true => "a later release defined it; upgrade shmstat",
            false => "its definition is damaged; remove it with `shmstat remove`",
        };
        write!(formatter, "kind {:?} cannot be read: {cause}", self.name)
    }
}
