//! Opening the file behind a segment, and finding it again after a daemon has closed or lost it.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::unistd::geteuid;

use super::descriptor::{Descriptor, Kept, OpenFile, closed, inode};
use super::mapping::Mapping;
use super::pids::PidNamespace;
use super::{backend, key_file, os};
use crate::memory::access::{AttachId, Extent, Host, View, Windows, Writer};
use crate::memory::header::{self, Geometry};
use crate::memory::word::{Word, Words};
use crate::model::fault::{self, Fault};
use crate::reclaim::upkeep;
use crate::sys::common::Access;
use crate::sys::location::{Location, OpenError};

/// An open, mapped segment.
pub struct SegmentFile {
    pub(super) kept: Arc<Kept>,
    location: Option<Location>,
    writable: bool,
    pub(super) forced_portable: bool,
    /// Whether a lock that only a mapping holds is known not to work on this file.
    pub(super) lacks_mapped_locks: AtomicBool,
    /// The pid namespace of the process that opened it. A forked child inherits the value.
    pub(super) opened_in: PidNamespace,
    /// The length that an unnamed file was given at the start, with no memory behind it.
    pub(super) sparse_size: u64,
    pub(super) mapping: Mapping,
}

impl SegmentFile {
    pub(super) fn new(
        file: OpenFile,
        location: Option<Location>,
        geometry: Geometry,
        writable: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            location,
            writable,
            forced_portable: backend::is_forced_portable()?,
            lacks_mapped_locks: os::lacks_mapped_locks(&file).into(),
            opened_in: PidNamespace::current(),
            sparse_size: 0,
            mapping: Mapping::new(file.as_fd(), geometry, writable)?,
            kept: Arc::new(Kept::new(file)?),
        })
    }

    /// Opens the segment at `location`.
    pub fn open(location: &Location, access: Access) -> Result<Self, OpenError> {
        let writable = !matches!(access, Access::Read);
        let (file, start) = open_start(location, access)?;
        let words: Vec<u64> =
            start.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
        let header =
            words.as_slice().try_into().map_err(|_| OpenError::Truncated(start.len() as u64))?;
        let mut geometry = Geometry::read(header, writable)?;
        key_file::unlock(&mut geometry.secrecy, location, geometry.id)?;
        // The file grows before the header says so.
        let size = file.metadata()?.len();
        if size < geometry.words_with(header[header::CHUNKS] as usize) as u64 * 8 {
            return Err(OpenError::Truncated(size));
        }
        Ok(Self::new(file, Some(location.clone()), geometry, writable)?)
    }

    /// Removes the file at `location` if it is empty or starts as a segment does, however damaged.
    /// Its key file goes too.
    pub fn unlink(location: &Location, access: Access) -> Result<(), OpenError> {
        let (_, start) = open_start(location, access)?;
        remove(location.path())?;
        if start.as_chunks::<8>().0.get(header::KEY_FINGERPRINT).is_some_and(|word| *word != [0; 8])
        {
            Self::sweep_keys(location);
        }
        Ok(())
    }

    /// Removes the key files of the segments that have had this name, or were to have it.
    pub(super) fn sweep_keys(location: &Location) {
        key_file::sweep(location, |id| match Self::open(location, Access::Read) {
            Ok(there) => there.geometry().id == id,
            Err(error) => !matches!(error, OpenError::NotFound | OpenError::Truncated(0)),
        });
    }

    /// The segment's constants.
    pub fn geometry(&self) -> &Geometry {
        self.mapping.geometry()
    }

    /// Tells it from a copy of its file.
    pub fn inode_number(&self) -> u64 {
        self.kept.inode.1
    }

    /// Its header and the other fixed regions, for loading.
    #[inline]
    pub fn header(&self) -> Words<'_> {
        self.mapping.first().into()
    }

    /// The same for storing too; empty if the segment was opened to read.
    #[inline]
    pub fn writable_header(&self) -> &[Word] {
        if self.writable { self.mapping.first() } else { &[] }
    }

    /// The segment as a reader has it.
    pub fn view<'a>(&'a self, extent: &'a dyn Extent) -> View<'a> {
        View::new(self.header(), self.geometry(), extent).with_windows(self)
    }

    /// The segment as a writer sees it. It must have been opened to write.
    #[inline]
    pub fn trusting_view(&self) -> View<'_> {
        View::trusting(self.writable_header().into(), self.geometry()).with_windows(self)
    }

    /// The segment as the process with `id` has it. It must have been opened to write.
    pub fn writer<'a>(&'a self, id: AttachId, host: &'a dyn Host) -> Writer<'a> {
        Writer::new(self.writable_header(), self.geometry(), id, host, upkeep::run)
            .with_windows(self)
    }

    /// Where it was found; nowhere if it is unnamed.
    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// What to call it in messages.
    pub fn name(&self) -> String {
        Location::name(self.location())
    }

    /// Whether its name has been removed, or now leads to another file.
    pub fn is_unlinked(&self) -> bool {
        self.location.as_ref().is_some_and(|location| match location.path().symlink_metadata() {
            Ok(found) => inode(&found) != self.kept.inode,
            Err(error) => matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR)),
        })
    }

    /// The file's mode, owner and group, unless it is unnamed.
    pub fn permissions(&self) -> Option<[u32; 3]> {
        let found = self.location.as_ref().and(self.descriptor().ok())?.metadata().ok()?;
        Some([found.mode() & 0o777, found.uid(), found.gid()])
    }

    /// Whether every process here needs the portable back end, whatever its settings.
    pub fn needs_portable_backend(&self) -> bool {
        self.lacks_mapped_locks.load(Relaxed)
    }

    /// The kept descriptor, or if the server has closed that, a new one that is kept in its place.
    pub fn descriptor(&self) -> io::Result<Descriptor<'_>> {
        self.kept.get_or_replace(|| self.reopen(0))
    }

    /// A new open file description: by name, or else through the kept descriptor.
    pub(super) fn reopen(&self, flags: i32) -> io::Result<OpenFile> {
        let by_name = self.location.as_ref().map(|location| {
            let file = OpenFile::at(location.path(), self.writable, flags)?;
            let same = file.inode == self.kept.inode;
            same.then_some(file)
                .ok_or_else(|| io::Error::other("its name leads to another file now"))
        });
        by_name.unwrap_or_else(|| Err(closed())).or_else(|error| {
            OpenFile::through(&*self.kept.get().ok_or(error)?, self.writable, flags)
        })
    }

    /// The words from `at` to the end of their window.
    pub(super) fn words_from(&self, at: usize) -> io::Result<&[Word]> {
        self.mapping.from(at, || self.descriptor().ok().map(|kept| kept.borrowed()))
    }
}

impl Windows for SegmentFile {
    fn words_from(&self, at: usize) -> fault::Result<Words<'_>> {
        self.words_from(at).map(Words::from).map_err(|_| Fault::NoAddressSpace)
    }
}

/// Opens a file that is empty or starts with the magic number, and reads as much of a header as it has.
fn open_start(location: &Location, access: Access) -> Result<(OpenFile, Vec<u8>), OpenError> {
    let file = OpenFile::at(location.path(), !matches!(access, Access::Read), 0)?;
    let metadata = file.metadata()?;
    if let Access::Write(owner) = access
        && ![Some(geteuid().as_raw()), Some(0), owner].contains(&Some(metadata.uid()))
        && location.directory().metadata()?.mode() & 0o002 != 0
    {
        return Err(OpenError::Untrusted(metadata.uid()));
    }
    if !metadata.is_file() {
        return Err(OpenError::Foreign);
    }
    let mut start = vec![0; (header::WORDS * 8).min(metadata.len() as usize)];
    file.read_exact_at(&mut start, 0)?;
    let is_ours = start.is_empty() || start.starts_with(&header::MAGIC_VALUE.to_le_bytes());
    is_ours.then_some((file, start)).ok_or(OpenError::Foreign)
}

pub(super) fn remove(path: &Path) -> Result<(), OpenError> {
    std::fs::remove_file(path).map_err(|error| {
        let cause = match error.raw_os_error() {
            Some(libc::EPERM) => "permission denied; only its owner or root can remove it",
            Some(libc::EBUSY) => "it is a mount point; mount its directory instead of the file",
            _ => return error.into(),
        };
        OpenError::Io(io::Error::new(error.kind(), cause))
    })
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::ENOENT) => Self::NotFound,
            Some(libc::EEXIST) => Self::Exists,
            Some(libc::EACCES) => Self::PermissionDenied,
            Some(libc::ELOOP) => Self::Symlink,
            Some(libc::EMLINK) if cfg!(target_os = "freebsd") => Self::Symlink,
            Some(libc::EISDIR | libc::ENXIO) => Self::Foreign,
            Some(libc::ENOSPC | libc::EFBIG | libc::EDQUOT) => Self::NoRoom,
            _ => Self::Io(error),
        }
    }
}
