//! Statuses and their messages, and the boundary at which a panic stops.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use shmstat::{Error, OpenError, reader};

/// What set-up returns: 0, or why it failed. A later release may have more reasons.
pub type shmstat_status = i32;
pub const SHMSTAT_OK: shmstat_status = 0;
/// An argument, a definition or an option breaks a rule.
pub const SHMSTAT_INVALID: shmstat_status = 1;
/// There is no such segment.
pub const SHMSTAT_NOT_FOUND: shmstat_status = 2;
/// There is one already.
pub const SHMSTAT_EXISTS: shmstat_status = 3;
/// This user may not open the segment, or must not trust it.
pub const SHMSTAT_DENIED: shmstat_status = 4;
/// Another kind exports one of the same names.
pub const SHMSTAT_COLLISION: shmstat_status = 5;
/// A limit is in the way.
pub const SHMSTAT_FULL: shmstat_status = 6;
/// Other processes were in the way. Try again.
pub const SHMSTAT_BUSY: shmstat_status = 7;
/// The file is damaged, or is no segment.
pub const SHMSTAT_DAMAGED: shmstat_status = 8;
/// The segment needs a later release.
pub const SHMSTAT_TOO_NEW: shmstat_status = 9;
/// Anything else.
pub const SHMSTAT_FAILED: shmstat_status = 10;

thread_local!(static MESSAGE: RefCell<CString> = RefCell::default());

/// Why this thread's last failed call failed, in one line. It lasts until the next one fails.
#[unsafe(no_mangle)]
pub extern "C" fn shmstat_error() -> *const c_char {
    MESSAGE.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(crate) struct Failure(shmstat_status, String);

pub(crate) fn invalid(cause: impl Into<String>) -> Failure {
    Failure(SHMSTAT_INVALID, cause.into())
}

pub(crate) fn required<T>(what: &str, pointer: Option<T>) -> Result<T, Failure> {
    pointer.ok_or_else(|| invalid(format!("{what} is null")))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::Open { cause, .. } | Error::Read(reader::Error::Open { cause, .. }) => {
                match cause {
                    OpenError::NotFound => SHMSTAT_NOT_FOUND,
                    OpenError::Exists => SHMSTAT_EXISTS,
                    OpenError::BadName => SHMSTAT_INVALID,
                    OpenError::PermissionDenied | OpenError::Symlink | OpenError::Untrusted(_) => {
                        SHMSTAT_DENIED
                    }
                    OpenError::Foreign | OpenError::Truncated(_) | OpenError::DamagedHeader => {
                        SHMSTAT_DAMAGED
                    }
                    OpenError::TooNew(_) => SHMSTAT_TOO_NEW,
                    OpenError::NoRoom => SHMSTAT_FULL,
                    _ => SHMSTAT_FAILED,
                }
            }
            Error::Invalid { .. } => SHMSTAT_INVALID,
            Error::Collision { .. } => SHMSTAT_COLLISION,
            Error::Full { .. } => SHMSTAT_FULL,
            Error::Busy { .. } | Error::Read(reader::Error::Busy { .. }) => SHMSTAT_BUSY,
            Error::Damaged { .. } | Error::Read(reader::Error::Damaged { .. }) => SHMSTAT_DAMAGED,
            Error::TooNew { .. } => SHMSTAT_TOO_NEW,
            _ => SHMSTAT_FAILED,
        };
        Self(status, error.to_string())
    }
}

/// Runs a call that cannot fail. Nothing here should panic, and this is in case something does.
#[inline(always)]
pub(crate) fn contained<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(std::mem::forget).ok()
}

/// Runs a call that can.
pub(crate) fn reported(work: impl FnOnce() -> Result<(), Failure>) -> shmstat_status {
    let panicked = || Err(Failure(SHMSTAT_FAILED, "shmstat has met a bug of its own".into()));
    let Err(Failure(status, cause)) = contained(work).unwrap_or_else(panicked) else {
        return SHMSTAT_OK;
    };
    let cause = CString::new(cause.replace('\0', "\\0")).unwrap_or_default();
    let _ = MESSAGE.try_with(|message| message.replace(cause));
    status
}

/// The same for one that makes a handle. After a failure that is null.
pub(crate) fn made<T>(
    out: Option<&mut MaybeUninit<Option<Box<T>>>>,
    make: impl FnOnce() -> Result<T, Failure>,
) -> shmstat_status {
    reported(|| {
        let out = required("the place for the result", out)?.write(None);
        *out = Some(Box::new(make()?));
        Ok(())
    })
}
