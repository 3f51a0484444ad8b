//! `shmstat metrics`

use std::io::Write;

use shmstat_reader::prometheus::{Format, Page};

use crate::source::{self, Source};

/// Print the kinds, and shmstat's own metrics, as Prometheus text
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::HELP)]
    source: String,
    /// Print OpenMetrics
    #[arg(long)]
    openmetrics: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        let format = if self.openmetrics { Format::OpenMetrics } else { Format::Text };
        let page = match Source::open(&self.source)? {
            Source::Segment(reader) => Page::read(&reader)?,
            file => Page::of(&file.snapshot(&source::without_kinds())?),
        };
        Ok(out.write_all(page.encode(format).as_bytes())?)
    }
}
