//! A slot of a connection's or an async task's own.

use std::sync::Arc;

use shmstat_layout::state::polling::Phase;
use shmstat_layout::sys;

use crate::error::Error;
use crate::local::current;
use crate::local::owner::{Access, Owner};
use crate::local::task_slot::{OwnedSlot, TaskWaitGuard};
use crate::local::thread_slot;
use crate::segment::handle::Segment;
use crate::state::guards::{self, ActivityGuard, ProgressGuard};
use crate::state::name::Name;
use crate::state::route;
use crate::state::thread::State;
use crate::state::wait::WaitEvent;

/// A row of its own for a connection or an async task. It and its guards are `Send`, so they can be
/// held across `.await`. Counts need none: they go to whichever thread records them.
///
/// Give it to a future with [`in_slot`](crate::FutureExt::in_slot), and all that runs inside that finds it.
///
/// The slot is freed when the last clone and the last guard are dropped. If none was free, or in a
/// forked child, every call does nothing. Calls take a mutex that only this slot's users share.
///
/// ```
/// # async fn fetch() {}
/// async fn serve(segment: &shmstat::Segment, query: &shmstat::WaitEvent) {
///     let connection = segment.task_slot();
///     let _request = connection.activity("GET /feed");
///     let _waiting = connection.wait(query);
///     fetch().await;
/// }
/// ```
#[derive(Clone)]
pub struct TaskSlot(pub(crate) Arc<OwnedSlot>);

impl Segment {
    /// Claims a slot for a connection or task, with the process's role.
    pub fn task_slot(&self) -> TaskSlot {
        TaskSlot(OwnedSlot::claim(&self.0, sys::monotonic_clock(), |_| ()))
    }
}

impl Owner for TaskSlot {
    #[inline]
    fn access<T>(&self, work: impl FnOnce(Access) -> T) -> Option<T> {
        self.0.access(work)
    }
}

impl TaskSlot {
    /// The slot of the future or the [closure](Self::run) that the calling thread is in.
    pub fn current() -> Option<Self> {
        current::get().map(Self)
    }

    /// Runs `work` in this slot, as [`in_slot`](crate::FutureExt::in_slot) does for a future. That is for
    /// the part of a task that is handed to another thread.
    ///
    /// ```
    /// # let segment = shmstat::Segment::unnamed()?;
    /// let slot = segment.task_slot();
    /// std::thread::spawn(move || slot.run(|| drop(shmstat::waits::DISK_READ.enter())));
    /// # Ok::<(), shmstat::Error>(())
    /// ```
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Running<'a>(&'a TaskSlot);
        impl Drop for Running<'_> {
            fn drop(&mut self) {
                self.0.offload(false);
            }
        }
        self.offload(true);
        let _running = Running(self);
        thread_slot::lend(&self.0, work)
    }

    /// Sets this slot's role.
    pub fn set_role(&self, role: &str) -> Result<(), Error> {
        let role = Name::of_role(&self.0.opened, role)?;
        self.with_slot(|slot, _| slot.set_role(role));
        Ok(())
    }

    /// See [`State::set`]. A state of another segment does nothing.
    pub fn set_state(&self, state: &State) {
        if let Some(id) = (state.name.key == self.0.opened.key).then(|| state.name.id()).flatten() {
            self.with_slot(|slot, _| slot.set_state(id, state.idle, sys::monotonic_clock));
        }
    }

    /// See [`Segment::activity`].
    pub fn activity(&self, text: &str) -> ActivityGuard<Self> {
        ActivityGuard::begin(self.clone(), &self.0.opened, text)
    }

    /// See [`Segment::set_route`].
    pub fn set_route(&self, route: &str) {
        route::set(self, &self.0.opened, route);
    }

    /// The slot's position in the slot table.
    #[doc(hidden)]
    pub fn index(&self) -> Option<usize> {
        self.0.index()
    }

    /// For another language's coroutines: says that one was running or awaiting, and is now. `None` is
    /// for one that begins or ends.
    #[doc(hidden)]
    pub fn shift(&self, was_running: Option<bool>, is_running: Option<bool>) {
        let phase = |running| if running { Phase::Running } else { Phase::Awaiting };
        self.0.shift(was_running.map(phase), is_running.map(phase));
    }

    /// Likewise: says that a part of the task has begun, or ended, on another thread.
    #[doc(hidden)]
    pub fn offload(&self, begins: bool) {
        self.with_slot(|slot, guards| guards.add_closures(slot, if begins { 1 } else { -1 }));
    }

    /// See [`WaitEvent::enter`]. An event of another segment does nothing.
    pub fn wait(&self, event: &WaitEvent) -> TaskWaitGuard {
        let wanted = event.wanted().filter(|(opened, _)| opened.key == self.0.opened.key);
        self.0.wait(wanted.map(|(_, id)| id), event)
    }

    /// See [`Segment::progress`].
    pub fn progress(&self, name: &str, total: u64) -> ProgressGuard<Self> {
        ProgressGuard::begin(self.clone(), &self.0.opened, name, total)
    }

    /// See [`Segment::set_attribute`].
    pub fn set_attribute(&self, name: &str, value: &str) {
        guards::set_attribute(self, &self.0.opened, name, Some(value));
    }

    /// See [`Segment::clear_attribute`].
    pub fn clear_attribute(&self, name: &str) {
        guards::set_attribute(self, &self.0.opened, name, None);
    }
}

impl std::fmt::Debug for TaskSlot {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("TaskSlot").field(&self.0.index()).finish()
    }
}
