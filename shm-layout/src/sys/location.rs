//! Where a segment is, and what can go wrong on the way to it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::memory::header::{KNOWN_FORMAT, Refusal};

/// Where segments that are given by name live.
pub const SEGMENT_DIRECTORY: &str = if cfg!(target_os = "linux") { "/dev/shm" } else { "/tmp" };

/// A segment's name or path as the user gave it, and the absolute path that it means.
#[derive(Clone, Debug)]
pub struct Location {
    given: String,
    path: PathBuf,
}

impl Location {
    /// Anything with a slash is a path; anything else is a name.
    pub fn new(name_or_path: &OsStr) -> Result<Self, OpenError> {
        let bytes = name_or_path.as_encoded_bytes();
        let path = match bytes {
            b"" | b"." | b".." => return Err(OpenError::BadName),
            _ if bytes.contains(&b'/') => std::path::absolute(name_or_path)?,
            _ => Path::new(SEGMENT_DIRECTORY).join(name_or_path),
        };
        Ok(Self { given: name_or_path.to_string_lossy().into_owned(), path })
    }

    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What to call the segment at `location` in messages.
    pub fn name(location: Option<&Self>) -> String {
        location.map_or_else(|| "(unnamed)".into(), Self::to_string)
    }

    /// The directory that it is in.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.given)
    }
}

/// Why a segment could not be opened or created. Each message gives the cause and the next step.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// There is no such file.
    #[error("no such segment (see `shmstat ls`)")]
    NotFound,
    /// There is one already.
    #[error("it exists already; open it, or remove it with `shmstat rm`")]
    Exists,
    /// The name is empty, `.` or `..`.
    #[error("that is not a name; give one such as \"shop\", or a path with a slash")]
    BadName,
    /// The file or its directory does not let this user in.
    #[error(
        "permission denied; run as the server's user, or have the server set the segment's group and mode"
    )]
    PermissionDenied,
    /// The file is something else.
    #[error("it is not a shmstat segment; check the name (see `shmstat ls`)")]
    Foreign,
    /// The name is a symbolic link, which anybody might have put there.
    #[error("it is a symbolic link, and those are not followed; give the segment's own path")]
    Symlink,
    /// Another user owns the file, in a directory where anybody can create one.
    #[error(
        "it belongs to user {0}, who may have planted it; remove it, or name that user as the owner"
    )]
    Untrusted(u32),
    /// The file is shorter than its header says.
    #[error("it is truncated to {0} bytes; remove it with `shmstat rm` and restart the server")]
    Truncated(u64),
    /// It was created by a later release.
    #[error("it has format version {0}, and this program knows {KNOWN_FORMAT}; upgrade shmstat")]
    TooNew(u64),
    /// Its header is not as it was written.
    #[error("its header is damaged; remove it with `shmstat rm` and restart the server")]
    DamagedHeader,
    /// The filesystem or `RLIMIT_FSIZE` has no room for an empty segment.
    #[error("there is no room for it; free some space, or raise the file size limit")]
    NoRoom,
    /// Anything else that the system reported.
    #[error("{0}")]
    Io(io::Error),
}

impl From<Refusal> for OpenError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Foreign => Self::Foreign,
            Refusal::TooNew(version) => Self::TooNew(version),
            Refusal::Damaged => Self::DamagedHeader,
        }
    }
}
