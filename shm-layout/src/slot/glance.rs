//! The few words of a slot that a sampler reads at every tick. They lie in its first cache lines,
//! unless the slot has no state and must be searched for other signs of work.

use std::array;

use super::{
    ACTIVITY, Activity, FRAMES_PER_WORD, PARKED, PROGRESS, PROGRESS_WIDTH, ROLE, STATE,
    STATE_WIDTH, WAIT_WORDS, WAITS, activity_width, has_ended, read_activity, read_record,
};
use crate::fault::TRIES;
use crate::names::NameId;
use crate::two_copy;
use crate::word::{Words, words_for};

/// How much of an activity's text a sampler copies.
pub const GLANCE_ACTIVITY_BYTES: usize = 256;

/// A stack of waits, as a slot holds it. It may have gaps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack(pub(crate) [u64; WAIT_WORDS]);

impl Stack {
    #[inline]
    pub(super) fn load(body: Words) -> Self {
        Self(array::from_fn(|index| body.get(WAITS + index)))
    }

    /// Outermost first.
    pub fn names(self) -> impl Iterator<Item = NameId> {
        let frames =
            |word: u64| (0..FRAMES_PER_WORD).map(move |frame| (word >> (16 * frame)) as NameId);
        self.0.into_iter().flat_map(frames).filter(|&name| name != 0)
    }
}

/// Where one slot's time is going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub struct Glance {
    pub role: NameId,
    pub state: NameId,
    /// Its state says so or, lacking a state, it has no activity, wait or progress.
    pub idle: bool,
    pub waits: Stack,
}

/// Nothing if the slot's thread has ended.
#[inline]
pub(crate) fn glance(body: Words, activity_bytes: usize) -> Option<Glance> {
    if body.get(PARKED) != 0 {
        return None;
    }
    let waits = Stack::load(body);
    let state = read_record(body, STATE, STATE_WIDTH, |copy| copy.get(0));
    let idle = match state {
        Some(Some(state)) => state >> 16 != 0,
        Some(None) => waits == Stack::default() && !shows_work(body, activity_bytes),
        // An owner that changes its state too fast to be read is at work.
        None => false,
    };
    let state = state.flatten().unwrap_or(0) as NameId;
    Some(Glance { role: body.get(ROLE) as NameId, state, idle, waits })
}

fn shows_work(body: Words, activity_bytes: usize) -> bool {
    let (record, width) = (activity_record(body, activity_bytes), activity_width(activity_bytes));
    let has_activity = two_copy::read(record, TRIES, |sequence| {
        two_copy::stable(record, width, sequence).get(1) != 0 && !has_ended(body, sequence)
    });
    has_activity != Some(false) || read_record(body, PROGRESS, PROGRESS_WIDTH, |_| ()) != Some(None)
}

/// The start of the activity's text, unless it has ended.
pub(crate) fn current_activity(body: Words, activity_bytes: usize) -> Option<Activity> {
    // A word more than is kept, so that the cut can fall on a character boundary.
    let wanted = words_for(GLANCE_ACTIVITY_BYTES) + 1;
    let record = activity_record(body, activity_bytes);
    let mut activity = read_activity(body, record, activity_bytes, wanted)??;
    activity.truncated |= activity.text.len() > GLANCE_ACTIVITY_BYTES;
    activity.text.truncate(activity.text.floor_char_boundary(GLANCE_ACTIVITY_BYTES));
    (!activity.ended).then_some(activity)
}

pub(super) fn activity_record(body: Words, activity_bytes: usize) -> Words {
    body.part(ACTIVITY, two_copy::words(activity_width(activity_bytes)))
}
