//! Finds out whom a new file can be given to, by trying it on an empty one.
//!
//! That depends on groups, capabilities, the user namespace, the file system and seccomp, so it
//! cannot be worked out in advance.

use std::fs::{self, File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, fork, geteuid};

/// Why a file cannot be given to a user or a group.
pub enum Refusal {
    NotRoot,
    RootRefused,
    /// It could be given away, but then its mode could not be set.
    NoLongerOurs,
    /// By seccomp.
    Filtered,
    /// The id means nothing in this user namespace.
    Unmapped,
    /// The call succeeded and changed nothing.
    Ignored,
    Other(Errno),
}

/// An empty file with no name.
pub struct Trial(File);

impl Trial {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let path = directory.join(format!(".shmstat-{:x}.tmp", RandomState::new().hash_one(())));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path)?;
        Ok(Self(file))
    }

    /// At first, those that any new file of ours has in its directory.
    pub fn owner_and_group(&self) -> io::Result<(u32, u32)> {
        self.0.metadata().map(|metadata| (metadata.uid(), metadata.gid()))
    }

    /// Gives the file this owner and group, or says why it cannot have them.
    pub fn give(&self, owner: u32, group: u32) -> io::Result<Option<Refusal>> {
        let before = self.owner_and_group()?;
        if before == (owner, group) {
            return Ok(None);
        }
        let ended = self.chown_in_child(owner, group)?;
        if self.owner_and_group()? == (owner, group) {
            let is_ours = self.0.set_permissions(Permissions::from_mode(0o600)).is_ok();
            return Ok((!is_ours).then_some(Refusal::NoLongerOurs));
        }
        let needs_no_privilege = before.0 == owner
            && rustix::process::getgroups()?.iter().any(|own| own.as_raw() == group);
        Ok(Some(match ended {
            Ok(WaitStatus::Signaled(_, Signal::SIGSYS, _)) => Refusal::Filtered,
            Ok(WaitStatus::Exited(_, 0)) => Refusal::Ignored,
            Ok(WaitStatus::Exited(_, errno)) => match Errno::from_raw(errno) {
                Errno::EPERM if needs_no_privilege => Refusal::Filtered,
                Errno::EPERM if geteuid().is_root() => Refusal::RootRefused,
                Errno::EPERM => Refusal::NotRoot,
                Errno::EINVAL => Refusal::Unmapped,
                other => Refusal::Other(other),
            },
            other => Refusal::Other(other.err().unwrap_or(Errno::EINTR)),
        }))
    }

    /// A seccomp filter may kill whoever calls chown, so a child does. It exits with the error.
    #[allow(unsafe_code)]
    fn chown_in_child(&self, owner: u32, group: u32) -> io::Result<nix::Result<WaitStatus>> {
        // SAFETY: the child only makes system calls, and never returns from here.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(waitpid(child, None));
        }
        #[cfg(target_os = "linux")]
        let _ = nix::sys::prctl::set_dumpable(false);
        let error = fchown(&self.0, Some(owner), Some(group)).err();
        // SAFETY: it ends the process.
        unsafe { libc::_exit(error.and_then(|error| error.raw_os_error()).unwrap_or(0)) }
    }
}
