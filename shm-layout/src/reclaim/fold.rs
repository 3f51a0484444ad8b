//! Moving a departed process's entries into the exited values, and freeing its space.
//!
//! The fold lock is a [lease](crate::memory::lease). Every step of a fold can be run again, so a takeover
//! simply repeats the unfinished one. No step needs memory in the segment: without any, only the list
//! of a process's requests is lost.
//!
//! A process is folded whole or not at all. One that holds anything that this release cannot decode
//! is left for a release that can, and its counts stay where they lie.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::counts::copies::Copies;
use crate::counts::entry::Stamps;
use crate::counts::entry_block::EntryBlock;
use crate::counts::exited::{Columns, Mark, Plan};
use crate::counts::kind::Kind;
use crate::counts::notes;
use crate::memory::access::{AttachId, Effort, Folded, Writer};
use crate::memory::header;
use crate::memory::lease::Lease;
use crate::model::fault::Result;
use crate::reclaim::collect;
use crate::space::heap::{self, Block, Use};
use crate::state::{departure, fold_log, roster, slot_table, upgrade};

/// How many processes a routine fold probes. The kernel walks a list for each.
const ROUTINE_PROBES: usize = 128;

/// Folds the dead processes that it finds, unless somebody else is folding.
pub fn fold(writer: Writer, effort: Effort) -> Result<Folded> {
    upgrade::check(*writer)?;
    let Some(lock) = Lease::try_take(writer, header::FOLD_LOCK) else {
        return Ok(Folded::default());
    };
    let mut batch = Batch {
        writer,
        decodable: HashMap::new(),
        kinds: HashSet::new(),
        processes: 0,
        debris: lock.taken_over,
    };
    // Folds finish in order, so none can begin behind one that only a later release can finish.
    if batch.finish_last_fold()? {
        let routine = matches!(effort, Effort::Routine | Effort::BeforeGrowing);
        batch.fold_dead(if routine { ROUTINE_PROBES } else { usize::MAX })?;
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

/// Frees garbage if there is enough of it, and folds nobody.
pub(crate) fn collect_if_due(writer: Writer) -> Result<()> {
    let is_due = collect::is_due(writer) && fold_log::unfinished(*writer).is_none();
    match is_due.then(|| Lease::try_take(writer, header::FOLD_LOCK)).flatten() {
        Some(_lock) => collect::collect(writer).map(drop),
        None => Ok(()),
    }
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
    decodable: HashMap<Kind, bool>,
    /// The kinds that lost a user.
    kinds: HashSet<Kind>,
    processes: usize,
    /// Whether a process died in the middle of something that only a collection clears up.
    debris: bool,
}

impl<'a> Batch<'a> {
    /// Says whether no fold is left unfinished.
    fn finish_last_fold(&mut self) -> Result<bool> {
        let Some((process, ticket)) = fold_log::unfinished(*self.writer) else {
            return Ok(true);
        };
        let blocks = blocks_of(self.writer, &BTreeSet::from([process]))?;
        let understood = self.understands(&blocks)?;
        if understood {
            self.fold_process(process, ticket, &blocks)?;
        }
        Ok(understood)
    }

    fn fold_dead(&mut self, probes: usize) -> Result<()> {
        let writer = self.writer;
        let mut dead = slot_table::next_to_probe(writer, probes);
        dead.append(&mut roster::without_slots(*writer)?);
        dead.remove(&writer.id);
        writer.host.keep_dead(&mut dead);
        let blocks = blocks_of(writer, &dead)?;
        let mut rest = blocks.as_slice();
        for &process in &dead {
            let own = rest.partition_point(|block| block.process() == Some(process));
            let own = rest.split_off(..own).unwrap_or_default();
            if self.understands(own)? {
                self.fold_process(process, fold_log::begin(writer, process), own)?;
            }
        }
        Ok(())
    }

    fn understands(&mut self, blocks: &[Block<'a>]) -> Result<bool> {
        let view = *self.writer;
        for &block in blocks.iter().filter(|block| block.is_for(Use::Entries)) {
            let kind = EntryBlock::new(self.writer, block)?.kind();
            let is_decodable = || kind.is_removed(view) || kind.undecodable(view).is_none();
            if !*self.decodable.entry(kind).or_insert_with(is_decodable) {
                return Ok(false);
            }
        }
        Ok(!blocks.iter().any(Block::has_unknown_use))
    }

    fn fold_process(&mut self, process: AttachId, ticket: u64, blocks: &[Block<'a>]) -> Result<()> {
        let writer = self.writer;
        let (entries, others): (Vec<&Block>, Vec<_>) =
            blocks.iter().partition(|block| block.is_for(Use::Entries));
        let (descriptions, others): (Vec<&Block>, Vec<_>) =
            others.into_iter().partition(|block| block.describes_process());
        others.iter().for_each(|block| block.share(writer));
        self.debris |= !others.is_empty();

        let mut entries: Vec<_> = entries
            .into_iter()
            .map(|&block| EntryBlock::new(writer, block))
            .collect::<Result<_>>()?;
        // Pages are freed last, since a takeover follows the links of the entries that are left.
        entries.sort_by_key(|block| (block.kind().member.0, !block.has_entries()));
        for blocks in entries.chunk_by(|a, b| a.kind() == b.kind()) {
            // A removed kind's region may be gone, so its blocks stay listed.
            if fold_kind(writer, blocks, ticket)? {
                self.kinds.insert(blocks[0].kind());
                blocks.iter().try_for_each(|block| block.unlist(writer))?;
            }
            blocks.iter().for_each(|block| block.free(writer));
        }
        let stand_ins = descriptions.iter().filter(|block| block.is_for(Use::StandIn));
        let homes = stand_ins.map(|block| roster::read_stand_in(*writer, block, process));
        let (homes, cause) = (homes.collect::<Result<_>>()?, notes::cause(*writer, process));
        departure::record(writer, process, homes, cause, ticket)?;
        descriptions.iter().for_each(|block| block.free(writer));
        slot_table::free_slots_of(writer, process);
        fold_log::finish(writer, ticket);
        self.processes += 1;
        Ok(())
    }
}

/// Adds one process's blocks of one kind to the exited values, and says whether the kind is there.
fn fold_kind<'a>(writer: Writer<'a>, blocks: &[EntryBlock], ticket: u64) -> Result<bool> {
    let Some(kind) = blocks[0].kind().current(*writer)? else {
        return Ok(false);
    };
    let region = blocks[0].kind().open(*writer)?;
    let (_, schema) = region.schema()?;
    let mut copies = Copies::default();
    for block in blocks {
        let copied = copies.copy_block(*writer, &schema, block.address())?;
        copies.blocks.extend(copied);
    }
    let mut columns = Columns::of(*writer, &schema.versions)?;
    columns.pages = std::mem::take(&mut copies.pages);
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
        valid().for_each(|(entry, plan, valid)| {
            plan.add(&mut columns.pages, &mut own, entry.values, valid)
        });
        columns.expire(&mut total, mark.stamps, now);
        columns.add(&mut total, &own, false);
        columns.write(writer, id, series.row, Mark { stamps: now, fold: ticket }, &total)?;
    }
    Ok(true)
}
