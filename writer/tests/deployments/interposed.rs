//! Functions of libc, replaced in this program alone. The linker gives these to shmstat and to
//! the standard library, so the code under test needs no hook.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr};

static WALL_CLOCK_STEP: AtomicI64 = AtomicI64::new(0);
static IGNORES_ADVICE: AtomicBool = AtomicBool::new(false);
static DISGUISES: AtomicBool = AtomicBool::new(false);
/// What to call before each `madvise` with some advice.
static HOOK: OnceLock<(c_int, fn())> = OnceLock::new();

/// Steps the wall clock of this process, and of the children that it forks later.
pub fn step_wall_clock(seconds: i64) {
    WALL_CLOCK_STEP.fetch_add(seconds, Relaxed);
}

/// Makes `madvise` succeed and do nothing, as it does under some emulators.
pub fn ignore_advice() {
    IGNORES_ADVICE.store(true, Relaxed);
}

/// Makes every file system look like a tmpfs, so that only a trial can show what it lacks.
pub fn disguise_file_systems() {
    DISGUISES.store(true, Relaxed);
}

/// Has `hook` called in each attach, while the descriptor of the new liveness lock is open.
pub fn while_locking(hook: fn()) {
    HOOK.set((libc::MADV_DONTFORK, hook)).unwrap();
}

/// Has `hook` called whenever a segment grows, and so while one is being created.
pub fn while_allocating(hook: fn()) {
    HOOK.set((libc::MADV_POPULATE_READ, hook)).unwrap();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    type Original = unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> c_int;
    // No `Once`: a fork in the middle of one would hang the child.
    static ORIGINAL: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: libc's function has this type, and gets the caller's arguments.
    unsafe {
        if ORIGINAL.load(Relaxed).is_null() {
            ORIGINAL.store(libc::dlsym(libc::RTLD_NEXT, c"clock_gettime".as_ptr()), Relaxed);
        }
        // A static program has no original to be found.
        let result =
            match std::mem::transmute::<*mut c_void, Option<Original>>(ORIGINAL.load(Relaxed)) {
                Some(original) => original(clock, time),
                None => libc::syscall(libc::SYS_clock_gettime, clock, time) as c_int,
            };
        if result == 0 && matches!(clock, libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE) {
            (*time).tv_sec += WALL_CLOCK_STEP.load(Relaxed);
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn madvise(start: *mut c_void, length: usize, advice: c_int) -> c_int {
    if IGNORES_ADVICE.load(Relaxed) {
        return 0;
    }
    if let Some((_, hook)) = HOOK.get().filter(|hook| hook.0 == advice && !start.is_null()) {
        hook();
    }
    // SAFETY: the caller's arguments.
    unsafe { libc::syscall(libc::SYS_madvise, start, length, advice) as c_int }
}

#[cfg_attr(target_env = "gnu", unsafe(export_name = "fstatfs64"))]
#[cfg_attr(not(target_env = "gnu"), unsafe(no_mangle))]
unsafe extern "C" fn fstatfs(file: c_int, found: *mut libc::statfs) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        let result = libc::syscall(libc::SYS_fstatfs, file, found) as c_int;
        if result == 0 && DISGUISES.load(Relaxed) {
            (*found).f_type = libc::TMPFS_MAGIC as _;
        }
        result
    }
}
