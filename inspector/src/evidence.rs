//! What a segment, a snapshot file or a recording can tell of the past, behind one set of questions.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use shmstat_reader::{
    BusySlot, Departure, Moment, Profile, Snapshot, SnapshotOptions, Usage, data,
};

use crate::commands::profile::past;
use crate::recording::{Load, Recording};
use crate::source::{self, Source};
use crate::window::{Period, Window};

pub struct Evidence {
    /// Of a recording, only its header.
    pub snapshot: Snapshot,
    pub origin: Origin,
}

pub enum Origin {
    Segment {
        history: Vec<Moment>,
        /// By attach id.
        usage: HashMap<u64, Usage>,
    },
    File,
    Recording(Box<Recording>, Period),
}

impl Evidence {
    pub fn open(name: &str, window: Window) -> Result<Self> {
        let (snapshot, origin) = match Source::open_for(name, window)? {
            Source::Segment(reader) => (
                reader.snapshot_with(&SnapshotOptions::new().kinds(&|kind| kind != data::KIND))?,
                Origin::Segment { history: reader.history()?, usage: reader.usage()? },
            ),
            Source::File(text) => (text.snapshot(&SnapshotOptions::new())?, Origin::File),
            Source::Recording(recording) => {
                let period = recording.period(window)?;
                (recording.header.clone(), Origin::Recording(recording, period))
            }
        };
        source::warn_of_skipped(&snapshot);
        source::warn_of_texts(snapshot.segment.texts);
        Ok(Self { snapshot, origin })
    }

    /// The time that is known from moment to moment.
    pub fn timeline(&self) -> Option<Period> {
        match &self.origin {
            Origin::Segment { history, .. } => past::span(history).map(|(period, _)| period),
            Origin::File => None,
            Origin::Recording(_, period) => Some(*period),
        }
    }

    /// The shortest step of the timeline that is sure to have a sample in it.
    pub fn grain(&self) -> Result<Duration> {
        Ok(match &self.origin {
            // A moment is at a random point of its interval, so two can be nearly two intervals apart.
            Origin::Segment { history, .. } => {
                past::span(history).map_or(Duration::ZERO, |(_, interval)| interval.mul_f32(1.9))
            }
            Origin::File => Duration::ZERO,
            Origin::Recording(recording, period) => recording.grain(*period)?,
        })
    }

    /// The parts of the timeline in which nothing was sampled.
    pub fn gaps(&self) -> Result<Vec<Period>> {
        Ok(match &self.origin {
            Origin::Segment { history, .. } => {
                let longest = self.grain()? * 2;
                let between =
                    history.windows(2).map(|it| Period { from: it[0].time, to: it[1].time });
                between.filter(|between| between.length() > longest).collect()
            }
            Origin::File => Vec::new(),
            Origin::Recording(recording, period) => recording.gaps(*period)?,
        })
    }

    /// The server's own kinds: all that they have counted or, in a recording, their change in the period.
    pub fn totals(&self, wanted: &dyn Fn(&str) -> bool) -> Result<Snapshot> {
        if let Origin::Recording(recording, period) = &self.origin {
            return recording.changes(*period, wanted);
        }
        let mut totals = self.snapshot.clone();
        totals.kinds.retain(|kind| {
            let name = &kind.definition.name;
            wanted(name) && name != data::KIND && !Profile::needs_kind(name)
        });
        Ok(totals)
    }

    /// Where the time went, over the same time as the totals.
    pub fn profile(&self) -> Result<Profile> {
        if let Origin::Recording(recording, period) = &self.origin {
            return recording.profile(*period);
        }
        let stored = |routes| self.snapshot.stored_profile(None, routes);
        Ok(stored(true).or_else(|| stored(false)).unwrap_or_default())
    }

    /// Newest first.
    pub fn departures(&self) -> Result<Vec<Departure>> {
        match &self.origin {
            Origin::Recording(recording, period) => recording.departures(*period),
            _ => Ok(self.snapshot.departures.clone()),
        }
    }

    /// What was sampled in each `step` of the timeline. Only a recording has usage there.
    pub fn loads(&self, step: Duration) -> Result<Vec<Load>> {
        let history = match &self.origin {
            Origin::Segment { history, .. } => history,
            Origin::File => return Ok(Vec::new()),
            Origin::Recording(recording, period) => return recording.loads(*period, step),
        };
        let Some((all, interval)) = past::span(history) else { return Ok(Vec::new()) };
        let load = |period: Period| {
            let until = |time| history.partition_point(|moment| moment.time <= time);
            let moments = history.get(until(period.from)..until(period.to)).unwrap_or_default();
            let profile = past::of_moments(moments.iter(), interval);
            Load { period, profile, usage: Vec::new(), exits: Vec::new() }
        };
        Ok(all.steps(step).into_iter().map(load).collect())
    }

    /// The changes of totals in each `step`, which only a recording has.
    pub fn changes(
        &self,
        step: Duration,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<(Period, Snapshot)>> {
        let Origin::Recording(recording, period) = &self.origin else { return Ok(Vec::new()) };
        let changes = recording.changes_by(*period, step, wanted)?;
        Ok(period.steps(step).into_iter().zip(changes).collect())
    }

    /// Visits the busy slots that are listed at each moment of the timeline, oldest first.
    pub fn samples(&self, mut visit: impl FnMut(&Moment, &BusySlot) -> Result<()>) -> Result<()> {
        let mut each = |moment: &Moment| moment.slots.iter().try_for_each(|it| visit(moment, it));
        match &self.origin {
            Origin::Segment { history, .. } => history.iter().try_for_each(each),
            Origin::File => Ok(()),
            Origin::Recording(recording, period) => {
                recording.moments(*period, |past| each(&past.moment))
            }
        }
    }

    /// What each process of a live segment is using now.
    pub fn usage_now(&self) -> Vec<(shmstat_reader::Process, Usage)> {
        let Origin::Segment { usage, .. } = &self.origin else { return Vec::new() };
        let mut seen = HashSet::new();
        let processes = self.snapshot.slots.iter().map(|slot| slot.process);
        let processes = processes.filter(|process| seen.insert(process.attach_id));
        processes.filter_map(|process| Some((process, *usage.get(&process.attach_id)?))).collect()
    }
}
