//! Where the time goes: looking at every slot many times a second, and adding up what is seen.
//!
//! `schedule` says when to look, `scan` looks, `sampler` adds up, and `profile` is the result.
//! `stored` and `history` read what an always-on sampler has left in the segment.

mod history;
mod profile;
mod sampler;
mod scan;
mod schedule;
mod stored;

pub use history::{BusySlot, Moment};
pub use profile::{Profile, ProfileRow, Tally};
pub use sampler::{Sampler, SamplerOptions};

/// What the writer's sampler uses. It may change in any release.
#[doc(hidden)]
pub mod __sampling {
    pub use super::schedule::Schedule;
    pub use super::stored::{definitions, labels};
}
