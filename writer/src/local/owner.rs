//! Whose slot a guard is on. An owner keeps its slot valid for as long as it exists, so that guards are
//! safe code.

use shmstat_layout::state::annex::Annex;
use shmstat_layout::state::slot::Slot;

use crate::local::opened::Opened;
use crate::local::thread_state::Tenancy;
use crate::values::open_guards::OpenGuards;

/// A slot, for the length of one call.
#[doc(hidden)]
pub struct Access<'a>(pub(super) &'a mut Tenancy);

impl Access<'_> {
    #[inline]
    pub(crate) fn parts(&mut self) -> (&Slot<'_>, &mut OpenGuards) {
        (&self.0.slot, &mut self.0.guards)
    }

    /// Gives the slot an annex, and says whether it got one that it did not have.
    pub(crate) fn extend(&mut self, opened: &Opened) -> bool {
        let claim = || opened.try_with_thread(|mut thread| thread.claim_annex().ok())?;
        let annex: Option<Annex> = (!self.0.slot.has_annex()).then(claim).flatten();
        annex.map(|annex| self.0.slot.link_annex(annex)).is_some()
    }
}

/// A thread's slot or a task's.
#[doc(hidden)]
pub trait Owner {
    /// Does nothing if there is no slot, or in a forked child.
    fn access<T>(&self, work: impl FnOnce(Access) -> T) -> Option<T>;

    #[inline(always)]
    fn with_slot<T>(&self, work: impl FnOnce(&Slot, &mut OpenGuards) -> T) -> Option<T> {
        self.access(
            #[inline(always)]
            move |mut access| {
                let (slot, guards) = access.parts();
                work(slot, guards)
            },
        )
    }
}
