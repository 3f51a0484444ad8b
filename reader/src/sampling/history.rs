//! The recent moments that an always-on sampler has left in the segment.

use std::time::{Duration, SystemTime};

use shmstat_layout::state::history;
use shmstat_layout::sys::system_time;

use super::scan::Names;
use crate::{Error, Reader, TaskPhase};

/// What the busy slots were doing at one moment.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Moment {
    /// When that was.
    pub time: SystemTime,
    /// How many slots were busy.
    pub busy: u32,
    /// How many were idle.
    pub idle: u32,
    /// The busy slots; if there were more than the history keeps, a random choice of them.
    pub slots: Vec<BusySlot>,
}

impl Moment {
    /// One that was kept elsewhere than in a segment.
    #[doc(hidden)]
    pub fn new(time: SystemTime, busy: u32, idle: u32, slots: Vec<BusySlot>) -> Self {
        Self { time, busy, idle, slots }
    }
}

/// One slot at a [`Moment`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct BusySlot {
    /// The slot's position in the slot table.
    pub index: u32,
    /// Its process's identity in this segment.
    pub attach_id: u64,
    /// That process's pid, in its own pid namespace.
    pub pid: u32,
    /// The role; empty if there was none.
    pub role: String,
    /// The state; empty if there was none.
    pub state: String,
    /// The route of its activity.
    pub route: Option<String>,
    /// The waits, as `class:event`, outermost first.
    pub waits: Vec<String>,
    /// Where a task stood with its executor; `None` for a thread.
    pub task: Option<TaskPhase>,
    /// The first 64 bytes of the activity. They may hold secrets and control characters.
    pub activity: Option<String>,
    /// Whether the activity was longer than that.
    pub activity_truncated: bool,
    /// How long the activity had been going on.
    pub activity_age: Option<Duration>,
}

impl Reader {
    /// The moments that an always-on sampler has kept, oldest first, even if it and the server have
    /// since died. Needs the feature `sampling`.
    pub fn history(&self) -> Result<Vec<Moment>, Error> {
        self.read(|session| {
            let (view, mut names) = (session.view, Names::default());
            let mut name = |id| names.get(view, id).map(String::from);
            let mut slot = |history::BusySlot { process, pid, index, glance, activity }| {
                Ok(BusySlot {
                    index,
                    attach_id: process,
                    pid,
                    role: name(glance.role)?,
                    state: name(glance.state)?,
                    route: (glance.route != 0).then(|| name(glance.route)).transpose()?,
                    waits: glance.waits.names().map(&mut name).collect::<Result<_, _>>()?,
                    task: glance.phase.map(TaskPhase::of),
                    activity_truncated: activity.as_ref().is_some_and(|past| past.truncated),
                    activity_age: activity.as_ref().map(|past| Duration::from_nanos(past.age)),
                    activity: activity.map(|past| view.geometry().secrecy.open(past.text)),
                })
            };
            let moment = |history::Moment { time, busy, idle, slots }| {
                let slots = slots.into_iter().map(&mut slot).collect::<Result<_, _>>()?;
                Ok(Moment { time: system_time(time), busy, idle, slots })
            };
            history::read(view)?.into_iter().map(moment).collect()
        })
    }
}
