//! Long work, cut into short steps.
//!
//! Work whose length follows the size of the segment is an `async fn` that [spends](Pace::spend) as it
//! goes, and pauses when its allowance is gone. Nothing ever wakes it: whoever wants another step
//! gives it a new allowance and polls it.
//!
//! Costs are estimates in nanoseconds, and no clock is read. So the same work always pauses at the same
//! places, however busy the machine is.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

/// What is left of one step's allowance.
#[derive(Default)]
pub(crate) struct Pace(Cell<usize>);

impl Pace {
    /// An allowance that never runs out.
    pub const UNLIMITED: usize = usize::MAX;

    pub fn new(allowance: usize) -> Self {
        Self(allowance.into())
    }

    pub fn left(&self) -> usize {
        self.0.get()
    }

    pub fn is_unlimited(&self) -> bool {
        self.left() == Self::UNLIMITED
    }

    /// Pays for work that cannot pause.
    pub fn charge(&self, cost: usize) {
        if !self.is_unlimited() {
            self.0.set(self.left().saturating_sub(cost));
        }
    }

    /// Pauses if nothing is left, and then pays for the work that follows.
    pub fn spend(&self, cost: usize) -> impl Future<Output = ()> {
        poll_fn(move |_| {
            if self.left() == 0 {
                return Poll::Pending;
            }
            self.charge(cost);
            Poll::Ready(())
        })
    }

    /// Lets `work`, which must spend from this pace, go on until it ends or has spent `allowance`.
    pub fn step<F: Future + ?Sized>(
        &self,
        work: Pin<&mut F>,
        allowance: usize,
    ) -> Option<F::Output> {
        self.0.set(allowance);
        match work.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }
}

/// Runs `work` with no pause.
pub(crate) fn at_once<T>(work: impl AsyncFnOnce(&Pace) -> T) -> T {
    let pace = Pace::default();
    let mut work = pin!(work(&pace));
    loop {
        if let Some(result) = pace.step(work.as_mut(), Pace::UNLIMITED) {
            return result;
        }
    }
}
