//! Recording one segment, within a budget of time and of bytes.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use nix::time::ClockId;
use shmstat_reader::{
    Departure, ExitCause, Exits, Process, Profile, Reader, Snapshot, SnapshotOptions, Usage, data,
};

use crate::recording::{Look, Store};
use crate::{admin, source};

/// Totals are read every second, unless their changes take more bytes a second than this. They are then
/// read less often, and nothing is lost but the time of each change.
const CHANGE_BYTES: f64 = 300.0;
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
/// After reading the totals, or the usage, we wait this many times as long before doing so again.
const REST: u32 = 400;
const WHOLE_TOTALS_INTERVAL: Duration = Duration::from_secs(3600);
const USAGE_INTERVAL: Duration = Duration::from_secs(10);
/// So many departures of each sort are kept in a row, and after that one in each interval. So a crash
/// loop does not push its own beginning out of the file.
const DEPARTURE_BURST: f64 = 1000.0;
const DEPARTURE_INTERVAL: Duration = Duration::from_secs(10);
/// A look comes at a random moment of each second, so half of that is allowed for.
const EARLY: Duration = Duration::from_millis(500);

pub struct Watch {
    pub reader: Reader,
    pub last_look: SystemTime,
    /// The last snapshot whose kinds were stored.
    totals: Option<Snapshot>,
    exits: Exits,
    /// By attach id, each process that was alive at the last look, and its last known usage.
    live: HashMap<u64, (Process, Option<Usage>)>,
    /// By attach id, each departure that the segment lists.
    gone: HashMap<u64, Gone>,
    /// How many more routine exits, and how many more others, may be stored.
    allowances: [f64; 2],
    due: Due,
}

struct Due {
    changes: Instant,
    whole_totals: Instant,
    usage_read: Instant,
    usage_stored: Instant,
}

#[derive(Default)]
struct Gone {
    /// Between which two looks it went.
    between: Option<(SystemTime, SystemTime)>,
    resident_bytes: Option<u64>,
    is_kept: bool,
    stored: Option<Departure>,
}

/// Of this thread. The clock on the wall would count a stall as work.
fn cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

impl Watch {
    /// If the segment was created after `began`, all that it has counted is news.
    pub fn new(reader: Reader, began: SystemTime) -> Result<Self> {
        source::warn_of_texts(reader.texts());
        let mut empty = reader.snapshot_with(&source::without_kinds())?;
        let is_new = empty.segment.created_at > began && empty.segment.restored_as_of.is_none();
        let (now, last_look) = (Instant::now(), empty.taken_at);
        empty.taken_at = empty.segment.created_at;
        Ok(Self {
            reader,
            last_look,
            exits: if is_new { Exits::default() } else { empty.exits },
            totals: is_new.then_some(empty),
            live: HashMap::new(),
            gone: HashMap::new(),
            allowances: [DEPARTURE_BURST; 2],
            due: Due { changes: now, whole_totals: now, usage_read: now, usage_stored: now },
        })
    }

    /// After an error, the next look stores the changes and departures that this one could not.
    pub fn look(&mut self, store: &mut Store, is_sample: bool, is_last: bool) -> Result<()> {
        let (began, cpu) = (Instant::now(), cpu_time());
        let with_kinds = is_last || began >= self.due.changes;
        // The profile is in the samples.
        let wanted = |kind: &str| with_kinds && kind != data::KIND && !Profile::needs_kind(kind);
        let mut snapshot = self.reader.snapshot_with(&SnapshotOptions::new().kinds(&wanted))?;
        let departures = self.departures(&mut snapshot);
        let reading_time = cpu_time().saturating_sub(cpu);
        self.read_usage();
        let with_usage = is_sample && began >= self.due.usage_stored;
        let usage = self.live.values().filter_map(|&(process, usage)| Some((process, usage?)));
        let exits = snapshot.exits.by_cause().zip(self.exits.by_cause());
        let look = Look {
            snapshot: &snapshot,
            is_sample,
            usage: usage.filter(|_| with_usage).collect(),
            exits: exits
                .map(|((cause, now), (_, then))| (cause, now.saturating_sub(then)))
                .collect(),
            departures: &departures,
            earlier: self.totals.as_ref().filter(|_| with_kinds),
            with_totals: with_kinds && began >= self.due.whole_totals,
        };
        let bytes = store.add(&look)?;

        if look.with_totals {
            self.due.whole_totals = began + WHOLE_TOTALS_INTERVAL;
        }
        if with_usage {
            self.due.usage_stored = began + USAGE_INTERVAL - EARLY;
        }
        for departure in departures {
            self.gone.entry(departure.slot.process.attach_id).or_default().stored =
                Some(departure.clone());
        }
        self.exits = snapshot.exits;
        if with_kinds {
            let for_size =
                Duration::from_secs_f64(bytes as f64 / CHANGE_BYTES).min(LONGEST_INTERVAL);
            let pause = for_size.max(reading_time * REST);
            // A pause that is shorter than a second must not skip one.
            self.due.changes =
                began + if pause < 2 * EARLY { Duration::ZERO } else { pause - EARLY };
            self.totals = Some(snapshot);
        }
        Ok(())
    }

    fn read_usage(&mut self) {
        let (began, cpu) = (Instant::now(), cpu_time());
        if began >= self.due.usage_read {
            for (process, usage) in self.reader.usage().unwrap_or_default() {
                self.live.entry(process).and_modify(|live| live.1 = Some(usage));
            }
            self.due.usage_read =
                began + (cpu_time().saturating_sub(cpu) * REST).saturating_sub(2 * EARLY);
        }
    }

    /// Takes the snapshot's departures, and returns those to store, with what we have seen of them.
    fn departures(&mut self, snapshot: &mut Snapshot) -> Vec<Departure> {
        let between =
            (std::mem::replace(&mut self.last_look, snapshot.taken_at), snapshot.taken_at);
        let earned = snapshot.age(between.0).div_duration_f64(DEPARTURE_INTERVAL);
        self.allowances = self.allowances.map(|left| (left + earned).min(DEPARTURE_BURST));
        let mut were_live = std::mem::take(&mut self.live);
        for slot in snapshot.slots.iter().filter(|slot| slot.role != admin::ROLE) {
            let usage = were_live.get(&slot.process.attach_id).and_then(|live| live.1);
            self.live.insert(slot.process.attach_id, (slot.process, usage));
        }
        let listed: HashSet<_> =
            snapshot.departures.iter().map(|gone| gone.slot.process.attach_id).collect();
        self.gone.retain(|process, _| listed.contains(process));
        let mut news = std::mem::take(&mut snapshot.departures);
        news.retain_mut(|departure| {
            let Process { attach_id, started_at, .. } = departure.slot.process;
            let gone = self.gone.entry(attach_id).or_insert_with(|| {
                let (was_live, allowance) = (
                    were_live.remove(&attach_id),
                    &mut self.allowances[usize::from(departure.cause != ExitCause::Exit)],
                );
                let is_kept = *allowance >= 1.0;
                *allowance -= f64::from(is_kept);
                let is_recent = was_live.is_some() || started_at > between.0;
                Gone {
                    between: is_recent.then_some((between.0.max(started_at), between.1)),
                    resident_bytes: was_live.and_then(|live| Some(live.1?.resident_bytes)),
                    is_kept,
                    stored: None,
                }
            });
            // Two looks are at most two seconds apart, so the middle is within one of the truth.
            if let Some((alive, dead)) = gone.between
                && departure.left_at.is_none_or(|noticed| noticed > dead)
            {
                departure.left_at =
                    Some(alive + dead.duration_since(alive).unwrap_or_default() / 2);
            }
            departure.rss_bytes = departure.rss_bytes.or(gone.resident_bytes);
            gone.is_kept && gone.stored.as_ref() != Some(departure)
        });
        news
    }
}
