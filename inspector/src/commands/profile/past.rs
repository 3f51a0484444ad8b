//! The profile of the history that an always-on sampler has kept in a segment.

use std::time::Duration;

use anyhow::{Context, Result};
use shmstat_layout::model::compat::push_mut;
use shmstat_reader::{BusySlot, Moment, Profile, ProfileRow, Reader};

use crate::window::{Period, Window};

pub fn profile(reader: &Reader, window: Window) -> Result<Profile> {
    let moments = reader.history()?;
    let (all, interval) =
        span(&moments).context("no sampler has kept a history; start `shmstat sample`")?;
    let period = window.within(all)?;
    Ok(of_moments(moments.iter().filter(|moment| period.contains(moment.time)), interval))
}

/// The time that `moments` cover, and the usual time between them.
pub fn span(moments: &[Moment]) -> Option<(Period, Duration)> {
    let between = |pair: &[Moment]| pair[1].time.duration_since(pair[0].time).unwrap_or_default();
    let mut intervals = Vec::from_iter(moments.windows(2).map(between));
    intervals.sort();
    // A moment is at a random point of its interval, so only a mean will do; but not one with gaps in it.
    let longest = intervals.get(intervals.len() / 2).map_or(Duration::ZERO, |median| *median * 3);
    intervals.retain(|&interval| interval <= longest);
    let mean = intervals.iter().sum::<Duration>().checked_div(intervals.len() as u32);
    let interval = mean.filter(|mean| !mean.is_zero()).unwrap_or(Duration::from_secs(1));
    let from = Period::ending(moments.first()?.time, interval).from;
    Some((Period { from, to: moments.last()?.time }, interval))
}

/// Each moment stands for `interval`.
pub fn of_moments<'a>(moments: impl Iterator<Item = &'a Moment>, interval: Duration) -> Profile {
    let mut profile = Profile::default();
    for moment in moments {
        (profile.ticks, profile.duration) = (profile.ticks + 1, profile.duration + interval);
        // The slots that were kept are a random choice of the busy ones.
        let weight = interval.as_secs_f64() * f64::from(moment.busy) / moment.slots.len() as f64;
        for slot in &moment.slots {
            let row = push_mut(&mut profile.rows, row(slot));
            (row.tally.samples, row.tally.seconds) = (1, weight);
        }
        if moment.idle > 0 {
            let row = push_mut(&mut profile.rows, ProfileRow::default());
            (row.idle, row.tally.samples) = (true, moment.idle.into());
            row.tally.seconds = interval.as_secs_f64() * f64::from(moment.idle);
        }
    }
    profile
}

/// With no tally.
pub fn row(slot: &BusySlot) -> ProfileRow {
    let mut row = ProfileRow::default();
    (row.role, row.state, row.route) = (slot.role.clone(), slot.state.clone(), slot.route.clone());
    (row.waits, row.task, row.activity) = (slot.waits.clone(), slot.task, slot.activity.clone());
    row
}
