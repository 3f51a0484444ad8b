//! Forked children that do not outlive their parent.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid};

pub const POLL: Duration = Duration::from_millis(5);

/// Until it has been waited for, its pid cannot be anyone else's, so it is safe to signal.
pub struct Child {
    pid: Option<Pid>,
}

#[cfg(target_os = "linux")]
fn end_with(_: Pid) -> Result<()> {
    Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGTERM)?)
}

/// The thread holds no lock when it has started, so this process may still fork.
#[cfg(not(target_os = "linux"))]
fn end_with(parent: Pid) -> Result<()> {
    let (started, start) = std::sync::mpsc::channel::<()>();
    thread::Builder::new().spawn(move || {
        drop(started);
        while getppid() == parent {
            thread::sleep(20 * POLL);
        }
        kill(getpid(), Signal::SIGTERM)
    })?;
    let _ = start.recv();
    Ok(())
}

impl Child {
    /// Runs `main` in a child, which gets SIGTERM if this process dies, however that happens.
    /// Call it while this process has one thread.
    pub fn fork(main: impl FnOnce() -> Result<()>) -> Result<Self> {
        let parent = getpid();
        #[allow(unsafe_code)]
        // SAFETY: with one thread, the child inherits no lock that is held.
        let forked = unsafe { fork() }.context("cannot start a process")?;
        if let ForkResult::Parent { child } = forked {
            return Ok(Self { pid: Some(child) });
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            end_with(parent)?;
            // The parent may have died just before that.
            if getppid() == parent { main() } else { Ok(()) }
        }));
        if let Ok(Err(error)) = &outcome {
            crate::text::warn(format_args!("{error:#}"));
        }
        process::exit(if matches!(outcome, Ok(Ok(()))) { 0 } else { 1 })
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.pid {
            let _ = kill(pid, signal);
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.try_wait();
        self.pid.is_some()
    }

    /// Its pid and its status, at the first call after it has ended.
    pub fn try_wait(&mut self) -> Option<(u32, ExitStatus)> {
        let waited = waitpid(self.pid?, Some(WaitPidFlag::WNOHANG));
        let pid = self.pid.take_if(|_| waited != Ok(WaitStatus::StillAlive))?;
        let status = match waited {
            Ok(WaitStatus::Exited(_, code)) => code << 8,
            Ok(WaitStatus::Signaled(_, signal, _)) => signal as i32,
            _ => return None,
        };
        Some((pid.as_raw() as u32, ExitStatus::from_raw(status)))
    }

    /// Asks `children` to finish, kills those that have not after `grace`, and waits for them all.
    /// Returns the pid and the status of each.
    pub fn stop_all(children: &mut [Self], grace: Duration) -> Vec<(u32, ExitStatus)> {
        let deadline = Instant::now() + grace;
        children.iter().for_each(|child| child.signal(Signal::SIGTERM));
        let mut ended = Vec::new();
        for child in children {
            ended.extend(child.try_wait());
            while child.pid.is_some() {
                if Instant::now() > deadline {
                    child.signal(Signal::SIGKILL);
                }
                thread::sleep(POLL);
                ended.extend(child.try_wait());
            }
        }
        ended
    }
}
