//! The task that has the calling thread. Calls that name no slot go to that task's.

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use crate::local::handle_cache;
use crate::local::task_slot::OwnedSlot;

thread_local! {
    /// Null, or the argument of a call of [`with`] that has not returned.
    static CURRENT: Cell<*const Arc<OwnedSlot>> = const { Cell::new(ptr::null()) };
}

/// Gives the thread to `task` during `work`.
#[inline(always)]
pub(super) fn with<T>(task: &Arc<OwnedSlot>, work: impl FnOnce() -> T) -> T {
    struct Outer(*const Arc<OwnedSlot>, Option<handle_cache::HandleId>);
    impl Drop for Outer {
        #[inline]
        fn drop(&mut self) {
            CURRENT.set(self.0);
            handle_cache::lend_in(self.1);
        }
    }
    let _outer = Outer(CURRENT.replace(task), handle_cache::lend_in(Some(task.opened.key)));
    work()
}

/// The task that has the thread. A forked child is no longer in its parent's.
#[inline]
pub(crate) fn get() -> Option<Arc<OwnedSlot>> {
    // SAFETY: see `CURRENT`.
    let task = unsafe { CURRENT.get().as_ref() }?;
    if !task.is_ours() {
        CURRENT.set(ptr::null());
        handle_cache::lend_in(None);
        return None;
    }
    Some(Arc::clone(task))
}
