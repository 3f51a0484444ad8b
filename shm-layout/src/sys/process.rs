//! Ids, and the hooks that run at fork and exit.

use std::io;
use std::os::unix::fs::MetadataExt;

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
