//! The two roles in which a process reaches a segment: [`View`] reads, [`Writer`] also stores.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use crate::memory::header::{self, Geometry};
use crate::memory::identity::Life;
use crate::memory::shortage::Shortage;
use crate::memory::word::{Word, Words};
use crate::model::compat::cut;
use crate::model::fault::{Fault, Result};
use crate::model::limits::MAX_TEXT_BYTES;

const OUTSIDE: Fault = Fault::Damaged("an address lies outside the heap");

/// A process's identity in one segment. Never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttachId(NonZeroU64);

impl AttachId {
    /// How many bits of a word an id may take.
    pub(crate) const BITS: u32 = 56;

    /// Set in the id of a process that has no lock. Ids stay below 2⁵³, and so exact in JSON.
    const HAS_PID: u64 = 1 << 52;
    const PID_SHIFT: u32 = 30;

    /// The id in the low bits of `word`, if there is one.
    pub fn from_word(word: u64) -> Option<Self> {
        NonZeroU64::new(word & ((1 << Self::BITS) - 1)).map(Self)
    }

    /// Takes an id that no process has had. It must be locked before it claims anything.
    pub fn take(header: &[Word]) -> Option<Self> {
        Self::from_word(header[header::LAST_ATTACH_ID].add(1, Relaxed).wrapping_add(1))
    }

    /// The same id with `pid` in it, for a process that cannot lock it. Others can then ask after
    /// the process from the moment that it claims anything.
    pub fn with_pid(self, pid: u32) -> Option<Self> {
        let (pid, serial) =
            (u64::from(pid) << Self::PID_SHIFT, self.get() % (1 << Self::PID_SHIFT));
        Self::from_word(Self::HAS_PID | pid | serial).filter(|_| pid < Self::HAS_PID)
    }

    /// The pid that [`with_pid`](Self::with_pid) put in.
    pub fn pid(self) -> Option<u32> {
        let rest = self.get().checked_sub(Self::HAS_PID)?;
        Some((rest >> Self::PID_SHIFT) as u32)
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

/// The parts of a segment that are mapped only when they are needed.
pub trait Windows {
    /// The words from `at` to the end of its chunk at least.
    fn words_from(&self, at: usize) -> Result<Words<'_>>;
}

/// What the protocols need from the operating system.
pub trait Host {
    /// Whether the process may still store.
    fn life_of(&self, process: AttachId) -> Life;
    /// Keeps only those of `processes` that are known to be dead.
    fn keep_dead(&self, processes: &mut BTreeSet<AttachId>) {
        processes.retain(|&process| self.life_of(process) == Life::Dead);
    }
    /// Makes sure that others see this process as alive, and says whether they do.
    fn renew(&self) -> bool {
        true
    }
    /// False in a child that was forked while its parent held this.
    fn is_current(&self) -> bool {
        true
    }
    /// Keeps, if there is room, the encoded requests that a process had in flight. A fold calls it.
    fn keep_requests(&self, _process: AttachId, _requests: &[Vec<u8>]) {}
    /// Takes one short step of upkeep, if the call that is running may take another.
    fn take_step(&self, _effort: Effort) -> Result<Folded> {
        Ok(Folded::default())
    }
    /// Backs the words `from..to` with memory, and says whether that worked.
    fn extend(&self, from: usize, to: usize) -> bool;
    /// About how many words `extend` could reach. It is asked for every new series, so it is cheap.
    fn ceiling(&self) -> usize {
        usize::MAX
    }
    /// Nanoseconds since the Unix epoch.
    fn wall_clock(&self) -> u64;
}

/// A segment as a reader has it. Every address is checked, and nothing can be stored.
#[derive(Clone, Copy)]
pub struct View<'a> {
    words: Words<'a>,
    windows: Option<&'a dyn Windows>,
    geometry: &'a Geometry,
    extent: Option<&'a dyn Extent>,
}

impl<'a> View<'a> {
    /// `words` and `extent` both cover at least the fixed regions.
    pub fn new(words: Words<'a>, geometry: &'a Geometry, extent: &'a dyn Extent) -> Self {
        let extent = Some(extent);
        Self { words, windows: None, geometry, extent }
    }

    /// The same for a process that may write, and so trusts the size in the header.
    #[inline]
    pub fn trusting(words: Words<'a>, geometry: &'a Geometry) -> Self {
        Self { words, windows: None, geometry, extent: None }
    }

    /// The same, with `windows` for what lies past its words.
    #[inline]
    pub fn with_windows(self, windows: &'a dyn Windows) -> Self {
        Self { windows: Some(windows), ..self }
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
    #[inline]
    pub(crate) fn span(self, at: usize, len: usize) -> Result<Words<'a>> {
        let end = at.saturating_add(len);
        if at < self.geometry.heap || !self.covers(end) {
            return Err(OUTSIDE);
        }
        match self.words.0.get(at..end) {
            Some(words) => Ok(words.into()),
            None => self.span_in_window(at, len),
        }
    }

    #[inline(never)]
    fn span_in_window(&self, at: usize, len: usize) -> Result<Words<'a>> {
        let words = self.windows.ok_or(OUTSIDE)?.words_from(at)?;
        words.0.get(..len).map(Words::from).ok_or(OUTSIDE)
    }

    #[inline]
    fn covers(self, words: usize) -> bool {
        match self.extent {
            Some(extent) => extent.covers(words),
            None => words <= self.geometry.published_words(self.header()),
        }
    }
}

/// Bounds the words that a reader copies by the size of the file, since a damaged segment can
/// lead to the same block any number of times.
#[derive(Clone, Copy, Default)]
pub struct Budget {
    spent: usize,
    /// How often the reader means to come back to the same words.
    rereads: usize,
}

impl Budget {
    /// For a reader that may copy everything so many times more.
    pub fn with_rereads(rereads: usize) -> Self {
        Self { spent: 0, rereads }
    }

    pub(crate) fn spend(&mut self, view: View, words: usize) -> Result<()> {
        self.spent = self.spent.saturating_add(words);
        // A block that is freed and claimed again while we read is rightly met twice.
        let distinct = self.spent / 2;
        let distinct = if self.rereads == 0 { distinct } else { distinct / (self.rereads + 1) };
        if distinct <= view.geometry.max_words() && view.covers(distinct) {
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
    pub(crate) resigned: Resigned,
    reclaim: Reclaim,
}

impl Writer<'_> {
    /// A series' text as it is to be stored: cut to its limit, and sealed if need be.
    pub(crate) fn series_text(self, text: &str) -> Cow<'_, str> {
        let (text, secrecy) = (cut(text, MAX_TEXT_BYTES), &self.geometry().secrecy);
        if secrecy.is_plain() || text.is_empty() {
            return text.into();
        } else if secrecy.is_locked() {
            Shortage::SlotDetails.count(self.writable(self.header()));
        }
        secrecy.seal(self.id.get(), text, MAX_TEXT_BYTES, str::to_owned).into()
    }
}

/// What a writer calls when it is out of room: `reclaim::upkeep`. That needs every layer, and the heap
/// is one of the lowest, so it is handed down as a function.
pub type Reclaim = fn(Writer, Effort) -> Result<Folded>;

/// How much a fold tries to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Probe a bounded number of processes, carrying on from where the last fold stopped.
    Routine,
    /// The same, and collect garbage if there seems to be enough to pay for that.
    BeforeGrowing,
    /// Probe every process.
    AllProcesses,
    /// Probe every process, and collect garbage unless there seems to be next to none.
    WhenFull,
    /// Probe every process, and collect garbage.
    Everything,
}

/// What a fold did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Folded {
    /// Whether it had the lock. If not, it did nothing.
    pub ran: bool,
    /// How many processes it folded.
    pub processes: usize,
    /// Whether it freed anything.
    pub made_room: bool,
}

/// The shortages that a writer has just failed to cure. For these it takes only what is free
/// already: it neither folds nor grows the file, and so fails without a system call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resigned {
    /// [`Fault::NoSlot`]
    pub slots: bool,
    /// [`Fault::NearlyFull`]
    pub headroom: bool,
    /// [`Fault::NoMemory`]
    pub memory: bool,
    /// An older writer keeps the format from being raised.
    pub format: bool,
}

impl<'a> Writer<'a> {
    /// `words` covers at least the fixed regions, and this process holds the lock of `id`.
    pub fn new(
        words: &'a [Word],
        geometry: &'a Geometry,
        id: AttachId,
        host: &'a dyn Host,
        reclaim: Reclaim,
    ) -> Self {
        let view = View::trusting(words.into(), geometry);
        Self { view, id, host, resigned: Resigned::default(), reclaim }
    }

    /// See [`View::with_windows`]. They must be writable too.
    pub fn with_windows(self, windows: &'a dyn Windows) -> Self {
        Self { view: self.view.with_windows(windows), ..self }
    }

    /// See [`Resigned`].
    pub fn resigned_to(self, resigned: Resigned) -> Self {
        Self { resigned, ..self }
    }

    /// The same for a recording call, which makes room only [in steps](Host::take_step).
    pub fn in_steps(self) -> Self {
        Self { reclaim: |writer, effort| writer.host.take_step(effort), ..self }
    }

    /// The same, but it never folds to make room.
    pub(crate) fn without_folding(self) -> Self {
        Self { reclaim: |_, _| Ok(Folded::default()), ..self }
    }

    /// This process.
    pub fn id(self) -> AttachId {
        self.id
    }

    /// A number that changes whenever a fold has made room.
    pub fn room(self) -> u64 {
        self.word(header::ROOM).get()
    }

    /// Tries to make room, and says whether it did. Even a fold that fails may have freed something.
    pub(crate) fn reclaim(self, effort: Effort) -> bool {
        (self.reclaim)(self, effort).is_ok_and(|folded| folded.made_room)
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

    /// Whether `process` is known to have gone.
    pub fn is_dead(self, process: AttachId) -> bool {
        self.life_of(process) == Life::Dead
    }

    pub(crate) fn life_of(self, process: AttachId) -> Life {
        if process == self.id { Life::Alive } else { self.host.life_of(process) }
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
