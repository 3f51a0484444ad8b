//! The stored segment of format version 1, brought back to life. The fuzzer uses this file too.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::LazyLock;

use nix::fcntl::{FcntlArg, fcntl};
use tempfile::NamedTempFile;

/// The attach ids of the master and the two workers that were alive.
const ALIVE: [i64; 3] = [1, 4, 5];

pub static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (packed, mut bytes) = (&include_bytes!("version-1.segment.gz")[..], Vec::new());
    flate2::read::GzDecoder::new(packed).read_to_end(&mut bytes).unwrap();
    bytes
});

/// A segment file whose processes live for as long as `locks` is open.
pub struct Revived {
    pub file: NamedTempFile,
    pub locks: File,
}

pub fn revive(bytes: &[u8]) -> Revived {
    let mut file = NamedTempFile::new_in("/dev/shm").unwrap();
    file.write_all(bytes).unwrap();
    let locks = file.reopen().unwrap();
    for l_start in ALIVE {
        let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
        let lock = libc::flock { l_type, l_whence, l_start, l_len: 1, l_pid: 0 };
        fcntl(&locks, FcntlArg::F_OFD_SETLK(&lock)).unwrap();
    }
    Revived { file, locks }
}
