//! An exporter: all that can fail is done first, and then it serves until a stop.

use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::runtime::{self, Runtime};
use tokio_rustls::TlsAcceptor;

use super::routes::Routes;
use super::target::Target;
use super::{connections, credentials, tls};
use crate::stop::Stop;
use crate::{source, text};

#[derive(clap::Args)]
pub struct Security {
    #[command(flatten)]
    tls: tls::Args,
    #[command(flatten)]
    credentials: credentials::Args,
}

pub struct Exporter {
    /// Where the page is.
    pub url: String,
    targets: Arc<[Target]>,
    routes: Arc<Routes>,
    tls: Option<TlsAcceptor>,
    listener: TcpListener,
    runtime: Runtime,
}

impl Exporter {
    pub fn bind(names: &[String], listen: &str, sample: bool, security: &Security) -> Result<Self> {
        let (tls, credentials) = (security.tls.load()?, security.credentials.load()?);
        let mut targets = Vec::new();
        for (at, name) in names.iter().enumerate() {
            ensure!(!names[..at].contains(name), "segment {name:?} is given twice");
            source::refuse_snapshot_file(name)?;
            targets.push(Target::new(name, sample)?);
        }
        let targets: Arc<[Target]> = targets.into();
        let listener = std::net::TcpListener::bind(listen).with_context(|| {
            format!("cannot listen on {listen:?} (choose another address with --listen)")
        })?;
        let address = listener.local_addr()?;
        // The allocator keeps a whole reading's memory for each thread that has made one.
        let runtime =
            runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build()?;
        let listener = runtime.block_on(async { connections::listen(listener) })?;
        if credentials.is_some() && tls.is_none() && !address.ip().is_loopback() {
            text::warn("without --tls-cert, credentials cross the network in the clear");
        }
        let url = format!("{}://{address}/metrics", if tls.is_some() { "https" } else { "http" });
        let routes = Routes::new(Arc::clone(&targets), credentials).into();
        Ok(Self { url, targets, routes, tls, listener, runtime })
    }

    pub fn warn_of_segments(&self) {
        self.targets.iter().for_each(Target::warn);
    }

    pub fn run(self, stop: &Stop) {
        thread::scope(|scope| {
            for target in self.targets.iter() {
                scope.spawn(|| target.watch_cpu(stop));
                scope.spawn(|| target.watch_waits(stop));
            }
            self.runtime.block_on(connections::serve(self.listener, self.tls, self.routes, stop));
        });
    }
}
