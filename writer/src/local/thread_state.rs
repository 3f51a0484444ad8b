//! What one thread holds in one segment: its slot, and its entries of each kind.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::HashMap;
use std::panic::RefUnwindSafe;
use std::sync::{Arc, Mutex, PoisonError};

use shmstat_layout::memory::access::Writer;
use shmstat_layout::ops::exports::Exports;
use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::annex::Annex;
use shmstat_layout::state::slot::{Slot, Tenant};
use shmstat_layout::state::slot_table;
use shmstat_layout::sys::{self, lock};

use crate::local::kind_cache::{KindCache, Remains};
use crate::local::shared_entries::Rate;
use crate::values::open_guards::OpenGuards;

/// How many series' parts of a removed kind's cache one step frees. With many more, it is the
/// allocator that stalls later.
const FREED_TOGETHER: usize = 128;

/// The annexes of a process that no slot has.
pub(super) type Annexes = Mutex<Vec<Annex<'static>>>;

/// Its boxes stay where they are, since the thread's handle cache points at them.
#[derive(Default)]
pub(super) struct ThreadState {
    pub row: Option<Box<Row>>,
    pub role: NameId,
    #[expect(clippy::vec_box)]
    pub kinds: HashMap<String, Vec<Box<RefCell<KindCache>>>>,
    /// Of the kinds that have been removed.
    pub remains: Vec<Remains>,
    pub exports: Exports,
    /// Counts down to the next search for removed kinds.
    pub registrations_until_sweep: usize,
    pub sharing: Rate,
    /// One for each shortage, since a thread that has no slot must still be able to grow the file.
    pub pauses: [Option<Pause>; 4],
}

/// A slot that this process has claimed, and what is open on it.
pub(super) struct Tenancy {
    pub index: usize,
    pub slot: Slot<'static>,
    pub guards: OpenGuards,
}

/// A thread's slot.
pub(super) struct Row {
    pub index: usize,
    /// Without its annex.
    pub slot: Slot<'static>,
    pub tenancy: RefCell<Tenancy>,
    /// How many guards point here, waits aside.
    pub holders: Cell<usize>,
    /// The slot of the last task that ended here, kept for the next. It shows nobody meanwhile.
    pub spare: Cell<Option<Box<Claimed>>>,
}

/// A slot that any thread may write to, with the attachment that it is in: see rule 1.
pub(super) struct Claimed {
    pub index: usize,
    pub tenancy: Mutex<Tenancy>,
    pub attachment: Arc<dyn SlotSource>,
}

/// What a [`Claimed`] needs of its attachment.
pub(super) trait SlotSource: Send + Sync + RefUnwindSafe {
    /// Shows a task that begins `now` in a slot that was [kept](Self::keep).
    fn reuse(&self, tenancy: &Tenancy, now: u64);
    /// Empties a slot for another task, unless the segment has been closed.
    fn keep(&self, tenancy: &mut Tenancy) -> bool;
    fn give_up(&self, tenancy: &mut Tenancy);
}

impl Claimed {
    #[inline]
    pub fn parts(&mut self) -> (&dyn SlotSource, &mut Tenancy) {
        (&*self.attachment, self.tenancy.get_mut().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        let (attachment, tenancy) = self.parts();
        attachment.give_up(tenancy);
    }
}

/// After a shortage, a thread does not look for room again until then, or until a fold has made some.
pub(super) struct Pause {
    pub until: u64,
    pub room: u64,
}

impl Tenancy {
    pub fn new((index, slot): (usize, Slot<'static>)) -> Self {
        Self { index, slot, guards: OpenGuards::default() }
    }

    /// Readies it for another tenant.
    #[inline]
    pub fn vacate(&mut self, annexes: &Annexes) {
        self.guards.clear();
        if let Some(annex) = self.slot.unlink_annex() {
            lock(annexes).push(annex);
        }
    }

    pub fn leave(&mut self, writer: Writer, annexes: &Annexes) {
        // First, so that no reader sees the slot lose its annex.
        self.slot.end_tenure();
        self.vacate(annexes);
        slot_table::leave(writer, self.index, self.slot);
    }
}

impl Row {
    pub fn new(tenancy: Tenancy) -> Self {
        Self {
            index: tenancy.index,
            slot: tenancy.slot,
            tenancy: tenancy.into(),
            holders: Cell::new(0),
            spare: Cell::new(None),
        }
    }
}

impl ThreadState {
    /// Frees the slot of a thread that has ended, unless it is the process's `home`. The entries stay,
    /// since they hold the process's counts, and the next thread carries on in them.
    pub fn give_up_slot(&mut self, writer: Writer, annexes: &Annexes, home: Option<usize>) {
        if let Some(row) = self.row.take_if(|row| Some(row.index) != home) {
            row.tenancy.into_inner().leave(writer, annexes);
        }
    }

    /// Makes the state of a thread that has ended, or a new one, the calling thread's.
    pub fn take_over(&mut self, role: NameId, annexes: &Annexes) {
        self.set_role(role);
        if let Some(row) = &mut self.row {
            row.tenancy.get_mut().vacate(annexes);
            row.slot.unpark(tenant(role));
            row.holders.set(0);
        }
    }

    pub fn set_role(&mut self, role: NameId) {
        self.role = role;
        self.caches().for_each(|mut cache| cache.set_role(role));
    }

    pub fn free_some_remains(&mut self) {
        let mut left = FREED_TOGETHER;
        while left > 0
            && let Some(remains) = self.remains.last_mut()
        {
            left -= remains.take(left).count();
            if left > 0 {
                self.remains.pop();
            }
        }
    }

    pub fn has_guards(&self) -> bool {
        self.row.as_ref().is_some_and(|row| row.holders.get() > 0 || row.slot.is_waiting())
    }

    fn caches(&self) -> impl Iterator<Item = RefMut<'_, KindCache>> {
        self.kinds.values().flatten().filter_map(|cache| cache.try_borrow_mut().ok())
    }
}

/// The calling thread, as it describes itself in a slot.
pub(super) fn tenant(role: NameId) -> Tenant {
    Tenant { thread_id: sys::thread_id(), taken_at: sys::monotonic_clock(), role }
}
