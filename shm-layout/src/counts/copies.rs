//! Copying blocks of entries out of the segment.
//!
//! ```text
//! block       0 process │ 1 kind │ 2 region │ 3 row │ 4 version │ 5 entries │ the entries
//! baseline    0 the link to its block │ 1 time │ 2 words │ the entries, as a reader copies them │ next
//! ```
//!
//! A *baseline* is a block as it was when its process's view was restarted. Shares count from it.
//! If its entries have pages, each link to those gives their length instead. The pages follow in order,
//! in further blocks of the same form. `next` comes last since format 1 has none; no room for it means 0.

use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;

use crate::counts::entry::{self, Copied};
use crate::counts::pages::Pages;
use crate::counts::schema::Schema;
use crate::memory::access::{AttachId, Budget, Link, View};
use crate::memory::optimistic;
use crate::memory::word::{Words, fence};
use crate::model::definition::Field;
use crate::model::fault::{Fault, Result};
use crate::model::merge::{LINK, Merge};
use crate::model::shape::{RECORD, Shape};
use crate::space::heap;

const PROCESS: usize = 0;
pub(super) const KIND: usize = 1;
pub(super) const REGION: usize = 2;
pub(super) const ROW: usize = 3;
pub(super) const VERSION: usize = 4;
pub(super) const ENTRIES: usize = 5;
pub(crate) const BLOCK_HEADER_WORDS: usize = 6;
const BASELINE_LENGTH: usize = 2;
pub(super) const BASELINE_HEADER_WORDS: usize = 3;

/// How many words a reader may spend on retries in one kind before it stops insisting.
const PATIENCE: usize = if cfg!(loom) { 0 } else { 4_000_000 };

pub(super) fn owner(header: Words) -> Result<AttachId> {
    AttachId::from_word(header.get(PROCESS))
        .ok_or(Fault::Damaged("a block of entries names no process"))
}

/// What one block of a baseline holds, and the address of the next, or 0.
pub(super) fn baseline_block(view: View, address: usize) -> Result<(Words, usize)> {
    let length = view.span(address, BASELINE_HEADER_WORDS)?.get(BASELINE_LENGTH) as usize;
    let words = view.span(address + BASELINE_HEADER_WORDS, length.min(heap::MAX_BLOCK_WORDS))?;
    let end = BASELINE_HEADER_WORDS + words.0.len();
    let next = match heap::block_starting_at(view, address) {
        Some(block) if end < block.words => view.span(address + end, 1)?.get(0),
        _ => 0,
    };
    Ok((words, next as usize))
}

/// What to copy.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted<'w> {
    /// The entries of these series alone.
    pub series: Option<&'w Ids>,
    /// The blocks of this process alone.
    pub process: Option<AttachId>,
    pub baselines: bool,
}

/// Some ids of series, which every entry of a kind is tested against.
pub(crate) struct Ids {
    /// Rising.
    pub list: Vec<usize>,
    /// A bit for each id from the first.
    bits: Vec<u64>,
    first: usize,
}

impl Ids {
    pub fn new(list: Vec<usize>) -> Self {
        let first = list.first().copied().unwrap_or(0);
        let mut bits = vec![0; list.last().map_or(0, |last| (last - first) / 64 + 1)];
        list.iter().for_each(|id| bits[(id - first) / 64] |= 1 << ((id - first) % 64));
        Self { list, bits, first }
    }

    /// Where the next entry for one of these starts, from word `at` of `entries`.
    #[inline(never)]
    fn next_entry(&self, entries: Words, mut at: usize, shape: Shape) -> Option<usize> {
        let (bits, first, step) = (self.bits.as_slice(), self.first, shape.words());
        // Reading one series is common enough for a loop of its own.
        if self.list.len() == 1 {
            let mut rest = Words(entries.0.get(at..)?).records(step);
            return rest.position(|entry| entry::series_id(entry) == first).map(|n| at + n * step);
        }
        while at < entries.0.len() {
            let bit = entry::series_id(Words(&entries.0[at..])).wrapping_sub(first);
            if bits.get(bit / 64).is_some_and(|bits| bits & 1 << (bit % 64) != 0) {
                return Some(at);
            }
            at += step;
        }
        None
    }
}

/// Entries, copied out of the segment.
pub(crate) struct Copies {
    pub words: Vec<u64>,
    pub blocks: Vec<CopiedBlock>,
    pub pages: Pages,
    pub budget: Budget,
    patience: usize,
}

impl Default for Copies {
    fn default() -> Self {
        Self::reusing(Vec::new(), Budget::default())
    }
}

pub(crate) struct CopiedBlock {
    pub process: AttachId,
    /// A position in the schema.
    pub version: usize,
    pub shape: Shape,
    pub(super) words: Range<usize>,
    /// When the process's view was restarted, and the entries as they were.
    pub(super) baseline: Option<(u64, Range<usize>)>,
}

impl CopiedBlock {
    pub fn restarted_at(&self) -> u64 {
        self.baseline.as_ref().map_or(0, |baseline| baseline.0)
    }
}

impl Copies {
    pub fn reusing(mut words: Vec<u64>, budget: Budget) -> Self {
        words.clear();
        Self { words, blocks: Vec::new(), pages: Pages::default(), budget, patience: PATIENCE }
    }

    #[inline(always)]
    pub fn entries<'c>(
        &'c self,
        block: &CopiedBlock,
    ) -> impl Iterator<Item = Copied<'c>> + use<'c> {
        self.entries_as(block, block.shape)
    }

    /// The same, for a caller that has the block's shape as a constant.
    #[inline(always)]
    pub fn entries_as<'c>(
        &'c self,
        block: &CopiedBlock,
        shape: Shape,
    ) -> impl Iterator<Item = Copied<'c>> + use<'c> {
        self.entries_in(block.words.clone(), shape)
    }

    /// The block's entries when its process's view was restarted, in the same order.
    pub fn baseline<'c>(
        &'c self,
        block: &CopiedBlock,
    ) -> impl Iterator<Item = Copied<'c>> + use<'c> {
        self.entries_in(block.baseline.clone().unwrap_or_default().1, block.shape)
    }

    #[inline(always)]
    fn entries_in(&self, words: Range<usize>, shape: Shape) -> impl Iterator<Item = Copied<'_>> {
        self.words[words]
            .chunks_exact(shape.copied_words())
            .map(move |words| Copied::new(words, shape))
    }

    pub fn copy_block(
        &mut self,
        view: View,
        schema: &Schema,
        address: usize,
    ) -> Result<Option<CopiedBlock>> {
        self.copy_part(view, schema, address, None, None)
    }

    /// Copies a block's entries, or `only` those of some series. Its `baseline` has been copied
    /// already, and is cut down to match.
    pub(super) fn copy_part(
        &mut self,
        view: View,
        schema: &Schema,
        address: usize,
        only: Option<&Ids>,
        baseline: Option<Baseline>,
    ) -> Result<Option<CopiedBlock>> {
        let header = view.span(address, BLOCK_HEADER_WORDS)?;
        // ORDERING(entry-listed): pairs with `append`.
        let count = header.acquire(ENTRIES) as usize;
        let Some(version) = schema.position(header.get(VERSION)) else {
            // Unless the schema has changed, which the caller finds out.
            let unknown = Fault::Damaged("a block has entries of an unknown definition");
            return if count == 0 { Ok(None) } else { Err(unknown) };
        };
        let fields = &schema.versions[version].definition.fields;
        let (shape, links) = (Shape::of(fields), &Vec::from_iter(links(fields)));
        let mut baseline = baseline.map(|baseline| self.resolve(baseline, shape, links));
        let length = count.saturating_mul(shape.words());
        if length > heap::MAX_BLOCK_WORDS {
            return Err(Fault::Damaged("a block claims more entries than it can hold"));
        }
        self.budget.spend(view, BLOCK_HEADER_WORDS + length)?;
        let entries = view.span(address + BLOCK_HEADER_WORDS, length)?;
        let start = self.words.len();
        match only {
            Some(ids) => {
                let mut none = 0..0;
                let baseline = baseline.as_mut().map_or(&mut none, |baseline| &mut baseline.1);
                self.copy_chosen(view, entries, shape, links, ids, baseline)?;
            }
            None if shape == Shape::SINGLE => self.copy_lone_counters(entries),
            None => self.copy_entries(view, entries, shape, links)?,
        }
        let words = start..self.words.len();
        Ok(Some(CopiedBlock { process: owner(header)?, version, shape, words, baseline }))
    }

    fn copy_chosen(
        &mut self,
        view: View,
        entries: Words,
        shape: Shape,
        links: &[(usize, i8)],
        ids: &Ids,
        baseline: &mut Range<usize>,
    ) -> Result<()> {
        let (width, mut kept) = (shape.copied_words(), baseline.start);
        let mut next = 0;
        while let Some(at) = ids.next_entry(entries, next, shape) {
            self.copy_entries(view, entries.part(at, shape.words()), shape, links)?;
            let from = baseline.start + at / shape.words() * width;
            if from + width <= baseline.end {
                self.words.copy_within(from..from + width, kept);
                kept += width;
            }
            next = at + shape.words();
        }
        baseline.end = kept;
        Ok(())
    }

    /// [`Self::copy_entries`] for the commonest shape, without zeroing the copies first.
    fn copy_lone_counters(&mut self, entries: Words) {
        self.words.extend(entries.records(Shape::SINGLE.words()).flat_map(|entry| {
            let mut out = [0; Shape::SINGLE.copied_words()];
            entry::copy(entry, Shape::SINGLE, &mut out, &mut 0, |_, _| 0);
            out
        }));
    }

    #[inline(always)]
    fn copy_entries(
        &mut self,
        view: View,
        entries: Words,
        shape: Shape,
        links: &[(usize, i8)],
    ) -> Result<()> {
        let Self { words, pages, patience, budget, .. } = self;
        let start = words.len();
        words.resize(start + entries.0.len() / shape.words() * shape.copied_words(), 0);
        let copies = words[start..].chunks_exact_mut(shape.copied_words());
        for (entry, out) in entries.records(shape.words()).zip(copies) {
            if links.is_empty() {
                entry::copy(entry, shape, out, patience, |_, _| 0);
                continue;
            }
            let (before, mut outcome) = (pages.len(), Ok(()));
            entry::copy(entry, shape, out, patience, |values, copy| {
                pages.truncate(before);
                // ORDERING(page-linked): a copy that does not settle still finds each page's key and link.
                fence(Acquire);
                outcome = links.iter().try_for_each(|&(at, schema)| {
                    pages.copy(view, values[at], schema, copy).map(|handle| values[at] = handle)
                });
                pages.words.len() - before.0
            });
            outcome.and_then(|()| budget.spend(view, pages.words.len() - before.0))?;
        }
        Ok(())
    }

    /// Copies one entry with `fields`, in place of all that was copied before, and adds its pages to `pages`.
    pub fn copy_alone(
        &mut self,
        view: View,
        entry: Words,
        fields: &[Field],
        pages: &mut Pages,
    ) -> Result<Copied<'_>> {
        let shape = Shape::of(fields);
        if entry.0.len() != shape.words() {
            return Err(Fault::Damaged("a block has lost an entry"));
        }
        self.words.clear();
        std::mem::swap(&mut self.pages, pages);
        let copied = self.copy_entries(view, entry, shape, &Vec::from_iter(links(fields)));
        std::mem::swap(&mut self.pages, pages);
        copied.map(|()| Copied::new(&self.words, shape))
    }

    /// Copies the baseline that `link` leads to, if it is that of `block`.
    pub(super) fn copy_baseline(
        &mut self,
        view: View,
        link: Words,
        block: Link,
    ) -> Result<Option<Baseline>> {
        let guard = link;
        optimistic::read(guard, |link| {
            let Some(address) = Link(link).address() else { return Ok(None) };
            let (entries, pages) = (self.words.len(), self.pages.words.len());
            let (header, mut next) = (view.span(address, BASELINE_HEADER_WORDS)?, address);
            let mut to = &mut self.words;
            // One that has been replaced may lead anywhere, and must not use up the budget.
            while next != 0 && (next == address || guard.get(0) == link) {
                let (words, further) = baseline_block(view, next)?;
                self.budget.spend(view, BASELINE_HEADER_WORDS + words.0.len())?;
                to.extend(words.values());
                (next, to) = (further, &mut self.pages.words);
            }
            Ok((header.get(0) == block.0).then(|| Baseline {
                restarted_at: header.get(1),
                entries: entries..self.words.len(),
                pages: pages..self.pages.words.len(),
            }))
        })?
    }

    /// Gives each entry of a baseline the handle of its pages.
    fn resolve(
        &mut self,
        baseline: Baseline,
        shape: Shape,
        links: &[(usize, i8)],
    ) -> (u64, Range<usize>) {
        let Baseline { restarted_at, entries, mut pages } = baseline;
        for entry in self.words[entries.clone()].chunks_exact_mut(shape.copied_words()) {
            for &(at, _) in links {
                let end = pages.start + (entry[RECORD + at] as usize).min(pages.len());
                entry[RECORD + at] = self.pages.handle(pages.start..end);
                pages.start = end;
            }
        }
        (restarted_at, entries)
    }

    /// The entries and the pages of the one block that has been copied, as a baseline holds them.
    pub(super) fn into_baseline(mut self, fields: &[Field]) -> (Vec<u64>, Vec<u64>) {
        let (links, mut pages) = (Vec::from_iter(links(fields)), Vec::new());
        for entry in self.words.chunks_exact_mut(Shape::of(fields).copied_words()) {
            for &(at, _) in &links {
                let own = self.pages.copied(entry[RECORD + at]);
                entry[RECORD + at] = own.len() as u64;
                pages.extend(own);
            }
        }
        (self.words, pages)
    }
}

/// A baseline that has been copied, before its block's definition is known.
pub(super) struct Baseline {
    restarted_at: u64,
    entries: Range<usize>,
    pages: Range<usize>,
}

/// Where each link to pages is among an entry's values, and the schema of those.
fn links(fields: &[Field]) -> impl Iterator<Item = (usize, i8)> {
    let fields = Shape::offsets(fields).zip(fields);
    fields.filter_map(|(at, field)| Some((at + LINK, Merge::of(field).paged()?)))
}
