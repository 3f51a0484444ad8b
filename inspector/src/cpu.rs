//! CPU time by role, as a counter. The sum over live processes would fall at every exit.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use shmstat_reader::prometheus::Page;
use shmstat_reader::{Error, Reader, Snapshot, Usage};

use crate::source;

#[derive(Default)]
pub struct Cpu {
    /// The segment that is being watched, and since when.
    watched: Option<(u128, SystemTime)>,
    /// By attach id, the CPU time at the last look.
    seen: HashMap<u64, Duration>,
    by_role: BTreeMap<String, Duration>,
}

impl Cpu {
    /// Counts what has been used since the last look, and returns what it saw.
    pub fn look(&mut self, reader: &Reader) -> Result<(Snapshot, HashMap<u64, Usage>), Error> {
        let (snapshot, usage) = (reader.snapshot_with(&source::without_kinds())?, reader.usage()?);
        if self.watched.take_if(|(id, _)| *id != snapshot.segment.id).is_some() {
            self.seen.clear();
        }
        let (_, since) = *self.watched.get_or_insert((snapshot.segment.id, snapshot.taken_at));
        let mut before = std::mem::take(&mut self.seen);
        // A process is of the first role that its slots have.
        let mut slots = Vec::from_iter(&snapshot.slots);
        slots.sort_by_key(|slot| slot.role.is_empty());
        for slot in slots {
            let process = slot.process.attach_id;
            if self.seen.contains_key(&process) {
                continue;
            }
            let is_new = slot.process.started_at > since;
            let last = before.remove(&process).or(is_new.then_some(Duration::ZERO));
            let now = usage.get(&process).map(|usage| usage.cpu_time);
            if let Some(now) = now {
                let used = now.saturating_sub(last.unwrap_or(now));
                *self.by_role.entry(slot.role.clone()).or_default() += used;
            }
            self.seen.extend(now.max(last).map(|time| (process, time)));
        }
        Ok((snapshot, usage))
    }

    pub fn add_to(&self, page: Page) -> Page {
        let series = self.by_role.iter();
        let series = series.map(|(role, used)| (vec![("role", &**role)], used.as_secs_f64()));
        let help = "CPU time that processes have used since the exporter started.";
        page.exporter_metric("cpu_seconds_total", help, series)
    }
}
