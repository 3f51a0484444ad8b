//! Opening a segment.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use nix::sys::statfs::{FsType, TMPFS_MAGIC, statfs};
use pyo3::prelude::*;
use shmstat::WaitEvent;
use shmstat::reader::SnapshotOptions;

use crate::cell::GilCell;
use crate::error;
use crate::reading::Reader;

/// Coroutines and greenlets take slots too, and one that is never used costs two words.
const SLOTS: u32 = 16_384;
const RAMFS_MAGIC: FsType = FsType(0x8584_58f6);

#[pyclass(frozen, module = "shmstat._native")]
pub struct Segment {
    pub segment: shmstat::Segment,
    pub id: u128,
    pub reader: Arc<shmstat::Reader>,
    wait_events: GilCell<HashMap<Box<str>, WaitEvent>>,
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
    ) -> PyResult<Self> {
        use shmstat::SegmentOptions as Options;
        let options = shmstat::Segment::options().slots(SLOTS);
        let options = mode.into_iter().fold(options, Options::mode);
        let options = owner.into_iter().fold(options, Options::owner);
        let options = group.into_iter().fold(options, Options::group);
        let options = max_size.into_iter().fold(options, Options::max_size);
        let segment = name.map_or_else(|| options.unnamed(), |name| options.open_or_create(name));
        let segment = segment.map_err(error::writing)?;
        let reader = Arc::new(segment.reader());
        let no_kinds = SnapshotOptions::new().kinds(&|_| false);
        let id = reader.snapshot_with(&no_kinds).map_err(error::reading)?.segment.id;
        Ok(Self { segment, id, reader, wait_events: GilCell::new(HashMap::new()) })
    }

    fn attach(&self) -> PyResult<()> {
        self.segment.attach_id().map(drop).map_err(error::writing)
    }

    fn is_unlinked(&self) -> bool {
        self.segment.is_unlinked()
    }

    fn set_role(&self, role: &str) -> PyResult<()> {
        self.segment.set_role(role).map_err(error::writing)
    }

    fn declare_wait(&self, py: Python, name: &str) -> PyResult<()> {
        self.with_wait_event(py, name, |_| ()).map(drop)
    }

    fn mark_orderly_exit(&self) {
        self.segment.mark_orderly_exit();
    }

    fn reader(&self) -> Reader {
        Reader(Arc::clone(&self.reader))
    }
}

impl Segment {
    /// Only a bad name is an error: a wait that the segment has no room for just does not show.
    pub fn with_wait_event<T>(
        &self,
        py: Python,
        name: &str,
        enter: impl FnOnce(&WaitEvent) -> T,
    ) -> PyResult<Option<T>> {
        let mut known = self.wait_events.get(py).borrow_mut();
        if let Some(event) = known.get(name) {
            return Ok(Some(enter(event)));
        }
        match self.segment.wait_event(name) {
            Ok(event) => Ok(Some(enter(known.entry(name.into()).or_insert(event)))),
            Err(invalid @ shmstat::Error::Invalid { .. }) => Err(error::writing(invalid)),
            Err(_) => Ok(None),
        }
    }
}

#[pyfunction]
pub fn is_in_memory(path: PathBuf) -> bool {
    statfs(&path).is_ok_and(|found| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&found.filesystem_type()))
}
