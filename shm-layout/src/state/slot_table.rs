//! Who owns each slot. A slot is claimed by one compare-and-swap on its owner word. Its body is
//! made by its first owner and kept for the next, so an unused slot costs two words.
//!
//! A search takes the lowest free slot while few have ever been used. Beyond that, it carries on from
//! where the last one ended, in a stretch that a hint in the header gives. When that is used up, the next
//! stretch is all the slots in use if an eighth of them are free, and else an eighth more. So a claim
//! costs a few probes on average, and the bodies number less than 1.3 times the peak.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use crate::memory::access::{AttachId, Effort, View, Writer};
use crate::memory::header::{PROBE_CURSOR, SLOT_SEARCH, SLOTS_HIGH};
use crate::memory::identity::Identity;
use crate::memory::word::Words;
use crate::model::fault::{Fault, Result};
use crate::space::heap::{self, Use};
use crate::space::marks::Marks;
use crate::state::glance::{self, Glance};
use crate::state::slot::{self, Activity, Slot, SlotData, Tenant};

const FEW: usize = 64;

#[inline]
fn owner_words(view: View) -> Words {
    view.fixed(view.geometry().slot_table, view.geometry().slots)
}

#[inline]
fn body_links(view: View) -> Words {
    view.fixed(view.geometry().slot_table + view.geometry().slots, view.geometry().slots)
}

fn ever_used(view: View) -> usize {
    (view.header().get(SLOTS_HIGH) as usize).min(view.geometry().slots)
}

#[inline]
fn body(view: View, index: usize) -> Result<Option<Words>> {
    // ORDERING(body-ready): pairs with `furnish`.
    match body_links(view).acquire(index) as usize {
        0 => Ok(None),
        address => view.span(address, slot::body_words(view.geometry().activity_bytes)).map(Some),
    }
}

/// Each slot that is taken, and by whom.
#[inline]
pub fn owners(view: View) -> impl Iterator<Item = (usize, AttachId)> {
    // ORDERING(slot-free): whoever finds a slot free finds its process among the departures.
    (0..ever_used(view)).filter_map(move |index| {
        Some((index, AttachId::from_word(owner_words(view).acquire(index))?))
    })
}

/// Claims a free slot, folding first if there is none.
pub fn claim(writer: Writer, identity: Identity, tenant: Tenant) -> Result<(usize, Slot)> {
    let try_claim = || Search { writer, is_task: tenant.thread_id == 0, shortage: None }.run();
    let (index, slot) = try_claim().or_else(|fault| {
        if writer.resigned.slots || writer.resigned.memory {
            return Err(fault);
        }
        writer.reclaim(Effort::AllProcesses);
        try_claim()
    })?;
    slot.begin_tenure(writer.id, identity, tenant);
    Ok((index, slot))
}

struct Search<'a> {
    writer: Writer<'a>,
    is_task: bool,
    /// Why a body could not be made. From then on, only slots that have one are tried.
    shortage: Option<Fault>,
}

impl<'a> Search<'a> {
    fn run(mut self) -> Result<(usize, Slot<'a>)> {
        let (writer, used) = (self.writer, ever_used(*self.writer));
        let (slots, hint) = (writer.geometry().slots, writer.word(SLOT_SEARCH));
        let hinted = || hint.get() as u32 as usize..((hint.get() >> 32) as usize).min(slots);
        let next = || {
            let free = used - owners(*writer).take_while(|&(index, _)| index < used).count();
            if free >= used / 8 { 0..used } else { used..(used + used / 8).min(slots) }
        };
        let stretches: &[&dyn Fn() -> Range<usize>] = match used {
            0..=FEW => &[],
            _ if writer.resigned.slots => &[&hinted],
            _ => &[&hinted, &next],
        };
        for stretch in stretches.iter().map(|stretch| stretch()) {
            if let Some((index, slot)) = self.claim_in(stretch.clone())? {
                hint.set((index as u64 + 1) | (stretch.end as u64) << 32);
                return Ok((index, slot));
            }
        }
        // Whoever has just found the table full does not search all of it again.
        let end = if writer.resigned.slots { slots.min(FEW) } else { slots };
        self.claim_in(0..end)?.ok_or(self.shortage.unwrap_or(Fault::NoSlot))
    }

    fn claim_in(&mut self, indexes: Range<usize>) -> Result<Option<(usize, Slot<'a>)>> {
        let writer = self.writer;
        for index in indexes {
            let owner = &writer.writable(owner_words(*writer))[index];
            if owner.get() != 0 || self.shortage.is_some() && body_links(*writer).get(index) == 0 {
                continue;
            }
            // First, so that a fold finds whoever dies right after claiming.
            if index >= ever_used(*writer) {
                writer.word(SLOTS_HIGH).raise(index as u64 + 1, Relaxed);
            }
            // ORDERING(slot-free): pairs with `release`.
            // No model: `body` acquires too, before our first store.
            if owner.cas(0, writer.id.get(), Acquire) {
                match self.furnish(index).inspect_err(|_| release(writer, index)) {
                    Ok(slot) => return Ok(Some((index, slot))),
                    Err(fault) if fault.is_shortage() => self.shortage = Some(fault),
                    Err(fault) => return Err(fault),
                }
            }
        }
        Ok(None)
    }

    /// The body of a slot that we have claimed, made if need be.
    fn furnish(&self, index: usize) -> Result<Slot<'a>> {
        let (writer, activity_bytes) = (self.writer, self.writer.geometry().activity_bytes);
        let body = match body(*writer, index)? {
            Some(body) => writer.writable(body),
            None => {
                let words = slot::body_words(activity_bytes);
                // Bodies are never freed, so one flood of connections must not take the memory
                // that new series and new workers need.
                if self.is_task
                    && index >= FEW
                    && (index >= heap::blocks_in_half(writer, words)?
                        || heap::require_headroom(writer).is_err())
                {
                    return Err(Fault::NoSlot);
                }
                let claim = heap::claim(writer, words, Use::Slot)?;
                let words = claim.words;
                // ORDERING(body-ready): whoever finds the body finds it zeroed.
                writer.writable(body_links(*writer))[index].release(claim.address() as u64);
                claim.linked();
                words
            }
        };
        Slot::new(body, activity_bytes).ok_or(Fault::Damaged("a slot is too short"))
    }
}

/// Gives up a slot that is not this process's [home](crate::state::roster).
pub fn leave(writer: Writer, index: usize, slot: Slot) {
    slot.end_tenure();
    release(writer, index);
}

fn release(writer: Writer, index: usize) {
    // ORDERING(slot-free): the next owner's stores come after ours.
    writer.writable(owner_words(*writer))[index].release(0);
}

pub(crate) fn free_slots_of(writer: Writer, process: AttachId) {
    owners(*writer)
        .filter(|&(_, owner)| owner == process)
        .for_each(|(index, _)| release(writer, index));
}

/// The cost of looking at the owner of each slot.
pub(crate) fn search_cost(view: View) -> usize {
    4 * ever_used(view)
}

/// The cost of asking whether a process is alive. The kernel walks a list of all that are.
pub(crate) fn probe_cost(view: View) -> usize {
    700 + 3 * ever_used(view)
}

/// At most `probes` of the processes that have a slot, carrying on from the last call's place.
pub(crate) fn next_to_probe(writer: Writer, probes: usize) -> BTreeSet<AttachId> {
    let (used, cursor) = (ever_used(*writer), writer.word(PROBE_CURSOR));
    let start = (cursor.get() as usize).min(used);
    let mut processes = BTreeSet::new();
    for index in (start..used).chain(0..start) {
        if processes.len() == probes {
            cursor.set(index as u64);
            break;
        }
        processes.extend(AttachId::from_word(owner_words(*writer).get(index)));
    }
    processes
}

/// Everything in a slot, if it is still `process`'s.
pub fn read(view: View, index: usize, process: AttachId) -> Result<Option<SlotData>> {
    Ok(body(view, index)?.and_then(|body| {
        slot::read(body, process, |body| slot::read_all(view, body, index, process))
    }))
}

/// Who is in a slot, if it is still `process`'s, without what they are doing.
pub fn read_tenant(view: View, index: usize, process: AttachId) -> Result<Option<SlotData>> {
    Ok(body(view, index)?
        .and_then(|body| slot::read(body, process, |body| slot::read_tenant(body, index, process))))
}

/// A slot's body, as a sampler has it.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    words: Words<'a>,
    activity_bytes: usize,
}

impl<'a> Body<'a> {
    /// That of the slot at `index`, if it has one.
    #[inline]
    pub fn at(view: View<'a>, index: usize) -> Result<Option<Self>> {
        let activity_bytes = view.geometry().activity_bytes;
        Ok(body(view, index)?.map(|words| Self { words, activity_bytes }))
    }

    /// Brings what a glance reads into the cache. Many of these in a row wait for memory together.
    #[inline]
    pub fn preload(self) {
        std::hint::black_box(self.words.get(16) ^ self.words.get(8) ^ self.words.get(0));
    }

    /// What a sampler needs of it, if it is still `process`'s and has a thread or task in it. The
    /// activity is copied only `with_activity`.
    #[inline(always)]
    pub fn glance(
        self,
        process: AttachId,
        with_activity: bool,
    ) -> Option<(Glance, Option<Activity>)> {
        slot::read(self.words, process, |body| {
            let glance = glance::glance(body, self.activity_bytes)?;
            let activity = || glance::current_activity(body, self.activity_bytes);
            Some((glance, with_activity.then(activity).flatten()))
        })?
    }
}

pub(crate) async fn walk(view: View<'_>, marks: &mut Marks<'_>) -> Result<()> {
    let words = slot::body_words(view.geometry().activity_bytes);
    for index in 0..ever_used(view) {
        marks.pace.spend(2).await;
        // ORDERING(body-ready): the body's block is seen as claimed.
        match body_links(view).acquire(index) as usize {
            0 => {}
            address => drop(marks.follow(address, words, Use::Slot)?),
        }
    }
    Ok(())
}
