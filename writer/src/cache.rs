//! One thread's entries for one definition, found by label values.
//!
//! There is at most one entry, and one set of labels, for each series id. Ids are reused, so the
//! cache is as large as the kind ever was, however many label values come by.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;
use shmstat_layout::access::Writer;
use shmstat_layout::account::{Account, Standing};
use shmstat_layout::entry::{Shape, Watch};
use shmstat_layout::fault::{Fault, Result};
use shmstat_layout::key::Key;
use shmstat_layout::member::Member;
use shmstat_layout::names::{self, NameId};
use shmstat_layout::shortage::Shortage;
use shmstat_layout::word::Word;

use crate::attachment::Attachment;
use crate::gauge::{GaugeRef, Gauges};
use crate::labels::{Label, Piece};
use crate::process::lock;
use crate::{Combine, Definition, FieldType};

/// How often a series may be removed under an update before the update gives up.
const REMOVALS: usize = 64;

/// Where an update goes, for as long as its watch is current.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub entry: Entry,
    pub watch: Watch<'static>,
    pub gauges: Option<&'static Gauges>,
}

/// An entry without its length, which the hot path knows as a constant.
#[derive(Clone, Copy)]
pub(crate) struct Entry(*const Word);

// SAFETY: it stands for a `&'static [Word]`.
unsafe impl Send for Entry {}

impl Entry {
    /// # Safety
    ///
    /// `shape` must be that of the definition under which the entry was found.
    #[inline(always)]
    pub unsafe fn words(self, shape: Shape) -> &'static [Word] {
        // SAFETY: the pointer is from a slice of that length.
        unsafe { std::slice::from_raw_parts(self.0, shape.words()) }
    }
}

/// What came of looking for a series.
pub(crate) enum Found {
    Series(Spot),
    /// The overflow series, and why.
    Overflow(Spot, Shortage),
    KindRemoved,
}

/// Stands in for the pieces that a key lacks.
const NO_PIECE: Piece = [0; 3];

pub(crate) struct Known {
    pieces: Box<[Piece]>,
    /// The role that the series has as a label; 0 in other kinds.
    role: NameId,
    hash: u64,
    series: Member,
    pub spot: Spot,
}

struct Held {
    entry: &'static [Word],
    series: Member,
    gauges: Option<Box<Gauges>>,
    /// Of the labels under which it is known.
    hash: Option<u64>,
}

pub(crate) struct KindCache {
    known: HashTable<Known>,
    /// Secret, so that whoever chooses the labels cannot choose collisions.
    seeds: [u64; 2],
    /// The thread's.
    pub role: NameId,
    role_mask: NameId,
    held: HashMap<usize, Held>,
    overflow: Option<Spot>,
    key: Key,
    shape: Shape,
    definition: Arc<Definition>,
    pub account: Account,
}

impl KindCache {
    pub fn new(account: Account, definition: &Arc<Definition>, role: NameId) -> Self {
        let random = RandomState::new();
        Self {
            known: HashTable::new(),
            seeds: [random.hash_one(0), random.hash_one(1)],
            role,
            role_mask: if definition.role_label { NameId::MAX } else { 0 },
            held: HashMap::new(),
            overflow: None,
            key: Key::default(),
            shape: Shape::of(&definition.fields),
            definition: Arc::clone(definition),
            account,
        }
    }

    pub fn is_for(&self, definition: &Arc<Definition>) -> bool {
        Arc::ptr_eq(&self.definition, definition) || self.definition == *definition
    }

    #[inline(always)]
    fn hash(&self, labels: &[impl Label]) -> u64 {
        let mut hash = self.seeds[0] ^ u64::from(self.role & self.role_mask);
        for label in labels {
            label.label_value().pieces(
                #[inline(always)]
                |[len, first, last]| {
                    let product = u128::from(first ^ hash)
                        * u128::from(last ^ self.seeds[1].wrapping_add(len));
                    hash = product as u64 ^ (product >> 64) as u64;
                },
            );
        }
        hash
    }

    /// The hot path: no lock, system call or allocation.
    #[inline(always)]
    pub fn find(&self, labels: &[impl Label]) -> Option<&Known> {
        let hash = self.hash(labels);
        // Two keys with one hash take turns, through the slow path.
        let known = self.known.find(hash, |known| known.hash == hash)?;
        let (mut at, mut difference) = (0, u64::from(known.role ^ self.role & self.role_mask));
        for label in labels {
            label.label_value().pieces(
                #[inline(always)]
                |[a, b, c]| {
                    let piece = known.pieces.get(at).unwrap_or(&NO_PIECE);
                    difference |= (piece[0] ^ a) | (piece[1] ^ b) | (piece[2] ^ c);
                    at += 1;
                },
            );
        }
        (difference == 0 && at == known.pieces.len()).then_some(known)
    }

    /// Finds or inserts the series, and brings this thread's entry for it up to date.
    pub fn look_up(
        &mut self,
        writer: Writer<'static>,
        attachment: &Attachment,
        labels: &[impl Label],
        text: &str,
    ) -> Result<Found> {
        let mut known = self.find(labels).map(|known| known.series);
        for _ in 0..REMOVALS {
            let series = known.take().map_or_else(|| self.series(writer, labels, text), Ok);
            let (series, overflowed) = match series {
                Ok(series) => (series, None),
                Err(fault @ (Fault::Full | Fault::TooLarge)) => {
                    let cause =
                        if fault == Fault::Full { Shortage::Series } else { Shortage::Labels };
                    if let Some(spot) =
                        self.overflow.filter(|spot| spot.watch.is_current(self.shape))
                    {
                        return Ok(Found::Overflow(spot, cause));
                    }
                    (self.account.overflow(writer)?, Some(cause))
                }
                Err(_) if self.account.kind().is_removed(*writer) => break,
                Err(fault) => return Err(fault),
            };
            let Some(entry) = self.hold(writer, attachment, series)? else { break };
            let watch = match self.account.refresh(writer, entry, series)? {
                Standing::Current(watch) => watch,
                Standing::SeriesRemoved => continue,
                Standing::KindRemoved => break,
            };
            let gauges = self.held.get(&series.id()).and_then(|held| held.gauges.as_deref());
            // SAFETY: the box is freed only with this cache, or once its series has been removed.
            // From then on no watch on that series is current, so no spot of it is used.
            let gauges = gauges.map(|gauges| unsafe { &*std::ptr::from_ref(gauges) });
            let spot = Spot { entry: Entry(entry.as_ptr()), watch, gauges };
            return Ok(match overflowed {
                Some(cause) => Found::Overflow(*self.overflow.insert(spot), cause),
                None => Found::Series(self.remember(labels, series, spot)),
            });
        }
        if self.account.kind().is_removed(*writer) {
            Ok(Found::KindRemoved)
        } else {
            Err(Fault::Busy)
        }
    }

    fn series(&mut self, writer: Writer, labels: &[impl Label], text: &str) -> Result<Member> {
        self.account.start_key(&mut self.key);
        labels.iter().for_each(|label| label.label_value().push_to(&mut self.key));
        if self.definition.role_label {
            self.key.push(&names::name(*writer, self.role)?.unwrap_or_default());
        }
        self.account.series(writer, &self.key, text)
    }

    /// The entry for `series`: the one that its id has had before, else a new one. There is none if
    /// the kind has been removed.
    fn hold(
        &mut self,
        writer: Writer<'static>,
        attachment: &Attachment,
        series: Member,
    ) -> Result<Option<&'static [Word]>> {
        let entry = match self.held.get(&series.id()) {
            Some(held) if held.series == series => return Ok(Some(held.entry)),
            Some(held) => held.entry,
            None => match self.account.new_entry(writer, series.id())? {
                Some(entry) => entry,
                None => return Ok(None),
            },
        };
        let gauges = self.gauges(writer, attachment, series)?;
        self.forget(series.id());
        self.held.insert(series.id(), Held { entry, series, gauges, hash: None });
        Ok(Some(entry))
    }

    fn gauges(
        &self,
        writer: Writer<'static>,
        attachment: &Attachment,
        series: Member,
    ) -> Result<Option<Box<Gauges>>> {
        let fields = &self.definition.fields;
        if !fields.iter().any(|field| matches!(field.field_type, FieldType::Gauge { .. })) {
            return Ok(None);
        }
        let (tickets, mut cells) = (self.account.gauge_tickets(writer)?, lock(&attachment.gauges));
        let gauges = fields.iter().enumerate().map(|(index, field)| match field.field_type {
            FieldType::Gauge { combine, .. } => Some(GaugeRef {
                cell: cells.get(self.account.kind(), self.account.column(index)?, series),
                shared_tickets: (combine == Combine::Latest).then_some(tickets),
            }),
            _ => None,
        });
        Ok(Some(Box::new(Gauges(gauges.collect()))))
    }

    fn remember(&mut self, labels: &[impl Label], series: Member, spot: Spot) -> Spot {
        let hash = self.hash(labels);
        if self.find(labels).is_some_and(|known| known.series == series) {
            self.known
                .find_mut(hash, |known| known.hash == hash)
                .into_iter()
                .for_each(|known| known.spot = spot);
            return spot;
        }
        // The hash may have been another series', and the series may have had other labels: "5" for 5.
        let previous = self.known.find(hash, |known| known.hash == hash).map(|known| known.series);
        previous.into_iter().chain([series]).for_each(|series| self.forget(series.id()));
        let mut pieces = Vec::new();
        labels.iter().for_each(|label| label.label_value().pieces(|piece| pieces.push(piece)));
        let known =
            Known { pieces: pieces.into(), role: self.role & self.role_mask, hash, series, spot };
        self.known.insert_unique(hash, known, |known| known.hash);
        self.held.entry(series.id()).and_modify(|held| held.hash = Some(hash));
        spot
    }

    fn forget(&mut self, id: usize) {
        if let Some(hash) = self.held.get_mut(&id).and_then(|held| held.hash.take())
            && let Ok(known) = self.known.find_entry(hash, |known| known.series.id() == id)
        {
            known.remove();
        }
    }
}
