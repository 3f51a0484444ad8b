//! Recordings: the SQLite files that `shmstat record` writes. `docs/recordings.md` describes them.
//!
//! `frames` and `values` are what a row holds, and `file` has the tables. `store` writes, and `upkeep`
//! coarsens and forgets. `load` and `totals` read, through the [`Recording`] of `read`.

mod file;
mod frames;
mod load;
mod read;
mod store;
#[cfg(test)]
mod tests;
mod totals;
mod upkeep;
mod values;

pub use file::is_database;
pub use load::{Load, Past};
pub use read::Recording;
pub use store::{Look, Store};
