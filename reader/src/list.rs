//! The segments on this machine.

use std::io;

use shmstat_layout::sys::{Access, Location, OpenError, SEGMENT_DIRECTORY, SegmentFile};

/// The names of the segments under `/dev/shm`, or `/tmp` on macOS and FreeBSD, sorted. It includes those that are damaged or too
/// new, but not files that this user may not read, since nothing tells what those are.
pub fn list() -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    if shmstat_layout::sys::IS_INERT {
        return Ok(names);
    }
    for entry in std::fs::read_dir(SEGMENT_DIRECTORY)? {
        let name = entry?.file_name();
        let opened =
            Location::new(&name).and_then(|location| SegmentFile::open(&location, Access::Read));
        // An empty file may be any program's.
        if let Ok(_)
        | Err(OpenError::Truncated(1..) | OpenError::TooNew(_) | OpenError::DamagedHeader) =
            opened
        {
            names.push(name.to_string_lossy().into_owned());
        }
    }
    names.sort();
    Ok(names)
}
