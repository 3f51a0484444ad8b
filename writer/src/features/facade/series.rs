//! What a handle of `metrics` records to.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::sys::ProcessId;
use shmstat_reader::Number;

use super::metric::{INCREMENTED, Labels, Levels, Metric, RAISED};
use super::{exporter, names};
use crate::counts::dynamic::DynamicSeries;
use crate::values::changes::Amount;

pub struct Series {
    ready: Option<DynamicSeries>,
    /// For a handle that was made while its kind could not be registered.
    late: OnceBox<DynamicSeries>,
    metric: Arc<Metric>,
    labels: Labels,
}

impl Series {
    /// The order of `labels` does not matter, and of two with one name the later stands.
    pub fn new<'a>(metric: &Arc<Metric>, labels: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let labels: BTreeMap<_, _> =
            labels.map(|(name, value)| (names::label(name), value)).collect();
        let text =
            |value| if metric.is_verbatim() { exporter::label_value(value) } else { value.into() };
        let labels = labels.into_iter().flat_map(|(name, value)| [name, text(value)]).collect();
        let this = Self { ready: None, late: OnceBox::new(), metric: Arc::clone(metric), labels };
        Self { ready: this.open(), ..this }
    }

    fn labels(&self) -> Vec<&str> {
        self.labels.iter().map(String::as_str).collect()
    }

    fn open(&self) -> Option<DynamicSeries> {
        let series = self.metric.kind()?.series(&self.labels());
        if self.metric.starts_at_zero() {
            series.add(0, 0.0);
        }
        Some(series)
    }

    #[inline(always)]
    fn target(&self) -> Option<&DynamicSeries> {
        self.ready.as_ref().or_else(|| self.open_late())
    }

    #[cold]
    fn open_late(&self) -> Option<&DynamicSeries> {
        let opened = self.late.get_or_try_init(|| self.open().map(Box::new).ok_or(()));
        opened.inspect_err(|()| self.metric.segment.0.count(Shortage::DroppedUpdates)).ok()
    }

    #[inline(always)]
    pub fn count(&self, amount: u64) {
        let add = |series: &DynamicSeries| series.add_to_lone(amount.into(), Number::Integer);
        if self.metric.levels.uses.load(Relaxed) != INCREMENTED
            || !self.ready.as_ref().is_some_and(add)
        {
            self.count_slowly(amount);
        }
    }

    #[cold]
    #[inline(never)]
    fn count_slowly(&self, amount: u64) {
        if self.metric.levels.uses.load(Relaxed) != INCREMENTED {
            self.add_to_level(amount);
        }
        self.add(amount);
    }

    /// Comes before the entry is changed. A level that is being read from the entries meanwhile may
    /// then miss this increment, as if it had come after the `absolute`, but cannot have it twice.
    #[cold]
    fn add_to_level(&self, amount: u64) {
        let Levels { uses, levels } = &self.metric.levels;
        if uses.fetch_or(INCREMENTED, Relaxed) & RAISED != 0
            && let Some(level) = self.level_key().and_then(|key| levels.get(&key))
        {
            let _ =
                level.fetch_update(Relaxed, Relaxed, |level| Some(level.saturating_add(amount)));
        }
    }

    /// Adds what this process's count lacks of `count`.
    pub fn raise_to(&self, count: u64) {
        // Libraries use 0 to make a counter show, and it is not worth slower increments.
        let Some(key) = self.level_key().filter(|_| count > 0) else { return };
        let Levels { uses, levels } = &self.metric.levels;
        let level = levels.get_or_insert(&key, || {
            let incremented = uses.fetch_or(RAISED, Relaxed) & INCREMENTED != 0;
            let so_far = incremented.then(|| self.metric.own_count(&self.labels()));
            AtomicU64::new(so_far.flatten().unwrap_or(0))
        });
        self.add(count.saturating_sub(level.fetch_max(count, Relaxed)));
    }

    fn level_key(&self) -> Option<(ProcessId, Labels)> {
        Some((ProcessId::current().ok()?, Arc::clone(&self.labels)))
    }

    #[inline(always)]
    pub fn add(&self, amount: impl Into<Amount>) {
        if let Some(series) = self.target() {
            series.add(0, amount);
        }
    }

    #[inline(always)]
    pub fn set(&self, value: f64) {
        match self.target() {
            Some(series) if value.is_nan() => self.set_nan(series),
            Some(series) => series.set(0, value),
            None => {}
        }
    }

    #[cold]
    fn set_nan(&self, series: &DynamicSeries) {
        if self.metric.is_verbatim() { series.set_nan(0) } else { series.set(0, f64::NAN) }
    }

    #[inline(always)]
    pub fn observe(&self, value: f64) {
        if let Some(series) = self.target() {
            series.observe(0, value);
        }
    }
}
