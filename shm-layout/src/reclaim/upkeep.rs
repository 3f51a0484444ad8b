//! A *round* of upkeep: folding the dead, and then collecting garbage if that is due.
//!
//! A round takes time in proportion to the segment, so a recording call takes only one short step of it.
//! What the round has found so far stays in the process's own memory. The fold lock is a
//! [lease](crate::memory::lease) that is held only during a step, so a worker that goes idle in the middle of
//! a round holds nobody up. Others begin rounds of their own, and find done whatever it has finished.
//!
//! ```text
//! header   who paused last │ when │ how many rounds have paused since one ended
//! ```
//!
//! Those words are hints. The first two keep busy workers from doing the same work side by side. The
//! third grows if no worker lives long enough to end a round, and then makes the steps longer.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use crate::memory::access::{AttachId, Effort, Folded, Writer};
use crate::memory::header::{FOLD_LOCK, PAUSED_AT, PAUSED_BY, PAUSED_ROUNDS, ROOM, SWEEPS};
use crate::memory::lease::Lease;
use crate::memory::pace::Pace;
use crate::model::fault::Result;
use crate::reclaim::{collect, fold};
use crate::space::heap;
use crate::state::{fold_log, upgrade};

/// For this many nanoseconds after a live process has paused, the upkeep is left to it.
const TURN: u64 = 20_000_000;
/// After this many rounds have paused and none has ended, each further half as many double a step.
const PATIENCE: u64 = 64;

/// Runs a whole round, unless somebody else is in the middle of a step.
pub fn run(writer: Writer, effort: Effort) -> Result<Folded> {
    Upkeep::default().step(writer, Some(effort), &mut { Pace::UNLIMITED })
}

/// Frees garbage if there is enough of it, and folds nobody.
pub(crate) fn collect_if_due(writer: Writer) -> Result<()> {
    let is_due = collect::is_due(writer, Effort::BeforeGrowing);
    match (is_due && fold_log::unfinished(*writer).is_none()).then(|| lock(writer)).flatten() {
        Some(_lock) => {
            Round::new(writer, None).step(writer, &mut { Pace::UNLIMITED }).0.transpose().map(drop)
        }
        None => Ok(()),
    }
}

/// Whether some process has paused a round, and none has ended since.
pub fn is_behind(writer: Writer) -> bool {
    writer.word(PAUSED_ROUNDS).get() > 0
}

/// Whether a fold is under way. Unlike a collection, that is sure to make room.
pub fn is_folding(writer: Writer) -> bool {
    fold_log::unfinished(*writer).is_some()
}

fn lock(writer: Writer) -> Option<Lease> {
    let lock = Lease::try_take(writer, FOLD_LOCK)?;
    if lock.taken_over {
        // Only a new round repairs what the last holder was in the middle of, so end the paused ones.
        writer.word(SWEEPS).add(1, Relaxed);
        heap::note_loose(writer, heap::DEBRIS);
    }
    Some(lock)
}

/// One process's round, while that is paused.
#[derive(Default)]
pub struct Upkeep<'a>(Option<Round<'a>>);

struct Round<'a> {
    work: Pin<Box<dyn Future<Output = Result<()>> + 'a>>,
    shared: Rc<(Pace, Cell<Folded>)>,
    /// The count of sweeps when it paused. After another, the blocks that it knows may be anything.
    sweeps: u64,
}

impl<'a> Round<'a> {
    /// With no `effort`, it only collects.
    fn new(writer: Writer<'a>, effort: Option<Effort>) -> Self {
        let shared = Rc::<(Pace, Cell<Folded>)>::default();
        let (own, writer) = (Rc::clone(&shared), writer.without_folding());
        let work = Box::pin(async move {
            let (pace, done) = &*own;
            if let Some(effort) = effort {
                Box::pin(fold::fold_dead(writer, effort, pace, done)).await?;
            }
            if effort.is_none_or(|effort| collect::is_due(writer, effort)) {
                let made_room = || done.update(|done| Folded { made_room: true, ..done });
                Box::pin(collect::collect(writer, pace, made_room)).await?;
            }
            Ok(())
        });
        Self { work, shared, sweeps: 0 }
    }

    /// Its result if it has ended, and what this step did. The caller holds the fold lock.
    fn step(&mut self, writer: Writer, allowance: &mut usize) -> (Option<Result<()>>, Folded) {
        let (pace, done) = &*self.shared;
        let result = pace.step(self.work.as_mut(), *allowance);
        (*allowance, self.sweeps) = (pace.left(), writer.word(SWEEPS).get());
        if done.get().made_room {
            writer.word(ROOM).set(writer.room().wrapping_add(1));
        }
        (result, done.take())
    }
}

impl<'a> Upkeep<'a> {
    /// Whether it has a round to go on with.
    pub fn is_paused(&self) -> bool {
        self.0.is_some()
    }

    /// Goes on with the paused round. If there is none, or it ends, begins one with the `effort`, if any.
    /// It spends from `allowance`, which is in nanoseconds.
    pub fn step(
        &mut self,
        writer: Writer<'a>,
        effort: Option<Effort>,
        allowance: &mut usize,
    ) -> Result<Folded> {
        upgrade::check(*writer)?;
        let may_go = *allowance == Pace::UNLIMITED || *allowance > 0 && !is_anothers_turn(writer);
        let Some(_lock) = may_go.then(|| lock(writer)).flatten() else {
            return Ok(Folded::default());
        };
        let paused_rounds = writer.word(PAUSED_ROUNDS);
        let doublings = (paused_rounds.get().saturating_sub(PATIENCE / 2) / (PATIENCE / 2)).min(20);
        let mut left = allowance.saturating_mul(1 << doublings);
        let old = self.0.take().filter(|round| round.sweeps == writer.word(SWEEPS).get());
        let new = effort.into_iter().map(|effort| (Round::new(writer, Some(effort)), true));
        let mut all = Folded { ran: true, ..Folded::default() };
        for (mut round, is_new) in old.map(|round| (round, false)).into_iter().chain(new) {
            let (result, done) = round.step(writer, &mut left);
            all.processes += done.processes;
            all.made_room |= done.made_room;
            *allowance = left.min(*allowance);
            let Some(result) = result else {
                writer.word(PAUSED_BY).set(writer.id.get());
                writer.word(PAUSED_AT).set(writer.host.wall_clock());
                paused_rounds.set(paused_rounds.get().saturating_add(is_new.into()));
                self.0 = Some(round);
                break;
            };
            if paused_rounds.get() > 0 {
                paused_rounds.set(0);
            }
            result?;
            if left == 0 {
                break;
            }
        }
        Ok(all)
    }
}

fn is_anothers_turn(writer: Writer) -> bool {
    let other = AttachId::from_word(writer.word(PAUSED_BY).get()).filter(|&id| id != writer.id);
    is_behind(writer)
        && other.is_some_and(|other| {
            writer.host.wall_clock().abs_diff(writer.word(PAUSED_AT).get()) < TURN
                && !writer.is_dead(other)
        })
}
