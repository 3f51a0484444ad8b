//! Guards that make an update when they are dropped: to time something, or to hold a gauge up.

use std::time::{Duration, Instant};

use shmstat_layout::sys::ProcessId;

use crate::counts::kind::{Handle, Kind, Series};
use crate::debug::opaque_debug;
use crate::values::fields::Gauge;
use crate::values::gauge::Hold;

/// Makes an update when it is dropped: at the end of its scope, in a panic, or with a cancelled
/// task. It comes from `time` or `hold`, of a [`Handle`] or a [`Series`].
///
/// It allocates nothing, and may move to another thread or be kept across `.await`. One that was made
/// before a `fork` does nothing in the child.
#[must_use = "the guard ends at once unless it is kept, as in `let _guard = ...`"]
pub struct UpdateGuard<'a, K: Kind> {
    pending: Option<(Place<'a, K>, End<K>)>,
    process: Option<ProcessId>,
}

enum Place<'a, K: Kind> {
    Labels(&'a Handle<K>, K::Labels<'a>),
    Series(&'a Series<K>),
}

enum End<K> {
    Record(fn(&mut K, Duration), Instant),
    Lower(fn(&mut K) -> &mut Gauge, Hold),
}

impl<K: Kind> Handle<K> {
    /// Starts a clock. When the guard is dropped, `record` gets the time that has passed, and makes
    /// one update with it.
    ///
    /// ```
    /// # let segment = shmstat::Segment::unnamed()?;
    /// use shmstat::{Gauge, Histogram, Kind};
    ///
    /// #[derive(Kind)]
    /// struct Queries { running: Gauge, latency: Histogram }
    ///
    /// let queries = segment.register::<Queries>()?;
    /// let _running = queries.hold((), |m| &mut m.running);
    /// let _timer = queries.time((), |m, took| m.latency.observe_duration(took));
    /// # Ok::<(), shmstat::Error>(())
    /// ```
    #[inline]
    pub fn time<'a>(
        &'a self,
        labels: K::Labels<'a>,
        record: fn(&mut K, Duration),
    ) -> UpdateGuard<'a, K> {
        UpdateGuard::new(Place::Labels(self, labels), Some(End::Record(record, Instant::now())))
    }

    /// Adds one to the gauge that `gauge` picks, until the guard is dropped. If the series is removed
    /// meanwhile, the guard takes nothing off the one that follows it.
    ///
    /// The labels are cloned once. That is free if they are borrowed, or are a reference.
    #[inline]
    pub fn hold<'a>(
        &'a self,
        labels: K::Labels<'a>,
        gauge: fn(&mut K) -> &mut Gauge,
    ) -> UpdateGuard<'a, K>
    where
        K::Labels<'a>: Clone,
    {
        let hold = Hold::take(|| self.update(labels.clone(), |m| gauge(m).hold()));
        UpdateGuard::new(Place::Labels(self, labels), hold.map(|hold| End::Lower(gauge, hold)))
    }
}

impl<K: Kind> Series<K> {
    /// See [`Handle::time`].
    #[inline]
    pub fn time(&self, record: fn(&mut K, Duration)) -> UpdateGuard<'_, K> {
        UpdateGuard::new(Place::Series(self), Some(End::Record(record, Instant::now())))
    }

    /// See [`Handle::hold`].
    #[inline]
    pub fn hold(&self, gauge: fn(&mut K) -> &mut Gauge) -> UpdateGuard<'_, K> {
        let hold = Hold::take(|| self.update(|m| gauge(m).hold()));
        UpdateGuard::new(Place::Series(self), hold.map(|hold| End::Lower(gauge, hold)))
    }
}

impl<'a, K: Kind> UpdateGuard<'a, K> {
    #[inline(always)]
    fn new(place: Place<'a, K>, end: Option<End<K>>) -> Self {
        Self { pending: end.map(|end| (place, end)), process: ProcessId::current().ok() }
    }
}

impl<K: Kind> Drop for UpdateGuard<'_, K> {
    #[inline]
    fn drop(&mut self) {
        let is_ours = self.process.is_none_or(ProcessId::is_current);
        let Some((place, end)) = self.pending.take().filter(|_| is_ours) else { return };
        let change = |m: &mut K| match end {
            End::Record(record, start) => record(m, start.elapsed()),
            End::Lower(gauge, hold) => {
                hold.release();
                // Publishes the value as it is now.
                gauge(m).add(0);
            }
        };
        match place {
            Place::Labels(handle, labels) => handle.update(labels, change),
            Place::Series(series) => series.update(change),
        }
    }
}

opaque_debug!(UpdateGuard<'a, K: Kind>);
