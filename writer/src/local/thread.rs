//! What each thread owns: its handle cache, and its state in each segment that it has used.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, mem};

use shmstat_layout::model::compat::push_mut;
use shmstat_layout::sys::{self, lock};

use crate::local::attachment::Attachment;
use crate::local::handle_cache::{HandleCache, HandleId, OwnedCache};
use crate::local::thread_ref::ThreadRef;
use crate::local::thread_state::ThreadState;
use crate::local::upkeep;

/// Gives this process's attachment, made if need be.
type Attach<'a> = &'a dyn Fn() -> io::Result<Arc<Attachment>>;

#[derive(Default)]
struct Thread {
    cache: Option<OwnedCache>,
    states: Vec<OwnedState>,
}

/// A thread's state with the attachment that it points into: see rule 1. Dropping it parks the state
/// for the process's next thread.
struct OwnedState {
    state: ThreadState,
    attachment: Arc<Attachment>,
}

impl OwnedState {
    fn take(attach: Attach) -> io::Result<Self> {
        let attachment = attach()?;
        let mut state = lock(&attachment.parked).pop().unwrap_or_default();
        state.take_over(attachment.role.load(Relaxed), &attachment.annexes);
        Ok(Self { state, attachment })
    }

    fn borrow<'a>(&'a mut self, cache: Option<&'a HandleCache>) -> ThreadRef<'a> {
        ThreadRef { state: &mut self.state, attachment: &self.attachment, cache }
    }

    fn is_closed(&self) -> bool {
        self.attachment.closed.load(Relaxed)
    }
}

impl Drop for OwnedState {
    fn drop(&mut self) {
        if let Some(row) = &self.state.row {
            row.slot.park();
            drop(row.spare.take());
        }
        let (writer, annexes) = (self.attachment.writer(), &self.attachment.annexes);
        let mut parked = lock(&self.attachment.parked);
        let home = self.attachment.home.get().and_then(|&(_, index)| index);
        // Only the last thread to end keeps its slot, which the next one to start takes.
        if let Some(earlier) = parked.last_mut() {
            earlier.give_up_slot(writer, annexes, home);
        }
        parked.push(mem::take(&mut self.state));
    }
}

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
    /// Stands for the borrow of `THREAD` once that is being destroyed.
    static BUSY_ENDING: RefCell<()> = const { RefCell::new(()) };
}

impl Thread {
    /// After a fork the states are the parent's, and leak: see rule 5.
    fn notice_fork(&mut self) {
        let cache = self.cache.as_ref().map(OwnedCache::get);
        if let Some(cache) = cache.filter(|cache| cache.token.get() == 0) {
            if !self.states.is_empty() {
                sys::keep_for_ever(mem::take(&mut self.states));
            }
            cache.token.set(sys::unique());
        }
    }

    /// Lets go of the segments to which no handle is left, unless a guard still points there.
    fn release_closed(&mut self) {
        self.notice_fork();
        let is_done = |owned: &OwnedState| owned.is_closed() && !owned.state.has_guards();
        if self.states.iter().any(is_done) {
            self.cache.iter().for_each(|cache| cache.get().clear());
            self.states.retain(|owned| !is_done(owned));
        }
    }

    fn state(&mut self, key: HandleId, attach: Attach) -> io::Result<ThreadRef<'_>> {
        if self.cache.is_none() && !sys::IS_INERT {
            self.cache = Some(OwnedCache::install()?);
        }
        self.release_closed();
        let is_ours = |owned: &OwnedState| owned.attachment.key == key && !owned.is_closed();
        let at = self.states.iter().position(is_ours).unwrap_or(self.states.len());
        if at == self.states.len() {
            // So that it has a row whatever it came for. A shortage is counted, and tried again.
            let _ = push_mut(&mut self.states, OwnedState::take(attach)?).borrow(None).take_row();
        }
        Ok(self.states[at].borrow(self.cache.as_ref().map(OwnedCache::get)))
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.notice_fork();
        self.cache = None;
        BUSY_ENDING.with(|busy| {
            let _busy = busy.try_borrow_mut();
            self.states.clear();
        });
    }
}

/// Runs `work` with the calling thread's state in the segment with `key`.
pub(super) fn with<T>(
    key: HandleId,
    attach: Attach,
    mut work: impl FnMut(ThreadRef) -> T,
) -> io::Result<T> {
    upkeep::begin_call();
    // Say, from an allocator that records, while we were allocating. So this must not allocate.
    let reentered = |_| io::Error::from(io::ErrorKind::Deadlock);
    let with_own = THREAD.try_with(|thread| {
        thread.try_borrow_mut().map_err(reentered)?.state(key, attach).map(&mut work)
    });
    // The thread is ending, and another thread-local's destructor records: borrow a parked state.
    with_own.unwrap_or_else(|_| {
        BUSY_ENDING.with(|busy| {
            let _busy = busy.try_borrow_mut().map_err(reentered)?;
            let mut parked = OwnedState::take(attach)?;
            Ok(work(parked.borrow(None)))
        })
    })
}

pub(super) fn release_closed() {
    let _ =
        THREAD.try_with(|thread| thread.try_borrow_mut().map(|mut thread| thread.release_closed()));
}
