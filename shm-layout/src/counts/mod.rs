//! What has happened: kinds, the entries that threads write, and the totals that readers add up.

mod adding;
pub(crate) mod copies;
pub(crate) mod directory;
pub mod entry;
pub(crate) mod entry_block;
pub mod exemplar;
pub(crate) mod exited;
mod filter;
pub mod kind;
pub mod notes;
pub mod pages;
pub(crate) mod pin;
pub(crate) mod schema;
pub mod totals;
