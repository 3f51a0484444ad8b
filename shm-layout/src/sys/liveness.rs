//! "Is that process still there?", answered by the kernel.
//!
//! A process holds an open-file-description lock on the byte at its attach id. The description is
//! kept open by a mapping, not a descriptor. So the lock ends exactly when the address space does
//! (at death, before the process is waited for, and at `exec`), survives the closing of every
//! descriptor, is not inherited, and means the same in every pid namespace.

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap, munmap};

use crate::access::AttachId;

/// Anybody who can read the file can hold a read lock on a byte, and so refuse it to us.
const IDS_TO_TRY: usize = 64;

fn byte_of(process: AttachId, lock_type: i32) -> libc::flock {
    libc::flock {
        l_type: lock_type as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: process.get() as i64,
        l_len: 1,
        l_pid: 0,
    }
}

/// Whether `process` holds its lock. An error counts as yes, since a fold of the living loses counts.
pub(super) fn is_held(file: BorrowedFd, process: AttachId) -> bool {
    let mut lock = byte_of(process, libc::F_RDLCK);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).is_err()
        || i32::from(lock.l_type) != libc::F_UNLCK
}

/// This process's sign of life. A forked child must not drop its parent's: it has no such mapping,
/// and the address may be in use for something else.
pub struct LivenessLock {
    page: NonNull<c_void>,
    id: AttachId,
}

// SAFETY: the page is never touched, only unmapped, which any thread may do.
unsafe impl Send for LivenessLock {}
// SAFETY: a shared reference gives only the id.
unsafe impl Sync for LivenessLock {}

impl LivenessLock {
    /// Locks an id from `take_id` through `fresh`, a description that nothing else uses. No thread
    /// may fork between its opening and the return of this call.
    pub fn acquire(fresh: File, mut take_id: impl FnMut() -> Option<AttachId>) -> io::Result<Self> {
        for id in (0..IDS_TO_TRY).filter_map(|_| take_id()) {
            match fcntl(&fresh, FcntlArg::F_OFD_SETLK(&byte_of(id, libc::F_WRLCK))) {
                Err(Errno::EAGAIN | Errno::EACCES) => continue,
                locked => locked?,
            };
            // SAFETY: a new mapping at an address of the kernel's choosing, which cannot be accessed.
            let page = unsafe {
                mmap(None, NonZeroUsize::MIN, ProtFlags::PROT_NONE, MapFlags::MAP_SHARED, &fresh, 0)
            }?;
            let lock = Self { page, id };
            // SAFETY: the range is that mapping.
            unsafe { madvise(page, 1, MmapAdvise::MADV_DONTFORK) }?;
            return Ok(lock);
        }
        Err(io::Error::new(io::ErrorKind::WouldBlock, "another process holds a lock on the file"))
    }

    /// The id that it holds.
    pub fn id(&self) -> AttachId {
        self.id
    }
}

impl Drop for LivenessLock {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing points into it.
        let _ = unsafe { munmap(self.page, 1) };
    }
}
