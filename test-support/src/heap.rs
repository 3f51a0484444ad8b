//! An allocator that counts. Its figures are of the whole process, so measure in a forked child.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

static CALLS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

/// The `#[global_allocator]` that [`measure`] needs.
pub struct Counting;

// SAFETY: every call goes to the system's allocator, unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        PEAK.fetch_max(BYTES.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        CALLS.fetch_add(1, Relaxed);
        BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

/// What some work asked of the allocator.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// How often it allocated or freed.
    pub calls: usize,
    /// The most bytes that it held at once. A block that grows counts at both sizes while it moves.
    pub peak: usize,
}

/// Runs `work`, and says what it asked of the allocator.
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Usage) {
    let (calls, bytes) = (CALLS.load(Relaxed), BYTES.load(Relaxed));
    PEAK.store(bytes, Relaxed);
    let result = work();
    (result, Usage { calls: CALLS.load(Relaxed) - calls, peak: PEAK.load(Relaxed) - bytes })
}
