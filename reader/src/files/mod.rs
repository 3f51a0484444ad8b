//! Snapshot files: the JSON format that `docs/snapshot-files.md` describes.
//!
//! `kind`, `field`, `values` and `text` spell out the format, `checksum` notices damage that
//! leaves valid JSON, and `replace` puts a file in place.

#[cfg(unix)]
mod access;
mod checksum;
mod error;
mod field;
mod kind;
mod replace;
#[cfg(test)]
mod tests;
pub(crate) mod text;
mod values;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{
    Departure, ExitCause, Exits, KindSnapshot, SegmentInfo, Shortages, SkippedKind, SlotSnapshot,
    Snapshot, SnapshotOptions, Texts, data,
};
pub use error::{FileError, FileErrorKind};
use kind::{AsRead, KindRecord};

const FORMAT: &str = "shmstat-snapshot";
/// Raised only by a change that an older reader would misread: it ignores keys it does not know.
/// The newest version, which has exponential histograms. A file without any is of version 1, so that
/// every release can read it.
const VERSION: u64 = 2;

#[derive(Serialize, Deserialize)]
struct Document<'a, S> {
    format: Cow<'a, str>,
    version: u64,
    #[serde(with = "text::time")]
    taken_at: SystemTime,
    segment: Cow<'a, SegmentInfo>,
    slots: Cow<'a, [SlotSnapshot]>,
    departures: Cow<'a, [Departure]>,
    exits: Exits,
    shortages: Shortages,
    kinds: Vec<KindRecord<S>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    skipped: Cow<'a, [SkippedKind]>,
}

/// What every version of the format has.
#[derive(Deserialize)]
struct Preamble {
    format: Option<serde_json::Value>,
    version: Option<serde_json::Value>,
}

/// Which snapshot a file holds.
#[derive(Deserialize)]
struct Origin {
    #[serde(with = "text::time")]
    taken_at: SystemTime,
    segment: SegmentInfo,
}

impl Snapshot {
    /// Writes a snapshot file. After a crash or a power cut, `path` holds either what it held or
    /// the whole of this snapshot; once this has returned, the latter.
    ///
    /// A new file has mode 0600, because activity text can hold secrets. One that is replaced keeps
    /// its mode, owner and group.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        self.save_kinds(path.as_ref(), |_| true)
    }

    fn save_kinds(&self, path: &Path, wanted: fn(&&KindSnapshot) -> bool) -> Result<(), FileError> {
        replace::replace(path, |file| self.write_kinds(file, wanted))
            .map_err(|error| FileErrorKind::Io(error).saving(path))
    }

    /// Like [`save`](Self::save), but replaces only a file whose totals this snapshot carries on:
    /// one saved from the same segment, or the one that the segment was restored from. So a server
    /// that has started empty by mistake cannot destroy the totals that it should have restored.
    /// For the same reason, it refuses a snapshot that has [`skipped`](Self::skipped) a kind, and
    /// one whose texts were withheld, unless it is saved [`without_secrets`](Self::without_secrets).
    ///
    /// Kinds that are [`transient`](crate::Definition::transient) are left out.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<(), FileError> {
        let path = path.as_ref();
        if let Some(skipped) = self.skipped.first() {
            return Err(FileErrorKind::Incomplete(skipped.clone()).saving(path));
        }
        if self.segment.texts == Texts::Withheld {
            return Err(FileErrorKind::TextsWithheld.saving(path));
        }
        if let Some(kind) = self.kind(data::KIND).and_then(|kind| data::torn(&kind.series).pop()) {
            return Err(FileErrorKind::TornData(kind).saving(path));
        }
        match self.carries_on(path) {
            Err(FileErrorKind::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
            checked => checked.map_err(|cause| cause.saving(path))?,
        }
        self.save_kinds(path, |kind| !kind.definition.transient)
    }

    fn carries_on(&self, path: &Path) -> Result<(), FileErrorKind> {
        replace::regular_file(path)?;
        let json = read_json_text(File::open(path)?)?;
        let saved: Origin = decode(&json)?;
        let same_segment = saved.segment.id == self.segment.id;
        if same_segment || self.segment.restored_as_of == Some(saved.taken_at) {
            Ok(())
        } else {
            Err(FileErrorKind::OtherSegment)
        }
    }

    /// Reads a snapshot file, or says what is wrong with it. What it returns is consistent: every
    /// series fits its kind's definition, and no kind or series is there twice.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, FileError> {
        SnapshotText::load(path.as_ref())?.snapshot(&SnapshotOptions::new())
    }

    /// Writes the text of a snapshot file to `writer`, which need not be buffered.
    pub fn write_json(&self, writer: impl Write) -> io::Result<()> {
        self.write_kinds(writer, |_| true)
    }

    fn write_kinds(
        &self,
        writer: impl Write,
        wanted: fn(&&KindSnapshot) -> bool,
    ) -> io::Result<()> {
        let mut fields = self.kinds.iter().filter(wanted).flat_map(|kind| &kind.definition.fields);
        let is_new =
            fields.any(|field| matches!(field.field_type, crate::FieldType::Exponential { .. }));
        let document = Document {
            format: FORMAT.into(),
            version: if is_new { VERSION } else { 1 },
            taken_at: self.taken_at,
            segment: Cow::Borrowed(&self.segment),
            slots: Cow::Borrowed(&self.slots),
            departures: Cow::Borrowed(&self.departures),
            exits: self.exits,
            shortages: self.shortages,
            kinds: self.kinds.iter().filter(wanted).map(KindRecord::new).collect(),
            skipped: Cow::Borrowed(&self.skipped),
        };
        let mut writer = BufWriter::new(writer);
        serde_json::to_writer(&mut writer, &document)?;
        writer.write_all(b"\n")?;
        writer.flush()
    }

    /// Reads the text of a snapshot file from `reader`, and checks it as [`load`](Self::load) does.
    pub fn read_json(reader: impl Read) -> Result<Self, FileError> {
        SnapshotText::read(reader)?.snapshot(&SnapshotOptions::new())
    }
}

/// A snapshot file that has yet to be decoded. Its text is far smaller than its snapshot.
pub struct SnapshotText {
    json: Vec<u8>,
    path: Option<PathBuf>,
}

impl SnapshotText {
    /// That of the file at `path`.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let json = File::open(path).map_err(FileErrorKind::Io).and_then(read_json_text);
        Ok(Self { json: json.map_err(|cause| cause.loading(Some(path)))?, path: Some(path.into()) })
    }

    /// All that `reader` gives.
    pub fn read(reader: impl Read) -> Result<Self, FileError> {
        Ok(Self { json: read_json_text(reader).map_err(|cause| cause.loading(None))?, path: None })
    }

    /// Checks all of it, and gives every kind, with the series that `options` asks for.
    pub fn snapshot(&self, options: &SnapshotOptions) -> Result<Snapshot, FileError> {
        parse(&self.json, options).map_err(|cause| cause.loading(self.path.as_deref()))
    }
}

/// Reads the whole of a snapshot file of a known version, less any byte order mark.
fn read_json_text(reader: impl Read) -> Result<Vec<u8>, FileErrorKind> {
    const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
    let mut reader = BufReader::new(reader);
    if reader.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        reader.consume(BYTE_ORDER_MARK.len());
    }
    // Refuse something else, which may be endless, before reading it all.
    if !matches!(reader.fill_buf()?.trim_ascii_start(), [] | [b'{', ..]) {
        return Err(FileErrorKind::Foreign);
    }
    let mut json = Vec::new();
    reader.read_to_end(&mut json)?;
    let preamble: Preamble = decode(&json)?;
    if preamble.format.is_none_or(|format| format != FORMAT) {
        return Err(FileErrorKind::Foreign);
    }
    match preamble.version.and_then(|version| version.as_u64()) {
        Some(1..=VERSION) => Ok(json),
        Some(version) if version > VERSION => Err(FileErrorKind::TooNew(version)),
        _ => Err(FileErrorKind::Damaged("it has no valid version".into())),
    }
}

fn decode<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, FileErrorKind> {
    serde_json::from_slice(json).map_err(|error| {
        let ends_inside_number = matches!(json.last(), Some(b'.' | b'e' | b'+' | b'-'));
        if error.is_eof() || ends_inside_number {
            FileErrorKind::CutOff
        } else {
            FileErrorKind::Damaged(error.to_string())
        }
    })
}

fn parse(json: &[u8], options: &SnapshotOptions) -> Result<Snapshot, FileErrorKind> {
    let document: Document<AsRead> = decode(json)?;
    let kinds = document.kinds.into_iter().map(|kind| kind.into_kind(options));
    let mut kinds = kinds.collect::<Result<Vec<_>, _>>().map_err(FileErrorKind::Damaged)?;
    kinds.sort_by(|a, b| a.definition.name.cmp(&b.definition.name));
    if let Some(name) = repeated(kinds.iter().map(|kind| &kind.definition.name)) {
        let cause = format!("kind {name:?} is there twice");
        return Err(FileErrorKind::Damaged(cause));
    }
    // A file of the first release has neither causes nor requests.
    let departures = document.departures.into_owned().into_iter().map(|mut departure| {
        if departure.orderly && departure.cause == ExitCause::Unknown {
            departure.cause = ExitCause::Exit;
        }
        if departure.requests.is_empty() && departure.slot.current_activity().is_some() {
            departure.requests.push(departure.slot.clone());
        }
        departure
    });
    Ok(Snapshot {
        taken_at: document.taken_at,
        segment: document.segment.into_owned(),
        slots: document.slots.into_owned(),
        departures: departures.collect(),
        exits: document.exits,
        shortages: document.shortages,
        kinds,
        skipped: document.skipped.into_owned(),
    })
}

/// The first item that equals an earlier one.
fn repeated<T: Copy + Eq + std::hash::Hash>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let mut seen = std::collections::HashSet::new();
    items.find(|&item| !seen.insert(item))
}
