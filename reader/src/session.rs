//! One reading of a segment: what the layout finds, as snapshot types.

use std::collections::HashMap;
use std::time::SystemTime;

use shmstat_layout::counts::exemplar::{self, ExemplarData};
use shmstat_layout::counts::kind::Kind;
use shmstat_layout::counts::notes::{self, Notes};
use shmstat_layout::counts::totals::{self, ProcessShare, Query, Scratch, SeriesTotals};
use shmstat_layout::memory::access::{AttachId, Budget, View};
use shmstat_layout::memory::identity::{Identity, Life, Sign};
use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::memory::switch::Switch;
use shmstat_layout::model::fault::{Fault, Result};
use shmstat_layout::sets::member::Times;
use shmstat_layout::sets::names::{self, NameId};
use shmstat_layout::state::departed::Departed;
use shmstat_layout::state::departure::{self, Census};
use shmstat_layout::state::slot::SlotData;
use shmstat_layout::sys::{self, Probe, WaitStatus, system_time};

use shmstat_layout::memory::header;
use shmstat_layout::state::{lookup, upgrade};

use crate::ExitCause;
use crate::extent::FileExtent;
use crate::snapshot::*;

pub(crate) struct Session<'a> {
    pub view: View<'a>,
    extent: &'a FileExtent<'a>,
    scratch: &'a mut Scratch,
    probe: Probe<'a>,
    /// Each process is probed once, so that all parts of a snapshot agree about it.
    lives: HashMap<AttachId, Life>,
    names: HashMap<NameId, String>,
    /// The first slot of the one process that is being read, if only one is.
    subject: Option<SlotData>,
}

impl<'a> Session<'a> {
    pub fn new(extent: &'a FileExtent<'a>, scratch: &'a mut Scratch) -> Self {
        scratch.budget = Budget::default();
        let (view, probe) = (extent.view(), extent.probe());
        Self {
            view,
            extent,
            scratch,
            probe,
            lives: HashMap::new(),
            names: HashMap::new(),
            subject: None,
        }
    }

    /// Goes on under another budget, and gives back what was left of the last.
    pub fn replace_budget(&mut self, budget: Budget) -> Budget {
        std::mem::replace(&mut self.scratch.budget, budget)
    }

    pub fn is_alive(&mut self, process: AttachId) -> bool {
        life_of(&mut self.lives, &mut self.probe, process) == Life::Alive
    }

    /// Who `process` is; nobody once it has been folded.
    pub fn tenant(&mut self, process: AttachId) -> Option<&SlotData> {
        match &self.subject {
            Some(slot) if slot.process == process.get() => Some(slot),
            _ => self.probe.tenant(process),
        }
    }

    /// Reads one process's slots, and the kinds that `read_kinds` gives. `None` unless it is alive.
    pub fn process<E>(
        &mut self,
        id: AttachId,
        read_kinds: impl FnOnce(&mut Self) -> Result<(Vec<KindSnapshot>, Vec<SkippedKind>), E>,
        failed: impl Fn(Fault) -> E,
    ) -> Result<Option<ProcessSnapshot>, E> {
        let mut slots = lookup::slots_of(self.view, id).map_err(&failed)?;
        let Some(first) = slots.first().cloned() else { return Ok(None) };
        self.subject = Some(first.clone());
        let (mut kinds, skipped) = read_kinds(self)?;
        // Last: if it lives now, no fold has taken anything from under us.
        if !self.is_alive(id) {
            return Ok(None);
        }
        kinds.retain(|kind| !kind.series.is_empty());
        departure::hide_parked(&mut slots);
        let clock = Clock::now();
        let slots =
            slots.into_iter().map(|slot| self.slot(slot, clock, None)).collect::<Result<_>>();
        Ok(Some(ProcessSnapshot {
            taken_at: system_time(clock.wall),
            process: process(&first, clock),
            slots: slots.map_err(failed)?,
            kinds,
            skipped,
        }))
    }

    pub fn kind(&mut self, kind: Kind, query: Query) -> Result<Option<KindSnapshot>> {
        let Self { view, scratch, lives, probe, .. } = self;
        let wants_tenants = query.shares;
        let mut is_alive = |process| match query.process {
            Some(subject) => process == subject,
            None => {
                life_of(lives, probe, process) == Life::Alive
                    && (!wants_tenants || probe.tenant(process).is_some())
            }
        };
        let Some(totals) = totals::read(*view, kind, query, scratch, &mut is_alive)? else {
            return Ok(None);
        };
        // A gauge that is combined as `Each` has shares unasked. If one of their processes has been
        // folded since, its share can no longer be named, and so must not be in the total either.
        let mut shares = totals.series.iter().flat_map(|series| &series.shares);
        if !wants_tenants && shares.any(|share| probe.tenant(share.process).is_none()) {
            return self.kind(kind, Query { shares: true, ..query });
        }
        let clock = Clock::now();
        // Collecting results would not know their number, and move them again and again.
        let mut series = Vec::with_capacity(totals.series.len());
        for found in totals.series {
            series.push(self.series(found, totals.times, clock)?);
        }
        Ok(Some(KindSnapshot {
            series,
            definition: totals.definition,
            other_definitions: totals.other_definitions,
            series_limit: totals.series_limit,
            evicted: totals.evicted,
            created_at: system_time(totals.times.created_at),
            reset_at: optional_time(totals.times.reset_at),
            extremes_reset_at: optional_time(totals.times.extremes_reset_at),
        }))
    }

    fn series(
        &mut self,
        series: SeriesTotals,
        kind: Times,
        clock: Clock,
    ) -> Result<SeriesSnapshot> {
        let own = series.times;
        // A reset of the kind before the series was created is no reset of the series.
        let latest = |own_reset: u64, of_kind: u64| {
            optional_time(own_reset.max(if of_kind >= own.created_at { of_kind } else { 0 }))
        };
        let mut shares = Vec::with_capacity(series.shares.len());
        for share in series.shares {
            shares.extend(self.share(share, clock)?);
        }
        Ok(SeriesSnapshot {
            shares,
            exemplars: if series.exemplars.is_empty() {
                Vec::new()
            } else {
                self.exemplars(series.exemplars)
            },
            overflow: series.member.is_reserved(),
            labels: series.labels,
            text: series.text.map(|text| self.open(text)).filter(|text| !text.is_empty()),
            created_at: system_time(own.created_at),
            reset_at: latest(own.reset_at, kind.reset_at),
            extremes_reset_at: latest(own.extremes_reset_at, kind.extremes_reset_at),
            unsettled: series.unsettled,
            total: series.total,
            live: series.live,
            exited: series.exited,
        })
    }

    fn exemplars(&self, found: Vec<ExemplarData>) -> Vec<Exemplar> {
        let exemplar = |ExemplarData { field, value, at, text, .. }| {
            // A text that is withheld from this reader opens as none.
            let labels = exemplar::labels(&self.open(text)).filter(|labels| !labels.is_empty())?;
            Some(Exemplar { field, value, at: system_time(at), labels })
        };
        let mut all = Vec::from_iter(found.into_iter().filter_map(exemplar));
        all.sort_by(|a, b| a.field.cmp(&b.field).then(a.value.total_cmp(&b.value)));
        all
    }

    fn share(&mut self, share: ProcessShare, clock: Clock) -> Result<Option<Share>> {
        let Some(slot) = self.tenant(share.process) else {
            return Ok(None);
        };
        let (process, role) = (process(slot, clock), slot.tenant.role);
        Ok(Some(Share {
            process,
            role: self.name(role)?,
            restarted_at: optional_time(share.restarted_at),
            values: share.values,
        }))
    }

    /// Reads all that is not a kind, and ends the reading.
    pub fn snapshot(
        &mut self,
        kinds: Vec<KindSnapshot>,
        skipped: Vec<SkippedKind>,
    ) -> Result<Snapshot> {
        let Self { view, extent, lives, probe, .. } = self;
        let census = departure::census(*view, &mut |process| life_of(lives, probe, process))?;
        let (segment, clock) = (segment_info(extent, &census)?, Clock::now());
        // They only add detail, so damage to them must not cost the totals. `check` reports it.
        let mut notes = notes::read(*view).unwrap_or_default();
        let slots = census.slots.into_iter().map(|slot| {
            let notes = notes.get(&slot.process);
            self.slot(slot, clock, notes)
        });
        let slots = slots.collect::<Result<_>>()?;
        let departures = census.departures.into_iter().rev().map(|departed| {
            let notes = notes.remove(&departed.slot.process).unwrap_or_default();
            self.departure(departed, notes)
        });
        let mut departures: Vec<Departure> = departures.collect::<Result<_>>()?;
        departures.sort_by_key(|departure| {
            std::cmp::Reverse((departure.left_at.is_none(), departure.left_at))
        });
        let shortage = |shortage: Shortage| shortage.read(self.view.header());
        Ok(Snapshot {
            taken_at: system_time(clock.wall),
            segment,
            slots,
            departures,
            exits: Exits::new(census.exits, departure::counted_causes(self.view)),
            shortages: Shortages {
                dropped_updates: shortage(Shortage::DroppedUpdates),
                slots: shortage(Shortage::Slots),
                memory: shortage(Shortage::Memory),
                attach: shortage(Shortage::Attach),
                series: shortage(Shortage::Series),
                labels: shortage(Shortage::Labels),
                values: shortage(Shortage::Values),
                slot_details: shortage(Shortage::SlotDetails),
            },
            kinds,
            skipped,
        })
    }

    fn departure(&mut self, departed: Departed, mut notes: Notes) -> Result<Departure> {
        let Departed { mut slot, noticed_at, mut requests, other_requests, cause, .. } = departed;
        // Its own pair of clocks: ours may be of a later boot.
        let clock = Clock::at_attach(&slot.identity);
        let (orderly_at, own_status) = (slot.orderly_at, slot.exit_status());
        let mut in_flight = other_requests + usize::from(slot.has_request());
        // Those that were noted come first, since a process may end its requests on its way out.
        if let Some(first) = notes.requests.0.first() {
            slot = first.clone();
            (requests, in_flight) = std::mem::take(&mut notes.requests);
        } else if requests.is_empty() && slot.has_request() {
            requests.push(slot.clone());
        }
        let folded_at = Some(noticed_at).filter(|&at| at != 0);
        let noticed_at = notes.gone_at.or(notes.failed_at).into_iter().chain(folded_at).min();
        let status = notes.status.map(WaitStatus);
        let unnoted = if orderly_at != 0 { ExitCause::Exit } else { cause };
        let requests = requests.into_iter().map(|slot| self.slot(slot, clock, Some(&notes)));
        let requests: Vec<_> = requests.collect::<Result<_>>()?;
        Ok(Departure {
            slot: self.slot(slot, clock, Some(&notes))?,
            orderly: orderly_at != 0,
            left_at: optional_time(orderly_at).or(noticed_at.map(system_time)),
            cause: notes.cause.unwrap_or(unnoted),
            exit_status: status.map_or(own_status.map(i32::from), |status| status.code()),
            signal: status.and_then(|status| status.signal()),
            rss_bytes: notes.resident_bytes,
            stack: notes.stack.map(|stack| self.open(stack)).filter(|stack| !stack.is_empty()),
            requests_omitted: in_flight.saturating_sub(requests.len()) as u32,
            requests,
        })
    }

    fn slot(
        &mut self,
        slot: SlotData,
        clock: Clock,
        notes: Option<&Notes>,
    ) -> Result<SlotSnapshot> {
        let stack =
            notes.and_then(|notes| notes.stack_of(&slot)).map(|stack| self.open(stack.clone()));
        let route =
            (slot.route != 0 && slot.has_request()).then(|| self.name(slot.route)).transpose()?;
        let clock = clock.of(&slot.identity);
        let state = |state: shmstat_layout::state::slot::State| {
            Ok(StateSnapshot {
                name: self.name(state.name)?,
                idle: state.idle,
                since: clock.at(state.since),
            })
        };
        Ok(SlotSnapshot {
            state: slot.state.map(state).transpose()?,
            index: slot.index,
            process: process(&slot, clock),
            thread_id: Some(slot.tenant.thread_id).filter(|&id| id != 0 && !slot.parked),
            started_at: clock.at(slot.tenant.taken_at),
            role: self.name(slot.tenant.role)?,
            activity: slot.activity.map(|activity| ActivitySnapshot {
                text: self.open(activity.text),
                truncated: activity.truncated,
                since: clock.at(activity.since),
                ended: activity.ended,
            }),
            route,
            stack: stack.filter(|stack| !stack.is_empty()),
            waits: slot.waits.iter().map(|&wait| self.name(wait)).collect::<Result<_>>()?,
            last_wait: (slot.last_wait != 0).then(|| self.name(slot.last_wait)).transpose()?,
            attributes: slot
                .attributes
                .into_iter()
                .map(|(name, value)| (name, self.open(value)))
                .collect(),
            progress: slot.progress.map(|progress| ProgressSnapshot {
                name: progress.name,
                phase: progress.phase,
                done: progress.done,
                total: progress.total,
                counters: progress.counters,
                since: clock.at(progress.since),
            }),
            task: slot.polling.phase().map(|phase| TaskSnapshot {
                phase: TaskPhase::of(phase),
                since: clock.at(slot.polling.since()),
                offloaded: slot.polling.is_offloaded(),
            }),
            polling: slot.polling.borrower(),
            unsettled: slot.unsettled,
        })
    }

    fn open(&self, stored: String) -> String {
        self.view.geometry().secrecy.open(stored)
    }

    fn name(&mut self, id: NameId) -> Result<String> {
        if let Some(name) = self.names.get(&id) {
            return Ok(name.clone());
        }
        let name = names::name(self.view, id)?.unwrap_or_default();
        self.names.insert(id, name.clone());
        Ok(name)
    }
}

fn life_of(known: &mut HashMap<AttachId, Life>, probe: &mut Probe, process: AttachId) -> Life {
    *known.entry(process).or_insert_with(|| probe.life_of(process))
}

fn segment_info(extent: &FileExtent, census: &Census) -> Result<SegmentInfo> {
    let (file, geometry, header) = (extent.file, extent.file.geometry(), extent.file.header());
    let [mode, owner, group] = file.permissions().map_or([None; 3], |all| all.map(Some));
    let mut processes =
        Vec::from_iter(census.slots.iter().map(|slot| (slot.process, slot.identity)));
    processes.dedup_by_key(|&mut (process, _)| process);
    let is_portable = file.needs_portable_backend()
        || processes.iter().any(|(_, identity)| identity.is_portable())
        || (processes.is_empty() || census.unconfirmed > 0) && Sign::any_announced(header);
    let required = upgrade::required(header);
    let wanted = required.max(if is_portable { upgrade::CLASSIC_LOCKS } else { 0 });
    let outdated = processes.iter().filter(|(_, identity)| !identity.knows(wanted));
    Ok(SegmentInfo {
        name: file.name(),
        id: geometry.id,
        format_version: geometry.version.max(required).max(header::lowest_reader(header)),
        created_at: system_time(geometry.created_at),
        restored_as_of: optional_time(extent.view().restored_as_of()),
        unlinked: file.is_unlinked(),
        size: geometry.published_words(header) as u64 * 8,
        max_size: geometry.max_words() as u64 * 8,
        slots_used: census.slots_used as u32,
        max_slots: geometry.slots as u32,
        activity_bytes: geometry.activity_bytes as u32,
        processes: census.processes as u32,
        mode,
        owner,
        group,
        backend: if is_portable { Backend::Portable } else { Backend::Linux },
        unconfirmed_exits: census.unconfirmed as u32,
        outdated_processes: outdated.count() as u32,
        private_texts: !geometry.secrecy.is_plain(),
        texts: texts(geometry),
        switched_off: SwitchedOff {
            activities: Switch::Activities.is_off(header),
            waits: Switch::Waits.is_off(header),
            kinds: Kind::switched_off(extent.view())?,
        },
    })
}

pub(crate) fn texts(geometry: &header::Geometry) -> Texts {
    if geometry.secrecy.is_locked() { Texts::Withheld } else { Texts::Shown }
}

pub(crate) fn process(slot: &SlotData, clock: Clock) -> Process {
    Process {
        attach_id: slot.process,
        pid: slot.identity.pid,
        pid_namespace: slot.identity.pid_namespace_inode(),
        started_at: clock.of(&slot.identity).at(slot.identity.attached),
    }
}

fn optional_time(nanoseconds: u64) -> Option<SystemTime> {
    (nanoseconds != 0).then(|| system_time(nanoseconds))
}

/// One instant on both clocks, by which a slot's monotonic times become wall times.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    wall: u64,
    monotonic: u64,
}

impl Clock {
    pub fn now() -> Self {
        let (wall, monotonic) = sys::both_clocks();
        Self { wall, monotonic }
    }

    fn at_attach(process: &Identity) -> Self {
        Self { wall: process.attached_wall, monotonic: process.attached }
    }

    /// The clock for the times of `process`: its own, which is the same for every reader, moved by
    /// as much as the wall clock has stepped since, which keeps ages right. The step is rounded, so
    /// that an inexact reading of the clocks is not taken for one.
    fn of(self, process: &Identity) -> Self {
        const MILLISECOND: i64 = 1_000_000;
        let own = Self::at_attach(process);
        let step = self.gap().wrapping_sub(own.gap()) as i64;
        let step = step.saturating_add(MILLISECOND / 2).div_euclid(MILLISECOND);
        Self { wall: own.wall.wrapping_add_signed(step.wrapping_mul(MILLISECOND)), ..own }
    }

    fn gap(self) -> u64 {
        self.wall.wrapping_sub(self.monotonic)
    }

    fn at(self, monotonic: u64) -> SystemTime {
        system_time(self.wall.saturating_add_signed(monotonic.wrapping_sub(self.monotonic) as i64))
    }
}
