//! The C interface. `include/shmstat.h` is generated from it, so the comments are written for C.
//!
//! A pointer that may be null is an `Option`, and a handle is a `Box`. What is left for `unsafe` is
//! strings and arrays, which are valid as the header says.
//!
//! | Module | Job |
//! |---|---|
//! | `status` | Statuses and their messages; stopping a panic |
//! | `arguments` | Strings and arrays |
//! | `segment` | Opening a segment, and its page |
//! | `definition` | Describing a kind |
//! | `counts` | Kinds, series and updates |
//! | `state` | Roles, states, activities, waits and tasks |
#![allow(non_camel_case_types, reason = "the names are C's")]
#![allow(clippy::missing_safety_doc, reason = "the header's opening has the rules")]

mod arguments;
mod counts;
mod definition;
mod segment;
mod state;
mod status;
