//! What the busy slots were doing at recent moments. It is a ring of cells, which only the holder of
//! the sampler's [lease](crate::memory::lease) writes.
//!
//! ```text
//! header     cells in the ring │ number of the last moment begun │ next cell │ a table of cells
//! cell       stamp: the moment's number << 1, plus 1 in a head; 0 while the cell is written
//!  of a head  time │ slots kept │ slots busy │ slots idle, plus 1 << 32 if there are routes
//!  of a slot  attach id │ pid, slot << 32 │ role, state << 16, length << 32, truncated << 48,
//!             a task's phase << 49 │ waits (3) │ age of the activity + 1, or 0 │ its text (8)
//! ```
//!
//! In a moment that has routes, they take the low 16 bits of the ages, which no reader misses.
//!
//! A *moment* is written as one cell for each busy slot, and then a head cell. Each cell is stamped with
//! the moment's number, which is never used twice. A reader groups the cells by stamp, and shows a moment
//! only if it has the head and all of the slots. So a moment that is half written or half overwritten is
//! left out, and a killed sampler leaves nothing to repair.

use std::array;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Release;

use crate::memory::access::{Budget, View};
use crate::memory::header::HISTORY;
use crate::memory::lease::Lease;
use crate::memory::optimistic;
use crate::memory::word::{Word, fence, pack, store_all};
use crate::model::compat::cut;
use crate::model::fault::{Fault, Result};
use crate::sets::names::NameId;
use crate::space::marks::Marks;
use crate::space::table::{self, Table};
use crate::state::glance::Glance;
use crate::state::polling::Phase;
use crate::state::waits::Stack;

/// The most cells that a ring can have: 128 MiB of them.
pub const MAX_CELLS: usize = 1 << 20;
/// How much of an activity's text a cell keeps.
pub const ACTIVITY_BYTES: usize = 64;

const CELLS: usize = HISTORY;
const LAST_MOMENT: usize = HISTORY + 1;
const NEXT_CELL: usize = HISTORY + 2;
const TABLE: usize = HISTORY + 3;

const CELL_WORDS: usize = 16;
const TEXT: usize = 7;
const HEAD: u64 = 1;
const HAS_ROUTES: u64 = 1 << 32;

/// A cell without its stamp.
type Content = [u64; CELL_WORDS - 1];

/// What was seen at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// Nanoseconds since the Unix epoch.
    pub time: u64,
    /// How many slots were busy, whether kept or not.
    pub busy: u32,
    /// How many were idle.
    pub idle: u32,
    /// The busy slots that are kept.
    pub slots: Vec<BusySlot>,
}

/// One slot at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct BusySlot {
    pub process: u64,
    pub pid: u32,
    pub index: u32,
    pub glance: Glance,
    pub activity: Option<PastActivity>,
}

/// An activity, and its age in nanoseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct PastActivity {
    pub text: String,
    pub truncated: bool,
    pub age: u64,
}

/// How many cells hold `moments` moments of `slots` slots while one more is being written, if a
/// ring can be that long.
pub fn cells_for(moments: usize, slots: usize) -> Option<usize> {
    moments.checked_add(1)?.checked_mul(slots.checked_add(1)?).filter(|&cells| cells <= MAX_CELLS)
}

fn table(view: View) -> Table {
    Table::new(view.header().part(TABLE, table::ROOT_WORDS), CELL_WORDS)
}

/// Adds `moment` to a ring of `cells` cells, in place of the oldest. If the segment cannot grow,
/// the ring makes do with the cells that it has, and that is reported afterwards.
pub fn record(lease: &mut Lease, cells: usize, moment: &Moment) -> Result<()> {
    let (writer, cells) = (lease.writer, cells.clamp(1, MAX_CELLS));
    if writer.word(CELLS).get() != cells as u64 {
        writer.word(CELLS).set(cells as u64);
    }
    let (mut next, mut shortage) = (writer.word(NEXT_CELL).get() as usize, Ok(()));
    let (mut places, mut first) = (Vec::new(), None);
    while places.len() <= moment.slots.len() {
        next = if next < cells { next } else { 0 };
        if first == Some(next) {
            break;
        }
        match table(*writer).make_row(writer, next) {
            Ok(cell) => {
                places.push(cell);
                first.get_or_insert(next);
                next += 1;
            }
            Err(Fault::NoMemory) if shortage.is_ok() => {
                (next, shortage) = (0, Err(Fault::NoMemory));
            }
            Err(Fault::NoMemory) => break,
            Err(fault) => return Err(fault),
        }
    }
    // Both before any cell, so that a successor neither repeats the number nor overwrites a moment
    // that was finished.
    let number = writer.word(LAST_MOMENT).get().wrapping_add(1);
    writer.word(LAST_MOMENT).set(number);
    writer.word(NEXT_CELL).set(next as u64);
    if let Some((head, cells)) = places.split_last() {
        let has_routes = moment.slots.iter().any(|slot| slot.glance.route != 0);
        for (cell, slot) in cells.iter().zip(&moment.slots) {
            write_cell(cell, number << 1, encode(slot, has_routes));
        }
        let idle = u64::from(moment.idle) | if has_routes { HAS_ROUTES } else { 0 };
        write_cell(
            head,
            number << 1 | HEAD,
            [moment.time, cells.len() as u64, moment.busy.into(), idle],
        );
    }
    shortage
}

fn write_cell(cell: &[Word], stamp: u64, content: impl IntoIterator<Item = u64>) {
    cell[0].set(0);
    // ORDERING(cell-changing): `read` cannot see a word below and still find the old stamp.
    fence(Release);
    store_all(&cell[1..], content);
    // ORDERING(cell-ready): `read` finds the cell whole, and the names that it refers to.
    cell[0].release(stamp);
}

/// The moments that the ring holds whole, oldest first.
pub fn read(view: View) -> Result<Vec<Moment>> {
    let mut found = BTreeMap::<u64, (Option<Content>, Vec<Content>)>::new();
    let (mut cursor, mut budget) = (table(view).cursor(), Budget::default());
    for index in 0..(view.header().get(CELLS) as usize).min(MAX_CELLS) {
        // Pages are made in order.
        let Some(cell) = cursor.row(view, index)? else { break };
        budget.spend(view, CELL_WORDS)?;
        let copy = |stamp| -> (u64, Content) { (stamp, array::from_fn(|word| cell.get(1 + word))) };
        if let Some((stamp @ 1.., content)) = optimistic::try_read(cell, copy) {
            let (head, slots) = found.entry(stamp >> 1).or_default();
            match stamp & HEAD {
                HEAD => *head = Some(content),
                _ => slots.push(content),
            }
        }
    }
    let whole = found.into_values().filter_map(|(head, slots)| {
        let [time, kept, busy, idle, ..] = head?;
        let mut slots =
            Vec::from_iter(slots.into_iter().map(|slot| decode(slot, idle & HAS_ROUTES != 0)));
        slots.sort_by_key(|slot| slot.index);
        let busy = (busy as u32).max(kept as u32);
        (slots.len() as u64 == kept).then_some(Moment { time, busy, idle: idle as u32, slots })
    });
    Ok(whole.collect())
}

fn encode(slot: &BusySlot, has_routes: bool) -> impl Iterator<Item = u64> {
    let (text, truncated, age) = slot.activity.as_ref().map_or(("", false, 0), |activity| {
        let kept = cut(&activity.text, ACTIVITY_BYTES);
        (
            kept,
            activity.truncated || kept.len() < activity.text.len(),
            activity.age.saturating_add(1),
        )
    });
    let Glance { role, state, route, phase, waits, .. } = slot.glance;
    let age =
        if has_routes && age != 0 { (age & !0xffff).max(0x1_0000) | u64::from(route) } else { age };
    let flags = u16::from(truncated) | (Phase::code(phase) as u16) << 1;
    let small = [role, state, text.len() as u16, flags];
    let small = small.into_iter().rfold(0, |word, part| word << 16 | u64::from(part));
    let who = [slot.process, u64::from(slot.pid) | u64::from(slot.index) << 32, small];
    who.into_iter().chain(waits.0).chain([age]).chain(pack(text.as_bytes()))
}

fn decode(content: Content, has_routes: bool) -> BusySlot {
    let [process, place, small, outer, middle, inner, age, ..] = content;
    let [role, state, length, flags] = array::from_fn(|part| (small >> (16 * part)) as NameId);
    let activity = age.checked_sub(1).map(|age| {
        let bytes = content[TEXT..].iter().flat_map(|word| word.to_le_bytes());
        let text = String::from_utf8_lossy(&Vec::from_iter(bytes.take(length.into()))).into_owned();
        PastActivity { text, truncated: flags & 1 != 0, age }
    });
    let phase = Phase::from_code((flags >> 1 & 3).into());
    let route = if has_routes { age as NameId } else { 0 };
    let glance =
        Glance { role, state, route, idle: false, phase, waits: Stack([outer, middle, inner]) };
    BusySlot { process, pid: place as u32, index: (place >> 32) as u32, glance, activity }
}

pub(crate) async fn walk(view: View<'_>, marks: &mut Marks<'_>) -> Result<()> {
    table(view).walk(view, marks, None).await
}
