//! A map that only grows. An insertion is one compare-and-swap, so a forked child finds it whole
//! and unlocked whatever its parent's other threads were doing.

use std::hash::{BuildHasher, Hash, RandomState};

use once_cell::race::OnceBox;

const BITS_PER_LEVEL: u32 = 2;
const CHILDREN: usize = 1 << BITS_PER_LEVEL;

pub struct Trie<K, V> {
    root: Link<K, V>,
    hasher: RandomState,
}

type Link<K, V> = OnceBox<Node<K, V>>;

struct Node<K, V> {
    key: K,
    value: V,
    children: [Link<K, V>; CHILDREN],
}

impl<K: Hash + Eq + Clone, V> Trie<K, V> {
    pub fn new() -> Self {
        Self { root: OnceBox::new(), hasher: RandomState::new() }
    }

    #[cfg(any(test, feature = "metrics-0-24", feature = "metrics-0-25"))]
    pub fn get(&self, key: &K) -> Option<&V> {
        self.search(key).ok()
    }

    /// Threads that race may each call `make`, and all get the one value that is kept.
    pub fn get_or_insert(&self, key: &K, make: impl Fn() -> V) -> &V {
        loop {
            match self.search(key) {
                Ok(value) => return value,
                Err(link) => drop(link.set(Box::new(Node {
                    key: key.clone(),
                    value: make(),
                    children: Default::default(),
                }))),
            }
        }
    }

    /// The value, or else the empty link where it belongs.
    fn search(&self, key: &K) -> Result<&V, &Link<K, V>> {
        let (mut link, mut path) = (&self.root, self.hasher.hash_one(key));
        loop {
            let node = link.get().ok_or(link)?;
            if node.key == *key {
                return Ok(&node.value);
            }
            link = &node.children[path as usize % CHILDREN];
            path >>= BITS_PER_LEVEL;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_that_race_agree_on_each_value() {
        let trie = &Trie::new();
        let insert_all = |thread: u32| {
            move || (0..5000).map(|key| *trie.get_or_insert(&key, || (key, thread))).collect()
        };
        let seen: [Vec<(u32, u32)>; 4] = std::thread::scope(|scope| {
            [0, 1, 2, 3].map(|thread| scope.spawn(insert_all(thread))).map(|t| t.join().unwrap())
        });
        assert!(seen.iter().all(|values| *values == seen[0]));
        assert!(seen[0].iter().map(|value| value.0).eq(0..5000));
        assert_eq!(trie.get(&5000), None);
    }
}
