//! Keeps a server's signals away from shmstat's threads.

use std::mem::MaybeUninit;
use std::ptr;

/// Runs `start` with every signal blocked, so that a thread that it starts never takes one. A server
/// that blocks a signal in its own threads to wait for it would otherwise be killed through ours.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call fills the set that the next reads, and none can fail with these arguments.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let started = start();
    // SAFETY: as above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    started
}
