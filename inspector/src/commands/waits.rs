//! `shmstat waits`

use std::collections::HashMap;
use std::io::Write;

use serde_json::json;

use crate::table::{Column, Table};
use crate::{json, source};

/// List the wait events that the server has declared, with what each means
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = source::SEGMENT_HELP)]
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        let reader = source::segment(&self.name)?;
        let (snapshot, waits) = (reader.snapshot_with(&source::without_kinds())?, reader.waits()?);
        let mut now = HashMap::<&str, u64>::new();
        for wait in snapshot.slots.iter().flat_map(|slot| &slot.waits) {
            *now.entry(wait).or_default() += 1;
        }
        let rows = waits.iter().map(|wait| (wait, now.get(&*wait.name).copied().unwrap_or(0)));
        if self.json {
            let rows =
                rows.map(|(wait, now)| json!({ "wait": wait.name, "now": now, "help": wait.help }));
            return Ok(json::write(out, &json::Lazy(rows))?);
        }
        let mut table =
            Table::new([Column::left("WAIT"), Column::right("NOW"), Column::left("MEANING")]);
        rows.for_each(|(wait, now)| table.row([&wait.name, &now.to_string(), &wait.help]));
        Ok(table.write(out)?)
    }
}
