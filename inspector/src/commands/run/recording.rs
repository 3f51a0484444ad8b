//! Which file the recording goes to.

use std::env;
use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::commands::record::{Limits, Recorder};
use crate::text;

#[derive(clap::Args)]
#[group(id = "recording")]
pub struct Args {
    /// Record to this file [default: ~/.local/state/shmstat/NAME.db]
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Keep no recording
    #[arg(long, conflicts_with_all = ["record", "max_size"])]
    no_record: bool,
    #[command(flatten)]
    limits: Limits,
}

impl Args {
    /// Fails only for a file that was asked for.
    pub fn open(&self, name: &str) -> Result<Option<Recorder>> {
        let open = |file: PathBuf| {
            let recorder = Recorder::open(name, &file, self.limits.max_size)?;
            text::warn(format_args!("recording to {}", file.display()));
            Ok(recorder)
        };
        let warn = |error: &anyhow::Error| {
            text::warn(format_args!("{error:#}; nothing is recorded (give --record FILE)"));
        };
        match &self.record {
            Some(file) => open(file.clone()).map(Some),
            None if self.no_record => Ok(None),
            None => Ok(default_file(name).and_then(open).inspect_err(warn).ok()),
        }
    }
}

/// Creates its folder.
fn default_file(name: &str) -> Result<PathBuf> {
    let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = state.or_else(|| Some(env::home_dir()?.join(".local/state")));
    let folder = state.context("this user has no home directory")?.join("shmstat");
    let created = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
    created.with_context(|| format!("cannot create {folder:?}"))?;
    // The whole path, since many segments' last part is the same.
    Ok(folder.join(format!("{}.db", name.trim_start_matches('/').replace('/', "-"))))
}
