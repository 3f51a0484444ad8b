//! Activities, waits, progress, states and attributes, on the calling thread's slot or on a task's.
//!
//! Python can end a block in another thread than began it, but a guard on a thread's slot cannot
//! leave its thread. So the thread keeps those guards, and Python holds a token for each. A guard
//! whose token has gone elsewhere ends when its thread next begins or ends one.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use pyo3::prelude::*;
use shmstat::{ActivityGuard, ProgressGuard, TaskWaitGuard, WaitGuard};

use crate::cell::GilCell;
use crate::segment::Segment;

#[expect(dead_code, reason = "guards are held to be dropped")]
enum OnThread {
    Activity(ActivityGuard),
    Wait(WaitGuard),
    Progress(ProgressGuard),
}

thread_local! {
    static ON_THREAD: RefCell<Vec<(Weak<()>, OnThread)>> = const { RefCell::new(Vec::new()) };
}

struct Token(Option<Arc<()>>);

impl Token {
    fn end_abandoned() {
        let _ = ON_THREAD
            .try_with(|guards| guards.borrow_mut().retain(|(token, _)| token.strong_count() > 0));
    }

    fn begin(guard: impl FnOnce() -> OnThread) -> Self {
        Self::end_abandoned();
        let token = Arc::new(());
        let _ = ON_THREAD
            .try_with(|guards| guards.borrow_mut().push((Arc::downgrade(&token), guard())));
        Self(Some(token))
    }

    /// Says whether the job is the calling thread's.
    fn with_job(&self, change: impl FnOnce(&ProgressGuard)) -> bool {
        let ours = self.0.as_ref().map(Arc::as_ptr);
        let changed = ON_THREAD.try_with(|guards| {
            match guards.borrow().iter().rfind(|(token, _)| Some(token.as_ptr()) == ours) {
                Some((_, OnThread::Progress(job))) => change(job),
                _ => return false,
            }
            true
        });
        changed.unwrap_or(false)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0 = None;
        Self::end_abandoned();
    }
}

#[expect(dead_code, reason = "guards are held to be dropped")]
enum Held {
    Thread(Token),
    ThreadJob { token: Token, segment: shmstat::Segment, name: String },
    Activity(ActivityGuard<shmstat::TaskSlot>),
    Wait(TaskWaitGuard, Py<TaskSlot>),
    Progress(ProgressGuard<shmstat::TaskSlot>),
}

#[pyclass(frozen, weakref, module = "shmstat._native")]
pub struct TaskSlot {
    pub slot: shmstat::TaskSlot,
    /// The address of the asyncio task or greenlet that took it.
    pub owner: usize,
    /// Tells this process's slots from its parent's, and counts them.
    pub generation: Arc<()>,
}

#[pyclass(frozen, module = "shmstat._native")]
pub struct Guard(GilCell<Option<Held>>);

impl Guard {
    pub fn none() -> Self {
        Self(GilCell::new(None))
    }
}

#[pymethods]
impl Guard {
    #[staticmethod]
    pub fn activity(segment: &Segment, slot: Option<&TaskSlot>, text: &str) -> Self {
        Self(GilCell::new(Some(match slot {
            Some(slot) => Held::Activity(slot.slot.activity(text)),
            None => {
                Held::Thread(Token::begin(|| OnThread::Activity(segment.segment.activity(text))))
            }
        })))
    }

    #[staticmethod]
    pub fn wait(
        py: Python,
        segment: &Segment,
        slot: Option<Py<TaskSlot>>,
        name: &str,
    ) -> PyResult<Self> {
        let held = segment.with_wait_event(py, name, |event| match &slot {
            Some(slot) => Held::Wait(slot.get().slot.wait(event), slot.clone_ref(py)),
            None => Held::Thread(Token::begin(|| OnThread::Wait(event.enter()))),
        });
        Ok(Self(GilCell::new(held?)))
    }

    #[staticmethod]
    fn progress(segment: &Segment, slot: Option<&TaskSlot>, name: &str, total: u64) -> Self {
        Self(GilCell::new(Some(match slot {
            Some(slot) => Held::Progress(slot.slot.progress(name, total)),
            None => Held::ThreadJob {
                token: Token::begin(|| OnThread::Progress(segment.segment.progress(name, total))),
                segment: segment.segment.clone(),
                name: name.into(),
            },
        })))
    }

    fn set_progress(&self, py: Python, phase: &str, done: u64, total: u64) {
        let held = &mut *self.0.get(py).borrow_mut();
        if let Some(Held::ThreadJob { token, segment, name }) = held
            && !token.with_job(|job| job.set(phase, done, total))
        {
            // Only its own thread writes to a thread's slot, so the job moves to a task's.
            *held = Some(Held::Progress(segment.task_slot().progress(name, total)));
        }
        if let Some(Held::Progress(job)) = held {
            job.set(phase, done, total);
        }
    }

    fn __enter__(&self) {}

    fn __exit__(&self, kind: &Bound<PyAny>, _error: &Bound<PyAny>, _traceback: &Bound<PyAny>) {
        self.end(kind.py());
    }

    pub fn end(&self, py: Python) {
        self.0.get(py).take();
        // A job that has moved to a task's slot has left its guard on this thread.
        Token::end_abandoned();
    }
}

#[pyfunction]
pub fn set_state(
    py: Python,
    segment: &Segment,
    slot: Option<&TaskSlot>,
    name: &str,
    idle: bool,
) -> PyResult<()> {
    segment.with_state(py, name, idle, |state| match slot {
        Some(slot) => slot.slot.set_state(state),
        None => state.set(),
    })
}

#[pyfunction]
pub fn set_attribute(segment: &Segment, slot: Option<&TaskSlot>, name: &str, value: Option<&str>) {
    match (slot, value) {
        (Some(slot), Some(value)) => slot.slot.set_attribute(name, value),
        (Some(slot), None) => slot.slot.clear_attribute(name),
        (None, Some(value)) => segment.segment.set_attribute(name, value),
        (None, None) => segment.segment.clear_attribute(name),
    }
}
