//! Whole operations, which the writer and the reader call.

pub mod admin;
pub mod check;
pub mod exports;
mod lists;
pub mod notebook;
pub mod registration;
pub mod restore;
