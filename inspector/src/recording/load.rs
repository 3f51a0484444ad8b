//! Reading the samples of a recording: as profiles, and as moments.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::Result;
use shmstat_layout::model::compat::push_mut;
use shmstat_reader::{BusySlot, ExitCause, Moment, Process, Profile, ProfileRow, Usage};

use super::frames::{Doing, Sample, Slot, TermId};
use super::read::Recording;
use super::values::add;
use crate::window::Period;

/// What was sampled in one period.
pub struct Load {
    pub period: Period,
    /// Its duration is the time that was recorded. In a gap, it has no ticks.
    pub profile: Profile,
    /// The usage of each process, when that was last recorded in the period.
    pub usage: Vec<(Process, Usage)>,
    /// How many exits were counted, of each cause that had any.
    pub exits: Vec<(ExitCause, u64)>,
}

/// One second or, once it is older than a day, one minute.
pub struct Past {
    pub period: Period,
    /// Its slots are those with the oldest activities. A minute has none, and its counts are means.
    pub moment: Moment,
    /// The process of each of those.
    pub processes: Vec<Process>,
    /// What the other slots were doing, idle ones too, and how many did it on average.
    pub others: Vec<(ProfileRow, f64)>,
}

#[derive(Default)]
struct Sums {
    seen: HashMap<TermId, u64>,
    /// Without slots, or counts of them.
    rest: Sample,
}

impl Recording {
    /// Where the time went in `period`.
    pub fn profile(&self, period: Period) -> Result<Profile> {
        Ok(self.loads(period, period.length())?.pop().map(|load| load.profile).unwrap_or_default())
    }

    /// The same for each `step` of it, oldest first. Past the first day, a step should be whole minutes.
    pub fn loads(&self, period: Period, step: Duration) -> Result<Vec<Load>> {
        self.reading(|| {
            let steps = period.steps(step);
            let mut sums = Vec::from_iter(steps.iter().map(|_| Sums::default()));
            self.frames(period, |covered, sample: Sample| {
                if let Some(Sums { seen, rest }) =
                    sums.get_mut(steps.partition_point(|step| step.to < covered.to))
                {
                    sample
                        .counts()
                        .for_each(|(doing, count)| add(seen.entry(doing).or_default(), count));
                    rest.ticks = rest.ticks.saturating_add(sample.ticks);
                    sample.exits.iter().for_each(|(&cause, &count)| {
                        add(rest.exits.entry(cause).or_default(), count)
                    });
                    if !sample.usage.is_empty() {
                        rest.usage = sample.usage;
                    }
                }
                Ok(())
            })?;
            steps.into_iter().zip(sums).map(|(period, sums)| self.load(period, sums)).collect()
        })
    }

    fn load(&self, period: Period, Sums { seen, rest }: Sums) -> Result<Load> {
        let mut profile = Profile::default();
        (profile.ticks, profile.duration) =
            (rest.ticks.into(), Duration::from_secs(rest.ticks.into()));
        profile.missed_ticks = period.length().as_secs().saturating_sub(profile.ticks);
        let mut seen = Vec::from_iter(seen);
        seen.sort_by_key(|&(doing, count)| (std::cmp::Reverse(count), doing));
        for (doing, count) in seen {
            let row = push_mut(&mut profile.rows, self.row(doing)?);
            (row.tally.samples, row.tally.seconds) = (count, count as f64);
        }
        let usage = rest.usage.into_iter().map(|(process, used)| {
            let mut usage = Usage::default();
            usage.cpu_time = Duration::from_millis(used.cpu_millis);
            usage.resident_bytes = used.resident_kib.saturating_mul(1024);
            Ok((*self.term(process)?, usage))
        });
        let cause = |code: u8| ExitCause::ALL.get(usize::from(code)).copied().unwrap_or_default();
        let exits = rest.exits.into_iter().map(|(code, count)| (cause(code), count)).collect();
        Ok(Load { period, profile, usage: usage.collect::<Result<_>>()?, exits })
    }

    fn row(&self, doing: TermId) -> Result<ProfileRow> {
        Ok(Doing::clone(&*self.term(doing)?).into_row())
    }

    /// Visits each moment of `period`, oldest first. `visit` may not read this recording.
    pub fn moments(&self, period: Period, mut visit: impl FnMut(Past) -> Result<()>) -> Result<()> {
        self.reading(|| {
            self.frames(period, |covered, sample: Sample| match sample.ticks {
                0 => Ok(()),
                _ => visit(self.past(covered, sample)?),
            })
        })
    }

    /// Visits each moment of `period` without its slots, and with how many busy ones had each `name`.
    pub fn tallies(
        &self,
        period: Period,
        name: impl Fn(&ProfileRow) -> Option<String>,
        mut visit: impl FnMut(Period, Moment, Vec<(&str, f64)>),
    ) -> Result<()> {
        // For each term, whether it is idle, and the position of its name.
        let (mut known, mut names) = (HashMap::new(), Vec::<String>::new());
        let mut tally = |covered: Period, sample: Sample| {
            let (mut all, mut named) = ([0; 2], BTreeMap::new());
            for (doing, count) in sample.counts() {
                if let Entry::Vacant(new) = known.entry(doing) {
                    let row = self.row(doing)?;
                    let position = name(&row).filter(|_| !row.idle).map(|name| {
                        names.iter().position(|other| *other == name).unwrap_or_else(|| {
                            names.push(name);
                            names.len() - 1
                        })
                    });
                    new.insert((row.idle, position));
                }
                let (idle, position) = known[&doing];
                add(&mut all[usize::from(idle)], count);
                position.inspect(|&position| add(named.entry(position).or_default(), count));
            }
            let mean = |count: u64| count as f64 / f64::from(sample.ticks);
            let [busy, idle] = all.map(|count| mean(count).round() as u32);
            let named = named.into_iter().map(|(position, count)| (&*names[position], mean(count)));
            visit(covered, Moment::new(covered.from, busy, idle, Vec::new()), named.collect());
            Ok(())
        };
        self.reading(|| {
            self.frames(period, |covered, sample: Sample| match sample.ticks {
                0 => Ok(()),
                _ => tally(covered, sample),
            })
        })
    }

    fn past(&self, period: Period, sample: Sample) -> Result<Past> {
        let ticks = f64::from(sample.ticks.max(1));
        let others = sample
            .rest
            .into_iter()
            .map(|(doing, count)| Ok((self.row(doing)?, count as f64 / ticks)));
        let others: Vec<_> = others.collect::<Result<_>>()?;
        let count = |idle| {
            others.iter().filter(|(row, _)| row.idle == idle).map(|other| other.1).sum::<f64>()
        };
        let slots = sample.slots.into_iter().map(|slot| self.slot(slot));
        let (slots, processes): (Vec<_>, Vec<_>) = slots.collect::<Result<_>>()?;
        let busy = (count(false) + slots.len() as f64).round() as u32;
        let moment = Moment::new(period.from, busy, count(true).round() as u32, slots);
        Ok(Past { period, moment, processes, others })
    }

    fn slot(&self, stored: Slot) -> Result<(BusySlot, Process)> {
        let (row, process) = (self.row(stored.doing)?, *self.term::<Process>(stored.process)?);
        let mut slot = BusySlot::default();
        (slot.index, slot.attach_id, slot.pid) = (stored.index, process.attach_id, process.pid);
        (slot.role, slot.state, slot.route) = (row.role, row.state, row.route);
        (slot.waits, slot.task) = (row.waits, row.task);
        slot.activity_age = stored.age.checked_sub(1).map(Duration::from_millis);
        slot.activity_truncated = stored.activity.as_ref().is_some_and(|activity| activity.1);
        slot.activity = stored.activity.map(|activity| activity.0);
        Ok((slot, process))
    }
}
