//! One thread's entries for one definition, found by label values.
//!
//! There is at most one entry, and one set of labels, for each series id. Ids are reused, so the
//! cache is as large as the kind ever was, however many label values come by.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};

use shmstat_layout::counts::entry::Watch;
use shmstat_layout::counts::exemplar;
use shmstat_layout::counts::kind::SwitchWatch;
use shmstat_layout::memory::access::{View, Writer};
use shmstat_layout::memory::word::Word;
use shmstat_layout::model::exponential::Bucket;
use shmstat_layout::model::fault::{Fault, Result};
use shmstat_layout::model::field_type::Nature;
use shmstat_layout::model::key::Key;
use shmstat_layout::model::shape::Shape;
use shmstat_layout::ops::registration::{Overflow, Registration, Standing};
use shmstat_layout::sets::member::MemberId;
use shmstat_layout::sets::names::{self, NameId};
use shmstat_layout::sys::lock;
use shmstat_reader::{Combine, Definition, Field, FieldType};

use crate::values::extras::{Extra, Extras, PageMap};
use crate::values::gauge::{GaugeCells, GaugeRef};
use crate::values::labels::{Ends, Label};
use crate::values::outline::Pieces;
use crate::values::sharded::{Hashed, ShardedTable};

/// How often a series may be removed under an update before the update gives up.
const REMOVALS: usize = 64;

/// Where an update goes, for as long as its watch is current.
#[derive(Clone, Copy)]
pub(super) struct EntryRef {
    /// Without its length, which the hot path knows as a constant.
    pub start: *const Word,
    pub watch: Watch<'static>,
    pub extras: Option<&'static Extras<'static>>,
}

// SAFETY: the pointer stands for a shared slice of atomics.
unsafe impl Send for EntryRef {}

/// What came of looking for a series.
pub(super) enum Found {
    Series(EntryRef, MemberId),
    /// The overflow series, and why unless that was asked for.
    Overflow(EntryRef, Option<Overflow>),
    KindRemoved,
}

pub(super) struct Known {
    pieces: Box<[Ends]>,
    /// The role that the series has as a label; 0 in other kinds.
    role: NameId,
    hash: u64,
    series: MemberId,
    pub entry_ref: EntryRef,
}

impl Hashed for Known {
    #[inline(always)]
    fn hash(&self) -> u64 {
        self.hash
    }
}

/// What is left of a cache. Each step frees one series' part.
pub(super) type Remains = Box<dyn Iterator<Item = ()> + Send>;

struct Held {
    entry: &'static [Word],
    series: MemberId,
    extras: Option<Box<Extras<'static>>>,
    /// Of the labels under which it is known.
    hash: Option<u64>,
}

pub(super) struct KindCache {
    known: ShardedTable<Known>,
    /// Secret, so that whoever chooses the labels cannot choose collisions.
    seeds: [u64; 2],
    /// The thread's, if it is a label; else 0.
    role: NameId,
    held: BTreeMap<usize, Held>,
    overflow: Option<EntryRef>,
    /// Whether any field is an exponential histogram.
    pub has_pages: bool,
    /// Set when the thread first uses a series.
    pub has_news: bool,
    /// Where an exemplar's labels are spelled.
    spelling: String,
    /// Whether the kind was switched off when all of those were found.
    pub is_off: bool,
    switch: Option<SwitchWatch<'static>>,
    key: Key,
    shape: Shape,
    definition: Arc<Definition>,
    pub registration: Registration,
}

fn schema_of(field: &Field) -> Option<i8> {
    if let FieldType::Exponential { schema } = field.field_type { Some(schema) } else { None }
}

/// Makes `key` that of the series with `labels`, and with `role` if that is a label.
#[inline]
fn spell<'k>(
    key: &'k mut Key,
    registration: &Registration,
    view: View,
    labels: &[impl Label],
    role: Option<NameId>,
) -> Result<&'k Key> {
    registration.start_key(key);
    labels.iter().for_each(|label| label.label_value().push_to(key));
    if let Some(role) = role {
        key.push(&names::name(view, role)?.unwrap_or_default());
    }
    Ok(key)
}

/// Gives a function each field that an update adds to or that observes, with the amount or the value.
pub(super) type Amounts<'a> = &'a dyn Fn(&mut dyn FnMut(usize, f64));

impl KindCache {
    pub fn new(registration: Registration, definition: &Arc<Definition>, role: NameId) -> Self {
        let random = RandomState::new();
        Self {
            known: ShardedTable::new(),
            seeds: [random.hash_one(0), random.hash_one(1)],
            role: if definition.role_label { role } else { 0 },
            held: BTreeMap::new(),
            overflow: None,
            has_pages: definition.fields.iter().any(|field| schema_of(field).is_some()),
            has_news: false,
            spelling: String::new(),
            is_off: false,
            switch: None,
            key: Key::default(),
            shape: Shape::of(&definition.fields),
            definition: Arc::clone(definition),
            registration,
        }
    }

    /// For a kind that has been removed.
    pub fn close(self, writer: Writer) -> Remains {
        // If the segment is damaged, the blocks stay ours until we exit.
        let _ = self.registration.close(writer);
        Box::new(self.known.into_values().map(drop).chain(self.held.into_values().map(drop)))
    }

    pub fn set_role(&mut self, role: NameId) {
        if self.definition.role_label {
            self.role = role;
        }
    }

    /// A watch on the kind's switch, if that is off.
    #[inline]
    pub fn while_off(&mut self, writer: Writer<'static>) -> Option<SwitchWatch<'static>> {
        if !self.switch.is_some_and(|switch| switch.is_current()) {
            self.switch = self.registration.kind().watch_switch(*writer);
        }
        self.switch.filter(SwitchWatch::is_off)
    }

    pub fn is_for(&self, definition: &Arc<Definition>) -> bool {
        Arc::ptr_eq(&self.definition, definition) || self.definition == *definition
    }

    #[inline(always)]
    fn hash(&self, labels: &(impl Pieces + ?Sized)) -> u64 {
        let mut hash = self.seeds[0] ^ u64::from(self.role);
        labels.each(|[len, first, last]| {
            let product =
                u128::from(first ^ hash) * u128::from(last ^ self.seeds[1].wrapping_add(len));
            hash = product as u64 ^ (product >> 64) as u64;
        });
        hash
    }

    /// The hot path: no lock, system call or allocation.
    #[inline(always)]
    pub fn find(&self, labels: &(impl Pieces + ?Sized)) -> Option<&Known> {
        // Two keys with one hash take turns, through the slow path.
        let known = self.known.get(self.hash(labels))?;
        let (mut pieces, mut matches) = (known.pieces.iter(), known.role == self.role);
        labels.each(
            #[inline(always)]
            |ours| {
                let is_same = |it: &Ends| it[0] == ours[0] && it[1] == ours[1] && it[2] == ours[2];
                matches = matches && pieces.next().is_some_and(is_same);
            },
        );
        (matches && pieces.len() == 0).then_some(known)
    }

    /// Finds or inserts the series, or with no labels the overflow series, and brings this thread's
    /// entry for it up to date, with the pages that `amounts` need.
    pub fn look_up(
        &mut self,
        writer: Writer<'static>,
        cells: &Mutex<GaugeCells>,
        labels: Option<&[impl Label]>,
        text: &str,
        amounts: Amounts,
    ) -> Result<Found> {
        match self.look_up_in_kind(writer, cells, labels, text, amounts) {
            // Whatever went wrong: our blocks may be all that keeps the memory from being freed.
            Err(_) if self.registration.kind().is_removed(*writer) => Ok(Found::KindRemoved),
            found => found,
        }
    }

    fn look_up_in_kind(
        &mut self,
        writer: Writer<'static>,
        cells: &Mutex<GaugeCells>,
        labels: Option<&[impl Label]>,
        text: &str,
        amounts: Amounts,
    ) -> Result<Found> {
        let mut known = labels.and_then(|labels| self.find(labels)).map(|known| known.series);
        for _ in 0..REMOVALS {
            let ordinary = match (labels, known.take()) {
                (Some(labels), Some(series)) => Ok((labels, series)),
                (Some(labels), None) => {
                    self.series(writer, labels, text)?.map(|series| (labels, series)).map_err(Some)
                }
                (None, _) => Err(None),
            };
            let current =
                self.overflow.filter(|it| !self.has_pages && it.watch.is_current(self.shape));
            let series = match (ordinary, current) {
                (Ok((_, series)), _) => series,
                (Err(cause), Some(entry_ref)) => return Ok(Found::Overflow(entry_ref, cause)),
                (Err(_), None) => self.registration.overflow(writer)?,
            };
            let Some(entry) = self.hold(writer, cells, series)? else {
                return Ok(Found::KindRemoved);
            };
            let (watch, is_off) = match self.registration.refresh(writer, entry, series)? {
                Standing::Current(watch) => (watch, false),
                Standing::Off(watch) => (watch, true),
                Standing::SeriesRemoved => continue,
                Standing::KindRemoved => return Ok(Found::KindRemoved),
            };
            // The old watches would be current again after the next switch.
            if std::mem::replace(&mut self.is_off, is_off) != is_off {
                // Now no series is found under its old hash, and each is replaced at its next use.
                self.seeds[0] = self.seeds[0].wrapping_add(1);
                self.overflow = None;
            }
            if self.has_pages && !is_off && !self.make_pages(writer, series.id(), amounts)? {
                return Ok(Found::KindRemoved);
            }
            let extras = self.held.get(&series.id()).and_then(|held| held.extras.as_deref());
            // SAFETY: rule 4.
            let extras = extras.map(|extras| unsafe { &*std::ptr::from_ref(extras) });
            let entry_ref = EntryRef { start: entry.as_ptr(), watch, extras };
            return Ok(match ordinary {
                Ok((labels, _)) => Found::Series(self.remember(labels, series, entry_ref), series),
                Err(cause) => Found::Overflow(*self.overflow.insert(entry_ref), cause),
            });
        }
        Err(Fault::Busy)
    }

    /// Says whether the kind is still there.
    fn make_pages(&mut self, writer: Writer<'static>, id: usize, amounts: Amounts) -> Result<bool> {
        let Some(Held { entry, extras: Some(extras), .. }) = self.held.get(&id) else {
            return Ok(true);
        };
        let mut outcome = Ok(true);
        amounts(&mut |field, value| {
            if outcome == Ok(true)
                && let Some(Extra::Pages(pages)) = extras.0.get(field)
                && let Some(schema) = self.definition.fields.get(field).and_then(schema_of)
                && let bucket = Bucket::of(value, schema)
                && pages.search(bucket).is_none()
            {
                let page = self.registration.page(writer, entry, id, field, bucket);
                outcome = page.map(|page| page.map(|page| pages.insert(page)).is_some());
                pages.search(bucket);
            }
        });
        outcome
    }

    /// Gives each of `amounts` an exemplar in `series`, and says whether `labels` make one.
    pub fn add_exemplars(
        &mut self,
        writer: Writer,
        series: MemberId,
        labels: &[(&str, &str)],
        amounts: Amounts,
    ) -> Result<bool> {
        let mut outcome = Ok(exemplar::spell(labels, &mut self.spelling));
        amounts(&mut |field, value| {
            if outcome == Ok(true) {
                outcome = self.registration.exemplar(writer, series, field, value, &self.spelling);
            }
        });
        outcome
    }

    fn series(
        &mut self,
        writer: Writer,
        labels: &[impl Label],
        text: &str,
    ) -> Result<Result<MemberId, Overflow>> {
        let role = self.definition.role_label.then_some(self.role);
        let key = spell(&mut self.key, &self.registration, *writer, labels, role)?;
        self.registration.series(writer, key, text)
    }

    /// The overflow series, if the thread has used that before and `labels` are bound for it. A flood of
    /// labels is not worth remembering, so this asks the segment each time.
    #[inline]
    pub fn overflow_for(&mut self, view: View, labels: &[impl Label]) -> Option<EntryRef> {
        let Self { overflow, is_off, key, registration, definition, role, shape, .. } = self;
        let overflow = overflow.filter(|it| !*is_off && it.watch.is_current(*shape))?;
        let role = definition.role_label.then_some(*role);
        let key = spell(key, registration, view, labels, role).ok()?;
        registration.is_shut_out(view, key).then_some(overflow)
    }

    /// The entry for `series`: the one that its id has had before, else a new one. There is none if
    /// the kind has been removed.
    fn hold(
        &mut self,
        writer: Writer<'static>,
        cells: &Mutex<GaugeCells>,
        series: MemberId,
    ) -> Result<Option<&'static [Word]>> {
        let entry = match self.held.get(&series.id()) {
            Some(held) if held.series == series => return Ok(Some(held.entry)),
            Some(held) => held.entry,
            None => match self.registration.new_entry(writer, series.id())? {
                Some(entry) => entry,
                None => return Ok(None),
            },
        };
        let extras = self.extras(writer, cells, series)?;
        self.forget(series.id());
        self.held.insert(series.id(), Held { entry, series, extras, hash: None });
        self.has_news = true;
        Ok(Some(entry))
    }

    fn extras(
        &self,
        writer: Writer<'static>,
        cells: &Mutex<GaugeCells>,
        series: MemberId,
    ) -> Result<Option<Box<Extras<'static>>>> {
        let fields = &self.definition.fields;
        let is_gauge = |field: &Field| field.field_type.traits().nature == Nature::Level;
        if !self.has_pages && !fields.iter().any(is_gauge) {
            return Ok(None);
        }
        let (tickets, mut cells) = (self.registration.gauge_tickets(writer)?, lock(cells));
        let extra = |(index, field): (usize, &Field)| match self.registration.column(index) {
            Some(column) if is_gauge(field) => {
                let is_latest = field.field_type.traits().combine == Combine::Latest;
                let cell = cells.get(self.registration.kind(), column, series);
                Extra::Gauge(GaugeRef { cell, shared_tickets: is_latest.then_some(tickets) })
            }
            _ => schema_of(field).map_or(Extra::None, |schema| Extra::Pages(PageMap::new(schema))),
        };
        Ok(Some(Box::new(Extras(fields.iter().enumerate().map(extra).collect()))))
    }

    fn remember(
        &mut self,
        labels: &[impl Label],
        series: MemberId,
        entry_ref: EntryRef,
    ) -> EntryRef {
        let hash = self.hash(labels);
        if self.find(labels).is_some_and(|known| known.series == series) {
            self.known.get_mut(hash).into_iter().for_each(|known| known.entry_ref = entry_ref);
            return entry_ref;
        }
        // The hash may have been another series', and the series may have had other labels: "5" for 5.
        let previous = self.known.get(hash).map(|known| known.series);
        previous.into_iter().chain([series]).for_each(|series| self.forget(series.id()));
        let mut pieces = Vec::with_capacity(labels.len());
        labels.each(|piece| pieces.push(piece));
        let known = Known { pieces: pieces.into(), role: self.role, hash, series, entry_ref };
        self.known.insert(known);
        self.held.entry(series.id()).and_modify(|held| held.hash = Some(hash));
        entry_ref
    }

    fn forget(&mut self, id: usize) {
        if let Some(hash) = self.held.get_mut(&id).and_then(|held| held.hash.take()) {
            self.known.remove(hash);
        }
    }
}
