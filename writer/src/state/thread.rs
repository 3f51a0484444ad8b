//! What a thread says about itself: role, state, activity, progress and attributes.

use std::sync::atomic::Ordering::Relaxed;

use shmstat_layout::sets::names::Sort;

use crate::error::Error;
use crate::local::thread_slot::{self, ThreadSlot};
use crate::segment::handle::Segment;
use crate::state::guards::{ActivityGuard, ProgressGuard, set_attribute};
use crate::state::name::Name;
use crate::state::route;

/// An application-defined state, such as `idle` or `active`.
#[derive(Clone, Debug)]
pub struct State {
    pub(crate) name: Name,
    pub(crate) idle: bool,
}

impl State {
    /// Puts the calling thread, or the task that it is polling, in this state. If it is in it already, its start stays.
    #[inline]
    pub fn set(&self) {
        self.name
            .id()
            .inspect(|&id| thread_slot::set_state(self.name.key, &self.name.opened, id, self.idle));
    }
}

/// Current state. Roles aside, each of these acts on the slot of the task that the calling thread is
/// [polling](crate::FutureExt::in_slot), or else on the thread's own. If there is no slot to be had, it
/// does nothing.
impl Segment {
    /// Sets the role, such as `worker`, of the calling thread, of the threads and tasks that take a
    /// slot later, and of the children that this process forks later.
    pub fn set_role(&self, role: &str) -> Result<(), Error> {
        self.change_role(role, true)
    }

    /// Sets the role of the calling thread alone.
    pub fn set_thread_role(&self, role: &str) -> Result<(), Error> {
        self.change_role(role, false)
    }

    fn change_role(&self, role: &str, of_process: bool) -> Result<(), Error> {
        let role = Name::of_role(&self.0, role)?;
        self.0.with_thread(|mut thread| {
            if of_process {
                self.0.role.store(role, Relaxed);
                thread.set_process_role(role);
            }
            thread.set_role(role);
        })
    }

    /// Declares a state in which there is work, such as `active`.
    pub fn state(&self, name: &str) -> Result<State, Error> {
        Ok(State { name: Name::new(&self.0, "state", name, Sort::RoleOrState)?, idle: false })
    }

    /// Declares a state in which there is none. Profiles and `top` set these apart.
    pub fn idle_state(&self, name: &str) -> Result<State, Error> {
        Ok(State { idle: true, ..self.state(name)? })
    }

    /// Shows what the thread is doing, until the guard is dropped. Text that is longer than the
    /// segment keeps is cut on a character boundary. This reads the clock; it allocates only when
    /// activities nest.
    #[inline]
    pub fn activity(&self, text: &str) -> ActivityGuard {
        ActivityGuard::begin(ThreadSlot::of(&self.0), &self.0, text)
    }

    /// Gives the current activity a route, such as `/users/{id}`, until that activity ends. Profiles can
    /// be grouped by it. Use a fixed set of routes: none is ever freed, and 255 bytes of each are kept.
    ///
    /// ```
    /// # let segment = shmstat::Segment::unnamed()?;
    /// let _request = segment.activity("GET /users/7");
    /// segment.set_route("/users/{id}");
    /// assert_eq!(segment.reader().snapshot()?.slots[0].route.as_deref(), Some("/users/{id}"));
    /// # Ok::<(), shmstat::Error>(())
    /// ```
    pub fn set_route(&self, route: &str) {
        route::set(&ThreadSlot::of(&self.0), &self.0, route);
    }

    /// Shows a long job, of whose name 48 bytes are kept, until the guard is dropped. A `total` of
    /// 0 means unknown.
    pub fn progress(&self, name: &str, total: u64) -> ProgressGuard {
        ProgressGuard::begin(ThreadSlot::of(&self.0), &self.0, name, total)
    }

    /// Sets an attribute, such as `client`. A slot has sixteen, and keeps 24 bytes of a name and 96 of
    /// a value.
    pub fn set_attribute(&self, name: &str, value: &str) {
        set_attribute(&ThreadSlot::of(&self.0), &self.0, name, Some(value));
    }

    /// Removes an attribute.
    pub fn clear_attribute(&self, name: &str) {
        set_attribute(&ThreadSlot::of(&self.0), &self.0, name, None);
    }
}
