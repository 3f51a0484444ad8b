//! One request or task in flight.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use nix::libc;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::cell::GilCell;
use crate::epoch::epoch;
use crate::flight::Flight;
use crate::segment::Segment;
use crate::state::{Guard, TaskSlot};

#[pyclass(frozen, module = "shmstat._native")]
pub struct Work {
    pub serial: u64,
    pub start: Instant,
    /// The work that it began in.
    pub outer: Option<Py<Work>>,
    /// A weak reference to its asyncio task or greenlet.
    #[pyo3(get)]
    pub task: Option<Py<PyAny>>,
    /// As `threading.get_ident` has it.
    #[pyo3(get)]
    pub thread: u64,
    thread_id: u32,
    flight: Arc<Flight>,
    route: GilCell<Option<Py<PyString>>>,
    open: GilCell<Option<Open>>,
}

struct Open {
    segment: Option<Py<Segment>>,
    slot: Option<Py<TaskSlot>>,
    activity: Guard,
    /// How many of its coroutines or greenlets are running.
    running: i32,
    /// The other threads that run a part of it.
    helpers: Vec<u64>,
    last_turn: u64,
    grown: u64,
    stack: String,
}

pub fn this_thread() -> u64 {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_self() as u64 }
}

fn thread_id() -> u32 {
    thread_local!(static KNOWN: Cell<(u64, u32)> = const { Cell::new((0, 0)) });
    if KNOWN.get().0 != epoch() {
        KNOWN.set((epoch(), shmstat_layout::sys::thread_id()));
    }
    KNOWN.get().1
}

/// As `shmstat._text.clean`.
pub fn clean<'a>(text: &'a Bound<PyString>) -> Cow<'a, str> {
    let text = text.to_string_lossy();
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text }
}

impl Work {
    pub fn begin(
        py: Python,
        flight: &Arc<Flight>,
        (segment, slot): (Option<Py<Segment>>, Option<Py<TaskSlot>>),
        text: &str,
        task: Option<Py<PyAny>>,
        outer: Option<Py<Self>>,
    ) -> PyResult<Py<Self>> {
        let (serial, in_slot) = (flight.next_turn(py), slot.as_ref().map(Py::get));
        let show = |segment: &Py<Segment>| Guard::activity(segment.get(), in_slot, text);
        let activity = segment.as_ref().map_or_else(Guard::none, show);
        in_slot.inspect(|slot| slot.slot.shift(None, Some(true)));
        let (helpers, stack) = Default::default();
        let open =
            Open { segment, slot, activity, running: 1, helpers, last_turn: 0, grown: 0, stack };
        let work = Self {
            serial,
            start: Instant::now(),
            outer,
            task,
            thread: this_thread(),
            thread_id: thread_id(),
            flight: Arc::clone(flight),
            route: GilCell::new(None),
            open: GilCell::new(Some(open)),
        };
        let work = Py::new(py, work)?;
        flight.add(py, work.clone_ref(py));
        Ok(work)
    }

    fn with_open<T>(&self, py: Python, change: impl FnOnce(&mut Open) -> T) -> Option<T> {
        self.open.get(py).borrow_mut().as_mut().map(change)
    }

    pub fn slot(&self, py: Python) -> Option<Py<TaskSlot>> {
        self.with_open(py, |open| Some(open.slot.as_ref()?.clone_ref(py)))?
    }

    pub fn has_run(&self, py: Python, turn: u64) -> bool {
        let has_run = |open: &mut Open| {
            open.running > 0 || !open.helpers.is_empty() || open.last_turn == turn
        };
        self.with_open(py, has_run).unwrap_or(false)
    }

    pub fn grow(&self, py: Python, bytes: u64) {
        self.with_open(py, |open| open.grown += bytes);
    }

    fn run(&self, py: Python, change: i32) {
        let turn = self.flight.turn(py);
        self.with_open(py, |open| {
            let was_running = open.running > 0;
            (open.running, open.last_turn) = (open.running + change, turn);
            if let Some(slot) = &open.slot {
                slot.get().slot.shift(Some(was_running), Some(open.running > 0));
            }
        });
    }

    fn publish_stack(&self, open: &mut Open, stack: &str) {
        let index = open.slot.as_ref().and_then(|slot| slot.get().slot.index());
        // A task without a slot shares its thread's with others.
        if let Some(segment) = &open.segment
            && self.task.is_some() == index.is_some()
            && open.stack != stack
        {
            segment.get().segment.show_stack(self.thread_id, index, stack);
            open.stack = stack.into();
        }
    }
}

#[pymethods]
impl Work {
    #[getter]
    pub fn is_open(&self, py: Python) -> bool {
        self.open.get(py).borrow().is_some()
    }

    #[getter]
    fn is_running(&self, py: Python) -> bool {
        self.with_open(py, |open| open.running > 0).unwrap_or(false)
    }

    #[getter]
    fn helpers(&self, py: Python) -> Vec<u64> {
        self.with_open(py, |open| open.helpers.clone()).unwrap_or_default()
    }

    #[getter]
    fn route(&self, py: Python) -> Option<Py<PyString>> {
        self.route.get(py).borrow().as_ref().map(|route| route.clone_ref(py))
    }

    pub fn set_route(&self, route: &Bound<PyString>) {
        let (py, text) = (route.py(), clean(route));
        self.with_open(py, |open| match (&open.slot, &open.segment) {
            (Some(slot), _) => slot.get().slot.set_route(&text),
            (None, Some(segment)) if self.task.is_none() && self.thread == this_thread() => {
                segment.get().segment.set_route(&text)
            }
            _ => {}
        });
        self.route.get(py).replace(Some(route.clone().unbind()));
    }

    fn resume(&self, py: Python) {
        self.run(py, 1);
    }

    fn suspend(&self, py: Python) {
        self.run(py, -1);
    }

    /// Says that the calling thread begins or ends a part of it.
    fn offload(&self, py: Python, begins: bool) {
        let (turn, thread) = (self.flight.turn(py), this_thread());
        self.with_open(py, |open| {
            match open.helpers.iter().position(|&helper| helper == thread) {
                _ if begins => open.helpers.push(thread),
                Some(at) => drop(open.helpers.remove(at)),
                None => return,
            }
            open.last_turn = turn;
            open.slot.iter().for_each(|slot| slot.get().slot.offload(begins));
        });
    }

    fn show_stack(&self, stack: &Bound<PyString>) {
        let text = clean(stack);
        self.with_open(stack.py(), |open| self.publish_stack(open, &text));
    }

    fn end(&self, py: Python) {
        if !self.is_open(py) {
            return;
        }
        self.flight.next_turn(py);
        let Some(mut open) = self.open.get(py).take() else { return };
        self.publish_stack(&mut open, "");
        open.activity.end(py);
        // A wait in a child task may keep the slot for longer.
        if let Some(slot) = &open.slot {
            slot.get().slot.shift(Some(open.running > 0), None);
            open.helpers.iter().for_each(|_| slot.get().slot.offload(false));
        }
        let listed = self.flight.remove(py, self.serial);
        if let Some(segment) = open.segment.filter(|_| open.grown > 0 && listed.is_some()) {
            let route = self.route(py).map(|route| clean(route.bind(py)).into_owned());
            let route = route.unwrap_or_default();
            self.flight.count_growth(py, &segment.get().segment, &route, open.grown);
        }
    }
}
