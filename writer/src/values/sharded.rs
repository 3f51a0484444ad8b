//! A hash table whose growth is never one long call.
//!
//! A table that doubles moves all that it holds. So only the first few thousand values go in one
//! table. The rest are spread over many, which double apart.
//!
//! The first table is on the hot path. Its index is so sparse that most searches are one load, which
//! takes a third of the instructions of a general table's search.

use hashbrown::HashTable;
use shmstat_layout::model::compat::cold_path;

/// How many values the first table takes.
const FIRST: usize = if cfg!(small_capacities) { 3 } else { 3584 };
/// With a kind's most series, each has 16,000.
const SHARDS: usize = 1024;
/// The index has at least this many places for each value.
const SPARSENESS: usize = if cfg!(small_capacities) { 2 } else { 8 };
const VACANT: u16 = u16::MAX;

/// A value that knows its hash.
pub(crate) trait Hashed {
    fn hash(&self) -> u64;
}

/// A table with linear probing.
struct First<T> {
    values: Vec<T>,
    /// Positions in `values`. Its length is a power of two, or zero.
    index: Vec<u16>,
}

impl<T: Hashed> First<T> {
    #[inline(always)]
    fn wrap(&self, place: usize) -> usize {
        place & self.index.len().wrapping_sub(1)
    }

    /// The value with `hash` and its place in the index, or else the place that it would take.
    #[inline(always)]
    fn search(&self, hash: u64) -> Result<(&T, usize), usize> {
        let mut place = self.wrap(hash as usize);
        loop {
            let value = self.index.get(place).and_then(|&at| self.values.get(usize::from(at)));
            match value.ok_or(place)? {
                value if value.hash() == hash => return Ok((value, place)),
                _ => cold_path(),
            }
            place = self.wrap(place + 1);
        }
    }

    fn insert(&mut self, value: T) {
        let mut unlisted = self.values.len();
        self.values.push(value);
        if self.index.len() < self.values.len() * SPARSENESS {
            self.index = vec![VACANT; (self.values.len() * SPARSENESS).next_power_of_two()];
            unlisted = 0;
        }
        (unlisted..self.values.len()).for_each(|at| self.list(at as u16));
    }

    fn list(&mut self, at: u16) {
        if let Err(place) = self.search(self.values[usize::from(at)].hash()) {
            self.index[place] = at;
        }
    }

    fn remove(&mut self, hash: u64) -> Option<T> {
        let mut place = self.search(hash).ok()?.1;
        let last = self.search(self.values.last()?.hash()).ok()?.1;
        let at = self.index[place];
        self.index[last] = at;
        self.index[place] = VACANT;
        let value = self.values.swap_remove(at.into());
        // A search for those that follow would now stop at the gap.
        loop {
            place = self.wrap(place + 1);
            match std::mem::replace(&mut self.index[place], VACANT) {
                VACANT => return Some(value),
                at => self.list(at),
            }
        }
    }
}

pub(crate) struct ShardedTable<T> {
    first: First<T>,
    shards: Vec<HashTable<T>>,
}

/// From bits that the tables themselves do not use.
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

impl<T: Hashed> ShardedTable<T> {
    pub const fn new() -> Self {
        Self { first: First { values: Vec::new(), index: Vec::new() }, shards: Vec::new() }
    }

    /// The value with `hash`. There must be only one.
    #[inline(always)]
    pub fn get(&self, hash: u64) -> Option<&T> {
        match self.first.search(hash) {
            Ok((value, _)) => Some(value),
            Err(_) => {
                cold_path();
                self.shards.get(shard_of(hash))?.find(hash, |value| value.hash() == hash)
            }
        }
    }

    pub fn get_mut(&mut self, hash: u64) -> Option<&mut T> {
        match self.first.search(hash) {
            Ok((_, place)) => self.first.values.get_mut(usize::from(self.first.index[place])),
            Err(_) => self.shards.get_mut(shard_of(hash))?.find_mut(hash, |it| it.hash() == hash),
        }
    }

    /// Adds a value whose hash no other has.
    pub fn insert(&mut self, value: T) {
        if self.first.values.len() < FIRST {
            return self.first.insert(value);
        }
        self.shards.resize_with(SHARDS, HashTable::new);
        self.shards[shard_of(value.hash())].insert_unique(value.hash(), value, T::hash);
    }

    pub fn remove(&mut self, hash: u64) -> Option<T> {
        self.first.remove(hash).or_else(|| {
            let shard = self.shards.get_mut(shard_of(hash))?;
            Some(shard.find_entry(hash, |value| value.hash() == hash).ok()?.remove().0)
        })
    }

    /// Removes some value that `hash` picks. Those in the first table go last.
    #[cfg(any(test, feature = "metrics-0-24", feature = "metrics-0-25"))]
    pub fn remove_any(&mut self, hash: u64) -> Option<T> {
        let (before, after) = self.shards.split_at(shard_of(hash).min(self.shards.len()));
        let value = after.iter().chain(before).flatten().chain(&self.first.values).next()?;
        self.remove(value.hash())
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.shards.into_iter().flatten().chain(self.first.values)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    thread_local!(static LOOKS: Cell<usize> = const { Cell::new(0) });

    impl Hashed for u64 {
        fn hash(&self) -> u64 {
            LOOKS.set(LOOKS.get() + 1);
            self.wrapping_mul(0x9e37_79b9_7f4a_7c15)
        }
    }

    struct Crowded(u64);

    impl Hashed for Crowded {
        /// All want the last few places of the index, and so wrap round its end.
        fn hash(&self) -> u64 {
            self.0 << 16 | (0xffff - self.0 % 3)
        }
    }

    #[test]
    fn values_that_collide_are_found_whichever_others_have_gone() {
        for gone in 0..1u32 << 8 {
            let mut table = ShardedTable::new();
            (0..8).for_each(|value| table.insert(Crowded(value)));
            let is_gone = |value: &u64| gone >> value & 1 == 1;
            for value in (0..8).filter(is_gone) {
                assert_eq!(table.remove(Crowded(value).hash()).map(|it| it.0), Some(value));
            }
            for value in 0..8 {
                let found = table.get(Crowded(value).hash()).map(|it| it.0);
                assert_eq!(found, Some(value).filter(|value| !is_gone(value)), "{gone:b}");
            }
        }
    }

    #[test]
    fn no_insertion_moves_more_than_the_first_table() {
        let mut table = ShardedTable::new();
        for value in 0..300_000 {
            LOOKS.set(0);
            table.insert(value);
            assert!(LOOKS.get() < 5000, "inserting {value} looked at {}", LOOKS.get());
        }
        (0..300_000).step_by(2).for_each(|value| assert!(table.remove(value.hash()).is_some()));
        for value in 0..300_000 {
            let kept = Some(value).filter(|value| value % 2 == 1);
            assert_eq!(table.get(value.hash()).copied(), kept);
            assert_eq!(table.get_mut(value.hash()).copied(), kept);
        }
        assert!((0..1000).all(|pick| table.remove_any(pick.hash()).is_some()));
        assert_eq!(table.into_values().count(), 149_000);
    }
}
