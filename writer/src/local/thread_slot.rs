//! The slot of whatever has the calling thread: the thread's own, or that of the task that it is polling.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use shmstat_layout::memory::switch::Switch;
use shmstat_layout::model::compat::cold_path;
use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::polling::Polling;
use shmstat_layout::state::waits::Frame;
use shmstat_layout::sys;

use crate::local::current;
use crate::local::handle_cache::{self, HandleId, OwnSlot};
use crate::local::opened::Opened;
use crate::local::owner::{Access, Owner};
use crate::local::probes::{self, Wait};
use crate::local::task_slot::{OwnedSlot, TaskWaitGuard};
use crate::local::thread_state::Row;

/// No thread has it.
const NO_TOKEN: u64 = u64::MAX;

/// The calling thread's own slot, and the token under which a guard may come back to it.
#[inline]
fn own_slot(opened: &Opened) -> Option<(OwnSlot, u64)> {
    let cached = || {
        handle_cache::with(|cache| {
            Some((cache.slots.get_even_aside(opened.key)?.0, cache.token.get()))
        })
    };
    cached().or_else(|| {
        cold_path();
        opened.try_with_thread(|mut thread| thread.slot().is_ok());
        cached()
    })
}

fn current_task(opened: &Opened) -> Option<Arc<OwnedSlot>> {
    current::get().filter(|task| task.opened.key == opened.key)
}

/// Whether this is still the thread, in the process, that had `token`.
#[inline(always)]
fn still_has(token: u64) -> bool {
    handle_cache::with(|cache| cache.token.get() == token)
}

/// Puts the calling thread, or its task, in a state.
#[inline]
pub(crate) fn set_state(key: HandleId, opened: &Opened, name: NameId, idle: bool) {
    let set =
        |slot: &shmstat_layout::state::slot::Slot| slot.set_state(name, idle, sys::monotonic_clock);
    match handle_cache::with(|cache| cache.slots.get(key)) {
        Some((own, _)) => set(&own.slot),
        None => drop(ThreadSlot::find(opened).with_slot(|slot, _| set(slot))),
    }
}

/// Marks a guard as being on the slot of whatever had its thread: a task that is
/// [in a slot](crate::FutureExt::in_slot), or else the thread itself. Such a guard is not `Send`. To hold
/// one across `.await` in a future that must be, use a [`TaskSlot`](crate::TaskSlot).
///
/// In a forked child it does nothing.
pub struct ThreadSlot(Place);

enum Place {
    Own(Holder),
    /// A task's slot, if there is any slot.
    Task(InTask),
}

struct InTask(ManuallyDrop<Option<Arc<OwnedSlot>>>);

impl Drop for InTask {
    /// By value, so that a guard can stay in registers.
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(_: Option<Arc<OwnedSlot>>) {}
        release(self.0.take());
    }
}

/// See rule 3.
struct Holder {
    row: &'static Row,
    token: u64,
}

impl Holder {
    #[inline]
    fn new((OwnSlot { row, .. }, token): (OwnSlot, u64)) -> Self {
        row.holders.set(row.holders.get() + 1);
        Self { row, token }
    }

    #[inline]
    fn row(&self) -> Option<&Row> {
        still_has(self.token).then_some(self.row)
    }
}

impl Drop for Holder {
    #[inline]
    fn drop(&mut self) {
        self.row().inspect(|row| row.holders.set(row.holders.get() - 1));
    }
}

impl ThreadSlot {
    #[inline]
    pub(crate) fn of(opened: &Opened) -> Self {
        match handle_cache::with(|cache| Some((cache.slots.get(opened.key)?.0, cache.token.get())))
        {
            Some(own) => Self(Place::Own(Holder::new(own))),
            None => Self::find(opened),
        }
    }

    #[cold]
    #[inline(never)]
    fn find(opened: &Opened) -> Self {
        let task = current_task(opened);
        match task.is_none().then(|| own_slot(opened)).flatten() {
            Some(own) => Self(Place::Own(Holder::new(own))),
            None => Self(Place::Task(InTask(ManuallyDrop::new(task)))),
        }
    }
}

impl Owner for ThreadSlot {
    #[inline(always)]
    fn access<T>(&self, work: impl FnOnce(Access) -> T) -> Option<T> {
        #[inline(never)]
        fn of_task<T>(task: &OwnedSlot, work: impl FnOnce(Access) -> T) -> Option<T> {
            task.access(work)
        }
        match &self.0 {
            Place::Own(own) => Some(work(Access(&mut *own.row()?.tenancy.try_borrow_mut().ok()?))),
            Place::Task(task) => of_task(task.0.as_ref()?, work),
        }
    }
}

/// A wait in progress. See [`ThreadSlot`].
#[must_use = "the wait ends when this is dropped"]
pub struct WaitGuard {
    frame: Option<Frame<'static>>,
    token: u64,
    /// Dropped by hand, so that a wait of the thread's own does not have to look at it.
    task: ManuallyDrop<Option<Arc<OwnedSlot>>>,
    not_send: PhantomData<*const ()>,
}

impl WaitGuard {
    #[inline(always)]
    fn new(frame: Option<Frame<'static>>, token: u64, task: Option<Arc<OwnedSlot>>) -> Self {
        Self { frame, token, task: ManuallyDrop::new(task), not_send: PhantomData }
    }

    #[inline(always)]
    pub(crate) fn none() -> Self {
        Self::new(None, NO_TOKEN, None)
    }

    /// A guard that a call has returned is in memory, and would keep the hot path's guard there too.
    #[inline(always)]
    pub(crate) fn in_registers(self) -> Self {
        let mut this = ManuallyDrop::new(self);
        Self::new(this.frame, std::hint::black_box(this.token), this.task.take())
    }

    /// The hot path. It gives up unless the wait has an `id` and the thread's slot is at hand.
    #[inline(always)]
    pub(crate) fn if_cached(key: HandleId, id: NameId, wait: &impl Wait) -> Option<Self> {
        handle_cache::with(
            #[inline(always)]
            |cache| {
                let (own, switch) = cache.slots.get(key)?;
                if u64::from(id) <= switch.get() {
                    cold_path();
                    return (id != 0).then(Self::none);
                }
                Some(Self::new(probes::enter(own.slot, id, wait), cache.token.get(), None))
            },
        )
    }

    pub(crate) fn enter(opened: &Opened, id: NameId, wait: &impl Wait) -> Option<Self> {
        let id = Some(id).filter(|_| !opened.is_off(Switch::Waits));
        if handle_cache::is_lent_in(opened.key) && id.is_none() {
            return None;
        }
        if let Some(task) = current_task(opened) {
            let (frame, task) = task.wait(id, wait).0.take()?;
            return Some(Self::new(Some(frame), NO_TOKEN, Some(task)));
        }
        // Even while waits are off, so that the next call can tell on the hot path.
        let (own, token) = own_slot(opened)?;
        Some(Self::new(probes::enter(own.slot, id?, wait), token, None))
    }
}

impl Drop for WaitGuard {
    #[inline(always)]
    fn drop(&mut self) {
        match self.frame {
            // See rule 3.
            Some(frame) if still_has(self.token) => probes::leave(frame),
            Some(frame) => {
                cold_path();
                drop(TaskWaitGuard(self.task.take().map(|task| (frame, task))));
            }
            None => {}
        }
    }
}

/// Lends the calling thread to `task` during `work`, and shows that in the thread's own slot.
#[inline(always)]
pub(crate) fn lend<T>(task: &Arc<OwnedSlot>, work: impl FnOnce() -> T) -> T {
    /// The thread's own slot, and what that said before.
    struct Loan(Holder, Polling);
    impl Drop for Loan {
        #[inline]
        fn drop(&mut self) {
            self.0.row().map(|row| row.slot.set_polling(self.1));
        }
    }
    let _loan = task.index().filter(|_| task.is_ours()).and_then(|index| {
        let own = Holder::new(own_slot(&task.opened)?);
        let before = own.row.slot.set_polling(Polling::lent_to(index));
        Some(Loan(own, before))
    });
    current::with(task, work)
}
