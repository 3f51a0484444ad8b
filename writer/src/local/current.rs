//! The task that has the calling thread. Calls that name no slot go to that task's.

use std::cell::RefCell;
use std::sync::Arc;

use crate::local::handle_cache;
use crate::local::task_slot::OwnedSlot;

thread_local! {
    static CURRENT: RefCell<Option<Arc<OwnedSlot>>> = const { RefCell::new(None) };
}

/// Gives the thread to `task`, and returns the task that had it.
#[inline]
pub(super) fn replace(task: Option<Arc<OwnedSlot>>) -> Option<Arc<OwnedSlot>> {
    let replace = |current: &RefCell<_>| {
        handle_cache::lend_in(task.as_ref().map(|task| task.opened.key));
        current.replace(task)
    };
    CURRENT.try_with(replace).ok()?
}

/// The task that has the thread. A forked child is no longer in its parent's.
#[inline]
pub(crate) fn get() -> Option<Arc<OwnedSlot>> {
    let task = CURRENT.try_with(|current| current.borrow().clone()).ok()??;
    if !task.is_ours() {
        replace(None);
        return None;
    }
    Some(task)
}
