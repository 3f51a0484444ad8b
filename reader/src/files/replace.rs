//! Replaces a file atomically and durably.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::Path;

/// Refuses a directory, device or pipe: renaming over `/dev/null` would replace it.
pub(super) fn regular_file(path: &Path) -> io::Result<Metadata> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(metadata)
}

pub(super) fn replace(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let (path, old) = match regular_file(path) {
        Ok(old) => (fs::canonicalize(path)?, Some(old)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => (std::path::absolute(path)?, None),
        Err(error) => return Err(error),
    };
    let parent = path.parent().unwrap_or(&path);
    // Windows cannot open a directory as a file.
    let directory = cfg!(unix).then(|| File::open(parent)).transpose()?;
    let new = tempfile::Builder::new()
        .prefix(".shmstat-")
        .suffix(".tmp")
        .tempfile_in(parent)
        .map_err(|error| io::Error::from(error.kind()))?; // Its message names the temporary file.
    if let Some((_old, _directory)) = old.zip(directory.as_ref()) {
        #[cfg(unix)]
        super::access::keep(&_old, new.as_file(), &_directory.metadata()?)?;
    }
    write(new.as_file())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    directory.iter().try_for_each(File::sync_all)
}
