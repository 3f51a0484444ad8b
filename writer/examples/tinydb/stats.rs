//! The server's own kinds.

use shmstat::{Counter, Kind, Labels, Maximum};

/// File I/O, by the role of the process that did it.
#[derive(Kind)]
#[kind(role_label)]
pub struct Io {
    /// Files read.
    pub reads: Counter,
    /// Files written.
    pub writes: Counter,
    /// Bytes read and written.
    #[field(unit = "bytes")]
    pub moved: Counter,
}

#[derive(Labels)]
pub struct Query {
    /// A hash of the statement without its values. The text is stored once, beside the series.
    pub id: u64,
}

/// Statements run. When there are too many, the least used make way.
#[derive(Kind)]
#[kind(labels = Query, series_limit = 500, evict_by = calls)]
pub struct Statements {
    /// Times run.
    pub calls: Counter,
    /// Time spent in all.
    #[field(unit = "seconds")]
    pub time: Counter<f64>,
    /// The longest run.
    #[field(unit = "seconds")]
    pub slowest: Maximum<f64>,
}
