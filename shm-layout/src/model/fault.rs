//! Why a protocol could not finish.

/// Why a protocol could not finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The segment holds something that no writer would have put there.
    #[error("{0}")]
    Damaged(&'static str),
    /// Others changed the same words on every one of a bounded number of tries.
    #[error("other processes kept changing it")]
    Busy,
    /// The segment needed to grow and could not.
    #[error("the segment cannot grow")]
    NoMemory,
    /// What is left of the segment is kept for the series that it has already.
    #[error("the segment is nearly full")]
    NearlyFull,
    /// This process could not map the part of the segment that it needed.
    #[error(
        "this process is out of address space; raise `ulimit -v`, or under mlockall `ulimit -l`"
    )]
    NoAddressSpace,
    /// It takes a later release to understand this.
    #[error("a later release of shmstat has written it")]
    TooNew,
    /// It needs a newer format than a process that is attached knows.
    #[error("a process with an older release of shmstat is attached")]
    OlderWriter,
    /// Every slot is taken.
    #[error("every slot is taken")]
    NoSlot,
    /// A set has as many members as it may.
    #[error("its limit is reached")]
    Full,
    /// The record would be larger than the largest block.
    #[error("it is too large")]
    TooLarge,
}

impl Fault {
    /// Whether it is a lack of room or the like, which may pass. A server goes on after those.
    pub fn is_shortage(self) -> bool {
        matches!(
            self,
            Self::NoMemory
                | Self::NearlyFull
                | Self::NoAddressSpace
                | Self::NoSlot
                | Self::OlderWriter
        )
    }
}

/// The result of a protocol.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// How often an optimistic read or a compare-and-swap is tried before it is [`Fault::Busy`].
pub(crate) const TRIES: usize = if cfg!(loom) { 4 } else { 4096 };

/// What came of one try at something that others can get in the way of.
pub(crate) enum Try<T> {
    Done(T),
    Again,
}

impl<T> Try<T> {
    /// Done if there is an `answer`.
    pub fn done_if(answer: Option<T>) -> Self {
        answer.map_or(Self::Again, Self::Done)
    }
}

/// Runs `attempt` until it is done, at most `tries` times.
pub(crate) fn retry<T>(tries: usize, mut attempt: impl FnMut() -> Result<Try<T>>) -> Result<T> {
    for _ in 0..tries {
        if let Try::Done(answer) = attempt()? {
            return Ok(answer);
        }
    }
    Err(Fault::Busy)
}
