//! A set's hash index. It grows by adding levels, so nothing is ever rehashed or moved.
//!
//! Each level has four times as many buckets as the one before. A key has one bucket on each level, and
//! may lie in any of them. A cell is `hash tag (16 bits) │ low bits of born (24) │ id (24)`. It only says
//! which row to look in, and may be stale: the row decides whether the member is there.

use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::memory::access::{View, Writer};
use crate::memory::word::Words;
use crate::model::fault::{Fault, Result, TRIES, Try, retry};
use crate::sets::member::MemberId;
use crate::space::table::{self, Table};

/// The table's root, then the deepest level in use.
pub(crate) const HEADER_WORDS: usize = table::ROOT_WORDS + 1;
const DEEPEST: usize = table::ROOT_WORDS;
const BUCKET_CELLS: usize = if cfg!(loom) { 2 } else { 8 };
const MAX_LEVEL: usize = 11;
const MEMBER_BITS: u32 = 48;

#[derive(Clone, Copy)]
pub(crate) struct Index<'a>(pub Words<'a>);

/// A cell's content.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Cell(u64);

impl Cell {
    fn new(hash: u64, member: MemberId) -> Self {
        Self(tag(hash) << MEMBER_BITS | member.0 & ((1 << MEMBER_BITS) - 1))
    }

    pub fn id(self) -> usize {
        MemberId(self.0).id()
    }

    pub fn is_for(self, member: MemberId) -> bool {
        (self.0 ^ member.0) << (64 - MEMBER_BITS) == 0
    }
}

fn tag(hash: u64) -> u64 {
    (hash >> MEMBER_BITS).max(1)
}

fn bucket(hash: u64, level: usize) -> usize {
    let buckets = 4 << (2 * level);
    (buckets - 4) / 3 + (hash as usize & (buckets - 1))
}

impl<'a> Index<'a> {
    #[inline]
    pub fn table(self) -> Table<'a> {
        Table::new(self.0, BUCKET_CELLS)
    }

    fn deepest(self) -> usize {
        (self.0.get(DEEPEST) as usize).min(MAX_LEVEL)
    }

    /// Calls `visit` on each cell that may be for `hash`, until it gives an answer.
    pub fn search<T>(
        self,
        view: View<'a>,
        hash: u64,
        mut visit: impl FnMut(Cell, Words<'a>) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        for level in 0..=self.deepest() {
            let Some(cells) = self.table().row(view, bucket(hash, level))? else { continue };
            let cells = cells.part(0, BUCKET_CELLS);
            for word in (0..BUCKET_CELLS).map(|at| cells.part(at, 1)) {
                // ORDERING(cell-ready, cell-emptied): pairs with `insert` and `forget`.
                // No model: the way to the member's row has an acquire too.
                let cell = Cell(word.acquire(0));
                if cell.0 >> MEMBER_BITS == tag(hash)
                    && let Some(answer) = visit(cell, word)?
                {
                    return Ok(Some(answer));
                }
            }
        }
        Ok(None)
    }

    /// Points a cell at `member`: an empty one, else one whose member has gone, else one on a new
    /// level.
    pub fn insert(
        self,
        writer: Writer<'a>,
        hash: u64,
        member: MemberId,
        is_stale: impl Fn(Cell) -> Result<bool>,
    ) -> Result<()> {
        let new = Cell::new(hash, member);
        retry(TRIES, || {
            let deepest = self.deepest();
            for reuse in [false, true] {
                for level in 0..=deepest {
                    for word in self.table().make_row(writer, bucket(hash, level))? {
                        // ORDERING(cell-ready): the row that `is_stale` reads is at least as new.
                        // No model: the way to the member's row has an acquire too.
                        let old = Cell(word.acquire());
                        let free = old.0 == 0 || reuse && is_stale(old)?;
                        // ORDERING(cell-ready): whoever finds the cell finds the member in its row.
                        if old == new || free && word.cas(old.0, new.0, Release) {
                            return Ok(Try::Done(()));
                        }
                    }
                }
            }
            if deepest == MAX_LEVEL {
                return Err(Fault::Full);
            }
            writer.writable(self.0)[DEEPEST].raise(deepest as u64 + 1, Relaxed);
            Ok(Try::Again)
        })
    }

    /// Empties the cells of a member that has gone. Only speed depends on it.
    pub fn forget(self, writer: Writer<'a>, hash: u64, member: MemberId) -> Result<()> {
        let emptied = self.search(*writer, hash, |cell, word| {
            if cell.is_for(member) {
                // ORDERING(cell-emptied): whoever misses the member here finds it gone from its row.
                writer.writable(word)[0].cas(cell.0, 0, Release);
            }
            Ok(None::<()>)
        });
        emptied.map(drop)
    }
}
