//! Whole operations, which the writer and the reader call.

pub mod admin;
pub mod check;
mod lists;
pub mod notebook;
pub mod registration;
pub mod restore;
