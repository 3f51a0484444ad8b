//! The blocks that a walk of the segment has reached. Each structure has a `walk` that marks its own.

use crate::memory::access::View;
use crate::model::fault::{Fault, Result};
use crate::space::heap::{self, Block, Use};

pub(crate) struct Marks<'a> {
    view: View<'a>,
    /// One bit for each cache line.
    bits: Vec<u64>,
    /// How often a block was reached again.
    pub repeats: usize,
    /// Whether the walk has met a kind whose columns it cannot find.
    pub lacks_columns: bool,
}

impl<'a> Marks<'a> {
    pub fn new(view: View<'a>) -> Self {
        Self { view, bits: Vec::new(), repeats: 0, lacks_columns: false }
    }

    /// Marks the block that a link leads to. Says whether it is new, and so worth descending into.
    pub fn follow(&mut self, address: usize, words: usize, purpose: Use) -> Result<bool> {
        let block = heap::block_starting_at(self.view, address)
            .filter(|block| block.is_for(purpose) && block.words >= words);
        let block = block
            .ok_or(Fault::Damaged("a link leads to a free block, or to one of the wrong sort"))?;
        Ok(self.mark(&block))
    }

    /// Says whether the block is new to the walk.
    pub fn mark(&mut self, block: &Block) -> bool {
        if self.has(block) {
            self.repeats += 1;
            return false;
        }
        let (word, bit) = position(block.address);
        self.bits.resize(self.bits.len().max(word + 1), 0);
        self.bits[word] |= bit;
        true
    }

    /// Whether a later release may reach `block` in a way that this walk could not.
    pub fn spares(&self, block: &Block) -> bool {
        block.has_unknown_use()
            || self.lacks_columns
                && [Use::Column, Use::Page, Use::Item]
                    .into_iter()
                    .any(|purpose| block.is_for(purpose))
    }

    pub fn has(&self, block: &Block) -> bool {
        let (word, bit) = position(block.address);
        self.bits.get(word).is_some_and(|bits| bits & bit != 0)
    }
}

fn position(address: usize) -> (usize, u64) {
    (address / 8 / 64, 1 << (address / 8 % 64))
}
