//! Descriptors of a segment's file, and the locks on it.
//!
//! The two belong together: closing *any* descriptor of a file drops all of the process's classic
//! locks on it. So while the process has such a lock, a descriptor that it has finished with is set
//! aside instead, and the next open of that file uses it again.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Seek, SeekFrom};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use nix::fcntl::{FcntlArg, fcntl};

use super::backend;
use super::fork::ProcessLocal;
use crate::memory::access::AttachId;
use crate::sys::common::lock;

pub(super) const WRITE_LOCK: i16 = libc::F_WRLCK as _;
const READ_LOCK: i16 = libc::F_RDLCK as _;
const NO_LOCK: i16 = libc::F_UNLCK as _;

static HELD: ProcessLocal<Mutex<Held>> = ProcessLocal::new();

/// This process's classic locks, and the descriptors that it may not close because of them.
#[derive(Default)]
struct Held {
    locks: Vec<(Arc<Kept>, AttachId)>,
    spare: Vec<Kept>,
}

impl Held {
    fn locks_on(&self, inode: Inode) -> impl Iterator<Item = &(Arc<Kept>, AttachId)> {
        self.locks.iter().filter(move |(kept, _)| kept.inode == inode)
    }
}

/// A device and an inode number.
pub(super) type Inode = (u64, u64);

/// Whether a file is open for writing, and with which other flags.
type Mode = (bool, i32);

/// An open file that may be a segment.
pub(super) struct OpenFile {
    file: ManuallyDrop<File>,
    pub inode: Inode,
    mode: Mode,
    /// See [`Kept`]. One that has been kept before holds on to its mark, since children may share it.
    mark: Option<u64>,
}

impl OpenFile {
    /// `file` is open for reading and writing.
    pub fn new(file: File) -> io::Result<Self> {
        Self::in_mode(file, (true, libc::O_NOFOLLOW))
    }

    fn in_mode(file: File, mode: Mode) -> io::Result<Self> {
        let inode = inode(&file.metadata()?);
        let this = Self { file: ManuallyDrop::new(file), inode, mode, mark: None };
        // A daemon that has closed its standard streams gets their numbers again, and what it
        // printed would then be written into the segment. A clone's number is at least 3.
        if this.is_standard_stream() { Self::in_mode(this.try_clone()?, mode) } else { Ok(this) }
    }

    /// Follows no symbolic link.
    pub fn at(path: &Path, writable: bool, flags: i32) -> io::Result<Self> {
        Self::open(path, (writable, flags | libc::O_NOFOLLOW), Path::symlink_metadata)
    }

    /// Opens the file that `kept` leads to, even if it has no name.
    pub fn through(kept: &File, writable: bool, flags: i32) -> io::Result<Self> {
        Self::open(&descriptor_path(kept), (writable, flags), Path::metadata)
    }

    fn open(path: &Path, mode: Mode, find: fn(&Path) -> io::Result<Metadata>) -> io::Result<Self> {
        let spare = HELD.existing().and_then(|held| {
            let wanted = (inode(&find(path).ok()?), mode);
            lock(held).spare.extract_if(.., |kept| (kept.inode, kept.mode) == wanted).next()
        });
        if let Some(file) = spare.and_then(|spare| ManuallyDrop::new(spare).take()) {
            return Ok(file);
        }
        // Not to hang on a FIFO.
        let flags = mode.1 | libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenOptions::new().read(true).write(mode.0).custom_flags(flags).open(path)?;
        Self::in_mode(file, mode)
    }

    fn is_standard_stream(&self) -> bool {
        self.as_raw_fd() <= libc::STDERR_FILENO
    }

    /// The caller must forget `self` afterwards.
    fn keep(&self) -> io::Result<Kept> {
        let mark = self.mark.map_or_else(|| backend::random().map(|bits| bits as u64 >> 33), Ok)?;
        (&*self.file).seek(SeekFrom::Start(mark))?;
        Ok(Kept { raw: self.as_raw_fd().into(), mark, inode: self.inode, mode: self.mode })
    }

    /// Whether `path` still leads to this file.
    pub fn is_at(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|found| inode(&found) == self.inode)
    }
}

impl Deref for OpenFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let mut held = HELD.existing().map(lock);
        let held = held.as_deref_mut().filter(|held| held.locks_on(self.inode).next().is_some());
        match held {
            Some(held) if !self.is_standard_stream() => held.spare.extend(self.keep()),
            held => {
                // SAFETY: it is not used again.
                unsafe { ManuallyDrop::drop(&mut self.file) };
                for (kept, id) in held.iter().flat_map(|held| held.locks_on(self.inode)) {
                    kept.get().map(|file| file.set_classic_lock(*id, WRITE_LOCK));
                }
            }
        }
    }
}

/// A descriptor that is known to lead to the segment, and that the segment keeps open.
pub struct Descriptor<'a> {
    file: ManuallyDrop<File>,
    fd: BorrowedFd<'a>,
}

impl Deref for Descriptor<'_> {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl<'a> Descriptor<'a> {
    pub(super) fn borrowed(&self) -> BorrowedFd<'a> {
        self.fd
    }

    pub(super) fn set_classic_lock(&self, process: AttachId, lock_type: i16) -> nix::Result<()> {
        fcntl(self.fd, FcntlArg::F_SETLK(&byte_of(process, lock_type))).map(drop)
    }
}

/// The descriptor that a segment keeps open. A daemon may close it and get its number again for
/// something else, so it is checked before each use.
pub(super) struct Kept {
    raw: AtomicI32,
    /// Its file position, which is random and so tells it from another descriptor of the same file.
    mark: u64,
    pub inode: Inode,
    mode: Mode,
}

impl Kept {
    pub fn new(file: OpenFile) -> io::Result<Self> {
        file.keep().inspect(|_| std::mem::forget(file))
    }

    /// The descriptor, unless the server has closed it.
    pub fn get(&self) -> Option<Descriptor<'_>> {
        let raw = self.raw.load(Relaxed);
        // SAFETY: the number may have been closed or reused, so until the two checks below have
        // passed it is used for nothing else. It is never closed through these.
        let (file, fd) = unsafe { (File::from_raw_fd(raw), BorrowedFd::borrow_raw(raw)) };
        let file = ManuallyDrop::new(file);
        let ours = file.metadata().is_ok_and(|found| inode(&found) == self.inode)
            && (&*file).stream_position().is_ok_and(|position| position == self.mark);
        ours.then_some(Descriptor { file, fd })
    }

    /// The same, or else the one that `reopen` gives, which is kept from then on.
    pub fn get_or_replace(
        &self,
        reopen: impl FnOnce() -> io::Result<OpenFile>,
    ) -> io::Result<Descriptor<'_>> {
        let old = self.raw.load(Relaxed);
        if let Some(kept) = self.get() {
            return Ok(kept);
        }
        let mut new = reopen()?;
        new.mark = Some(self.mark);
        let new = Self::new(new)?;
        if self.raw.compare_exchange(old, new.raw.load(Relaxed), Relaxed, Relaxed).is_ok() {
            std::mem::forget(new);
        }
        self.get().ok_or_else(closed)
    }

    /// The caller must not use `self` afterwards.
    fn take(&self) -> Option<OpenFile> {
        let (inode, mode, mark) = (self.inode, self.mode, Some(self.mark));
        self.get().map(|kept| OpenFile { file: kept.file, inode, mode, mark })
    }

    /// Runs `take`, which takes a classic lock. No descriptor of the file is closed from then on.
    pub fn add_classic_lock(
        self: &Arc<Self>,
        take: impl FnOnce() -> io::Result<AttachId>,
    ) -> io::Result<AttachId> {
        let mut held = lock(HELD.get()?);
        take().inspect(|&id| held.locks.push((Arc::clone(self), id)))
    }

    pub fn remove_classic_lock(self: &Arc<Self>, process: AttachId) {
        self.get().map(|file| file.set_classic_lock(process, NO_LOCK));
        let spare = HELD.existing().map(lock).map(|mut held| {
            held.locks.retain(|(kept, id)| !Arc::ptr_eq(kept, self) || *id != process);
            std::mem::take(&mut held.spare)
        });
        // Each is closed now, or set aside again.
        drop(spare);
    }

    /// Whether this process has a classic lock on the file whose id `wanted` accepts.
    pub fn has_classic_lock(&self, wanted: impl Fn(AttachId) -> bool) -> bool {
        HELD.existing()
            .is_some_and(|held| lock(held).locks_on(self.inode).any(|&(_, id)| wanted(id)))
    }

    /// Whether `process` holds a lock of either sort on this file, to which `file` leads.
    pub fn is_locked(&self, file: &File, process: AttachId) -> nix::Result<bool> {
        let mut found = byte_of(process, READ_LOCK);
        fcntl(file, FcntlArg::F_GETLK(&mut found))?;
        // That shows every lock but the caller's own classic ones.
        Ok(found.l_type != NO_LOCK || self.has_classic_lock(|id| id == process))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        drop(self.take());
    }
}

/// A process's lock is on the byte whose offset is its attach id.
pub(super) fn byte_of(process: AttachId, lock_type: i16) -> libc::flock {
    // SAFETY: it consists of integers. Which, and in what order, differs between systems.
    let mut byte: libc::flock = unsafe { std::mem::zeroed() };
    (byte.l_type, byte.l_whence) = (lock_type, libc::SEEK_SET as i16);
    (byte.l_start, byte.l_len) = (process.get() as i64, 1);
    byte
}

pub(super) fn closed() -> io::Error {
    io::Error::other("its descriptor has been closed")
}

pub(super) fn inode(metadata: &Metadata) -> Inode {
    (metadata.dev(), metadata.ino())
}

pub(super) fn descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
