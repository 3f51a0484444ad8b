//! `shmstat rm`

use std::io::Write;

use anyhow::{Result, bail};
use shmstat::Segment;
use shmstat_reader::{Error, OpenError, Reader};

use crate::{source, units};

/// Delete a segment, unless processes still write to it
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = source::SEGMENT_HELP)]
    name: String,
    /// Delete it even so; they go on recording where no new reader can see it
    #[arg(short, long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let name = &self.name;
        source::refuse_snapshot_file(name)?;
        if let Some(cause) = self.objection().filter(|_| !self.force) {
            bail!("cannot delete segment {name:?}: {cause}, or use --force");
        }
        Segment::unlink(name)?;
        if self.json {
            crate::json::write(out, &serde_json::json!({ "removed": name }))?;
        }
        Ok(())
    }

    fn objection(&self) -> Option<String> {
        let reader = Reader::open(&self.name);
        match reader.and_then(|reader| reader.snapshot_with(&source::without_kinds())) {
            Ok(snapshot) if snapshot.segment.processes > 0 => {
                let live = snapshot.segment.processes as usize;
                let live = units::count(live, "live process", "live processes");
                Some(format!("it has {live} (see `shmstat ps`); stop the server"))
            }
            Err(Error::Busy { .. }) => Some("it is being written to; stop the server".into()),
            Err(Error::Open { cause: OpenError::TooNew(_), .. }) => {
                Some("it is too new to tell whether it is in use; upgrade shmstat".into())
            }
            // A damaged segment is good for nothing else, and `unlink` explains the other errors.
            _ => None,
        }
    }
}
