//! Sampling a segment read-only, into a profile in this process's memory.

use foldhash::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem, thread};

use shmstat_layout::memory::access::View;
use shmstat_layout::model::fault::Fault;
use shmstat_layout::state::glance::Glance;
use shmstat_layout::state::history::{BusySlot, Moment, PastActivity};
use shmstat_layout::sys::{self, SegmentFile};

use super::scan::{Names, Scanner, Seen};
use super::schedule::Schedule;
use super::{Profile, ProfileRow, Tally};
use crate::{Error, Reader};

/// Past this many rows, new ones do without process and activity; past twice as many, they share
/// the overflow row.
const DETAILED_ROWS: usize = 100_000;

/// How often to sample, and what to keep apart. By default: 100 ticks a second, by role, state and
/// waits.
#[derive(Clone, Copy, Debug)]
pub struct SamplerOptions {
    hz: u32,
    processes: bool,
    activities: bool,
    routes: bool,
}

impl Default for SamplerOptions {
    fn default() -> Self {
        Self { hz: 100, processes: false, activities: false, routes: false }
    }
}

impl SamplerOptions {
    /// The most ticks a second.
    pub const MAX_HZ: u32 = 10_000;

    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// The ticks a second. It is brought within 1 to [`MAX_HZ`](Self::MAX_HZ).
    #[must_use]
    pub fn hz(self, hz: u32) -> Self {
        Self { hz: hz.clamp(1, Self::MAX_HZ), ..self }
    }

    /// Whether each process has rows of its own.
    #[must_use]
    pub fn processes(self, processes: bool) -> Self {
        Self { processes, ..self }
    }

    /// Whether each activity has rows of its own.
    #[must_use]
    pub fn activities(self, activities: bool) -> Self {
        Self { activities, ..self }
    }

    /// Whether each route has rows of its own.
    #[must_use]
    pub fn routes(self, routes: bool) -> Self {
        Self { routes, ..self }
    }
}

/// Samples what every slot is doing. It needs only read permission, and the feature `sampling`.
///
/// There is one tick in each period, at a random moment of it, so periodic work is seen fairly. A
/// process that dies is left out within a second, as are shmstat's own commands and samplers.
/// Memory is bounded: past 100,000 rows, new ones do without process and activity.
///
/// It has no thread: call [`run_until`](Self::run_until), or [`tick`](Self::tick) from a loop of
/// your own.
///
/// ```no_run
/// use std::time::{Duration, Instant};
/// use shmstat_reader::{ProfileRow, Reader, SamplerOptions};
///
/// let mut sampler = Reader::open("shop")?.sampler(&SamplerOptions::new());
/// sampler.run_until(Instant::now() + Duration::from_secs(10))?;
/// let profile = sampler.take();
/// for (wait, tally) in profile.group_by(ProfileRow::name) {
///     println!("{:5.1}% {wait}", 100.0 * tally.share_of(profile.total()));
/// }
/// # Ok::<(), shmstat_reader::Error>(())
/// ```
pub struct Sampler {
    file: Arc<SegmentFile>,
    options: SamplerOptions,
    schedule: Schedule,
    scanner: Scanner,
    sums: Sums,
}

#[derive(Default)]
struct Sums {
    profile: Profile,
    /// Each row's position in the profile. The overflow row has no key.
    positions: HashMap<Option<Key>, usize>,
    /// By slot: its process and what it did at the last tick, and their row. Most do the same again.
    last: Vec<Option<(u64, Glance, usize)>>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    glance: Glance,
    process: Option<u64>,
    activity: Option<String>,
}

impl Reader {
    /// A sampler of this segment, whose first period starts now. Needs the feature `sampling`.
    pub fn sampler(&self, options: &SamplerOptions) -> Sampler {
        let period = Duration::from_secs(1) / options.hz;
        Sampler {
            file: Arc::clone(&self.file),
            options: *options,
            schedule: Schedule::new(period, Instant::now(), sys::monotonic_clock()),
            scanner: Scanner::default(),
            sums: Sums::default(),
        }
    }
}

impl Sampler {
    /// When the next tick is due.
    pub fn due(&self) -> Instant {
        self.schedule.due()
    }

    /// Samples every slot if a tick is due, and never sleeps. After an error it can be called again.
    pub fn tick(&mut self) -> Result<(), Error> {
        let Some(tick) = self.schedule.take(Instant::now()) else { return Ok(()) };
        let Self { file, options, scanner, sums, .. } = self;
        sums.profile.ticks += 1;
        sums.profile.missed_ticks += tick.missed;
        sums.profile.duration += tick.weight;
        let sample = Tally { samples: 1, seconds: tick.weight.as_secs_f64() };
        scanner.scan(file, options.activities, |mut seen, view, names| {
            if !options.routes {
                seen.glance.route = 0;
            }
            sums.row(seen, options.processes, view, names)?.tally += sample;
            Ok(())
        })
    }

    /// What the slots are doing now, with at most `kept` of the busy ones, for the writer's history.
    #[doc(hidden)]
    pub fn moment(&mut self, kept: usize) -> Result<Moment, Error> {
        let mut moment = Moment { time: sys::wall_clock(), ..Moment::default() };
        self.scanner.scan(
            &self.file,
            true,
            |Seen { index, process, glance, activity }, _, _| {
                if glance.idle {
                    moment.idle += 1;
                    return Ok(());
                }
                moment.busy += 1;
                moment.slots.push(BusySlot {
                    process: process.attach_id,
                    pid: process.pid,
                    index: index as u32,
                    glance,
                    activity: activity.map(|activity| PastActivity {
                        text: activity.text,
                        truncated: activity.truncated,
                        age: sys::monotonic_clock().saturating_sub(activity.since),
                    }),
                });
                Ok(())
            },
        )?;
        fastrand::Rng::with_seed(moment.time).shuffle(&mut moment.slots);
        moment.slots.truncate(kept);
        Ok(moment)
    }

    /// The attach ids of the processes that were alive at the last tick.
    #[doc(hidden)]
    pub fn live_processes(&self) -> std::collections::HashSet<u64> {
        self.scanner.live().collect()
    }

    /// Sleeps and ticks until `deadline`. An error ends it early.
    pub fn run_until(&mut self, deadline: Instant) -> Result<(), Error> {
        loop {
            thread::sleep(self.due().min(deadline).saturating_duration_since(Instant::now()));
            self.tick()?;
            if Instant::now() >= deadline {
                return Ok(());
            }
        }
    }

    /// A copy of the profile since the start, or since the last [`take`](Self::take).
    pub fn profile(&self) -> Profile {
        self.sums.profile.clone().sorted()
    }

    /// That profile. The next one starts empty.
    pub fn take(&mut self) -> Profile {
        mem::take(&mut self.sums).profile.sorted()
    }
}

impl Sums {
    #[inline]
    fn row(
        &mut self,
        seen: Seen,
        by_process: bool,
        view: View,
        names: &mut Names,
    ) -> Result<&mut ProfileRow, Fault> {
        let (index, id, glance) = (seen.index, seen.process.attach_id, seen.glance);
        let is_plain = seen.activity.is_none();
        self.last.resize(self.last.len().max(index + 1), None);
        let position = match self.last[index] {
            Some(last) if is_plain && (last.0, last.1) == (id, glance) => last.2,
            _ => self.position(seen, by_process, view, names)?,
        };
        self.last[index] = is_plain.then_some((id, glance, position));
        Ok(&mut self.profile.rows[position])
    }

    fn position(
        &mut self,
        Seen { process, glance, activity, .. }: Seen,
        by_process: bool,
        view: View,
        names: &mut Names,
    ) -> Result<usize, Fault> {
        let rows = &mut self.profile.rows;
        let mut key = Some(Key {
            glance,
            process: by_process.then_some(process.attach_id),
            activity: activity.map(|activity| view.geometry().secrecy.open(activity.text)),
        });
        if rows.len() >= DETAILED_ROWS && !self.positions.contains_key(&key) {
            key = Some(Key { glance, process: None, activity: None });
            if rows.len() >= 2 * DETAILED_ROWS && !self.positions.contains_key(&key) {
                key = None;
            }
        }
        if let Some(&position) = self.positions.get(&key) {
            return Ok(position);
        }
        let row = match &key {
            Some(key) => ProfileRow {
                process: key.process.map(|_| process),
                activity: key.activity.clone(),
                ..ProfileRow::of(glance, view, names)?
            },
            None => ProfileRow { overflow: true, ..ProfileRow::default() },
        };
        self.positions.insert(key, rows.len());
        rows.push(row);
        Ok(rows.len() - 1)
    }
}

impl fmt::Debug for Sampler {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Sampler").field(&self.file.name()).field(&self.options).finish()
    }
}
