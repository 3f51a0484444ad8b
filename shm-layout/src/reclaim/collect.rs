//! Freeing the shared blocks that nothing reaches any more, by mark and sweep.
//!
//! A block is shared only after it has been linked, and once unlinked is never linked again. So a
//! block that was shared before the walk began, and that the walk did not reach, is garbage,
//! whatever writers did meanwhile. Each step of a collection holds the fold lock, and a collection is
//! given up if another has freed anything between two of its steps.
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
use crate::memory::access::{Budget, Effort, View, Writer};
use crate::memory::header;
use crate::memory::pace::Pace;
use crate::memory::word::fence;
use crate::model::fault::Result;
use crate::sets::member::{self, ROW_WORDS};
use crate::sets::names;
use crate::space::heap::{self, Block, Use};
use crate::space::marks::Marks;
use crate::state::{history, slot_table};

/// The cost of opening a kind, and decoding its definitions.
pub(super) const KIND: usize = 2_500;
const FREE: usize = 40;
/// How many blocks are freed for each warning to checks and to other collections.
const SWEPT_TOGETHER: usize = 512;
/// A heap of fewer chunks is collected whenever it is full, since that takes only a few steps.
const SMALL_HEAP: usize = 128;

/// Walks everything that can be reached from the header.
pub(crate) async fn mark_from_header(view: View<'_>, marks: &mut Marks<'_>) -> Result<()> {
    slot_table::walk(view, marks).await?;
    history::walk(view, marks).await?;
    names::set(view).walk(marks).await?;
    let catalog = kind::catalog(view);
    catalog.walk(marks).await?;
    let highest = catalog.highest();
    Budget::default().spend(view, highest * ROW_WORDS)?;
    // Pending kinds too: one may be confirmed at any moment.
    for id in 0..=highest {
        marks.pace.spend(KIND).await;
        if let Some(row) = catalog.rows.row(view, id)?
            && let Some((kind, ())) = member::read(view, id, row, drop)?
        {
            Region::walk(view, kind.payload as usize, marks).await?;
        }
    }
    Ok(())
}

/// Also walks each removed kind whose region must stay, if there is any garbage: a process has a block
/// or a pin in it, or its creator had not shared it.
pub(crate) async fn mark_pinned(view: View<'_>, marks: &mut Marks<'_>) -> Result<()> {
    if marks.unreached == 0 {
        return Ok(());
    }
    // ORDERING(kind-pinned): either a process that pins sees the removal, or we see its pin.
    fence(SeqCst);
    let mut pinned: BTreeSet<usize> = pin::pinned_regions(view).collect();
    heap::scan(view, marks.pace, |block| {
        let region = if block.is_for(Use::Entries) {
            marks.pace.charge(heap::MISS);
            entry_block::pinned_region(view, &block).ok()
        } else {
            (block.is_for(Use::Kind) && !marks.is_suspect(block.address)).then_some(block.address)
        };
        pinned.extend(region.filter(|&region| !marks.has(region)));
    })
    .await?;
    // The size too: a check may have read it before the chunk was cut into blocks anew.
    let is_region = |block: &Block| block.is_for(Use::Kind) && block.words == kind::REGION_WORDS;
    for address in pinned {
        marks.pace.spend(KIND).await;
        // A pin that is about to be given up may name anything.
        let region = heap::block_starting_at(view, address).filter(is_region);
        // ORDERING(region-ready): pairs with `Claim::turn_into_region`.
        fence(Acquire);
        if region.is_some_and(|region| marks.mark(&region)) {
            Region::at(view, address)?.walk_links(marks).await?;
        }
    }
    Ok(())
}

/// Whether enough has been let go to pay for a walk of the whole heap.
pub(crate) fn is_due(writer: Writer, effort: Effort) -> bool {
    let chunks = heap::chunk_count(*writer);
    let words = chunks * header::CHUNK_WORDS;
    let enough = match effort {
        Effort::Routine | Effort::AllProcesses => heap::DEBRIS,
        Effort::BeforeGrowing => (words / 32).max(header::CHUNK_WORDS / 8),
        Effort::WhenFull if chunks >= SMALL_HEAP => words / 512,
        Effort::WhenFull | Effort::Everything => 0,
    };
    writer.word(header::LOOSE_WORDS).get() >= enough as u64
}

/// Clears up after the dead and frees the garbage. It calls `made_room` if there is any.
pub(crate) async fn collect(writer: Writer<'_>, pace: &Pace, made_room: impl Fn()) -> Result<()> {
    let (view, loose) = (*writer, writer.word(header::LOOSE_WORDS));
    let mut noted = loose.get();
    adopt_orphans(writer, pace).await?;
    names::set(view).tidy(writer, pace).await?;
    kind::catalog(view).tidy(writer, pace).await?;
    for id in 1..=kind::catalog(view).highest() {
        pace.spend(KIND).await;
        let Some(kind) = Kind::with_id(view, id)? else { continue };
        let region = kind.open(view)?;
        match region.retire_versions(writer, pace).await {
            Err(_) if kind.undecodable(view).is_some() => continue,
            retired => retired?,
        };
        region.series().tidy(writer, pace).await?;
        region.directory().tidy(writer, pace).await?;
    }
    // Whatever has been let go by now is found below, but for debris that is new since we began.
    noted = noted.max(loose.get() % heap::DEBRIS as u64 + noted - noted % heap::DEBRIS as u64);

    let mut marks = Marks::new(view, pace);
    heap::scan(view, pace, |block| marks.suspect(&block)).await?;
    mark_from_header(view, &mut marks).await?;
    mark_pinned(view, &mut marks).await?;
    let (mut regions, mut garbage) = (Vec::new(), Vec::new());
    let list = |block: Block| {
        regions.extend(block.is_for(Use::Kind).then_some(block.address as u32));
        garbage.push(block.address as u32);
    };
    marks.for_each_garbage(list).await;
    sweep(writer, pace, &regions, |region| region.end_use(writer)).await;
    sweep(writer, pace, &garbage, |block| (block.free(writer), made_room()).0).await;
    heap::tidy_chunks(writer, pace).await?;
    // Only now, so that it is still due if we are given up.
    loose.set(loose.get().saturating_sub(noted));
    Ok(())
}

async fn sweep<'a>(writer: Writer<'a>, pace: &Pace, addresses: &[u32], change: impl Fn(Block<'a>)) {
    for addresses in addresses.chunks(SWEPT_TOGETHER) {
        pace.spend(addresses.len() * FREE).await;
        // ORDERING(sweep): a check that starts after this finds no link to these blocks. One that
        // started before, and meets a changed owner word, sees this through that word.
        // No model: a check fences before it follows any link, and `mark_pinned` after the last.
        writer.word(header::SWEEPS).add(1, Release);
        let block = |&address: &u32| heap::block_starting_at(*writer, address as usize);
        addresses.iter().filter_map(block).for_each(&change);
    }
}

/// A process that has no home is never folded, so what it held when it died is found here.
async fn adopt_orphans(writer: Writer<'_>, pace: &Pace) -> Result<()> {
    pin::drop_dead(writer);
    let is_for_folds = |block: &Block| {
        block.is_for(Use::Entries) || block.describes_process() || block.has_unknown_use()
    };
    let mut dead = HashMap::new();
    heap::scan(*writer, pace, |block| {
        if let Some(process) = block.process().filter(|_| !is_for_folds(&block)) {
            dead.entry(process).or_insert_with(|| {
                pace.charge(slot_table::probe_cost(*writer));
                writer.is_dead(process)
            });
        }
    })
    .await?;
    dead.retain(|_, dead| *dead);
    if dead.is_empty() {
        return Ok(());
    }
    // Look again: before they died, they may have let go of the blocks that we saw.
    heap::scan(*writer, pace, |block| {
        if !is_for_folds(&block)
            && block.process().is_some_and(|process| dead.contains_key(&process))
        {
            block.share(writer);
        }
    })
    .await
}
