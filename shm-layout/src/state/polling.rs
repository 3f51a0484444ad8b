//! Where a task stands with its executor, and which task a thread is polling.
//!
//! ```text
//! bits 0-15 the role │ 16-18 a tag │ 19-63 since >> 20, or a slot
//! tags: 1 running, 2 woken, 3 awaiting, 4 lent, 5 running but not in a poll
//! ```
//!
//! It shares the word of the role, of which format 1 reads only the low bits, and which it clears
//! when it takes a slot.

use crate::sets::names::NameId;

const TAG_SHIFT: u32 = 16;
const REST_SHIFT: u32 = 19;
const TIME_SHIFT: u32 = 20;
const LENT: u64 = 4;
const OFFLOADED: u64 = 5;

/// Where a task stands with its executor. The reader's `TaskPhase` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub enum Phase {
    Running = 1,
    Woken,
    Awaiting,
}

impl Phase {
    /// The most telling first.
    pub const ALL: [Self; 3] = [Self::Running, Self::Woken, Self::Awaiting];

    /// The phase that [`code`](Self::code) gave `code` for.
    #[inline]
    pub fn from_code(code: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&phase| phase as u64 == code)
    }

    /// From 0 to 3.
    #[inline]
    pub fn code(phase: Option<Self>) -> u64 {
        phase.map_or(0, |phase| phase as u64)
    }
}

/// What a slot says about polling: the bits above its role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Polling(pub(super) u64);

impl Polling {
    /// Of a task that has been in `phase` since then. About a millisecond of the time is lost.
    #[inline]
    pub fn task(phase: Phase, since: u64) -> Self {
        Self((phase as u64) << TAG_SHIFT | since >> TIME_SHIFT << REST_SHIFT)
    }

    /// Of a task that has been running since then, but not in a poll: on a thread for blocking work, say.
    pub fn offloaded(since: u64) -> Self {
        Self(OFFLOADED << TAG_SHIFT | since >> TIME_SHIFT << REST_SHIFT)
    }

    /// Whether it was made by [`offloaded`](Self::offloaded).
    #[inline]
    pub fn is_offloaded(self) -> bool {
        self.tag() == OFFLOADED
    }

    /// Of a thread that is polling the task whose slot has `index`.
    #[inline]
    pub fn lent_to(index: usize) -> Self {
        Self(LENT << TAG_SHIFT | (index as u64) << REST_SHIFT)
    }

    /// The task's phase.
    #[inline]
    pub fn phase(self) -> Option<Phase> {
        if self.is_offloaded() { Some(Phase::Running) } else { Phase::from_code(self.tag()) }
    }

    /// When that phase began.
    pub fn since(self) -> u64 {
        self.0 >> REST_SHIFT << TIME_SHIFT
    }

    /// The slot of the task that the thread is polling.
    #[inline]
    pub fn borrower(self) -> Option<u32> {
        (self.tag() == LENT).then_some((self.0 >> REST_SHIFT) as u32)
    }

    #[inline]
    fn tag(self) -> u64 {
        self.0 >> TAG_SHIFT & 7
    }

    #[inline]
    pub(super) fn of(word: u64) -> Self {
        Self(word >> TAG_SHIFT << TAG_SHIFT)
    }

    #[inline]
    pub(super) fn with_role(self, role: NameId) -> u64 {
        self.0 | u64::from(role)
    }
}
