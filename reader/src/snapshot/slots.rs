//! Processes, and what their threads and tasks are doing.

use std::time::SystemTime;

use shmstat_layout::model::vocabulary::{CPU_CLASS, class_of};
use shmstat_layout::state::polling::Phase;

use crate::ExitCause;
#[cfg(feature = "files")]
use crate::files::text;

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
    /// The route of its current activity, such as `/users/{id}`.
    #[cfg_attr(feature = "files", serde(default))]
    pub route: Option<String>,
    /// Where a Python request that has been stuck for some seconds is, innermost frame last.
    #[cfg_attr(feature = "files", serde(default))]
    pub stack: Option<String>,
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
    /// `exec`. An exit through an exception, a panic or a timeout is not orderly either.
    pub orderly: bool,
    /// When it said so; else when its parent, a sampler or a fold first noticed that it had gone;
    /// `None` until then.
    #[cfg_attr(feature = "files", serde(default, with = "text::optional_time"))]
    pub left_at: Option<SystemTime>,
    /// Why it has gone.
    #[cfg_attr(feature = "files", serde(default, with = "text::cause"))]
    pub cause: ExitCause,
    /// The status that it exited with, if that is known.
    #[cfg_attr(feature = "files", serde(default))]
    pub exit_status: Option<i32>,
    /// The signal that ended it, if its parent has said.
    #[cfg_attr(feature = "files", serde(default))]
    pub signal: Option<i32>,
    /// Its resident memory when it failed, or when an always-on sampler last saw it.
    #[cfg_attr(feature = "files", serde(default))]
    pub rss_bytes: Option<u64>,
    /// The stack of its exception, panic or timeout. It may hold secrets and control characters.
    #[cfg_attr(feature = "files", serde(default))]
    pub stack: Option<String>,
    /// Each of its slots that had an unfinished activity.
    #[cfg_attr(feature = "files", serde(default))]
    pub requests: Vec<SlotSnapshot>,
    /// How many more of those there were, which the segment has had no room to keep.
    #[cfg_attr(feature = "files", serde(default))]
    pub requests_omitted: u32,
}
