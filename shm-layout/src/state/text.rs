//! Texts of bounded length, in a slot.

use crate::memory::word::{Word, Words, store_bytes, words_for};
use crate::model::compat::cut;

/// Two texts of at most so many bytes, after one word that holds both lengths.
#[derive(Clone, Copy)]
pub(super) struct TextPair(pub usize, pub usize);

impl TextPair {
    pub const fn words(self) -> usize {
        1 + words_for(self.0) + words_for(self.1)
    }

    pub fn store(self, words: &[Word], first: &str, second: &str) {
        let (first, second) = (cut(first, self.0), cut(second, self.1));
        words[0].set(first.len() as u64 | (second.len() as u64) << 32);
        store_bytes(&words[1..], first.as_bytes());
        store_bytes(&words[1 + words_for(self.0)..], second.as_bytes());
    }

    pub fn load(self, words: Words) -> (String, String) {
        let (lengths, first) = (words.get(0), words_for(self.0));
        let second = words.part(1 + first, words_for(self.1));
        (words.part(1, first).text(lengths as u32 as usize), second.text((lengths >> 32) as usize))
    }
}
