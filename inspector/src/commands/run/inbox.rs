//! Waiting for a blocked signal, and telling who sent it.

use nix::sys::signal::SigSet;
use nix::unistd::Pid;

/// A signal's number, and its sender unless that was the kernel.
type Received = (i32, Option<Pid>);

#[cfg(target_os = "linux")]
pub struct Inbox(nix::sys::signalfd::SignalFd);

#[cfg(target_os = "linux")]
impl Inbox {
    pub fn new(blocked: SigSet) -> nix::Result<Self> {
        use nix::sys::signalfd::{SfdFlags, SignalFd};
        SignalFd::with_flags(&blocked, SfdFlags::SFD_CLOEXEC).map(Self)
    }

    pub fn next(&self) -> nix::Result<Received> {
        let info = self.0.read_signal()?.ok_or(nix::Error::EINTR)?;
        let sender =
            (info.ssi_code != nix::libc::SI_KERNEL).then(|| Pid::from_raw(info.ssi_pid as i32));
        Ok((info.ssi_signo as i32, sender))
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Inbox(SigSet);

#[cfg(not(target_os = "linux"))]
impl Inbox {
    pub fn new(blocked: SigSet) -> nix::Result<Self> {
        Ok(Self(blocked))
    }

    /// `sigwait` does not name the sender. So while we have a terminal, its signals are put down to it.
    pub fn next(&self) -> nix::Result<Received> {
        use nix::sys::signal::Signal::*;
        let signal = self.0.wait()?;
        let sender = match signal {
            SIGINT | SIGQUIT | SIGWINCH | SIGTTIN | SIGTTOU
                if std::fs::File::open("/dev/tty").is_ok() =>
            {
                None
            }
            SIGXCPU => None,
            SIGPIPE | SIGXFSZ => Some(Pid::this()),
            _ => Some(Pid::from_raw(0)),
        };
        Ok((signal as i32, sender))
    }
}
