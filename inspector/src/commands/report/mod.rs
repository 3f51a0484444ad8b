//! `shmstat report`
//!
//! `summary` adds up a period, and `page` lays it out. `findings`, `timelines`, `tables`, `deaths` and
//! `comparison` are its sections, which draw with `chart` and write with `words`.

mod chart;
mod comparison;
mod deaths;
mod findings;
mod page;
mod summary;
mod tables;
#[cfg(test)]
mod tests;
mod timelines;
mod words;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::save::is_segment;
use crate::evidence::Evidence;
use crate::window::Window;
use crate::{recording, source};

/// Write one HTML page for a post-mortem: load, routes, statements, latency, memory and deaths
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::ANY_HELP)]
    source: String,
    /// The file to write, or - for standard output. It is private to you
    #[arg(short, long, value_name = "FILE.html")]
    output: PathBuf,
    #[command(flatten)]
    window: Window,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let page = || page::render(&Evidence::open(&self.source, self.window)?);
        if self.output == Path::new("-") {
            return Ok(out.write_all(page()?.as_bytes())?);
        }
        let cannot_write = || format!("cannot write report {:?}", self.output);
        let (path, mut file) = prepare(&self.output).with_context(cannot_write)?;
        file.write_all(page()?.as_bytes()).with_context(cannot_write)?;
        file.persist(path).map(drop).map_err(|failed| failed.error).with_context(cannot_write)
    }
}

/// Where `output` leads, and a new file beside that. So the report has mode 0600 even if it replaces one.
fn prepare(output: &Path) -> Result<(PathBuf, NamedTempFile)> {
    let path = output.canonicalize().or_else(|_| std::path::absolute(output))?;
    ensure!(!path.exists() || path.is_file(), "that is not a plain file; - is standard output");
    // A recording's newest seconds are in the log beside it.
    let name = path.to_string_lossy();
    let database = name.strip_suffix("-wal").or(name.strip_suffix("-shm")).unwrap_or(&name);
    for (is_one, what) in [
        (is_segment(&path), "a segment"),
        (recording::is_database(&path) || recording::is_database(database.as_ref()), "a recording"),
        (source::holds_json(&path), "a JSON file"),
    ] {
        ensure!(!is_one, "that is {what}; choose another name");
    }
    let file = NamedTempFile::new_in(path.parent().context("it has no directory")?)?;
    Ok((path, file))
}
