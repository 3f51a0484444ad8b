//! Segments as files that processes map and lock.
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
//!
//! macOS and FreeBSD always use the fallbacks. What differs between the three systems is in `os`.

mod backend;
mod clock;
mod create;
mod descriptor;
mod file;
mod fork;
mod growth;
mod key_file;
mod mapping;
mod os;
mod pids;
mod presence;
mod probe;
mod signals;
mod stderr;
mod usage;

pub use backend::random;
pub use clock::*;
pub use create::NewFile;
pub use descriptor::Descriptor;
pub use file::SegmentFile;
pub use fork::{ProcessId, ProcessLocal, ThreadMemory, at_exit};
pub use os::{is_main_thread, thread_id};
pub use pids::PidNamespace;
pub use presence::Presence;
pub use probe::Probe;
pub use signals::without_signals;
pub use stderr::warn;
pub use usage::{OomKills, resident_bytes};

/// Whether this is a platform on which shmstat records nothing.
pub const IS_INERT: bool = false;
