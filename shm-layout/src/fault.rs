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

/// The result of a protocol.
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// How often an optimistic read or a compare-and-swap is tried before it is [`Fault::Busy`].
pub(crate) const TRIES: usize = if cfg!(loom) { 4 } else { 4096 };

/// Runs `attempt` until it gives an answer, at most `tries` times.
pub(crate) fn retry<T>(tries: usize, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    for _ in 0..tries {
        if let Some(answer) = attempt()? {
            return Ok(answer);
        }
    }
    Err(Fault::Busy)
}
