//! One thread's handles, by key. The macros of `metrics` ask for a handle at each use, and count
//! references to it, so threads that shared one would fight over its cache line.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::LocalKey;

use hashbrown::HashTable;
use shmstat_layout::memory::shortage::Shortage;

use super::metric::{Metric, MetricType};
use super::recorder::MetricsRecorder;
use super::series::Series;

/// Labels may come from outside, without end, so a cache that has this many starts again.
const MOST_HANDLES: usize = 65_536;
/// For the same reason, a key with more text than this is not kept.
const MOST_KEY_BYTES: usize = 1024;

/// A `metrics::Key` of any version.
pub trait Key: Clone + Eq {
    fn known_hash(&self) -> u64;
    fn metric_name(&self) -> &str;
    fn label_pairs(&self) -> impl Iterator<Item = (&str, &str)>;
}

/// A `metrics::Counter`, `Gauge` or `Histogram` of any version.
pub trait Handle: Clone + 'static {
    type Key: Key;
    const TYPE: MetricType;
    const NOOP: Self;

    fn of(series: Series) -> Self;
}

pub struct Cache<H: Handle>(HashTable<Cached<H>>);

struct Cached<H: Handle> {
    recorder: u64,
    key: H::Key,
    handle: H,
    /// Set if the handle is to be replaced once this metric has been described.
    undescribed: Option<Arc<Metric>>,
}

impl<H: Handle> Cached<H> {
    #[inline(always)]
    fn is_for(&self, recorder: &MetricsRecorder, key: &H::Key) -> bool {
        self.recorder == recorder.id && self.key == *key
    }
}

impl<H: Handle> Cache<H> {
    pub const fn new() -> Self {
        Self(HashTable::new())
    }

    #[inline(always)]
    fn find(&self, recorder: &MetricsRecorder, key: &H::Key) -> Option<H> {
        let cached = self.0.find(key.known_hash(), |cached| cached.is_for(recorder, key))?;
        let is_outdated = cached.undescribed.as_ref().is_some_and(|metric| metric.is_described());
        (!is_outdated).then(|| cached.handle.clone())
    }

    #[cold]
    #[inline(never)]
    fn make(&mut self, recorder: &MetricsRecorder, key: &H::Key) -> H {
        let metric = recorder.metric(H::TYPE, key.metric_name());
        let undescribed = (!metric.is_described()).then(|| Arc::clone(metric));
        let global = recorder.global_labels.iter().map(|(name, value)| (&**name, &**value));
        let handle = H::of(Series::new(metric, global.chain(key.label_pairs())));
        let label_bytes = key.label_pairs().map(|(name, value)| name.len() + value.len());
        if label_bytes.sum::<usize>() <= MOST_KEY_BYTES {
            if self.0.len() >= MOST_HANDLES {
                self.0.clear();
            }
            let is_for = |cached: &Cached<H>| cached.is_for(recorder, key);
            self.0.entry(key.known_hash(), is_for, |cached| cached.key.known_hash()).insert(
                Cached {
                    recorder: recorder.id,
                    key: key.clone(),
                    handle: handle.clone(),
                    undescribed,
                },
            );
        }
        handle
    }
}

#[inline(always)]
pub fn handle<H: Handle>(
    cache: &'static LocalKey<RefCell<Cache<H>>>,
    recorder: &MetricsRecorder,
    key: &H::Key,
) -> H {
    let cached = cache.try_with(|cache| match cache.try_borrow_mut() {
        Ok(mut cache) => cache.find(recorder, key).unwrap_or_else(|| cache.make(recorder, key)),
        // Say, from an allocator that records, while we were allocating.
        Err(_) => {
            recorder.segment.0.count(Shortage::DroppedUpdates);
            H::NOOP
        }
    });
    // The thread is ending, and another thread-local's destructor records.
    cached.unwrap_or_else(|_| Cache::new().make(recorder, key))
}
