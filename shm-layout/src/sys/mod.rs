//! Every system call that shmstat makes, and the one cast that turns a mapping into words.
#![allow(unsafe_code)]

mod clock;
mod file;
mod liveness;
mod location;
mod mapping;
mod process;
mod signals;

pub use clock::*;
pub use file::{Access, Descriptor, NewFile, SegmentFile};
pub use liveness::LivenessLock;
pub use location::{Location, OpenError, SEGMENT_DIRECTORY};
pub use mapping::{Mapping, WipedOnFork};
pub use process::*;
pub use signals::without_signals;
