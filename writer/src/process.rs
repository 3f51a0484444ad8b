//! What belongs to this process and not to its children.
//!
//! It all hangs from one page that the kernel zeroes at `fork`. So a child never meets a lock that
//! one of its parent's threads held, and notices that it is new without being told.

use std::io;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use shmstat_layout::sys::{self, WipedOnFork};

use crate::attachment::Attachment;

struct Page {
    process: AtomicPtr<Process>,
    /// The thread that is forking, or attaching; the two must not overlap.
    fork_gate: AtomicU32,
}

static PAGE: AtomicPtr<Page> = AtomicPtr::new(ptr::null_mut());
static HOOKED: AtomicBool = AtomicBool::new(false);

/// One process's state. A child leaks its parent's.
pub(crate) struct Process {
    /// Differs from that of every ancestor.
    pub token: u64,
    pub attachments: Mutex<Vec<Arc<Attachment>>>,
}

/// A number, never 0, that no earlier call in this process or its ancestors has had.
pub(crate) fn unique() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Relaxed) + 1
}

/// Locks a mutex whose holders leave it consistent at every step.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn existing_page() -> Option<&'static Page> {
    // SAFETY: once published, the page is never unmapped, and all zeros is a valid `Page`.
    unsafe { PAGE.load(Acquire).as_ref() }
}

// No `Once`: a fork in the middle of one would hang the child.
fn page() -> io::Result<&'static Page> {
    loop {
        if let Some(page) = existing_page() {
            // Threads that race here each register the hooks, which does no harm.
            if !HOOKED.load(Acquire) {
                sys::around_fork(close_fork_gate, open_fork_gate);
                sys::at_exit(mark_orderly_exit);
                HOOKED.store(true, Release);
            }
            return Ok(page);
        }
        let memory = WipedOnFork::new(size_of::<Page>())?;
        if PAGE
            .compare_exchange(ptr::null_mut(), memory.start().cast().as_ptr(), AcqRel, Acquire)
            .is_ok()
        {
            std::mem::forget(memory);
        }
    }
}

impl Process {
    /// This process, if it has ever attached.
    pub fn existing() -> Option<&'static Self> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        unsafe { existing_page()?.process.load(Acquire).as_ref() }
    }

    pub fn current() -> io::Result<&'static Self> {
        loop {
            if let Some(process) = Self::existing() {
                return Ok(process);
            }
            let page = page()?;
            // The loser of a race leaks these few bytes, once.
            let new =
                Box::into_raw(Box::new(Self { token: unique(), attachments: Mutex::default() }));
            let _ = page.process.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire);
        }
    }
}

/// Runs `work` while no other thread is in `fork`. A child made while the descriptor of a new
/// liveness lock is open would keep that lock alive after our death.
pub(crate) fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    close_fork_gate();
    let result = work();
    open_fork_gate();
    result
}

extern "C" fn close_fork_gate() {
    let Some(page) = existing_page() else { return };
    let thread = sys::thread_id();
    while page
        .fork_gate
        .compare_exchange(0, thread, Acquire, Relaxed)
        .is_err_and(|holder| holder != thread)
    {
        std::thread::sleep(Duration::from_micros(20));
    }
}

extern "C" fn open_fork_gate() {
    if let Some(page) = existing_page() {
        let _ = page.fork_gate.compare_exchange(sys::thread_id(), 0, Release, Relaxed);
    }
}

extern "C" fn mark_orderly_exit() {
    let Some(process) = Process::existing() else { return };
    // Bounded, since `exit` may have been called by a signal handler that interrupted the holder.
    for _ in 0..100 {
        match process.attachments.try_lock() {
            Ok(attachments) => {
                return attachments.iter().for_each(|attachment| attachment.mark_orderly());
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(100)),
            Err(TryLockError::Poisoned(_)) => return,
        }
    }
}
