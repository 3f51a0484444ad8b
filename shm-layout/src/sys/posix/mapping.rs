//! A segment's memory, mapped in windows as it is needed.
//!
//! Mapping the whole size limit at once would take a gigabyte of address space, which trips
//! `ulimit -v` and servers that recycle workers by their virtual size. A window is a whole number
//! of chunks, so no block lies in two. It stays where it is until the segment is closed.

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use nix::errno::Errno;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::unistd::{SysconfVar, sysconf};

use super::os;
use crate::memory::header::Geometry;
use crate::memory::word::Word;

/// 8 MiB.
const WINDOW_CHUNKS: usize = if cfg!(small_capacities) { 3 } else { 128 };

pub(super) struct Mapping {
    /// Where each window's first page is mapped; null until it is needed.
    windows: Box<[AtomicPtr<c_void>]>,
    geometry: Geometry,
    page_words: usize,
    writable: bool,
    /// Kept apart, since every view starts with it.
    first: NonNull<[Word]>,
}

// SAFETY: it owns its mappings, which hold only atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(file: BorrowedFd, geometry: Geometry, writable: bool) -> io::Result<Self> {
        let windows = geometry.max_chunks().div_ceil(WINDOW_CHUNKS).max(1);
        let mut this = Self {
            windows: (0..windows).map(|_| AtomicPtr::default()).collect(),
            geometry,
            page_words: sysconf(SysconfVar::PAGE_SIZE)?.ok_or(Errno::EINVAL)? as usize / 8,
            writable,
            first: NonNull::from(&[] as &[Word]),
        };
        this.first = this.window(0, || Some(file)).map_err(explain)?.into();
        Ok(this)
    }

    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    /// The fixed regions and the first chunks. Only the part that the file covers may be touched.
    #[inline]
    pub fn first(&self) -> &[Word] {
        // SAFETY: it came from `window`, and so lives as long as `self`.
        unsafe { self.first.as_ref() }
    }

    /// The words from `at` to the end of their window, which is mapped through `file` if need be.
    pub fn from<'f>(
        &self,
        at: usize,
        file: impl FnOnce() -> Option<BorrowedFd<'f>>,
    ) -> io::Result<&[Word]> {
        let index = self.geometry.chunks_within(at) / WINDOW_CHUNKS;
        let index = index.min(self.windows.len() - 1);
        Ok(self.window(index, file)?.get(at - self.range(index).start..).unwrap_or_default())
    }

    /// Touches `words`, and reports what would have been a SIGBUS.
    pub fn populate(&self, words: &[Word]) -> io::Result<()> {
        let before = words.as_ptr().addr() % (self.page_words * 8);
        let start = words.as_ptr().cast::<c_void>().wrapping_byte_sub(before).cast_mut();
        let bytes = before + size_of_val(words);
        os::populate(start, bytes)
    }

    /// The words that a window maps. It starts on a page, and so may overlap the one before.
    fn range(&self, index: usize) -> Range<usize> {
        let start = if index == 0 { 0 } else { self.geometry.words_with(index * WINDOW_CHUNKS) };
        start - start % self.page_words..self.geometry.words_with((index + 1) * WINDOW_CHUNKS)
    }

    fn window<'f>(
        &self,
        index: usize,
        file: impl FnOnce() -> Option<BorrowedFd<'f>>,
    ) -> io::Result<&[Word]> {
        let start = match NonNull::new(self.windows[index].load(Acquire)) {
            Some(start) => start,
            None => self.add_window(index, file())?,
        };
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`. A `Word` is
        // an `AtomicU64`, for which any bits are valid and which others may change at any time.
        // Of a read-only mapping only `Words` gets out, whose relaxed loads Rust allows there.
        Ok(unsafe { std::slice::from_raw_parts(start.cast().as_ptr(), self.range(index).len()) })
    }

    #[cold]
    fn add_window(&self, index: usize, file: Option<BorrowedFd>) -> io::Result<NonNull<c_void>> {
        let range = self.range(index);
        let bytes = range.len() * 8;
        let new = match file {
            Some(file) => {
                let write = if self.writable { ProtFlags::PROT_WRITE } else { ProtFlags::empty() };
                let (access, offset) = (ProtFlags::PROT_READ | write, range.start as i64 * 8);
                let len = bytes.try_into().map_err(|_| Errno::EINVAL)?;
                // SAFETY: a new mapping, at an address of the kernel's choosing.
                unsafe { mmap(None, len, access, MapFlags::MAP_SHARED, file, offset) }?
            }
            None => self.map_without_descriptor(index)?,
        };
        // A core dump is no place for a server's activities, nor for the unused end of a window.
        os::leave_out_of_dumps(new, bytes);
        match self.windows[index].compare_exchange(ptr::null_mut(), new.as_ptr(), AcqRel, Acquire) {
            Ok(_) => Ok(new),
            Err(theirs) => {
                // SAFETY: another thread was quicker, so nothing points into ours.
                let _ = unsafe { munmap(new, bytes) };
                NonNull::new(theirs).ok_or(Errno::EFAULT.into())
            }
        }
    }

    /// For a daemon that has closed every descriptor.
    fn map_without_descriptor(&self, index: usize) -> io::Result<NonNull<c_void>> {
        let before = index.checked_sub(1).ok_or(Errno::EBADF)?;
        let (range, page) = (self.range(index), self.page_words * 8);
        let last_page = range.start - self.page_words - self.range(before).start;
        let source = NonNull::from(&self.window(before, || None)?[last_page]).cast();
        // SAFETY: the old mapping stays as it is. Of the new one, we drop the page that we started from.
        unsafe {
            let new = os::map_again(source, page + range.len() * 8)?;
            let _ = munmap(new, page);
            Ok(new.byte_add(page))
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        for (index, window) in self.windows.iter().enumerate() {
            if let Some(start) = NonNull::new(window.load(Acquire)) {
                // SAFETY: the mapping is ours, and every borrow of it has ended.
                let _ = unsafe { munmap(start, self.range(index).len() * 8) };
            }
        }
    }
}

fn explain(error: io::Error) -> io::Error {
    let cause = match error.raw_os_error() {
        Some(libc::ENOMEM) => "this process is out of address space; raise `ulimit -v`",
        Some(libc::EAGAIN) => "this process may lock no more memory; raise `ulimit -l`",
        Some(libc::ENODEV | libc::EINVAL) => {
            "its file system cannot share a file as memory; put it on a tmpfs, such as /dev/shm"
        }
        _ => return error,
    };
    io::Error::new(error.kind(), cause)
}
