//! A task's slot. Any thread may write to it, under a mutex of its own.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::polling::Phase;
use shmstat_layout::state::waits::Frame;
use shmstat_layout::sys::{ProcessId, lock};

use crate::local::handle_cache;
use crate::local::opened::Opened;
use crate::local::owner::{Access, Owner};
use crate::local::probes::{self, Wait};
use crate::local::thread_ref::ThreadRef;
use crate::local::thread_state::{Claimed, Row};

/// A thread keeps a spare slot only in a table of at least this many, and only from its lower half.
/// So spares never stand between another task and a slot.
const ROOMY: usize = 1024;

thread_local! {
    /// Whether this thread holds a slot's mutex. An allocator that records may come back for it.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// A task's slot, if one was free, and the open segment that it is in.
pub(crate) struct OwnedSlot {
    claimed: Option<Box<Claimed>>,
    process: Option<ProcessId>,
    pub opened: Arc<Opened>,
}

impl OwnedSlot {
    /// A slot for a task that begins `now`: this thread's spare, or else a free one. Nobody else has it
    /// yet, so `begin` needs no lock.
    #[inline]
    pub fn claim(opened: &Arc<Opened>, now: u64, begin: impl FnOnce(Access)) -> Arc<Self> {
        let mut claimed = with_row(opened, |row| row.spare.take()).flatten();
        match claimed.as_deref_mut().map(Claimed::parts) {
            Some((attachment, tenancy)) => attachment.reuse(tenancy, now),
            None => claimed = claim_free(opened, now),
        }
        if let Some(claimed) = &mut claimed {
            begin(Access(claimed.parts().1));
        }
        Arc::new(Self { claimed, process: ProcessId::current().ok(), opened: Arc::clone(opened) })
    }

    #[inline]
    pub fn index(&self) -> Option<usize> {
        self.claimed.as_ref().map(|claimed| claimed.index)
    }

    /// False in a forked child.
    #[inline]
    pub fn is_ours(&self) -> bool {
        self.process.is_some_and(ProcessId::is_current)
    }

    pub fn wait(self: &Arc<Self>, id: Option<NameId>, wait: &impl Wait) -> TaskWaitGuard {
        let frame =
            id.and_then(|id| self.access(|Access(held)| probes::enter(held.slot, id, wait))?);
        TaskWaitGuard(frame.map(|frame| (frame, Arc::clone(self))))
    }

    /// Notes that one of the futures in this slot has gone from one phase to another.
    #[inline]
    pub fn shift(&self, from: Option<Phase>, to: Option<Phase>) {
        self.with_slot(|slot, guards| guards.shift(slot, from, to));
    }
}

impl Owner for OwnedSlot {
    #[inline]
    fn access<T>(&self, work: impl FnOnce(Access) -> T) -> Option<T> {
        let claimed =
            self.claimed.as_ref().filter(|_| self.is_ours() && !IS_INSIDE.replace(true))?;
        let done = work(Access(&mut lock(&claimed.tenancy)));
        IS_INSIDE.set(false);
        Some(done)
    }
}

/// For a guard that must not keep its task's slot.
impl Owner for Weak<OwnedSlot> {
    fn access<T>(&self, work: impl FnOnce(Access) -> T) -> Option<T> {
        self.upgrade()?.access(work)
    }
}

#[inline(never)]
fn claim_free(opened: &Opened, now: u64) -> Option<Box<Claimed>> {
    let claim = |mut thread: ThreadRef| {
        // A spare is kept with the thread's own slot, which has to be in the handle cache for that.
        if thread.state.row.is_some() && with_row(opened, |_| ()).is_none() {
            let _ = thread.slot();
        }
        thread.claim_task_slot(now).ok()
    };
    opened.try_with_thread(claim)?
}

#[inline]
fn with_row<T>(opened: &Opened, work: impl FnOnce(&Row) -> T) -> Option<T> {
    handle_cache::with(|cache| Some(work(cache.slots.get_even_aside(opened.key)?.0.row)))
}

impl Drop for OwnedSlot {
    #[inline]
    fn drop(&mut self) {
        let Some(mut claimed) = self.claimed.take() else { return };
        // A child leaks what its parent held: see rule 5.
        if !self.is_ours() {
            return std::mem::forget(claimed);
        }
        let slots = self.opened.file.geometry().slots;
        let (attachment, tenancy) = claimed.parts();
        if slots >= ROOMY && tenancy.index < slots / 2 && attachment.keep(tenancy) {
            with_row(&self.opened, |row| row.spare.replace(Some(claimed)));
        }
    }
}

/// A wait in progress, on a [`TaskSlot`](crate::TaskSlot).
#[must_use = "the wait ends when this is dropped"]
pub struct TaskWaitGuard(pub(super) Option<(Frame<'static>, Arc<OwnedSlot>)>);

impl Drop for TaskWaitGuard {
    fn drop(&mut self) {
        self.0.as_ref().and_then(|(frame, slot)| slot.access(|_| probes::leave(*frame)));
    }
}

/// A wait that also ends when its task's slot is given up.
#[cfg(feature = "tracing")]
pub(crate) struct WeakWaitGuard(Option<(Frame<'static>, Weak<OwnedSlot>)>);

#[cfg(feature = "tracing")]
impl From<TaskWaitGuard> for WeakWaitGuard {
    fn from(mut guard: TaskWaitGuard) -> Self {
        Self(guard.0.take().map(|(frame, slot)| (frame, Arc::downgrade(&slot))))
    }
}

#[cfg(feature = "tracing")]
impl Drop for WeakWaitGuard {
    fn drop(&mut self) {
        drop(TaskWaitGuard(self.0.take().and_then(|(frame, slot)| Some((frame, slot.upgrade()?)))));
    }
}
