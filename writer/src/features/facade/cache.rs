//! One thread's handles, by key. The macros of `metrics` ask for a handle at each use, and count
//! references to it, so threads that shared one would fight over its cache line.

use std::cell::RefCell;
use std::sync::Arc;
use std::thread::LocalKey;

use shmstat_layout::memory::shortage::Shortage;

use super::metric::{Metric, MetricType};
use super::recorder::MetricsRecorder;
use super::series::Series;
use crate::values::sharded::{Hashed, ShardedTable};

/// Labels may come from outside, without end, so a cache of this size lets a handle go for each new one.
const MOST_BYTES: usize = 32 << 20;
/// For the same reason, a key with more text than this is not kept.
const MOST_KEY_BYTES: usize = 1024;
/// About what a handle takes, beside three copies of its labels.
const HANDLE_BYTES: usize = 448;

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

pub struct Cache<H: Handle> {
    handles: ShardedTable<Cached<H>>,
    bytes: usize,
}

struct Cached<H: Handle> {
    hash: u64,
    bytes: usize,
    recorder: u64,
    key: H::Key,
    handle: H,
    /// Set if the handle is to be replaced once this metric has been described.
    undescribed: Option<Arc<Metric>>,
}

impl<H: Handle> Hashed for Cached<H> {
    #[inline(always)]
    fn hash(&self) -> u64 {
        self.hash
    }
}

/// Two keys with one hash take turns.
#[inline(always)]
fn hash_of(recorder: &MetricsRecorder, key: &impl Key) -> u64 {
    key.known_hash() ^ recorder.id
}

impl<H: Handle> Cache<H> {
    pub const fn new() -> Self {
        Self { handles: ShardedTable::new(), bytes: 0 }
    }

    #[inline(always)]
    fn find(&self, recorder: &MetricsRecorder, key: &H::Key) -> Option<H> {
        let cached = self.handles.get(hash_of(recorder, key));
        let cached =
            cached.filter(|cached| cached.recorder == recorder.id && cached.key == *key)?;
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
        let label_bytes: usize = label_bytes.sum();
        if label_bytes <= MOST_KEY_BYTES {
            let (hash, bytes) = (hash_of(recorder, key), HANDLE_BYTES + 3 * label_bytes);
            self.bytes = self.bytes + bytes - self.handles.remove(hash).map_or(0, |old| old.bytes);
            while self.bytes > MOST_BYTES
                && let Some(old) = self.handles.remove_any(hash)
            {
                self.bytes -= old.bytes;
            }
            let (recorder, key, handle) = (recorder.id, key.clone(), handle.clone());
            self.handles.insert(Cached { hash, bytes, recorder, key, handle, undescribed });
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
