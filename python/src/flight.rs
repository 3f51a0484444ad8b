//! A process's work in flight: which is oldest, and which made its memory grow.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::libc;
use pyo3::prelude::*;
use shmstat::{Definition, DynamicHandle, Field};

use crate::cell::GilCell;
use crate::work::Work;

const MOST_ROUTES: u32 = 5000;
const NEVER: u64 = u64::MAX;

pub struct Flight {
    origin: Instant,
    /// When the oldest began, in milliseconds. It is for a thread that does not have the GIL.
    oldest: AtomicU64,
    state: GilCell<State>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<u64, Py<Work>>,
    /// Each beginning and each end is a turn.
    turn: u64,
    /// None unless memory is watched.
    peak: Option<u64>,
    growth: Option<DynamicHandle>,
}

fn peak_bytes() -> u64 {
    // A thread has its process's peak, and is cheaper to ask about.
    #[cfg(target_os = "linux")]
    const WHO: i32 = libc::RUSAGE_THREAD;
    #[cfg(not(target_os = "linux"))]
    const WHO: i32 = libc::RUSAGE_SELF;
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the buffer is of the right type, and is valid as zeroes if the call fails.
    let usage = unsafe {
        libc::getrusage(WHO, usage.as_mut_ptr());
        usage.assume_init()
    };
    usage.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 }
}

impl Flight {
    pub fn new() -> Self {
        Self { origin: Instant::now(), oldest: NEVER.into(), state: GilCell::new(State::default()) }
    }

    pub fn watch_memory(&self, py: Python) {
        self.state.get(py).borrow_mut().peak = Some(peak_bytes());
    }

    /// For the child of a fork, and after a move to another segment.
    pub fn forget(&self, py: Python) {
        let mut state = self.state.get(py).borrow_mut();
        let open = std::mem::take(&mut state.open);
        state.growth = None;
        self.oldest.store(NEVER, Relaxed);
        drop(state);
        drop(open);
    }

    pub fn turn(&self, py: Python) -> u64 {
        self.state.get(py).borrow().turn
    }

    /// Shares any rise of the peak among the work that has run since the last turn.
    pub fn next_turn(&self, py: Python) -> u64 {
        let state = &mut *self.state.get(py).borrow_mut();
        if let Some(before) = state.peak {
            let rise = state.peak.insert(peak_bytes()).saturating_sub(before);
            if rise > 0 {
                let open = state.open.values().map(Py::get);
                let ran = Vec::from_iter(open.filter(|work| work.has_run(py, state.turn)));
                ran.iter().for_each(|work| work.grow(py, rise / ran.len() as u64));
            }
        }
        state.turn += 1;
        state.turn
    }

    pub fn add(&self, py: Python, work: Py<Work>) {
        let mut state = self.state.get(py).borrow_mut();
        state.open.insert(work.get().serial, work);
        self.note_oldest(&state);
    }

    pub fn remove(&self, py: Python, serial: u64) -> Option<Py<Work>> {
        let mut state = self.state.get(py).borrow_mut();
        let removed = state.open.remove(&serial);
        self.note_oldest(&state);
        removed
    }

    fn note_oldest(&self, state: &State) {
        let since = |work: &Py<Work>| (work.get().start - self.origin).as_millis() as u64;
        self.oldest.store(state.open.values().next().map_or(NEVER, since), Relaxed);
    }

    pub fn count_growth(&self, py: Python, segment: &shmstat::Segment, route: &str, bytes: u64) {
        let growth = &mut self.state.get(py).borrow_mut().growth;
        if growth.is_none() {
            let help = "How far requests and tasks have raised their process's peak memory.";
            let field = Field::counter("total")
                .unit("bytes")
                .help(help)
                .exported_name("memory_growth_bytes");
            let kind = Definition::new("memory_growth_bytes").label("route").field(field);
            *growth = segment.register_definition(kind.series_limit(MOST_ROUTES)).ok();
        }
        growth.iter().for_each(|growth| growth.update(&[route], |update| update.add(0, bytes)));
    }

    pub fn has_older(&self, age: Duration) -> bool {
        let limit = self.origin.elapsed().checked_sub(age);
        limit.is_some_and(|limit| self.oldest.load(Relaxed) <= limit.as_millis() as u64)
    }

    pub fn older(&self, py: Python, age: Duration, most: usize) -> Vec<Py<Work>> {
        let state = self.state.get(py).borrow();
        let old = state.open.values().take_while(|work| work.get().start.elapsed() >= age);
        old.take(most).map(|work| work.clone_ref(py)).collect()
    }
}
