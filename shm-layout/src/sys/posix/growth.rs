//! Making the file longer, so that touching its new pages cannot be a SIGBUS.
//!
//! Any number of processes may do so at once. So neither way of doing it can shorten the file or
//! overwrite a byte, as `ftruncate` and a plain `write` could.
#![allow(clippy::unnecessary_cast, reason = "these integers differ between systems")]

use std::fs::File;
use std::io::{self, Read};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::statvfs::fstatvfs;

use super::file::SegmentFile;
use super::os;

/// A signal makes tmpfs start over, so go in steps that a profiler's timer lets finish.
const STEP: u64 = 64 << 10;

impl SegmentFile {
    /// Backs the words `from..to` with memory.
    pub fn extend(&self, from: usize, to: usize) -> io::Result<()> {
        let (start, end) = (from as u64 * 8, to as u64 * 8);
        // Past this limit the kernel sends SIGXFSZ, which would kill the server.
        if end > file_size_limit()? {
            return Err(Errno::EFBIG.into());
        }
        match self.descriptor() {
            Ok(file) => {
                let appended = self.forced_portable
                    && end > self.sparse_size
                    && self.append_zeros(end).is_ok();
                match if appended { Ok(()) } else { allocate(&file, start, end) } {
                    // Nothing else fills a hole safely, so all that is left is to see that there is room.
                    Err(Errno::EOPNOTSUPP | Errno::ENOSYS) if end <= self.sparse_size => {
                        (to <= self.ceiling()).then_some(()).ok_or(Errno::ENOSPC)?
                    }
                    Err(Errno::EOPNOTSUPP | Errno::ENOSYS) => self.append_zeros(end)?,
                    allocated => allocated?,
                }
            }
            // An unnamed file is as long as it can get, and `populate` allocates its pages.
            Err(_) if self.location().is_none() && end <= self.sparse_size => {}
            Err(error) => return Err(error),
        }
        // When a `fallocate` on tmpfs fails, it frees every untouched page in its range, even those
        // that another process has allocated and published. So touch them.
        let mut at = from;
        while at < to {
            let words = self.words_from(at)?;
            let words = words.get(..to - at).unwrap_or(words);
            self.mapping.populate(words)?;
            at += words.len().max(1);
        }
        Ok(())
    }

    /// Growers that race may each add a step, which only makes the file a little too long.
    fn append_zeros(&self, end: u64) -> io::Result<()> {
        // A write that a racing grower pushes past this limit would get us SIGXFSZ, so stay well clear.
        if end > file_size_limit()? / 2 {
            return Err(Errno::EFBIG.into());
        }
        // Not the kept descriptor: FUSE would append what it writes back from the mapping, too.
        let file = self.reopen(libc::O_APPEND)?;
        while let missing @ 1.. = end.saturating_sub(file.metadata()?.len()) {
            io::copy(&mut io::repeat(0).take(missing.min(STEP)), &mut &*file)?;
        }
        Ok(())
    }

    /// How many words the segment could grow to now, as far as the file system and this process's
    /// limits say. It leaves the server half of its address space.
    pub fn ceiling(&self) -> usize {
        let published = self.geometry().published_words(self.header()) as u64 * 8;
        // One with no size limit, such as ramfs, reports no blocks at all.
        let space = self.descriptor().ok().and_then(|file| fstatvfs(&*file).ok());
        let space = space.filter(|space| space.blocks() > 0).map(|space| {
            (space.blocks_available() as u64)
                .saturating_mul(space.fragment_size())
                .saturating_add(published)
        });
        let address_space = getrlimit(os::ADDRESS_SPACE).ok().map(|(limit, _)| limit as u64 / 2);
        let limits = [space, address_space, file_size_limit().ok()];
        (limits.into_iter().flatten().min().unwrap_or(u64::MAX) / 8) as usize
    }
}

pub(super) fn file_size_limit() -> io::Result<u64> {
    Ok(getrlimit(Resource::RLIMIT_FSIZE)?.0 as u64)
}

fn allocate(file: &File, start: u64, end: u64) -> nix::Result<()> {
    (start..end).step_by(STEP as usize).try_for_each(|offset| {
        let len = STEP.min(end - offset) as i64;
        let mut tries = (0..1000).map(|_| os::allocate(file, offset as i64, len));
        tries.find(|tried| *tried != Err(Errno::EINTR)).unwrap_or(Err(Errno::EINTR))
    })
}
