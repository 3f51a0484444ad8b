//! What a reader saw: plain, owned data.

use std::fmt;
use std::time::{Duration, SystemTime};

use shmstat_layout::model::definition::{has_pairs, sorted_pairs};
use shmstat_layout::model::vocabulary::{CPU_CLASS, class_of};
use shmstat_layout::state::polling::Phase;

#[cfg(feature = "files")]
use crate::files::text;
use crate::{Definition, Value, data};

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
    /// are empty, in departures too. Series have no text and no exemplars, and kinds' own data is gone. Label values,
    /// and the names of attributes, jobs and phases, stay.
    #[must_use]
    pub fn without_secrets(mut self) -> Self {
        let departed = self.departures.iter_mut().map(|departure| &mut departure.slot);
        for slot in self.slots.iter_mut().chain(departed) {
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
    /// They are empty, because [`Snapshot::without_secrets`] has taken them out.
    Removed,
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

/// A process, as it described itself when it attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Process {
    /// Its identity in this segment. Never reused.
    pub attach_id: u64,
    /// Its pid, in its own pid namespace.
    pub pid: u32,
    /// The inode number of that namespace; 0 if unknown.
    pub pid_namespace: u64,
    /// When it attached.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub started_at: SystemTime,
}

/// One thread's or task's row.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct SlotSnapshot {
    /// The slot's position in the slot table. A process that found every slot taken is listed all the
    /// same, with the table's length here and with nothing but its role.
    pub index: u32,
    /// The process that owns it.
    pub process: Process,
    /// The thread that owns it; `None` for a task's slot, or once the thread has ended.
    pub thread_id: Option<u32>,
    /// When the thread or task took it.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub started_at: SystemTime,
    /// The owner's role; empty if it has none.
    pub role: String,
    /// The state that the owner last set.
    pub state: Option<StateSnapshot>,
    /// What the owner is doing, or did last.
    pub activity: Option<ActivitySnapshot>,
    /// What it is waiting for, as `class:event`, outermost first.
    pub waits: Vec<String>,
    /// The wait that it entered last, even if it has left it.
    pub last_wait: Option<String>,
    /// Names and values, such as `client` and an address.
    pub attributes: Vec<(String, String)>,
    /// The long job that it is working through.
    pub progress: Option<ProgressSnapshot>,
    /// Where a task stands with its executor, if its future is in this slot.
    #[cfg_attr(feature = "files", serde(default))]
    pub task: Option<TaskSnapshot>,
    /// For a thread that is polling such a task, the `index` of that task's slot.
    #[cfg_attr(feature = "files", serde(default))]
    pub polling: Option<u32>,
    /// Whether the owner changed something so fast that it could not be read, and is left out.
    #[cfg_attr(feature = "files", serde(default))]
    pub unsettled: bool,
}

impl SlotSnapshot {
    /// The activity, unless it has ended.
    pub fn current_activity(&self) -> Option<&ActivitySnapshot> {
        self.activity.as_ref().filter(|activity| !activity.ended)
    }

    /// Whether it is in a wait. A phase of work, such as `cpu:parse`, is none, and a task that has been
    /// woken is past its wait.
    pub fn is_waiting(&self) -> bool {
        self.waits.last().is_some_and(|wait| class_of(wait) != CPU_CLASS)
            && self.task.is_none_or(|task| task.phase != TaskPhase::Woken)
    }

    /// Whether the owner has no work: its state says so or, lacking a state, it has no activity,
    /// wait or progress, and is no task that is running or woken. The work of a thread that is
    /// [polling](Self::polling) counts as its task's.
    pub fn is_idle(&self) -> bool {
        match &self.state {
            Some(state) => state.idle,
            None => {
                self.current_activity().is_none()
                    && self.waits.is_empty()
                    && self.progress.is_none()
                    && self.task.is_none_or(|task| task.phase == TaskPhase::Awaiting)
            }
        }
    }
}

/// Where a task stands with its executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "files", serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum TaskPhase {
    /// A thread is polling it. One that stays so blocks that thread.
    Running,
    /// It could go on, and waits for the executor to poll it.
    Woken,
    /// It waits to be woken.
    Awaiting,
}

impl TaskPhase {
    /// `running`, `woken` or `awaiting`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Woken => "woken",
            Self::Awaiting => "awaiting",
        }
    }

    pub(crate) fn of(phase: Phase) -> Self {
        match phase {
            Phase::Running => Self::Running,
            Phase::Woken => Self::Woken,
            Phase::Awaiting => Self::Awaiting,
        }
    }
}

/// A task's phase. Of several futures in one slot, it is that of the one that comes first in
/// [`TaskPhase`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct TaskSnapshot {
    /// The phase.
    pub phase: TaskPhase,
    /// When it began, or up to a few milliseconds earlier.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub since: SystemTime,
    /// Whether it is running in `TaskSlot::run` and not in a poll, and so holds up no executor.
    pub offloaded: bool,
}

impl TaskSnapshot {
    /// Whether an executor's thread is polling it.
    pub fn is_being_polled(&self) -> bool {
        self.phase == TaskPhase::Running && !self.offloaded
    }
}

/// An application-defined state.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct StateSnapshot {
    /// Its name, such as `active`.
    pub name: String,
    /// Whether it was declared as a state in which there is no work.
    pub idle: bool,
    /// When it began.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub since: SystemTime,
}

/// What a slot's owner is doing, or did last.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ActivitySnapshot {
    /// The text, as the server gave it. It may hold secrets and control characters.
    pub text: String,
    /// Whether the text was longer than a slot keeps.
    pub truncated: bool,
    /// When it began.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub since: SystemTime,
    /// Whether it is over.
    pub ended: bool,
}

/// How far a long job has come.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ProgressSnapshot {
    /// The job's name.
    pub name: String,
    /// Its phase; empty if it has none.
    pub phase: String,
    /// The units of work done.
    pub done: u64,
    /// The units of work in all; 0 if unknown.
    pub total: u64,
    /// Its further counters, by name, in the order in which they were first set.
    #[cfg_attr(feature = "files", serde(default))]
    pub counters: Vec<(String, u64)>,
    /// When the job began.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub since: SystemTime,
}

/// A process that has gone.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Departure {
    /// Its slot as it left it. Of several, the one with the newest unfinished activity.
    pub slot: SlotSnapshot,
    /// Whether it said that it was leaving. If not, it was killed, crashed, or called `_exit` or
    /// `exec`.
    pub orderly: bool,
    /// When it said so; else when a fold noticed that it had gone; `None` until then.
    #[cfg_attr(feature = "files", serde(default, with = "text::optional_time"))]
    pub left_at: Option<SystemTime>,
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

/// One kind and its series.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KindSnapshot {
    /// The newest definition in use. Values are in the order of its fields.
    pub definition: Definition,
    /// How many other definitions the segment still holds, as during a redeploy.
    pub other_definitions: u32,
    /// How many series it may have now.
    pub series_limit: u32,
    /// How many series it has discarded to make room.
    pub evicted: u64,
    /// When it was first registered.
    pub created_at: SystemTime,
    /// When it was last reset as a whole.
    pub reset_at: Option<SystemTime>,
    /// When its minimums and maximums were last reset alone, as a whole.
    pub extremes_reset_at: Option<SystemTime>,
    /// Its series, in no particular order. The overflow series is there only once it has been used.
    pub series: Vec<SeriesSnapshot>,
}

impl KindSnapshot {
    /// The series with these label values. This searches; iterate to visit many.
    ///
    /// Free labels are given as name, value, name, value, and the pairs may come in any order.
    pub fn get(&self, labels: &[impl AsRef<str>]) -> Option<&SeriesSnapshot> {
        let wanted = || labels.iter().map(AsRef::as_ref);
        let ordinary = || self.series.iter().filter(|series| !series.overflow);
        ordinary().find(|series| series.labels.iter().map(String::as_str).eq(wanted())).or_else(
            || {
                let wanted = sorted_pairs(labels).filter(|_| self.definition.free_labels)?;
                let alike = ordinary().filter(|series| has_pairs(&series.labels, &wanted));
                alike.min_by_key(|series| &series.labels)
            },
        )
    }

    /// The series that takes the updates for which there was no room, if there were any.
    pub fn overflow(&self) -> Option<&SeriesSnapshot> {
        self.series.iter().find(|series| series.overflow)
    }

    /// The name and value of each label of `series`.
    pub fn labels_of<'a>(
        &'a self,
        series: &'a SeriesSnapshot,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        shmstat_layout::model::definition::label_pairs(&self.definition, &series.labels)
    }
}

/// One set of label values, and the value of each field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SeriesSnapshot {
    /// The label values; none in a fixed kind and in the overflow series.
    pub labels: Vec<String>,
    /// Whether this is the kind's overflow series.
    pub overflow: bool,
    /// The text that was stored with the series, such as a query's.
    pub text: Option<String>,
    /// When it was created. A series that is removed and used again is created again.
    pub created_at: SystemTime,
    /// When it was last reset, alone or with its kind.
    pub reset_at: Option<SystemTime>,
    /// When its minimums and maximums were last reset alone.
    pub extremes_reset_at: Option<SystemTime>,
    /// Whether a writer changed it so fast that part of an update may be missing: now or, for
    /// a share, when its view was restarted.
    pub unsettled: bool,
    /// Each field over all processes, live and exited.
    pub total: Vec<Value>,
    /// Each field over the live processes.
    pub live: Vec<Value>,
    /// Each field over the processes that have gone.
    pub exited: Vec<Value>,
    /// Each live process's part: on request, and always if a gauge is combined as `Each`.
    pub shares: Vec<Share>,
    /// For each counter, and each bucket of a histogram, the last update since a reset that was given an
    /// exemplar. An exponential histogram has one for each power of two. In order of field and value.
    pub exemplars: Vec<Exemplar>,
}

/// One update with labels of its own, such as the id of its trace.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Exemplar {
    /// The position of its field in the definition.
    pub field: usize,
    /// What was added or observed.
    pub value: f64,
    /// When.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub at: SystemTime,
    /// The name and value of each label.
    pub labels: Vec<(String, String)>,
}

/// One live process's part of a series.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// The process.
    pub process: Process,
    /// Its role; empty if it has none.
    pub role: String,
    /// When its view was restarted. The values then count from that time.
    pub restarted_at: Option<SystemTime>,
    /// Each field.
    pub values: Vec<Value>,
}
