//! The process's part in the upkeep of a segment, and how much of that one call may do.

use std::cell::Cell;
use std::sync::Mutex;

use shmstat_layout::memory::access::{Effort, Folded, Writer};
use shmstat_layout::model::fault::Result;
use shmstat_layout::reclaim::upkeep::Upkeep;

/// About how many nanoseconds a call that needs room may spend on making some.
const ALLOWANCE: usize = 600_000;
/// The same for a call that needs none, and only goes on with a paused round.
const IN_PASSING: usize = ALLOWANCE / 4;

thread_local! {
    /// What is left to the call that is running. One call may ask for room many times.
    static LEFT: Cell<usize> = const { Cell::new(0) };
}

pub(super) fn begin_call() {
    LEFT.set(ALLOWANCE);
}

/// Its round points into the mapping: see rule 1.
#[derive(Default)]
struct Paused(Upkeep<'static>);

// SAFETY: a round refers only to the attachment, which threads share anyway, and to what it owns itself.
unsafe impl Send for Paused {}

/// Threads take turns at one round, and never wait for it.
#[derive(Default)]
pub(super) struct SharedUpkeep(Mutex<Paused>);

impl SharedUpkeep {
    /// Goes on with the paused round. With an `effort`, it begins one if there is none.
    pub fn step(&self, writer: Writer<'static>, effort: Option<Effort>) -> Result<Folded> {
        let Ok(mut upkeep) = self.0.try_lock() else { return Ok(Folded::default()) };
        // In passing, only a call that has done none of the work yet does any.
        let given = match effort {
            Some(_) => LEFT.get(),
            None if upkeep.0.is_paused() && LEFT.get() == ALLOWANCE => IN_PASSING,
            None => return Ok(Folded::default()),
        };
        let mut left = given;
        let done = upkeep.0.step(writer, effort, &mut left);
        LEFT.set(LEFT.get().saturating_sub(given - left));
        done
    }
}
