//! Linux, and kernels that imitate it. Calls that glibc 2.17 lacks are made by number.

use std::ffi::c_void;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, FcntlArg, fallocate, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::mman::{MRemapFlags, MmapAdvise, madvise, mremap};
use nix::sys::resource::Resource;
use nix::sys::statfs::{FUSE_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, fstatfs};

use super::stat::Stat;
use crate::memory::identity::NO_INODE;

pub const ADDRESS_SPACE: Resource = Resource::RLIMIT_AS;
pub const COARSE_MONOTONIC: libc::clockid_t = libc::CLOCK_MONOTONIC_COARSE;
pub const COARSE_REALTIME: libc::clockid_t = libc::CLOCK_REALTIME_COARSE;

pub fn fill_randomly(bytes: &mut [u8; 16]) -> nix::Result<()> {
    // SAFETY: the buffer is as long as we say. The kernel fills requests this small whole.
    Errno::result(unsafe { libc::syscall(libc::SYS_getrandom, bytes.as_mut_ptr(), bytes.len(), 0) })
        .map(drop)
}

/// The calling thread's id.
pub fn thread_id() -> u32 {
    nix::unistd::gettid().as_raw() as u32
}

/// Whether the calling thread is its process's first.
pub fn is_main_thread() -> bool {
    thread_id() == std::process::id()
}

/// # Safety
///
/// `returned` is what a system call that opens a descriptor has just returned.
unsafe fn owned(returned: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    Errno::result(returned).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

pub fn anonymous_file() -> io::Result<File> {
    // SAFETY: the name ends in NUL.
    let file = unsafe {
        owned(libc::syscall(libc::SYS_memfd_create, c"shmstat".as_ptr(), libc::MFD_CLOEXEC))
    };
    Ok(file?.into())
}

/// A file in `directory` that can be given a name later.
pub fn nameless_file(mut options: OpenOptions, directory: &Path) -> io::Result<File> {
    options.custom_flags(libc::O_TMPFILE).open(directory)
}

pub fn allocate(file: &File, offset: i64, len: i64) -> nix::Result<()> {
    fallocate(file, FallocateFlags::empty(), offset, len)
}

/// On these a mapping refers to another file than the descriptor that it was made from.
pub fn lacks_mapped_locks(file: &File) -> bool {
    let stacked = [OVERLAYFS_SUPER_MAGIC, FUSE_SUPER_MAGIC];
    fstatfs(file).is_ok_and(|found| stacked.contains(&found.filesystem_type()))
}

pub fn lock_description(file: &File, lock: &libc::flock) -> nix::Result<()> {
    fcntl(file, FcntlArg::F_OFD_SETLK(lock)).map(drop)
}

/// Whether the kernel acts on this `madvise` advice. An emulator may return 0 and do nothing, so
/// this gives it for a page that is not mapped, which only a kernel that looks will complain of.
fn honours(advice: i32) -> bool {
    // SAFETY: nothing is mapped at address 0, so no memory is affected.
    Errno::result(unsafe { libc::madvise(ptr::null_mut(), 1, advice) }) == Err(Errno::ENOMEM)
}

pub fn can_wipe_on_fork() -> bool {
    honours(libc::MADV_WIPEONFORK)
}

/// # Safety
///
/// Whatever uses the range must expect to find it zeroed in a child.
pub unsafe fn wipe_on_fork(start: NonNull<c_void>, bytes: usize) -> nix::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { madvise(start, bytes, MmapAdvise::MADV_WIPEONFORK) }
}

pub fn can_keep_from_children() -> bool {
    honours(libc::MADV_DONTFORK)
}

/// # Safety
///
/// A child must neither touch nor unmap the page.
pub unsafe fn keep_from_children(page: NonNull<c_void>) -> nix::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { madvise(page, 1, MmapAdvise::MADV_DONTFORK) }
}

/// Touches the pages, and reports what would have been a SIGBUS.
pub fn populate(start: *mut c_void, bytes: usize) -> io::Result<()> {
    // SAFETY: this advice changes no content.
    match Errno::result(unsafe { libc::madvise(start, bytes, libc::MADV_POPULATE_READ) }) {
        // Before Linux 5.14 the advice is unknown.
        Ok(_) | Err(Errno::EINVAL) => Ok(()),
        Err(errno) => Err(errno.into()),
    }
}

pub fn leave_out_of_dumps(start: NonNull<c_void>, bytes: usize) {
    // SAFETY: this advice changes no content.
    unsafe { libc::madvise(start.as_ptr(), bytes, libc::MADV_DONTDUMP) };
}

/// Maps a file again from any `page` of a shared mapping of it, and may go on past that mapping's end.
pub fn map_again(page: NonNull<c_void>, bytes: usize) -> nix::Result<NonNull<c_void>> {
    // SAFETY: with an old size of 0, the old mapping stays as it is.
    unsafe { mremap(page, 0, bytes, MRemapFlags::MREMAP_MAYMOVE, None) }
}

pub fn pid_namespace() -> Option<u64> {
    let inode = || Some(fs::metadata("/proc/self/ns/pid").ok()?.ino());
    // gVisor has none, or makes up a new one each time that it is asked.
    let by_inode = inode().filter(|&first| inode() == Some(first));
    by_inode.or_else(|| Some(NO_INODE | boot_time()? << 24 ^ stat(1)?.started))
}

/// In seconds since the Unix epoch.
fn boot_time() -> Option<u64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    stat.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok())
}

pub fn stat(pid: u32) -> Option<Stat> {
    // A `/proc` of another namespace numbers its processes differently.
    let own = fs::read_link("/proc/self").ok()?.to_str()?.parse::<u32>().ok()?;
    let stat = (own == std::process::id()).then(|| fs::read(format!("/proc/{pid}/stat")))?.ok()?;
    // The name is field 2, and may hold anything. Then come fields 3, 20 and 22.
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_ascii_whitespace();
    let zombie = matches!(fields.next()?, "Z" | "X");
    Some(Stat {
        zombie,
        threads: fields.nth(16)?.parse().ok()?,
        started: fields.nth(1)?.parse().ok()?,
    })
}

/// False for a zombie too, and where the kernel has no `pidfd_open`.
pub fn is_running(pid: u32) -> bool {
    // SAFETY: the call takes no pointer.
    let pidfd = unsafe { owned(libc::syscall(libc::SYS_pidfd_open, pid, 0)) };
    pidfd.and_then(|it| poll(&mut [PollFd::new(it.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO))
        == Ok(0)
}
