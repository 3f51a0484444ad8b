//! Memory that a forked child finds empty, and state that belongs to one process alone.
//!
//! A child never meets a lock that one of its parent's threads held, and notices that it is new
//! without being told. The kernel empties the memory where it has `MADV_WIPEONFORK`. Elsewhere a
//! `pthread_atfork` handler does, which misses only a fork that bypasses libc.
//!
//! Nothing here uses `Once`, since a fork in the middle of one would hang the child.

use std::cell::Cell;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use std::time::Duration;

use memmap2::{MmapMut, MmapRaw};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};

use super::{backend, os, pids};
use crate::sys::common::{ExitHandler, keep_for_ever, unique};

/// All zeros in a new process.
struct Page {
    id: AtomicU64,
    /// The thread that is forking, or that must not overlap a fork.
    fork_gate: AtomicU32,
}

static PAGE: AtomicPtr<Page> = AtomicPtr::new(ptr::null_mut());
static HOOKED: AtomicBool = AtomicBool::new(false);
static KERNEL_WIPES: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The calling thread's [`ThreadMemory`]. A child has only the thread that forked.
    static OWN_MEMORY: Cell<Option<NonNull<[u8]>>> = const { Cell::new(None) };
}

/// Whether the kernel itself tells a child that it is one, however it was forked.
pub(super) fn kernel_wipes() -> bool {
    KERNEL_WIPES.load(Relaxed)
}

#[inline]
fn existing_page() -> Option<&'static Page> {
    // SAFETY: once published, the page is never unmapped, and all zeros is a valid `Page`.
    unsafe { PAGE.load(Acquire).as_ref() }
}

fn page() -> io::Result<&'static Page> {
    loop {
        // Threads that race here each register the hooks, which does no harm.
        if !HOOKED.load(Acquire) {
            let wipes = !backend::is_forced_portable()? && os::can_wipe_on_fork();
            KERNEL_WIPES.store(wipes, Relaxed);
            // SAFETY: the handlers are safe, and libc forgets them if their library is unloaded.
            match unsafe { libc::pthread_atfork(Some(close_gate), Some(open_gate), Some(in_child)) }
            {
                0 => HOOKED.store(true, Release),
                error => return Err(io::Error::from_raw_os_error(error)),
            }
        }
        if let Some(page) = existing_page() {
            return Ok(page);
        }
        let memory = map_wiped(size_of::<Page>())?;
        let new = memory.as_mut_ptr().cast();
        if PAGE.compare_exchange(ptr::null_mut(), new, AcqRel, Acquire).is_ok() {
            std::mem::forget(memory);
        }
    }
}

fn map_wiped(bytes: usize) -> io::Result<MmapRaw> {
    let map = MmapRaw::from(MmapMut::map_anon(bytes)?);
    if kernel_wipes() {
        // SAFETY: the range is the mapping that we have just made, and nobody else knows of it.
        unsafe { os::wipe_on_fork(start_of(&map).cast(), bytes) }?;
    }
    Ok(map)
}

fn start_of(map: &MmapRaw) -> NonNull<u8> {
    NonNull::new(map.as_mut_ptr()).unwrap_or(NonNull::dangling())
}

extern "C" fn in_child() {
    pids::notice_fork();
    let Some(page) = existing_page() else { return };
    // The parent closed the gate to fork, so an open one shows that the kernel has done the job.
    if page.fork_gate.swap(0, Relaxed) == 0 && page.id.load(Relaxed) == 0 {
        return;
    }
    page.id.store(0, Relaxed);
    let Some(memory) = OWN_MEMORY.get() else { return };
    let (start, bytes) = (memory.cast::<u8>(), memory.len());
    let (access, flags) =
        (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED);
    // SAFETY: the range is this thread's own mapping, whose user expects to find it zeroed.
    unsafe {
        // Fresh pages, since zeroing the old ones would copy every one of them first.
        let mapped =
            bytes.try_into().map(|len| mmap_anonymous(Some(start.addr()), len, access, flags));
        if !matches!(mapped, Ok(Ok(_))) {
            start.write_bytes(0, bytes);
        }
    }
}

/// Runs `work` while no other thread is in `fork`.
pub(super) fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    close_gate();
    let result = work();
    open_gate();
    result
}

extern "C" fn close_gate() {
    let Some(Page { fork_gate, .. }) = existing_page() else { return };
    let thread = os::thread_id();
    while fork_gate.compare_exchange(0, thread, Acquire, Relaxed).is_err_and(|by| by != thread) {
        std::thread::sleep(Duration::from_micros(20));
    }
}

extern "C" fn open_gate() {
    if let Some(page) = existing_page() {
        let _ = page.fork_gate.compare_exchange(os::thread_id(), 0, Release, Relaxed);
    }
}

/// Has libc call `H` at `exit`.
#[cfg(target_env = "gnu")]
pub fn at_exit<H: ExitHandler>() {
    use std::ffi::{c_int, c_void};
    type Handler = extern "C" fn(*mut c_void, c_int);
    unsafe extern "C" {
        static __dso_handle: u8;
        fn __cxa_atexit(handler: Handler, argument: *mut c_void, library: *const u8) -> c_int;
    }
    extern "C" fn run<H: ExitHandler>(_: *mut c_void, status: c_int) {
        H::at_exit(Some(status as u8));
    }
    // SAFETY: this is what `atexit` does, but for the status, which glibc passes to every such handler.
    // Unlike one of `on_exit`, it is run before its library is unloaded.
    unsafe { __cxa_atexit(run::<H>, std::ptr::null_mut(), &raw const __dso_handle) };
}

/// Has libc call `H` at `exit`.
#[cfg(not(target_env = "gnu"))]
pub fn at_exit<H: ExitHandler>() {
    extern "C" fn run<H: ExitHandler>() {
        H::at_exit(None);
    }
    // SAFETY: the handler is safe, and libc runs it before its library is unloaded.
    unsafe { libc::atexit(run::<H>) };
}

/// Tells a process from its ancestors, which a pid cannot do across pid namespaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId(u64);

impl ProcessId {
    /// That of the calling process.
    #[inline]
    pub fn current() -> io::Result<Self> {
        match existing_page().map_or(0, |page| page.id.load(Relaxed)) {
            0 => Self::first(),
            id => Ok(Self(id)),
        }
    }

    #[cold]
    fn first() -> io::Result<Self> {
        let id = &page()?.id;
        if id.load(Relaxed) == 0 {
            let _ = id.compare_exchange(0, unique(), Relaxed, Relaxed);
        }
        Ok(Self(id.load(Relaxed)))
    }

    /// False in a forked child.
    #[inline]
    pub fn is_current(self) -> bool {
        existing_page().is_some_and(|page| page.id.load(Relaxed) == self.0)
    }
}

/// A static that each process has a value of its own for. A child leaks its parent's.
pub struct ProcessLocal<T>(AtomicPtr<(ProcessId, T)>);

impl<T: Default + Send + Sync> ProcessLocal<T> {
    /// One with no value yet.
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// This process's value, if it has ever asked for one.
    pub fn existing(&'static self) -> Option<&'static T> {
        // SAFETY: the pointer is null or comes from a box that is never freed.
        let (process, value) = unsafe { self.0.load(Acquire).as_ref() }?;
        process.is_current().then_some(value)
    }

    /// This process's value.
    pub fn get(&'static self) -> io::Result<&'static T> {
        loop {
            let inherited = self.0.load(Acquire);
            if let Some(value) = self.existing() {
                return Ok(value);
            }
            let new = Box::into_raw(Box::new((ProcessId::current()?, T::default())));
            keep_for_ever(self.0.compare_exchange(inherited, new, AcqRel, Acquire).unwrap_or(new));
        }
    }
}

/// Private memory of the calling thread that is all zeros at first, and again in a forked child.
/// A thread may have one at a time.
pub struct ThreadMemory {
    start: NonNull<u8>,
    _map: MmapRaw,
}

impl ThreadMemory {
    /// At least `bytes` bytes. A page costs nothing until it is touched.
    pub fn new(bytes: usize) -> io::Result<Self> {
        page()?;
        let map = map_wiped(bytes)?;
        OWN_MEMORY.set(Some(NonNull::slice_from_raw_parts(start_of(&map), bytes)));
        Ok(Self { start: start_of(&map), _map: map })
    }

    /// Its page-aligned start.
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }
}

impl Drop for ThreadMemory {
    fn drop(&mut self) {
        OWN_MEMORY.set(None);
    }
}
