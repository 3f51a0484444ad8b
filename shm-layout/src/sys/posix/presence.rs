//! How this process shows others that it lives. [`probe`](super::probe) is the other side.
//!
//! A process locks the byte of the file at its attach id, in the best way that works:
//!
//! 1. [`Sign::MappedLock`] is an open-file-description lock whose description only a mapping keeps
//!    open. It ends exactly when the address space does, and means the same in every pid namespace.
//! 2. [`Sign::ClassicLock`] ends at death and `exec` too, but also when the process closes any
//!    descriptor of the file. So finding it free proves nothing until the pid agrees.
//! 3. [`Sign::Pid`] is no lock at all. It is for a child that has closed the only descriptor of an
//!    unnamed segment.
//!
//! With either lock goes a *marker*: one page, mapped at a file offset that only this attach id
//! has, and not inherited. Others can look for it in `/proc/PID/maps`.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

use super::clock::both_clocks;
use super::descriptor::{Descriptor, WRITE_LOCK, byte_of};
use super::file::SegmentFile;
use super::fork::{self, ProcessId};
use super::os;
use super::pids::{self, PidNamespace};
use crate::memory::access::AttachId;
use crate::memory::header::KNOWN_FORMAT;
use crate::memory::identity::{Identity, Sign};

/// Anybody who can read the file can hold a read lock on a byte, and so refuse it to us.
const IDS_TO_TRY: usize = 64;

/// Where the marker of `process` is mapped from: far past the file's end, and on a page of any size.
pub(super) fn marker_offset(segment: &SegmentFile, process: AttachId) -> u64 {
    const HALF: u64 = 1 << 39;
    (HALF + (segment.geometry().id as u64).wrapping_add(process.get()) % HALF) << 16
}

struct Marker(NonNull<c_void>);

// SAFETY: the page is never touched, only unmapped, which any thread may do.
unsafe impl Send for Marker {}
// SAFETY: a shared reference gives nothing.
unsafe impl Sync for Marker {}

impl Marker {
    /// There is none where nobody could look for it.
    fn new(segment: &SegmentFile, file: &File, process: AttachId) -> io::Result<Option<Self>> {
        if !os::IS_LINUX {
            return Ok(None);
        }
        let (len, offset) = (NonZeroUsize::MIN, marker_offset(segment, process) as i64);
        // SAFETY: a new mapping at an address of the kernel's choosing, which cannot be accessed.
        let marker = Self(unsafe {
            mmap(None, len, ProtFlags::PROT_NONE, MapFlags::MAP_SHARED, file, offset)
        }?);
        // SAFETY: the range is that mapping.
        match unsafe { os::keep_from_children(marker.0) } {
            // An inherited marker misleads only if that child is given its dead ancestor's pid.
            Ok(()) | Err(Errno::EINVAL) => Ok(Some(marker)),
            Err(errno) => Err(errno.into()),
        }
    }
}

impl Drop for Marker {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing points into it. `Presence` keeps a child, in
        // which the address may be anything, from getting here.
        let _ = unsafe { munmap(self.0, 1) };
    }
}

/// This process's attach id in one segment, and its sign of life. Dropping it shows the process as
/// dead. In a forked child, dropping it does nothing.
pub struct Presence {
    segment: Arc<SegmentFile>,
    id: AttachId,
    identity: Identity,
    marker: Option<Marker>,
    process: ProcessId,
}

impl Presence {
    /// Takes an attach id in `segment`, which is open for writing.
    pub fn new(segment: &Arc<SegmentFile>) -> io::Result<Self> {
        let (process, namespace) = (ProcessId::current()?, PidNamespace::current());
        // A child that was forked meanwhile would inherit the lock's descriptor, or the marker.
        let (id, sign, marker) = fork::without_forks(|| {
            if let Some((id, marker)) = take_mapped_lock(segment)? {
                return Ok((id, Sign::MappedLock, marker));
            }
            match segment.descriptor() {
                Ok(file) => take_classic_lock(segment, &file)
                    .map(|(id, marker)| (id, Sign::ClassicLock, marker)),
                // Only the creator's family can reach an unnamed segment, and a pid will do for it.
                Err(error) => (segment.location().is_none() && namespace.is(segment.opened_in))
                    .then(|| {
                        AttachId::take(segment.writable_header())?.with_pid(std::process::id())
                    })
                    .flatten()
                    .map(|id| (id, Sign::Pid, None))
                    .ok_or(error),
            }
        })?;
        let (attached_wall, attached) = both_clocks();
        let identity = Identity {
            pid: std::process::id(),
            pid_namespace: namespace.0,
            attached_wall,
            attached,
            format: KNOWN_FORMAT as u8,
            sign,
            hears_of_forks_from_libc: !fork::kernel_wipes(),
            start_tag: if sign == Sign::MappedLock { 0 } else { pids::start_tag() },
        };
        Ok(Self { segment: Arc::clone(segment), id, identity, marker, process })
    }

    /// The segment.
    pub fn segment(&self) -> &Arc<SegmentFile> {
        &self.segment
    }

    /// The id that it holds.
    pub fn id(&self) -> AttachId {
        self.id
    }

    /// What the process must write into the segment about itself.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// False in a forked child.
    pub fn is_ours(&self) -> bool {
        self.process.is_current()
    }

    /// Takes a classic lock again, in case the server has closed a descriptor of the file, and says
    /// whether others can now see that this process lives.
    pub fn renew(&self) -> bool {
        let locked = |file: Descriptor| file.set_classic_lock(self.id, WRITE_LOCK).is_ok();
        self.identity.sign != Sign::ClassicLock || self.segment.descriptor().is_ok_and(locked)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let marker = self.marker.take();
        if !self.is_ours() {
            return std::mem::forget(marker);
        }
        drop(marker);
        if self.identity.sign == Sign::ClassicLock {
            self.segment.kept.remove_classic_lock(self.id);
        }
    }
}

/// `None` if that sort of lock cannot be had, or does not work here.
fn take_mapped_lock(segment: &SegmentFile) -> io::Result<Option<(AttachId, Option<Marker>)>> {
    // Beside a classic lock of ours, the new lock's descriptor could not be closed.
    if segment.forced_portable
        || segment.needs_portable_backend()
        || segment.kept.has_classic_lock(|_| true)
    {
        return Ok(None);
    }
    // A description of its own: children share an inherited one, and would share its locks.
    let Ok(fresh) = segment.reopen(0) else { return Ok(None) };
    let lock = |id| os::lock_description(&fresh, &byte_of(id, WRITE_LOCK));
    match os::can_keep_from_children().then(|| lock_any_id(segment, lock)) {
        Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
        Some(Ok(id)) => {
            let marker = Marker::new(segment, &fresh, id)?;
            drop(fresh);
            // Every call may succeed and the lock still go with the descriptor, as on overlayfs.
            if segment.kept.is_locked(&*segment.descriptor()?, id)? {
                return Ok(Some((id, marker)));
            }
        }
        _ => {}
    }
    segment.lacks_mapped_locks.store(true, Relaxed);
    Ok(None)
}

fn take_classic_lock(
    segment: &SegmentFile,
    file: &Descriptor,
) -> io::Result<(AttachId, Option<Marker>)> {
    let lock = || lock_any_id(segment, |id| file.set_classic_lock(id, WRITE_LOCK));
    let id = segment.kept.add_classic_lock(lock)?;
    let marker =
        Marker::new(segment, file, id).inspect_err(|_| segment.kept.remove_classic_lock(id))?;
    Sign::ClassicLock.announce(segment.writable_header());
    Ok((id, marker))
}

fn lock_any_id(
    segment: &SegmentFile,
    lock: impl Fn(AttachId) -> nix::Result<()>,
) -> io::Result<AttachId> {
    for id in (0..IDS_TO_TRY).filter_map(|_| AttachId::take(segment.writable_header())) {
        match lock(id) {
            Ok(()) => return Ok(id),
            Err(Errno::EAGAIN | Errno::EACCES) => {}
            Err(errno) => {
                let advice = "put it on a file system that has locks, such as /dev/shm";
                return Err(io::Error::other(format!("it cannot be locked: {errno}; {advice}")));
            }
        }
    }
    Err(io::Error::new(
        io::ErrorKind::WouldBlock,
        "another process holds a lock on the whole file; find it with `lslocks`",
    ))
}
