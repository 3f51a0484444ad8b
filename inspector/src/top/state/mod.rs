//! What is being looked at: the newest reading, the view, and its rows in order.

mod filter;
mod keys;
mod list;
mod playhead;
pub mod processes;
mod statistics;
pub mod waits;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::{self, discriminant};
use std::sync::Arc;
use std::time::Duration;

use super::collect::{FieldId, Reading, Request, SeriesName, Shares, Statistics, Update};
use filter::Filter;
pub use keys::Action;
pub use list::{List, Sort, View, Viewport, Widths};
pub use playhead::Playhead;
use processes::SlotName;
pub use statistics::Summary;
use waits::Profile;

/// A line of a list, as positions in the reading.
pub enum Row {
    Slot(usize),
    Departure(usize),
    Field(Box<Summary>),
    Series(FieldId, usize),
    /// How many more series the field has.
    More(FieldId, usize),
    /// A group of the profile.
    Wait(usize),
}

/// What covers the list.
pub enum Page {
    Help,
    Slot(SlotName),
    Series { name: SeriesName, field: String },
}

/// How much the screen can show.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Room {
    /// Lines of statistics.
    pub rows: usize,
    /// Intervals of the chart of waits.
    pub intervals: usize,
}

pub struct State {
    pub reading: Arc<Reading>,
    /// Of no kinds, until `has_statistics`.
    pub statistics: Arc<Statistics>,
    pub has_statistics: bool,
    /// Those of the series that was opened last.
    pub shares: Option<Arc<Shares>>,
    /// Why there is no newer reading, and why there are no newer statistics.
    pub problems: [Option<String>; 2],
    pub interval: Duration,
    pub paused: bool,
    /// Set in a replay, which is never `paused`: it gets only the readings that it asks for.
    pub playhead: Option<Playhead>,
    pub view: View,
    /// Innermost last, each with how far it is scrolled.
    pub pages: Vec<(Page, Viewport)>,
    /// Whether keys go to the filter.
    pub typing: bool,
    /// Up to date after [`arrange`](Self::arrange).
    pub rows: Vec<Row>,
    pub profile: Profile,
    /// The most slots of late. Room is kept for them, so that what is below stays put.
    pub most_slots: usize,
    /// The kind and field whose series are all listed, and where the cursor was before.
    pub field: Option<(String, String, usize)>,
    lists: [List; 4],
    /// The newest update of each sort that arrived during a pause.
    held: Vec<Update>,
    room: Room,
    stale: bool,
    /// The row that the cursor is to stay on, when the rows are next arranged.
    followed: Option<u64>,
}

impl State {
    pub fn new(reading: Arc<Reading>, interval: Duration) -> Self {
        Self {
            statistics: Statistics::new(reading.snapshot.clone(), None).into(),
            has_statistics: false,
            reading,
            shares: None,
            problems: [None, None],
            interval,
            paused: false,
            playhead: None,
            view: View::Processes,
            pages: Vec::new(),
            typing: false,
            rows: Vec::new(),
            profile: Profile::default(),
            most_slots: 0,
            field: None,
            lists: View::ALL.map(List::new),
            held: Vec::new(),
            room: Room::default(),
            stale: true,
            followed: None,
        }
    }

    pub fn list(&self) -> &List {
        &self.lists[self.view as usize]
    }

    /// For a change to which rows there are, or to their order.
    fn change_list(&mut self) -> &mut List {
        (self.stale, self.followed) = (true, None);
        let list = &mut self.lists[self.view as usize];
        list.cursor = 0;
        list
    }

    pub fn show(&mut self, view: View) {
        (self.view, self.stale, self.followed) = (view, true, None);
        self.pages.clear();
    }

    /// What the collector is to read.
    pub fn request(&self) -> Request {
        let series = self.pages.iter().find_map(|(page, _)| match page {
            Page::Series { name, .. } => Some(name.clone()),
            _ => None,
        });
        Request {
            interval: self.interval,
            series,
            at: self.playhead.as_ref().map(|playhead| playhead.at),
        }
    }

    pub fn receive(&mut self, update: Update) {
        // A series that is opened during a pause still needs its shares.
        let is_awaited = match (&update, &self.shares) {
            (Update::Shares(new), shown) => shown.as_ref().is_none_or(|old| old.name != new.name),
            _ => false,
        };
        if self.paused && !is_awaited {
            self.held.retain(|held| discriminant(held) != discriminant(&update));
            return self.held.push(update);
        }
        match update {
            Update::Reading(Ok(reading)) => {
                self.expect_new_rows(self.view != View::Statistics);
                (self.reading, self.problems[0]) = (reading, None);
            }
            Update::Statistics(Ok(statistics)) => {
                self.expect_new_rows(self.view == View::Statistics);
                (self.statistics, self.has_statistics, self.problems[1]) = (statistics, true, None);
            }
            Update::Reading(Err(error)) => self.problems[0] = Some(format!("{error:#}")),
            Update::Statistics(Err(error)) => self.problems[1] = Some(format!("{error:#}")),
            Update::Shares(shares) => self.shares = Some(shares),
        }
    }

    fn expect_new_rows(&mut self, in_this_view: bool) {
        // At the top, the cursor stays at the top.
        if in_this_view && !self.stale && self.list().cursor > 0 {
            self.followed = self.rows.get(self.list().cursor).map(|row| self.identity(row));
        }
        self.stale |= in_this_view;
    }

    pub fn resize(&mut self, room: Room) {
        self.stale |= room != self.room;
        self.room = room;
    }

    /// Brings the rows up to date. It is put off until they are needed, as there may be very many.
    pub fn arrange(&mut self) {
        if !mem::take(&mut self.stale) {
            return;
        }
        let (reading, list) = (&self.reading, &self.lists[self.view as usize]);
        self.rows = match self.view {
            View::Processes => {
                let slots = reading.snapshot.slots.len();
                self.most_slots =
                    if slots * 2 < self.most_slots { slots } else { self.most_slots.max(slots) };
                self.profile.update(&reading.waits, &List::new(View::Waits), self.room.intervals);
                processes::slots(reading, list)
            }
            View::Departures => processes::departures(reading, list),
            View::Statistics => {
                let find =
                    |(kind, field, _): &(String, String, _)| self.statistics.find(kind, field);
                self.field.take_if(|field| find(field).is_none());
                let only = self.field.as_ref().and_then(find);
                statistics::rows(&self.statistics, list, only, self.room.rows)
            }
            View::Waits => {
                self.profile.update(&reading.waits, list, self.room.intervals);
                (0..self.profile.groups.len()).map(Row::Wait).collect()
            }
        };
        // The cursor follows its row while that stays in sight, so the screen never jumps.
        let Viewport { first, height, .. } = &list.viewport;
        let followed = self.followed.take().and_then(|followed| {
            let mut in_sight = self.rows.iter().enumerate().skip(first.get()).take(height.get());
            Some(in_sight.find(|(_, row)| self.identity(row) == followed)?.0)
        });
        let cursor = followed.unwrap_or(list.cursor).min(self.rows.len().saturating_sub(1));
        self.lists[self.view as usize].cursor = cursor;
    }

    fn identity(&self, row: &Row) -> u64 {
        let (snapshot, statistics) = (&self.reading.snapshot, &self.statistics);
        let hasher = &mut DefaultHasher::new();
        match *row {
            Row::Slot(index) => SlotName::of(&snapshot.slots[index]).hash(hasher),
            Row::Departure(index) => SlotName::of(&snapshot.departures[index].slot).hash(hasher),
            Row::Field(ref summary) => statistics.name(summary.id).hash(hasher),
            Row::More(id, _) => (statistics.name(id), "more").hash(hasher),
            Row::Series(id, series) => (id.field, self.series_name(id, series)).hash(hasher),
            Row::Wait(index) => self.profile.groups[index].name.hash(hasher),
        }
        hasher.finish()
    }

    fn series_name(&self, id: FieldId, series: usize) -> SeriesName {
        let kind = self.statistics.kind(id);
        let series = &kind.series[series];
        let labels = series.labels.clone();
        SeriesName { kind: kind.definition.name.clone(), overflow: series.overflow, labels }
    }
}
