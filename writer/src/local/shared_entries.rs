//! Entries that the threads of a process use by turns, for series that each of them seldom updates.
//!
//! They are in thread states that belong to no thread. An update borrows the first that is free, so a
//! process has as many as it has had such updates at once.

use std::sync::Mutex;

use once_cell::race::OnceBox;
use shmstat_layout::sys;

/// Beyond this many updates at once, a thread takes an entry of its own. It never waits.
const STATES: usize = if cfg!(small_capacities) { 2 } else { 256 };
/// A thread that shares 256 updates in this many nanoseconds spends about 0.3% of its time on them.
const BUSY_WITHIN: u64 = 25_000_000;

#[derive(Default)]
pub(super) struct SharedEntries<State>(OnceBox<[Mutex<Option<Box<State>>>; STATES]>);

impl<State: Default> SharedEntries<State> {
    /// Runs `work` with a state that nobody else has meanwhile, if there is one.
    pub fn borrow<T>(&self, work: impl FnOnce(&mut State) -> T) -> Option<T> {
        let states = self.0.get_or_init(|| Box::new([const { Mutex::new(None) }; STATES]));
        let mut state = states.iter().find_map(|state| state.try_lock().ok())?;
        Some(work(state.get_or_insert_default()))
    }
}

/// How fast a thread is making shared updates.
#[derive(Default)]
pub(super) struct Rate {
    updates: u8,
    since: u64,
}

impl Rate {
    /// Counts an update, and says whether its series is to get an entry of the thread's own. That is one
    /// in 256 while the thread is busy, so the series that it uses most are the first to get one.
    pub fn is_busy(&mut self) -> bool {
        self.updates = self.updates.wrapping_add(1);
        self.updates == 0 && {
            let now = sys::monotonic_clock();
            now.wrapping_sub(std::mem::replace(&mut self.since, now)) < BUSY_WITHIN
        }
    }
}
