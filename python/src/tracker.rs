//! One interpreter's current work and slot, and the waits that hooks show there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString, PyWeakrefReference};

use crate::cell::GilCell;
use crate::epoch::epoch;
use crate::flight::Flight;
use crate::peers::Peers;
use crate::segment::Segment;
use crate::state::{Guard, TaskSlot};
use crate::statements::{Run, Statements};
use crate::work::{Work, clean, this_thread};

/// Further tasks share their thread's slot, so that a busy worker cannot take those of the others.
const MOST_TASK_SLOTS: usize = 1024;

/// The methods of a `ContextVar`.
struct Variable {
    get: Py<PyAny>,
    set: Py<PyAny>,
}

impl Variable {
    fn of(variable: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self { get: variable.getattr("get")?.unbind(), set: variable.getattr("set")?.unbind() })
    }
}

#[pyclass(frozen, module = "shmstat._native")]
pub struct Tracker {
    /// It holds a weak reference, since a slot lives only while a block holds it.
    slot: Variable,
    work: Variable,
    /// Gives the running asyncio task or greenlet.
    find_task: Py<PyAny>,
    flight: Arc<Flight>,
    state: GilCell<State>,
    /// Called as the first work of each epoch begins, with the last epoch in which it was.
    watcher: GilCell<Option<(Py<PyAny>, u64)>>,
    collection: GilCell<Option<Guard>>,
}

#[derive(Default)]
struct State {
    segment: Option<Py<Segment>>,
    /// Each of this process's task slots has a clone.
    generation: Arc<()>,
    statements: Statements,
    peers: Peers,
}

type Slot = Option<Py<TaskSlot>>;

/// It may run Python code.
fn text_of<T>(given: &Bound<PyAny>, with: impl FnOnce(&str) -> T) -> Option<T> {
    if let Ok(text) = given.cast::<PyString>() {
        return Some(with(&text.to_string_lossy()));
    }
    Some(with(&String::from_utf8_lossy(given.cast::<PyBytes>().ok()?.as_bytes())))
}

impl Tracker {
    fn segment(&self, py: Python) -> Option<Py<Segment>> {
        self.state.get(py).borrow().segment.as_ref().map(|segment| segment.clone_ref(py))
    }

    fn inherited(&self, py: Python) -> Slot {
        let reference = self.slot.get.bind(py).call0().ok()?;
        let slot = reference.cast::<PyWeakrefReference>().ok()?.upgrade()?;
        let slot = slot.cast_into::<TaskSlot>().ok()?.unbind();
        Arc::ptr_eq(&slot.get().generation, &self.state.get(py).borrow().generation).then_some(slot)
    }

    fn slot_of(&self, segment: &Segment, task: &Bound<PyAny>, joins: bool) -> PyResult<Slot> {
        let (py, owner) = (task.py(), task.as_ptr() as usize);
        let inherited = if joins { self.open_slot(py) } else { self.inherited(py) };
        if inherited.as_ref().is_some_and(|slot| joins || slot.get().owner == owner) {
            return Ok(inherited);
        }
        let generation = Arc::clone(&self.state.get(py).borrow().generation);
        if task.is_none() || Arc::strong_count(&generation) > MOST_TASK_SLOTS + 1 {
            if inherited.is_some() {
                self.slot.set.call1(py, (py.None(),))?;
            }
            return Ok(None);
        }
        let slot = segment.segment.task_slot();
        let slot = Bound::new(py, TaskSlot { slot, owner, generation })?;
        self.slot.set.call1(py, (PyWeakrefReference::new(&slot)?,))?;
        Ok(Some(slot.unbind()))
    }

    fn enter(&self, py: Python, name: &str, work: Option<Py<Work>>) -> PyResult<Guard> {
        let Some(segment) = self.segment(py) else { return Ok(Guard::none()) };
        let slot = match work.as_ref().map(Py::get) {
            Some(work) if work.task.is_some() => self.inherited(py).or_else(|| work.slot(py)),
            Some(work) if work.thread == this_thread() => None,
            Some(_) => self.inherited(py),
            None => self.slot_of(segment.get(), &self.find_task.bind(py).call0()?, true)?,
        };
        Guard::wait(py, segment.get(), slot, name)
    }
}

#[pymethods]
impl Tracker {
    #[new]
    fn new(slot: &Bound<PyAny>, work: &Bound<PyAny>, find_task: Py<PyAny>) -> PyResult<Self> {
        Ok(Self {
            slot: Variable::of(slot)?,
            work: Variable::of(work)?,
            find_task,
            flight: Arc::new(Flight::new()),
            state: GilCell::new(State::default()),
            watcher: GilCell::new(None),
            collection: GilCell::new(None),
        })
    }

    /// Chooses where hooks record.
    fn move_to(&self, py: Python, segment: Option<Py<Segment>>) {
        self.state.get(py).replace(State { segment, ..State::default() });
        self.flight.forget(py);
    }

    fn after_fork(&self, py: Python) {
        self.state.get(py).borrow_mut().generation = Arc::default();
        self.flight.forget(py);
    }

    fn watch(&self, py: Python, watcher: Py<PyAny>) {
        self.flight.watch_memory(py);
        self.watcher.get(py).replace(Some((watcher, 0)));
    }

    /// The slot for a block of `task`. One that `joins` takes that of the task it came from.
    fn take_slot(&self, segment: &Segment, task: &Bound<PyAny>, joins: bool) -> PyResult<Slot> {
        self.slot_of(segment, task, joins)
    }

    /// The slot of the task that this context came from, while that has a block open.
    fn open_slot(&self, py: Python) -> Slot {
        self.inherited(py).or_else(|| self.work(py)?.get().slot(py))
    }

    /// The innermost work of this context that has not ended.
    fn work(&self, py: Python) -> Option<Py<Work>> {
        let mut work = self.work.get.bind(py).call0().ok()?.cast_into::<Work>().ok()?.unbind();
        while !work.get().is_open(py) {
            work = work.get().outer.as_ref()?.clone_ref(py);
        }
        Some(work)
    }

    fn begin(&self, segment: Option<Py<Segment>>, text: &Bound<PyString>) -> PyResult<Py<Work>> {
        let (py, now) = (text.py(), epoch());
        let due = self.watcher.get(py).borrow_mut().as_mut().and_then(|(watcher, seen)| {
            (std::mem::replace(seen, now) != now).then(|| watcher.clone_ref(py))
        });
        due.map(|watcher| watcher.call0(py)).transpose()?;
        let task = self.find_task.bind(py).call0()?;
        let slot = segment.as_ref().map(|segment| self.slot_of(segment.get(), &task, false));
        let place = (segment, slot.transpose()?.flatten());
        let task = (!task.is_none()).then(|| PyWeakrefReference::new(&task)).transpose()?;
        let task = task.map(|task| task.into_any().unbind());
        let work = Work::begin(py, &self.flight, place, &clean(text), task, self.work(py))?;
        self.work.set.call1(py, (&work,))?;
        Ok(work)
    }

    /// For the current work, or else for the activity that is on show.
    fn set_route(&self, segment: Option<&Segment>, route: &Bound<PyString>) {
        match (self.work(route.py()), self.inherited(route.py()), segment) {
            (Some(work), ..) => work.get().set_route(route),
            (_, Some(slot), _) => slot.get().slot.set_route(&clean(route)),
            (.., Some(segment)) => segment.segment.set_route(&clean(route)),
            _ => {}
        }
    }

    fn wait(&self, py: Python, name: &str) -> PyResult<Guard> {
        self.enter(py, name, self.work(py))
    }

    /// Shows nothing outside a request or a task.
    fn wait_in_work(&self, py: Python, name: &str) -> PyResult<Guard> {
        self.work(py).map_or_else(|| Ok(Guard::none()), |work| self.enter(py, name, Some(work)))
    }

    fn wait_for_peer(&self, class: &str, peer: &Bound<PyAny>) -> PyResult<Guard> {
        let py = peer.py();
        let Some(segment) = self.segment(py) else { return Ok(Guard::none()) };
        let reader = &segment.get().reader;
        let name = |peer: &str| self.state.get(py).borrow_mut().peers.name(reader, class, peer);
        self.wait(py, &text_of(peer, name).unwrap_or_else(|| name("")))
    }

    /// What is neither `str` nor `bytes` is only a wait.
    fn statement(&self, system: &str, sql: &Bound<PyAny>) -> PyResult<Run> {
        let py = sql.py();
        let statement = self.segment(py).and_then(|segment| {
            let (segment, state) = (&segment.get().segment, self.state.get(py));
            text_of(sql, |sql| state.borrow_mut().statements.find(segment, system, sql))
        });
        let wait = self.wait(py, statement.as_ref().map_or("db:query", |known| known.wait))?;
        Ok(Run { statement, wait, start: Instant::now() })
    }

    /// For `gc.callbacks`. One written in Python could swallow a signal handler's exception.
    fn note_collection(&self, py: Python, phase: &str, _info: &Bound<PyAny>) {
        let wait = (phase == "start").then(|| self.wait_in_work(py, "cpu:gc").ok());
        self.collection.get(py).replace(wait.flatten());
    }

    /// Sleeps, without ever taking the GIL, until some work is so many seconds old. Gives the oldest.
    fn await_stuck(&self, py: Python, seconds: f64, interval: f64, most: usize) -> Vec<Py<Work>> {
        let (age, flight) = (Duration::from_secs_f64(seconds), &self.flight);
        py.detach(|| {
            loop {
                std::thread::sleep(Duration::from_secs_f64(interval));
                if flight.has_older(age) {
                    break;
                }
            }
        });
        flight.older(py, age, most)
    }
}

#[pyfunction]
pub fn is_main_interpreter(_attached: Python) -> bool {
    // SAFETY: the thread is attached, so it has an interpreter.
    unsafe { ffi::PyInterpreterState_GetID(ffi::PyInterpreterState_Get()) == 0 }
}
