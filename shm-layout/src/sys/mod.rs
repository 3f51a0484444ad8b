//! Every system call that shmstat makes, its one use of vector instructions, and the one cast that
//! turns a mapping into words. All of this crate's `unsafe` is here.
//!
//! `posix` is for 64-bit Linux, macOS and FreeBSD. Anywhere else, `inert` has the same names and makes no
//! system call.
#![allow(unsafe_code)]

mod buckets;
mod common;
mod location;

#[cfg(not(all(
    any(target_os = "linux", target_os = "macos", target_os = "freebsd"),
    target_pointer_width = "64",
    target_endian = "little"
)))]
mod inert;
#[cfg(all(
    any(target_os = "linux", target_os = "macos", target_os = "freebsd"),
    target_pointer_width = "64",
    target_endian = "little"
))]
mod posix;

pub use buckets::bucket_of;
pub use common::*;
#[cfg(not(all(
    any(target_os = "linux", target_os = "macos", target_os = "freebsd"),
    target_pointer_width = "64",
    target_endian = "little"
)))]
pub use inert::*;
pub use location::{Location, OpenError, SEGMENT_DIRECTORY};
#[cfg(all(
    any(target_os = "linux", target_os = "macos", target_os = "freebsd"),
    target_pointer_width = "64",
    target_endian = "little"
))]
pub use posix::*;
