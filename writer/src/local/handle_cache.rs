//! The hot path's cache: for each thread, a direct-mapped table from a handle to where it records.
//!
//! The table is in memory that is zeroed at `fork`, and zero is "empty". So the hot path
//! needs no test for "am I a child now?": in a child, it misses.

use std::cell::{Cell, RefCell};
use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shmstat_layout::counts::kind::SwitchWatch;
use shmstat_layout::memory::word::Word;
use shmstat_layout::state::slot::Slot;
use shmstat_layout::sys::{self, ThreadMemory};

use crate::local::kind_cache::{EntryRef, KindCache};
use crate::local::thread_state::Row;

const LINE_BYTES: u64 = 64;

/// With few lines, handles keep taking each other's.
const fn capacity(lines: usize) -> usize {
    if cfg!(small_capacities) { 2 } else { lines }
}

/// Says whose a line is. It is never 0, and its middle bits are the line's offset in any table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HandleId(u64);

impl HandleId {
    /// No line ever has it.
    pub(super) const NONE: Self = Self(4);

    /// For a new handle. Handles made one after another get lines of their own.
    pub fn unique() -> Self {
        Self::for_kind(0)
    }

    /// For a new kind's handle, with lines for so many [combinations](Self::combination).
    pub fn for_kind(combinations: u8) -> Self {
        Self(sys::unique_before(combinations.into()) * LINE_BYTES)
    }

    /// For one series of the kind with this id, whose labels all have fixed sets of values. The high bits
    /// keep it from being any other id.
    #[inline(always)]
    pub(super) fn combination(self, number: u8) -> Self {
        Self(self.0.wrapping_add((u64::from(number) + 1) * (1 << 55 | LINE_BYTES)))
    }

    pub fn from_random(bits: u64) -> Self {
        Self(bits | 1)
    }

    /// The id under which the same line is kept where the hot path does not find it: while its kind is
    /// switched off, or while a task has the thread.
    #[inline(always)]
    pub(super) fn aside(self, is_aside: bool) -> Self {
        Self(self.0 ^ u64::from(is_aside) << 1)
    }

    #[inline(always)]
    fn index(self, lines: usize) -> usize {
        (self.0 / LINE_BYTES) as usize % lines
    }
}

/// The id of a handle that may be a static, which gets it once there is a default segment.
pub(crate) struct LateId(AtomicU64);

impl LateId {
    pub const fn unset() -> Self {
        Self(AtomicU64::new(HandleId::NONE.0))
    }

    pub fn new(id: HandleId) -> Self {
        Self(id.0.into())
    }

    #[inline(always)]
    pub fn get(&self) -> HandleId {
        HandleId(self.0.load(Relaxed))
    }

    pub fn set(&self, id: HandleId) {
        self.0.store(id.0, Relaxed);
    }

    #[inline(always)]
    pub fn is_unset(&self) -> bool {
        self.get().0 == HandleId::NONE.0
    }
}

#[repr(C, align(64))]
struct Line<T> {
    id: Cell<u64>,
    value: Cell<MaybeUninit<T>>,
}

#[repr(C)]
pub(super) struct Table<T, const N: usize> {
    lines: [Line<T>; N],
    /// No line from here on is filled, so clearing leaves their pages untouched.
    filled: Cell<usize>,
}

impl<T: Copy, const N: usize> Table<T, N> {
    /// The line's value in place, so that only the parts that are used get loaded.
    #[inline(always)]
    pub fn peek(&self, id: HandleId) -> Option<&Cell<T>> {
        let line = &self.lines[id.index(N)];
        // SAFETY: a line has an id other than 0 only after `set` has written its value.
        (line.id.get() == id.0).then(|| unsafe { &*std::ptr::from_ref(&line.value).cast() })
    }

    #[inline(always)]
    pub fn get(&self, id: HandleId) -> Option<T> {
        self.peek(id).map(Cell::get)
    }

    pub fn set(&self, id: HandleId, value: T) {
        let index = id.index(N);
        self.lines[index].value.set(MaybeUninit::new(value));
        self.lines[index].id.set(id.0);
        self.filled.set(self.filled.get().max(index + 1));
    }

    /// The line's value, whether or not it has been put aside.
    #[inline]
    pub fn get_even_aside(&self, id: HandleId) -> Option<T> {
        self.get(id).or_else(|| self.get(id.aside(true)))
    }

    /// Puts the line of `id` aside, or brings it back.
    #[inline]
    pub fn put_aside(&self, id: HandleId, is_aside: bool) {
        let line = &self.lines[id.index(N)];
        if line.id.get() == id.aside(!is_aside).0 {
            line.id.set(id.aside(is_aside).0);
        }
    }

    fn clear(&self) {
        self.lines[..self.filled.take()].iter().for_each(|line| line.id.set(0));
    }
}

/// The calling thread's slot in one segment.
#[derive(Clone, Copy)]
pub(super) struct OwnSlot {
    /// Without its annex.
    pub slot: Slot<'static>,
    pub row: &'static Row,
}

/// The references in here point into the thread's state: see rule 2.
#[repr(C)]
pub(super) struct HandleCache {
    /// By the handle of a series. First, which saves the hottest path an addition.
    pub series: Table<EntryRef, { capacity(4096) }>,
    /// Names this thread in this process; 0 in a child until the thread has noticed the fork.
    pub token: Cell<u64>,
    /// By segment, with the switch for waits.
    pub slots: Table<(OwnSlot, &'static Word), { capacity(8) }>,
    /// By the handle of a kind.
    pub kinds: Table<&'static RefCell<KindCache>, { capacity(1024) }>,
    /// Likewise, for the kinds that are switched off.
    pub off: Table<SwitchWatch<'static>, { capacity(1024) }>,
}

impl HandleCache {
    pub fn clear(&self) {
        self.slots.clear();
        self.kinds.clear();
        self.off.clear();
        self.series.clear();
    }
}

struct Empty(MaybeUninit<HandleCache>);

// SAFETY: nothing writes to it; see `with`.
unsafe impl Sync for Empty {}

/// For threads that have no table, so that the hot path needs no test for that either.
static EMPTY: Empty = Empty(MaybeUninit::zeroed());

thread_local! {
    static CURRENT: Cell<*const HandleCache> = const { Cell::new(EMPTY.0.as_ptr()) };
    /// The segment of the task that has this thread. The line of the thread's slot there is aside.
    static LENT_IN: Cell<Option<HandleId>> = const { Cell::new(None) };
}

/// Lets `look` at this thread's table. It may change it only after a hit, which `EMPTY` never gives.
#[inline(always)]
pub(super) fn with<T>(look: impl FnOnce(&HandleCache) -> T) -> T {
    // SAFETY: the pointer is to `EMPTY`, or to this thread's `OwnedCache`, which resets it before
    // it goes. All zeros is a valid `HandleCache`.
    look(unsafe { &*CURRENT.get() })
}

/// Says in which segment a task has this thread, so that calls for its slot there leave the hot path.
/// Returns what it said before.
#[inline]
pub(super) fn lend_in(segment: Option<HandleId>) -> Option<HandleId> {
    let before = LENT_IN.replace(segment);
    with(|cache| {
        before.inspect(|&key| cache.slots.put_aside(key, false));
        segment.inspect(|&key| cache.slots.put_aside(key, true));
    });
    before
}

pub(super) fn is_lent_in(segment: HandleId) -> bool {
    LENT_IN.get() == Some(segment)
}

/// The calling thread's table.
pub(super) struct OwnedCache(ThreadMemory);

impl OwnedCache {
    pub fn install() -> io::Result<Self> {
        let this = Self(ThreadMemory::new(size_of::<HandleCache>())?);
        CURRENT.set(this.get());
        Ok(this)
    }

    pub fn get(&self) -> &HandleCache {
        // SAFETY: the memory is ours, page-aligned, long enough, and all zeros or set by us.
        unsafe { self.0.start().cast().as_ref() }
    }
}

impl Drop for OwnedCache {
    fn drop(&mut self) {
        CURRENT.set(EMPTY.0.as_ptr());
    }
}
