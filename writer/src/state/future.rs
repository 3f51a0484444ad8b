//! Futures in a slot, and in a wait.
//!
//! A future's slot is current during each poll. Its waker is wrapped, to see when it is woken:
//!
//! ```text
//!               poll              pending            wake
//! made ► woken ─────► running ─────────► awaiting ──────► woken
//!                        └──── pending, and woken meanwhile ──┘
//! ```

use std::pin::Pin;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Wake, Waker};

use pin_project_lite::pin_project;
use shmstat_layout::state::polling::Phase;
use shmstat_layout::sys;

use crate::debug::opaque_debug;
use crate::local::task_slot::{OwnedSlot, TaskWaitGuard};
use crate::local::{lazy_waker, thread_slot};
use crate::state::task::TaskSlot;
use crate::state::wait::WaitEvent;

/// Gives a future a slot or a wait. It works with any executor.
///
/// ```
/// use shmstat::{FutureExt, Segment, waits};
///
/// # async fn query() {}
/// async fn handle(segment: &Segment) {
///     let slot = segment.task_slot();
///     let _request = slot.activity("GET /feed");
///     async { query().in_wait(&waits::DB_QUERY).await }.in_slot(slot).await
/// }
/// ```
pub trait FutureExt: Future + Sized {
    /// Makes `slot` the [current](TaskSlot::current) one whenever this future is polled, on any thread.
    /// Waits, activities and the rest then go there, and not to the thread's slot. With `None`, the
    /// future is left as it is.
    ///
    /// The slot shows whether the future is running, awaiting, or woken and not yet polled. Several
    /// futures may share a slot: spawn a part of a task with `.in_slot(TaskSlot::current())`.
    fn in_slot(self, slot: impl Into<Option<TaskSlot>>) -> InSlot<Self> {
        InSlot { future: self, tracker: slot.into().map(Tracker::woken) }
    }

    /// Shows the current task as waiting for `event`, from this future's first poll until it is done or
    /// dropped. If there is no current task, the future takes a slot of its own for that time.
    fn in_wait(self, event: &WaitEvent) -> InWait<'_, Self> {
        InWait { inner: self.in_slot(None), event: Some(event), waiting: None }
    }
}

impl<F: Future> FutureExt for F {}

pin_project! {
    /// See [`FutureExt::in_slot`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct InSlot<F> {
        #[pin]
        future: F,
        tracker: Option<Tracker>,
    }
}

impl<F: Future> Future for InSlot<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let this = self.project();
        let Some(tracker) = this.tracker else { return this.future.poll(context) };
        let polled = tracker.poll(context, |context| this.future.poll(context));
        this.tracker.take_if(|_| polled.is_ready());
        polled
    }
}

pin_project! {
    /// See [`FutureExt::in_wait`].
    #[must_use = "futures do nothing unless they are polled"]
    pub struct InWait<'a, F> {
        #[pin]
        inner: InSlot<F>,
        // Until the first poll.
        event: Option<&'a WaitEvent>,
        waiting: Option<TaskWaitGuard>,
    }
}

impl<F: Future> Future for InWait<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some(event) = this.event.take()
            && let Some((opened, id)) = event.wanted()
        {
            let current = TaskSlot::current().filter(|slot| slot.0.opened.key == opened.key);
            let slot = current.unwrap_or_else(|| {
                let own = TaskSlot(OwnedSlot::claim(opened, sys::coarse_clock(), |_| ()));
                *this.inner.as_mut().project().tracker = Some(Tracker::new(own.clone()));
                own
            });
            *this.waiting = Some(slot.0.wait(Some(id), event));
        }
        let polled = this.inner.poll(context);
        this.waiting.take_if(|_| polled.is_ready());
        polled
    }
}

/// Set beside `Running`, when the future is woken during its poll.
const REWOKEN: u8 = 4;

/// Keeps a slot told of the phase of one future.
pub(crate) struct Tracker {
    pub slot: TaskSlot,
    /// While there is a relay, that has it instead.
    phase: Option<Phase>,
    relay: Option<(Arc<Relay>, Waker)>,
    is_in_poll: bool,
}

/// Passes a wake on to the executor. It may outlive its future, and so does not keep the slot.
struct Relay {
    phase: AtomicU8,
    slot: Weak<OwnedSlot>,
    executor: Waker,
}

impl Tracker {
    /// For a future that is about to be polled.
    #[inline]
    pub fn new(slot: TaskSlot) -> Self {
        Self { slot, phase: None, relay: None, is_in_poll: false }
    }

    /// For one that may have to wait for its first poll.
    fn woken(slot: TaskSlot) -> Self {
        slot.0.shift(None, Some(Phase::Woken));
        Self { slot, phase: Some(Phase::Woken), relay: None, is_in_poll: false }
    }

    /// Runs one `poll` in the slot.
    #[inline]
    pub fn poll<T>(
        &mut self,
        context: &mut Context,
        poll: impl FnOnce(&mut Context) -> Poll<T>,
    ) -> Poll<T> {
        let executor = context.waker();
        self.begin(executor);
        self.is_in_poll = true;
        let (slot, made) = (&self.slot.0, OnceLock::new());
        let make = || Arc::clone(made.get_or_init(|| Relay::new(slot, executor))).into();
        let polled = lazy_waker::lend(&make, |lazy| {
            let waker = self.relay.as_ref().map_or(lazy, |relay| &relay.1);
            thread_slot::lend(slot, || poll(&mut Context::from_waker(waker)))
        });
        self.is_in_poll = false;
        if let Some(relay) = made.into_inner() {
            self.relay = Some((Arc::clone(&relay), relay.into()));
        }
        if polled.is_pending() {
            self.rest();
        }
        polled
    }

    /// Whether a poll began and did not return.
    #[cfg(feature = "tower")]
    pub fn has_panicked(&self) -> bool {
        self.is_in_poll
    }

    #[inline]
    fn begin(&mut self, executor: &Waker) {
        let running = Some(Phase::Running);
        let reusable =
            self.relay.as_ref().is_some_and(|(relay, _)| relay.executor.will_wake(executor));
        let before = self.swap(running.filter(|_| reusable));
        if !reusable {
            (self.phase, self.relay) = (running, None);
        }
        if before != running {
            self.slot.0.shift(before, running);
        }
    }

    /// Ends a poll, after which there will be another.
    pub fn rest(&mut self) {
        let (running, awaiting) = (Phase::Running as u8, Phase::Awaiting as u8);
        let phase = match &self.relay {
            Some((relay, _))
                if relay.phase.compare_exchange(running, awaiting, Relaxed, Relaxed).is_err() =>
            {
                relay.phase.store(Phase::Woken as u8, Relaxed);
                Phase::Woken
            }
            _ => Phase::Awaiting,
        };
        self.phase = Some(phase);
        self.slot.0.shift(Some(Phase::Running), Some(phase));
    }

    /// Returns the phase that the slot was last told of.
    #[inline]
    fn swap(&mut self, phase: Option<Phase>) -> Option<Phase> {
        let Some((relay, _)) = &self.relay else { return self.phase.take() };
        Phase::from_code((relay.phase.swap(Phase::code(phase) as u8, Relaxed) & !REWOKEN).into())
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        let last = self.swap(None);
        // The slot of a task that ends with this future is about to go.
        if last.is_some() && Arc::strong_count(&self.slot.0) > 1 {
            self.slot.0.shift(last, None);
        }
    }
}

impl Relay {
    /// For a future that is being polled.
    fn new(slot: &Arc<OwnedSlot>, executor: &Waker) -> Arc<Self> {
        let (phase, slot) = ((Phase::Running as u8).into(), Arc::downgrade(slot));
        Arc::new(Self { phase, slot, executor: executor.clone() })
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let before = self.phase.fetch_update(Relaxed, Relaxed, |code| {
            match Phase::from_code(code.into())? {
                Phase::Running => Some(code | REWOKEN),
                Phase::Awaiting => Some(Phase::Woken as u8),
                Phase::Woken => None,
            }
        });
        if before == Ok(Phase::Awaiting as u8)
            && let Some(slot) = self.slot.upgrade()
        {
            slot.shift(Some(Phase::Awaiting), Some(Phase::Woken));
        }
        self.executor.wake_by_ref();
    }
}

opaque_debug!(InSlot<F>, InWait<'a, F>);
