//! This process's place in one segment: its attach id, its sign of life, and its home.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, TryLockError};
use std::time::Duration;

use shmstat_layout::counts::notes;
use shmstat_layout::memory::access::{AttachId, Effort, Folded, Host, Writer};
use shmstat_layout::memory::identity::{Life, Sign};
use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::model::compat::push_mut;
use shmstat_layout::model::exit_cause::ExitCause;
use shmstat_layout::model::fault::{Fault, Result};
use shmstat_layout::ops::notebook::{self, Notebook};
use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::slot::{Home, Tenant};
use shmstat_layout::sys::{
    self, ExitHandler, OomKills, Presence, Probe, ProcessLocal, SegmentFile, lock,
};

use crate::local::handle_cache::HandleId;
use crate::local::panics;
use crate::local::shared_entries::SharedEntries;
use crate::local::thread_state::{Annexes, SlotSource, Tenancy, ThreadState};
use crate::local::upkeep::SharedUpkeep;
use crate::values::gauge::GaugeCells;

/// How long the file system's free space is remembered, in nanoseconds.
const CEILING_LIFE: u64 = 100_000_000;

/// What a Rust program exits with when `main` panics.
const PANIC_STATUS: u8 = 101;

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
    pub(super) shared: SharedEntries<ThreadState>,
    pub(super) annexes: Annexes,
    pub(super) gauges: Mutex<GaugeCells>,
    /// Whether every handle has been dropped.
    pub(super) closed: AtomicBool,
    /// Whether the process has said that it has failed, after which its exit is never orderly.
    failed: AtomicBool,
    pub oom_kills: Mutex<OomKills>,
    /// The ids of the open segments that have used it.
    openers: Mutex<BTreeSet<u64>>,
    upkeep: SharedUpkeep,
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
            None => Arc::clone(push_mut(&mut all, Arc::new(Self::new(key, file, role)?))),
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
        if std::thread::panicking() {
            this.fail_by_panic();
        } else {
            this.mark_orderly(None);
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
        // A child inherits the handlers. One that is forked in between only registers them twice.
        static HOOKED: AtomicBool = AtomicBool::new(false);
        if !HOOKED.load(Relaxed) && !sys::IS_INERT {
            sys::at_exit::<Self>();
            panics::watch(before_unwinding);
            HOOKED.store(true, Relaxed);
        }
        Ok(Self {
            key,
            serial: sys::unique(),
            role: role.into(),
            home: OnceLock::new(),
            parked: Mutex::default(),
            shared: SharedEntries::default(),
            annexes: Mutex::default(),
            gauges: Mutex::default(),
            closed: AtomicBool::new(false),
            failed: AtomicBool::new(false),
            oom_kills: Mutex::default(),
            openers: Mutex::default(),
            upkeep: SharedUpkeep::default(),
            ceiling: AtomicUsize::new(usize::MAX),
            ceiling_expires: AtomicU64::new(0),
            presence: Presence::new(file)?,
        })
    }

    pub fn writer(&self) -> Writer<'_> {
        self.file().writer(self.presence.id(), self)
    }

    pub(super) fn lasting(&self) -> &'static Self {
        // SAFETY: rule 1. An attachment is in an `Arc`, and so stays where it is.
        unsafe { &*std::ptr::from_ref(self) }
    }

    /// See [`SharedUpkeep::step`].
    pub(super) fn keep_up(&self, effort: Option<Effort>) -> Result<Folded> {
        self.upkeep.step(self.lasting().writer(), effort)
    }

    #[cold]
    pub fn count(&self, shortage: Shortage) {
        shortage.count(self.file().writable_header());
    }

    pub fn mark_orderly(&self, status: Option<u8>) {
        let is_blamed = || notes::cause(*self.writer(), self.presence.id()) != ExitCause::Unknown;
        if let Some((home, _)) = self.home.get() {
            // From now on a free lock is proof of our death, so it must not be free before that.
            self.presence.renew();
            if !self.failed.load(Relaxed) && !is_blamed() {
                home.mark_orderly(sys::wall_clock(), status);
            }
        }
    }

    /// Writes notes on processes. That takes a home.
    pub fn with_notes<T>(&self, work: impl FnOnce(&Notebook) -> Result<T>) -> Result<T> {
        self.home.get().ok_or(Fault::NoSlot)?;
        notebook::with(self.writer(), work)
    }

    /// The requests that this process has in flight, encoded.
    pub fn requests(&self) -> Vec<Vec<u8>> {
        notebook::requests_of(*self.writer(), self.presence.id()).unwrap_or_default()
    }

    /// Says that this process is about to die of `cause`. With no room for that, the cause is unknown.
    pub fn fail(&self, cause: ExitCause, stack: &str, requests: &[Vec<u8>]) {
        self.failed.store(true, Relaxed);
        self.home.get().inspect(|(home, _)| home.unmark_orderly());
        let _ = self.with_notes(|notes| {
            notes.cause(self.presence.id(), cause)?;
            notes.failure(stack, sys::resident_bytes())?;
            notes.requests(self.presence.id(), requests)
        });
    }

    fn fail_by_panic(&self) {
        panics::with_last(|panic| {
            let requests = panic.requests.iter().find(|(serial, _)| *serial == self.serial);
            self.fail(ExitCause::Exception, &panic.stack(), requests.map_or(&[], |found| &found.1));
        });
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

    fn keep_requests(&self, process: AttachId, requests: &[Vec<u8>]) {
        // The departure still says how many there were.
        let _ = self.with_notes(|notes| notes.requests(process, requests));
    }

    fn take_step(&self, effort: Effort) -> Result<Folded> {
        self.keep_up(Some(effort))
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

impl ExitHandler for Attachment {
    fn at_exit(status: Option<u8>) {
        for_each(|attachment| {
            if status == Some(PANIC_STATUS) {
                attachment.fail_by_panic();
            }
            attachment.mark_orderly(status);
        });
    }
}

/// Returns each attachment's requests, which unwinding is about to end.
fn before_unwinding(stack: &dyn Fn() -> String) -> panics::Requests {
    let mut requests = Vec::new();
    if cfg!(panic = "abort") {
        for_each(|it| it.fail(ExitCause::Exception, &stack(), &it.requests()));
    } else if sys::is_main_thread() {
        // Only a panic of the main thread ends a process, and others may be frequent.
        for_each(|it| requests.push((it.serial, it.requests())));
    }
    requests
}

fn for_each(mut work: impl FnMut(&Attachment)) {
    let Some(attachments) = ATTACHMENTS.existing() else { return };
    // Bounded, since `exit` may have been called by a signal handler that interrupted the holder.
    for _ in 0..100 {
        match attachments.try_lock() {
            Ok(attachments) => return attachments.iter().for_each(|attachment| work(attachment)),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(100)),
            Err(TryLockError::Poisoned(_)) => return,
        }
    }
}
