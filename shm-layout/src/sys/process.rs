//! Clocks, ids, and the hooks that run at fork and exit.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

/// Nanoseconds since the Unix epoch.
pub fn wall_clock() -> u64 {
    nanoseconds(SystemTime::now())
}

/// `time` in nanoseconds since the Unix epoch.
pub fn nanoseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// The time that is `nanoseconds` after the Unix epoch.
pub fn system_time(nanoseconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanoseconds)
}

/// Nanoseconds on a clock that all processes share and that never steps.
#[inline]
pub fn monotonic_clock() -> u64 {
    clock_gettime(ClockId::CLOCK_MONOTONIC)
        .map_or(0, |now| now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64)
}

/// The calling thread's id.
pub fn thread_id() -> u32 {
    nix::unistd::gettid().as_raw() as u32
}

/// The inode number of this process's pid namespace; 0 without `/proc`.
pub fn pid_namespace() -> u64 {
    std::fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino())
}

/// Random bits from the kernel.
pub fn random() -> io::Result<u128> {
    let mut bytes = [0u8; 16];
    // SAFETY: the buffer is as long as we say. The kernel fills requests this small whole.
    match unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), bytes.len(), 0) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(u128::from_le_bytes(bytes)),
    }
}

/// Has libc call `before` and `after` around each `fork`, in the parent.
pub fn around_fork(before: extern "C" fn(), after: extern "C" fn()) {
    // SAFETY: the handlers are safe functions, and libc forgets them if their library is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(after), None) };
}

/// Has libc call `handler` at `exit`.
pub fn at_exit(handler: extern "C" fn()) {
    // SAFETY: as above.
    unsafe { libc::atexit(handler) };
}

#[cfg(kill_points)]
pub(crate) fn raise(signal: i32) {
    // SAFETY: no memory is involved.
    unsafe { libc::raise(signal) };
}
