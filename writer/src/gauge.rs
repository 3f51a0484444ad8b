//! A gauge has one value for each process, whichever thread changes it.
//!
//! That value is a cell on the process's heap. After changing it, a thread takes a ticket, reads
//! the cell again, and publishes both in its own entry. Readers take the newest ticket.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use shmstat_layout::account::GaugeTickets;
use shmstat_layout::kind::Kind;
use shmstat_layout::member::Member;
use shmstat_layout::merge::add_bits;
use shmstat_layout::word::Word;

use crate::Number;

/// What an update does to a gauge, as the bits of an `i64` or an `f64`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum GaugeChange {
    Set(u64),
    Add(u64),
}

#[derive(Default)]
pub(crate) struct GaugeCell {
    bits: AtomicU64,
    tickets: Word,
}

/// One thread's way to one gauge of one series.
pub(crate) struct GaugeRef {
    pub cell: Arc<GaugeCell>,
    /// For a gauge whose latest value wins: tickets that all processes share.
    pub shared_tickets: Option<GaugeTickets<'static>>,
}

impl GaugeRef {
    /// Changes the process's value, and returns the ticket and the value to publish.
    #[inline]
    pub fn apply(&self, change: GaugeChange, number: Number) -> (u64, u64) {
        let bits = &self.cell.bits;
        match change {
            GaugeChange::Set(value) => bits.store(value, Relaxed),
            GaugeChange::Add(amount) => drop(
                bits.fetch_update(Relaxed, Relaxed, |value| Some(add_bits(value, amount, number))),
            ),
        }
        let ticket = self.shared_tickets.unwrap_or(GaugeTickets(&self.cell.tickets)).take();
        (ticket, bits.load(Relaxed))
    }
}

/// The gauges of one series, by the position of their field.
pub(crate) struct Gauges(pub Vec<Option<GaugeRef>>);

/// The process's cells, by kind, column and series. Seats keep them alive, and keep a live series' for good.
#[derive(Default)]
pub(crate) struct GaugeCells {
    cells: HashMap<(Kind, usize, Member), Weak<GaugeCell>>,
    prune_at: usize,
}

impl GaugeCells {
    pub fn get(&mut self, kind: Kind, column: usize, series: Member) -> Arc<GaugeCell> {
        if self.cells.len() > self.prune_at {
            self.cells.retain(|_, cell| cell.strong_count() > 0);
            self.prune_at = 2 * self.cells.len() + 64;
        }
        let known = self.cells.entry((kind, column, series)).or_default();
        known.upgrade().unwrap_or_else(|| {
            let cell = Arc::default();
            *known = Arc::downgrade(&cell);
            cell
        })
    }
}
