//! macOS and FreeBSD. What only Linux has fails here, so that its fallback is taken.

use std::ffi::c_void;
use std::fs::{File, OpenOptions};
use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::ptr::NonNull;

use nix::errno::Errno;
use nix::sys::resource::Resource;

use super::stat::Stat;
use crate::memory::identity::NO_INODE;

#[cfg(target_os = "macos")]
pub const ADDRESS_SPACE: Resource = Resource::RLIMIT_AS;
#[cfg(target_os = "freebsd")]
pub const ADDRESS_SPACE: Resource = Resource::RLIMIT_VMEM;
pub const COARSE_MONOTONIC: libc::clockid_t = libc::CLOCK_MONOTONIC;
pub const COARSE_REALTIME: libc::clockid_t = libc::CLOCK_REALTIME;

pub fn fill_randomly(bytes: &mut [u8; 16]) -> nix::Result<()> {
    // SAFETY: the buffer is as long as we say, and below the limit of 256 bytes.
    Errno::result(unsafe { libc::getentropy(bytes.as_mut_ptr().cast(), bytes.len()) }).map(drop)
}

/// The calling thread's id.
#[cfg(target_os = "macos")]
pub fn thread_id() -> u32 {
    let mut id = 0;
    // SAFETY: it writes only to `id`. Thread 0 is the calling one.
    unsafe { libc::pthread_threadid_np(0, &mut id) };
    (id as u32).max(1)
}

/// The calling thread's id.
#[cfg(target_os = "freebsd")]
pub fn thread_id() -> u32 {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_getthreadid_np() as u32 }
}

/// Whether the calling thread is its process's first.
pub fn is_main_thread() -> bool {
    // SAFETY: it has no conditions.
    unsafe { libc::pthread_main_np() != 0 }
}

pub fn anonymous_file() -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn nameless_file(_: OpenOptions, _: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// macOS cannot fill a hole, and FreeBSD's `posix_fallocate` fails on ZFS.
pub fn allocate(_: &File, _: i64, _: i64) -> nix::Result<()> {
    Err(Errno::EOPNOTSUPP)
}

pub fn lacks_mapped_locks(_: &File) -> bool {
    true
}

pub fn lock_description(_: &File, _: &libc::flock) -> nix::Result<()> {
    Err(Errno::EINVAL)
}

pub fn can_wipe_on_fork() -> bool {
    false
}

/// # Safety
///
/// As on Linux.
pub unsafe fn wipe_on_fork(_: NonNull<c_void>, _: usize) -> nix::Result<()> {
    Err(Errno::EINVAL)
}

pub fn can_keep_from_children() -> bool {
    false
}

/// # Safety
///
/// As on Linux.
pub unsafe fn keep_from_children(_: NonNull<c_void>) -> nix::Result<()> {
    Err(Errno::EINVAL)
}

pub fn populate(_: *mut c_void, _: usize) -> io::Result<()> {
    Ok(())
}

/// macOS has no way to.
pub fn leave_out_of_dumps(_start: NonNull<c_void>, _bytes: usize) {
    #[cfg(target_os = "freebsd")]
    // SAFETY: neither advice changes any content. The second spares the workers periodic writeback.
    unsafe {
        libc::madvise(_start.as_ptr(), _bytes, libc::MADV_NOCORE);
        libc::madvise(_start.as_ptr(), _bytes, libc::MADV_NOSYNC);
    }
}

pub fn map_again(_: NonNull<c_void>, _: usize) -> nix::Result<NonNull<c_void>> {
    Err(Errno::EBADF)
}

#[cfg(target_os = "macos")]
pub fn pid_namespace() -> Option<u64> {
    Some(NO_INODE)
}

/// A process cannot see those outside its jail, and must not take them for dead.
#[cfg(target_os = "freebsd")]
pub fn pid_namespace() -> Option<u64> {
    Some(NO_INODE | u64::from(describe(std::process::id())?.ki_jid as u32))
}

/// Only for a process of this user's, unless that is root.
#[cfg(target_os = "macos")]
pub fn stat(pid: u32) -> Option<Stat> {
    const ZOMBIES_TOO: u64 = 1;
    let (mut found, size) =
        (MaybeUninit::<libc::proc_bsdinfo>::zeroed(), size_of::<libc::proc_bsdinfo>() as i32);
    // SAFETY: the buffer is as long as we say, and consists of integers.
    let found = unsafe {
        let buffer = found.as_mut_ptr().cast();
        let filled =
            libc::proc_pidinfo(pid as i32, libc::PROC_PIDTBSDINFO, ZOMBIES_TOO, buffer, size);
        (filled == size).then(|| found.assume_init())?
    };
    let started =
        found.pbi_start_tvsec.wrapping_mul(100).wrapping_add(found.pbi_start_tvusec / 10_000);
    Some(Stat { zombie: found.pbi_status == libc::SZOMB, threads: 1, started })
}

#[cfg(target_os = "freebsd")]
pub fn stat(pid: u32) -> Option<Stat> {
    let found = describe(pid)?;
    // The kernel adds the time of the boot, which moves with the clock.
    let boot: libc::timeval = sysctl(&[libc::CTL_KERN, libc::KERN_BOOTTIME])?;
    let micros =
        |time: libc::timeval| time.tv_sec.wrapping_mul(1_000_000).wrapping_add(time.tv_usec);
    let started = micros(found.ki_start).wrapping_sub(micros(boot)) as u64 / 10_000;
    Some(Stat { zombie: found.ki_stat == libc::SZOMB, threads: 1, started })
}

#[cfg(target_os = "freebsd")]
fn describe(pid: u32) -> Option<libc::kinfo_proc> {
    sysctl(&[libc::CTL_KERN, libc::KERN_PROC, libc::KERN_PROC_PID, pid as i32])
}

/// `T` is the C struct that `name` gives.
#[cfg(target_os = "freebsd")]
fn sysctl<T: Copy>(name: &[i32]) -> Option<T> {
    let (mut found, mut size) = (MaybeUninit::<T>::zeroed(), size_of::<T>());
    // SAFETY: both buffers are as long as we say, and the kernel fills the second with a `T`.
    unsafe {
        let (buffer, none) = (found.as_mut_ptr().cast(), std::ptr::null());
        let failed = libc::sysctl(name.as_ptr(), name.len() as u32, buffer, &mut size, none, 0);
        (failed == 0 && size == size_of::<T>()).then(|| found.assume_init())
    }
}

pub fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|stat| !stat.zombie)
}
