//! Opening a segment.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use pyo3::prelude::*;
use shmstat::reader::prometheus::python::{self, VALUE, WORKERS};
use shmstat::reader::{ExitCause, SnapshotOptions};
use shmstat::{Selection, State, WaitEvent};

use crate::cell::GilCell;
use crate::error;
use crate::reading::Reader;

/// Coroutines and greenlets take slots too, and one that is never used costs two words.
const SLOTS: u32 = 16_384;
/// Names with ids in them are endless, and a segment with no room accepts each, to add it later.
const MOST_CACHED_NAMES: usize = 4096;
/// Beyond this many workers' names, those that nobody has any more are removed.
const MOST_WORKER_NAMES: usize = 1024;

#[pyclass(frozen, module = "shmstat._native")]
pub struct Segment {
    pub segment: shmstat::Segment,
    pub id: u128,
    pub reader: Arc<shmstat::Reader>,
    wait_events: Names<WaitEvent>,
    /// Those that have been given their help.
    explained_waits: Names<WaitEvent>,
    /// The busy ones, and the idle ones.
    states: [Names<State>; 2],
}

#[pymethods]
impl Segment {
    #[new]
    fn new(
        name: Option<PathBuf>,
        mode: Option<u32>,
        owner: Option<u32>,
        group: Option<u32>,
        max_size: Option<u64>,
        private_texts: bool,
    ) -> PyResult<Self> {
        use shmstat::SegmentOptions as Options;
        let options = shmstat::Segment::options().slots(SLOTS);
        let options = mode.into_iter().fold(options, Options::mode);
        let options = owner.into_iter().fold(options, Options::owner);
        let options = group.into_iter().fold(options, Options::group);
        let options = max_size.into_iter().fold(options, Options::max_size);
        let options = if private_texts { options.private_texts() } else { options };
        let segment = name.map_or_else(|| options.unnamed(), |name| options.open_or_create(name));
        let segment = segment.map_err(error::writing)?;
        let reader = Arc::new(segment.reader());
        let no_kinds = SnapshotOptions::new().kinds(&|_| false);
        let id = reader.snapshot_with(&no_kinds).map_err(error::reading)?.segment.id;
        Ok(Self {
            segment,
            id,
            reader,
            wait_events: Names::new(),
            explained_waits: Names::new(),
            states: [Names::new(), Names::new()],
        })
    }

    fn attach(&self) -> PyResult<()> {
        self.segment.attach_id().map(drop).map_err(error::writing)
    }

    fn share_entries(&self) {
        self.segment.share_entries();
    }

    fn is_unlinked(&self) -> bool {
        self.segment.is_unlinked()
    }

    fn allow_exponential(&self) -> bool {
        self.segment.allow_exponential()
    }

    fn set_role(&self, role: &str) -> PyResult<()> {
        self.segment.set_role(role).map_err(error::writing)
    }

    fn declare_wait(&self, py: Python, name: &str, help: &str) -> PyResult<()> {
        let declare = || self.segment.wait_event_with_help(name, help);
        let known = if help.is_empty() { &self.wait_events } else { &self.explained_waits };
        known.with(py, name, declare, |_| ()).map(drop)
    }

    /// Gives this process the name that pages show as its `pid`.
    fn name_worker(&self, name: &str, previous: Option<&str>) -> PyResult<()> {
        let handle = self.segment.register_definition(python::workers()).map_err(error::writing)?;
        let series = self.reader.kind(WORKERS).map_err(error::reading)?.map(|kind| kind.series);
        let series = series.filter(|series| series.len() > MOST_WORKER_NAMES).unwrap_or_default();
        for gone in series.iter().filter(|series| series.shares.is_empty()) {
            self.segment
                .remove(&Selection::series(WORKERS, &gone.labels))
                .map_err(error::writing)?;
        }
        for (name, value) in [(name, 1)].into_iter().chain(previous.map(|name| (name, 0))) {
            handle.update(&[name], |update| update.set(VALUE, value));
        }
        Ok(())
    }

    /// How many live processes are attached.
    fn processes(&self) -> PyResult<u32> {
        let no_kinds = SnapshotOptions::new().kinds(&|_| false);
        Ok(self.reader.snapshot_with(&no_kinds).map_err(error::reading)?.segment.processes)
    }

    fn mark_orderly_exit(&self) {
        self.segment.mark_orderly_exit();
    }

    fn record_exit(&self, pid: u32, status: i32) {
        self.segment.record_exit(pid, ExitStatus::from_raw(status));
    }

    fn record_timeout(&self, pid: u32) {
        self.segment.record_timeout(pid);
    }

    fn record_failure(&self, is_timeout: bool, stack: &str) {
        let cause = if is_timeout { ExitCause::Timeout } else { ExitCause::Exception };
        self.segment.record_failure(cause, stack);
    }

    fn has_timed_out(&self) -> bool {
        self.segment.has_timed_out()
    }

    fn watch_oom_kills(&self) {
        self.segment.watch_oom_kills();
    }

    fn reader(&self) -> Reader {
        Reader(Arc::clone(&self.reader))
    }
}

impl Segment {
    pub fn with_wait_event<T>(
        &self,
        py: Python,
        name: &str,
        enter: impl FnOnce(&WaitEvent) -> T,
    ) -> PyResult<Option<T>> {
        self.wait_events.with(py, name, || self.segment.wait_event(name), enter)
    }

    pub fn with_state(
        &self,
        py: Python,
        name: &str,
        idle: bool,
        set: impl FnOnce(&State),
    ) -> PyResult<()> {
        let declare =
            || if idle { self.segment.idle_state(name) } else { self.segment.state(name) };
        self.states[usize::from(idle)].with(py, name, declare, set).map(drop)
    }
}

/// What has been declared, by its name.
struct Names<T>(GilCell<HashMap<Box<str>, T>>);

impl<T> Names<T> {
    fn new() -> Self {
        Self(GilCell::new(HashMap::new()))
    }

    /// Only a bad name is an error: one that the segment has no room for just does not show.
    fn with<R>(
        &self,
        py: Python,
        name: &str,
        declare: impl FnOnce() -> Result<T, shmstat::Error>,
        work: impl FnOnce(&T) -> R,
    ) -> PyResult<Option<R>> {
        let mut known = self.0.get(py).borrow_mut();
        if let Some(declared) = known.get(name) {
            return Ok(Some(work(declared)));
        }
        if known.len() >= MOST_CACHED_NAMES {
            known.clear();
        }
        match declare() {
            Ok(declared) => Ok(Some(work(known.entry(name.into()).or_insert(declared)))),
            Err(invalid @ shmstat::Error::Invalid { .. }) => Err(error::writing(invalid)),
            Err(_) => Ok(None),
        }
    }
}

/// Whether `path` is on a disk, though the system has a file system in memory to offer.
#[pyfunction]
pub fn is_needlessly_on_disk(_path: PathBuf) -> bool {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
        const RAMFS_MAGIC: FsType = FsType(0x8584_58f6);
        !statfs(&_path).is_ok_and(|it| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&it.filesystem_type()))
    }
    #[cfg(not(target_os = "linux"))]
    false
}
