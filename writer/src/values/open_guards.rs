//! The activities, jobs and futures that are open on one slot.
//!
//! The slot shows the newest of each that is still open. So guards may end in any order: the end of
//! the one on show brings back the one before it, and the end of any other changes nothing.

use std::num::NonZeroU64;

use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::polling::{Phase, Polling};
use shmstat_layout::state::progress::Progress;
use shmstat_layout::state::slot::{Activity, Slot};
use shmstat_layout::sys;

/// Guards that are forgotten never end, so past this many the oldest is taken to have been.
const MOST_OPEN: usize = if cfg!(small_capacities) { 8 } else { 4096 };

#[derive(Default)]
pub struct OpenGuards {
    /// An activity is copied here only when a newer one takes its place in the slot.
    activities: Vec<(GuardId, Option<Box<Activity>>)>,
    /// Those of them that have a route. One that has none shows that of the activity around it.
    routes: Vec<(GuardId, NameId)>,
    jobs: Vec<(GuardId, Progress)>,
    last_id: u64,
    /// How many futures are in each phase, by its code. Two threads' changes may arrive out of order.
    futures: [i32; 4],
    /// How many closures are running in the slot.
    closures: i32,
    /// The phase, and whether it is for closures alone.
    shown: (Option<Phase>, bool),
}

/// Tells a slot's guards apart.
pub(crate) type GuardId = NonZeroU64;

impl OpenGuards {
    /// Forgets everything, and keeps the memory.
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.activities.clear();
        self.routes.clear();
        self.jobs.clear();
        (self.futures, self.closures, self.shown) = Default::default();
    }

    /// Moves one future to another phase. The slot shows the most telling phase that any is in.
    #[inline]
    pub(crate) fn shift(&mut self, slot: &Slot, from: Option<Phase>, to: Option<Phase>) {
        for (phase, change) in [(from, -1), (to, 1)] {
            let count = &mut self.futures[Phase::code(phase) as usize];
            *count = count.wrapping_add(change);
        }
        self.show_phase(slot);
    }

    /// Notes that a closure has begun or ended.
    pub(crate) fn add_closures(&mut self, slot: &Slot, change: i32) {
        self.closures = self.closures.wrapping_add(change);
        self.show_phase(slot);
    }

    #[inline]
    fn show_phase(&mut self, slot: &Slot) {
        let phase = Phase::ALL.into_iter().find(|&phase| self.futures[phase as usize] > 0);
        let is_offloaded = self.closures > 0 && phase != Some(Phase::Running);
        let shown = (phase.filter(|_| !is_offloaded), is_offloaded);
        if std::mem::replace(&mut self.shown, shown) != shown {
            slot.set_polling(match shown {
                (Some(phase), _) => Polling::task(phase, sys::coarse_clock()),
                (None, true) => Polling::offloaded(sys::coarse_clock()),
                (None, false) => Polling::default(),
            });
        }
    }

    #[inline]
    pub(crate) fn begin_activity(&mut self, slot: &Slot, text: &str, since: u64) -> GuardId {
        if let Some((_, covered @ None)) = self.activities.last_mut() {
            *covered = slot.activity().map(Box::new);
        }
        slot.set_activity(text, false, since);
        open(&mut self.activities, &mut self.last_id, None)
    }

    /// Gives the activity that is on show a route.
    #[inline]
    pub(crate) fn set_route(&mut self, slot: &Slot, route: NameId) {
        if let Some(&(id, _)) = self.activities.last() {
            self.routes.pop_if(|last| last.0 == id);
            push(&mut self.routes, id, route);
            slot.set_route(route);
        }
    }

    #[inline(never)]
    fn end_route(&mut self, slot: &Slot, id: GuardId) {
        if close(&mut self.routes, id) {
            slot.set_route(self.routes.last().map_or(0, |outer| outer.1));
        }
    }

    #[inline]
    pub(crate) fn end_activity(&mut self, slot: &Slot, id: GuardId) {
        if !self.routes.is_empty() {
            self.end_route(slot, id);
        }
        if close(&mut self.activities, id) {
            match self.activities.last() {
                Some((_, Some(outer))) => {
                    slot.set_activity(&outer.text, outer.truncated, outer.since)
                }
                _ => slot.end_activity(),
            }
        }
    }

    pub(crate) fn begin_job(&mut self, slot: &Slot, name: &str, total: u64) -> GuardId {
        let job = Progress {
            name: name.into(),
            total,
            since: sys::monotonic_clock(),
            ..Progress::default()
        };
        slot.set_progress(Some(&job));
        open(&mut self.jobs, &mut self.last_id, job)
    }

    pub(crate) fn change_job(
        &mut self,
        slot: &Slot,
        id: GuardId,
        change: impl FnOnce(&mut Progress),
    ) {
        if let Some(at) = self.jobs.iter().rposition(|job| job.0 == id) {
            change(&mut self.jobs[at].1);
            if at + 1 == self.jobs.len() {
                slot.set_progress(Some(&self.jobs[at].1));
            }
        }
    }

    pub(crate) fn end_job(&mut self, slot: &Slot, id: GuardId) {
        if close(&mut self.jobs, id) {
            slot.set_progress(self.jobs.last().map(|job| &job.1));
        }
    }
}

#[inline]
fn open<T>(stack: &mut Vec<(GuardId, T)>, last_id: &mut u64, item: T) -> GuardId {
    *last_id += 2;
    let id = GuardId::MIN | *last_id;
    push(stack, id, item);
    id
}

#[inline(always)]
fn push<T>(stack: &mut Vec<(GuardId, T)>, id: GuardId, item: T) {
    if stack.len() == MOST_OPEN {
        stack.drain(..MOST_OPEN / 2);
    }
    stack.push((id, item));
}

/// Says whether `id` was the one on show.
#[inline]
fn close<T>(stack: &mut Vec<(GuardId, T)>, id: GuardId) -> bool {
    let on_show = stack.pop_if(|item| item.0 == id).is_some();
    if !on_show {
        stack.retain(|item| item.0 != id);
    }
    on_show
}
