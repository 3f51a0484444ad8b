//! Who is attached, what each is doing, and who has left.

pub mod annex;
pub mod attributes;
pub mod departed;
pub mod departure;
pub(crate) mod fold_log;
pub mod glance;
pub mod history;
pub mod lookup;
pub mod polling;
pub mod progress;
pub mod roster;
pub mod slot;
pub mod slot_table;
mod text;
pub mod upgrade;
pub mod waits;
