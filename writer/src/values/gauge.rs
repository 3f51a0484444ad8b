//! A gauge has one value for each process, whichever thread changes it.
//!
//! That value is a cell on the process's heap. After changing it, a thread takes a ticket, reads
//! the cell again, and publishes both in its own entry. Readers take the newest ticket.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use shmstat_layout::counts::kind::Kind;
use shmstat_layout::memory::word::Word;
use shmstat_layout::model::merge::add_bits;
use shmstat_layout::ops::registration::GaugeTickets;
use shmstat_layout::sets::member::MemberId;

use shmstat_reader::Number;

/// What an update does to a gauge, as the bits of an `i64` or an `f64`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum GaugeChange {
    Set(u64),
    Add(u64),
    /// Adds one, for a [`Hold`].
    Hold,
}

#[derive(Default)]
pub(crate) struct GaugeCell {
    bits: AtomicU64,
    tickets: Word,
}

impl GaugeCell {
    #[inline]
    fn add(&self, amount: u64, number: Number) {
        let _ =
            self.bits.fetch_update(Relaxed, Relaxed, |value| Some(add_bits(value, amount, number)));
    }
}

/// One thread's way to one gauge of one series.
pub(crate) struct GaugeRef<'a> {
    pub cell: Arc<GaugeCell>,
    /// For a gauge whose latest value wins: tickets that all processes share.
    pub shared_tickets: Option<GaugeTickets<'a>>,
}

impl GaugeRef<'_> {
    /// Changes the process's value, and returns the ticket and the value to publish.
    #[inline]
    pub fn apply(&self, change: GaugeChange, number: Number) -> (u64, u64) {
        let bits = &self.cell.bits;
        match change {
            GaugeChange::Set(value) => bits.store(value, Relaxed),
            GaugeChange::Add(amount) => self.cell.add(amount, number),
            GaugeChange::Hold => Hold::raise(&self.cell, number),
        }
        let ticket = self.shared_tickets.unwrap_or(GaugeTickets(&self.cell.tickets)).take();
        (ticket, bits.load(Relaxed))
    }
}

thread_local! {
    /// Carries the cell out of an update. With no destructor, it works while the thread is ending.
    static RAISED: ManuallyDrop<Cell<Option<Hold>>> =
        const { ManuallyDrop::new(Cell::new(None)) };
}

/// One unit that a guard has added to a gauge, and will take off again.
///
/// By then the same labels may lead elsewhere: the series may have been removed or evicted, or the
/// first update may have overflowed or been dropped. Subtracting there would leave a gauge below zero
/// for good. So a hold keeps the very cell that it raised.
pub(crate) struct Hold(Arc<GaugeCell>, Number);

impl Hold {
    /// Runs an update with a [`GaugeChange::Hold`]. There is no hold if the update is dropped.
    #[inline(always)]
    pub fn take(update: impl FnOnce()) -> Option<Self> {
        // This may be inside another such update, say from an allocator that records.
        let outer = RAISED.with(|raised| raised.take());
        update();
        RAISED.with(|raised| raised.replace(outer))
    }

    #[inline(never)]
    fn raise(cell: &Arc<GaugeCell>, number: Number) {
        cell.add(units(1, number), number);
        RAISED.with(|raised| raised.set(Some(Self(Arc::clone(cell), number))));
    }

    /// Readers see this with the gauge's next update.
    #[inline]
    pub fn release(self) {
        self.0.add(units(-1, self.1), self.1);
    }
}

#[inline]
fn units(count: i8, number: Number) -> u64 {
    match number {
        Number::Integer => i64::from(count).cast_unsigned(),
        Number::Float => f64::from(count).to_bits(),
    }
}

/// The process's cells, by kind, column and series. Threads' caches keep them alive.
#[derive(Default)]
pub(crate) struct GaugeCells {
    cells: BTreeMap<CellKey, Weak<GaugeCell>>,
    /// The last that was looked at, to see whether it is still in use.
    cursor: Option<CellKey>,
}

type CellKey = (Kind, usize, MemberId);

impl GaugeCells {
    pub fn get(&mut self, kind: Kind, column: usize, series: MemberId) -> Arc<GaugeCell> {
        // More than we may add, so that the unused ones stay a fraction of all.
        for _ in 0..3 {
            let next =
                self.cells.range((self.cursor.map_or(Unbounded, Excluded), Unbounded)).next();
            self.cursor = next.map(|(&key, _)| key);
            if let Some((&key, _)) = next.filter(|(_, cell)| cell.strong_count() == 0) {
                self.cells.remove(&key);
            }
        }
        let known = self.cells.entry((kind, column, series)).or_default();
        known.upgrade().unwrap_or_else(|| {
            let cell = Arc::default();
            *known = Arc::downgrade(&cell);
            cell
        })
    }
}
