//! The one type through which shared memory is touched, and a view of it that cannot store.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicU64, fence};

#[cfg(loom)]
pub(crate) use crate::memory::simulated::{AtomicU64, fence};

/// Eight bytes of a segment.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Word(AtomicU64);

impl Word {
    /// A relaxed load: the only load that Rust allows on a read-only mapping.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Stands for whatever the next owner of a freed block may write there. It is no kill point.
    #[cfg(kill_points)]
    pub(crate) fn poison(&self) {
        self.0.store(0xdead_dead_dead_dead, Relaxed);
    }

    /// A load that sees everything written before the value was released.
    #[inline(always)]
    #[cfg_attr(loom, track_caller)]
    pub fn acquire(&self) -> u64 {
        let value = self.get();
        fence(Acquire);
        value
    }

    /// A relaxed store.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        before_store();
        self.0.store(value, Relaxed);
    }

    /// A store that publishes everything written before it.
    #[inline(always)]
    #[cfg_attr(loom, track_caller)]
    pub fn release(&self, value: u64) {
        before_store();
        self.0.store(value, Release);
    }

    /// Whether the word held `old`, and so now holds `new`. A failure orders nothing.
    #[cfg_attr(loom, track_caller)]
    pub fn cas(&self, old: u64, new: u64, order: Ordering) -> bool {
        before_store();
        self.0.compare_exchange(old, new, order, Relaxed).is_ok()
    }

    /// Adds, wrapping, and returns the value before.
    #[inline]
    #[cfg_attr(loom, track_caller)]
    pub fn add(&self, amount: u64, order: Ordering) -> u64 {
        before_store();
        self.0.fetch_add(amount, order)
    }

    /// Raises the word to at least `value`.
    #[cfg_attr(loom, track_caller)]
    pub fn raise(&self, value: u64, order: Ordering) {
        before_store();
        self.0.fetch_max(value, order);
    }

    /// Takes one from a hint, stopping at zero.
    pub(crate) fn decrement(&self) {
        before_store();
        let _ = self.0.fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
    }
}

#[inline(always)]
fn before_store() {
    #[cfg(kill_points)]
    crate::memory::kill_points::before_store();
}

/// A run of words that can only be loaded.
#[derive(Clone, Copy)]
pub struct Words<'a>(pub(crate) &'a [Word]);

impl<'a> From<&'a [Word]> for Words<'a> {
    #[inline]
    fn from(words: &'a [Word]) -> Self {
        Self(words)
    }
}

impl<'a> Words<'a> {
    /// See [`Word::get`].
    #[inline(always)]
    pub fn get(self, index: usize) -> u64 {
        self.0[index].get()
    }

    /// See [`Word::acquire`].
    #[inline(always)]
    #[cfg_attr(loom, track_caller)]
    pub fn acquire(self, index: usize) -> u64 {
        self.0[index].acquire()
    }

    /// The `len` words from `start`, which the caller knows to be there.
    #[inline(always)]
    pub fn part(self, start: usize, len: usize) -> Self {
        Self(&self.0[start..start + len])
    }

    /// Loads each word in turn.
    #[inline(always)]
    pub fn values(self) -> impl ExactSizeIterator<Item = u64> + 'a {
        self.0.iter().map(Word::get)
    }

    /// Cuts the run into records of `width` words.
    #[inline(always)]
    pub(crate) fn records(self, width: usize) -> impl Iterator<Item = Self> {
        self.0.chunks_exact(width).map(Self)
    }

    /// The first `len` bytes, or as many as there are.
    pub(crate) fn bytes(self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.copy_bytes(len, &mut bytes);
        bytes
    }

    /// [`Words::bytes`], in place of what `to` held.
    pub(crate) fn copy_bytes(self, len: usize, to: &mut Vec<u8>) {
        let words = self.values().take(words_for(len));
        to.clear();
        to.reserve(words.len() * 8);
        words.for_each(|word| to.extend_from_slice(&word.to_le_bytes()));
        to.truncate(len);
    }

    /// The first `len` bytes as text. Damage shows as U+FFFD.
    pub(crate) fn text(self, len: usize) -> String {
        String::from_utf8(self.bytes(len))
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
    }
}

/// How many words hold `bytes` bytes.
pub(crate) const fn words_for(bytes: usize) -> usize {
    bytes.div_ceil(8)
}

/// `bytes` as words, the last padded with zeros.
#[inline]
pub(crate) fn pack(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let (whole, rest) = bytes.as_chunks();
    let last = (!rest.is_empty()).then(|| pack_short(rest));
    whole.iter().map(|&word| u64::from_le_bytes(word)).chain(last)
}

#[inline]
fn pack_short(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// Stores as much of `bytes` as fits.
#[inline]
pub(crate) fn store_bytes(words: &[Word], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks();
    for (word, &value) in words.iter().zip(whole) {
        word.set(u64::from_le_bytes(value));
    }
    if let Some(word) = words.get(whole.len()).filter(|_| !rest.is_empty()) {
        word.set(pack_short(rest));
    }
}

/// Stores `values` from the first word on.
#[inline(always)]
pub(crate) fn store_all(words: &[Word], values: impl IntoIterator<Item = u64>) {
    words.iter().zip(values).for_each(|(word, value)| word.set(value));
}

/// Zeroes `words`, leaving clean cache lines clean.
#[inline]
pub(crate) fn clear(words: &[Word]) {
    words.iter().filter(|word| word.get() != 0).for_each(|word| word.set(0));
}
