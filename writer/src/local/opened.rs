//! An open segment, as all the handles that came from one `Segment` share it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::{fmt, io};

use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::memory::switch::Switch;
use shmstat_layout::sys::{self, SegmentFile};

use crate::error::Error;
use crate::local::attachment::Attachment;
use crate::local::handle_cache::HandleId;
use crate::local::thread;
use crate::local::thread_ref::ThreadRef;

/// How long recording goes without trying to attach again after a failure, in nanoseconds.
const ATTACH_PAUSE: u64 = 10_000_000;

/// It outlives `fork`, so it holds no lock and nothing of any one process.
pub(crate) struct Opened {
    id: u64,
    /// Equal for every `Opened` of one segment, so that a process attaches to it once.
    pub key: HandleId,
    pub file: Arc<SegmentFile>,
    /// The role that a forked child starts with.
    pub role: AtomicU16,
    pub shares_entries: AtomicBool,
    next_attach: AtomicU64,
    /// The serial of the attachment that knows of this. A child has to tell its own.
    known_to: AtomicU64,
}

impl Opened {
    /// Attaches at once, so that a failure shows at start-up and the process has a row.
    pub fn new(file: SegmentFile) -> Result<Arc<Self>, Error> {
        // The inode tells a segment from a copy of its file.
        let key =
            HandleId::from_random(file.geometry().id as u64 ^ file.inode_number().rotate_left(32));
        let this = Arc::new(Self {
            id: sys::unique(),
            key,
            file: Arc::new(file),
            role: 0.into(),
            shares_entries: false.into(),
            next_attach: 0.into(),
            known_to: 0.into(),
        });
        this.with_thread(|_| ())?;
        Ok(this)
    }

    #[cold]
    pub fn count(&self, shortage: Shortage) {
        if !sys::IS_INERT {
            shortage.count(self.file.writable_header());
        }
    }

    #[inline]
    pub fn is_off(&self, switch: Switch) -> bool {
        switch.is_off(self.file.header())
    }

    /// For set-up: runs `work` with the calling thread's state, and attaches first if need be.
    pub fn with_thread<T>(&self, work: impl FnMut(ThreadRef) -> T) -> Result<T, Error> {
        self.run(work).map_err(|cause| Error::Attach { segment: self.file.name(), cause })
    }

    /// The same for recording, which does not pay for another attach just after one has failed.
    pub fn try_with_thread<T>(&self, work: impl FnMut(ThreadRef) -> T) -> Option<T> {
        (!sys::IS_INERT && !self.is_paused()).then(|| self.run(work))?.ok()
    }

    /// Whether an attach has just failed.
    #[inline]
    pub fn is_paused(&self) -> bool {
        let next = self.next_attach.load(Relaxed);
        next != 0 && sys::monotonic_clock() < next
    }

    fn run<T>(&self, mut work: impl FnMut(ThreadRef) -> T) -> io::Result<T> {
        thread::with(self.key, &|| self.attach(), |thread| {
            // The thread may have attached through another `Segment`, which may be dropped first.
            if thread.attachment.serial != self.known_to.load(Relaxed) {
                let _ = self.attach();
            }
            work(thread)
        })
    }

    fn attach(&self) -> io::Result<Arc<Attachment>> {
        let attached = Attachment::open(self.id, self.key, &self.file, self.role.load(Relaxed));
        let pause = attached.is_err().then(|| sys::monotonic_clock() + ATTACH_PAUSE);
        self.next_attach.store(pause.unwrap_or(0), Relaxed);
        attached.iter().for_each(|attachment| self.known_to.store(attachment.serial, Relaxed));
        attached.inspect_err(|_| self.count(Shortage::Attach))
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if Attachment::close(self.id, self.key) {
            thread::release_closed();
        }
    }
}

impl fmt::Debug for Opened {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.file.name().fmt(formatter)
    }
}
