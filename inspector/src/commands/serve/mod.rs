//! `shmstat serve`
//!
//! `exporter` puts the parts together, for `shmstat run` as well.
//! `connections` accepts clients, with `tls` if that is asked for, and keeps them within limits.
//! `routes` answers those that have the `credentials` with a page of every `target`. Threads of each
//! target add up CPU time and `waits` between scrapes; the waits reach the request threads through
//! `published`. `queues` picks the server's own sockets out of the kernel's `listeners`.

mod connections;
mod credentials;
pub mod exporter;
#[cfg(target_os = "linux")]
mod listeners;
mod published;
#[cfg(target_os = "linux")]
mod queues;
mod routes;
mod target;
mod tls;
mod waits;

use std::io::Write;

use anyhow::Result;

use crate::source;
use crate::stop::Stop;
use exporter::{Exporter, Security};

/// Export segments to Prometheus over HTTP, from outside the server
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", required = true, help = source::SEGMENT_HELP)]
    segments: Vec<String>,
    /// The address to serve on; port 0 is any that is free
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9786")]
    listen: String,
    /// Also sample what every slot waits for, 100 times a second
    #[arg(long)]
    sample: bool,
    #[command(flatten)]
    security: Security,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let stop = Stop::on_signals()?;
        let exporter = Exporter::bind(&self.segments, &self.listen, self.sample, &self.security)?;
        exporter.warn_of_segments();
        writeln!(out, "Serving {}", exporter.url)?;
        out.flush()?;
        exporter.run(&stop);
        Ok(())
    }
}
