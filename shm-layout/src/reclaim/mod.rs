//! Taking space back: from processes that have gone, from garbage, and from little-used series.

pub(crate) mod collect;
pub(crate) mod evict;
mod fold;
mod transfer;
pub mod upkeep;
