//! The header's switches. A kind's switch is in its row of the catalog instead.

use crate::memory::header;
use crate::memory::word::{Word, Words};

/// Something that the workers can be told to stop recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// Waits.
    Waits,
    /// The text of activities.
    Activities,
}

impl Switch {
    /// Its word, which is 0 while it is on, and else above the id of every name. So one comparison
    /// tells a wait both that it has an id and that it is wanted.
    #[inline(always)]
    pub fn word(self, header: &[Word]) -> &Word {
        &header[header::SWITCHES + self as usize]
    }

    /// Turns it on or off.
    pub fn set(self, header: &[Word], on: bool) {
        self.word(header).set(if on { 0 } else { u64::MAX });
    }

    /// Whether it is off.
    #[inline(always)]
    pub fn is_off(self, header: Words) -> bool {
        self.word(header.0).get() != 0
    }
}
