//! The words of a segment, its header, and the small protocols that everything else is built from.

pub mod access;
pub mod header;
pub mod identity;
#[cfg(kill_points)]
pub mod kill_points;
pub mod lease;
pub(crate) mod optimistic;
pub(crate) mod pace;
pub mod shortage;
#[cfg(loom)]
pub mod simulated;
pub mod switch;
pub(crate) mod two_copy;
pub mod word;
