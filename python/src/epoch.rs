//! Telling updates, for the price of one comparison, that Python must look around first.
//!
//! A series takes its shortcut only in the epoch in which Python last settled it. A new epoch
//! begins in the child of a fork, when a [`Watch`] sees a change, and when Python says so.

use std::ffi::{CString, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Condvar, Mutex, Once};
use std::time::Duration;

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};
use pyo3::prelude::*;

const INTERVAL: Duration = Duration::from_millis(200);
const STACK_BYTES: usize = 256 << 10;

/// Never 0, which is the epoch of a series that is not settled.
static EPOCH: AtomicU64 = AtomicU64::new(1);

#[pyfunction]
#[inline(always)]
pub fn epoch() -> u64 {
    EPOCH.load(Acquire)
}

#[pyfunction]
pub fn begin_epoch() {
    EPOCH.fetch_add(1, Relaxed);
}

/// Not through Python's own hooks, which a server that forks in C, as uWSGI does, never runs.
pub fn follow_forks() {
    extern "C" fn in_child() {
        begin_epoch();
    }
    static ONCE: Once = Once::new();
    // SAFETY: the handler only changes an atomic, and CPython never unloads an extension.
    ONCE.call_once(|| unsafe {
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

/// A thread that ends when one of some paths comes to name another file or none. An update may
/// make no system call, so it cannot look for itself.
///
/// The thread takes no signal, and never touches Python or the allocator. So it is harmless to a
/// fork, and costs no arena, which one of `std`'s would.
#[pyclass(frozen, module = "shmstat._native")]
pub struct Watch {
    shared: ManuallyDrop<Box<Shared>>,
    /// A `pthread_t`. With musl that is a pointer, which is not `Send`.
    thread: Option<usize>,
    process: u32,
}

struct Shared {
    paths: Vec<(CString, Option<Identity>)>,
    stop: Mutex<bool>,
    stopping: Condvar,
    ended: AtomicBool,
}

type Identity = (libc::dev_t, libc::ino_t, libc::uid_t, libc::mode_t);

fn identity(path: &CString) -> Option<Identity> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: the path ends in NUL, and the buffer is read only once the call has filled it.
    let found = unsafe {
        (libc::lstat(path.as_ptr(), found.as_mut_ptr()) == 0).then(|| found.assume_init())?
    };
    Some((found.st_dev, found.st_ino, found.st_uid, found.st_mode))
}

impl Shared {
    fn watch(&self) {
        let is_stopped = || {
            let Ok(stop) = self.stop.lock() else { return true };
            let waited = self.stopping.wait_timeout_while(stop, INTERVAL, |stop| !*stop);
            waited.map_or(true, |(stop, _)| *stop)
        };
        while !is_stopped() {
            if self.paths.iter().any(|(path, was)| identity(path) != *was) {
                self.ended.store(true, Relaxed);
                // So that whoever sees the new epoch finds that the watch has ended.
                EPOCH.fetch_add(1, Release);
                return;
            }
        }
    }

    /// # Safety
    ///
    /// The thread must be joined before `self` is freed.
    unsafe fn spawn(&self) -> Option<usize> {
        extern "C" fn run(shared: *mut c_void) -> *mut c_void {
            // SAFETY: see `spawn`.
            unsafe { &*shared.cast::<Shared>() }.watch();
            std::ptr::null_mut()
        }
        let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).ok()?;
        let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: the attributes are set up first, and the id is read only if a thread was made.
        let thread = unsafe {
            let (attributes, shared) = (attributes.as_mut_ptr(), std::ptr::from_ref(self));
            libc::pthread_attr_init(attributes);
            libc::pthread_attr_setstacksize(attributes, STACK_BYTES);
            let error = libc::pthread_create(thread.as_mut_ptr(), attributes, run, shared as _);
            libc::pthread_attr_destroy(attributes);
            (error == 0).then(|| thread.assume_init() as usize)
        };
        let _ = signals.thread_set_mask();
        thread
    }
}

#[pymethods]
impl Watch {
    #[new]
    fn new(paths: Vec<PathBuf>) -> Self {
        let paths =
            paths.into_iter().flat_map(|path| CString::new(path.into_os_string().into_vec()));
        let shared = ManuallyDrop::new(Box::new(Shared {
            paths: paths.map(|path| (path.clone(), identity(&path))).collect(),
            stop: Mutex::new(false),
            stopping: Condvar::new(),
            ended: AtomicBool::new(false),
        }));
        // SAFETY: `drop` joins it.
        Self { thread: unsafe { shared.spawn() }, shared, process: std::process::id() }
    }

    fn has_ended(&self) -> bool {
        self.shared.ended.load(Relaxed) || self.process != std::process::id()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // The child of a fork has no such thread, and may have the lock in any state.
        if self.process != std::process::id() {
            return;
        }
        if let Ok(mut stop) = self.shared.stop.lock() {
            *stop = true;
        }
        self.shared.stopping.notify_one();
        // SAFETY: the thread is this process's and is joined once. Then nothing else has the box.
        unsafe {
            self.thread.map(|thread| libc::pthread_join(thread as _, std::ptr::null_mut()));
            ManuallyDrop::drop(&mut self.shared);
        }
    }
}
