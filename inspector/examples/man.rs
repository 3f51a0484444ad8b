//! Writes a man page for the command and for each subcommand, into the folder that is named.

use anyhow::{Context, Result};

fn main() -> Result<()> {
    let folder = std::env::args_os().nth(1).context("name a folder")?;
    std::fs::create_dir_all(&folder)?;
    Ok(clap_mangen::generate_to(shmstat_cli::command(), folder)?)
}
