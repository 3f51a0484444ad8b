//! Every system call that shmstat makes, its one use of vector instructions, and the one cast that
//! turns a mapping into words. All of this crate's `unsafe` is here.
//!
//! Linux has the best mechanism for each job, but overlayfs, FUSE, ramfs, gVisor and qemu each lack
//! some, or accept a call and then do nothing. So each mechanism is checked before it is trusted,
//! and has a portable fallback. Together the fallbacks are the *portable back end*.
//!
//! | Job | Linux | Portable | Module |
//! |---|---|---|---|
//! | Creating a file whole | `O_TMPFILE` | A temporary name | `create` |
//! | Growing it | `fallocate` | Appending zeros | `growth` |
//! | Noticing a fork | `MADV_WIPEONFORK` | A `pthread_atfork` handler | `fork` |
//! | Showing that a process lives | A lock held by a mapping | A classic lock, and its pid | `presence`, `probe` |
#![allow(unsafe_code)]

mod backend;
mod buckets;
mod clock;
mod create;
mod descriptor;
mod file;
mod fork;
mod growth;
mod key_file;
mod location;
mod mapping;
mod pids;
mod presence;
mod probe;
mod signals;
mod stderr;
mod usage;

pub use backend::random;
pub use buckets::bucket_of;
pub use clock::*;
pub use create::NewFile;
pub use descriptor::Descriptor;
pub use file::{Access, SegmentFile};
pub use fork::{
    ExitHandler, ProcessId, ProcessLocal, ThreadMemory, at_exit, lock, unique, unique_before,
};
pub use location::{Location, OpenError, SEGMENT_DIRECTORY};
pub use pids::{PidNamespace, thread_id};
pub use presence::Presence;
pub use probe::Probe;
pub use signals::without_signals;
pub use stderr::warn;
pub use usage::{OomKills, resident_bytes};
