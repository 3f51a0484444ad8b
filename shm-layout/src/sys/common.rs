//! What is the same on every platform.

use std::process::ExitStatus;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

/// What a segment is opened for.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    /// Reading alone.
    Read,
    /// Writing, if its owner is this user, root or the one given, or if nobody else could have
    /// put it there.
    Write(Option<u32>),
    /// Writing, whoever owns it.
    WriteAnyOwner,
}

/// What is to be done at `exit`.
pub trait ExitHandler {
    /// Only glibc gives the status.
    fn at_exit(status: Option<u8>);
}

/// A number, never 0, that no earlier call in this process or its ancestors has had.
pub fn unique() -> u64 {
    unique_before(0)
}

/// The same, and no later call has the next `gap` numbers either.
pub fn unique_before(gap: u64) -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1 + gap, Relaxed) + 1
}

/// Never drops `value`. Unlike `forget`, it leaves it where a server's leak checker can see it.
pub fn keep_for_ever<T>(value: T) {
    static LAST: AtomicPtr<()> = AtomicPtr::new(std::ptr::null_mut());
    let kept = Box::leak(Box::new((AtomicPtr::default(), value)));
    *kept.0.get_mut() = LAST.swap(std::ptr::from_mut(kept).cast(), Relaxed);
}

/// Locks a mutex whose holders leave it consistent at every step.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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

/// How a process has ended, as `waitpid` tells it.
#[derive(Clone, Copy, Debug)]
pub struct WaitStatus(pub i32);

impl WaitStatus {
    /// Its exit code, if it called `exit`.
    pub fn code(self) -> Option<i32> {
        (self.0 & 0x7f == 0).then_some(self.0 >> 8 & 0xff)
    }

    /// The signal that has ended it, if one has. One that was only stopped or continued has none.
    pub fn signal(self) -> Option<i32> {
        let is_continued = cfg!(target_os = "freebsd") && self.0 == 0x13;
        Some(self.0 & 0x7f).filter(|&signal| signal != 0 && signal != 0x7f && !is_continued)
    }
}

impl From<ExitStatus> for WaitStatus {
    fn from(status: ExitStatus) -> Self {
        #[cfg(unix)]
        return Self(std::os::unix::process::ExitStatusExt::into_raw(status));
        #[cfg(not(unix))]
        return Self(status.code().unwrap_or(1) << 8);
    }
}
