//! Writing [notes], and forgetting those of processes that are no longer listed.
//!
//! Whoever inserts a process's cause also counts it, so each is counted at most once. A fold counts a
//! process that has none as unknown, and a cause that comes after that is shown but not counted.

use std::cmp::Reverse;
use std::collections::HashSet;

use crate::counts::notes::{self, CAUSE, FAILURE, GONE, REQUESTS, STATUS};
use crate::memory::access::{AttachId, View, Writer};
use crate::memory::identity::{Identity, Life};
use crate::model::exit_cause::ExitCause;
use crate::model::fault::{Fault, Result};
use crate::model::limits::DEFAULT_SERIES_LIMIT;
use crate::ops::exports::RegisterError;
use crate::ops::registration::Registration;
use crate::reclaim::upkeep;
use crate::sets::member::Draft;
use crate::sets::names::{self, TOOL_ROLE};
use crate::sets::set::Set;
use crate::space::heap;
use crate::state::departed::Departed;
use crate::state::roster::{self, Roster};
use crate::state::slot::SlotData;
use crate::state::{departure, lookup, upgrade};

/// Every snapshot decodes the requests that are kept. So past this many, older processes lose theirs.
const MOST_REQUESTS: u64 = 4096;
/// A process that was folded longer ago, in nanoseconds, is not one that its parent has just reaped.
const JUST_NOW: u64 = 60_000_000_000;

/// The notes, open for writing.
pub struct Notebook<'a> {
    writer: Writer<'a>,
    registration: &'a Registration,
    series: Set<'a>,
}

/// Runs `work` on the notes. The calling process must have a home.
pub fn with<T>(writer: Writer, work: impl FnOnce(&Notebook) -> Result<T>) -> Result<T> {
    upgrade::check(*writer)?;
    // A fold would count the very process that we are about to explain as unknown.
    let writer = writer.without_folding();
    let registration =
        Registration::open(writer, &notes::definition()).map_err(|error| match error {
            RegisterError::Fault(fault) => fault,
            RegisterError::Collision { .. } => Fault::Full,
        })?;
    let done = registration.kind.open(*writer).and_then(|region| {
        let notebook = Notebook { writer, registration: &registration, series: region.series() };
        let done = work(&notebook);
        notebook.prune().and(done)
    });
    registration.close(writer).and(upkeep::collect_if_due(writer)).and(done)
}

/// The newest process that has `pid` in the namespace of `asker`: a live one, or else one that has just gone.
/// Our own commands are passed over.
pub fn find(writer: Writer, asker: Identity, pid: u32, alive: bool) -> Result<Option<SlotData>> {
    let is_it = |slot: &SlotData| {
        (slot.identity.pid, slot.identity.pid_namespace) == (pid, asker.pid_namespace)
    };
    let mut roster = Roster::default();
    for process in lookup::with_pid(*writer, pid)?.into_iter().rev() {
        if let Some(slot) = roster.tenant(*writer, process)?.filter(|slot| is_it(slot))
            && (writer.life_of(process) == Life::Alive) == alive
        {
            let is_tool = slot.tenant.role != 0
                && names::name(*writer, slot.tenant.role)?.is_some_and(|role| role == TOOL_ROLE);
            return Ok((!is_tool).then(|| slot.clone()));
        }
    }
    let since = writer.host.wall_clock().saturating_sub(JUST_NOW);
    let folded = if alive { Vec::new() } else { departure::folded(*writer)? };
    let recent = folded.into_iter().filter(|gone| gone.noticed_at > since && is_it(&gone.slot));
    Ok(recent.max_by_key(|gone| gone.noticed_at).map(|gone| gone.slot))
}

/// The requests that a live process has in flight, for [`Notebook::requests`].
pub fn requests_of(view: View, process: AttachId) -> Result<Vec<Vec<u8>>> {
    let departed = Departed::of(view, lookup::slots_of(view, process)?)?;
    Ok(departed.map(|departed| departed.encode_requests()).unwrap_or_default())
}

impl Notebook<'_> {
    /// Notes and counts why `process` dies or has died, unless that is known.
    pub fn cause(&self, process: AttachId, cause: ExitCause) -> Result<()> {
        if self.add(process, CAUSE, cause as u64, "")?
            && roster::processes(*self.writer)?.contains(&process)
        {
            departure::count_cause(self.writer, cause);
        }
        Ok(())
    }

    /// Notes what `waitpid` has just given for `process`.
    pub fn status(&self, process: AttachId, status: i32) -> Result<()> {
        self.add(process, STATUS, u64::from(status as u32), "").map(drop)
    }

    /// Notes that `process` has just been found gone.
    pub fn gone(&self, process: AttachId, resident_bytes: Option<u64>) -> Result<()> {
        self.add(process, GONE, resident_bytes.unwrap_or(0), "").map(drop)
    }

    /// Notes where this process has failed.
    pub fn failure(&self, stack: &str, resident_bytes: Option<u64>) -> Result<()> {
        let stack = self.writer.series_text(stack);
        self.add(self.writer.id, FAILURE, resident_bytes.unwrap_or(0), &stack).map(drop)
    }

    /// Notes the encoded requests that `process` has in flight, unless somebody has.
    pub fn requests(&self, process: AttachId, requests: &[Vec<u8>]) -> Result<()> {
        for (number, part) in notes::parts(requests).iter().enumerate() {
            let topic = format!("{REQUESTS} {number:04}");
            if part.is_empty() || !self.add(process, &topic, requests.len() as u64, part)? {
                break;
            }
        }
        Ok(())
    }

    /// Shows the stack of one of this process's requests, in place of any other. An empty one shows none.
    pub fn stack(&self, topic: &str, stack: &str) -> Result<()> {
        let process = self.writer.id;
        if let Some(old) = self.series.find(&self.key(process, topic))? {
            self.series.remove(self.writer, old.member)?;
        }
        if !stack.is_empty() {
            self.add(process, topic, 0, &self.writer.series_text(stack))?;
        }
        Ok(())
    }

    fn key(&self, process: AttachId, topic: &str) -> Vec<u8> {
        let version = &self.registration.version;
        let key = notes::key_of(version.label_set, process, topic);
        key.finish(&version.definition).unwrap_or_default().into()
    }

    /// Says whether this was the first note on its topic.
    fn add(&self, process: AttachId, topic: &str, payload: u64, text: &str) -> Result<bool> {
        let (key, created_at) = (&self.key(process, topic), self.writer.host.wall_clock());
        if self.series.find(key)?.is_some() {
            return Ok(false);
        } else if !text.is_empty() {
            heap::require_headroom(self.writer)?;
        }
        let draft = || Draft { key, text, payload, created_at };
        let seen = self.series.insert(self.writer, draft, DEFAULT_SERIES_LIMIT as usize)?;
        Ok((seen.payload, seen.times.created_at) == (payload, created_at))
    }

    fn prune(&self) -> Result<()> {
        // In this order, since a fold lists a process before it frees its slots.
        let mut notes = notes::list(*self.writer, self.registration.kind, false)?;
        let mut listed: HashSet<u64> =
            roster::processes(*self.writer)?.into_iter().map(AttachId::get).collect();
        if notes.iter().any(|note| !listed.contains(&note.process)) {
            listed.extend(departure::folded(*self.writer)?.iter().map(|gone| gone.slot.process));
        }
        notes.sort_by_key(|note| Reverse(note.seen.times.created_at));
        let (mut requests, mut with_requests) = (0, HashSet::new());
        for note in notes {
            let are_requests = note.topic.starts_with(REQUESTS);
            if are_requests && requests < MOST_REQUESTS && with_requests.insert(note.process) {
                requests += note.seen.payload.min(MOST_REQUESTS);
            }
            if !listed.contains(&note.process)
                || are_requests && !with_requests.contains(&note.process)
            {
                self.series.remove(self.writer, note.seen.member)?;
            }
        }
        Ok(())
    }
}
