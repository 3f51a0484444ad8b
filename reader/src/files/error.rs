//! Why a snapshot file was refused, or could not be written.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::VERSION;

/// A snapshot file could not be saved or loaded. It is as it was.
pub struct FileError {
    saving: bool,
    path: Option<PathBuf>,
    kind: FileErrorKind,
}

/// The cause of a [`FileError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileErrorKind {
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is something else.
    #[error("it is not a shmstat snapshot, which is JSON in UTF-8")]
    Foreign,
    /// The file is empty, or ends too soon.
    #[error("it is empty or cut off")]
    CutOff,
    /// The file has this version of the format, which is newer than this reader.
    #[error("it has format version {0}, and this shmstat reads up to version {VERSION}")]
    TooNew(u64),
    /// The file is not valid, or contradicts itself, in the way described.
    #[error("it is damaged: {0}")]
    Damaged(String),
    /// A checkpoint would have replaced totals that its segment does not carry on.
    #[error("it holds the totals of another segment, which this one was not restored from")]
    OtherSegment,
    /// A checkpoint would have lost the totals of a kind that could not be read.
    #[error("{0}")]
    Incomplete(crate::SkippedKind),
    /// A checkpoint would have lost the own data of the kind with this name.
    #[error(
        "the data of kind {0:?} lacks parts: it kept changing, or some were removed and it must be set again"
    )]
    TornData(String),
    /// A checkpoint would have lost the texts of series and kinds' own data, unasked.
    #[error("the segment's texts are withheld from this user, so a checkpoint would lose them")]
    TextsWithheld,
}

impl FileError {
    /// The cause.
    pub fn kind(&self) -> &FileErrorKind {
        &self.kind
    }

    /// Whether the file, or its directory, does not exist.
    pub fn is_not_found(&self) -> bool {
        matches!(&self.kind, FileErrorKind::Io(error) if error.kind() == io::ErrorKind::NotFound)
    }

    fn next_step(&self) -> &'static str {
        match (&self.kind, self.saving) {
            (FileErrorKind::Io(error), saving) => match error.kind() {
                io::ErrorKind::PermissionDenied if saving => "use a directory that you can write",
                io::ErrorKind::PermissionDenied => "run as its owner, or change its mode",
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "free some space",
                _ => "check the path",
            },
            (FileErrorKind::TooNew(_), _) => "upgrade shmstat",
            (FileErrorKind::Incomplete(_) | FileErrorKind::TornData(_), _) => {
                "until then the last checkpoint stays"
            }
            (FileErrorKind::TextsWithheld, _) => "run as its owner, or save without secrets",
            (_, true) => "move it away, or save under another name",
            (FileErrorKind::Foreign, false) => "use a file written by `shmstat save`",
            (_, false) => "use another copy",
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = if self.saving { "save" } else { "load" };
        match &self.path {
            Some(path) => write!(f, "cannot {action} snapshot file {path:?}")?,
            None => write!(f, "cannot {action} the snapshot")?,
        }
        write!(f, ": {}; {}", self.kind, self.next_step())
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for FileError {}

impl FileErrorKind {
    pub(super) fn saving(self, path: &Path) -> FileError {
        FileError { saving: true, ..self.loading(Some(path)) }
    }

    pub(super) fn loading(self, path: Option<&Path>) -> FileError {
        FileError { saving: false, path: path.map(Path::to_owned), kind: self }
    }
}
