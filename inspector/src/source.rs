//! Where a command reads from: a segment, a snapshot file or a recording.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use shmstat_reader::{Error, OpenError, Reader, Snapshot, SnapshotOptions, SnapshotText, Texts};

use crate::recording::{self, Recording};
use crate::window::{Period, Window};
use crate::{text, units};

/// The help for an argument that [`Source::open`] takes.
pub const HELP: &str = "A segment's name or path, a snapshot file, or - for one on standard input";
/// The same, for a command that also reads recordings.
pub const ANY_HELP: &str =
    "A segment's name or path, a recording, a snapshot file, or - for one on standard input";
/// The help for an argument that must be a segment.
pub const SEGMENT_HELP: &str = "A segment's name, or its path with a slash";

pub enum Source {
    Segment(Reader),
    File(SnapshotText),
    Recording(Box<Recording>),
}

impl Source {
    /// A name without a slash is a segment's, and failing that a file's.
    pub fn open(source: &str) -> Result<Self> {
        let load = || Ok(Self::File(SnapshotText::load(source.as_ref())?));
        if source == "-" {
            return Ok(Self::File(SnapshotText::read(io::stdin().lock())?));
        } else if is_snapshot_file(source) {
            return load();
        } else if is_recording(source) {
            return Ok(Self::Recording(Recording::open(source)?.into()));
        }
        let named_json = Path::new(source).extension().is_some_and(|end| end == "json");
        match Reader::open(source) {
            Err(Error::Open { cause, .. }) if named_json && !is_of_a_segment(&cause) => load(),
            opened => Ok(Self::Segment(opened?)),
        }
    }

    /// The same, for a command that has `--from` and `--to`.
    pub fn open_for(source: &str, window: Window) -> Result<Self> {
        let opened = Self::open(source)?;
        ensure!(
            !window.is_given() || matches!(opened, Self::Recording(_)),
            "--from and --to are for a recording, and {source:?} is none; see `shmstat record`"
        );
        Ok(opened)
    }

    /// Its snapshot, unless it is a recording. That of a file has every kind, whatever the `options`.
    pub fn snapshot(self, options: &SnapshotOptions) -> Result<Snapshot> {
        self.read(options).inspect(warn_of_skipped)
    }

    /// The same without a warning.
    pub fn read(&self, options: &SnapshotOptions) -> Result<Snapshot> {
        Ok(match self {
            Self::Segment(reader) => reader.snapshot_with(options)?,
            Self::File(text) => text.snapshot(options)?,
            Self::Recording(_) => {
                bail!("that is a recording, and this needs a segment or a snapshot file")
            }
        })
    }
}

fn means_a_file(name: &str) -> bool {
    name.contains('/')
        || matches!(Reader::open(name), Err(Error::Open { cause: OpenError::NotFound, .. }))
}

fn is_snapshot_file(name: &str) -> bool {
    holds_json(Path::new(name)) && means_a_file(name)
}

pub fn is_recording(name: &str) -> bool {
    recording::is_database(Path::new(name)) && means_a_file(name)
}

/// For a command that only a segment will do for, even one that does not exist yet.
pub fn refuse_snapshot_file(name: &str) -> Result<()> {
    for (is_one, what) in
        [(is_snapshot_file(name), "snapshot file"), (is_recording(name), "recording")]
    {
        ensure!(!is_one, "{name:?} is a {what}, and this needs a segment; see `shmstat ls`");
    }
    Ok(())
}

/// Opens what must be a segment.
pub fn segment(name: &str) -> Result<Reader> {
    refuse_snapshot_file(name)?;
    Ok(Reader::open(name)?)
}

/// A snapshot of `source`. That of a file has every kind, whatever the `options`.
pub fn read(source: &str, options: &SnapshotOptions) -> Result<Snapshot> {
    Source::open(source)?.snapshot(options)
}

/// For a command that shows texts: says why they are blank, if they are.
pub fn warn_of_texts(texts: Texts) {
    let which = "activities, attribute values and series texts";
    match texts {
        Texts::Shown => {}
        Texts::Withheld => text::warn(format_args!(
            "{which} are withheld: only the segment's owner and root may read them"
        )),
        _ => text::warn(format_args!("{which} are withheld: the file was saved without secrets")),
    }
}

/// Says how much is missing of the period that is shown and, on a terminal, which that is.
pub fn tell_period(recording: &Recording, period: Period) -> Result<()> {
    // The last second may be under way.
    match period.length().saturating_sub(recording.covered(period)?) {
        missing if missing.as_secs() > 1 => {
            text::warn(format_args!("{period}, with gaps of {} in all", units::duration(missing)));
        }
        _ if io::stderr().is_terminal() => text::warn(period),
        _ => {}
    }
    Ok(())
}

pub fn warn_of_skipped(snapshot: &Snapshot) {
    snapshot.skipped.iter().for_each(text::warn);
}

pub fn without_kinds() -> SnapshotOptions<'static> {
    SnapshotOptions::new().kinds(&|_| false)
}

/// Whether a file that could not be opened for this cause is a segment nonetheless.
pub fn is_of_a_segment(cause: &OpenError) -> bool {
    use OpenError::{DamagedHeader, TooNew, Truncated};
    matches!(cause, Truncated(1..) | TooNew(_) | DamagedHeader)
}

/// A pipe is taken on trust, since looking would consume it.
pub fn holds_json(path: &Path) -> bool {
    let starts_with_brace = || {
        let mut start = Vec::new();
        File::open(path)?.take(256).read_to_end(&mut start)?;
        let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
        io::Result::Ok(start.trim_ascii_start().starts_with(b"{"))
    };
    fs::metadata(path).is_ok_and(|found| {
        found.file_type().is_fifo() || found.is_file() && starts_with_brace().unwrap_or(false)
    })
}
