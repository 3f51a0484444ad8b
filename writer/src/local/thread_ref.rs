//! All that a thread does off the hot path, where it may need room in the segment.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shmstat_layout::memory::access::{Effort, Resigned, Writer};
use shmstat_layout::memory::identity::Sign;
use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::memory::switch::Switch;
use shmstat_layout::model::compat::push_mut;
use shmstat_layout::model::fault::{Fault, Result};
use shmstat_layout::ops::exports::RegisterError;
use shmstat_layout::ops::registration::Registration;
use shmstat_layout::reclaim::upkeep;
use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::annex::Annex;
use shmstat_layout::state::slot::{Home, Slot, Tenant};
use shmstat_layout::state::{roster, slot_table, upgrade};
use shmstat_layout::sys::{self, lock};
use shmstat_reader::Definition;

use crate::local::attachment::Attachment;
use crate::local::handle_cache::{self, HandleCache, OwnSlot};
use crate::local::kind_cache::KindCache;
use crate::local::thread_state::{Claimed, Pause, Row, Tenancy, ThreadState, tenant};

/// One attach in this many folds. The dead count where they lie, so a batch loses nothing, and the
/// others fork and exit faster.
const FOLD_EVERY: u64 = 8;
/// After failing to find room, a thread goes this many times as long without folding or growing.
/// So a full segment costs it a tenth of its time at most.
const PAUSE_FACTOR: u64 = 9;
/// But recording resumes within this many nanoseconds of there being room.
const LONGEST_PAUSE: u64 = 1_000_000_000;

/// # Safety
///
/// The caller names the rule under which the result is not used once `owned` has gone.
unsafe fn lasting<T>(owned: &T) -> &'static T {
    // SAFETY: the caller's promise.
    unsafe { &*std::ptr::from_ref(owned) }
}

/// The calling thread's state, and the attachment that it belongs to.
pub(crate) struct ThreadRef<'a> {
    pub(super) state: &'a mut ThreadState,
    pub attachment: &'a Arc<Attachment>,
    /// There is none once the thread is ending.
    pub(super) cache: Option<&'a HandleCache>,
}

impl ThreadRef<'_> {
    pub fn writer(&self) -> Writer<'_> {
        self.attachment.writer()
    }

    /// Runs `work` as a thread that has the process's shared entries, or else as this one.
    pub(super) fn share_unless_busy<T>(mut self, mut work: impl FnMut(ThreadRef) -> T) -> T {
        let (attachment, role) = (self.attachment, self.state.role);
        let shared = |state: &mut ThreadState| {
            state.role = role;
            work(ThreadRef { state, attachment, cache: None })
        };
        // Without a home, the shared state would take a slot to make one.
        let shares = !self.state.sharing.is_busy() && self.require_home().is_ok();
        shares.then(|| attachment.shared.borrow(shared)).flatten().unwrap_or_else(|| work(self))
    }

    /// Runs something that may need room, and counts the shortage if it finds none.
    pub fn with_room<T>(&mut self, work: impl FnOnce(Writer) -> Result<T>) -> Result<T> {
        self.claim(work)
    }

    /// The same, for finding what will be kept.
    pub(super) fn claim<T>(
        &mut self,
        work: impl FnOnce(Writer<'static>) -> Result<T>,
    ) -> Result<T> {
        let writer = self.attachment.lasting().writer();
        // Most calls meet no shortage, and need no clock. So the first pause has no length.
        let start = self.state.pauses.iter().any(Option::is_some).then(sys::monotonic_clock);
        let [slots, headroom, memory, format] = self.state.pauses.each_mut().map(|pause| {
            pause.take_if(|pause| start >= Some(pause.until) || writer.room() != pause.room);
            pause.is_some()
        });
        let result =
            work(writer.in_steps().resigned_to(Resigned { slots, headroom, memory, format }));
        let [slots, headroom, memory, format] = &mut self.state.pauses;
        let (shortage, pause) = match result {
            Err(Fault::NoSlot) => (Some(Shortage::Slots), slots),
            Err(Fault::NearlyFull) => (Some(Shortage::Memory), headroom),
            Err(Fault::NoMemory | Fault::NoAddressSpace) => (Some(Shortage::Memory), memory),
            Err(Fault::OlderWriter) => (None, format),
            _ => return result,
        };
        shortage.inspect(|&shortage| self.attachment.count(shortage));
        pause.get_or_insert_with(|| {
            let now = sys::monotonic_clock();
            let length =
                (now.saturating_sub(start.unwrap_or(now)) * PAUSE_FACTOR).min(LONGEST_PAUSE);
            Pause { until: now + length, room: writer.room() }
        });
        if upkeep::is_folding(writer) {
            self.catch_up();
        }
        result
    }

    /// Takes a short step of what earlier calls have left undone. It may allocate and make system
    /// calls, so an update to a series that the thread has used before must not come here.
    pub(super) fn catch_up(&mut self) {
        self.state.free_some_remains();
        if upkeep::is_behind(self.writer()) {
            let _ = self.attachment.keep_up(None);
        }
    }

    fn claim_slot(&mut self, tenant: Tenant) -> Result<Tenancy> {
        let identity = self.attachment.presence.identity();
        self.claim(|writer| slot_table::claim(writer, identity, tenant)).map(Tenancy::new)
    }

    /// A free slot, for a task that begins `now`.
    pub(super) fn claim_task_slot(&mut self, now: u64) -> Result<Box<Claimed>> {
        // A process keeps its home to the end, so that is never a task's slot.
        self.require_home()?;
        let tenancy = self.claim_slot(self.attachment.task(now))?;
        let attachment = Arc::clone(self.attachment);
        Ok(Box::new(Claimed { index: tenancy.index, tenancy: tenancy.into(), attachment }))
    }

    /// An annex that no slot has.
    pub(super) fn claim_annex(&mut self) -> Result<Annex<'static>> {
        let unused = lock(&self.attachment.annexes).pop();
        unused.map_or_else(|| self.claim(Annex::claim), Ok)
    }

    /// The thread's slot, claimed if need be, and put in its handle cache.
    pub(super) fn slot(&mut self) -> Result<Slot<'static>> {
        if self.attachment.home.get().is_none() {
            upgrade::check(*self.writer())?;
        }
        let row = match self.state.row.take() {
            Some(row) => row,
            None => Box::new(Row::new(self.claim_slot(tenant(self.state.role))?)),
        };
        // SAFETY: rules 2 and 3.
        let row = unsafe { lasting::<Row>(self.state.row.insert(row)) };
        self.move_in(row.slot.home(), Some(row.index))?;
        let key = self.attachment.key.aside(handle_cache::is_lent_in(self.attachment.key));
        let switch = Switch::Waits.word(self.attachment.lasting().file().writable_header());
        self.cache.inspect(|cache| cache.slots.set(key, (OwnSlot { slot: row.slot, row }, switch)));
        Ok(row.slot)
    }

    /// Gives the thread a slot if there is one, and the process a home in any case.
    pub(super) fn take_row(&mut self) -> Result<()> {
        match self.slot() {
            _ if self.attachment.home.get().is_some() => Ok(()),
            Err(fault) if !fault.is_shortage() => Err(fault),
            _ => {
                let (identity, tenant) =
                    (self.attachment.presence.identity(), tenant(self.state.role));
                let home = self.claim(|writer| roster::claim_stand_in(writer, identity, tenant))?;
                self.move_in(home, None)
            }
        }
    }

    /// Gives the process a home if it has none yet. Until then it may record nothing.
    pub fn require_home(&mut self) -> Result<()> {
        if self.attachment.home.get().is_none() { self.take_row() } else { Ok(()) }
    }

    /// Makes `home` the process's, unless it has one.
    fn move_in(&self, home: Home<'static>, index: Option<usize>) -> Result<()> {
        let (attachment, writer) = (self.attachment, self.attachment.writer());
        if attachment.home.get().is_none() {
            upgrade::admit(writer)?;
            attachment.home.get_or_init(|| (home, index));
            // Beside older workers we go on even so: a classic lock is the best that there is here.
            if attachment.presence.identity().sign == Sign::ClassicLock {
                upgrade::require(writer, upgrade::CLASSIC_LOCKS)?;
            }
            if writer.id().get().is_multiple_of(FOLD_EVERY) || upkeep::is_behind(writer) {
                // Damage is for readers and for the calls that need the damaged part to report.
                let _ = attachment.keep_up(Some(Effort::Routine));
            }
        }
        Ok(())
    }

    /// Sets the role of the threads and tasks that take a slot from now on.
    pub fn set_process_role(&self, role: NameId) {
        self.attachment.role.store(role, Relaxed);
        if let Some((stand_in, None)) = self.attachment.home.get() {
            stand_in.set_role(role);
        }
    }

    pub fn set_role(&mut self, role: NameId) {
        self.state.set_role(role);
        // Held series of kinds with a role label are other series now.
        self.cache.inspect(|cache| cache.clear());
        let _ = self.slot().map(|slot| slot.set_role(role));
    }

    /// The thread's entries for `definition`, which is registered if need be.
    pub(super) fn kind(
        &mut self,
        definition: &Arc<Definition>,
    ) -> Result<&'static RefCell<KindCache>, RegisterError> {
        let same = |cache: &RefCell<KindCache>| {
            cache.try_borrow().is_ok_and(|cache| cache.is_for(definition))
        };
        let mut caches = self.state.kinds.get(&definition.name).into_iter().flatten();
        if let Some(cache) = caches.find(|cache| same(cache)) {
            // SAFETY: rule 2.
            return Ok(unsafe { lasting(&**cache) });
        }
        self.require_home()?;
        self.state.registrations_until_sweep =
            self.state.registrations_until_sweep.checked_sub(1).unwrap_or_else(|| {
                self.close_removed();
                self.state.kinds.len() / 8
            });
        let mut exports = std::mem::take(&mut self.state.exports);
        let registration = self.with_room(|writer| {
            match Registration::open_among(writer, definition, &mut exports) {
                Err(RegisterError::Fault(fault)) => Err(fault),
                opened => Ok(opened),
            }
        });
        self.state.exports = exports;
        let registration = registration??;
        if registration.shares_kind() {
            // A redeploy, or a rollback: the other definition's last user may have gone.
            let _ = self.attachment.keep_up(Some(Effort::Routine));
        }
        let caches = self.state.kinds.entry(definition.name.clone()).or_default();
        let cache = push_mut(
            caches,
            Box::new(RefCell::new(KindCache::new(registration, definition, self.state.role))),
        );
        // SAFETY: rule 2.
        Ok(unsafe { lasting(&**cache) })
    }

    /// Lets go of the kinds that have been removed, and frees all of their caches now.
    pub fn free_removed(&mut self) {
        self.close_removed();
        self.state.remains.clear();
    }

    /// The same for a recording call, which leaves most of the caches to later ones.
    pub(super) fn close_removed(&mut self) {
        let writer = self.attachment.writer();
        self.state.kinds.retain(|_, caches| {
            let removed = |cache: &mut Box<RefCell<KindCache>>| {
                cache
                    .try_borrow_mut()
                    .is_ok_and(|cache| cache.registration.kind().is_removed(*writer))
            };
            for cache in caches.extract_if(.., removed) {
                self.cache.inspect(|cache| cache.clear());
                self.state.remains.push(cache.into_inner().close(writer));
            }
            !caches.is_empty()
        });
        self.state.free_some_remains();
    }
}
