//! Making a segment. It gets its name only once it is whole, so nobody ever opens half of one.

use std::fs::{self, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::linkat;

use super::descriptor::{OpenFile, descriptor_path};
use super::file::{self, SegmentFile};
use super::{backend, growth, key_file, os};
use crate::memory::header::Geometry;
use crate::model::secrecy::{Key, Secrecy};
use crate::sys::common::Access;
use crate::sys::location::{Location, OpenError, SEGMENT_DIRECTORY};

const TEMPORARY_PREFIX: &str = ".shmstat-new-";
/// How often another creator may get in the way before we give up.
const RACES: usize = 1000;

/// A segment that is being made.
pub struct NewFile {
    segment: SegmentFile,
    temporary: Option<TemporaryName>,
    key: Option<NewKey>,
}

impl NewFile {
    /// An empty segment in `location`'s directory, or with no location in anonymous memory.
    pub fn new(location: Option<&Location>, geometry: Geometry) -> Result<Self, OpenError> {
        let mut sparse_size = 0;
        let (file, temporary) = match location {
            Some(location) => create_in(location.directory())?,
            None => {
                let file = match backend::is_forced_portable()? {
                    true => create_in(Path::new(SEGMENT_DIRECTORY))?.0,
                    false => os::anonymous_file()?,
                };
                // A child that closes the descriptor could never make it longer.
                sparse_size = growth::file_size_limit()?.min(geometry.max_words() as u64 * 8);
                file.set_len(sparse_size)?;
                (file, None)
            }
        };
        let mut segment =
            SegmentFile::new(OpenFile::new(file)?, location.cloned(), geometry, true)?;
        segment.sparse_size = sparse_size;
        segment.extend(0, segment.geometry().words_with(0))?;
        segment.geometry().write(segment.writable_header());
        let key = match (location, &segment.geometry().secrecy) {
            (Some(location), Secrecy::Keyed(key)) => Some(NewKey::new(location, &segment, key)?),
            _ => None,
        };
        Ok(Self { segment, temporary, key })
    }

    /// The segment, for filling before anybody can see it.
    pub fn segment(&self) -> &SegmentFile {
        &self.segment
    }

    /// Sets who may open it, and puts its key file in place. An unnamed segment is open to whoever inherits it.
    pub fn set_permissions(
        &self,
        owner: Option<u32>,
        group: Option<u32>,
        mode: u32,
    ) -> Result<(), OpenError> {
        if self.segment.location().is_none() {
            return Ok(());
        }
        self.key.iter().try_for_each(|key| key.publish(owner))?;
        set_permissions(&*self.segment.descriptor()?, owner, group, mode)
    }

    /// Gives it its name, unless that is taken. An empty file holds nothing, and is replaced.
    pub fn link(&self) -> Result<(), OpenError> {
        let Some(location) = self.segment.location() else {
            return Ok(());
        };
        let source = match &self.temporary {
            Some(temporary) => temporary.path.clone(),
            None => descriptor_path(&*self.segment.descriptor()?),
        };
        for _ in 0..RACES {
            match linkat(AT_FDCWD, &source, AT_FDCWD, location.path(), AtFlags::AT_SYMLINK_FOLLOW) {
                Err(Errno::EEXIST) => remove_if_empty(location.path())?,
                linked => {
                    return linked
                        .map_err(|errno| in_directory(location.directory(), errno.into()));
                }
            }
        }
        Err(OpenError::Io(io::Error::other(
            "an empty file is in the way, and another process has locked it; remove it",
        )))
    }

    /// The finished segment.
    pub fn into_segment(mut self) -> SegmentFile {
        self.key.iter_mut().for_each(|key| key.is_needed = true);
        // On gVisor's overlay, a lock is seen only through the name that its file was opened by.
        let name = self.temporary.as_ref().and(self.segment.location());
        let reopened = name.and_then(|name| SegmentFile::open(name, Access::WriteAnyOwner).ok());
        let is_same = |file: &SegmentFile| {
            file.kept.inode == self.segment.kept.inode && !file.geometry().secrecy.is_locked()
        };
        reopened.filter(is_same).unwrap_or(self.segment)
    }
}

/// The [key file](key_file) of a segment that is being made. It is removed again unless that gets its name.
struct NewKey {
    file: OpenFile,
    temporary: Option<TemporaryName>,
    location: Location,
    path: PathBuf,
    is_needed: bool,
}

impl NewKey {
    fn new(location: &Location, segment: &SegmentFile, key: &Key) -> Result<Self, OpenError> {
        SegmentFile::sweep_keys(location);
        let (file, temporary) = create_in(location.directory())?;
        let file = OpenFile::new(file)?;
        // Where there are no such locks, nobody can take the file for abandoned either.
        let _ = file.try_lock();
        file.write_all_at(&key_file::content(location, key, segment.inode_number()), 0)?;
        let path = key_file::path(location, segment.geometry().id);
        Ok(Self { file, temporary, location: location.clone(), path, is_needed: false })
    }

    fn publish(&self, owner: Option<u32>) -> Result<(), OpenError> {
        let source = self
            .temporary
            .as_ref()
            .map_or_else(|| descriptor_path(&self.file), |name| name.path.clone());
        linkat(AT_FDCWD, &source, AT_FDCWD, &self.path, AtFlags::AT_SYMLINK_FOLLOW)
            .map_err(|errno| in_directory(self.location.directory(), errno.into()))?;
        set_permissions(&self.file, owner, None, 0o600)
    }
}

impl Drop for NewKey {
    fn drop(&mut self) {
        if !self.is_needed {
            let _ = fs::remove_file(&self.path);
        }
        // A child that another thread has forked meanwhile shares the lock.
        let _ = self.file.unlock();
    }
}

fn set_permissions(
    file: &File,
    owner: Option<u32>,
    group: Option<u32>,
    mode: u32,
) -> Result<(), OpenError> {
    // First, since only its owner may do this.
    file.set_permissions(Permissions::from_mode(mode))?;
    // Under systemd's `SystemCallFilter=~@privileged`, even a call that changes nothing is fatal.
    let now = file.metadata()?;
    let (owner, group) = (owner.filter(|&id| id != now.uid()), group.filter(|&id| id != now.gid()));
    let (what, rule) = match (owner, group) {
        (None, None) => return Ok(()),
        (Some(owner), _) => {
            (format!("user {owner}"), "only root, with CAP_CHOWN, can give a file away")
        }
        (None, Some(group)) => (format!("group {group}"), "this user must be in that group"),
    };
    fchown(file, owner, group).map_err(|error| {
        let cause = match error.raw_os_error() {
            Some(libc::EPERM) => rule.into(),
            Some(libc::EINVAL) => "this user namespace has no such id".into(),
            _ => error.to_string(),
        };
        OpenError::Io(io::Error::new(error.kind(), format!("cannot give it to {what}: {cause}")))
    })
}

fn create_in(directory: &Path) -> Result<(File, Option<TemporaryName>), OpenError> {
    if !backend::is_forced_portable()?
        && let Ok(file) = os::nameless_file(private(), directory)
        // Such a file can be linked only through `/proc`.
        && descriptor_path(&file).exists()
    {
        return Ok((file, None));
    }
    let (file, name) =
        TemporaryName::create(directory).map_err(|error| in_directory(directory, error))?;
    Ok((file, Some(name)))
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(0o600);
    options
}

/// The name of a new file where there is no `O_TMPFILE`. Its creator holds a `flock` on the file, so
/// the next creator can tell a file that a killed one has left, and remove it.
///
/// On macOS and FreeBSD a `flock` would refuse every process its byte of the new segment. There, a file
/// that is old has been left.
struct TemporaryName {
    path: PathBuf,
    locked: OpenFile,
}

impl TemporaryName {
    fn create(directory: &Path) -> io::Result<(File, Self)> {
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
                && let Ok(file) = OpenFile::at(&entry.path(), false, 0)
                && if os::IS_LINUX { file.try_lock().is_ok() } else { is_old(&file) }
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        for _ in 0..RACES {
            let path = directory.join(format!("{TEMPORARY_PREFIX}{:x}", backend::random()? as u64));
            let file = private().create_new(true).open(&path)?;
            let this = Self { path, locked: OpenFile::new(file.try_clone()?)? };
            // Another creator may have taken it for abandoned already.
            if !(os::IS_LINUX && matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
                && this.locked.is_at(&this.path)
            {
                return Ok((file, this));
            }
        }
        Err(io::Error::other("something keeps removing new files there"))
    }
}

fn is_old(file: &File) -> bool {
    let age = file.metadata().and_then(|it| it.modified()).ok().and_then(|at| at.elapsed().ok());
    age > Some(Duration::from_secs(3600))
}

impl Drop for TemporaryName {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        let _ = self.locked.unlock();
    }
}

/// Fails with [`OpenError::Exists`] if `path` is anything but an empty file. After success it may
/// still be there, if another process is just removing it.
fn remove_if_empty(path: &Path) -> Result<(), OpenError> {
    let is_empty = |found: fs::Metadata| found.is_file() && found.len() == 0;
    if path.symlink_metadata().is_ok_and(|found| !is_empty(found)) {
        return Err(OpenError::Exists);
    }
    let file = match OpenFile::at(path, false, 0) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    // By now it may be a segment, which must not be locked: see `TemporaryName`.
    if !is_empty(file.metadata()?) {
        return Err(OpenError::Exists);
    }
    // Without the lock, the slower of two processes could remove the quicker one's new segment.
    match file.try_lock() {
        Ok(()) if is_empty(file.metadata()?) && file.is_at(path) => file::remove(path)?,
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(1)),
        Err(TryLockError::Error(error)) => return Err(error.into()),
    }
    Ok(())
}

fn in_directory(directory: &Path, error: io::Error) -> OpenError {
    let advice = match error.raw_os_error() {
        Some(libc::ENOSPC | libc::EDQUOT) => return error.into(),
        Some(libc::ENOENT) => "; create that directory first",
        Some(libc::EACCES | libc::EROFS) => {
            "; give a path in a directory that this user may write to"
        }
        Some(libc::EPERM | libc::EOPNOTSUPP) => {
            "; its file system must allow hard links, as a tmpfs such as /dev/shm does"
        }
        _ => "",
    };
    let message = format!("cannot create a file in {directory:?}: {error}{advice}");
    OpenError::Io(io::Error::new(error.kind(), message))
}
