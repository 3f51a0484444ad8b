//! `shmstat run`
//!
//! `child` starts the server, passes signals on and reaps. `bootstrap` has Python instrument itself.
//! `helpers` are the threads that sample, export and write the `recording`.

mod bootstrap;
mod child;
mod helpers;
mod inbox;
mod recording;

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;

use anyhow::{Context, Result};
use clap::ArgGroup;
use shmstat_layout::sys::Location;

use super::serve::exporter::{Exporter, Security};
use crate::{admin, source, text};
use bootstrap::Bootstrap;
use child::Signals;
use helpers::Helpers;

/// Run a server, instrument it if it is in Python, and keep sampling and recording it
#[derive(clap::Args)]
#[command(after_help = "Example: shmstat run --segment shop -- gunicorn shop.wsgi")]
#[command(group = ArgGroup::new("exporting").multiple(true).requires("listen")
    .args(["tls_cert", "tls_key", "bearer_token_file", "basic_auth_file"]))]
pub struct Args {
    #[arg(long, value_name = "NAME", env = "SHMSTAT_SEGMENT", help = source::SEGMENT_HELP)]
    segment: String,
    #[command(flatten)]
    recording: recording::Args,
    /// Also export to Prometheus on this address, as `serve` does
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    #[command(flatten)]
    security: Security,
    /// The server's program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    /// Returns the server's exit status.
    pub fn run(self) -> Result<u8> {
        // Before any thread starts, so that none of them takes a signal.
        let signals = Signals::catch().context("cannot catch signals")?;
        let name = self.absolute_name()?;
        let names = std::slice::from_ref(&name);
        let bind = |listen| Exporter::bind(names, listen, false, &self.security);
        let exporter = self.listen.as_deref().map(bind).transpose()?;
        let recorder = self.recording.open(&name)?;
        if let Some(exporter) = &exporter {
            text::warn(format_args!("serving {}", exporter.url));
        }

        let mut environment = BTreeMap::from_iter(env::vars_os());
        environment.insert("SHMSTAT_SEGMENT".into(), name.clone().into());
        let bootstrap = Bootstrap::write();
        match &bootstrap {
            Ok(bootstrap) => bootstrap.add_to(&mut environment),
            Err(error) => text::warn(format_args!("Python will not be instrumented: {error:#}")),
        }
        let child = match child::spawn(&child::with_sockets(&self.command), &environment) {
            Ok(child) => child,
            Err(error) => {
                text::warn(format_args!("cannot run {:?}: {}", self.command[0], error.desc()));
                return Ok(child::status_of_failure(error));
            }
        };
        let helpers = Helpers::start(&name, recorder, exporter);
        let status = signals.supervise(child, |pid, status| {
            // The sampler says what is wrong with the segment.
            if let Ok(segment) = admin::attach(&name) {
                segment.record_exit(pid, status);
            }
        });
        helpers.finish();
        status.context("cannot wait for the server")
    }

    /// The server may change its directory.
    fn absolute_name(&self) -> Result<String> {
        let name = &self.segment;
        source::refuse_snapshot_file(name)?;
        let location =
            Location::new(name.as_ref()).with_context(|| format!("--segment {name:?}"))?;
        let absolute = if name.contains('/') { location.path().to_str() } else { Some(&**name) };
        Ok(absolute.with_context(|| format!("{:?} is not UTF-8", location.path()))?.into())
    }
}
