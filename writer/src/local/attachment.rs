//! This process's place in one segment: its attach id, its sign of life, and its home.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, TryLockError};
use std::time::Duration;

use shmstat_layout::memory::access::{AttachId, Host, Writer};
use shmstat_layout::memory::identity::{Life, Sign};
use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::slot::{Home, Tenant};
use shmstat_layout::sys::{self, Presence, Probe, ProcessLocal, SegmentFile, lock};

use crate::local::handle_cache::HandleId;
use crate::local::thread_state::{Annexes, SlotSource, Tenancy, ThreadState};
use crate::values::gauge::GaugeCells;

/// How long the file system's free space is remembered, in nanoseconds.
const CEILING_LIFE: u64 = 100_000_000;

static ATTACHMENTS: ProcessLocal<Mutex<Vec<Arc<Attachment>>>> = ProcessLocal::new();

/// Lives for as long as a thread or task of this process can store to the segment.
pub(crate) struct Attachment {
    pub(super) key: HandleId,
    /// Differs from that of every other attachment of this process and its ancestors.
    pub(super) serial: u64,
    /// The role of the slots that this process takes from now on.
    pub(super) role: AtomicU16,
    /// Where the process says who it is, and the index of that slot unless it is a stand-in. The
    /// process records nothing until it has one, and keeps it to the end.
    pub(super) home: OnceLock<(Home<'static>, Option<usize>)>,
    /// The states of threads that have ended.
    pub(super) parked: Mutex<Vec<ThreadState>>,
    pub(super) annexes: Annexes,
    pub(super) gauges: Mutex<GaugeCells>,
    /// Whether every handle has been dropped.
    pub(super) closed: AtomicBool,
    /// The ids of the open segments that have used it.
    openers: Mutex<BTreeSet<u64>>,
    ceiling: AtomicUsize,
    ceiling_expires: AtomicU64,
    // Last, since it keeps the mapping that the fields above point into.
    pub presence: Presence,
}

impl Attachment {
    /// This process's attachment to the segment with `key`, made with `role` if need be. It stays
    /// open until each `opener` has called [`close`](Self::close).
    pub(super) fn open(
        opener: u64,
        key: HandleId,
        file: &Arc<SegmentFile>,
        role: NameId,
    ) -> io::Result<Arc<Self>> {
        let mut all = lock(ATTACHMENTS.get()?);
        let found = all.iter().find(|attachment| attachment.key == key).cloned();
        let this = match found {
            Some(found) => found,
            None => Arc::clone(all.push_mut(Arc::new(Self::new(key, file, role)?))),
        };
        lock(&this.openers).insert(opener);
        Ok(this)
    }

    /// Says whether `opener` was the last. The threads that use the attachment then let go of it.
    pub(super) fn close(opener: u64, key: HandleId) -> bool {
        let is_unused = |attachment: &mut Arc<Self>| {
            let mut openers = lock(&attachment.openers);
            openers.remove(&opener);
            attachment.key == key && openers.is_empty()
        };
        let unused =
            ATTACHMENTS.existing().and_then(|all| lock(all).extract_if(.., is_unused).next());
        let Some(this) = unused else { return false };
        if !std::thread::panicking() {
            this.mark_orderly();
        }
        this.closed.store(true, Relaxed);
        true
    }

    /// A task that begins `now`, as it describes itself in a slot.
    #[inline]
    pub(super) fn task(&self, now: u64) -> Tenant {
        Tenant { thread_id: 0, taken_at: now, role: self.role.load(Relaxed) }
    }

    fn new(key: HandleId, file: &Arc<SegmentFile>, role: NameId) -> io::Result<Self> {
        // A child inherits the handler, and threads that race here only register it twice.
        static HOOKED: AtomicBool = AtomicBool::new(false);
        if !HOOKED.load(Relaxed) {
            sys::at_exit(mark_orderly_exit);
            HOOKED.store(true, Relaxed);
        }
        Ok(Self {
            key,
            serial: sys::unique(),
            role: role.into(),
            home: OnceLock::new(),
            parked: Mutex::default(),
            annexes: Mutex::default(),
            gauges: Mutex::default(),
            closed: AtomicBool::new(false),
            openers: Mutex::default(),
            ceiling: AtomicUsize::new(usize::MAX),
            ceiling_expires: AtomicU64::new(0),
            presence: Presence::new(file)?,
        })
    }

    pub fn writer(&self) -> Writer<'_> {
        self.file().writer(self.presence.id(), self)
    }

    #[cold]
    pub fn count(&self, shortage: Shortage) {
        shortage.count(self.file().writable_header());
    }

    pub fn mark_orderly(&self) {
        if let Some((home, _)) = self.home.get() {
            // From now on a free lock is proof of our death, so it must not be free before that.
            self.presence.renew();
            home.mark_orderly(sys::wall_clock());
        }
    }

    pub(super) fn file(&self) -> &SegmentFile {
        self.presence.segment()
    }

    fn with_probe<T>(&self, ask: impl FnOnce(&mut Probe) -> T) -> T {
        let descriptor = self.file().descriptor().ok();
        ask(&mut Probe::new(self.file(), *self.writer(), descriptor.as_ref()))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let identity = self.presence.identity();
        if let Some((home, _)) = self
            .home
            .get()
            .filter(|_| identity.sign == Sign::ClassicLock && self.presence.is_ours())
        {
            home.mark_detached(identity);
        }
    }
}

impl SlotSource for Attachment {
    fn reuse(&self, tenancy: &Tenancy, now: u64) {
        tenancy.slot.begin_tenure(self.presence.id(), self.presence.identity(), self.task(now));
    }

    fn keep(&self, tenancy: &mut Tenancy) -> bool {
        tenancy.slot.end_tenure();
        tenancy.vacate(&self.annexes);
        !self.closed.load(Relaxed)
    }

    fn give_up(&self, tenancy: &mut Tenancy) {
        tenancy.leave(self.writer(), &self.annexes);
    }
}

impl Host for Attachment {
    fn life_of(&self, process: AttachId) -> Life {
        self.with_probe(|probe| probe.life_of(process))
    }

    fn keep_dead(&self, processes: &mut BTreeSet<AttachId>) {
        // Checking the descriptor costs twice what a probe does.
        self.with_probe(|probe| processes.retain(|&process| probe.life_of(process) == Life::Dead));
    }

    fn renew(&self) -> bool {
        self.presence.renew()
    }

    fn is_current(&self) -> bool {
        self.presence.is_ours()
    }

    fn extend(&self, from: usize, to: usize) -> bool {
        let extended = self.file().extend(from, to).is_ok();
        if !extended {
            self.ceiling_expires.store(0, Relaxed);
        }
        extended
    }

    fn ceiling(&self) -> usize {
        let now = sys::monotonic_clock();
        if now >= self.ceiling_expires.load(Relaxed) {
            self.ceiling.store(self.file().ceiling(), Relaxed);
            self.ceiling_expires.store(now + CEILING_LIFE, Relaxed);
        }
        self.ceiling.load(Relaxed)
    }

    fn wall_clock(&self) -> u64 {
        sys::wall_clock()
    }
}

extern "C" fn mark_orderly_exit() {
    let Some(attachments) = ATTACHMENTS.existing() else { return };
    // Bounded, since `exit` may have been called by a signal handler that interrupted the holder.
    for _ in 0..100 {
        match attachments.try_lock() {
            Ok(attachments) => {
                return attachments.iter().for_each(|attachment| attachment.mark_orderly());
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(100)),
            Err(TryLockError::Poisoned(_)) => return,
        }
    }
}
