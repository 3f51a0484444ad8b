//! Moving a departed process's entries into the exited values, and freeing its space.
//!
//! Every part of a fold can be run again. So whoever has the fold lock first repeats a fold that is
//! unfinished, whether its folder was killed or has only paused. Several may take turns at one fold, and
//! after a pause each trusts only the blocks that the dead process still owns.
//!
//! No part needs memory in the segment: without any, only the list of a process's requests is lost.
//!
//! A process is folded whole or not at all. One that holds anything that this release cannot decode
//! is left for a release that can, and its counts stay where they lie.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::counts::entry_block::EntryBlock;
use crate::counts::kind::Kind;
use crate::counts::notes;
use crate::memory::access::{AttachId, Effort, Folded, Writer};
use crate::memory::pace::Pace;
use crate::model::fault::Result;
use crate::reclaim::collect::KIND;
use crate::reclaim::transfer;
use crate::space::heap::{self, Block, Use};
use crate::state::{departure, fold_log, roster, slot_table};

/// How many processes a routine fold probes.
const ROUTINE_PROBES: usize = 128;
const PROBED_TOGETHER: usize = 16;
/// The cost of listing a block, or of freeing one.
const BLOCK: usize = 200;

/// The addresses of a dead process's blocks.
#[derive(Default)]
struct Estate {
    kinds: BTreeMap<Kind, Blocks>,
    others: Vec<u32>,
    has_unknown_use: bool,
}

#[derive(Default)]
struct Blocks {
    entries: Vec<u32>,
    pages: Vec<u32>,
}

/// Folds the dead processes that it finds, and adds that to `done`.
pub(super) async fn fold_dead(
    writer: Writer<'_>,
    effort: Effort,
    pace: &Pace,
    done: &Cell<Folded>,
) -> Result<()> {
    let mut folder =
        Folder { writer, pace, done, decodable: HashMap::new(), kinds: BTreeSet::new() };
    // Folds finish in order, so none can begin behind one that only a later release can finish.
    if folder.finish_last_fold().await? {
        let routine = matches!(effort, Effort::Routine | Effort::BeforeGrowing);
        let dead = folder.probe(if routine { ROUTINE_PROBES } else { usize::MAX }).await?;
        for (process, estate) in folder.estates_of(dead).await? {
            pace.spend(BLOCK).await;
            if folder.understands(&estate).await {
                if !folder.finish_last_fold().await? {
                    break;
                } else if folder.is_unfolded(process, &estate) {
                    folder.fold(process, fold_log::begin(writer, process), estate).await?;
                }
            }
        }
    }
    for kind in folder.kinds {
        pace.spend(KIND).await;
        if !kind.is_removed(*writer) {
            kind.open(*writer)?.retire_versions(writer, pace).await?;
        }
    }
    Ok(())
}

struct Folder<'a> {
    writer: Writer<'a>,
    pace: &'a Pace,
    done: &'a Cell<Folded>,
    decodable: HashMap<Kind, bool>,
    /// The kinds that lost a user.
    kinds: BTreeSet<Kind>,
}

impl<'a> Folder<'a> {
    /// Says whether no fold is unfinished now.
    async fn finish_last_fold(&mut self) -> Result<bool> {
        while let Some((process, ticket)) = fold_log::unfinished(*self.writer) {
            let estates = self.estates_of(BTreeSet::from([process])).await?;
            let estate = estates.into_values().next().unwrap_or_default();
            if !self.understands(&estate).await {
                return Ok(false);
            }
            self.fold(process, ticket, estate).await?;
        }
        Ok(true)
    }

    /// The dead among at most `probes` processes with a slot, and among all that have none.
    async fn probe(&self, probes: usize) -> Result<BTreeSet<AttachId>> {
        let (writer, mut dead) = (self.writer, BTreeSet::new());
        self.pace.spend(slot_table::search_cost(*writer)).await;
        let mut unknown = slot_table::next_to_probe(writer, probes);
        unknown.append(&mut roster::without_slots(*writer, self.pace).await?);
        unknown.remove(&writer.id);
        while !unknown.is_empty() {
            let count = if self.pace.is_unlimited() { unknown.len() } else { PROBED_TOGETHER };
            let next = std::iter::from_fn(|| unknown.pop_first());
            let mut next = BTreeSet::from_iter(next.take(count));
            self.pace.spend(next.len() * slot_table::probe_cost(*writer)).await;
            writer.host.keep_dead(&mut next);
            dead.extend(next);
        }
        Ok(dead)
    }

    async fn estates_of(&self, dead: BTreeSet<AttachId>) -> Result<BTreeMap<AttachId, Estate>> {
        let mut estates = BTreeMap::from_iter(dead.into_iter().map(|id| (id, Estate::default())));
        let mut outcome = Ok(());
        if estates.is_empty() {
            return Ok(estates);
        }
        heap::scan(*self.writer, self.pace, |block| {
            let Some(process) = block.process() else { return };
            self.pace.charge(10);
            let Some(estate) = estates.get_mut(&process) else { return };
            self.pace.charge(BLOCK);
            estate.has_unknown_use |= block.has_unknown_use();
            let list = match block.is_for(Use::Entries).then(|| EntryBlock::new(self.writer, block))
            {
                None => &mut estate.others,
                Some(Err(fault)) => return outcome = Err(fault),
                Some(Ok(entries)) => {
                    let blocks = estate.kinds.entry(entries.kind()).or_default();
                    if entries.has_entries() { &mut blocks.entries } else { &mut blocks.pages }
                }
            };
            list.push(block.address as u32);
        })
        .await?;
        outcome.map(|()| estates)
    }

    async fn understands(&mut self, estate: &Estate) -> bool {
        let view = *self.writer;
        for &kind in estate.kinds.keys() {
            self.pace.spend(BLOCK).await;
            let is_decodable = || {
                self.pace.charge(KIND);
                kind.is_removed(view) || kind.undecodable(view).is_none()
            };
            if !*self.decodable.entry(kind).or_insert_with(is_decodable) {
                return false;
            }
        }
        !estate.has_unknown_use
    }

    /// The block at `address`, unless another folder has taken it from `process`.
    fn still_owned(&self, process: AttachId, address: u32) -> Option<Block<'a>> {
        heap::block_starting_at(*self.writer, address as usize)
            .filter(|block| block.process() == Some(process))
    }

    /// False if another folder has finished `process` while we paused.
    fn is_unfolded(&self, process: AttachId, estate: &Estate) -> bool {
        let kinds = estate.kinds.values().flat_map(|it| it.entries.iter().chain(&it.pages));
        match kinds.chain(&estate.others).next() {
            Some(&first) if self.still_owned(process, first).is_some() => true,
            _ => slot_table::owners(*self.writer).any(|(_, owner)| owner == process),
        }
    }

    async fn fold(&mut self, process: AttachId, ticket: u64, estate: Estate) -> Result<()> {
        let writer = self.writer;
        let mut descriptions = Vec::new();
        for address in estate.others {
            self.pace.spend(BLOCK).await;
            match self.still_owned(process, address) {
                Some(block) if block.describes_process() => descriptions.push(block),
                Some(block) => {
                    heap::note_loose(writer, heap::DEBRIS);
                    block.share(writer);
                }
                None => {}
            }
        }
        for (kind, Blocks { entries, pages }) in estate.kinds {
            let owned = |address| self.still_owned(process, address);
            transfer::kind(writer, kind, ticket, &entries, owned, self.pace).await?;
            // Pages are freed last, since a takeover follows the links of the entries that are left.
            for address in entries.into_iter().chain(pages) {
                self.pace.spend(BLOCK).await;
                if let Some(block) = self.still_owned(process, address) {
                    if EntryBlock::new(writer, block)?.free(writer)? {
                        self.kinds.insert(kind);
                    }
                    self.done.update(|done| Folded { made_room: true, ..done });
                }
            }
        }
        self.pace.spend(departure::RECORD_COST + 3 * slot_table::search_cost(*writer)).await;
        if fold_log::unfinished(*writer) != Some((process, ticket)) {
            return Ok(());
        }
        descriptions.retain(Block::is_unchanged);
        let stand_ins = descriptions.iter().filter(|block| block.is_for(Use::StandIn));
        let homes = stand_ins.map(|block| roster::read_stand_in(*writer, block, process));
        let (homes, cause) = (homes.collect::<Result<_>>()?, notes::cause(*writer, process));
        departure::record(writer, process, homes, cause, ticket, self.pace)?;
        descriptions.iter().for_each(|block| block.free(writer));
        slot_table::free_slots_of(writer, process);
        fold_log::finish(writer, ticket);
        self.done.update(|done| Folded { processes: done.processes + 1, made_room: true, ..done });
        Ok(())
    }
}
