//! Activities, jobs and attributes, on a thread's slot or a task's.

use std::sync::Arc;

use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::memory::switch::Switch;
use shmstat_layout::state::progress::Progress;
use shmstat_layout::sys;

use crate::debug::opaque_debug;
use crate::local::opened::Opened;
use crate::local::owner::{Access, Owner};
use crate::local::task_slot::TaskWaitGuard;
use crate::local::thread_slot::{ThreadSlot, WaitGuard};
use crate::state::sealing::{is_plain, sealed};
use crate::values::open_guards::GuardId;

/// An activity in progress. When it is dropped, the slot shows the activity that it interrupted, or
/// else keeps its text as the last.
#[must_use = "the activity ends when this is dropped"]
pub struct ActivityGuard<O: Owner = ThreadSlot> {
    owner: O,
    id: Option<GuardId>,
}

impl<O: Owner> ActivityGuard<O> {
    #[inline]
    pub(crate) fn begin(owner: O, opened: &Opened, text: &str) -> Self {
        if opened.is_off(Switch::Activities) || !is_plain(opened) {
            return Self::begin_hidden(owner, opened, text);
        }
        // The clock first, since reading it waits for every instruction before it.
        let since = sys::monotonic_clock();
        Self { id: begin_activity(&owner, text, since), owner }
    }

    /// An activity whose text is switched off, or private.
    #[cold]
    #[inline(never)]
    fn begin_hidden(owner: O, opened: &Opened, text: &str) -> Self {
        let (text, since) = match opened.is_off(Switch::Activities) {
            false => (text, sys::monotonic_clock()),
            // The slot still shows that there is work.
            true => ("", sys::coarse_clock()),
        };
        Self { id: sealed(opened, text, |text| begin_activity(&owner, text, since)), owner }
    }
}

#[inline(always)]
fn begin_activity(owner: &impl Owner, text: &str, since: u64) -> Option<GuardId> {
    owner.with_slot(
        #[inline(always)]
        move |slot, guards| guards.begin_activity(slot, text, since),
    )
}

impl<O: Owner> Drop for ActivityGuard<O> {
    #[inline]
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        self.owner.with_slot(
            #[inline(always)]
            move |slot, guards| guards.end_activity(slot, id),
        );
    }
}

/// A long job in progress. Readers see its name, phase and numbers change together.
#[must_use = "the job ends when this is dropped"]
pub struct ProgressGuard<O: Owner = ThreadSlot> {
    owner: O,
    id: Option<GuardId>,
    opened: Arc<Opened>,
}

impl<O: Owner> ProgressGuard<O> {
    pub(crate) fn begin(owner: O, opened: &Arc<Opened>, name: &str, total: u64) -> Self {
        let id = owner.with_slot(|slot, guards| guards.begin_job(slot, name, total));
        Self { id, owner, opened: Arc::clone(opened) }
    }

    fn change(&self, change: impl FnOnce(&mut Progress)) {
        self.id.and_then(|id| {
            self.owner.with_slot(|slot, guards| guards.change_job(slot, id, change))
        });
    }

    /// Adds to the units of work done.
    pub fn advance(&self, units: u64) {
        self.change(|job| job.done = job.done.saturating_add(units));
    }

    /// Sets the units of work done.
    pub fn set_done(&self, done: u64) {
        self.change(|job| job.done = done);
    }

    /// Sets the phase, of which 48 bytes are kept, and both numbers.
    pub fn set(&self, phase: &str, done: u64, total: u64) {
        self.change(|job| {
            phase.clone_into(&mut job.phase);
            (job.done, job.total) = (done, total);
        });
    }

    /// Sets further counters of the job, such as `bytes` and `skipped`, in one step. Those that are
    /// not named keep their values. A job has up to eight, and keeps 24 bytes of each name.
    pub fn set_counters(&self, counters: &[(&str, u64)]) {
        let set = |mut access: Access| {
            access.extend(&self.opened);
            let (slot, guards) = access.parts();
            let mut fits = slot.has_annex();
            guards.change_job(slot, self.id?, |job| {
                counters.iter().for_each(|&(name, value)| fits &= job.set_counter(name, value));
            });
            Some(fits)
        };
        if self.owner.access(set) == Some(Some(false)) {
            self.opened.count(Shortage::SlotDetails);
        }
    }
}

impl<O: Owner> Drop for ProgressGuard<O> {
    fn drop(&mut self) {
        self.id.and_then(|id| self.owner.with_slot(|slot, guards| guards.end_job(slot, id)));
    }
}

/// Sets or removes an attribute, and counts it if there is no room.
pub(crate) fn set_attribute(owner: &impl Owner, opened: &Opened, name: &str, value: Option<&str>) {
    let store = |text: &str| {
        let set = |access: &mut Access| access.parts().0.set_attribute(name, value.and(Some(text)));
        owner.access(|mut access| set(&mut access) || access.extend(opened) && set(&mut access))
    };
    if sealed(opened, value.unwrap_or_default(), store) == Some(false) {
        opened.count(Shortage::SlotDetails);
    }
}

opaque_debug!(ActivityGuard<O: Owner>, ProgressGuard<O: Owner>, WaitGuard, TaskWaitGuard, ThreadSlot);
