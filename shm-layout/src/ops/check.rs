//! Verifying a segment's structure and the accounting of its space, with read permission alone.

use std::collections::HashSet;

use crate::counts::kind::{self, Kind};
use crate::memory::access::{AttachId, View};
use crate::memory::pace::{self, Pace};
use crate::memory::{header, optimistic};
use crate::model::fault::{Fault, Result};
use crate::reclaim::collect::{mark_from_header, mark_pinned};
use crate::sets::names;
use crate::sets::set::Set;
use crate::space::heap::{self, Use};
use crate::space::marks::Marks;
use crate::state::{roster, slot_table};

/// A check starts again if a collection freed blocks under it.
const CHECKS: usize = 16;

/// Where the bytes of a segment are. The parts add up to the size that writers have published.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// The header, the fixed tables, and each chunk's list of owners.
    pub fixed: u64,
    /// Slots, kinds, series and the exited values.
    pub shared: u64,
    /// The entries of live processes, and whatever they are in the middle of adding.
    pub live: u64,
    /// The same of dead processes. The next fold frees it.
    pub dead: u64,
    /// What nothing reaches any more. The next fold that collects frees it.
    pub garbage: u64,
    /// What only a later release of shmstat understands. This one leaves it alone.
    pub unknown: u64,
    /// Ready for use.
    pub free: u64,
}

/// Checks every link and every owner, and says where the space is.
pub fn check(view: View, is_alive: &mut dyn FnMut(AttachId) -> bool) -> Result<Space> {
    let sweeps = view.header().part(header::SWEEPS, 1);
    let mut once = |_| pace::at_once(async |pace| check_once(view, pace, is_alive).await);
    let mut tries = (0..CHECKS).map(|_| optimistic::try_read(sweeps, &mut once));
    tries.find_map(|space| space).ok_or(Fault::Busy)?
}

/// The address of each word of each free block, for models to fill with old data.
#[cfg(loom)]
pub fn free_words(view: View) -> HashSet<usize> {
    let blocks = |chunk| {
        let end = view.geometry().words_with(chunk + 1);
        end - heap::MAX_BLOCK_WORDS..end
    };
    let mut free = HashSet::from_iter((0..heap::chunk_count(view)).flat_map(blocks));
    let take =
        |block: heap::Block| (0..block.words).for_each(|at| _ = free.remove(&(block.address + at)));
    heap::for_each_block(view, take).expect("a sound heap");
    free
}

async fn check_once(
    view: View<'_>,
    pace: &Pace,
    is_alive: &mut dyn FnMut(AttachId) -> bool,
) -> Result<Space> {
    let mut blocks = Vec::new();
    heap::for_each_block(view, |block| blocks.push(block))?;
    let chunks = heap::chunk_count(view);
    let mut marks = Marks::new(view, pace);
    blocks.iter().for_each(|block| marks.suspect(block));
    mark_from_header(view, &mut marks).await?;
    if marks.repeats > 0 {
        return Err(Fault::Damaged("two links lead to the same block"));
    }
    check_index(&names::set(view))?;
    check_index(&kind::catalog(view))?;
    for (_, kind) in Kind::all(view)? {
        let region = kind.open(view)?;
        let checked =
            check_index(&region.series()).and_then(|()| region.directory().check_owners());
        // The owners of a removed kind's blocks let go of them as they please.
        if !kind.is_removed(view) {
            checked?;
        }
    }
    mark_pinned(view, &mut marks).await?;

    let with_slots: HashSet<AttachId> =
        slot_table::owners(view).map(|(_, process)| process).collect();
    let bytes = |words: usize| words as u64 * 8;
    let mut space = Space {
        fixed: bytes(view.geometry().words_with(0) + chunks * header::CHUNK_HEADER_WORDS),
        free: bytes(chunks * heap::MAX_BLOCK_WORDS),
        ..Space::default()
    };
    for block in &blocks {
        let part = match block.process() {
            _ if marks.has(block.address) => &mut space.shared,
            None if marks.spares(block) => &mut space.unknown,
            None => &mut space.garbage,
            Some(process) if is_alive(process) => &mut space.live,
            Some(process) => {
                // A fold frees the slots last.
                let is_findable = with_slots.contains(&process) || roster::has_stand_ins(view);
                if block.is_for(Use::Entries) && !is_findable && block.is_unchanged() {
                    return Err(Fault::Damaged(
                        "entries belong to a process that no fold will find",
                    ));
                }
                &mut space.dead
            }
        };
        *part += bytes(block.words);
        space.free = space.free.saturating_sub(bytes(block.words));
    }
    Ok(space)
}

/// Each member must be the one that its key finds, which also rules out two with one key.
fn check_index(set: &Set) -> Result<()> {
    for (seen, key) in set.members()?.into_iter().filter(|(seen, _)| !seen.member.is_reserved()) {
        if set.find(&key)?.is_none_or(|found| found.member != seen.member)
            && set.current(seen.member)?.is_some()
        {
            return Err(Fault::Damaged("a kind, series or name is not where its hash leads"));
        }
    }
    Ok(())
}
