//! `shmstat ls`

use std::io::Write;

use anyhow::Context;
use serde_json::{Value as Json, json};
use shmstat_layout::sys::SEGMENT_DIRECTORY;
use shmstat_reader::{Error, Reader, Snapshot};

use crate::table::{Column, Table};
use crate::{json, source, text, units};

/// List the named segments that you may read
#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        let names = shmstat_reader::list().context(format!("cannot list {SEGMENT_DIRECTORY}"))?;
        let read = |name| Reader::open(name)?.snapshot_with(&source::without_kinds());
        let segments = names.iter().map(|name| (name.as_str(), read(name)));
        if self.json {
            return Ok(json::write(out, &segments.map(to_json).collect::<Json>())?);
        }
        let mut table = Table::new([
            Column::left("NAME"),
            Column::right("PROCESSES"),
            Column::right("SIZE"),
            Column::right("AGE"),
            Column::left("NOTE").optional(),
        ]);
        for (name, snapshot) in segments {
            match snapshot {
                Ok(snapshot) => table.row(cells(&snapshot)),
                Err(error) => table.row([name, "", "", "", &error.to_string()]),
            }
        }
        if table.is_empty() {
            text::warn(format_args!(
                "there are no segments under {SEGMENT_DIRECTORY} that this user may read"
            ));
            return Ok(());
        }
        Ok(table.write(out)?)
    }
}

fn cells(snapshot: &Snapshot) -> [String; 5] {
    let segment = &snapshot.segment;
    let short = snapshot.shortages.iter().any(|(_, count)| count > 0);
    [
        segment.name.clone(),
        segment.processes.to_string(),
        units::bytes(segment.size as f64),
        units::duration(snapshot.age(segment.created_at)),
        if short { "has shortages; see `shmstat info`" } else { "" }.into(),
    ]
}

fn to_json((name, snapshot): (&str, Result<Snapshot, Error>)) -> Json {
    match snapshot {
        Ok(snapshot) => json!(snapshot.segment),
        Err(error) => json!({ "name": name, "error": error.to_string() }),
    }
}
