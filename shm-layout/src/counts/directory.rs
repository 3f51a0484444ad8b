//! The directory through which a kind's blocks of entries are found.
//!
//! ```text
//! directory   0-3 rows (a table) │ 4 rows used         row: link to a block │ link to its baseline
//! ```
//!
//! A block leaves the directory by a fold, or while it holds nothing that counts. A removed kind's
//! directory may go on listing freed blocks, so whoever reads one asks about the kind too.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::counts::copies::{
    BASELINE_HEADER_WORDS, BLOCK_HEADER_WORDS, Copies, ENTRIES, ROW, VERSION, Wanted,
    baseline_block, owner,
};
use crate::counts::entry::{self, Stamps};
use crate::counts::schema::Schema;
use crate::memory::access::{AttachId, Budget, Link, View, Writer};
use crate::memory::pace::Pace;
use crate::memory::word::{Word, Words, fence, store_all};
use crate::model::fault::{Fault, Result, TRIES, Try, retry};
use crate::model::shape::Shape;
use crate::space::heap::{self, Use};
use crate::space::marks::Marks;
use crate::space::table::{self, Table};

pub(crate) const HEADER_WORDS: usize = table::ROOT_WORDS + 1;
const ROWS_USED: usize = table::ROOT_WORDS;
const ROW_WORDS: usize = 2;
const SEARCHED: usize = 64;
const BLOCK_LINK: usize = 0;
const BASELINE_LINK: usize = 1;

#[derive(Clone, Copy)]
pub(crate) struct Directory<'a> {
    view: View<'a>,
    header: Words<'a>,
    rows: Table<'a>,
}

impl<'a> Directory<'a> {
    pub fn new(view: View<'a>, header: Words<'a>) -> Self {
        Self { view, header, rows: Table::new(header, ROW_WORDS) }
    }

    fn rows_used(&self) -> Result<usize> {
        let used = self.header.get(ROWS_USED) as usize;
        Budget::default().spend(self.view, used).map(|()| used)
    }

    /// Adds the block at `address`, whose words are `block`.
    ///
    /// It takes the first free row among the lowest, among some that the address picks, or else from the
    /// last on. So the search is short, and only a small part of the rows stays unused.
    pub fn list(&self, writer: Writer<'a>, address: usize, block: &[Word]) -> Result<()> {
        let mut rows = self.rows.cursor();
        let used = self.rows_used()?;
        // Addresses are too regular to be used as they are.
        let picked = |at| {
            ((address.wrapping_add(at) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize
                % used
        };
        let picked = (0..if used > SEARCHED { SEARCHED } else { 0 }).map(picked);
        for index in (0..used.min(SEARCHED)).chain(picked).chain(used..) {
            let row = match rows.row(self.view, index)? {
                Some(row) => writer.writable(row),
                None => self.rows.make_row(writer, index)?,
            };
            let link = Link(row[BLOCK_LINK].get());
            if link.address().is_none() {
                block[ROW].set(index as u64);
                writer.writable(self.header)[ROWS_USED].raise(index as u64 + 1, Relaxed);
                // ORDERING(block-listed): whoever finds the block finds its header.
                // No model: the fence of `EntryBlock::claim` has the same effect.
                if row[BLOCK_LINK].cas(link.0, link.pointing_to(address), Release) {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Takes the block at `address` out of row `index`, if it is there.
    pub fn unlist(&self, writer: Writer<'a>, address: usize, index: usize) -> Result<()> {
        if let Some(row) = self.rows.row(*writer, index)? {
            let link = Link(row.get(BLOCK_LINK));
            if link.address() == Some(address) {
                // ORDERING(block-unlisted): a reader that misses the block finds it in the exited
                // values.
                writer.writable(row)[BLOCK_LINK].release(link.pointing_to(0));
            }
        }
        Ok(())
    }

    /// Calls `read` with each row that has a block, and `keep` with what it returned and whether
    /// the block stayed listed meanwhile. What was read of one that did not is garbage.
    fn for_each<S, T>(
        &self,
        state: &mut S,
        read: impl FnMut(&mut S, Words<'a>, Link, usize) -> Result<T>,
        keep: impl FnMut(&mut S, Option<T>),
    ) -> Result<()> {
        self.for_each_in(0..self.rows_used()?, state, read, keep)
    }

    fn for_each_in<S, T>(
        &self,
        indexes: Range<usize>,
        state: &mut S,
        mut read: impl FnMut(&mut S, Words<'a>, Link, usize) -> Result<T>,
        mut keep: impl FnMut(&mut S, Option<T>),
    ) -> Result<()> {
        let mut rows = self.rows.cursor();
        for index in indexes {
            let Some(row) = rows.row(self.view, index)? else {
                continue;
            };
            // ORDERING(block-listed, block-unlisted): pairs with `list` and `unlist`.
            let link = Link(row.acquire(BLOCK_LINK));
            let Some(address) = link.address() else {
                continue;
            };
            let result = read(state, row, link, address);
            // ORDERING(block-reused, entry-emptied): pairs with `heap::claim` and `entry::restart`.
            fence(Acquire);
            // ORDERING(block-unlisted): pairs with `unlist`.
            // No model: other acquires come before the exited values are read.
            keep(state, if row.acquire(BLOCK_LINK) == link.0 { Some(result?) } else { None });
        }
        Ok(())
    }

    /// The process and the version of each block.
    pub fn users(&self) -> Result<Vec<(AttachId, u64)>> {
        let mut users = Vec::new();
        let read = |_: &mut _, _, _, address| {
            let header = self.view.span(address, BLOCK_HEADER_WORDS)?;
            Ok((owner(header)?, header.get(VERSION)))
        };
        self.for_each(&mut users, read, |users, user| users.extend(user))?;
        Ok(users)
    }

    /// Gives `found` the stamps and one word of each entry of the block in row `index`, and says whether
    /// there is such a row. `place` gives the shape of a version, and where its entries have that word.
    pub fn peek(
        &self,
        index: usize,
        place: impl Fn(u64) -> Option<(Shape, usize)>,
        found: &mut Vec<(Stamps, u64)>,
    ) -> Result<bool> {
        let read = |found: &mut Vec<_>, _, _, address| {
            let header = self.view.span(address, BLOCK_HEADER_WORDS)?;
            if let Some((shape, at)) = place(header.get(VERSION)) {
                let length = (header.get(ENTRIES) as usize).saturating_mul(shape.words());
                let length = length.min(heap::MAX_BLOCK_WORDS);
                let entries = self.view.span(address + BLOCK_HEADER_WORDS, length)?;
                found.extend(entries.records(shape.words()).map(|it| entry::peek(it, shape, at)));
            }
            Ok(())
        };
        found.clear();
        let forget = |found: &mut Vec<_>, kept: Option<()>| kept.unwrap_or_else(|| found.clear());
        self.for_each_in(index..index + 1, found, read, forget)?;
        Ok(index < self.rows_used()?)
    }

    /// Fails unless each listed block is a block of entries, owned by the process that it names.
    pub fn check_owners(&self) -> Result<()> {
        let read = |(): &mut (), _, _, address| {
            let process = owner(self.view.span(address, BLOCK_HEADER_WORDS)?)?;
            match heap::block_starting_at(self.view, address) {
                Some(block) if block.state == Use::Entries.owned_by(process) => Ok(()),
                _ => Err(Fault::Damaged("a kind lists a block that its process does not own")),
            }
        };
        self.for_each(&mut (), read, |(), _| {})
    }

    /// Copies the entries that are `wanted`.
    pub fn copy(&self, schema: &Schema, wanted: Wanted, copies: &mut Copies) -> Result<()> {
        let read = |copies: &mut Copies, row: Words, link, address| {
            if let Some(process) = wanted.process
                && owner(self.view.span(address, BLOCK_HEADER_WORDS)?)? != process
            {
                return Ok(None);
            }
            // First, so that no entry is older than its baseline.
            let baseline = match wanted.baselines {
                true => copies.copy_baseline(self.view, row.part(BASELINE_LINK, 1), link)?,
                false => None,
            };
            copies.copy_part(self.view, schema, address, wanted.series, baseline)
        };
        self.for_each(copies, read, |copies, block| copies.blocks.extend(block.flatten()))
    }

    /// Makes `process`'s share of each series count from now. Totals never see a baseline.
    pub fn restart_view(
        &self,
        writer: Writer<'a>,
        schema: &Schema,
        process: AttachId,
    ) -> Result<()> {
        let read = |_: &mut _, row, link, address| {
            let header = self.view.span(address, BLOCK_HEADER_WORDS)?;
            // ORDERING(entry-listed): the version is final once there is an entry.
            // No model: it takes two registrations searched to depth 3, which is too large.
            let has_entries = header.acquire(ENTRIES) != 0;
            // A version that is newer than `schema` has nothing from before now.
            let is_known = has_entries && schema.position(header.get(VERSION)).is_some();
            Ok((owner(header)? == process && is_known).then_some((row, link, address)))
        };
        let mut blocks = Vec::new();
        self.for_each(&mut blocks, read, |blocks, block| blocks.extend(block.flatten()))?;
        blocks.into_iter().try_for_each(|(row, link, address)| {
            retry(TRIES, || self.try_replace_baseline(writer, schema, row, link, address))
        })
    }

    /// The old baseline is read before the block, so that one which is newer than our copy stays.
    fn try_replace_baseline(
        &self,
        writer: Writer<'a>,
        schema: &Schema,
        row: Words<'a>,
        block: Link,
        address: usize,
    ) -> Result<Try<()>> {
        // ORDERING(baseline-ready): our copy is no older than the one that it replaces.
        // No model: each entry's copy fences before it reads the values.
        let old = Link(row.acquire(BASELINE_LINK));
        let mut copies = Copies::default();
        let copied = copies.copy_block(self.view, schema, address);
        // ORDERING(block-reused): pairs with `heap::claim`.
        // No model: the copy fences too, and a baseline of a block that has gone is never used.
        fence(Acquire);
        if row.get(BLOCK_LINK) != block.0 {
            return Ok(Try::Done(()));
        }
        let fields = copied?.map(|block| &schema.versions[block.version].definition.fields);
        let (entries, pages) =
            fields.map(|fields| copies.into_baseline(fields)).unwrap_or_default();
        // From the last block to the first. Each is ours until the first is linked.
        let mut blocks = Vec::<heap::Claim>::new();
        let pages = pages.chunks(heap::MAX_BLOCK_WORDS - BASELINE_HEADER_WORDS - 1).rev();
        for words in pages.chain([&entries[..]]) {
            let next = blocks.last().map(|next| next.address() as u64);
            let header = [block.0, writer.host.wall_clock(), words.len() as u64];
            let length = BASELINE_HEADER_WORDS + words.len() + usize::from(next.is_some());
            let claim = heap::claim(writer, length, Use::Baseline)?;
            store_all(claim.words, header.into_iter().chain(words.iter().copied()).chain(next));
            blocks.push(claim);
        }
        let new = old.pointing_to(blocks.last().map_or(0, heap::Claim::address));
        // ORDERING(baseline-ready): whoever finds the baseline finds it whole.
        let replaced = writer.writable(row)[BASELINE_LINK].cas(old.0, new, Release);
        Ok(Try::done_if(replaced.then_some(())))
    }

    /// Unlinks the baselines of blocks that have gone. The caller holds the fold lock.
    pub async fn tidy(&self, writer: Writer<'a>, pace: &Pace) -> Result<()> {
        let (used, mut rows) = (self.rows_used()?, self.rows.cursor());
        for index in 0..used {
            pace.spend(10).await;
            let Some(row) = rows.row(self.view, index)? else {
                continue;
            };
            // ORDERING(baseline-ready): pairs with `try_replace_baseline`.
            let link = Link(row.acquire(BASELINE_LINK));
            if let Some(address) = link.address()
                && self.view.span(address, 1)?.get(0) != row.get(BLOCK_LINK)
            {
                writer.writable(row)[BASELINE_LINK].cas(link.0, link.pointing_to(0), Relaxed);
            }
        }
        Ok(())
    }

    /// Visits the pages and the baselines. Blocks of entries are their owners' to keep.
    pub async fn walk(&self, marks: &mut Marks<'_>) -> Result<()> {
        self.rows
            .walk(
                self.view,
                marks,
                Some(&mut |marks, row| {
                    // ORDERING(baseline-ready): the baseline's block is seen as claimed.
                    let mut next = Link(row.acquire(BASELINE_LINK)).address().unwrap_or(0);
                    while next != 0 && marks.follow(next, BASELINE_HEADER_WORDS, Use::Baseline)? {
                        next = baseline_block(self.view, next)?.1;
                    }
                    Ok(())
                }),
            )
            .await
    }
}
