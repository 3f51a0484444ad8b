//! The segment, as a server holds it.

use std::ffi::OsStr;
use std::fmt;
use std::sync::Arc;

use shmstat_layout::memory::access::Writer;
use shmstat_layout::model::fault::Fault;
use shmstat_layout::state::upgrade;
use shmstat_layout::sys::{Access, Location, SegmentFile};
use shmstat_reader::Reader;

use crate::error::Error;
use crate::local::opened::Opened;

/// One server's shared memory.
///
/// A name, such as `shop`, is a file under `/dev/shm`; anything with a slash is a path. The file
/// outlives the server, so totals carry across a restart.
///
/// It is cheap to clone, and it and every handle made from it work in any thread and in any forked
/// child. A process is attached from its first use until it exits or drops the last of them.
///
/// ```no_run
/// let segment = shmstat::Segment::open_or_create("shop")?;
/// segment.set_role("master")?;
/// // Register kinds, and fork the workers. They need no call of their own.
/// # Ok::<(), shmstat::Error>(())
/// ```
#[derive(Clone)]
pub struct Segment(pub(crate) Arc<Opened>);

impl Segment {
    /// Removes a segment's file, even a damaged or empty one, but no other sort of file. Processes that
    /// have it open go on using it, unseen by new readers.
    pub fn unlink(name_or_path: impl AsRef<OsStr>) -> Result<(), Error> {
        let given = name_or_path.as_ref();
        let unlinked =
            Location::new(given).and_then(|location| SegmentFile::unlink(&location, Access::Read));
        unlinked.map_err(|cause| Error::Open {
            action: "remove",
            segment: given.to_string_lossy().into_owned(),
            cause,
        })
    }

    pub(super) fn attach(file: SegmentFile) -> Result<Self, Error> {
        let this = Self(Opened::new(file)?);
        this.administer(&format!("attach to segment {:?}", this.0.file.name()), |_| Ok(()))?;
        Ok(this)
    }

    /// Runs `work`, unless this release is too old to write to the segment.
    pub(crate) fn administer<T>(
        &self,
        action: &str,
        work: impl Fn(Writer) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let checked = |writer: Writer| upgrade::check(*writer).and_then(|()| work(writer));
        let done = self.0.with_thread(|thread| checked(thread.writer()))?;
        done.map_err(|fault| Error::from_fault(action, fault))
    }

    /// A reader of this very segment, even if it is unnamed or its name has gone.
    pub fn reader(&self) -> Reader {
        Reader::of_file(Arc::clone(&self.0.file))
    }

    /// This process's identity in the segment, as snapshots give it.
    pub fn attach_id(&self) -> Result<u64, Error> {
        self.0.with_thread(|thread| thread.writer().id().get())
    }

    /// Saves memory in a process with very many threads, and in the children that it forks later.
    ///
    /// A thread usually has an entry of its own for each series that it has used. From now on it gets
    /// one only for the series that it updates often, which is some ten thousand times a second between
    /// them. For the rest it borrows an entry of the process.
    ///
    /// Such an update is as exact as any, and never waits. But it is like a thread's first update of a
    /// series: it takes some hundred nanoseconds, and may allocate or make system calls.
    pub fn share_entries(&self) {
        self.0.shares_entries.store(true, std::sync::atomic::Ordering::Relaxed);
    }

    /// Whether the segment's name has been removed or given to another. Recording goes on regardless.
    pub fn is_unlinked(&self) -> bool {
        self.0.file.is_unlinked()
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Segment").field(&self.0).finish()
    }
}
