//! A task's slot. Any thread may write to it, under a mutex of its own.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, Weak};

use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::polling::Phase;
use shmstat_layout::state::waits::Frame;
use shmstat_layout::sys::{ProcessId, lock};

use crate::local::attachment::Attachment;
use crate::local::opened::Opened;
use crate::local::owner::{Access, Owner};
use crate::local::probes::{self, Wait};
use crate::local::thread;
use crate::local::thread_ref::ThreadRef;
use crate::local::thread_state::Tenancy;

/// A thread keeps a spare slot only in a table of at least this many, and only from its lower half.
/// So spares never stand between another task and a slot.
const ROOMY: usize = 1024;

thread_local! {
    /// Whether this thread holds a slot's mutex. An allocator that records may come back for it.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// A task's slot, if one was free, and the open segment that it is in.
pub(crate) struct OwnedSlot {
    claimed: Option<Claimed>,
    process: Option<ProcessId>,
    pub opened: Arc<Opened>,
}

/// See rule 1.
struct Claimed {
    index: usize,
    tenancy: Mutex<Option<Tenancy>>,
    attachment: ManuallyDrop<Arc<Attachment>>,
}

impl OwnedSlot {
    #[inline]
    pub fn claim(opened: &Arc<Opened>, now: u64) -> Self {
        let claim = |mut thread: ThreadRef| {
            let tenancy = thread.claim_task_slot(now).ok()?;
            let attachment = ManuallyDrop::new(Arc::clone(thread.attachment));
            Some(Claimed { index: tenancy.index, tenancy: Some(tenancy).into(), attachment })
        };
        let claimed = opened.try_with_thread(claim).flatten();
        Self { claimed, process: ProcessId::current().ok(), opened: Arc::clone(opened) }
    }

    #[inline]
    pub fn index(&self) -> Option<usize> {
        self.claimed.as_ref().map(|claimed| claimed.index)
    }

    /// False in a forked child.
    #[inline]
    pub(super) fn is_ours(&self) -> bool {
        self.process.is_some_and(ProcessId::is_current)
    }

    pub fn wait(self: &Arc<Self>, id: Option<NameId>, wait: &impl Wait) -> TaskWaitGuard {
        let frame =
            id.and_then(|id| self.access(|Access(held)| probes::enter(held.slot, id, wait))?);
        TaskWaitGuard(frame.map(|frame| (frame, Arc::clone(self))))
    }

    /// Notes that one of the futures or closures in this slot has gone from one phase to another.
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
        let done = lock(&claimed.tenancy).as_mut().map(|tenancy| work(Access(tenancy)));
        IS_INSIDE.set(false);
        done
    }
}

/// For a guard that must not keep its task's slot.
impl Owner for Weak<OwnedSlot> {
    fn access<T>(&self, work: impl FnOnce(Access) -> T) -> Option<T> {
        self.upgrade()?.access(work)
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        // A child leaks its parent's attachment: see rule 5.
        if !self.attachment.presence.is_ours() {
            return;
        }
        // SAFETY: it is not used again.
        let attachment = unsafe { ManuallyDrop::take(&mut self.attachment) };
        let Ok(tenancy) = self.tenancy.get_mut() else { return };
        let slots = attachment.file().geometry().slots;
        if slots >= ROOMY && self.index < slots / 2 {
            thread::if_in(&attachment, |state| {
                if let Some(mut spare) = tenancy.take_if(|_| state.spare.is_none()) {
                    spare.slot.end_tenure();
                    spare.vacate(&attachment.annexes);
                    state.spare = Some(spare);
                }
            });
        }
        if let Some(tenancy) = tenancy.take() {
            tenancy.leave(attachment.writer(), &attachment.annexes);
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
