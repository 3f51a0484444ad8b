//! A platform that shmstat does not run on. Setting up succeeds, in a small segment on the process's own
//! heap, and the writer records nothing there. No file is touched, and the clocks stand still.
#![allow(missing_docs, reason = "`posix` describes each name")]

use std::convert::Infallible;
use std::fmt::Arguments;
use std::fs::{File, Metadata};
use std::io;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::{Arc, OnceLock};

use super::common::{Access, ExitHandler, unique};
use super::location::{Location, OpenError};
use crate::memory::access::{AttachId, Extent, Host, View, Writer};
use crate::memory::header::Geometry;
use crate::memory::identity::{Identity, Life};
use crate::memory::word::{Word, Words};
use crate::reclaim::upkeep;
use crate::state::slot::SlotData;

pub const IS_INERT: bool = true;

/// What does not fit in this many is not declared, which is no error.
const CHUNKS: usize = 16;

fn unsupported() -> io::Error {
    let cause = "shmstat runs only on 64-bit Linux, macOS and FreeBSD";
    io::Error::new(io::ErrorKind::Unsupported, cause)
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

pub struct SegmentFile {
    words: Box<[Word]>,
    geometry: Geometry,
}

impl SegmentFile {
    pub fn open(_: &Location, _: Access) -> Result<Self, OpenError> {
        Err(unsupported().into())
    }

    pub fn unlink(_: &Location, _: Access) -> Result<(), OpenError> {
        Ok(())
    }

    pub fn geometry(&self) -> &Geometry {
        &self.geometry
    }

    pub fn inode_number(&self) -> u64 {
        0
    }

    pub fn header(&self) -> Words<'_> {
        self.writable_header().into()
    }

    pub fn writable_header(&self) -> &[Word] {
        &self.words
    }

    pub fn view<'a>(&'a self, extent: &'a dyn Extent) -> View<'a> {
        View::new(self.header(), &self.geometry, extent)
    }

    pub fn trusting_view(&self) -> View<'_> {
        View::trusting(self.header(), &self.geometry)
    }

    pub fn writer<'a>(&'a self, id: AttachId, host: &'a dyn Host) -> Writer<'a> {
        Writer::new(&self.words, &self.geometry, id, host, upkeep::run)
    }

    pub fn location(&self) -> Option<&Location> {
        None
    }

    pub fn name(&self) -> String {
        Location::name(None)
    }

    pub fn is_unlinked(&self) -> bool {
        false
    }

    pub fn permissions(&self) -> Option<[u32; 3]> {
        None
    }

    pub fn needs_portable_backend(&self) -> bool {
        false
    }

    pub fn descriptor(&self) -> io::Result<Descriptor<'_>> {
        Err(unsupported())
    }

    pub fn extend(&self, _: usize, to: usize) -> io::Result<()> {
        (to <= self.ceiling()).then_some(()).ok_or_else(unsupported)
    }

    pub fn ceiling(&self) -> usize {
        self.words.len()
    }
}

pub struct NewFile(SegmentFile);

impl NewFile {
    pub fn new(_: Option<&Location>, geometry: Geometry) -> Result<Self, OpenError> {
        let words: Box<[_]> = (0..geometry.words_with(CHUNKS)).map(|_| Word::default()).collect();
        geometry.write(&words);
        Ok(Self(SegmentFile { words, geometry }))
    }

    pub fn segment(&self) -> &SegmentFile {
        &self.0
    }

    pub fn set_permissions(&self, _: Option<u32>, _: Option<u32>, _: u32) -> Result<(), OpenError> {
        Ok(())
    }

    pub fn link(&self) -> Result<(), OpenError> {
        Ok(())
    }

    pub fn into_segment(self) -> SegmentFile {
        self.0
    }
}

pub struct Descriptor<'a>(Infallible, PhantomData<&'a File>);

impl Descriptor<'_> {
    pub fn metadata(&self) -> io::Result<Metadata> {
        match self.0 {}
    }
}

pub struct Presence(Arc<SegmentFile>, AttachId);

impl Presence {
    pub fn new(segment: &Arc<SegmentFile>) -> io::Result<Self> {
        Ok(Self(Arc::clone(segment), AttachId::take(&segment.words).ok_or_else(unsupported)?))
    }

    pub fn segment(&self) -> &Arc<SegmentFile> {
        &self.0
    }

    pub fn id(&self) -> AttachId {
        self.1
    }

    pub fn identity(&self) -> Identity {
        Identity { format: crate::memory::header::KNOWN_FORMAT as u8, ..Identity::default() }
    }

    pub fn is_ours(&self) -> bool {
        true
    }

    pub fn renew(&self) -> bool {
        true
    }
}

pub struct Probe<'a>(PhantomData<&'a SegmentFile>);

impl<'a> Probe<'a> {
    pub fn new(_: &'a SegmentFile, _: View<'a>, _: Option<&'a Descriptor<'a>>) -> Self {
        Self(PhantomData)
    }

    pub fn tenant(&mut self, _: AttachId) -> Option<&SlotData> {
        None
    }

    pub fn life_of(&mut self, _: AttachId) -> Life {
        Life::Alive
    }

    pub fn is_running(&self, _: u32, _: u64) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug)]
pub struct PidNamespace(pub u64);

impl PidNamespace {
    pub fn current() -> Self {
        Self(0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId;

impl ProcessId {
    pub fn current() -> io::Result<Self> {
        Ok(Self)
    }

    pub fn is_current(self) -> bool {
        true
    }
}

pub struct ProcessLocal<T>(OnceLock<T>);

impl<T: Default> ProcessLocal<T> {
    #[expect(clippy::new_without_default)]
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn existing(&self) -> Option<&T> {
        self.0.get()
    }

    pub fn get(&self) -> io::Result<&T> {
        Ok(self.0.get_or_init(T::default))
    }
}

/// There never is any.
pub struct ThreadMemory(Infallible);

impl ThreadMemory {
    pub fn new(_: usize) -> io::Result<Self> {
        Err(unsupported())
    }

    pub fn start(&self) -> NonNull<u8> {
        match self.0 {}
    }
}

#[derive(Default)]
pub struct OomKills(());

impl OomKills {
    pub fn look(&mut self) {}

    pub fn claim(&mut self, _: usize) -> bool {
        false
    }
}

/// Only unique, since nobody else will see it.
pub fn random() -> io::Result<u128> {
    Ok(u128::from(unique()) << 8)
}

pub fn wall_clock() -> u64 {
    0
}

pub fn monotonic_clock() -> u64 {
    0
}

pub fn coarse_clock() -> u64 {
    0
}

pub fn both_clocks() -> (u64, u64) {
    (0, 0)
}

pub fn at_exit<H: ExitHandler>() {}

pub fn thread_id() -> u32 {
    1
}

pub fn is_main_thread() -> bool {
    false
}

pub fn resident_bytes() -> Option<u64> {
    None
}

pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    start()
}

pub fn warn(_: Arguments) {}
