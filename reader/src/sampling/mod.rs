//! Where the time goes: looking at every slot many times a second, and adding up what is seen.
//!
//! `schedule` says when to look, `scan` looks, `sampler` adds up, and `profile` is the result.

mod profile;
mod sampler;
mod scan;
mod schedule;

pub use profile::{Profile, ProfileRow, Tally};
pub use sampler::{Sampler, SamplerOptions};
