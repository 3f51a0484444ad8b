//! `shmstat switch`

use std::io::Write;

use anyhow::Result;
use glob::Pattern;

use crate::table::{Column, Table};
use crate::{admin, json, source};

/// Switch the recording of activities, waits or kinds off or on, while the server runs
///
/// What has been counted stays. With only a segment's name, this shows how each switch stands.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").multiple(true).requires("position"))]
pub struct Args {
    #[arg(help = source::SEGMENT_HELP)]
    name: String,
    /// Which way
    #[arg(requires = "what")]
    position: Option<Position>,
    /// The kinds whose name matches; their gauges go on changing
    #[arg(value_name = "GLOB", group = "what")]
    kinds: Vec<Pattern>,
    /// The text of activities
    #[arg(long, group = "what")]
    activities: bool,
    /// Waits
    #[arg(long, group = "what")]
    waits: bool,
    /// Print what is off, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Position {
    On,
    Off,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let reader = source::segment(&self.name)?;
        let kinds = admin::kinds_matching(&reader, &self.kinds)?;
        if let Some(on) = self.position.map(|position| position == Position::On) {
            let segment = admin::attach(&self.name)?;
            if !self.kinds.is_empty() {
                kinds.iter().try_for_each(|kind| segment.switch_kind(kind, on))?;
            }
            if self.activities {
                segment.switch_activities(on);
            }
            if self.waits {
                segment.switch_waits(on);
            }
        }
        let off = reader.snapshot_with(&source::without_kinds())?.segment.switched_off;
        if self.json {
            return Ok(json::write(out, &serde_json::json!({ "switched_off": off }))?);
        }
        let mut table = Table::new([Column::left("SWITCH"), Column::left("IS")]);
        let mut row = |is_named: bool, title: &str, is_off: bool| {
            if is_named || self.position.is_none() {
                table.row([title, if is_off { "off" } else { "on" }]);
            }
        };
        row(self.activities, "activities", off.activities);
        row(self.waits, "waits", off.waits);
        for kind in &kinds {
            row(
                !self.kinds.is_empty(),
                &format!("kind {kind}"),
                off.kinds.binary_search(kind).is_ok(),
            );
        }
        Ok(table.write(out)?)
    }
}

/// Such as `waits, kind http`; empty if everything is on.
pub fn summary(off: &shmstat_reader::SwitchedOff) -> String {
    let parts = [(off.activities, "activities"), (off.waits, "waits")];
    let parts = parts.into_iter().filter(|part| part.0).map(|part| part.1.to_owned());
    Vec::from_iter(parts.chain(off.kinds.iter().map(|kind| format!("kind {kind}")))).join(", ")
}
