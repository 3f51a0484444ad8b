//! A value that one thread replaces while others read it, with neither ever waiting.
//!
//! A sampler that waited for a scrape would miss ticks.
#![expect(unsafe_code)]

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crossbeam_epoch::{self as epoch, Atomic, Owned};

/// Never null.
pub struct Published<T: Send + Sync + 'static>(Atomic<T>);

impl<T: Send + Sync + 'static> Published<T> {
    pub fn new(value: T) -> Self {
        Self(Atomic::new(value))
    }

    pub fn replace(&self, value: T) {
        let guard = epoch::pin();
        let old = self.0.swap(Owned::new(value), AcqRel, &guard);
        // SAFETY: the swap has unlinked it and gave it to us alone. Whoever still reads it is
        // pinned, and any thread may drop a `T` at any later time.
        unsafe { guard.defer_destroy(old) };
        // Or dozens of old values would gather before the first is freed.
        guard.flush();
    }

    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        let guard = epoch::pin();
        // SAFETY: it is not null, the load sees all that its publisher wrote, and it is not
        // destroyed while we are pinned.
        read(unsafe { self.0.load(Acquire, &guard).deref() })
    }
}

impl<T: Send + Sync + 'static> Drop for Published<T> {
    fn drop(&mut self) {
        // SAFETY: it is not null, and `&mut self` shows that nobody is reading it.
        drop(unsafe { std::mem::take(&mut self.0).into_owned() });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use shmstat_test_support::eventually;

    use super::*;

    #[test]
    fn a_value_outlasts_its_readers_and_is_then_freed() {
        let (first, later) = (Arc::new(1), Arc::new(2));
        let published = Published::new(Arc::clone(&first));
        let replace = || published.replace(Arc::clone(&later));
        published.read(|value| {
            std::thread::scope(|scope| drop(scope.spawn(|| (0..1000).for_each(|_| replace()))));
            assert_eq!((**value, Arc::strong_count(&first)), (1, 2));
        });
        assert_eq!(published.read(|value| **value), 2);
        drop(published);
        eventually("every value is freed", || {
            epoch::pin().flush();
            (Arc::strong_count(&first) + Arc::strong_count(&later) == 2).then_some(())
        });
    }
}
