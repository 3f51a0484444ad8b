//! One process's slots, without reading those of the others.

use crate::memory::access::{AttachId, Budget, View};
use crate::model::fault::Result;
use crate::state::slot::SlotData;
use crate::state::{departure, roster, slot_table};

/// The slots of `process` by index, parked ones too, and then its stand-in. It may be dead.
pub fn slots_of(view: View, process: AttachId) -> Result<Vec<SlotData>> {
    let own = slot_table::owners(view).filter(|&(_, owner)| owner == process);
    let mut slots =
        departure::slots_of(view, process, own.map(|(index, _)| index), &mut Budget::default())?;
    // Finding a stand-in takes a search of the heap, and beside a slot it says nothing more.
    if slots.is_empty() {
        let stand_ins = roster::stand_ins(view)?.into_iter();
        slots.extend(stand_ins.filter(|&(owner, _)| owner == process).map(|(_, slot)| slot));
    }
    Ok(slots)
}

/// The processes that have `pid` in their own pid namespaces, dead or alive, oldest first.
pub fn with_pid(view: View, pid: u32) -> Result<Vec<AttachId>> {
    let mut found = Vec::new();
    for (index, owner) in slot_table::owners(view) {
        let slot = slot_table::read_tenant(view, index, owner)?;
        found.extend(slot.filter(|slot| slot.identity.pid == pid).map(|_| owner));
    }
    let stand_ins = roster::stand_ins(view)?.into_iter();
    found.extend(stand_ins.filter(|(_, slot)| slot.identity.pid == pid).map(|(owner, _)| owner));
    found.sort_unstable();
    found.dedup();
    Ok(found)
}
