//! `shmstat check`

use std::io::Write;

use serde_json::{Value as Json, json};
use shmstat_reader::{SnapshotOptions, Space};

use crate::source::{self, Source};
use crate::table::{Column, Table};
use crate::{json, units};

/// Verify a segment's structure and account for its space, or verify a snapshot file
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::ANY_HELP)]
    source: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        let space = match Source::open(&self.source)? {
            Source::Segment(reader) => {
                let space = reader.check()?;
                source::warn_of_skipped(&reader.snapshot()?);
                Some(parts(space))
            }
            Source::File(text) => text.snapshot(&SnapshotOptions::new()).map(|_| None)?,
            Source::Recording(recording) => recording.check().map(|()| None)?,
        };
        if self.json {
            let space =
                space.map(|parts| Json::from_iter(parts.map(|(name, size, _)| (name, size))));
            return Ok(json::write(out, &json!({ "ok": true, "space": space }))?);
        }
        writeln!(out, "No damage found.")?;
        if let Some(parts) = space {
            let columns = [Column::left("SPACE"), Column::right("SIZE"), Column::left("USE")];
            let mut table = Table::new(columns);
            let shown = parts.into_iter().filter(|&(name, size, _)| name != "unknown" || size > 0);
            for (name, size, meaning) in shown {
                table.row([name, &units::bytes(size as f64), meaning]);
            }
            writeln!(out)?;
            table.write(out)?;
        }
        Ok(())
    }
}

fn parts(space: Space) -> [(&'static str, u64, &'static str); 7] {
    [
        ("fixed", space.fixed, "the header and the fixed tables"),
        ("shared", space.shared, "slots, kinds, series and the exited values"),
        ("live", space.live, "the entries of live processes"),
        ("dead", space.dead, "those of departed processes, until the next fold"),
        ("garbage", space.garbage, "no longer reachable, until a fold collects it"),
        ("unknown", space.unknown, "a later release's, and left alone"),
        ("free", space.free, "ready for use"),
    ]
}
