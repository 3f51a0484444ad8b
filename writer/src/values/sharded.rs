//! A hash table whose growth is never one long call.
//!
//! A table that doubles moves all that it holds. So only the first few thousand values go in one
//! table, where a search costs what it does in any. The rest are spread over many, which double apart.

use hashbrown::HashTable;

/// How many values the first table takes.
const FIRST: usize = if cfg!(small_capacities) { 3 } else { 3584 };
/// With a kind's most series, each has 16,000.
const SHARDS: usize = 1024;

/// A value that knows its hash.
pub(crate) trait Hashed {
    fn hash(&self) -> u64;
}

pub(crate) struct ShardedTable<T> {
    first: HashTable<T>,
    shards: Vec<HashTable<T>>,
}

/// From bits that the tables themselves do not use.
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

impl<T: Hashed> ShardedTable<T> {
    pub const fn new() -> Self {
        Self { first: HashTable::new(), shards: Vec::new() }
    }

    /// The value with `hash`. There must be only one.
    #[inline(always)]
    pub fn get(&self, hash: u64) -> Option<&T> {
        match self.first.find(hash, |value| value.hash() == hash) {
            Some(value) => Some(value),
            None => {
                std::hint::cold_path();
                self.shards.get(shard_of(hash))?.find(hash, |value| value.hash() == hash)
            }
        }
    }

    pub fn get_mut(&mut self, hash: u64) -> Option<&mut T> {
        let tables = [Some(&mut self.first), self.shards.get_mut(shard_of(hash))];
        tables.into_iter().flatten().find_map(|it| it.find_mut(hash, |value| value.hash() == hash))
    }

    /// Adds a value whose hash no other has.
    pub fn insert(&mut self, value: T) {
        let table = match self.first.len() < FIRST {
            true => &mut self.first,
            false => {
                self.shards.resize_with(SHARDS, HashTable::new);
                &mut self.shards[shard_of(value.hash())]
            }
        };
        table.insert_unique(value.hash(), value, T::hash);
    }

    pub fn remove(&mut self, hash: u64) -> Option<T> {
        let tables = [Some(&mut self.first), self.shards.get_mut(shard_of(hash))];
        let mut tables = tables.into_iter().flatten();
        let entry = tables.find_map(|it| it.find_entry(hash, |value| value.hash() == hash).ok());
        entry.map(|entry| entry.remove().0)
    }

    /// Removes some value that `hash` picks. Those in the first table go last.
    #[cfg(any(test, feature = "metrics-0-24", feature = "metrics-0-25"))]
    pub fn remove_any(&mut self, hash: u64) -> Option<T> {
        let (before, after) = self.shards.split_at(shard_of(hash).min(self.shards.len()));
        let value = after.iter().chain(before).chain([&self.first]).flatten().next()?;
        self.remove(value.hash())
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.shards.into_iter().flatten().chain(self.first)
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

    #[test]
    fn no_insertion_moves_more_than_the_first_table() {
        let mut table = ShardedTable::new();
        for value in 0..300_000 {
            LOOKS.set(0);
            table.insert(value);
            assert!(LOOKS.get() < 4000, "inserting {value} looked at {}", LOOKS.get());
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
