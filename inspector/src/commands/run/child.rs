//! Starting the server, and standing in for it until it ends.
//!
//! It stays in our process group, so that a terminal and job control treat the two as one.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;

use nix::errno::Errno;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, kill};
use nix::unistd::{Pid, getpgid, getpgrp, getsid};
use rustix::process::{WaitOptions, wait};

use super::inbox::Inbox;
use crate::text;

/// Our own faults, and job control. gunicorn gives SIGTTIN and SIGTTOU a meaning, so those are caught.
const LEFT_ALONE: [Signal; 9] =
    [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP, SIGTSTP, SIGCONT];

/// systemd names the one process that may take the sockets which it passes, and that is us. Only a
/// shell in between can know the server's pid before the server starts.
pub fn with_sockets(command: &[OsString]) -> Vec<OsString> {
    let are_ours =
        std::env::var("LISTEN_PID").is_ok_and(|pid| pid == std::process::id().to_string());
    let shell = ["/bin/sh", "-c", r#"LISTEN_PID=$$ exec "$@""#, "shmstat"].map(OsString::from);
    shell.into_iter().filter(|_| are_ours).chain(command.iter().cloned()).collect()
}

pub fn spawn(command: &[OsString], environment: &BTreeMap<OsString, OsString>) -> nix::Result<Pid> {
    let text = |bytes: &[&[u8]]| CString::new(bytes.concat()).map_err(|_| Errno::EINVAL);
    let words = command.iter().map(|word| text(&[word.as_bytes()]));
    let words = words.collect::<Result<Vec<_>, _>>()?;
    let pairs = environment.iter().map(|(name, to)| text(&[name.as_bytes(), b"=", to.as_bytes()]));
    let pairs = pairs.collect::<Result<Vec<_>, _>>()?;

    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_sigmask(&SigSet::empty())?;
    // Rust ignores the first, and Python both.
    attributes.set_sigdefault(&(SIGPIPE | SIGXFSZ))?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    posix_spawnp(&words[0], &PosixSpawnFileActions::init()?, &attributes, &words, &pairs)
}

/// As a shell has it.
pub fn status_of_failure(error: Errno) -> u8 {
    if error == Errno::ENOENT { 127 } else { 126 }
}

pub struct Signals(Inbox);

impl Signals {
    /// From now on, signals wait for [`supervise`](Self::supervise).
    pub fn catch() -> io::Result<Self> {
        // If our parent left it ignored, the kernel would discard the children's statuses.
        signal_hook::flag::register(SIGCHLD as i32, Arc::default())?;
        let mut caught = SigSet::all();
        LEFT_ALONE.into_iter().for_each(|signal| caught.remove(signal));
        caught.thread_block()?;
        Ok(Self(Inbox::new(caught)?))
    }

    /// Until `child` ends, passes signals on to it, and tells `reaped` of every process that ends
    /// in our care. Returns the status that a shell would give.
    pub fn supervise(&self, child: Pid, reaped: impl Fn(u32, ExitStatus)) -> io::Result<u8> {
        loop {
            let (number, sender) = match self.0.next() {
                Err(Errno::EINTR) => continue,
                received => received?,
            };
            match Signal::try_from(number) {
                Ok(SIGCHLD) => {
                    if let Some(status) = reap(child, &reaped) {
                        let by_signal = || 128 + status.signal().unwrap_or_default();
                        return Ok(status.code().unwrap_or_else(by_signal) as u8);
                    }
                }
                Ok(signal) if !is_for(child, signal, sender) => {}
                Ok(SIGTTIN | SIGTTOU) if sender.is_none() => {
                    // The terminal has stopped the server, and a shell waits for us to stop too.
                    let _ = kill(Pid::this(), SIGSTOP);
                }
                Ok(signal) => {
                    if let Err(error) = kill(child, signal) {
                        text::warn(format_args!("cannot pass on {signal}: {}", error.desc()));
                    }
                }
                Err(_) => text::warn(format_args!("signal {number} is not passed on")),
            }
        }
    }
}

/// Reaps all that have ended, and gives the status of `child` if it is among them.
fn reap(child: Pid, reaped: impl Fn(u32, ExitStatus)) -> Option<ExitStatus> {
    let mut of_child = None;
    // nix's `waitpid` loses the status of a process that a real-time signal has killed.
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        let (pid, status) = (pid.as_raw_pid(), ExitStatus::from_raw(status.as_raw()));
        reaped(pid as u32, status);
        of_child = of_child.or((pid == child.as_raw()).then_some(status));
    }
    of_child
}

/// Not if the child has had it already, or if the child or one of our own writes has caused it.
fn is_for(child: Pid, signal: Signal, sender: Option<Pid>) -> bool {
    if let Some(sender) = sender {
        return ![child, Pid::this()].contains(&sender);
    }
    let went_to_the_group = match signal {
        SIGINT | SIGQUIT | SIGWINCH => true,
        // A terminal that hangs up tells only the leader of its session.
        SIGHUP => getsid(None) != Ok(Pid::this()),
        // It is we who are over the limit.
        SIGXCPU => return false,
        _ => false,
    };
    !(went_to_the_group && getpgid(Some(child)) == Ok(getpgrp()))
}
