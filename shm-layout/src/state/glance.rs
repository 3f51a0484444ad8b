//! The few words of a slot that a sampler reads at every tick. They lie in its first cache lines,
//! unless the slot has no state and must be searched for other signs of work.

use crate::memory::two_copy;
use crate::memory::word::{Words, words_for};
use crate::model::compat::cut;
use crate::sets::names::NameId;
use crate::state::polling::{Phase, Polling};
use crate::state::progress;
use crate::state::slot::{
    Activity, PARKED, PROGRESS, ROLE, WAITS, activity_record, activity_width, has_ended,
    read_activity, read_route, read_state,
};
use crate::state::waits::{self, Stack};

/// How much of an activity's text a sampler copies.
pub const GLANCE_ACTIVITY_BYTES: usize = 256;

/// Where one slot's time is going.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub struct Glance {
    pub role: NameId,
    pub state: NameId,
    pub route: NameId,
    /// Its state says so or, lacking a state, it has no activity, wait or progress, and is no task
    /// that is running or woken.
    pub idle: bool,
    pub phase: Option<Phase>,
    pub waits: Stack,
}

/// Nothing if the slot's thread has ended, or is polling a task, whose time it then is.
#[inline]
pub(crate) fn glance(body: Words, activity_bytes: usize) -> Option<Glance> {
    let role = body.get(ROLE);
    if body.get(PARKED) != 0 || Polling::of(role).borrower().is_some() {
        return None;
    }
    let (phase, waits) = (Polling::of(role).phase(), Stack::load(body.part(WAITS, waits::WORDS)));
    let state = read_state(body, |copy| copy.get(0));
    let idle = match state {
        Ok(Some(state)) => state >> 16 != 0,
        Ok(None) => {
            waits == Stack::default()
                && phase.is_none_or(|phase| phase == Phase::Awaiting)
                && !shows_work(body, activity_bytes)
        }
        // An owner that changes its state too fast to be read is at work.
        Err(_) => false,
    };
    let state = state.ok().flatten().unwrap_or(0) as NameId;
    Some(Glance { role: role as NameId, state, route: read_route(body), idle, phase, waits })
}

fn shows_work(body: Words, activity_bytes: usize) -> bool {
    let (record, width) = (activity_record(body, activity_bytes), activity_width(activity_bytes));
    let has_activity = two_copy::read(record, width, |copy, sequence| {
        copy.get(1) != 0 && !has_ended(body, sequence)
    });
    has_activity != Ok(false) || progress::is_shown(body.part(PROGRESS, progress::WORDS))
}

/// The start of the activity's text, unless it has ended.
pub(crate) fn current_activity(body: Words, activity_bytes: usize) -> Option<Activity> {
    // A word more than is kept, so that the cut can fall on a character boundary.
    let wanted = words_for(GLANCE_ACTIVITY_BYTES) + 1;
    let record = activity_record(body, activity_bytes);
    let mut activity = read_activity(body, record, activity_bytes, wanted).ok()??;
    activity.truncated |= activity.text.len() > GLANCE_ACTIVITY_BYTES;
    activity.text.truncate(cut(&activity.text, GLANCE_ACTIVITY_BYTES).len());
    (!activity.ended).then_some(activity)
}
