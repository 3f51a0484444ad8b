//! Where a command reads from: a segment or a snapshot file.

use std::io;

use anyhow::Result;
use shmstat_reader::Snapshot;

/// The help for an argument that [`read`] takes.
pub const HELP: &str = "A segment's name or path, a snapshot file, or - for one on standard input";

/// A snapshot of `source`. `shares` asks a segment for each process's share of each series.
pub fn read(source: &str, _shares: bool) -> Result<Snapshot> {
    if source == "-" {
        return Ok(Snapshot::read_json(io::stdin().lock())?);
    }
    Ok(Snapshot::load(source)?)
}
