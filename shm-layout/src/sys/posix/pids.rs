//! What a pid can say about a process.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getppid};

use super::os;
use crate::memory::identity::Life;

/// The namespace as last found, and the process that found it. A child in a `chroot` inherits them.
static KNOWN: AtomicU64 = AtomicU64::new(0);
static KNOWN_TO: AtomicU32 = AtomicU32::new(0);

/// Forgets the namespace in a child that is in another, where its parent has no pid.
pub(super) fn notice_fork() {
    if getppid().as_raw() == 0 {
        KNOWN.store(0, Relaxed);
    }
}

/// Names a pid namespace, as [`Identity::pid_namespace`](crate::memory::identity::Identity) does.
#[derive(Clone, Copy, Debug)]
pub struct PidNamespace(pub u64);

impl PidNamespace {
    /// That of the calling process.
    pub fn current() -> Self {
        let pid = std::process::id();
        match os::pid_namespace() {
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

/// This process's [`Identity::start_tag`](crate::memory::identity::Identity); 0 without `/proc`.
pub(super) fn start_tag() -> u16 {
    os::stat(std::process::id()).map_or(0, |stat| stat.start_tag())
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

/// What `/proc` says of it. Where that says nothing, it may be alive.
fn life_in_proc(pid: u32, start_tag: u16, marker: Option<u64>) -> Life {
    let Some(stat) = os::stat(pid) else { return Life::Alive };
    if stat.zombie && stat.threads <= 1 {
        return Life::Dead;
    }
    // Only the same user may read these. They read as empty once the main thread has ended.
    let maps =
        marker.filter(|_| os::IS_LINUX).and_then(|_| fs::read(format!("/proc/{pid}/maps")).ok());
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

#[cfg(all(test, target_os = "linux"))]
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
