//! Who is here, and who has left.
//!
//! When a process exits, we keep a record of what it was doing: its *departure*. Until the process is
//! folded, readers make that from its slots. The fold then copies it into a ring. Orderly and unexplained
//! exits have a ring each, so that routine recycling never pushes out a crash.
//!
//! A process may have many slots, and a departure shows one. We prefer a task that was running, then a
//! slot with an unfinished activity, then one that is waiting, and then the one whose activity began last.
//!
//! ```text
//! header   two copies of: ticket of the last fold counted │ orderly exits │ unexplained exits
//! ring     65 cells, one of which may be being written      cell: bytes │ an encoded departure
//! ```

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::memory::access::{AttachId, Budget, View, Writer};
use crate::memory::header::{DEPARTURE_CELL_WORDS as CELL_WORDS, DEPARTURE_CELLS as CELLS};
use crate::memory::identity::{Identity, Life};
use crate::memory::word::{Words, fence, store_all, store_bytes};
use crate::memory::{header, two_copy};
use crate::model::codec::{Decoder, Encoder};
use crate::model::fault::{Result, Try, retry};
use crate::sets::names::NameId;
use crate::state::fold_log::Window;
use crate::state::polling::{Phase, Polling};
use crate::state::progress::Progress;
use crate::state::slot::{self, Activity, SlotData, State, Tenant};
use crate::state::{roster, slot_table};

/// How many departures of each sort are kept.
pub const KEPT: usize = CELLS - 1;
/// How much of an activity's text a cell has room for beside everything else.
const ACTIVITY_BYTES: usize = 1024;
const EXITS_WIDTH: usize = 3;

/// A process that has gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Departed {
    /// Its most telling slot. `orderly_at` is the process's.
    pub slot: SlotData,
    /// When a fold took it, on the wall clock; 0 if none has.
    pub noticed_at: u64,
}

impl Departed {
    fn of(slots: Vec<SlotData>) -> Option<Self> {
        let orderly_at = slots.iter().map(|slot| slot.orderly_at).max()?;
        let telling = |slot: &SlotData| {
            let activity = slot.activity.as_ref().map(|activity| (!activity.ended, activity.since));
            (
                slot.polling.phase() == Some(Phase::Running),
                activity.is_some_and(|(open, _)| open),
                !slot.waits.is_empty(),
                activity,
                !slot.parked,
                !slot.tenant.taken_at,
            )
        };
        let slot = slots.into_iter().max_by_key(telling)?;
        Some(Self { slot: SlotData { orderly_at, ..slot }, noticed_at: 0 })
    }

    fn ring(&self) -> usize {
        usize::from(self.slot.orderly_at == 0)
    }
}

/// Everybody who is or was attached.
#[derive(Default)]
pub struct Census {
    /// The slots of live processes, by attach id. A parked slot is left out unless it is all
    /// that its process has.
    pub slots: Vec<SlotData>,
    /// Oldest first within each sort.
    pub departures: Vec<Departed>,
    /// How many have left in an orderly way, and how many have not.
    pub exits: [u64; 2],
    /// How many slots are taken.
    pub slots_used: usize,
    /// How many processes are alive.
    pub processes: usize,
    /// How many of the departures are [unconfirmed](Life::Unconfirmed).
    pub unconfirmed: usize,
}

fn exits_record(view: View) -> Words {
    view.header().part(header::EXITS, two_copy::words(EXITS_WIDTH))
}

fn read_exits(view: View) -> Result<(u64, [u64; 2])> {
    two_copy::read(exits_record(view), EXITS_WIDTH, |copy, _| {
        (copy.get(0), [copy.get(1), copy.get(2)])
    })
}

fn cell(view: View, ring: usize, number: u64) -> Words {
    let position = ring * CELLS + (number % CELLS as u64) as usize;
    view.fixed(view.geometry().departures + position * CELL_WORDS, CELL_WORDS)
}

pub(super) fn slots_of(
    view: View,
    process: AttachId,
    indexes: impl IntoIterator<Item = usize>,
    budget: &mut Budget,
) -> Result<Vec<SlotData>> {
    let mut slots = Vec::new();
    for index in indexes {
        if let Some(slot) = slot_table::read(view, index, process)? {
            budget.spend(view, slot::body_words(view.geometry().activity_bytes))?;
            slots.push(slot);
        }
    }
    Ok(slots)
}

/// Records a dead process, unless its fold already has. `slots` starts as its stand-ins. The caller holds the fold lock.
pub(crate) fn record(
    writer: Writer,
    process: AttachId,
    mut slots: Vec<SlotData>,
    ticket: u64,
) -> Result<()> {
    let (counted, mut exits) = read_exits(*writer)?;
    let indexes =
        slot_table::owners(*writer).filter(|&(_, owner)| owner == process).map(|(index, _)| index);
    slots.append(&mut slots_of(*writer, process, indexes, &mut Budget::default())?);
    let departed = Departed::of(slots).filter(|_| counted != ticket);
    // One that died before its first slot was ready has never been seen.
    let Some(departed) = departed else {
        return Ok(());
    };
    let ring = departed.ring();
    let bytes = encode(Departed { noticed_at: writer.host.wall_clock().max(1), ..departed });
    let cell = writer.writable(cell(*writer, ring, exits[ring]));
    // ORDERING(ring-overwritten): a reader cannot see a new word and miss the count that lapped
    // the old cell.
    fence(Release);
    cell[0].set(bytes.len() as u64);
    store_bytes(&cell[1..], &bytes);
    exits[ring] = exits[ring].wrapping_add(1);
    two_copy::replace(writer.writable(exits_record(*writer)), EXITS_WIDTH, |copy| {
        store_all(copy, [ticket, exits[0], exits[1]])
    });
    Ok(())
}

/// Reads the slots and the departures, with each exit counted once.
pub fn census(view: View, life_of: &mut dyn FnMut(AttachId) -> Life) -> Result<Census> {
    retry(4, || {
        let window = Window::open(view);
        let (mut census, mut processes) = (Census::default(), BTreeMap::<_, Vec<_>>::new());
        for (index, process) in slot_table::owners(view) {
            processes.entry(process).or_default().push(index);
            census.slots_used += 1;
        }
        roster::stand_ins(view)?
            .into_iter()
            .for_each(|(process, _)| _ = processes.entry(process).or_default());
        let (mut seen, mut budget) = (BTreeMap::new(), Budget::default());
        for (process, indexes) in processes {
            // Probe first: only then is a dead process's slot its last word.
            seen.insert(
                process,
                (life_of(process), slots_of(view, process, indexes, &mut budget)?),
            );
        }
        for (process, stand_in) in roster::stand_ins(view)? {
            seen.entry(process).and_modify(|(_, slots)| slots.push(stand_in));
        }
        let (counted, exits) = read_exits(view)?;
        (census.exits, census.departures) = (exits, read_rings(view, exits)?);
        let Some(tickets) = window.close(view) else {
            return Ok(Try::Again);
        };
        for (process, (life, mut slots)) in seen {
            match tickets.get(&process) {
                Some(&ticket) if ticket <= counted => {}
                _ if life == Life::Alive => {
                    census.processes += usize::from(!slots.is_empty());
                    hide_parked(&mut slots);
                    census.slots.append(&mut slots);
                }
                _ => {
                    if let Some(departed) = Departed::of(slots) {
                        census.exits[departed.ring()] =
                            census.exits[departed.ring()].saturating_add(1);
                        census.unconfirmed += usize::from(life == Life::Unconfirmed);
                        census.departures.push(departed);
                    }
                }
            }
        }
        Ok(Try::Done(census))
    })
}

/// Leaves out a live process's parked slots, but for one if it has no other.
pub fn hide_parked(slots: &mut Vec<SlotData>) {
    match slots.iter().all(|slot| slot.parked) {
        true => slots.truncate(1),
        false => slots.retain(|slot| !slot.parked),
    }
}

fn read_rings(view: View, exits: [u64; 2]) -> Result<Vec<Departed>> {
    let numbers = |ring: usize| {
        (exits[ring].saturating_sub(KEPT as u64)..exits[ring]).map(move |number| (ring, number))
    };
    let copy = |(ring, number)| {
        let cell = cell(view, ring, number);
        (ring, number, cell.part(1, CELL_WORDS - 1).bytes(cell.get(0) as u32 as usize))
    };
    let cells: Vec<_> = numbers(0).chain(numbers(1)).map(copy).collect();
    // ORDERING(ring-overwritten): pairs with `record`.
    // No model: `read_exits` fences too, and then looks again.
    fence(Acquire);
    let (_, now) = read_exits(view)?;
    let intact = cells
        .into_iter()
        .filter(|&(ring, number, _)| now[ring].wrapping_sub(number) <= KEPT as u64);
    intact.map(|(_, _, bytes)| decode(&mut Decoder(&bytes))).collect()
}

fn encode(Departed { mut slot, noticed_at }: Departed) -> Vec<u8> {
    if let Some(activity) =
        slot.activity.as_mut().filter(|activity| activity.text.len() > ACTIVITY_BYTES)
    {
        activity.text.truncate(activity.text.floor_char_boundary(ACTIVITY_BYTES));
        activity.truncated = true;
    }
    loop {
        let bytes = encode_whole(&slot, noticed_at);
        // A cell has room for a few of the longest attributes, and for all of the usual length.
        if bytes.len() <= (CELL_WORDS - 1) * 8 || slot.attributes.pop().is_none() {
            return bytes;
        }
    }
}

fn encode_whole(slot: &SlotData, noticed_at: u64) -> Vec<u8> {
    let (identity, tenant, mut out) = (slot.identity, slot.tenant, Encoder::default());
    out.numbers([noticed_at, slot.index.into(), slot.process]);
    out.numbers([
        identity.pid.into(),
        identity.pid_namespace,
        identity.attached_wall,
        identity.attached,
    ]);
    out.numbers([
        tenant.thread_id.into(),
        tenant.taken_at,
        tenant.role.into(),
        slot.parked.into(),
        slot.orderly_at,
    ]);
    out.option(&slot.state, |out, state| {
        out.numbers([state.name.into(), state.idle.into(), state.since])
    });
    out.option(&slot.activity, |out, activity| {
        out.text(&activity.text);
        out.numbers([activity.truncated.into(), activity.since, activity.ended.into()]);
    });
    out.list(&slot.waits, |out, &wait| out.number(wait.into()));
    out.number(slot.last_wait.into());
    out.list(&slot.attributes, |out, (name, value)| {
        [name, value].into_iter().for_each(|text| out.text(text))
    });
    out.option(&slot.progress, |out, progress| {
        [&progress.name, &progress.phase].into_iter().for_each(|text| out.text(text));
        out.numbers([progress.done, progress.total, progress.since]);
    });
    let counters = slot.progress.as_ref().map_or(&[][..], |progress| &progress.counters);
    // Format 1 ends here.
    if slot.polling != Polling::default() || !counters.is_empty() {
        out.number(slot.polling.0);
        out.list(counters, |out, (name, value)| {
            out.text(name);
            out.number(*value);
        });
    }
    out.0
}

fn decode(from: &mut Decoder) -> Result<Departed> {
    let name = |from: &mut Decoder| Ok(from.number()? as NameId);
    let noticed_at = from.number()?;
    let mut slot = SlotData {
        index: from.number()? as u32,
        process: from.number()?,
        identity: Identity {
            pid: from.number()? as u32,
            pid_namespace: from.number()?,
            attached_wall: from.number()?,
            attached: from.number()?,
            ..Identity::default()
        },
        tenant: Tenant {
            thread_id: from.number()? as u32,
            taken_at: from.number()?,
            role: name(from)?,
        },
        polling: Polling::default(),
        parked: from.flag()?,
        orderly_at: from.number()?,
        unsettled: false,
        state: from.option(|from| {
            Ok(State { name: name(from)?, idle: from.flag()?, since: from.number()? })
        })?,
        activity: from.option(|from| {
            Ok(Activity {
                text: from.text()?,
                truncated: from.flag()?,
                since: from.number()?,
                ended: from.flag()?,
            })
        })?,
        waits: from.list(name)?,
        last_wait: name(from)?,
        attributes: from.list(|from| Ok((from.text()?, from.text()?)))?,
        progress: from.option(|from| {
            Ok(Progress {
                name: from.text()?,
                phase: from.text()?,
                done: from.number()?,
                total: from.number()?,
                since: from.number()?,
                counters: Vec::new(),
            })
        })?,
    };
    if !from.0.is_empty() {
        slot.polling = Polling::of(from.number()?);
        let counters = from.list(|from| Ok((from.text()?, from.number()?)))?;
        slot.progress = slot.progress.map(|progress| Progress { counters, ..progress });
    }
    Ok(Departed { slot, noticed_at })
}
