//! The body of a slot: what one thread or task is doing. One thread writes it at a time.
//!
//! ```text
//!   0 tenure (odd while it changes hands) │ 1 attach id │ 2-5 the process's identity
//!   6 wall clock at an orderly exit, with the exit status in its low bits
//!   7 thread id, address of the annex << 32 │ 8 taken at │ 9 parked │ 10 role, polling << 16
//!  11 waits       see `waits`
//!  15 ended activity
//!  16 state       two copies of: name, idle << 16 │ since
//!  21 progress    see `progress`; the top 16 bits of its sequence are the route
//!  54 attributes  see `attributes`
//! 186 activity    two copies of: length, truncated << 32 │ since │ text
//! ```
//!
//! Times are of the monotonic clock, so that a step of the wall clock changes no age.

use std::sync::atomic::Ordering::Release;

use crate::memory::access::{AttachId, View};
use crate::memory::identity::{Identity, Sign};
use crate::memory::word::{Word, Words, clear, fence, store_all, store_bytes, words_for};
use crate::memory::{optimistic, two_copy};
use crate::model::compat::cut;
use crate::model::fault::Result;
use crate::sets::names::NameId;
use crate::state::annex::{self, Annex};
use crate::state::attributes;
use crate::state::polling::Polling;
use crate::state::progress::{self, Progress};
use crate::state::waits::{self, Frame, Stack};

const TENURE: usize = 0;
const PROCESS: usize = 1;
const IDENTITY: usize = 2;
const ORDERLY_AT: usize = 6;
const THREAD_ID: usize = 7;
const TAKEN_AT: usize = 8;
pub(super) const PARKED: usize = 9;
pub(super) const ROLE: usize = 10;
pub(super) const WAITS: usize = 11;
const ENDED_ACTIVITY: usize = WAITS + waits::WORDS;
const STATE: usize = 16;
pub(super) const PROGRESS: usize = STATE + two_copy::words(STATE_WIDTH);
const ATTRIBUTES: usize = PROGRESS + progress::WORDS;
const ACTIVITY: usize = ATTRIBUTES + ATTRIBUTE_WORDS;

/// The words of a [`Home`].
pub(crate) const HOME_WORDS: usize = ROLE + 1;

const STATE_WIDTH: usize = 2;
const ATTRIBUTE_WORDS: usize = 4 * attributes::WORDS;
const ANNEX_SHIFT: u32 = 32;
/// Every word had a use in format 1, whose readers only compare this one with itself.
const ROUTE: usize = PROGRESS;
const ROUTE_SHIFT: u32 = 48;
/// Set beside the eight bits of an exit status.
const HAS_STATUS: u64 = 0x100;
/// The first format whose writers store routes and exit statuses. Older ones leave anything there.
const ROUTES_AND_STATUSES: u64 = 4;

/// The length of a body that keeps `activity_bytes` of text.
pub(crate) const fn body_words(activity_bytes: usize) -> usize {
    ACTIVITY + two_copy::words(activity_width(activity_bytes))
}

pub(super) const fn activity_width(activity_bytes: usize) -> usize {
    2 + words_for(activity_bytes)
}

/// The thread or task that takes a slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs)]
pub struct Tenant {
    /// 0 for a task.
    pub thread_id: u32,
    pub taken_at: u64,
    pub role: NameId,
}

/// The first words of a slot, which say who is in it. See [`roster`](crate::state::roster).
#[derive(Clone, Copy)]
pub struct Home<'a>(&'a [Word]);

impl<'a> Home<'a> {
    /// Fills zeroed words as a slot whose thread has ended.
    pub(crate) fn stand_in(
        words: &'a [Word],
        process: AttachId,
        identity: Identity,
        tenant: Tenant,
    ) -> Option<Self> {
        let this = Self(words.get(..HOME_WORDS)?);
        this.set_process(process, identity);
        store_all(&this.0[THREAD_ID..], [0, tenant.taken_at, 1, tenant.role.into()]);
        Some(this)
    }

    fn set_process(self, process: AttachId, identity: Identity) {
        self.0[PROCESS].set(process.get());
        store_all(&self.0[IDENTITY..], identity.to_words());
        self.0[ORDERLY_AT].set(0);
    }

    /// Says that the process will store no more, which its pid could not show.
    pub fn mark_detached(self, identity: Identity) {
        // ORDERING(detached): whoever folds the process on this word sees all its stores.
        // No model: the lock is let go after this, and the kernel orders that.
        self.0[IDENTITY].release(Identity { sign: Sign::Detached, ..identity }.to_words()[0]);
    }

    /// Says that the process means to leave. Any of its threads may.
    pub fn mark_orderly(self, wall_clock: u64, status: Option<u8>) {
        let status = status.map_or(0, |status| HAS_STATUS | u64::from(status));
        self.0[ORDERLY_AT].set(wall_clock.max(1).next_multiple_of(2 * HAS_STATUS) | status);
    }

    /// Takes that back. Nobody has counted it, since the process lives.
    pub fn unmark_orderly(self) {
        self.0[ORDERLY_AT].set(0);
    }

    /// Sets the role.
    pub fn set_role(self, role: NameId) {
        self.0[ROLE].set(role.into());
    }
}

/// A slot, as its owner has it.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    fixed: &'a [Word; ACTIVITY],
    activity: &'a [Word],
    activity_bytes: usize,
    annex: Option<Annex<'a>>,
}

impl<'a> Slot<'a> {
    pub(crate) fn new(body: &'a [Word], activity_bytes: usize) -> Option<Self> {
        let (fixed, activity) = body.get(..body_words(activity_bytes))?.split_first_chunk()?;
        Some(Self { fixed, activity, activity_bytes, annex: None })
    }

    /// Makes the slot `process`'s, whatever its last owner left in it.
    pub fn begin_tenure(self, process: AttachId, identity: Identity, tenant: Tenant) {
        let changing = self.fixed[TENURE].get().wrapping_add(1) | 1;
        // ORDERING(tenure-ended): a census that misses the last owner here finds its departure.
        self.fixed[TENURE].release(changing);
        // ORDERING(tenure-changing): `read` cannot see a word below and miss the step above.
        fence(Release);
        self.home().set_process(process, identity);
        self.unpark(tenant);
        // ORDERING(tenure-ready): `read` finds the slot whole.
        self.fixed[TENURE].release(changing.wrapping_add(1));
    }

    /// Hands the slot, emptied, to another thread of the same process. It must have no annex.
    #[inline]
    pub fn unpark(self, tenant: Tenant) {
        /// Inlined, since each request of a server comes through here.
        #[inline(always)]
        fn empty(record: &[Word], width: usize, presence: usize) {
            if two_copy::stable(record.into(), width, record[0].get()).get(presence) != 0 {
                two_copy::replace(record, width, |copy| copy[presence].set(0));
            }
        }
        clear(self.waits());
        if self.fixed[ROUTE].get() >> ROUTE_SHIFT != 0 {
            self.set_route(0);
        }
        for record in self.attributes() {
            empty(record, attributes::WIDTH, 0);
        }
        empty(&self.fixed[STATE..], STATE_WIDTH, 0);
        empty(&self.fixed[PROGRESS..], progress::WIDTH, 0);
        empty(self.activity, activity_width(self.activity_bytes), 1);
        store_all(&self.fixed[THREAD_ID..], [tenant.thread_id.into(), tenant.taken_at]);
        self.home().set_role(tenant.role);
        // Last, since this is what shows the slot again.
        self.fixed[PARKED].set(0);
    }

    /// Whether it has room for more than four attributes, and for a job's counters.
    pub fn has_annex(self) -> bool {
        self.annex.is_some()
    }

    /// Gives it that room, in an annex of the same process that no slot has.
    pub fn link_annex(&mut self, annex: Annex<'a>) {
        annex.empty();
        let word = &self.fixed[THREAD_ID];
        // ORDERING(annex-ready): whoever follows the link finds the annex empty.
        word.release(u64::from(word.get() as u32) | (annex.address as u64) << ANNEX_SHIFT);
        self.annex = Some(annex);
    }

    /// Takes the annex away, for another slot to use.
    #[inline]
    pub fn unlink_annex(&mut self) -> Option<Annex<'a>> {
        let (annex, word) = (self.annex.take()?, &self.fixed[THREAD_ID]);
        word.set((word.get() as u32).into());
        Some(annex)
    }

    /// Makes the slot nobody's. If its process claims it again, it would else show the old tenant
    /// until the new tenure begins.
    pub fn end_tenure(self) {
        self.fixed[PROCESS].set(0);
    }

    /// Says that the slot's thread has ended. What it did last stays, for the process's departure.
    pub fn park(self) {
        self.fixed[PARKED].set(1);
    }

    /// The part that says who the process is.
    pub fn home(self) -> Home<'a> {
        Home(&self.fixed[..HOME_WORDS])
    }

    /// Sets the role.
    pub fn set_role(self, role: NameId) {
        let word = &self.fixed[ROLE];
        word.set(Polling::of(word.get()).with_role(role));
    }

    /// Says how a task is being polled, or which task a thread is polling. Returns what it said before.
    #[inline]
    pub fn set_polling(self, polling: Polling) -> Polling {
        let before = self.fixed[ROLE].get();
        self.fixed[ROLE].set(polling.with_role(before as NameId));
        Polling::of(before)
    }

    /// Sets the state. If it is the same, it keeps its start and `now` is not asked.
    #[inline]
    pub fn set_state(self, name: NameId, idle: bool, now: impl FnOnce() -> u64) {
        let (record, state) = (&self.fixed[STATE..], u64::from(name) | u64::from(idle) << 16);
        if two_copy::stable(record.into(), STATE_WIDTH, record[0].get()).get(0) != state {
            let since = now();
            two_copy::replace(record, STATE_WIDTH, |copy| store_all(copy, [state, since]));
        }
    }

    /// Begins an activity. `truncated` says that `text` has been cut already.
    #[inline]
    pub fn set_activity(self, text: &str, truncated: bool, since: u64) {
        let kept = cut(text, self.activity_bytes);
        let truncated = truncated || kept.len() < text.len();
        two_copy::replace(self.activity, activity_width(self.activity_bytes), |copy| {
            copy[0].set(kept.len() as u64 | u64::from(truncated) << 32);
            copy[1].set(since.max(1));
            store_bytes(&copy[2..], kept.as_bytes());
        });
    }

    /// Ends the activity. Its text stays, as the last.
    #[inline]
    pub fn end_activity(self) {
        self.fixed[ENDED_ACTIVITY].set(self.activity[0].get());
    }

    /// Sets the route, or with 0 takes it away.
    #[inline]
    pub fn set_route(self, route: NameId) {
        let word = &self.fixed[ROUTE];
        word.set(word.get() & ((1 << ROUTE_SHIFT) - 1) | u64::from(route) << ROUTE_SHIFT);
    }

    /// The activity as it is shown.
    pub fn activity(self) -> Option<Activity> {
        let (fixed, record) = (self.fixed.as_slice().into(), self.activity.into());
        read_activity(fixed, record, self.activity_bytes, usize::MAX).ok()?
    }

    /// Pushes a wait, unless the stack is full.
    #[inline(always)]
    pub fn enter_wait(self, name: NameId) -> Option<Frame<'a>> {
        waits::enter(self.waits(), name)
    }

    /// Whether the stack holds any wait.
    pub fn is_waiting(self) -> bool {
        Stack::load(self.waits().into()) != Stack::default()
    }

    /// Shows a job's progress, or that there is none. Its counters need an annex.
    pub fn set_progress(self, progress: Option<&Progress>) {
        progress::write(&self.fixed[PROGRESS..], self.annex.map(Annex::counters), progress);
    }

    /// Sets an attribute, or with no value removes it. Says whether there was room.
    pub fn set_attribute(self, name: &str, value: Option<&str>) -> bool {
        let more = self.annex.map_or(&[][..], Annex::attributes).chunks_exact(attributes::WORDS);
        attributes::set(self.attributes().chain(more), name, value)
    }

    #[inline(always)]
    fn waits(self) -> &'a [Word] {
        &self.fixed[WAITS..ENDED_ACTIVITY]
    }

    #[inline]
    fn attributes(self) -> impl Iterator<Item = &'a [Word]> + Clone {
        self.fixed[ATTRIBUTES..].chunks_exact(attributes::WORDS)
    }
}

/// A slot as it was read. The reader's `SlotSnapshot` describes the fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs)]
pub struct SlotData {
    pub index: u32,
    pub process: u64,
    pub identity: Identity,
    pub tenant: Tenant,
    pub polling: Polling,
    pub parked: bool,
    pub orderly_at: u64,
    pub unsettled: bool,
    pub state: Option<State>,
    pub activity: Option<Activity>,
    pub route: NameId,
    pub waits: Vec<NameId>,
    pub last_wait: NameId,
    pub attributes: Vec<(String, String)>,
    pub progress: Option<Progress>,
}

impl SlotData {
    /// The status that the process gave when it marked its exit as orderly.
    pub fn exit_status(&self) -> Option<u8> {
        let has_status =
            self.identity.knows(ROUTES_AND_STATUSES) && self.orderly_at & HAS_STATUS != 0;
        has_status.then_some(self.orderly_at as u8)
    }

    /// Whether it has an activity that has not ended.
    pub fn has_request(&self) -> bool {
        self.activity.as_ref().is_some_and(|activity| !activity.ended)
    }
}

/// See [`SlotData`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs)]
pub struct State {
    pub name: NameId,
    pub idle: bool,
    pub since: u64,
}

/// See [`SlotData`].
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs)]
pub struct Activity {
    pub text: String,
    pub truncated: bool,
    pub since: u64,
    pub ended: bool,
}

/// Runs `take` on a body that is `process`'s throughout; `None` if it is changing hands.
#[inline]
pub(crate) fn read<T>(body: Words, process: AttachId, take: impl FnOnce(Words) -> T) -> Option<T> {
    let is_theirs = |tenure| tenure & 1 == 0 && body.get(PROCESS) == process.get();
    optimistic::try_read(body.part(TENURE, 1), |tenure| is_theirs(tenure).then(|| take(body)))?
}

/// Who is in a body, without what they are doing.
pub(crate) fn read_tenant(body: Words, index: usize, process: AttachId) -> SlotData {
    SlotData {
        index: index as u32,
        // Not loaded again: its owner may be giving the slot up.
        process: process.get(),
        identity: Identity::from_words(std::array::from_fn(|word| body.get(IDENTITY + word))),
        tenant: Tenant {
            thread_id: body.get(THREAD_ID) as u32,
            taken_at: body.get(TAKEN_AT),
            role: body.get(ROLE) as NameId,
        },
        polling: Polling::of(body.get(ROLE)),
        parked: body.get(PARKED) != 0,
        orderly_at: body.get(ORDERLY_AT),
        ..SlotData::default()
    }
}

/// Everything in a body. A record whose owner starves us is left out, and the slot marked.
pub(crate) fn read_all(view: View, body: Words, index: usize, process: AttachId) -> SlotData {
    let activity_bytes = view.geometry().activity_bytes;
    let state = read_state(body, |copy| {
        let (state, since) = (copy.get(0), copy.get(1));
        State { name: state as NameId, idle: state >> 16 != 0, since }
    });
    let details = optimistic::read(body.part(THREAD_ID, 1), |link| {
        annex::read(view, (link >> ANNEX_SHIFT) as usize, process, |annex| {
            let more = annex.iter().flat_map(|annex| annex.attributes.records(attributes::WORDS));
            let records = body.part(ATTRIBUTES, ATTRIBUTE_WORDS).records(attributes::WORDS);
            let job = body.part(PROGRESS, progress::WORDS);
            (
                Vec::from_iter(
                    records.chain(more).filter_map(|it| attributes::read(it).transpose()),
                ),
                progress::read(job, annex.map(|annex| annex.counters)),
            )
        })
    });
    let (attributes, progress) = details.unwrap_or_else(|busy| (Vec::new(), Err(busy)));
    let route = read_route(body);
    let activity =
        read_activity(body, activity_record(body, activity_bytes), activity_bytes, usize::MAX);
    let waits = body.part(WAITS, waits::WORDS);
    SlotData {
        unsettled: state.is_err()
            || progress.is_err()
            || activity.is_err()
            || attributes.iter().any(Result::is_err),
        state: state.unwrap_or(None),
        activity: activity.unwrap_or(None),
        // If it has changed, it may be that of another activity.
        route: if read_route(body) == route { route } else { 0 },
        waits: Stack::load(waits).names().collect(),
        last_wait: waits::last(waits),
        attributes: attributes.into_iter().flatten().collect(),
        progress: progress.unwrap_or(None),
        ..read_tenant(body, index, process)
    }
}

#[inline]
pub(super) fn read_route(body: Words) -> NameId {
    let writer = Identity::from_words([body.get(IDENTITY), 0, 0, 0]);
    if writer.knows(ROUTES_AND_STATUSES) { (body.get(ROUTE) >> ROUTE_SHIFT) as NameId } else { 0 }
}

pub(super) fn read_state<T>(body: Words, load: impl Fn(Words) -> T) -> Result<Option<T>> {
    let record = body.part(STATE, two_copy::words(STATE_WIDTH));
    two_copy::read(record, STATE_WIDTH, |copy, _| (copy.get(0) != 0).then(|| load(copy)))
}

pub(super) fn activity_record(body: Words, activity_bytes: usize) -> Words {
    body.part(ACTIVITY, two_copy::words(activity_width(activity_bytes)))
}

/// Copies at most `text_words` words of the text.
pub(super) fn read_activity(
    fixed: Words,
    record: Words,
    activity_bytes: usize,
    text_words: usize,
) -> Result<Option<Activity>> {
    let width = activity_width(activity_bytes);
    two_copy::read(record, width, |copy, sequence| {
        let (length, since) = (copy.get(0), copy.get(1));
        (since != 0).then(|| Activity {
            text: copy.part(2, text_words.min(width - 2)).text(length as u32 as usize),
            truncated: length >> 32 != 0,
            since,
            ended: has_ended(fixed, sequence),
        })
    })
}

/// The end of a later activity may be seen before its start, and means that this one is over too.
pub(super) fn has_ended(body: Words, sequence: u64) -> bool {
    body.get(ENDED_ACTIVITY) >= sequence
}
