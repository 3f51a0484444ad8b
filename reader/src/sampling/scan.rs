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
use shmstat_layout::state::slot_table;
use shmstat_layout::sys::SegmentFile;

use crate::extent::FileExtent;
use crate::session::{self, Clock};
use crate::{Error, Process};

/// A probe is a system call that takes longer the more processes there are, so each process is
/// probed this often and not at every tick.
const PROBE_EVERY: Duration = Duration::from_millis(750);
/// The first probes after the one at first sight are spread over this many moments.
const PROBE_PHASES: u32 = 64;

#[derive(Default)]
pub(super) struct Scanner {
    names: Names,
    processes: HashMap<AttachId, Known>,
    scans: u64,
}

struct Known {
    /// `None` once it is known to be dead.
    process: Option<Process>,
    probe_at: Instant,
    last_scan: u64,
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
        let present = self.processes.values().filter(|known| known.last_scan == self.scans);
        present.filter_map(|known| Some(known.process?.attach_id))
    }

    fn scan_view(
        &mut self,
        extent: &FileExtent,
        with_activities: bool,
        mut visit: impl FnMut(Seen, View, &mut Names) -> Result<()>,
    ) -> Result<()> {
        let (now, view, mut probe) = (Instant::now(), extent.view(), extent.probe());
        self.scans += 1;
        let mut present = 0;
        for (index, id) in slot_table::owners(view) {
            let mut is_alive = || probe.life_of(id) == Life::Alive;
            let known = match self.processes.entry(id) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let Some(tenant) = slot_table::read_tenant(view, index, id)? else { continue };
                    let phase = id.get() as u32 % PROBE_PHASES + 1;
                    new.insert(Known {
                        process: is_alive().then(|| session::process(&tenant, Clock::now())),
                        probe_at: now + PROBE_EVERY * phase / PROBE_PHASES,
                        last_scan: 0,
                    })
                }
            };
            present += usize::from(known.last_scan != self.scans);
            known.last_scan = self.scans;
            if now >= known.probe_at {
                known.process.take_if(|_| !is_alive());
                known.probe_at = now + PROBE_EVERY;
            }
            if let Some(process) = known.process
                && let Some((glance, activity)) =
                    slot_table::glance(view, index, id, with_activities)?
                && self.names.get(view, glance.role)? != TOOL_ROLE
            {
                visit(Seen { index, process, glance, activity }, view, &mut self.names)?;
            }
        }
        if self.processes.len() > 2 * present {
            self.processes.retain(|_, known| known.last_scan == self.scans);
        }
        Ok(())
    }
}

/// The names of roles, states and waits, by id. They never change.
#[derive(Default)]
pub(super) struct Names(Vec<Option<Box<str>>>);

impl Names {
    /// Empty for no name.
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
