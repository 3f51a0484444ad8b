//! Moving a departed process's entries into the exited bucket, and freeing its space.
//!
//! The fold lock is a word that holds an attach id. It is tried, never waited for, and taken over
//! from a dead holder. Every step of a fold can be run again, so a takeover simply repeats the
//! unfinished one. No step needs memory in the segment.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::Ordering::Acquire;

use crate::access::{AttachId, Writer};
use crate::directory::{Copies, EntryBlock};
use crate::entry::Stamps;
use crate::exited::{Columns, Mark, Plan};
use crate::fault::Result;
use crate::heap::{self, Block, Use};
use crate::kind::Kind;
use crate::word::Word;
use crate::{collect, departure, fold_log, header, slot_table};

/// How many processes a routine fold probes. The kernel walks a list for each.
const ROUTINE_PROBES: usize = 128;

/// How much a fold tries to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Probe a bounded number of processes, carrying on from where the last fold stopped.
    Routine,
    /// The same, and collect garbage if there seems to be enough to pay for that.
    BeforeGrowing,
    /// Probe every process.
    AllProcesses,
    /// Probe every process, and collect garbage.
    Everything,
}

/// What a fold did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Folded {
    /// Whether it had the lock. If not, it did nothing.
    pub ran: bool,
    /// How many processes it folded.
    pub processes: usize,
    /// Whether it freed anything.
    pub made_room: bool,
}

struct Lock<'a>(&'a Word);

impl<'a> Lock<'a> {
    /// The lock, and whether it was taken over.
    fn try_take(writer: Writer<'a>) -> Option<(Self, bool)> {
        let word = writer.word(header::FOLD_LOCK);
        let holder = word.get();
        let available = AttachId::from_word(holder).is_none_or(|holder| writer.is_dead(holder));
        // ORDERING(fold-lock): pairs with the drop. After a death, the kernel has ordered us.
        (available && word.cas(holder, writer.id.get(), Acquire)).then(|| (Self(word), holder != 0))
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // ORDERING(fold-lock): the next holder sees all that we did.
        self.0.release(0);
    }
}

/// Folds the dead processes that it finds, unless somebody else is folding.
pub fn fold(writer: Writer, effort: Effort) -> Result<Folded> {
    let Some((_lock, taken_over)) = Lock::try_take(writer) else {
        return Ok(Folded::default());
    };
    let mut batch = Batch { writer, kinds: HashSet::new(), processes: 0, debris: taken_over };
    if let Some((process, ticket)) = fold_log::unfinished(*writer) {
        batch.fold_process(process, ticket, &blocks_of(writer, &BTreeSet::from([process]))?)?;
    }
    let routine = matches!(effort, Effort::Routine | Effort::BeforeGrowing);
    let dead = slot_table::find_dead(writer, if routine { ROUTINE_PROBES } else { usize::MAX });
    let blocks = blocks_of(writer, &dead)?;
    let mut rest = blocks.as_slice();
    for &process in &dead {
        let own = rest.split_off(..rest.partition_point(|block| block.process() == Some(process)));
        batch.fold_process(process, fold_log::begin(writer, process), own.unwrap_or_default())?;
    }
    let mut made_room = batch.processes > 0;
    if batch.debris
        || effort == Effort::Everything
        || effort == Effort::BeforeGrowing && collect::is_due(writer)
    {
        made_room |= collect::collect(writer)?;
    } else {
        for kind in batch.kinds.iter().filter(|kind| !kind.is_removed(*writer)) {
            kind.open(*writer)?.retire_versions(writer)?;
        }
    }
    if made_room {
        let room = writer.word(header::ROOM);
        room.set(room.get().wrapping_add(1));
    }
    Ok(Folded { ran: true, processes: batch.processes, made_room })
}

/// The blocks that `processes` own, by process.
fn blocks_of<'a>(writer: Writer<'a>, processes: &BTreeSet<AttachId>) -> Result<Vec<Block<'a>>> {
    let mut blocks = Vec::new();
    if !processes.is_empty() {
        heap::for_each_block(*writer, |block| {
            blocks.extend(
                block
                    .process()
                    .is_some_and(|process| processes.contains(&process))
                    .then_some(block),
            );
        })?;
    }
    blocks.sort_by_key(Block::process);
    Ok(blocks)
}

struct Batch<'a> {
    writer: Writer<'a>,
    /// The kinds that lost a user.
    kinds: HashSet<Kind>,
    processes: usize,
    /// Whether a process died in the middle of something that only a collection clears up.
    debris: bool,
}

impl<'a> Batch<'a> {
    fn fold_process(&mut self, process: AttachId, ticket: u64, blocks: &[Block<'a>]) -> Result<()> {
        let writer = self.writer;
        let (entries, others): (Vec<&Block>, _) =
            blocks.iter().partition(|block| block.is_for(Use::Entries));
        others.iter().for_each(|block| block.share(writer));
        self.debris |= !others.is_empty();

        let mut entries: Vec<_> = entries
            .into_iter()
            .map(|&block| EntryBlock::new(writer, block))
            .collect::<Result<_>>()?;
        entries.sort_by_key(|block| block.kind().member.0);
        for blocks in entries.chunk_by(|a, b| a.kind() == b.kind()) {
            // A removed kind's region may be gone, so its blocks stay listed.
            if fold_kind(writer, blocks, ticket)? {
                self.kinds.insert(blocks[0].kind());
                blocks.iter().try_for_each(|block| block.unlist(writer))?;
            }
            blocks.iter().for_each(|block| block.free(writer));
        }
        departure::record(writer, process, ticket)?;
        slot_table::free_slots_of(writer, process);
        fold_log::finish(writer, ticket);
        self.processes += 1;
        Ok(())
    }
}

/// Adds one process's blocks of one kind to the exited bucket, and says whether the kind is there.
fn fold_kind<'a>(writer: Writer<'a>, blocks: &[EntryBlock], ticket: u64) -> Result<bool> {
    let Some(kind) = blocks[0].kind().current(*writer)? else {
        return Ok(false);
    };
    let region = blocks[0].kind().open(*writer)?;
    let (_, schema) = region.schema()?;
    let mut copies = Copies::default();
    for block in blocks {
        let copied = copies.copy_block(*writer, &schema, block.address(), None)?;
        copies.blocks.extend(copied);
    }
    let mut columns = Columns::of(*writer, &schema.versions)?;
    let plans: Vec<Plan> = schema.versions.iter().map(|version| columns.plan(version)).collect();
    let with_plan = |block| {
        copies.entries(block).map(|entry| (entry, &plans[block.version])).collect::<Vec<_>>()
    };
    let mut entries: Vec<_> = copies.blocks.iter().flat_map(with_plan).collect();
    entries.sort_by_key(|(entry, _)| entry.series_id());

    let (set, mut own, mut total) =
        (region.series(), vec![0; columns.width], vec![0; columns.width]);
    // All of a process's entries for a series go in together, as its ticket says that they have.
    for entries in entries.chunk_by(|a, b| a.0.series_id() == b.0.series_id()) {
        let id = entries[0].0.series_id();
        let Some((series, ())) = set.read(id, drop)? else {
            continue;
        };
        let now = Stamps::now(&kind, &series);
        let valid = || {
            entries
                .iter()
                .filter_map(|(entry, plan)| Some((entry, plan, entry.stamps.valid_at(now)?)))
        };
        let mark = columns.read(id, series.row, &mut total)?;
        if mark.fold == ticket || valid().next().is_none() {
            continue;
        }
        own.fill(0);
        valid().for_each(|(entry, plan, valid)| plan.add(&mut own, entry.values, valid));
        columns.expire(&mut total, mark.stamps, now);
        columns.add(&mut total, &own, false);
        columns.write(writer, id, series.row, Mark { stamps: now, fold: ticket }, &total)?;
    }
    Ok(true)
}
