//! `shmstat serve`
//!
//! `connections` accepts clients, with `tls` if that is asked for, and keeps them within limits.
//! `routes` answers those that have the `credentials` with a page of every `target`. Threads of each
//! target add up CPU time and `waits` between scrapes; the waits reach the request threads through
//! `published`.

mod connections;
mod credentials;
mod published;
mod routes;
mod target;
mod tls;
mod waits;

use std::io::Write;
use std::net::TcpListener;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};

use crate::stop::Stop;
use crate::{source, text};
use routes::Routes;
use target::Target;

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
    tls: tls::Args,
    #[command(flatten)]
    credentials: credentials::Args,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let stop = Stop::on_signals()?;
        let (tls, credentials) = (self.tls.load()?, self.credentials.load()?);
        let mut targets = Vec::new();
        for (at, name) in self.segments.iter().enumerate() {
            ensure!(!self.segments[..at].contains(name), "segment {name:?} is given twice");
            source::refuse_snapshot_file(name)?;
            targets.push(Target::new(name, self.sample)?);
        }
        let targets: Arc<[Target]> = targets.into();
        let listener = TcpListener::bind(&self.listen).with_context(|| {
            format!("cannot listen on {:?} (choose another address with --listen)", self.listen)
        })?;
        let address = listener.local_addr()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { connections::listen(listener) })?;
        if credentials.is_some() && tls.is_none() && !address.ip().is_loopback() {
            text::warn(format_args!(
                "without --tls-cert, credentials cross the network in the clear"
            ));
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        writeln!(out, "Serving {scheme}://{address}/metrics")?;
        out.flush()?;

        thread::scope(|scope| {
            for target in targets.iter() {
                scope.spawn(|| target.watch_cpu(&stop));
                scope.spawn(|| target.watch_waits(&stop));
            }
            let routes = Routes::new(Arc::clone(&targets), credentials);
            runtime.block_on(connections::serve(listener, tls, routes.into(), &stop));
        });
        Ok(())
    }
}
