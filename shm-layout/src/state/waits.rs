//! A slot's stack of waits. Each frame is the id of a name, in 16 bits.
//!
//! ```text
//! 0-2 four frames each │ 3 the wait that was entered last
//! ```

use crate::memory::word::{Word, Words};
use crate::model::compat::cold_path;
use crate::sets::names::NameId;

/// How deep the stack is.
pub const MAX_WAITS: usize = STACK_WORDS * FRAMES_PER_WORD;

const STACK_WORDS: usize = 3;
const FRAMES_PER_WORD: usize = 4;
const LAST: usize = STACK_WORDS;
pub(super) const WORDS: usize = LAST + 1;

/// A stack of waits, as a slot holds it. It may have gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack(pub(crate) [u64; STACK_WORDS]);

impl Stack {
    #[inline]
    pub(super) fn load(words: Words) -> Self {
        Self(std::array::from_fn(|index| words.get(index)))
    }

    /// Outermost first. The outer four are one word, and so are of one instant.
    pub fn names(self) -> impl Iterator<Item = NameId> {
        let frames =
            |word: u64| (0..FRAMES_PER_WORD).map(move |frame| (word >> (16 * frame)) as NameId);
        self.0.into_iter().flat_map(frames).filter(|&name| name != 0)
    }
}

/// A wait's place in the stack.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    word: &'a Word,
    keep: u64,
}

impl Frame<'_> {
    /// Takes the wait out of the stack, wherever it is.
    #[inline(always)]
    pub fn leave(self) {
        self.word.set(self.word.get() & self.keep);
    }

    /// Its address, which tells it from the other waits that are open in this process.
    #[inline(always)]
    pub fn address(self) -> usize {
        std::ptr::from_ref(self.word).addr() + self.keep.trailing_ones() as usize / 8
    }
}

/// Pushes a wait, unless the stack is full.
#[inline(always)]
pub(super) fn enter(words: &[Word], name: NameId) -> Option<Frame<'_>> {
    words[LAST].set(name.into());
    if words[0].get() == 0 {
        words[0].set(name.into());
        return Some(Frame { word: &words[0], keep: !0xffff });
    }
    cold_path();
    enter_nested(&words[..STACK_WORDS], name)
}

/// Takes the place above the innermost wait. Waits that overlap instead of nesting creep up the
/// stack, so at its top they take the lowest gap.
#[inline(never)]
fn enter_nested(words: &[Word], name: NameId) -> Option<Frame<'_>> {
    let shift = |position: usize| position % FRAMES_PER_WORD * 16;
    let top = words.iter().enumerate().rfind(|(_, word)| word.get() != 0);
    let above = top
        .map_or(0, |(index, word)| index * FRAMES_PER_WORD + word.get().ilog2() as usize / 16 + 1);
    let gap =
        || (0..MAX_WAITS).find(|&at| words[at / FRAMES_PER_WORD].get() >> shift(at) & 0xffff == 0);
    let position = if above < MAX_WAITS { above } else { gap()? };
    let word = &words[position / FRAMES_PER_WORD];
    word.set(word.get() | u64::from(name) << shift(position));
    Some(Frame { word, keep: !(0xffff << shift(position)) })
}

pub(super) fn last(words: Words) -> NameId {
    words.get(LAST) as NameId
}
