//! The segment as a whole: how it is set up, and what it has run short of.

use std::time::SystemTime;

use crate::ExitCause;
#[cfg(feature = "files")]
use crate::files::text;

/// Whether a snapshot has its texts: activities, the values of attributes, the texts of series, and
/// kinds' own data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "files", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Texts {
    /// It has.
    #[default]
    Shown,
    /// They are empty, because the segment keeps them from the user who read it.
    Withheld,
    /// They are empty, because [`Snapshot::without_secrets`](crate::Snapshot::without_secrets) has taken them out.
    Removed,
}

/// The system mechanisms that a segment's writers rely on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "files", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum Backend {
    /// Linux's own, with which every guarantee holds in full.
    #[default]
    Linux,
    /// Those of POSIX, for at least one writer: on overlayfs, say, or under gVisor. Totals are just
    /// as exact, but a death cannot be confirmed from another pid namespace.
    Portable,
}

/// A segment's identity, limits and use.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SegmentInfo {
    /// The name or path by which it was opened.
    pub name: String,
    /// Random, and different for every segment, whatever its name.
    #[cfg_attr(feature = "files", serde(with = "text::id"))]
    pub id: u128,
    /// The oldest version of the format that a program must know to write to it.
    pub format_version: u64,
    /// When it was created.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub created_at: SystemTime,
    /// When the snapshot that it was restored from was taken.
    #[cfg_attr(feature = "files", serde(default, with = "text::optional_time"))]
    pub restored_as_of: Option<SystemTime>,
    /// Whether its name has since been removed, or given to another segment.
    pub unlinked: bool,
    /// The size of its file, in bytes.
    pub size: u64,
    /// The size that the file may grow to, in bytes.
    pub max_size: u64,
    /// How many slots are taken, by live processes or by those not yet folded.
    pub slots_used: u32,
    /// How many slots it has.
    pub max_slots: u32,
    /// How many bytes of an activity's text a slot keeps.
    pub activity_bytes: u32,
    /// How many processes are attached and alive.
    pub processes: u32,
    /// Its file's permissions, such as `0o640`. Like the owner and the group, this is `None` for an
    /// unnamed segment, and in a snapshot file that does not record it.
    #[cfg_attr(feature = "files", serde(default))]
    pub mode: Option<u32>,
    /// The id of the user who owns its file.
    #[cfg_attr(feature = "files", serde(default))]
    pub owner: Option<u32>,
    /// The id of its file's group.
    #[cfg_attr(feature = "files", serde(default))]
    pub group: Option<u32>,
    /// What its writers rely on.
    #[cfg_attr(feature = "files", serde(default))]
    pub backend: Backend,
    /// How many processes have gone in another pid namespace, where the portable back end cannot
    /// confirm that. They count as exited, but this namespace will not reclaim their space.
    #[cfg_attr(feature = "files", serde(default))]
    pub unconfirmed_exits: u32,
    /// How many live processes are of a release that is too old for this segment, or for the place
    /// that it is in. They can lose counts.
    #[cfg_attr(feature = "files", serde(default))]
    pub outdated_processes: u32,
    /// What its workers have been told not to record.
    #[cfg_attr(feature = "files", serde(default))]
    pub switched_off: SwitchedOff,
    /// Whether it was created so that only its owner and root can read its texts.
    #[cfg_attr(feature = "files", serde(default))]
    pub private_texts: bool,
    /// Whether this snapshot has them.
    #[cfg_attr(feature = "files", serde(default))]
    pub texts: Texts,
}

/// What a segment's workers have been told not to record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SwitchedOff {
    /// The text of activities.
    pub activities: bool,
    /// Waits.
    pub waits: bool,
    /// The kinds with these names, in order.
    pub kinds: Vec<String>,
}

/// How many processes have left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Exits {
    /// Those that said that they were leaving.
    pub orderly: u64,
    /// Those that did not.
    pub unexplained: u64,
    /// Those of them, by cause.
    #[cfg_attr(feature = "files", serde(default))]
    pub(crate) causes: Causes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub(crate) struct Causes {
    exit: u64,
    exception: u64,
    timeout: u64,
    signal: u64,
    oom: u64,
    unknown: u64,
}

impl Exits {
    pub(crate) fn new([orderly, unexplained]: [u64; 2], causes: [u64; 6]) -> Self {
        let [exit, exception, timeout, signal, oom, unknown] = causes;
        Self {
            orderly,
            unexplained,
            causes: Causes { exit, exception, timeout, signal, oom, unknown },
        }
    }

    /// The count for each cause. None ever falls, so a process whose cause is unknown is counted only
    /// when it is folded, and nobody can explain it any more.
    pub fn by_cause(&self) -> impl Iterator<Item = (ExitCause, u64)> + use<> {
        let Causes { exit, exception, timeout, signal, oom, unknown } = self.causes;
        let counts = [exit.saturating_add(self.orderly), exception, timeout, signal, oom, unknown];
        ExitCause::ALL.into_iter().zip(counts)
    }
}

/// How often something could not be recorded as asked, by cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Shortages {
    /// Updates lost, whatever the cause.
    pub dropped_updates: u64,
    /// Times that a thread or task found no free slot.
    pub slots: u64,
    /// Times that the segment needed to grow and could not, or was too full for a new series or name.
    pub memory: u64,
    /// Times that a process could not attach: it could not reopen or lock the file.
    pub attach: u64,
    /// Updates sent to an overflow series because their kind was at its series limit.
    pub series: u64,
    /// Updates sent to an overflow series because their labels were too long or did not fit the kind.
    pub labels: u64,
    /// Values refused: NaN, out of range, or a negative increment.
    pub values: u64,
    /// Waits, attributes and counters of jobs that a slot had no room for, and texts that a writer had
    /// no key for.
    pub slot_details: u64,
}

impl Shortages {
    /// Each count with the name of its field.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        [
            ("dropped_updates", self.dropped_updates),
            ("slots", self.slots),
            ("memory", self.memory),
            ("attach", self.attach),
            ("series", self.series),
            ("labels", self.labels),
            ("values", self.values),
            ("slot_details", self.slot_details),
        ]
        .into_iter()
    }
}
