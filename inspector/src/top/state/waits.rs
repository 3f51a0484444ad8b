//! The profile of the time that the chart shows, grouped and in order.

use std::collections::BTreeMap;

use shmstat_reader::ProfileRow;

use super::{Filter, List, Sort};
use crate::commands::profile::stack;
use crate::top::collect::Waits;

/// How many rows can have a band of their own in the chart.
pub const BANDS: usize = 7;
pub const RUNNING: &str = "running";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Grouping {
    #[default]
    Wait,
    Route,
    Stack,
    Class,
    Role,
}

impl Grouping {
    pub fn next(self) -> Self {
        match self {
            Self::Wait => Self::Route,
            Self::Route => Self::Stack,
            Self::Stack => Self::Class,
            Self::Class => Self::Role,
            Self::Role => Self::Wait,
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Wait => "wait",
            Self::Route => "route",
            Self::Stack => "stack",
            Self::Class => "class",
            Self::Role => "role",
        }
    }

    fn name(self, row: &ProfileRow) -> String {
        match self {
            Self::Route => row.route.clone().unwrap_or_default(),
            Self::Role => row.role.clone(),
            Self::Class => row.class().into(),
            Self::Stack => stack(row).join(">"),
            Self::Wait => row.name().into(),
        }
    }
}

pub struct Group {
    pub name: String,
    pub idle: bool,
    /// How many slots were in it, on average, in each interval. Newest first.
    pub slots: Vec<f64>,
    pub seconds: f64,
    /// Its band in the chart, below [`BANDS`]. The groups without one share a last.
    pub band: Option<usize>,
}

#[derive(Default)]
pub struct Profile {
    pub grouping: Grouping,
    pub groups: Vec<Group>,
    /// The time covered.
    pub seconds: f64,
    pub ticks: u64,
    /// For each interval, newest first, whether nothing was recorded in it.
    pub gaps: Vec<bool>,
    /// Who had each band last, so that a group keeps its colour.
    owners: [Option<String>; BANDS],
}

impl Profile {
    pub fn share(&self, group: &Group) -> f64 {
        group.seconds / self.groups.iter().map(|group| group.seconds).sum::<f64>()
    }

    /// Covers the newest `intervals`.
    pub fn update(&mut self, waits: &Waits, list: &List, intervals: usize) {
        let filter = Filter::new(&list.filter);
        let intervals = Vec::from_iter(waits.0.iter().take(intervals));
        let mut groups = BTreeMap::new();
        for (position, interval) in intervals.iter().enumerate() {
            for row in &interval.rows {
                let text = || {
                    let [route, stack] = [Grouping::Route, Grouping::Stack].map(|it| it.name(row));
                    format!("{} {} {route} {stack}", row.role, row.state)
                };
                if list.hide_idle && row.idle || !filter.matches(text) {
                    continue;
                }
                let idle = row.idle && self.grouping != Grouping::Role;
                let key = (self.grouping.name(row), idle);
                let group = groups.entry(key).or_insert_with_key(|(name, _)| {
                    let slots = vec![0.0; intervals.len()];
                    Group { name: name.clone(), idle, slots, seconds: 0.0, band: None }
                });
                group.slots[position] += row.tally.seconds / interval.duration.as_secs_f64();
                group.seconds += row.tally.seconds;
            }
        }
        self.seconds = intervals.iter().map(|interval| interval.duration.as_secs_f64()).sum();
        self.ticks = intervals.iter().map(|interval| interval.ticks).sum();
        self.gaps = intervals.iter().map(|interval| interval.duration.is_zero()).collect();
        self.groups = groups.into_values().collect();
        self.groups.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        self.assign_bands();
        self.groups.sort_by(|a, b| match list.sort {
            Sort::Name => list.order(Some(&a.name), Some(&b.name)),
            Sort::Now => list.order(a.slots.first(), b.slots.first()),
            _ => list.order(Some(a.seconds), Some(b.seconds)),
        });
    }

    /// Gives them to the largest groups, which come first. The first band is kept for running.
    fn assign_bands(&mut self) {
        let busy = self.groups.iter_mut().filter(|group| !group.idle);
        let (running, others): (Vec<_>, Vec<_>) = busy.partition(|group| group.name == RUNNING);
        running.into_iter().for_each(|group| group.band = Some(0));
        let largest = Vec::from_iter(others.into_iter().take(BANDS - 1));
        let owners = &mut self.owners[1..];
        for owner in owners.iter_mut() {
            owner.take_if(|name| !largest.iter().any(|group| group.name == *name));
        }
        for group in largest {
            let own = owners.iter().position(|owner| owner.as_ref() == Some(&group.name));
            if let Some(band) = own.or_else(|| owners.iter().position(Option::is_none)) {
                owners[band] = Some(group.name.clone());
                group.band = Some(band + 1);
            }
        }
    }
}
