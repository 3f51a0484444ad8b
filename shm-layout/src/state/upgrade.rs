//! Moving a segment to a newer format while older programs may be attached to it.
//!
//! Most additions need none of this, since a program leaves alone what it does not understand. One
//! that an older writer would get wrong must first [`require`] its format. That succeeds only while
//! no older writer is attached, and from then on older writers are refused.
//!
//! One header word decides each race: `format required << 56 │ admissions`. A process says who it
//! is, and then adds one to the word. An upgrade reads the word, looks at everybody, and changes it
//! by compare-and-swap. So either the upgrade sees the newcomer, or the newcomer sees the upgrade.
//!
//! Format 1 knows nothing of that word, and looks at the header's versions only when it opens the
//! file. A program of format 1 that has opened it, but has not filled a slot yet, can therefore slip in.

use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::memory::access::{View, Writer};
use crate::memory::header::{self, ADMISSIONS, KNOWN_FORMAT};
use crate::memory::identity::Life;
use crate::memory::word::Words;
use crate::model::fault::{Fault, Result, TRIES, Try, retry};
use crate::state::roster::{self, Roster};

/// The format whose writers check the pid before they fold a process whose classic lock is free.
pub const CLASSIC_LOCKS: u64 = 2;

/// The format whose writers know the lists that hang from a column: of pages, and of exemplars.
pub const LISTS: u64 = 4;

const FORMAT_SHIFT: u32 = 56;

/// The oldest format that a program must know to write to the segment.
pub fn required(header: Words) -> u64 {
    (header.get(ADMISSIONS) >> FORMAT_SHIFT).max(header::lowest_writer(header))
}

/// Fails if this program is too old to write to the segment.
pub fn check(view: View) -> Result<()> {
    refuse_if_newer(required(view.header()))
}

fn refuse_if_newer(format: u64) -> Result<()> {
    if format > KNOWN_FORMAT { Err(Fault::TooNew) } else { Ok(()) }
}

/// Lets this process in, once its home says which format it knows. Until then it must not record.
pub fn admit(writer: Writer) -> Result<()> {
    // ORDERING(admitted): an upgrade that reads this addition finds our home.
    let format = writer.word(ADMISSIONS).add(1, Release) >> FORMAT_SHIFT;
    refuse_if_newer(format)?;
    // An upgrade may have been killed before it got this far.
    header::raise_lowest_writer(writer.writable(writer.header()), format);
    Ok(())
}

/// Refuses writers older than `format` from now on, unless one is attached. Says whether they are
/// refused.
pub fn require(writer: Writer, format: u64) -> Result<bool> {
    let raised = retry(TRIES, || {
        // ORDERING(admitted): pairs with `admit`.
        let before = writer.word(ADMISSIONS).acquire();
        if before >> FORMAT_SHIFT >= format {
            return Ok(Try::Done(true));
        }
        let mut roster = Roster::default();
        for process in roster::processes(*writer)? {
            // One that is still filling its slot has yet to be admitted, and will be refused then.
            let home = roster.tenant(*writer, process)?;
            if home.is_some_and(|home| !home.identity.knows(format))
                && process != writer.id
                && writer.life_of(process) == Life::Alive
            {
                return Ok(Try::Done(false));
            }
        }
        let after = format << FORMAT_SHIFT | before & ((1 << FORMAT_SHIFT) - 1);
        Ok(Try::done_if(writer.word(ADMISSIONS).cas(before, after, Relaxed).then_some(true)))
    });
    if raised == Ok(true) {
        header::raise_lowest_writer(writer.writable(writer.header()), format);
    }
    raised.or_else(|fault| if fault == Fault::Busy { Ok(false) } else { Err(fault) })
}

/// Fails unless only writers that know [`LISTS`] can attach.
pub(crate) fn require_lists(writer: Writer) -> Result<()> {
    (!writer.resigned.format && require(writer, LISTS)?).then_some(()).ok_or(Fault::OlderWriter)
}
