//! Strings and arrays, as C passes them.

use std::borrow::Cow;
use std::ffi::{CStr, c_char};

use crate::status::{Failure, invalid, required};

/// Some bytes, which need not end in NUL.
#[repr(C)]
pub struct shmstat_text {
    pub data: *const c_char,
    pub length: usize,
}

/// Empty if `start` is null.
///
/// # Safety
///
/// Otherwise it points to `count` items, which stay as they are for `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// # Safety
///
/// As for [`array`].
#[inline]
pub(crate) unsafe fn text<'a>(data: *const c_char, length: usize) -> Cow<'a, str> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { array(data.cast::<u8>(), length) };
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8, and much quicker to check.
        return unsafe { str::from_utf8_unchecked(bytes) }.into();
    }
    String::from_utf8_lossy(bytes)
}

/// # Safety
///
/// `start` is null, or a string that ends in NUL and stays as it is for `'a`.
pub(crate) unsafe fn bytes<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// # Safety
///
/// As for [`bytes`].
pub(crate) unsafe fn optional<'a>(
    what: &str,
    start: *const c_char,
) -> Result<Option<&'a str>, Failure> {
    let checked = |found: &'a CStr| {
        found.to_str().map_err(|_| invalid(format!("{what} {found:?} is not UTF-8")))
    };
    // SAFETY: the caller's promise.
    unsafe { bytes(start) }.map(checked).transpose()
}

/// # Safety
///
/// As for [`bytes`].
pub(crate) unsafe fn string<'a>(what: &str, start: *const c_char) -> Result<&'a str, Failure> {
    // SAFETY: the caller's promise.
    required(what, unsafe { optional(what, start) }?)
}
