//! The catalog of kinds, and each kind's *region*: the block from which all of the kind is reached.
//!
//! ```text
//! catalog member   key: the kind's name │ payload: the address of its region
//! region           0-12 series (a set) │ 13-17 directory of blocks │ 18 schema │ 19 series limit
//!                  20 series evicted │ 21 eviction floor │ 22 eviction round │ 23 gauge ticket
//!                  24 serial of the schema whose retired series are gone
//! ```
//!
//! A removed kind's region stays for as long as any process has a block of entries or a pin in it, or
//! its creator is still setting it up. Then it is freed. A reader can hold neither, so it reads first,
//! and asks afterwards whether the kind was there all along.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::counts::directory::{self, Directory};
use crate::counts::exited::{self, Columns};
use crate::counts::schema::{self, Schema};
use crate::memory::access::{Budget, Link, View, Writer};
use crate::memory::header;
use crate::memory::identity::Life;
use crate::memory::pace::Pace;
use crate::memory::word::{Word, Words};
use crate::model::fault::{Fault, Result, TRIES, Try, retry};
use crate::model::key;
use crate::model::limits::MAX_MEMBERS;
use crate::sets::member::{self, Content, Draft, GENERATION, Generation, MemberId, Seen};
use crate::sets::set::{self, Set};
use crate::space::heap::{self, Use};
use crate::space::marks::Marks;

/// The most kinds that a segment holds.
pub const MAX_KINDS: usize = 65_536;

const DIRECTORY: usize = set::HEADER_WORDS;
const SCHEMA: usize = DIRECTORY + directory::HEADER_WORDS;
/// The low half is the limit last declared; the high half, unless 0, what it was changed to since.
const SERIES_LIMIT: usize = SCHEMA + 1;
pub(crate) const EVICTED: usize = SCHEMA + 2;
pub(crate) const EVICTION_FLOOR: usize = SCHEMA + 3;
pub(crate) const EVICTION_ROUND: usize = SCHEMA + 4;
pub(crate) const GAUGE_TICKET: usize = SCHEMA + 5;
const PURGED: usize = SCHEMA + 6;
pub(crate) const REGION_WORDS: usize = 32;

pub(crate) fn catalog(view: View) -> Set {
    Set::new(view, view.header().part(header::CATALOG, set::HEADER_WORDS), 0)
}

/// One kind in the catalog. A kind that is removed and registered again is another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    pub(crate) member: MemberId,
    pub(crate) region: usize,
}

impl Kind {
    fn of(seen: &Seen) -> Self {
        Self { member: seen.member, region: seen.payload as usize }
    }

    /// The kind called `name`.
    pub fn find(view: View, name: &str) -> Result<Option<Self>> {
        Ok(catalog(view).find(name.as_bytes())?.as_ref().map(Self::of))
    }

    /// The kind in row `id` of the catalog.
    pub(crate) fn with_id(view: View, id: usize) -> Result<Option<Self>> {
        let seen = catalog(view).read(id, drop)?.filter(|(seen, ())| seen.is_live());
        Ok(seen.map(|(seen, ())| Self::of(&seen)))
    }

    /// Every kind, with its name.
    pub fn all(view: View) -> Result<Vec<(String, Self)>> {
        let named = |(seen, key): (Seen, Vec<u8>)| {
            (String::from_utf8_lossy(&key).into_owned(), Self::of(&seen))
        };
        Ok(catalog(view).members()?.into_iter().map(named).collect())
    }

    /// Finds the kind called `name`, or adds one with no definition yet, as of `at` or else of now.
    pub(crate) fn find_or_insert(writer: Writer, name: &str, at: Option<u64>) -> Result<Self> {
        retry(TRIES, || {
            if let Some(kind) = Self::find(*writer, name)? {
                return Ok(Try::Done(kind));
            }
            // A new one for each try: others may have finished the last, used it and removed it.
            let mut region = heap::claim(writer, REGION_WORDS, Use::Held)?;
            region.turn_into_region();
            let payload = region.address() as u64;
            let created_at = at.unwrap_or_else(|| writer.host.wall_clock());
            let draft = Draft { key: name.as_bytes(), text: "", payload, created_at };
            let seen = catalog(*writer).try_insert(writer, draft, MAX_KINDS)?;
            if seen.is_some_and(|seen| seen.payload == payload) {
                region.linked();
            }
            Ok(Try::done_if(seen.as_ref().map(Self::of)))
        })
    }

    /// Its row in the catalog now, unless it has been removed.
    pub(crate) fn current(self, view: View) -> Result<Option<Seen>> {
        catalog(view).current(self.member)
    }

    /// Switches it off or on, and says whether it was still there.
    pub fn switch(self, writer: Writer, on: bool) -> Result<bool> {
        retry(TRIES, || match self.current(*writer)? {
            Some(seen) => Ok(Try::done_if(seen.try_switch(writer, !on).then_some(true))),
            None => Ok(Try::Done(false)),
        })
    }

    /// How its switch stands, unless it has been removed.
    pub fn watch_switch(self, view: View) -> Option<SwitchWatch> {
        let seen = self.current(view).ok()??;
        Some(SwitchWatch { word: seen.row.0.get(GENERATION)?, generation: seen.generation.0 })
    }

    /// The names of the kinds that are switched off, in order.
    pub fn switched_off(view: View) -> Result<Vec<String>> {
        let mut names = Vec::new();
        catalog(view).for_each_row(&mut Budget::default(), |budget, id, row| {
            if Generation(row.get(GENERATION)).is_off()
                && let Some((seen, key)) = member::read(view, id, row, Content::key)?
            {
                budget.spend(view, key.len() / 8)?;
                names
                    .extend(seen.generation.is_off().then(|| String::from_utf8_lossy(&key).into()));
            }
            Ok(())
        })?;
        names.sort_unstable();
        Ok(names)
    }

    /// About how many series it has, and one more than the highest id that any has had.
    pub fn size(self, view: View) -> Result<(usize, usize)> {
        let series = self.open(view)?.series();
        Ok((series.members_hint(), series.highest() + 1))
    }

    /// Whether it has been removed.
    pub fn is_removed(self, view: View) -> bool {
        matches!(self.current(view), Ok(None))
    }

    /// Why its definitions cannot be decoded, if so: they are damaged, or of a later release.
    /// Readers then skip the kind, and writers leave it alone.
    pub fn undecodable(self, view: View) -> Option<Fault> {
        self.open(view).ok()?.schema().err().filter(is_undecodable)
    }

    pub(crate) fn open(self, view: View) -> Result<Region> {
        Region::at(view, self.region)
    }
}

/// Tells the hot path, in one load, that a kind's switch still stands as it did.
#[derive(Clone, Copy)]
pub struct SwitchWatch<'a> {
    word: &'a Word,
    generation: u64,
}

impl SwitchWatch<'_> {
    /// Whether the kind was switched off.
    #[inline]
    pub fn is_off(&self) -> bool {
        Generation(self.generation).is_off()
    }

    /// Whether nothing has happened to the kind since.
    #[inline(always)]
    pub fn is_current(&self) -> bool {
        self.word.get() == self.generation
    }
}

fn is_undecodable(fault: &Fault) -> bool {
    matches!(fault, Fault::TooNew | Fault::Damaged(_))
}

#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    view: View<'a>,
    pub words: Words<'a>,
}

impl<'a> Region<'a> {
    pub fn at(view: View<'a>, address: usize) -> Result<Self> {
        Ok(Self { view, words: view.span(address, REGION_WORDS)? })
    }

    pub fn word(self, writer: Writer<'a>, index: usize) -> &'a Word {
        &writer.writable(self.words)[index]
    }

    pub fn series(self) -> Set<'a> {
        Set::new(self.view, self.words.part(0, set::HEADER_WORDS), exited::RECORD_WORDS)
    }

    pub fn series_limit(self) -> u32 {
        let limits = self.words.get(SERIES_LIMIT);
        let changed = (limits >> 32) as u32;
        if changed == 0 { limits as u32 } else { changed }.min(MAX_MEMBERS)
    }

    /// A limit that was changed while running survives a redeploy that does not change it too.
    /// The comparison is not with the schema, which a writer that was killed here never joined.
    pub fn declare_series_limit(self, writer: Writer<'a>, limit: u32) {
        let limits = self.words.get(SERIES_LIMIT);
        if limits as u32 != limit {
            self.word(writer, SERIES_LIMIT).cas(limits, limit.into(), Relaxed);
        }
    }

    pub fn change_series_limit(self, writer: Writer<'a>, limit: u32) {
        let declared = self.words.get(SERIES_LIMIT) as u32;
        self.word(writer, SERIES_LIMIT).set(u64::from(limit) << 32 | u64::from(declared));
    }

    pub fn directory(self) -> Directory<'a> {
        Directory::new(self.view, self.words.part(DIRECTORY, directory::HEADER_WORDS))
    }

    pub fn schema(self) -> Result<(Link, Schema)> {
        Schema::read(self.view, self.words.part(SCHEMA, 1))
    }

    /// Whether the schema is the one that was read through `link`.
    pub fn still_has(self, link: Link, schema: &Schema) -> Result<bool> {
        Ok(self.words.get(SCHEMA) == link.0 || self.schema()?.1.serial == schema.serial)
    }

    pub fn exported_hashes(self) -> Result<Vec<u64>> {
        Schema::exported_hashes(self.view, self.words.part(SCHEMA, 1))
    }

    /// Makes `schema` the kind's, unless the link has changed since it was `read`.
    pub fn replace_schema(self, writer: Writer<'a>, read: Link, schema: &Schema) -> Result<bool> {
        let record = schema.write(writer)?;
        // ORDERING(schema-ready): whoever finds the record finds it whole.
        let replaced =
            self.word(writer, SCHEMA).cas(read.0, read.pointing_to(record.address()), AcqRel);
        if replaced {
            // The old record is garbage, and about as long.
            heap::note_loose(writer, record.words.len() * usize::from(read.address().is_some()));
            record.linked();
        }
        Ok(replaced)
    }

    /// Called once a block names its version. Whoever has searched the directory without finding
    /// that block can no longer retire the version.
    pub fn announce_user(self, writer: Writer<'a>) {
        // ORDERING(version-used): whoever reads the link after this finds the block.
        self.word(writer, SCHEMA).add(Link::CHANGE, AcqRel);
    }

    /// Drops the definitions that no block uses, except the one that readers show, and says
    /// whether there were any. The caller holds the fold lock.
    pub async fn retire_versions(self, writer: Writer<'a>, pace: &Pace) -> Result<bool> {
        let (link, mut schema) = self.schema()?;
        let before = schema.versions.len();
        if before > 1 {
            let users = self.directory().users()?;
            pace.charge(users.len() * heap::MISS);
            let used =
                |serial| users.iter().filter(move |user| user.1 == serial).map(|user| user.0);
            let shown = schema.shown(|at| {
                used(schema.versions[at].serial)
                    .any(|process| writer.life_of(process) == Life::Alive)
            });
            let shown = schema.versions[shown].serial;
            schema
                .versions
                .retain(|version| version.serial == shown || used(version.serial).next().is_some());
        }
        let retired = schema.versions.len() < before;
        if retired {
            schema.serial += 1;
            match self.replace_schema(writer, link, &schema) {
                Ok(true) => {}
                // A later fold will do it. A fold must not need memory.
                Ok(false) | Err(Fault::NoMemory) => return Ok(false),
                Err(fault) => return Err(fault),
            }
        }
        if schema.serial > 1 && self.words.get(PURGED) != schema.serial {
            for id in self.series().ids()? {
                pace.spend(2 * heap::MISS).await;
                if let Some((seen, key)) = self.series().read(id, Content::key)?
                    && seen.is_live()
                    && key::label_set(&key).is_some_and(|label_set| schema.has_retired(label_set))
                {
                    pace.charge(set::REMOVAL_COST);
                    self.series().remove(writer, seen.member)?;
                }
            }
            self.word(writer, PURGED).raise(schema.serial, Relaxed);
        }
        Ok(retired)
    }

    /// Visits every shared block of the kind whose region is at `address`.
    pub async fn walk(view: View<'a>, address: usize, marks: &mut Marks<'_>) -> Result<()> {
        match marks.follow(address, REGION_WORDS, Use::Kind)? {
            true => Self::at(view, address)?.walk_links(marks).await,
            false => Ok(()),
        }
    }

    /// The same, without the region itself.
    pub async fn walk_links(self, marks: &mut Marks<'_>) -> Result<()> {
        self.series().walk(marks).await?;
        self.directory().walk(marks).await?;
        let (link, schema) = match self.schema() {
            Err(fault) if is_undecodable(&fault) => {
                marks.lacks_columns = true;
                // ORDERING(schema-ready): the record's block is seen as claimed.
                // No model: `schema` has just acquired the same link.
                (Link(self.words.acquire(SCHEMA)), Schema::default())
            }
            read => read?,
        };
        if let Some(address) = link.address() {
            marks.follow(address, schema::HEADER_WORDS, Use::Schema)?;
        }
        Columns::of(self.view, &schema.versions)?.walk(marks).await
    }
}
