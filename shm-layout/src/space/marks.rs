//! The blocks that a walk of the segment has reached. Each structure has a `walk` that marks its own.

use crate::memory::access::View;
use crate::memory::pace::Pace;
use crate::model::fault::{Fault, Result};
use crate::space::heap::{self, Block, Use};

/// The cost of following a link. Most of it is a miss in the cache.
const FOLLOW: usize = 60;

/// A set of blocks, with one bit for each cache line of the segment.
struct Bits(Vec<u64>);

impl Bits {
    fn new(view: View) -> Self {
        Self(vec![0; position(view.geometry().words_with(heap::chunk_count(view))).0 + 1])
    }

    fn has(&self, address: usize) -> bool {
        let (word, bit) = position(address);
        self.0.get(word).is_some_and(|bits| bits & bit != 0)
    }

    fn flip(&mut self, address: usize) {
        let (word, bit) = position(address);
        self.0.resize(self.0.len().max(word + 1), 0);
        self.0[word] ^= bit;
    }
}

fn position(address: usize) -> (usize, u64) {
    (address / 8 / 64, 1 << (address / 8 % 64))
}

pub(crate) struct Marks<'a> {
    view: View<'a>,
    pub pace: &'a Pace,
    reached: Bits,
    /// The blocks that were shared before the walk began, and that it has not reached.
    suspects: Bits,
    /// How many those are.
    pub unreached: usize,
    /// How often a block was reached again.
    pub repeats: usize,
    /// Whether the walk has met a kind whose columns it cannot find.
    pub lacks_columns: bool,
}

impl<'a> Marks<'a> {
    pub fn new(view: View<'a>, pace: &'a Pace) -> Self {
        let (reached, suspects) = (Bits::new(view), Bits::new(view));
        Self { view, pace, reached, suspects, unreached: 0, repeats: 0, lacks_columns: false }
    }

    /// Notes a block before the walk. If it is shared, it is garbage unless the walk reaches it.
    pub fn suspect(&mut self, block: &Block) {
        if block.process().is_none() && !self.is_suspect(block.address) {
            self.suspects.flip(block.address);
            self.unreached += 1;
        }
    }

    pub fn is_suspect(&self, address: usize) -> bool {
        self.suspects.has(address)
    }

    /// Calls `visit` for each block that is garbage, now that the walk is over.
    pub async fn for_each_garbage(&self, mut visit: impl FnMut(Block<'a>)) {
        for (at, words) in self.suspects.0.chunks(64).enumerate() {
            self.pace.spend(words.len()).await;
            for (word, &(mut bits)) in (at * 64..).zip(words) {
                while bits != 0 {
                    let address = (word * 64 + bits.trailing_zeros() as usize) * 8;
                    bits &= bits - 1;
                    self.pace.charge(FOLLOW / 2);
                    let block = heap::block_starting_at(self.view, address);
                    block.into_iter().filter(|block| !self.spares(block)).for_each(&mut visit);
                }
            }
        }
    }

    /// Marks the block that a link leads to. Says whether it is new, and so worth descending into.
    pub fn follow(&mut self, address: usize, words: usize, purpose: Use) -> Result<bool> {
        self.pace.charge(FOLLOW);
        let block = heap::block_starting_at(self.view, address)
            .filter(|block| block.is_for(purpose) && block.words >= words);
        let block = block
            .ok_or(Fault::Damaged("a link leads to a free block, or to one of the wrong sort"))?;
        Ok(self.mark(&block))
    }

    /// Says whether the block is new to the walk.
    pub fn mark(&mut self, block: &Block) -> bool {
        if self.has(block.address) {
            self.repeats += 1;
            return false;
        }
        self.reached.flip(block.address);
        if self.is_suspect(block.address) {
            self.suspects.flip(block.address);
            self.unreached -= 1;
        }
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

    pub fn has(&self, address: usize) -> bool {
        self.reached.has(address)
    }
}
