//! `shmstat limit`

use std::io::Write;

use glob::Pattern;

use crate::{admin, source, units};

/// Change how many series a kind may have, while the server runs
///
/// Series beyond a lowered limit stay. `shmstat info` shows the limits.
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = source::SEGMENT_HELP)]
    name: String,
    /// The kinds whose name matches
    glob: Pattern,
    /// The new limit
    series: u32,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        let kinds = admin::kinds_matching(&source::segment(&self.name)?, &[self.glob])?;
        let segment = admin::attach(&self.name)?;
        let mut changed = 0;
        for kind in kinds {
            changed += usize::from(segment.set_series_limit(&kind, self.series)?);
        }
        let kinds = units::count(changed, "kind", "kinds");
        Ok(writeln!(out, "Set the series limit of {kinds} to {}.", self.series)?)
    }
}
