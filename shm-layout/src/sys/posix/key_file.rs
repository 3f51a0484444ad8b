//! The file that holds the key of a segment's [sealed texts](crate::model::secrecy).
//!
//! ```text
//! .shmstat-key-ID, beside the segment, with mode 0600:
//! the key (32 bytes) │ the segment's inode number (8) │ the segment's file name
//! ```
//!
//! It is named after the segment's id, so racing creators have one each. It is in place before the
//! segment is, and its creator holds a `flock` on it until then. So a key file that is not locked, and
//! whose segment neither has the name that it gives nor has been renamed, has been left behind.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::descriptor::OpenFile;
use crate::model::secrecy::{KEY_BYTES, Key, Secrecy};
use crate::sys::location::Location;

const PREFIX: &str = ".shmstat-key-";
/// More than a key and the longest name of a file.
const MOST_BYTES: u64 = 1024;

pub(super) fn path(location: &Location, id: u128) -> PathBuf {
    location.directory().join(format!("{PREFIX}{id:032x}"))
}

pub(super) fn content(location: &Location, key: &Key, inode: u64) -> Vec<u8> {
    [&key.0[..], &inode.to_le_bytes(), name_of(location)].concat()
}

fn name_of(location: &Location) -> &[u8] {
    location.path().file_name().unwrap_or_default().as_encoded_bytes()
}

fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    if file.metadata()?.is_file() {
        file.take(MOST_BYTES).read_to_end(&mut content)?;
    }
    Ok(content)
}

/// Gives a locked `secrecy` its key, if this user may have it. A wrong key, which somebody could have
/// planted, is no key.
pub(super) fn unlock(secrecy: &mut Secrecy, location: &Location, id: u128) -> io::Result<()> {
    if !secrecy.is_locked() {
        return Ok(());
    }
    let content = match OpenFile::at(&path(location, id), false, 0) {
        Ok(file) => read(&file)?,
        Err(error) => match error.raw_os_error() {
            Some(libc::ENOENT | libc::EACCES | libc::EPERM | libc::ELOOP | libc::ENXIO) => {
                Vec::new()
            }
            _ => return Err(error),
        },
    };
    let keyed = content.first_chunk().map(|&key| Secrecy::Keyed(Key(key)));
    if let Some(keyed) = keyed.filter(|keyed| keyed.fingerprint() == secrecy.fingerprint()) {
        *secrecy = keyed;
    }
    Ok(())
}

/// Removes the key files that were made for `location`, unless `may_be_there` says of a segment's id
/// that it may have that name now.
pub(super) fn sweep(location: &Location, may_be_there: impl Fn(u128) -> bool) {
    let id_of = |entry: &fs::DirEntry| {
        u128::from_str_radix(entry.file_name().to_str()?.strip_prefix(PREFIX)?, 16).ok()
    };
    for entry in fs::read_dir(location.directory()).into_iter().flatten().flatten() {
        if let Some(id) = id_of(&entry)
            && let Ok(file) = OpenFile::at(&entry.path(), false, 0)
            && let Ok(content) = read(&file)
            && let Some((inode, name)) = content.get(KEY_BYTES..).and_then(<[u8]>::split_first_chunk)
            && name == name_of(location)
            // First, since only then has its creator finished.
            && file.try_lock().is_ok()
            && !may_be_there(id)
            && !is_renamed(location, u64::from_le_bytes(*inode))
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Whether another file of the directory has that inode. It opens none, since closing a file drops the
/// process's locks on it.
fn is_renamed(location: &Location, inode: u64) -> bool {
    fs::read_dir(location.directory()).into_iter().flatten().flatten().any(|entry| {
        let name = entry.file_name();
        name.as_encoded_bytes() != name_of(location)
            && !name.as_encoded_bytes().starts_with(b".shmstat-")
            && entry.metadata().is_ok_and(|file| file.ino() == inode)
    })
}
