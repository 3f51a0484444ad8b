//! Why set-up or upkeep failed. Recording never does.

use std::{fmt, io};

use shmstat_layout::model::fault::Fault;
use shmstat_layout::ops::exports::RegisterError;
use shmstat_reader::OpenError;

/// Why set-up or upkeep failed. Each message is one line: the object, the cause, the next step.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The segment could not be opened, created or removed.
    #[error("cannot {action} segment {segment:?}: {cause}")]
    #[non_exhaustive]
    Open {
        /// `open`, `create` or `remove`.
        action: &'static str,
        /// Its name or path.
        segment: String,
        /// Why.
        cause: OpenError,
    },
    /// This process could not reopen or lock the segment's file.
    #[error("cannot attach to segment {segment:?}: {cause}{}", advice(cause))]
    #[non_exhaustive]
    Attach {
        /// Its name or path.
        segment: String,
        /// Why.
        cause: io::Error,
    },
    /// A definition, a name, an option or a snapshot breaks a rule.
    #[error("invalid {what}: {cause}")]
    #[non_exhaustive]
    Invalid {
        /// Which.
        what: String,
        /// The rule.
        cause: String,
    },
    /// Two kinds would export the same name.
    #[error(
        "cannot register kind {kind:?}: kind {other:?} exports {name:?} too; rename one, or remove the other with `shmstat remove`"
    )]
    #[non_exhaustive]
    Collision {
        /// The kind that was refused.
        kind: String,
        /// The kind that has the name.
        other: String,
        /// The exported name.
        name: String,
    },
    /// A limit of the segment is in the way.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    Full {
        /// What was asked.
        action: String,
        /// Which limit.
        cause: String,
    },
    /// Other processes were in the way for as long as it was worth trying.
    #[error("cannot {action}: the segment is busy; try again")]
    #[non_exhaustive]
    Busy {
        /// What was asked.
        action: String,
    },
    /// The segment holds something that no writer would have put there.
    #[error(
        "cannot {action}: the segment is damaged: {cause}; remove it with `shmstat rm` and restart the server"
    )]
    #[non_exhaustive]
    Damaged {
        /// What was asked.
        action: String,
        /// What is wrong.
        cause: String,
    },
    /// The segment, or the kind, needs a later release of shmstat than this one.
    #[error("cannot {action}: a later release of shmstat has changed it; upgrade this program")]
    #[non_exhaustive]
    TooNew {
        /// What was asked.
        action: String,
    },
    /// A thread of shmstat's own could not be started, or did not end well.
    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        /// What was asked.
        action: String,
        /// Why.
        cause: io::Error,
    },
    /// The segment could not be read.
    #[error(transparent)]
    Read(#[from] shmstat_reader::Error),
    /// A snapshot file could not be saved or loaded.
    #[cfg(feature = "files")]
    #[error(transparent)]
    File(#[from] shmstat_reader::FileError),
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "; if the server drops privileges, set the segment's owner or group"
        }
        io::ErrorKind::NotFound => {
            "; this process has closed the file and cannot find it again, so record once before closing descriptors"
        }
        io::ErrorKind::OutOfMemory => "; raise `ulimit -v`",
        _ => "",
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Error {
    pub(crate) fn invalid(what: impl Into<String>, cause: impl Into<String>) -> Self {
        Self::Invalid { what: what.into(), cause: cause.into() }
    }

    pub(crate) fn from_fault(action: impl Into<String>, fault: Fault) -> Self {
        let action = action.into();
        let cause = match fault {
            Fault::Busy => return Self::Busy { action },
            Fault::Damaged(cause) => return Self::Damaged { action, cause: cause.into() },
            Fault::TooNew => return Self::TooNew { action },
            Fault::NoMemory => "the segment cannot grow; raise its size limit, or free some space",
            Fault::NearlyFull => {
                "the last quarter of the segment is kept for existing series; remove some, or raise its size limit"
            }
            Fault::NoAddressSpace | Fault::OlderWriter => {
                return Self::Full { action, cause: fault.to_string() };
            }
            Fault::NoSlot => "every slot is taken; create the segment with more",
            Fault::Full => {
                "the segment has reached its limit on names or kinds; keep ids out of them, and rebuild it"
            }
            Fault::TooLarge => {
                "too many large definitions of it are in use at once; stop the older workers"
            }
        };
        Self::Full { action, cause: cause.into() }
    }

    pub(crate) fn from_registration(kind: &str, error: RegisterError) -> Self {
        match error {
            RegisterError::Fault(fault) => {
                Self::from_fault(format!("register kind {kind:?}"), fault)
            }
            RegisterError::Collision { name, kind: other } => {
                Self::Collision { kind: kind.into(), other, name }
            }
        }
    }
}
