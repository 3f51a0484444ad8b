//! A record that a killed or stopped writer cannot leave unreadable.
//!
//! It has a sequence word and two copies of its content. The writer changes one copy at a time, and the
//! sequence's low bit names the other. So there is always a whole copy to read, and a reader never waits
//! for the writer. Only one thread may write at a time.

use std::sync::atomic::Ordering::Release;

use crate::memory::optimistic;
use crate::memory::word::{Word, Words, fence};
use crate::model::fault::Result;

/// The length of a record whose copies are `width` words each.
pub(crate) const fn words(width: usize) -> usize {
    1 + 2 * width
}

/// Changes a few words: `change` runs on each copy in turn, whose number it is given too, and must do
/// the same to both. The update counts from the second step of the sequence.
#[inline(always)]
pub(crate) fn update(record: &[Word], width: usize, change: impl Fn(&[Word], usize)) {
    let (sequence, first, second) =
        (&record[0], &record[1..][..width], &record[1 + width..][..width]);
    let start = sequence.get();
    // ORDERING(copy-ready): the last update's second copy is whole before `read` is sent to it.
    sequence.release(start.wrapping_add(1));
    // ORDERING(copy-changing): `read` cannot see a change below and miss the step above.
    fence(Release);
    change(first, 0);
    // ORDERING(copy-ready): likewise for the first copy.
    sequence.release(start.wrapping_add(2));
    // ORDERING(copy-changing): likewise.
    fence(Release);
    change(second, 1);
}

/// Replaces the whole: `write` fills the idle copy, whose number it is given, and one store
/// switches to it. Cut short, it has changed nothing, so whoever takes over repairs nothing.
#[inline(always)]
pub(crate) fn switch(sequence: &Word, write: impl FnOnce(usize)) {
    let next = sequence.get().wrapping_add(1);
    // ORDERING(copy-changing): a `read` still in this copy cannot see a new word and miss the
    // switch that left it.
    fence(Release);
    write((next & 1) as usize);
    // ORDERING(copy-ready): the copy is whole before `read` is sent to it.
    sequence.release(next);
}

/// [`switch`] for a record whose copies follow its sequence.
#[inline(always)]
pub(crate) fn replace(record: &[Word], width: usize, write: impl FnOnce(&[Word])) {
    switch(&record[0], |copy| write(&record[1 + copy * width..][..width]));
}

/// Runs `read` on the stable copy of a record whose copies follow its sequence, which it is given too.
#[inline(always)]
pub(crate) fn read<T>(record: Words, width: usize, read: impl Fn(Words, u64) -> T) -> Result<T> {
    optimistic::read(record, |sequence| read(stable(record, width, sequence), sequence))
}

/// The copy that `sequence` names.
#[inline(always)]
pub(crate) fn stable(record: Words, width: usize, sequence: u64) -> Words {
    record.part(1 + (sequence & 1) as usize * width, width)
}

/// For a reader that [`update`] has starved: a sequence that names the copy that holds no uncommitted
/// word. Each word is a true value, but they may be of different updates.
pub(crate) const COMMITTED: u64 = 1;
