//! A waker that is made only if it is used. Most futures finish in their first poll, and never use theirs.

use std::mem::ManuallyDrop;
use std::task::{RawWaker, RawWakerVTable, Waker};

type Make<'a> = &'a (dyn Fn() -> Waker + Sync);

/// Lends `work` a waker that stands for those that `make` gives.
#[inline(always)]
pub(crate) fn lend<T>(make: Make, work: impl FnOnce(&Waker) -> T) -> T {
    // SAFETY: `work` only borrows the waker, so `make` outlives every use of the pointer. Its clones
    // are `make`'s own wakers.
    let waker = unsafe { Waker::new(std::ptr::from_ref(&make).cast(), &VTABLE) };
    work(&ManuallyDrop::new(waker))
}

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake, |_| ());

unsafe fn made(make: *const ()) -> Waker {
    // SAFETY: the pointer is from `lend`.
    unsafe { (*make.cast::<Make>())() }
}

unsafe fn clone(make: *const ()) -> RawWaker {
    // SAFETY: likewise.
    let waker = ManuallyDrop::new(unsafe { made(make) });
    RawWaker::new(waker.data(), waker.vtable())
}

unsafe fn wake(make: *const ()) {
    // SAFETY: likewise.
    unsafe { made(make) }.wake();
}
