//! One thread's use of one definition: registering it, finding series, and making entries.

use std::cell::RefCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::counts::copies::BLOCK_HEADER_WORDS;
use crate::counts::entry::{self, Stamps, Watch};
use crate::counts::entry_block::EntryBlock;
use crate::counts::exited::{self, Columns};
use crate::counts::kind::{self, Kind, Region};
use crate::counts::schema::{Schema, Version};
use crate::memory::access::{View, Writer};
use crate::memory::word::{Word, fence};
use crate::model::definition::Definition;
use crate::model::fault::{Fault, Result, TRIES};
use crate::model::key::Key;
use crate::model::limits::MAX_MEMBERS;
use crate::model::merge::{Merge, OLDEST_TICKET};
use crate::model::shape::Shape;
use crate::ops::exports::{Exports, RegisterError};
use crate::reclaim::evict::{self, Eviction};
use crate::sets::member::{Draft, MemberId};
use crate::sets::set::Set;
use crate::space::heap::{self, Use};
use crate::state::upgrade;

/// A kind may have this many series even when the segment is nearly full, so that one runaway label
/// does not cost the other kinds their rare series, such as that of a first error.
const FEW_SERIES: usize = 64;
const MODEST_WORDS: usize = 48;

/// Why a series has no place of its own. Its updates go to the overflow series.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    /// The kind has as many series as it may.
    SeriesLimit,
    /// The label values are too long, or too many or too few for the definition.
    UnfitLabels,
}

/// What became of a series that a thread has an entry for.
pub enum Standing<'a> {
    /// The entry is up to date for as long as the watch says so.
    Current(Watch<'a>),
    /// The same, but the kind is switched off.
    Off(Watch<'a>),
    /// The series has been removed.
    SeriesRemoved,
    /// The whole kind has.
    KindRemoved,
}

/// While it has its blocks, the kind's region and the definition stay in the segment.
#[cfg_attr(loom, derive(Clone))]
pub struct Registration {
    pub(crate) kind: Kind,
    pub(crate) version: Version,
    pub(super) shape: Shape,
    pub(super) merges: Vec<Merge>,
    blocks: Vec<usize>,
    /// The blocks that hold pages, and how many pages the last has.
    pub(super) page_blocks: (Vec<usize>, usize),
    shares_kind: bool,
    eviction: RefCell<Option<Box<Eviction>>>,
}

impl Registration {
    /// Registers a [valid](crate::model::validate::validate) definition, or joins those who have.
    pub fn open(writer: Writer, definition: &Definition) -> Result<Self, RegisterError> {
        Self::open_among(writer, definition, &mut Exports::default())
    }

    /// The same for one of many, which share their search for the names that are taken.
    pub fn open_among(
        writer: Writer,
        definition: &Definition,
        exports: &mut Exports,
    ) -> Result<Self, RegisterError> {
        Self::open_as_of(writer, definition, exports, None)
    }

    pub(crate) fn open_as_of(
        writer: Writer,
        definition: &Definition,
        exports: &mut Exports,
        at: Option<u64>,
    ) -> Result<Self, RegisterError> {
        let shape = Shape::of(&definition.fields);
        if definition.fields.iter().any(|field| Merge::of(field).paged().is_some()) {
            upgrade::require_lists(writer)?;
        }
        for _ in 0..TRIES {
            let kind = match Kind::find(*writer, &definition.name)? {
                Some(kind) => kind,
                None => {
                    // Before the insertion too, so that a refusal leaves nothing in the catalog.
                    exports.reserve(writer, definition)?;
                    Kind::find_or_insert(writer, &definition.name, at)?
                }
            };
            let Some(block) =
                EntryBlock::claim(writer, kind, 0, BLOCK_HEADER_WORDS + shape.words())?
            else {
                continue;
            };
            return match join(
                writer,
                kind.open(*writer)?,
                &block,
                definition,
                exports,
                at.is_none(),
            ) {
                Ok((version, shares_kind)) => {
                    let merges = definition.fields.iter().map(Merge::of).collect();
                    Ok(Self {
                        kind,
                        version,
                        shape,
                        merges,
                        blocks: vec![block.address()],
                        page_blocks: Default::default(),
                        shares_kind,
                        eviction: RefCell::default(),
                    })
                }
                Err(error) => block.abandon(writer).map_err(Into::into).and(Err(error)),
            };
        }
        Err(Fault::Busy.into())
    }

    /// The kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Whether the kind had other definitions when this one was joined.
    pub fn shares_kind(&self) -> bool {
        self.shares_kind
    }

    /// Tells a field apart from every other in the segment, for as long as the registration is open.
    pub fn column(&self, field: usize) -> Option<usize> {
        self.version.columns.get(field).copied()
    }

    /// Starts `key` on the labels of one of this definition's series.
    #[inline]
    pub fn start_key(&self, key: &mut Key) {
        key.restart(self.version.label_set);
    }

    /// The series with `key`, inserted with `text` if it is new.
    pub fn series(
        &self,
        writer: Writer,
        key: &Key,
        text: &str,
    ) -> Result<Result<MemberId, Overflow>> {
        self.find_or_insert(writer, key, text, |series| series.would_outgrow(FEW_SERIES))
    }

    /// Whether the kind is full, and has no series with `key`. That is what
    /// [`series`](Self::series) finds first, but this needs no writer.
    #[inline]
    pub fn is_shut_out(&self, view: View, key: &Key) -> bool {
        let key = key.finish(&self.version.definition);
        self.kind.open(view).ok().zip(key).is_some_and(|(region, key)| {
            self.is_hopeless(region) && matches!(region.series().find(key), Ok(None))
        })
    }

    /// Ask this before searching, since the last place may be going to the very key.
    #[inline]
    fn is_hopeless(&self, region: Region) -> bool {
        self.version.definition.evict_by.is_none()
            && !region.series().has_room(region.series_limit() as usize)
    }

    /// [`series`](Self::series) for one that is there for its text, which never takes the heap's last quarter.
    /// With no text it may, so that texts can always be replaced by none.
    pub fn series_for_text(
        &self,
        writer: Writer,
        key: &Key,
        text: &str,
    ) -> Result<Result<MemberId, Overflow>> {
        self.find_or_insert(writer, key, text, |_| !text.is_empty())
    }

    #[inline]
    fn find_or_insert(
        &self,
        writer: Writer,
        key: &Key,
        text: &str,
        needs_headroom: impl Fn(&Set) -> bool,
    ) -> Result<Result<MemberId, Overflow>> {
        let Some(key) = key.finish(&self.version.definition) else {
            return Ok(Err(Overflow::UnfitLabels));
        };
        let region = self.kind.open(*writer)?;
        let series = region.series();
        let evicts = self.version.definition.evict_by.is_some();
        let hopeless = self.is_hopeless(region);
        match series.find(key)? {
            Some(seen) => return Ok(Ok(seen.member)),
            None if hopeless => return Ok(Err(Overflow::SeriesLimit)),
            None => {}
        }
        // Others may take the places that an eviction makes.
        for _ in 0..evict::STEPS {
            let limit = region.series_limit() as usize;
            let paused = self.eviction.take();
            let mut has_room =
                series.has_room(if evicts { evict::threshold(limit) } else { limit });
            if evicts && (paused.is_some() || !has_room) {
                self.eviction.replace(evict::step(writer, self.kind, &self.version, paused)?);
                has_room = series.has_room(limit);
            }
            if has_room {
                if needs_headroom(&series) {
                    heap::require_headroom(writer)?;
                }
                let text = &writer.series_text(text);
                let draft = || {
                    // ORDERING(floor-raised): pairs with `evict`.
                    // No model: `needs_headroom` acquires too, after the room was seen.
                    fence(Acquire);
                    let payload = region.words.get(kind::EVICTION_FLOOR);
                    Draft { key, text, payload, created_at: writer.host.wall_clock() }
                };
                match series.insert(writer, draft, limit) {
                    Err(Fault::Full) => {}
                    inserted => return Ok(Ok(inserted?.member)),
                }
            }
            if !evicts {
                break;
            }
        }
        Ok(series.find(key)?.map(|seen| seen.member).ok_or(Overflow::SeriesLimit))
    }

    /// The overflow series.
    pub fn overflow(&self, writer: Writer) -> Result<MemberId> {
        overflow(writer, self.kind.open(*writer)?)
    }

    /// An entry for the series with `id`, and for whichever have that id later.
    pub fn new_entry<'a>(&mut self, writer: Writer<'a>, id: usize) -> Result<Option<&'a [Word]>> {
        Columns::of(*writer, std::slice::from_ref(&self.version))?.reserve(writer, id)?;
        let last = EntryBlock::at(writer, self.blocks.last().copied().unwrap_or_default())?;
        if let Some(entry) = last.append(self.shape) {
            return Ok(Some(entry));
        }
        let claim = |words| EntryBlock::claim(writer, self.kind, self.version.serial, words);
        let larger = (last.words() * 3 / 2).min(heap::MAX_BLOCK_WORDS);
        // With little room left, a thread takes no more than it is likely to fill.
        let modest = BLOCK_HEADER_WORDS + self.shape.words().max(MODEST_WORDS);
        let block =
            match claim(if heap::is_nearly_full(writer) { larger.min(modest) } else { larger }) {
                // A chunk of the smallest size may yet have room.
                Err(Fault::NoMemory) => claim(BLOCK_HEADER_WORDS + self.shape.words()),
                claimed => claimed,
            };
        Ok(block?.and_then(|block| {
            self.blocks.push(block.address());
            block.append(self.shape)
        }))
    }

    /// Makes `entry` that of `series` as it is now.
    pub fn refresh<'a>(
        &self,
        writer: Writer<'a>,
        entry: &[Word],
        series: MemberId,
    ) -> Result<Standing<'a>> {
        let Some(kind) = self.kind.current(*writer)? else {
            return Ok(Standing::KindRemoved);
        };
        let Some(series) = self.kind.open(*writer)?.series().current(series)? else {
            return Ok(Standing::SeriesRemoved);
        };
        entry::restart(writer, entry, self.shape, &self.merges, Stamps::now(&kind, &series))?;
        Watch::new(&kind, &series)
            .map(if kind.generation.is_off() { Standing::Off } else { Standing::Current })
            .ok_or(Fault::Damaged("a row is too short"))
    }

    /// Where gauges that are combined as "latest" take their tickets.
    pub fn gauge_tickets<'a>(&self, writer: Writer<'a>) -> Result<GaugeTickets<'a>> {
        Ok(GaugeTickets(self.kind.open(*writer)?.word(writer, kind::GAUGE_TICKET)))
    }

    /// Gives up the blocks: of a removed kind, or without entries.
    pub fn close(self, writer: Writer) -> Result<()> {
        self.blocks
            .into_iter()
            .chain(self.page_blocks.0)
            .try_for_each(|address| EntryBlock::at(writer, address)?.abandon(writer))
    }
}

/// Orders the writes to a gauge without a clock, which could step back.
#[derive(Clone, Copy)]
pub struct GaugeTickets<'a>(pub &'a Word);

impl GaugeTickets<'_> {
    /// A ticket greater than all before. Whoever takes a later one sees what we did before this.
    #[inline]
    pub fn take(self) -> u64 {
        // ORDERING(gauge-ticket): the value that is read after the newest ticket includes every
        // change made before an older one.
        self.0.add(1, AcqRel).wrapping_add(OLDEST_TICKET + 1)
    }
}

pub(crate) fn overflow<'a>(writer: Writer<'a>, region: Region<'a>) -> Result<MemberId> {
    let series = region.series();
    if let Some((seen, ())) = series.read(0, drop)? {
        return Ok(seen.member);
    }
    let draft = Draft { key: &[], text: "", payload: 0, created_at: writer.host.wall_clock() };
    Ok(series.reserved(writer, draft)?.member)
}

/// Makes `block` a user of `definition`'s version, adding that to the schema if need be. Also says
/// whether the kind has other versions.
fn join<'a>(
    writer: Writer<'a>,
    region: Region<'a>,
    block: &EntryBlock,
    definition: &Definition,
    exports: &mut Exports,
    with_first_series: bool,
) -> Result<(Version, bool), RegisterError> {
    let (mut announced, mut declared) = (None, None);
    for _ in 0..TRIES {
        let (link, mut schema) = region.schema()?;
        if let Some(at) =
            schema.versions.iter().position(|version| version.definition == *definition)
        {
            // The limit of a try that was lost may have landed on top of a newer definition's.
            let newest = schema.versions.last().map(|version| version.definition.series_limit);
            if let Some(limit) = newest.filter(|_| declared.is_some() && declared != newest) {
                region.declare_series_limit(writer, limit);
                (announced, declared) = (None, newest);
            }
            let serial = schema.versions[at].serial;
            if announced == Some(serial) {
                return Ok((schema.versions.swap_remove(at), !schema.versions.is_empty()));
            }
            block.set_version(serial);
            region.announce_user(writer);
            announced = Some(serial);
            continue;
        }
        exports.reserve(writer, definition)?;
        let (version, columns) = draft_version(writer, &schema, definition)?;
        region.declare_series_limit(writer, definition.series_limit);
        declared = Some(definition.series_limit);
        if with_first_series {
            insert_first_series(writer, region, &version)?;
        }
        block.set_version(version.serial);
        schema.serial = version.serial;
        schema.versions.push(version);
        if region.replace_schema(writer, link, &schema)? {
            columns.into_iter().for_each(heap::Claim::linked);
        }
    }
    Err(Fault::Busy.into())
}

fn draft_version<'a>(
    writer: Writer<'a>,
    schema: &Schema,
    definition: &Definition,
) -> Result<(Version, Vec<heap::Claim<'a>>)> {
    let (mut columns, mut claims) = (Vec::new(), Vec::new());
    for field in &definition.fields {
        columns.push(match schema.column_for(definition, field) {
            Some(column) => column,
            None => {
                let claim = heap::claim(writer, exited::COLUMN_WORDS, Use::Column)?;
                let address = claim.address();
                claims.push(claim);
                address
            }
        });
    }
    let label_set = schema.label_set_for(*writer, definition);
    Ok((
        Version { serial: schema.serial + 1, label_set, columns, definition: definition.clone() },
        claims,
    ))
}

/// A fixed kind shows its series from the start, and a labelled one has somewhere to overflow to.
fn insert_first_series<'a>(
    writer: Writer<'a>,
    region: Region<'a>,
    version: &Version,
) -> Result<()> {
    if !version.definition.is_fixed() {
        return overflow(writer, region).map(drop);
    }
    let (series, key) = (region.series(), &version.label_set.to_le_bytes());
    if series.find(key)?.is_none() {
        let draft = || Draft { key, text: "", payload: 0, created_at: writer.host.wall_clock() };
        series.insert(writer, draft, MAX_MEMBERS as usize)?;
    }
    Ok(())
}
