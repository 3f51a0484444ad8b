//! This process's place in one segment: its attach id, and the lock that says that it lives.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use shmstat_layout::access::{AttachId, Host, Writer};
use shmstat_layout::fold::{self, Effort};
use shmstat_layout::shortage::Shortage;
use shmstat_layout::slot::{Identity, Slot};
use shmstat_layout::sys::{self, LivenessLock, SegmentFile};

use crate::gauge::GaugeCells;
use crate::lines::LineId;
use crate::process::{self, Process, lock};
use crate::seat::Seat;
use crate::thread;

/// One attach in this many folds. The dead count where they lie, so a batch loses nothing, and the
/// others fork and exit faster.
const FOLD_EVERY: u64 = 8;
/// How long recording goes without trying to attach again after a failure, in nanoseconds.
const ATTACH_PAUSE: u64 = 10_000_000;

/// An open segment, as all the handles that came from one `Segment` share it. It outlives `fork`,
/// so it holds no lock.
pub(crate) struct Opened {
    /// Equal for every `Opened` of one segment, so that a process attaches to it once.
    pub key: LineId,
    pub file: Arc<SegmentFile>,
    /// The role that a forked child starts with.
    pub role: AtomicU16,
    next_attach: AtomicU64,
}

impl Opened {
    pub fn new(file: SegmentFile) -> Arc<Self> {
        // The inode tells a segment from a copy of its file.
        let key =
            LineId::from_random(file.geometry().id as u64 ^ file.inode_number().rotate_left(32));
        Arc::new(Self {
            key,
            file: Arc::new(file),
            role: AtomicU16::new(0),
            next_attach: AtomicU64::new(0),
        })
    }

    #[cold]
    pub fn count(&self, shortage: Shortage) {
        shortage.count(self.file.mapping().writable_words());
    }

    /// This process's attachment, made if need be.
    pub fn attach(self: &Arc<Self>) -> io::Result<Arc<Attachment>> {
        let mut attachments = lock(&Process::current()?.attachments);
        if let Some(attachment) = attachments.iter().find(|attachment| attachment.key == self.key) {
            let mut openers = lock(&attachment.openers);
            if !openers.iter().any(|opener| opener.as_ptr() == Arc::as_ptr(self)) {
                openers.push(Arc::downgrade(self));
            }
            return Ok(Arc::clone(attachment));
        }
        let attachment = Attachment::new(self).map(Arc::new).inspect_err(|_| {
            self.count(Shortage::Attach);
            self.next_attach.store(sys::monotonic_clock() + ATTACH_PAUSE, Relaxed);
        })?;
        attachments.push(Arc::clone(&attachment));
        drop(attachments);
        if attachment.lock.id().get().is_multiple_of(FOLD_EVERY) {
            // Damage is for readers and for the calls that need the damaged part to report.
            let _ = fold::fold(attachment.writer(), Effort::Routine);
        }
        Ok(attachment)
    }

    /// Whether an attach has failed so recently that recording should not pay for another.
    pub fn attach_is_paused(&self) -> bool {
        let next = self.next_attach.load(Relaxed);
        next != 0 && sys::monotonic_clock() < next
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        let Some(process) = Process::existing() else { return };
        let mut attachments = lock(&process.attachments);
        let last = |attachment: &Arc<Attachment>| {
            attachment.key == self.key && {
                let mut openers = lock(&attachment.openers);
                openers.retain(|opener| opener.strong_count() > 0);
                openers.is_empty()
            }
        };
        let Some(attachment) =
            attachments.iter().position(last).map(|at| attachments.swap_remove(at))
        else {
            return;
        };
        drop(attachments);
        if !std::thread::panicking() {
            attachment.mark_orderly();
        }
        attachment.closed.store(true, Relaxed);
        thread::release_closed();
    }
}

/// Lives for as long as a thread or task of this process can store to the segment.
pub(crate) struct Attachment {
    pub key: LineId,
    pub identity: Identity,
    /// The role of the slots that this process takes from now on.
    pub role: AtomicU16,
    /// The process's first slot, which it keeps to the end.
    pub home: OnceLock<Slot<'static>>,
    /// The seats of threads that have ended.
    pub parked: Mutex<Vec<Seat>>,
    pub gauges: Mutex<GaugeCells>,
    /// Whether every handle has been dropped.
    pub closed: AtomicBool,
    openers: Mutex<Vec<Weak<Opened>>>,
    lock: LivenessLock,
    // Last, since the fields above point into it.
    file: Arc<SegmentFile>,
}

impl Attachment {
    fn new(opened: &Arc<Opened>) -> io::Result<Self> {
        let file = Arc::clone(&opened.file);
        let (attached_wall, attached) = sys::both_clocks();
        let take_id = || AttachId::take(file.mapping().writable_words());
        let lock = process::without_forks(|| LivenessLock::acquire(file.reopen()?, take_id))?;
        Ok(Self {
            key: opened.key,
            identity: Identity {
                pid: std::process::id(),
                pid_namespace: sys::pid_namespace(),
                attached_wall,
                attached,
            },
            role: AtomicU16::new(opened.role.load(Relaxed)),
            home: OnceLock::new(),
            parked: Mutex::default(),
            gauges: Mutex::default(),
            closed: AtomicBool::new(false),
            openers: Mutex::new(vec![Arc::downgrade(opened)]),
            lock,
            file,
        })
    }

    pub fn writer(&self) -> Writer<'_> {
        Writer::new(
            self.file.mapping().writable_words(),
            self.file.geometry(),
            self.lock.id(),
            self,
        )
    }

    /// [`Attachment::writer`], for finding what will be cached.
    ///
    /// # Safety
    ///
    /// What comes of it must be kept only in this attachment or beside an `Arc` of it, or be used
    /// only while one is known to exist.
    pub unsafe fn lasting_writer(self: &Arc<Self>) -> Writer<'static> {
        // SAFETY: an `Arc`'s content does not move, and the caller keeps it alive.
        unsafe { &*Arc::as_ptr(self) }.writer()
    }

    #[cold]
    pub fn count(&self, shortage: Shortage) {
        shortage.count(self.file.mapping().writable_words());
    }

    pub fn mark_orderly(&self) {
        if let Some(home) = self.home.get() {
            home.mark_orderly(sys::wall_clock());
        }
    }
}

impl Host for Attachment {
    fn is_alive(&self, process: AttachId) -> bool {
        self.file.descriptor().map_or(true, |descriptor| descriptor.is_alive(process))
    }

    fn keep_dead(&self, processes: &mut BTreeSet<AttachId>) {
        // Checking the descriptor costs twice what a probe does.
        let descriptor = self.file.descriptor();
        processes.retain(|&process| descriptor.as_ref().is_ok_and(|file| !file.is_alive(process)));
    }

    fn extend(&self, from: usize, to: usize) -> bool {
        self.file.descriptor().and_then(|descriptor| descriptor.extend(from, to)).is_ok()
    }

    fn wall_clock(&self) -> u64 {
        sys::wall_clock()
    }
}
