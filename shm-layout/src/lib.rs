//! The shmstat segment format, and both sides of each protocol on it. Internal: its interface
//! changes without notice, so use `shmstat` or `shmstat-reader`.
//!
//! Shared memory is a slice of [`Word`](memory::word::Word). Every memory ordering on it is in this
//! crate, and everything outside [`sys`] is safe code, so loom runs this very source over a boxed slice.
//!
//! Each folder is a layer, and imports only from those above it in this table. `scripts/lint` reads the
//! table, and fails on an import that points back.
//!
//! | Layer | Job |
//! |---|---|
//! | [`model`] | What a kind is, as plain values |
//! | [`memory`] | Words, the header, and small protocols on them |
//! | `space` | The heap's blocks and tables |
//! | [`sets`] | The lock-free set |
//! | [`state`] | Who is attached, and what each is doing |
//! | [`counts`] | Kinds, entries and totals |
//! | [`reclaim`] | Taking space back |
//! | [`ops`] | Registering, administering, restoring and checking |
//! | [`sys`] | The operating system |
#![deny(unsafe_code)]
#![warn(missing_docs)]

pub mod counts;
pub mod memory;
pub mod model;
pub mod ops;
pub mod reclaim;
pub mod sets;
mod space;
pub mod state;
#[cfg(not(loom))]
pub mod sys;
