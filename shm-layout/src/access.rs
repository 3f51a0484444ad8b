//! The two roles in which a process reaches a segment: [`View`] reads, [`Writer`] also stores.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use crate::fault::{Fault, Result};
use crate::header::{self, Geometry};
use crate::word::{Word, Words};

/// A process's identity in one segment. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttachId(NonZeroU64);

impl AttachId {
    /// How many bits of a word an id may take.
    pub(crate) const BITS: u32 = 56;

    /// The id in the low bits of `word`, if there is one.
    pub fn from_word(word: u64) -> Option<Self> {
        NonZeroU64::new(word & ((1 << Self::BITS) - 1)).map(Self)
    }

    /// Takes an id that no process has had. It must be locked before it claims anything.
    pub fn take(header: &[Word]) -> Option<Self> {
        Self::from_word(header[header::LAST_ATTACH_ID].add(1, Relaxed).wrapping_add(1))
    }

    /// The id as a number.
    pub fn get(self) -> u64 {
        self.0.get()
    }
}

/// Says how much of a mapping has a file behind it.
pub trait Extent {
    /// Whether the first `words` words can be loaded.
    fn covers(&self, words: usize) -> bool;
}

/// What the protocols need from the operating system.
pub trait Host {
    /// Whether the process may still store. When in doubt, it may.
    fn is_alive(&self, process: AttachId) -> bool;
    /// Takes those that may still store out of `processes`.
    fn keep_dead(&self, processes: &mut BTreeSet<AttachId>) {
        processes.retain(|&process| !self.is_alive(process));
    }
    /// Backs the words `from..to` with memory, and says whether that worked.
    fn extend(&self, from: usize, to: usize) -> bool;
    /// Nanoseconds since the Unix epoch.
    fn wall_clock(&self) -> u64;
}

/// A segment as a reader has it. Every address is checked, and nothing can be stored.
#[derive(Clone, Copy)]
pub struct View<'a> {
    words: Words<'a>,
    geometry: &'a Geometry,
    extent: Option<&'a dyn Extent>,
}

impl<'a> View<'a> {
    /// `words` spans the size limit, and `extent` covers at least the fixed regions.
    pub fn new(words: Words<'a>, geometry: &'a Geometry, extent: &'a dyn Extent) -> Self {
        let extent = Some(extent);
        Self { words, geometry, extent }
    }

    /// The segment's constants.
    pub fn geometry(self) -> &'a Geometry {
        self.geometry
    }

    /// The header.
    pub fn header(self) -> Words<'a> {
        self.fixed(0, header::WORDS)
    }

    /// When the snapshot that the segment was restored from was taken; 0 if it was not.
    pub fn restored_as_of(self) -> u64 {
        self.header().get(header::RESTORED_AS_OF)
    }

    /// Part of a region that [`Geometry`] vouches for.
    pub(crate) fn fixed(self, at: usize, len: usize) -> Words<'a> {
        self.words.part(at, len)
    }

    /// Heap words, at an address that came from the segment and so may be anything.
    pub(crate) fn span(self, at: usize, len: usize) -> Result<Words<'a>> {
        let end = at.saturating_add(len);
        if at >= self.geometry.heap && self.covers(end) {
            Ok(self.words.part(at, len))
        } else {
            Err(Fault::Damaged("an address lies outside the heap"))
        }
    }

    fn covers(self, words: usize) -> bool {
        words <= self.words.0.len()
            && match self.extent {
                Some(extent) => extent.covers(words),
                None => words <= self.geometry.published_words(self.header()),
            }
    }
}

/// Bounds the words that a reader copies by the size of the file, since a damaged segment can
/// lead to the same block any number of times.
#[derive(Clone, Copy, Default)]
pub struct Budget(usize);

impl Budget {
    pub(crate) fn spend(&mut self, view: View, words: usize) -> Result<()> {
        self.0 = self.0.saturating_add(words);
        // A block that is freed and claimed again while we read is rightly met twice.
        if view.covers(self.0 / 2) {
            Ok(())
        } else {
            Err(Fault::Damaged("its records add up to more than its size"))
        }
    }
}

/// A segment as an attached process has it. It trusts the size in the header, so that it needs
/// no descriptor.
#[derive(Clone, Copy)]
pub struct Writer<'a> {
    view: View<'a>,
    pub(crate) id: AttachId,
    pub(crate) host: &'a dyn Host,
    pub(crate) frugal: bool,
}

impl<'a> Writer<'a> {
    /// `words` spans the size limit, and this process holds the lock of `id`.
    pub fn new(
        words: &'a [Word],
        geometry: &'a Geometry,
        id: AttachId,
        host: &'a dyn Host,
    ) -> Self {
        let view = View { words: words.into(), geometry, extent: None };
        Self { view, id, host, frugal: false }
    }

    /// A writer that takes only what is free already: it neither folds nor grows the file, and so
    /// fails without a system call.
    pub fn frugal(self) -> Self {
        Self { frugal: true, ..self }
    }

    /// This process.
    pub fn id(self) -> AttachId {
        self.id
    }

    /// A number that changes whenever a fold has made room.
    pub fn room(self) -> u64 {
        self.word(header::ROOM).get()
    }

    pub(crate) fn word(self, header_index: usize) -> &'a Word {
        &self.view.words.0[header_index]
    }

    /// Words that were found through this writer's own view.
    pub(crate) fn writable(self, words: Words<'a>) -> &'a [Word] {
        words.0
    }

    pub(crate) fn span_mut(self, at: usize, len: usize) -> Result<&'a [Word]> {
        Ok(self.writable(self.view.span(at, len)?))
    }

    pub(crate) fn is_dead(self, process: AttachId) -> bool {
        process != self.id && !self.host.is_alive(process)
    }
}

impl<'a> Deref for Writer<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &View<'a> {
        &self.view
    }
}

/// A word that holds an address in its low half and counts its own changes in the high half, so
/// that whoever followed the address can tell afterwards whether it stayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Link(pub u64);

impl Link {
    /// What to add to a link to count a change and keep its address.
    pub const CHANGE: u64 = 1 << 32;

    pub fn address(self) -> Option<usize> {
        Some(self.0 as u32 as usize).filter(|&address| address != 0)
    }

    pub fn pointing_to(self, address: usize) -> u64 {
        (self.0 >> 32 << 32).wrapping_add(Self::CHANGE) | address as u64
    }
}
