//! One look at every slot of the live processes, and what is remembered between looks.

use foldhash::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use shmstat_layout::memory::access::{AttachId, View};
use shmstat_layout::memory::identity::Life;
use shmstat_layout::model::fault::Result;
use shmstat_layout::sets::names::{self, NameId, TOOL_ROLE};
use shmstat_layout::state::glance::Glance;
use shmstat_layout::state::slot::Activity;
use shmstat_layout::state::slot_table::{self, Body};
use shmstat_layout::sys::{Probe, SegmentFile};

use crate::extent::FileExtent;
use crate::session::{self, Clock};
use crate::{Error, Process};

/// A probe is a system call, so each process is probed this often and not at every tick.
const PROBE_EVERY: Duration = Duration::from_millis(850);
/// The first probes after the one at first sight are spread over this many moments.
const PROBE_PHASES: u32 = 64;
/// Asking about a lock takes longer the more processes there are. With n times this many, only every
/// nth probe does, and the others go by the pid. They see a death, but not an `exec`.
const PROCESSES_FOR_LOCKS: usize = 250;
/// After so many ticks, the processes that have left their slots are forgotten.
const FORGET_EVERY: u64 = 32;
/// How many slots are fetched from memory together.
const BATCH: usize = 32;

#[derive(Default)]
pub(super) struct Scanner {
    names: Names,
    processes: HashMap<AttachId, Known>,
    /// By slot, a copy of what is known of its last owner. It spares a tick the hashing.
    owners: Vec<Option<(AttachId, Known)>>,
    /// The owner of each slot that was alive at the last tick.
    live: Vec<u64>,
    scans: u64,
}

#[derive(Clone, Copy)]
struct Known {
    /// `None` once it is known to be dead.
    process: Option<Process>,
    pid_namespace: u64,
    probe_at: Instant,
    probes: u32,
}

/// One slot at one tick.
pub(super) struct Seen {
    pub index: usize,
    pub process: Process,
    pub glance: Glance,
    pub activity: Option<Activity>,
}

impl Scanner {
    pub fn scan(
        &mut self,
        file: &SegmentFile,
        with_activities: bool,
        visit: impl FnMut(Seen, View, &mut Names) -> Result<()>,
    ) -> Result<(), Error> {
        let scanned = self.scan_view(&FileExtent::new(file)?, with_activities, visit);
        scanned.map_err(|fault| Error::from_fault(file.name(), fault))
    }

    pub fn live(&self) -> impl Iterator<Item = u64> {
        self.live.iter().copied()
    }

    fn scan_view(
        &mut self,
        extent: &FileExtent,
        with_activities: bool,
        mut visit: impl FnMut(Seen, View, &mut Names) -> Result<()>,
    ) -> Result<()> {
        let (now, view, mut probe) = (Instant::now(), extent.view(), extent.probe());
        let owners = Vec::from_iter(slot_table::owners(view));
        self.owners.resize(owners.last().map_or(0, |(index, _)| index + 1), None);
        self.live.clear();
        for batch in owners.chunks(BATCH) {
            let mut bodies = [None; BATCH];
            for (body, &(index, _)) in bodies.iter_mut().zip(batch) {
                *body = Body::at(view, index)?;
            }
            bodies.iter().flatten().for_each(|body| body.preload());
            for (body, &(index, id)) in bodies.iter().zip(batch) {
                let is_recent = |(owner, known): &(_, Known)| *owner == id && now < known.probe_at;
                if !self.owners[index].as_ref().is_some_and(is_recent) {
                    let known = self.look_at(view, &mut probe, index, id, now)?;
                    self.owners[index] = known.map(|known| (id, known));
                }
                let Some((_, Known { process: Some(process), .. })) = self.owners[index] else {
                    continue;
                };
                self.live.push(process.attach_id);
                if let Some((glance, activity)) =
                    body.and_then(|body| body.glance(id, with_activities))
                    && self.names.get(view, glance.role)? != TOOL_ROLE
                {
                    visit(Seen { index, process, glance, activity }, view, &mut self.names)?;
                }
            }
        }
        self.scans += 1;
        if self.scans.is_multiple_of(FORGET_EVERY) {
            // Each that still has a slot has just been probed, if that was due.
            self.processes.retain(|_, known| now < known.probe_at);
        }
        Ok(())
    }

    /// What is known of the owner of a slot, after a probe if one is due.
    fn look_at(
        &mut self,
        view: View,
        probe: &mut Probe,
        index: usize,
        id: AttachId,
        now: Instant,
    ) -> Result<Option<Known>> {
        let locks_every = (self.processes.len() / PROCESSES_FOR_LOCKS).max(1) as u32;
        let known = match self.processes.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let Some(tenant) = slot_table::read_tenant(view, index, id)? else {
                    return Ok(None);
                };
                let phase = id.get() as u32 % PROBE_PHASES + 1;
                let is_alive = probe.life_of(id) == Life::Alive;
                new.insert(Known {
                    process: is_alive.then(|| session::process(&tenant, Clock::now())),
                    pid_namespace: tenant.identity.pid_namespace,
                    probe_at: now + PROBE_EVERY * phase / PROBE_PHASES,
                    // The kernel's list of locks is then in the cache for all but the first of a tick.
                    probes: phase,
                })
            }
        };
        if now >= known.probe_at {
            (known.probe_at, known.probes) = (now + PROBE_EVERY, known.probes.wrapping_add(1));
            let by_pid = !known.probes.is_multiple_of(locks_every);
            known.process.take_if(|process| {
                !(by_pid && probe.is_running(process.pid, known.pid_namespace))
                    && probe.life_of(id) != Life::Alive
            });
        }
        Ok(Some(*known))
    }
}

/// The names of roles, states and waits, by id. They never change.
#[derive(Default)]
pub(super) struct Names(Vec<Option<Box<str>>>);

impl Names {
    /// Empty for no name.
    #[inline]
    pub fn get(&mut self, view: View, id: NameId) -> Result<&str> {
        let index = usize::from(id);
        if self.0.len() <= index {
            self.0.resize(index + 1, None);
        }
        let known = &mut self.0[index];
        if known.is_none() && id != 0 {
            *known = names::name(view, id)?.map(String::into_boxed_str);
        }
        Ok(known.as_deref().unwrap_or_default())
    }
}
