//! `shmstat reset`

use std::io::Write;

use anyhow::{Result, bail};
use glob::Pattern;
use serde_json::json;
use shmstat::Segment;

use crate::admin::{self, Targets};
use crate::source;

/// Set counts back to zero; series stay, and gauges keep their values
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = source::SEGMENT_HELP)]
    name: String,
    /// Only kinds whose name matches
    #[arg(value_name = "GLOB")]
    globs: Vec<Pattern>,
    #[command(flatten)]
    targets: Targets,
    /// Only minimums and maximums
    #[arg(long)]
    extremes: bool,
    /// Instead, restart this process's view in `stats --per-process`; no total falls
    #[arg(long, conflicts_with_all = ["globs", "labels", "overflow", "extremes"])]
    pid: Option<u32>,
    /// Like --pid, by the attach id that `ps --json` gives
    #[arg(long, value_name = "ID")]
    #[arg(conflicts_with_all = ["globs", "labels", "overflow", "extremes", "pid"])]
    attach_id: Option<u64>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        if self.pid.is_some() || self.attach_id.is_some() {
            let (attach_id, pid) = self.process()?;
            admin::attach(&self.name)?.restart_view(attach_id)?;
            let facts = json!({ "pid": pid, "attach_id": attach_id });
            admin::report(
                out,
                self.json,
                &facts,
                &format!("Restarted the view of process {pid}."),
            )?;
        } else if self.extremes {
            let reset = self.targets.change(&self.name, &self.globs, Segment::reset_extremes)?;
            let sentence = format!("Reset the minimums and maximums of {}.", reset.amount());
            admin::report(out, self.json, &reset, &sentence)?;
        } else {
            let reset = self.targets.change(&self.name, &self.globs, Segment::reset)?;
            admin::report(out, self.json, &reset, &format!("Reset {}.", reset.amount()))?;
        }
        Ok(())
    }

    /// The attach id and pid of the one live process that is meant.
    fn process(&self) -> Result<(u64, u32)> {
        let name = &self.name;
        let reader = source::segment(name)?;
        let ids = self.pid.map_or(Ok(Vec::new()), |pid| reader.attach_ids(pid))?;
        let mut processes = Vec::new();
        for id in ids.into_iter().chain(self.attach_id) {
            let found = reader.process(id, &source::without_kinds())?;
            processes.extend(found.map(|found| (id, found.process.pid)));
        }
        match processes[..] {
            [process] => Ok(process),
            [] => bail!("segment {name:?} has no such live process; see `shmstat ps`"),
            ref several => {
                let ids = Vec::from_iter(several.iter().map(|(id, _)| id));
                bail!("several pid namespaces have that pid; use --attach-id with one of {ids:?}")
            }
        }
    }
}
