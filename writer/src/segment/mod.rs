//! Opening, creating and administering a segment.

pub mod admin;
pub mod default;
pub mod exits;
pub mod handle;
pub mod options;
mod restore;
mod switches;
