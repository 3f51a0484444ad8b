//! What a pid and `/proc` can say about a process.

use std::fs;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::kill;
use nix::unistd::{Pid, getppid, gettid};

use crate::memory::identity::{self, Life};

/// The namespace as last found, and the process that found it. A child in a `chroot` inherits them.
static KNOWN: AtomicU64 = AtomicU64::new(0);
static KNOWN_TO: AtomicU32 = AtomicU32::new(0);

/// The calling thread's id.
pub fn thread_id() -> u32 {
    gettid().as_raw() as u32
}

/// Forgets the namespace in a child that is in another, where its parent has no pid.
pub(super) fn notice_fork() {
    if getppid().as_raw() == 0 {
        KNOWN.store(0, Relaxed);
    }
}

/// Names a pid namespace, as [`Identity::pid_namespace`](identity::Identity) does.
#[derive(Clone, Copy, Debug)]
pub struct PidNamespace(pub u64);

impl PidNamespace {
    /// That of the calling process.
    pub fn current() -> Self {
        let inode = || Some(fs::metadata("/proc/self/ns/pid").ok()?.ino());
        // gVisor has none, or makes up a new one each time that it is asked.
        let by_inode = || inode().filter(|&first| inode() == Some(first));
        let by_init = || Some(identity::NO_INODE | boot_time()? << 24 ^ Stat::of(1)?.started);
        let pid = std::process::id();
        match by_inode().or_else(by_init) {
            Some(found) => KNOWN.store(found, Relaxed),
            None if KNOWN_TO.load(Relaxed) != pid => notice_fork(),
            None => {}
        }
        KNOWN_TO.store(pid, Relaxed);
        Self(KNOWN.load(Relaxed))
    }

    /// Whether a pid is known to mean the same in both.
    pub(super) fn is(self, other: Self) -> bool {
        self.0 != 0 && self.0 == other.0
    }
}

/// In seconds since the Unix epoch.
fn boot_time() -> Option<u64> {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    stat.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok())
}

/// Part of `/proc/PID/stat`.
struct Stat {
    zombie: bool,
    threads: u64,
    /// In clock ticks since boot.
    started: u64,
}

impl Stat {
    fn of(pid: u32) -> Option<Self> {
        // A `/proc` of another namespace numbers its processes differently.
        let own = fs::read_link("/proc/self").ok()?.to_str()?.parse::<u32>().ok()?;
        let stat =
            (own == std::process::id()).then(|| fs::read(format!("/proc/{pid}/stat")))?.ok()?;
        // The name is field 2, and may hold anything. Then come fields 3, 20 and 22.
        let stat = String::from_utf8_lossy(&stat);
        let mut fields = stat.rsplit_once(')')?.1.split_ascii_whitespace();
        let zombie = matches!(fields.next()?, "Z" | "X");
        Some(Self {
            zombie,
            threads: fields.nth(16)?.parse().ok()?,
            started: fields.nth(1)?.parse().ok()?,
        })
    }

    fn start_tag(&self) -> u16 {
        (self.started as u16).max(1)
    }
}

/// This process's [`Identity::start_tag`](identity::Identity); 0 without `/proc`.
pub(super) fn start_tag() -> u16 {
    Stat::of(std::process::id()).map_or(0, |stat| stat.start_tag())
}

/// Whether `pid`, in this namespace, is still the process that attached. That one had `start_tag`,
/// unless it is 0, and mapped a page at the file offset `marker`, if there is one.
pub(super) fn life_of(pid: u32, start_tag: u16, marker: Option<u64>) -> Life {
    let Ok(target @ 1..) = i32::try_from(pid) else { return Life::Dead };
    match life_in_proc(pid, start_tag, marker) {
        Life::Dead => Life::Dead,
        // Ask this last. `/proc` says nothing of one that is reaped meanwhile, and that is no sign of life.
        _ if kill(Pid::from_raw(target), None) == Err(Errno::ESRCH) => Life::Dead,
        life => life,
    }
}

/// False for a zombie too, and where the kernel has no `pidfd_open`.
pub(super) fn is_running(pid: u32) -> bool {
    // SAFETY: the call takes no pointer.
    let opened = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    // SAFETY: it has just been opened, and so is ours.
    let Some(pidfd) = (opened >= 0).then(|| unsafe { OwnedFd::from_raw_fd(opened as i32) }) else {
        return false;
    };
    poll(&mut [PollFd::new(pidfd.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(0)
}

/// What `/proc` says of it. Where that says nothing, it may be alive.
fn life_in_proc(pid: u32, start_tag: u16, marker: Option<u64>) -> Life {
    let Some(stat) = Stat::of(pid) else { return Life::Alive };
    if stat.zombie && stat.threads <= 1 {
        return Life::Dead;
    }
    // Only the same user may read these. They read as empty once the main thread has ended.
    let maps = marker.and_then(|_| fs::read(format!("/proc/{pid}/maps")).ok());
    match marker.zip(maps.filter(|maps| !maps.is_empty() || stat.threads <= 1)) {
        Some((marker, maps)) => {
            let marker = format!(" {marker:08x} ");
            if String::from_utf8_lossy(&maps).contains(&marker) { Life::Alive } else { Life::Dead }
        }
        None if start_tag == 0 || start_tag == stat.start_tag() => Life::Alive,
        // Most likely the pid has been reused, but a time namespace shifts the start too.
        None => Life::Unconfirmed,
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::thread;

    use nix::sys::wait::{Id, WaitPidFlag, waitid};

    use super::*;

    #[test]
    fn a_dead_process_stays_dead_while_it_is_reaped() {
        for _ in 0..500 {
            let mut child = Command::new("true").spawn().unwrap();
            let pid = child.id();
            let exited = WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
            waitid(Id::Pid(Pid::from_raw(pid as i32)), exited).unwrap();
            let parent = thread::spawn(move || child.wait().unwrap());
            while !parent.is_finished() {
                assert_eq!(life_of(pid, 0, Some(1 << 40)), Life::Dead);
            }
            parent.join().unwrap();
        }
    }
}
