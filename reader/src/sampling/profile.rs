//! What sampling found: plain, owned data.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use shmstat_layout::memory::access::View;
use shmstat_layout::model::fault::Result;
use shmstat_layout::model::vocabulary::{CPU_CLASS, class_of};
use shmstat_layout::state::glance::Glance;

use super::scan::Names;
use crate::{Process, TaskPhase};

/// Where the time of a server's threads and tasks went. Needs the feature `sampling`.
///
/// At each tick a sampler takes one sample of every live slot, so ten workers that are watched for
/// a second add up to ten seconds.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Profile {
    /// The time that the ticks stand for.
    pub duration: Duration,
    /// How often the slots were sampled.
    pub ticks: u64,
    /// The ticks that the sampler was too late for. The next one stands for them, up to a second.
    pub missed_ticks: u64,
    /// Each distinct thing that was seen, largest first.
    pub rows: Vec<ProfileRow>,
}

/// One distinct thing that slots were seen doing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ProfileRow {
    /// The role; empty if there was none.
    pub role: String,
    /// The state; empty if there was none.
    pub state: String,
    /// Whether there was no work, as [`SlotSnapshot::is_idle`](crate::SlotSnapshot::is_idle) has it.
    pub idle: bool,
    /// The waits, as `class:event`, outermost first.
    pub waits: Vec<String>,
    /// Where a task stood with its executor; `None` for a thread.
    pub task: Option<TaskPhase>,
    /// The process, if the sampler was told to keep them apart.
    pub process: Option<Process>,
    /// The first 256 bytes of the activity, likewise. It may hold secrets and control characters.
    pub activity: Option<String>,
    /// The route, likewise.
    pub route: Option<String>,
    /// Whether this row holds the samples for which there was no room. It then says no more of them.
    pub overflow: bool,
    /// How much of it was seen.
    pub tally: Tally,
}

/// A number of samples, and the time that they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tally {
    /// One for each slot at each tick.
    pub samples: u64,
    /// The estimated time, summed over slots.
    pub seconds: f64,
}

impl Tally {
    /// This as a part of `whole`, from 0 to 1.
    pub fn share_of(self, whole: Self) -> f64 {
        if whole.seconds > 0.0 { self.seconds / whole.seconds } else { 0.0 }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.seconds += other.seconds;
    }
}

impl Profile {
    /// The sum of the rows.
    pub fn total(&self) -> Tally {
        let mut total = Tally::default();
        self.rows.iter().for_each(|row| total += row.tally);
        total
    }

    /// Adds up the rows that have the same `key`, largest first.
    pub fn group_by<'a, K: Ord>(
        &'a self,
        mut key: impl FnMut(&'a ProfileRow) -> K,
    ) -> Vec<(K, Tally)> {
        let mut groups = BTreeMap::<K, Tally>::new();
        self.rows.iter().for_each(|row| *groups.entry(key(row)).or_default() += row.tally);
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by(|a, b| b.1.seconds.total_cmp(&a.1.seconds));
        groups
    }

    pub(super) fn sorted(mut self) -> Self {
        self.rows.sort_by(|a, b| b.tally.seconds.total_cmp(&a.tally.seconds));
        self
    }
}

impl ProfileRow {
    pub(super) fn of(glance: Glance, view: View, names: &mut Names) -> Result<Self> {
        let mut name = |id| names.get(view, id).map(String::from);
        Ok(Self {
            role: name(glance.role)?,
            state: name(glance.state)?,
            route: (glance.route != 0).then(|| name(glance.route)).transpose()?,
            idle: glance.idle,
            task: glance.phase.map(TaskPhase::of),
            waits: glance.waits.names().map(name).collect::<Result<_>>()?,
            ..Self::default()
        })
    }

    /// Where the time went: the innermost wait; with none, `running`, or the name of the idle state.
    ///
    /// A task that could go on, but is not being polled, is `woken`. One that awaits something and has
    /// not said what is `awaiting`.
    pub fn name(&self) -> &str {
        match (self.task, self.waits.last()) {
            _ if self.overflow => "(overflow)",
            (Some(TaskPhase::Woken), _) => "woken",
            (Some(TaskPhase::Awaiting), Some(wait)) if class_of(wait) == CPU_CLASS => "awaiting",
            (_, Some(wait)) => wait,
            (task, None) if !self.idle => task.unwrap_or(TaskPhase::Running).name(),
            _ if self.state.is_empty() => "idle",
            _ => &self.state,
        }
    }

    /// The class of the wait that [`name`](Self::name) gives, such as `db`; with none, that name. A phase
    /// of work, such as `cpu:parse`, is `running`.
    pub fn class(&self) -> &str {
        match self.waits.last().filter(|wait| *wait == self.name()).map(|wait| class_of(wait)) {
            Some(CPU_CLASS) => "running",
            class => class.unwrap_or(self.name()),
        }
    }
}
