//! `shmstat save`

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::json;
use shmstat_reader::{
    Error, FileError, FileErrorKind, OpenError, Reader, Snapshot, SnapshotOptions,
};

use crate::stop::Stop;
use crate::{json, source, text, units};

/// Write a snapshot to a file, atomically and durably
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::HELP)]
    source: String,
    /// The file to write, or - for standard output. A new one is private to you
    file: PathBuf,
    /// Keep each live process's share too
    #[arg(long)]
    per_process: bool,
    /// Leave out activities, attribute values, series texts, exemplars and kinds' own data
    #[arg(long)]
    without_secrets: bool,
    /// Replace FILE only if it is from this segment, or this segment was restored from it; leave out transient kinds
    #[arg(long)]
    checkpoint: bool,
    /// Go on saving checkpoints at this interval, and a last one on Ctrl-C or SIGTERM
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    every: Option<Duration>,
    /// Print a line of JSON for each snapshot that is written to FILE
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let options = SnapshotOptions::new().shares(self.per_process);
        let file = &self.file;
        if file == Path::new("-") {
            ensure!(!self.checkpoint && self.every.is_none(), "a checkpoint needs a file, not -");
            return Ok(self.read(&options)?.write_json(out)?);
        }
        if is_segment(file) {
            bail!("cannot save snapshot file {file:?}: that is a segment; choose another name");
        }
        if crate::recording::is_database(file) {
            bail!(
                "cannot save snapshot file {file:?}: that is a recording or another database; choose another name"
            );
        }
        // The arguments are swapped, or other commands would read the segment instead of the file.
        if Reader::open(file).is_ok() {
            bail!(
                "cannot save snapshot file {file:?}: that is a segment's name; give NAME, then FILE"
            );
        }
        if let Some(interval) = self.every {
            source::refuse_snapshot_file(&self.source)?;
            return self.keep_saving(out, interval, &options);
        }
        let snapshot = self.read(&options)?;
        match self.checkpoint {
            true => snapshot.save_checkpoint(file)?,
            false => snapshot.save(file)?,
        }
        Ok(self.report(out, &snapshot)?)
    }

    fn read(&self, options: &SnapshotOptions) -> Result<Snapshot> {
        let snapshot = source::read(&self.source, options)?;
        // A checkpoint is refused instead.
        if !self.without_secrets && !self.checkpoint {
            source::warn_of_texts(snapshot.segment.texts);
        }
        Ok(self.strip(snapshot))
    }

    fn strip(&self, snapshot: Snapshot) -> Snapshot {
        if self.without_secrets { snapshot.without_secrets() } else { snapshot }
    }

    fn report(&self, out: &mut dyn Write, saved: &Snapshot) -> io::Result<()> {
        if !self.json {
            return Ok(());
        }
        let is_checkpoint = self.checkpoint || self.every.is_some();
        let kinds = saved.kinds.iter().filter(|kind| !(is_checkpoint && kind.definition.transient));
        let facts = json!({
            "file": self.file.to_string_lossy(),
            "taken_at": json::time(saved.taken_at),
            "kinds": Vec::from_iter(kinds.map(|kind| &kind.definition.name)),
        });
        json::write(out, &facts)?;
        out.flush()
    }

    /// Rides out what may pass, and ends on what will not, so that a supervisor notices.
    fn keep_saving(
        &self,
        out: &mut dyn Write,
        interval: Duration,
        options: &SnapshotOptions,
    ) -> Result<()> {
        let stop = Stop::on_signals()?;
        let (mut reader, mut has_saved, mut trouble) = (None, false, None);
        loop {
            let (started, last) = (Instant::now(), stop.requested());
            match self.checkpoint(&mut reader, options) {
                Ok(snapshot) => {
                    // Nobody need be listening: the checkpoints are what matters.
                    let _ = self.report(out, &snapshot);
                    has_saved = true;
                    if trouble.take().is_some() {
                        text::warn(format_args!("saved {:?}", self.file));
                    }
                }
                Err(error) if last && is_missing_segment(&error) => {}
                Err(error) if last || !may_pass(&error, has_saved) => return Err(error),
                Err(error) => {
                    let message =
                        format!("{error}; trying again every {}", units::duration(interval));
                    if trouble.replace(message.clone()) != Some(message.clone()) {
                        text::warn(message);
                    }
                }
            }
            if last {
                return Ok(());
            }
            stop.sleep_until(started + interval);
        }
    }

    /// Follows the name to a new segment. Until there is one, it saves the old while that is in use.
    fn checkpoint(&self, kept: &mut Option<Reader>, options: &SnapshotOptions) -> Result<Snapshot> {
        let snapshot = match (Reader::open(&self.source), &kept) {
            (Ok(reader), _) => kept.insert(reader).snapshot_with(options)?,
            (Err(error), None) => return Err(error.into()),
            (Err(error), Some(old)) => {
                let snapshot = old.snapshot_with(options)?;
                if snapshot.segment.processes == 0 {
                    *kept = None;
                    return Err(error.into());
                }
                snapshot
            }
        };
        let snapshot = self.strip(snapshot);
        snapshot.save_checkpoint(&self.file)?;
        Ok(snapshot)
    }
}

fn is_missing_segment(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Open { cause: OpenError::NotFound, .. }))
}

/// A disk that fills may be cleared, but a file that could never be written is a mistake.
fn may_pass(error: &anyhow::Error, has_saved: bool) -> bool {
    match error.downcast_ref().map(FileError::kind) {
        Some(kind) => {
            has_saved && matches!(kind, FileErrorKind::Io(_) | FileErrorKind::TornData(_))
        }
        None => {
            is_missing_segment(error) || matches!(error.downcast_ref(), Some(Error::Busy { .. }))
        }
    }
}

pub fn is_segment(file: &Path) -> bool {
    match file.canonicalize().map(Reader::open) {
        Ok(Err(Error::Open { cause, .. })) => source::is_of_a_segment(&cause),
        opened => opened.is_ok(),
    }
}
