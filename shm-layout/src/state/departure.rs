//! Who is here, and who has left.
//!
//! When a process exits, we keep a record of what it was doing: its *departure*. Until the process is
//! folded, readers make that from its slots. The fold then copies it into a ring. Orderly and unexplained
//! exits have a ring each, so that routine recycling never pushes out a crash. An exit that only the parent
//! has explained is in the second ring, and gives its cell to the crash that it would push out.
//!
//! The rings' counts are what every release reads, so they count shmstat's own commands too. Each cell
//! says how many of those there have been, and readers take that off.
//!
//! ```text
//! header   two copies of: ticket of the last fold counted │ orderly exits │ unexplained exits
//! ring     65 cells, one of which may be being written      cell: bytes │ an encoded departure
//! ```

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::memory::access::{AttachId, Budget, View, Writer};
use crate::memory::header::{DEPARTURE_CELL_WORDS as CELL_WORDS, DEPARTURE_CELLS as CELLS};
use crate::memory::identity::Life;
use crate::memory::pace::Pace;
use crate::memory::word::{Words, fence, store_all, store_bytes};
use crate::memory::{header, two_copy};
use crate::model::exit_cause::ExitCause;
use crate::model::fault::{Result, Try, retry};
use crate::state::departed::{Departed, decode, encode};
use crate::state::fold_log::Window;
use crate::state::slot::{self, SlotData};
use crate::state::{roster, slot_table};

/// How many departures of each sort are kept.
pub const KEPT: usize = CELLS - 1;
/// The cost of recording a departure, and of each of its slots.
pub(crate) const RECORD_COST: usize = 10_000;
const SLOT_COST: usize = 2_000;
const EXITS_WIDTH: usize = 3;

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

/// Counts one exit by its cause. Orderly exits are not counted here.
pub(crate) fn count_cause(writer: Writer, cause: ExitCause) {
    writer.word(header::EXIT_CAUSES + cause as usize).add(1, Relaxed);
}

/// How often that has been done.
pub fn counted_causes(view: View) -> [u64; ExitCause::ALL.len()] {
    ExitCause::ALL.map(|cause| view.header().get(header::EXIT_CAUSES + cause as usize))
}

fn cell_bytes(view: View, ring: usize, number: u64) -> Vec<u8> {
    let cell = cell(view, ring, number);
    cell.part(1, CELL_WORDS - 1).bytes(cell.get(0) as u32 as usize)
}

fn kept(count: u64) -> std::ops::Range<u64> {
    count.saturating_sub(KEPT as u64)..count
}

/// Records a dead process, unless its fold already has. `slots` starts as its stand-ins, and `cause` is
/// what has been noted. The caller holds the fold lock.
pub(crate) fn record(
    writer: Writer,
    process: AttachId,
    mut slots: Vec<SlotData>,
    cause: ExitCause,
    ticket: u64,
    pace: &Pace,
) -> Result<()> {
    let (counted, mut exits) = read_exits(*writer)?;
    let indexes =
        slot_table::owners(*writer).filter(|&(_, owner)| owner == process).map(|(index, _)| index);
    slots.append(&mut slots_of(*writer, process, indexes, &mut Budget::default())?);
    pace.charge(slots.len() * SLOT_COST);
    let departed = Departed::of(*writer, slots)?.filter(|_| counted != ticket);
    // One that died before its first slot was ready has never been seen.
    let Some(departed) = departed else {
        return Ok(());
    };
    if departed.other_requests > 0 {
        writer.host.keep_requests(process, &departed.encode_requests());
    }
    let departed = Departed { noticed_at: writer.host.wall_clock().max(1), cause, ..departed };
    let (ring, is_suspect) = (departed.ring(), departed.is_suspect());
    let earlier = |number| decode(&cell_bytes(*writer, ring, number)).ok();
    // A cell that format 1 wrote has no count.
    let counting = kept(exits[ring]).rev().filter_map(earlier).find(Departed::counts_tools);
    let tools = counting.map_or(0, |last| last.tools).saturating_add(departed.is_tool.into());
    let oldest = exits[ring].checked_sub(KEPT as u64).filter(|_| ring == 1 && !is_suspect);
    let spared = oldest.and_then(earlier).filter(Departed::is_suspect);
    let bytes = encode(Departed { tools, ..spared.unwrap_or(departed) });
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
    if is_suspect && cause == ExitCause::Unknown {
        count_cause(writer, cause);
    }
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
        let cells = read_rings(view, exits)?;
        let Some(tickets) = window.close(view) else {
            return Ok(Try::Again);
        };
        for (ring, exits) in exits.into_iter().enumerate() {
            let tools =
                cells.iter().filter(|cell| cell.ring() == ring).map(|cell| cell.tools).max();
            // The ring was lapped as we read it, and no cell is left to say how many were tools.
            if tools.is_none() && exits > 0 && read_exits(view)?.1[ring] != exits {
                return Ok(Try::Again);
            }
            census.exits[ring] = exits.saturating_sub(tools.unwrap_or(0));
        }
        census.departures = cells.into_iter().filter(|cell| !cell.is_tool).collect();
        for (process, (life, mut slots)) in seen {
            match tickets.get(&process) {
                Some(&ticket) if ticket <= counted => {}
                _ if life == Life::Alive => {
                    census.processes += usize::from(!slots.is_empty());
                    hide_parked(&mut slots);
                    census.slots.append(&mut slots);
                }
                _ => {
                    if let Some(departed) = Departed::of(view, slots)?.filter(|gone| !gone.is_tool)
                    {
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

/// The departures that folds have recorded.
pub(crate) fn folded(view: View) -> Result<Vec<Departed>> {
    read_rings(view, read_exits(view)?.1)
}

fn read_rings(view: View, exits: [u64; 2]) -> Result<Vec<Departed>> {
    let numbers = |ring: usize| kept(exits[ring]).map(move |number| (ring, number));
    let copy = |(ring, number)| (ring, number, cell_bytes(view, ring, number));
    let cells: Vec<_> = numbers(0).chain(numbers(1)).map(copy).collect();
    // ORDERING(ring-overwritten): pairs with `record`.
    // No model: `read_exits` fences too, and then looks again.
    fence(Acquire);
    let (_, now) = read_exits(view)?;
    let intact = cells
        .into_iter()
        .filter(|&(ring, number, _)| now[ring].wrapping_sub(number) <= KEPT as u64);
    intact.map(|(_, _, bytes)| decode(&bytes)).collect()
}
