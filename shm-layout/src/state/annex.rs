//! Room for what few slots need: more than four attributes, and a job's counters.
//!
//! ```text
//! the counters (see `progress`) │ twelve attributes (see `attributes`)
//! ```
//!
//! An annex is a block of its process's own, which passes it from slot to slot and keeps it to the end.
//! So a release that knows nothing of annexes leaves it alone until the process is dead.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::memory::access::{AttachId, View, Writer};
use crate::memory::word::{Word, Words, clear, fence};
use crate::model::fault::{Fault, Result};
use crate::space::heap::{self, Use};
use crate::state::attributes;
use crate::state::progress::COUNTERS_WORDS;

const ATTRIBUTES: usize = if cfg!(loom) { 1 } else { 12 };
const WORDS: usize = COUNTERS_WORDS + ATTRIBUTES * attributes::WORDS;

/// An annex, as its process has it.
#[derive(Clone, Copy)]
pub struct Annex<'a> {
    pub(super) address: usize,
    words: &'a [Word; WORDS],
}

impl<'a> Annex<'a> {
    /// Makes one, unless the segment is nearly full: counts need the room more.
    pub fn claim(writer: Writer<'a>) -> Result<Self> {
        heap::require_headroom(writer)?;
        let claim = heap::claim(writer, WORDS, Use::Held)?;
        let words = claim.words.first_chunk().ok_or(Fault::Damaged("a block is too short"))?;
        Ok(Self { address: claim.keep_for(Use::Annex).address, words })
    }

    pub(super) fn empty(self) {
        // ORDERING(annex-reused): a reader of its last slot cannot see a store below, or a later
        // one, and miss that the link has gone.
        fence(Release);
        clear(self.words);
    }

    pub(super) fn counters(self) -> &'a [Word] {
        &self.words[..COUNTERS_WORDS]
    }

    pub(super) fn attributes(self) -> &'a [Word] {
        &self.words[COUNTERS_WORDS..]
    }
}

/// An annex, as a reader has it.
#[derive(Clone, Copy)]
pub(super) struct Parts<'a> {
    pub counters: Words<'a>,
    pub attributes: Words<'a>,
}

/// Runs `take` on the annex at `address` if that is `process`'s throughout, and else on none.
pub(super) fn read<T>(
    view: View,
    address: usize,
    process: AttachId,
    take: impl Fn(Option<Parts>) -> T,
) -> T {
    let with_annex = || {
        let block = heap::block_starting_at(view, address)
            .filter(|block| block.state == Use::Annex.owned_by(process))?;
        let words = view.span(address, WORDS).ok()?;
        let (counters, attributes) =
            (words.part(0, COUNTERS_WORDS), words.part(COUNTERS_WORDS, WORDS - COUNTERS_WORDS));
        let taken = take(Some(Parts { counters, attributes }));
        // ORDERING(block-reused): pairs with `heap::claim`.
        // No model: `take` ends in such a fence of its own.
        fence(Acquire);
        block.is_unchanged().then_some(taken)
    };
    with_annex().unwrap_or_else(|| take(None))
}
