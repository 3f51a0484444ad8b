//! Why a process has gone.

/// Why a process has gone. It comes from the process itself, its parent or the kernel, and is never guessed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ExitCause {
    /// It ended itself, with whatever status.
    Exit,
    /// An uncaught exception or a panic ended it.
    Exception,
    /// Its server ended it for taking too long.
    Timeout,
    /// A signal killed it.
    Signal,
    /// The kernel killed it for lack of memory.
    Oom,
    /// Nobody has said.
    #[default]
    Unknown,
}

impl ExitCause {
    /// A segment stores a cause by its position here.
    #[doc(hidden)]
    pub const ALL: [Self; 6] =
        [Self::Exit, Self::Exception, Self::Timeout, Self::Signal, Self::Oom, Self::Unknown];

    /// `exit`, `exception`, `timeout`, `signal`, `oom` or `unknown`.
    pub fn name(self) -> &'static str {
        ["exit", "exception", "timeout", "signal", "oom", "unknown"][self as usize]
    }

    pub(crate) fn from_code(code: u64) -> Self {
        Self::ALL.get(code as usize).copied().unwrap_or_default()
    }
}
