//! Mapped memory.

use std::fs::File;
use std::io;
use std::ptr::NonNull;

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use nix::sys::mman::{MmapAdvise, madvise};

use crate::word::{Word, Words};

/// A segment, mapped up to its size limit. Only the part that the file covers may be touched.
pub struct Mapping {
    map: MmapRaw,
    writable: bool,
}

impl Mapping {
    pub(super) fn new(file: &File, words: usize, writable: bool) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        options.len(words * 8);
        let map = if writable { options.map_raw(file) } else { options.map_raw_read_only(file) };
        let map = map.map_err(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => io::Error::new(
                error.kind(),
                format!(
                    "its size limit takes {} MiB of address space, which this process lacks; raise `ulimit -v`, or create it with a lower limit",
                    words.div_ceil(1 << 17)
                ),
            ),
            _ => error,
        })?;
        Ok(Self { map, writable })
    }

    #[inline]
    fn all(&self) -> &[Word] {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`. A `Word` is
        // an `AtomicU64`, for which any bits are valid and which others may change at any time.
        // Of a read-only mapping only `Words` gets out, whose relaxed loads Rust allows there.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
    }

    /// For loading.
    pub fn words(&self) -> Words<'_> {
        self.all().into()
    }

    /// For storing too; empty if the mapping is read-only.
    #[inline]
    pub fn writable_words(&self) -> &[Word] {
        if self.writable { self.all() } else { &[] }
    }

    /// Touches the words `from..to`, and reports what would have been a SIGBUS.
    ///
    /// When a `fallocate` on tmpfs fails, it frees every untouched page in its range, even those
    /// that another process has allocated and published.
    pub(super) fn populate(&self, from: usize, to: usize) -> io::Result<()> {
        match self.map.advise_range(Advice::PopulateRead, from * 8, (to - from) * 8) {
            // Before Linux 5.14.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            result => result,
        }
    }
}

/// Private memory that is all zeros at first, and again in the child after any sort of fork.
pub struct WipedOnFork(MmapRaw);

impl WipedOnFork {
    /// At least `bytes` bytes. A page costs nothing until it is touched.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let map = Self(MmapMut::map_anon(bytes)?.into());
        // SAFETY: the range is the mapping that we have just made, and nobody else knows of it.
        unsafe { madvise(map.start().cast(), bytes, MmapAdvise::MADV_WIPEONFORK) }?;
        Ok(map)
    }

    /// Its page-aligned start.
    pub fn start(&self) -> NonNull<u8> {
        NonNull::new(self.0.as_mut_ptr()).unwrap_or(NonNull::dangling())
    }
}
