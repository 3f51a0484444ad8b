//! Who is attached. Before a process has any entry, it says who it is in its *home*, which it keeps
//! to the end.
//!
//! A home is usually the process's first slot. If no slot is free, it is a *stand-in*: a small block
//! of the process's own that holds only the first words of a slot. So counting never depends on a
//! slot. Stand-ins are found by searching the heap, which is done only once there has been one.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::Ordering::Acquire;

use crate::memory::access::{AttachId, View, Writer};
use crate::memory::header;
use crate::memory::identity::Identity;
use crate::memory::pace::Pace;
use crate::memory::word::fence;
use crate::model::fault::{Fault, Result};
use crate::space::heap::{self, Use};
use crate::state::slot::{self, Home, SlotData, Tenant};
use crate::state::slot_table;

/// Makes a stand-in for this process.
pub fn claim_stand_in(writer: Writer, identity: Identity, tenant: Tenant) -> Result<Home> {
    writer.word(header::STAND_INS).set(1);
    let claim = heap::claim(writer, slot::HOME_WORDS, Use::Held)?;
    let home = Home::stand_in(claim.words, writer.id, identity, tenant)
        .ok_or(Fault::Damaged("a block is too short"))?;
    claim.keep_for(Use::StandIn);
    Ok(home)
}

/// Whether any process has ever gone without a slot.
pub(crate) fn has_stand_ins(view: View) -> bool {
    view.header().get(header::STAND_INS) != 0
}

/// Every stand-in, as a parked slot whose index is just past the slot table.
pub(crate) fn stand_ins(view: View) -> Result<Vec<(AttachId, SlotData)>> {
    let (mut blocks, mut found) = (Vec::new(), Vec::new());
    if has_stand_ins(view) {
        heap::for_each_block(view, |block| {
            blocks.extend(block.is_for(Use::StandIn).then_some(block))
        })?;
    }
    for block in blocks {
        let Some(process) = block.process() else { continue };
        let slot = read_stand_in(view, &block, process)?;
        // ORDERING(block-reused): pairs with `heap::claim`.
        // No model: the census drops what it read of a process that was folded meanwhile.
        fence(Acquire);
        found.extend(block.is_unchanged().then_some((process, slot)));
    }
    Ok(found)
}

pub(crate) fn read_stand_in(
    view: View,
    block: &heap::Block,
    process: AttachId,
) -> Result<SlotData> {
    Ok(slot::read_tenant(
        view.span(block.address, slot::HOME_WORDS)?,
        view.geometry().slots,
        process,
    ))
}

/// The processes that have entries or a stand-in, but no slot. It goes by entries too, since a
/// release that does not know stand-ins frees those of the dead.
pub(crate) async fn without_slots(view: View<'_>, pace: &Pace) -> Result<BTreeSet<AttachId>> {
    let mut processes = BTreeSet::new();
    if has_stand_ins(view) {
        heap::scan(view, pace, |block| {
            let counts = block.is_for(Use::StandIn) || block.is_for(Use::Entries);
            if let Some(process) = block.process().filter(|_| counts) {
                pace.charge(30);
                processes.insert(process);
            }
        })
        .await?;
        slot_table::owners(view).for_each(|(_, process)| _ = processes.remove(&process));
    }
    Ok(processes)
}

/// Every process that has a home, dead or alive.
pub fn processes(view: View) -> Result<BTreeSet<AttachId>> {
    let stand_ins = stand_ins(view)?.into_iter().map(|(process, _)| process);
    Ok(slot_table::owners(view).map(|(_, process)| process).chain(stand_ins).collect())
}

/// Remembers who each process is, for the length of one reading or one fold.
#[derive(Default)]
pub struct Roster(HashMap<AttachId, Option<SlotData>>);

impl Roster {
    /// The first slot of `process` or else its stand-in, with the process's `orderly_at` and without
    /// what it is doing. There is none once the process has been folded.
    pub fn tenant(&mut self, view: View, process: AttachId) -> Result<Option<&SlotData>> {
        // One that had yet to fill its slot at an earlier look is looked for again.
        if !self.0.contains_key(&process) {
            for (index, owner) in slot_table::owners(view) {
                self.add(owner, slot_table::read_tenant(view, index, owner)?);
            }
            stand_ins(view)?.into_iter().for_each(|(owner, slot)| self.add(owner, Some(slot)));
        }
        Ok(self.0.entry(process).or_default().as_ref())
    }

    fn add(&mut self, process: AttachId, slot: Option<SlotData>) {
        if let Some(slot) = slot {
            // Only its home says how a process has left.
            let (orderly_at, sign) = (slot.orderly_at, slot.identity.sign);
            let known = self.0.entry(process).or_default().get_or_insert(slot);
            known.orderly_at = known.orderly_at.max(orderly_at);
            known.identity.sign = known.identity.sign.max(sign);
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::memory::access::Host;
    use crate::memory::header::Geometry;
    use crate::memory::identity::Life;
    use crate::memory::word::Word;

    struct Heap;

    impl Host for Heap {
        fn life_of(&self, _: AttachId) -> Life {
            Life::Alive
        }

        fn extend(&self, _: usize, _: usize) -> bool {
            true
        }

        fn wall_clock(&self) -> u64 {
            0
        }
    }

    #[test]
    fn a_process_that_was_met_before_it_had_filled_its_slot_is_found_later() {
        let geometry = Geometry::new(1, 1, 2 << 20, 4, 64);
        let words = Vec::from_iter((0..geometry.max_words()).map(|_| Word::default()));
        geometry.write(&words);
        let [early, late] = [(); 2].map(|()| {
            Writer::new(&words, &geometry, AttachId::take(&words).unwrap(), &Heap, |_, _| {
                Err(Fault::Busy)
            })
        });
        let claim = |writer| slot_table::claim(writer, Identity::default(), Tenant::default());
        claim(early).unwrap();
        claim(late).unwrap().1.end_tenure();

        let mut roster = Roster::default();
        assert!(roster.tenant(*early, early.id()).unwrap().is_some());
        claim(late).unwrap();
        assert!(roster.tenant(*early, late.id()).unwrap().is_some());
    }
}
