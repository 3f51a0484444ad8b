//! Replaces a file atomically and durably.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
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
    let directory = File::open(parent)?;
    let new = tempfile::Builder::new()
        .prefix(".shmstat-")
        .suffix(".tmp")
        .tempfile_in(parent)
        .map_err(|error| io::Error::from(error.kind()))?; // Its message names the temporary file.
    if let Some(old) = old {
        keep_access(&old, new.as_file(), &directory.metadata()?)?;
    }
    write(new.as_file())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    directory.sync_all()
}

/// Gives `new` the owner, group and mode of `old`, or else leaves it private.
fn keep_access(old: &Metadata, new: &File, directory: &Metadata) -> io::Result<()> {
    // In a directory such as /tmp, anyone could have planted a file to be given our secrets.
    let trusted = old.uid() == new.metadata()?.uid() || old.uid() == directory.uid();
    if trusted && fchown(new, Some(old.uid()), Some(old.gid())).is_ok() {
        new.set_permissions(Permissions::from_mode(old.mode() & 0o666))?;
    }
    Ok(())
}
