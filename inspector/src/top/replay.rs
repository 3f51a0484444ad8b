//! Reading a recording as the collector reads a segment: a reading and statistics for any moment.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde_json::json;
use shmstat_reader::{BusySlot, Departure, Exits, Process, Profile, SlotSnapshot};

use super::collect::{MOST_INTERVALS, Reading, Request, Statistics, Update, Usage, Waits};
use crate::recording::{Past, Recording};
use crate::window::Period;
use crate::{exits, json};

/// Of deaths, and of routine exits.
const MOST_DEPARTURES: usize = 256;
/// A recorder stores the usage every ten seconds, and a rate needs two of those.
const USAGE_SPAN: Duration = Duration::from_secs(30);

/// What only a reading from a recording has.
pub struct Replayed {
    /// The time that each profile of the reading's waits covers.
    pub step: Duration,
    /// How many slots were busy, and how many idle. `None` in a gap.
    pub census: Option<(u32, u32)>,
}

pub struct Replay {
    recording: Recording,
    pub period: Period,
    /// The shortest step that it can show.
    pub grain: Duration,
    /// Newest first.
    departures: Vec<Departure>,
    /// The columns of the last chart, by the time that each covers. A step needs only one more.
    profiles: HashMap<(SystemTime, Duration), Arc<Profile>>,
    statistics: Option<Arc<Statistics>>,
}

impl Replay {
    pub fn new(recording: Recording, period: Period) -> Result<Self> {
        // So that no step ends in the middle of a sample.
        let grain = recording.grain(period)?;
        let period = period.widened(grain);
        Ok(Self {
            grain,
            departures: recording.departures(period)?,
            recording,
            period,
            profiles: HashMap::new(),
            statistics: None,
        })
    }

    /// Starts a thread that answers each request, until nobody can make any.
    pub fn start(
        mut self,
        first: Request,
        requests: Receiver<Request>,
        send: impl Fn(Update) + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        thread::Builder::new().name("replay".into()).spawn(move || {
            for request in [first].into_iter().chain(&requests) {
                // A key that is held down asks faster than can be answered.
                let newest = requests.try_iter().last().unwrap_or(request);
                self.answer(&newest).into_iter().for_each(&send);
            }
        })
    }

    pub fn answer(&mut self, request: &Request) -> [Update; 2] {
        let (at, step) = (request.at.unwrap_or(self.period.to), request.interval);
        [Update::Reading(self.reading(at, step)), Update::Statistics(self.statistics(at, step))]
    }

    pub fn reading(&mut self, at: SystemTime, step: Duration) -> Result<Arc<Reading>> {
        let mut snapshot = self.recording.header.clone();
        (snapshot.taken_at, snapshot.exits) = (at, Exits::default());
        (snapshot.segment.unlinked, snapshot.segment.switched_off) = Default::default();
        let (mut gone, mut listed) = (HashSet::new(), [0; 2]);
        for departure in
            self.departures.iter().filter(|it| it.left_at.is_none_or(|time| time <= at))
        {
            let exits = &mut snapshot.exits;
            *if departure.orderly { &mut exits.orderly } else { &mut exits.unexplained } += 1;
            gone.insert(departure.slot.process);
            let listed = &mut listed[usize::from(exits::is_death(departure))];
            *listed += 1;
            snapshot.departures.extend((*listed <= MOST_DEPARTURES).then(|| departure.clone()));
        }

        // A recorder that is late misses a second, which is no gap.
        let (recent, mut last) = (Period::ending(at, self.grain + Duration::from_secs(1)), None);
        self.recording.moments(recent, |past| {
            last = Some(past);
            Ok(())
        })?;
        let census = last.as_ref().map(|past| (past.moment.busy, past.moment.idle));
        let mut usage = self.usage(at)?;
        if let Some(past) = last {
            snapshot.slots = slots(&past, usage.keys().copied(), at)?;
            snapshot.slots.retain(|slot| !gone.contains(&slot.process));
        }
        // Attach ids start again in a new segment.
        let usage = snapshot
            .slots
            .iter()
            .filter_map(|slot| Some((slot.process.attach_id, usage.remove(&slot.process)?)));
        let (usage, replayed) = (usage.collect(), Some(Replayed { step, census }));
        let waits = self.waits(at, step)?;
        Ok(Reading { snapshot, usage, waits, recreated_at: None, replayed }.into())
    }

    /// The last that was recorded by `at`.
    fn usage(&self, at: SystemTime) -> Result<HashMap<Process, Usage>> {
        let mut loads =
            self.recording.loads(Period::ending(at, USAGE_SPAN), Duration::from_secs(1))?;
        loads.retain(|load| !load.usage.is_empty());
        let Some(last) = loads.pop() else { return Ok(HashMap::new()) };
        let before: HashMap<_, _> =
            loads.last().into_iter().flat_map(|it| &it.usage).copied().collect();
        let elapsed =
            loads.last().map(|it| Period { from: it.period.to, to: last.period.to }.length());
        let usage = last.usage.iter().map(|(process, now)| {
            let used = before.get(process).and_then(|then| now.cpu_time.checked_sub(then.cpu_time));
            let cpu = used.zip(elapsed).map(|(used, elapsed)| used.div_duration_f64(elapsed));
            (*process, Usage { cpu_time: now.cpu_time, cpu, memory: now.resident_bytes })
        });
        Ok(usage.collect())
    }

    fn waits(&mut self, at: SystemTime, step: Duration) -> Result<Waits> {
        let ends = std::iter::successors(Some(at), |end| end.checked_sub(step));
        let ends =
            Vec::from_iter(ends.take_while(|&end| end > self.period.from).take(MOST_INTERVALS));
        let mut known = std::mem::take(&mut self.profiles);
        let mut missing = ends.iter().filter(|&&end| !known.contains_key(&(end, step)));
        if let Some(&to) = missing.next() {
            let from = Period::ending(*missing.next_back().unwrap_or(&to), step).from;
            let loads = self.recording.loads(Period { from, to }, step)?;
            known.extend(loads.into_iter().map(|it| ((it.period.to, step), it.profile.into())));
        }
        let profiles = ends.iter().map(|&end| {
            let profile = known.remove(&(end, step)).unwrap_or_default();
            self.profiles.insert((end, step), Arc::clone(&profile));
            profile
        });
        Ok(Waits(profiles.collect()))
    }

    pub fn statistics(&mut self, at: SystemTime, step: Duration) -> Result<Arc<Statistics>> {
        let [before, after] = self.recording.ends(Period::ending(at, step), &|_| true)?;
        let before = Statistics::new(before, None);
        // After a step forward, the trends carry on.
        let last = self.statistics.as_deref().filter(|last| last.snapshot == before.snapshot);
        let statistics = Statistics::new(after, Some(last.unwrap_or(&before)));
        Ok(Arc::clone(self.statistics.insert(statistics.into())))
    }
}

/// The listed slots and, if those are all that were busy, one for each other of the `processes`.
fn slots(
    past: &Past,
    processes: impl Iterator<Item = Process>,
    at: SystemTime,
) -> Result<Vec<SlotSnapshot>> {
    let listed = past.moment.slots.iter().zip(&past.processes);
    let busy = HashSet::<_>::from_iter(&past.processes);
    let is_whole = past.others.iter().all(|(row, _)| row.idle);
    let idle = processes.filter(|process| is_whole && !busy.contains(process));
    let slots = listed.map(|(it, process)| busy_slot(it, *process, at)).chain(idle.map(bare_slot));
    let mut slots = slots.collect::<Result<Vec<_>>>()?;
    slots.sort_by_key(|slot| (slot.process.started_at, slot.process.attach_id, slot.index));
    Ok(slots)
}

/// Other crates can make a slot only by reading one.
fn bare_slot(process: Process) -> Result<SlotSnapshot> {
    Ok(serde_json::from_value(json!({
        "index": 0,
        "process": process,
        "started_at": json::time(process.started_at),
        "role": "",
        "waits": [],
        "attributes": [],
    }))?)
}

fn busy_slot(busy: &BusySlot, process: Process, at: SystemTime) -> Result<SlotSnapshot> {
    let since = json::time(Period::ending(at, busy.activity_age.unwrap_or_default()).from);
    let mut slot = bare_slot(process)?;
    (slot.index, slot.role) = (busy.index, busy.role.clone());
    (slot.route, slot.waits) = (busy.route.clone(), busy.waits.clone());
    // Without any sign of work, it would pass for idle.
    if !busy.state.is_empty() || busy.activity_age.is_none() {
        let name = if busy.state.is_empty() { "busy" } else { &busy.state };
        slot.state =
            serde_json::from_value(json!({ "name": name, "idle": false, "since": since }))?;
    }
    if busy.activity_age.is_some() {
        slot.activity = serde_json::from_value(json!({
            "text": busy.activity.as_deref().unwrap_or_default(),
            "truncated": busy.activity_truncated || busy.activity.is_none(),
            "since": since,
            "ended": false,
        }))?;
    }
    if let Some(phase) = busy.task {
        let task = json!({ "phase": phase, "since": json::time(at), "offloaded": false });
        slot.task = serde_json::from_value(task)?;
    }
    Ok(slot)
}
