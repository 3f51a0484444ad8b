//! Freeing the shared blocks that nothing reaches any more, by mark and sweep.
//!
//! A block is shared only after it has been linked, and once unlinked is never linked again. So a
//! block that was shared before the walk began, and that the walk did not reach, is garbage,
//! whatever writers did meanwhile. Only the holder of the fold lock collects.
//!
//! A pin that comes too late can still name a removed kind's region. So a block stops being a
//! region before anything that it links to is freed.
//!
//! The walk cannot follow the links of a later release. So it spares every block whose use it does
//! not know, and while any kind is undecodable, every block that such a kind could lead to.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::counts::kind::{self, Kind, Region};
use crate::counts::{entry_block, pin};
use crate::memory::access::{Budget, View, Writer};
use crate::memory::header;
use crate::memory::word::fence;
use crate::model::fault::Result;
use crate::sets::{member, names};
use crate::space::heap::{self, Block, Use};
use crate::space::marks::Marks;
use crate::state::{history, slot_table};

/// Walks everything that can be reached from the header.
pub(crate) fn mark_from_header(view: View) -> Result<Marks> {
    let mut marks = Marks::new(view);
    slot_table::walk(view, &mut marks)?;
    history::walk(view, &mut marks)?;
    names::set(view).walk(&mut marks)?;
    let catalog = kind::catalog(view);
    catalog.walk(&mut marks)?;
    // Pending kinds too: one may be confirmed at any moment.
    catalog.for_each_row(&mut Budget::default(), |_, id, row| {
        match member::read(view, id, row, drop)? {
            Some((kind, ())) => Region::walk(view, kind.payload as usize, &mut marks),
            None => Ok(()),
        }
    })?;
    Ok(marks)
}

/// Also walks each removed kind whose region must stay, if any of `shared` is unmarked: a process
/// has a block or a pin in it, or its creator had not shared it. `shared` is in order of address.
pub(crate) fn mark_pinned(view: View, marks: &mut Marks, shared: &[Block]) -> Result<()> {
    if shared.iter().all(|block| marks.has(block)) {
        return Ok(());
    }
    // ORDERING(kind-pinned): either a process that pins sees the removal, or we see its pin.
    fence(SeqCst);
    let mut pinned: BTreeSet<usize> = pin::pinned_regions(view).collect();
    heap::for_each_block(view, |block| {
        if block.is_for(Use::Entries) {
            pinned.extend(entry_block::pinned_region(view, &block));
        } else if block.is_for(Use::Kind)
            && shared.binary_search_by_key(&block.address, |shared| shared.address).is_err()
        {
            pinned.insert(block.address);
        }
    })?;
    // A pin that is about to be given up may name anything.
    let blocks = pinned.into_iter().filter_map(|region| heap::block_starting_at(view, region));
    // The size too: a check may have read it before the chunk was cut into blocks anew.
    let is_region = |block: &Block| block.is_for(Use::Kind) && block.words == kind::REGION_WORDS;
    let regions = Vec::from_iter(blocks.filter(is_region));
    // ORDERING(region-ready): pairs with `Claim::turn_into_region`.
    // No model: it takes a stale pin, a sweep and a new kind in one race.
    fence(Acquire);
    for region in regions {
        if marks.mark(&region) {
            Region::at(view, region.address)?.walk_links(marks)?;
        }
    }
    Ok(())
}

/// Whether enough has been let go to pay for a walk of the whole heap.
pub(crate) fn is_due(writer: Writer) -> bool {
    let enough =
        (heap::chunk_count(*writer) * header::CHUNK_WORDS / 32).max(header::CHUNK_WORDS / 8);
    writer.word(header::LOOSE_WORDS).get() >= enough as u64
}

/// Clears up after the dead, frees the garbage, and says whether there was any.
pub(crate) fn collect(writer: Writer) -> Result<bool> {
    adopt_orphans(writer)?;
    names::set(*writer).tidy(writer)?;
    kind::catalog(*writer).tidy(writer)?;
    for (_, kind) in Kind::all(*writer)? {
        let region = kind.open(*writer)?;
        match region.retire_versions(writer) {
            Err(_) if kind.undecodable(*writer).is_some() => continue,
            retired => retired?,
        };
        region.series().tidy(writer)?;
        region.directory().tidy(writer)?;
    }
    writer.word(header::LOOSE_WORDS).set(0);

    let mut shared = Vec::new();
    heap::for_each_block(*writer, |block| {
        shared.extend(block.process().is_none().then_some(block))
    })?;
    let mut marks = mark_from_header(*writer)?;
    mark_pinned(*writer, &mut marks, &shared)?;
    shared.retain(|block| !marks.has(block) && !marks.spares(block));
    let regions = Vec::from_iter(shared.iter().copied().filter(|block| block.is_for(Use::Kind)));
    sweep(writer, &regions, |region| region.end_use(writer));
    sweep(writer, &shared, |block| block.free(writer));
    heap::tidy_chunks(writer)?;
    Ok(!shared.is_empty())
}

fn sweep<'a>(writer: Writer<'a>, blocks: &[Block<'a>], change: impl Fn(&Block<'a>)) {
    if !blocks.is_empty() {
        // ORDERING(sweep): a check that starts after this finds no link to these blocks. One that
        // started before, and meets a changed owner word, sees this through that word.
        // No model: a check fences before it follows any link, and `mark_pinned` after the last.
        writer.word(header::SWEEPS).add(1, Release);
        blocks.iter().for_each(change);
    }
}

/// A process that has no home is never folded, so what it held when it died is found here.
fn adopt_orphans(writer: Writer) -> Result<()> {
    pin::drop_dead(writer);
    let is_for_folds = |block: &Block| {
        block.is_for(Use::Entries) || block.describes_process() || block.has_unknown_use()
    };
    let mut dead = HashMap::new();
    heap::for_each_block(*writer, |block| {
        if let Some(process) = block.process().filter(|_| !is_for_folds(&block)) {
            dead.entry(process).or_insert_with(|| writer.is_dead(process));
        }
    })?;
    dead.retain(|_, dead| *dead);
    if dead.is_empty() {
        return Ok(());
    }
    // Look again: before they died, they may have let go of the blocks that we saw.
    heap::for_each_block(*writer, |block| {
        if !is_for_folds(&block)
            && block.process().is_some_and(|process| dead.contains_key(&process))
        {
            block.share(writer);
        }
    })
}
