//! Opening a segment, and each way to read it.

use std::ffi::OsStr;
use std::fmt;
use std::sync::{Arc, Mutex};

use shmstat_layout::counts::kind::Kind;
use shmstat_layout::counts::notes;
use shmstat_layout::counts::totals::{Query, Scratch};
use shmstat_layout::memory::access::{AttachId, Budget};
use shmstat_layout::model::fault::Fault;
use shmstat_layout::ops::check;
use shmstat_layout::state::lookup;
use shmstat_layout::sys::{Access, Location, SegmentFile};

use crate::extent::FileExtent;
use crate::session::{self, Session};
use crate::sieve::{self, Sieve};
use crate::{
    CachedView, Definition, Error, KindSnapshot, ProcessSnapshot, SeriesSnapshot, SkippedKind,
    Snapshot, Space, Texts, Value, data,
};

/// A segment, mapped read-only. It can be shared between threads, and kept across `fork`.
///
/// ```no_run
/// use shmstat_reader::{Reader, SnapshotOptions};
///
/// let reader = Reader::open("shop")?;
/// let options = SnapshotOptions::new().kinds(&|name| name == "http").shares(true);
/// for series in reader.snapshot_with(&options)?.kinds.iter().flat_map(|kind| &kind.series) {
///     println!("{:?}: {:?}, from {} live processes", series.labels, series.total, series.shares.len());
/// }
/// # Ok::<(), shmstat_reader::Error>(())
/// ```
pub struct Reader {
    pub(crate) file: Arc<SegmentFile>,
    /// Kept so that a repeated snapshot does not fault in fresh memory for its copies.
    scratch: Mutex<Scratch>,
}

/// What a snapshot is to hold. By default: every series of every kind, without shares.
#[derive(Clone, Copy, Default)]
pub struct SnapshotOptions<'a> {
    kinds: Option<&'a dyn Fn(&str) -> bool>,
    names: Option<&'a [&'a str]>,
    labels: &'a [(&'a str, &'a str)],
    shares: bool,
    sieve: Option<&'a dyn Sieve>,
}

impl fmt::Debug for SnapshotOptions<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("SnapshotOptions")
            .field("labels", &self.labels)
            .field("shares", &self.shares)
            .finish_non_exhaustive()
    }
}

impl Clone for Reader {
    fn clone(&self) -> Self {
        Self::of_file(Arc::clone(&self.file))
    }
}

impl<'a> SnapshotOptions<'a> {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads only the kinds whose names `wanted` accepts. The others cost next to nothing.
    #[must_use]
    pub fn kinds(self, wanted: &'a dyn Fn(&str) -> bool) -> Self {
        Self { kinds: Some(wanted), ..self }
    }

    /// Reads only the kinds with these names, and does not even list the others.
    #[doc(hidden)]
    #[must_use]
    pub fn named(self, names: &'a [&'a str]) -> Self {
        Self { names: Some(names), ..self }
    }

    /// Reads only the series that have all of these labels, given as name and value. A kind that
    /// has no such series is listed with none. An overflow series has no labels, and is left out.
    ///
    /// The other series are neither copied nor decoded. Passing one by takes a look at its labels,
    /// and at one word for each thread that has used it.
    #[must_use]
    pub fn labels(self, labels: &'a [(&'a str, &'a str)]) -> Self {
        Self { labels, ..self }
    }

    /// Whether to give each live process's share of each series.
    #[must_use]
    pub fn shares(self, shares: bool) -> Self {
        Self { shares, ..self }
    }

    /// Reads each kind in pieces, and keeps only what `sieve` leaves of them.
    #[doc(hidden)]
    #[must_use]
    pub fn sieve(self, sieve: &'a dyn Sieve) -> Self {
        Self { sieve: Some(sieve), ..self }
    }

    /// A search by label reads little anyway, and a kind's data must be read whole.
    pub(crate) fn sieve_for(&self, kind: &str) -> Option<&'a dyn Sieve> {
        self.sieve.filter(|_| self.labels.is_empty() && kind != data::KIND)
    }

    #[cfg(feature = "files")]
    pub(crate) fn wants_series(&self, kind: &KindSnapshot, series: &SeriesSnapshot) -> bool {
        self.labels.iter().all(|&wanted| kind.labels_of(series).any(|label| label == wanted))
    }
}

/// One series, with the definition that gives its values their meaning.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SeriesReading {
    /// Its kind's definition.
    pub definition: Definition,
    /// The series.
    pub series: SeriesSnapshot,
}

impl SeriesReading {
    /// The total of the field called `field`.
    pub fn total(&self, field: &str) -> Option<&Value> {
        self.series.total.get(self.definition.field_index(field)?)
    }
}

impl Reader {
    /// Opens a segment by name (a file under `/dev/shm`) or, if there is a slash, by path.
    pub fn open(name_or_path: impl AsRef<OsStr>) -> Result<Self, Error> {
        let given = name_or_path.as_ref();
        let file =
            Location::new(given).and_then(|location| SegmentFile::open(&location, Access::Read));
        let file = file.map_err(|cause| Error::Open {
            segment: given.to_string_lossy().into_owned(),
            cause,
        })?;
        Ok(Self::of_file(Arc::new(file)))
    }

    #[doc(hidden)]
    pub fn of_file(file: Arc<SegmentFile>) -> Self {
        Self { file, scratch: Mutex::default() }
    }

    /// Reads everything.
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        self.snapshot_with(&SnapshotOptions::new())
    }

    /// Reads the slots, the departures, the shortages and the kinds that `options` asks for.
    pub fn snapshot_with(&self, options: &SnapshotOptions) -> Result<Snapshot, Error> {
        self.in_session(|session| {
            let (kinds, skipped) = self.read_kinds(session, options, None)?;
            session.snapshot(kinds, skipped).map_err(self.failed())
        })
    }

    /// Reads one process: its slots, and its own counts in the kinds and series that `options` asks
    /// for. It is `None` unless the process is alive. Nothing of another process is copied or decoded.
    ///
    /// `attach_id` is from a snapshot, or from [`attach_ids`](Self::attach_ids).
    pub fn process(
        &self,
        attach_id: u64,
        options: &SnapshotOptions,
    ) -> Result<Option<ProcessSnapshot>, Error> {
        let Some(id) = AttachId::from_word(attach_id).filter(|id| id.get() == attach_id) else {
            return Ok(None);
        };
        self.in_session(|session| {
            session.process(
                id,
                |session| self.read_kinds(session, options, Some(id)),
                self.failed(),
            )
        })
    }

    /// The attach ids of the live processes that have `pid`, oldest first. A process gives the pid
    /// that it has in its own namespace, so containers that share a segment can have one each.
    pub fn attach_ids(&self, pid: u32) -> Result<Vec<u64>, Error> {
        self.read(|session| {
            let found = lookup::with_pid(session.view, pid)?.into_iter();
            Ok(found.filter(|&id| session.is_alive(id)).map(AttachId::get).collect())
        })
    }

    fn read_kinds(
        &self,
        session: &mut Session,
        options: &SnapshotOptions,
        process: Option<AttachId>,
    ) -> Result<(Vec<KindSnapshot>, Vec<SkippedKind>), Error> {
        let find = |&name: &&str| {
            Some(Kind::find(session.view, name).transpose()?.map(|kind| (name.into(), kind)))
        };
        let wanted = match options.names {
            Some(names) => names.iter().filter_map(find).collect(),
            None => Kind::all(session.view),
        };
        let mut wanted = wanted.map_err(self.failed())?;
        // Notes are shown with the slots and departures that they are about.
        wanted.retain(|(name, _)| {
            name != notes::KIND && options.kinds.is_none_or(|wanted| wanted(name))
        });
        wanted.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let shares = options.shares || process.is_some();
        let query = Query { matching: options.labels, process, shares, ..Query::default() };
        let (mut kinds, mut skipped) = (Vec::<KindSnapshot>::new(), Vec::new());
        if options.sieve.is_some() {
            session.replace_budget(Budget::with_rereads(sieve::MOST_PIECES));
        }
        for (name, kind) in wanted {
            let mut read = match options.sieve_for(&name) {
                None => self.read_kind(session, &name, kind, query),
                Some(sieve) => {
                    let ids = kind.size(session.view).map_or(0, |(_, ids)| ids);
                    sieve::read(sieve, ids, |ids| {
                        self.read_kind(session, &name, kind, Query { ids, ..query })
                    })
                }
            };
            if let (data::KIND, Ok(Some(found))) = (name.as_str(), &mut read) {
                data::mend(found, |owner| {
                    let matching = &[options.labels, &[(data::OWNER, owner)]].concat();
                    // These readings are few, and each would else look like damage.
                    let left = session.replace_budget(Budget::default());
                    let again = self.read_kind(session, &name, kind, Query { matching, ..query });
                    session.replace_budget(left);
                    again
                })?;
            }
            match read {
                Err(Error::Kind { kind, .. }) => skipped.push(kind),
                read => kinds.extend(read?),
            }
        }
        // A kind that was removed and registered again while we listed them is in the list twice.
        kinds.dedup_by(|a, b| a.definition.name == b.definition.name);
        Ok((kinds, skipped))
    }

    /// Reads one kind, and touches no other.
    pub fn kind(&self, name: &str) -> Result<Option<KindSnapshot>, Error> {
        self.query(name, Query::default())
    }

    /// The same with only the series that have all of these labels.
    #[doc(hidden)]
    pub fn kind_matching(
        &self,
        name: &str,
        labels: &[(&str, &str)],
    ) -> Result<Option<KindSnapshot>, Error> {
        self.query(name, Query { matching: labels, ..Query::default() })
    }

    /// The same with only these few series. It takes as long as reading one.
    #[doc(hidden)]
    pub fn kind_among(
        &self,
        name: &str,
        series: &[&[&str]],
    ) -> Result<Option<KindSnapshot>, Error> {
        self.query(name, Query { labels: Some(series), ..Query::default() })
    }

    /// About how many series a kind has, at a cost that does not depend on that.
    #[doc(hidden)]
    pub fn series_count(&self, name: &str) -> Result<usize, Error> {
        self.read(|session| match Kind::find(session.view, name)? {
            Some(kind) => Ok(kind.size(session.view)?.0),
            None => Ok(0),
        })
    }

    /// Reads one series afresh, and touches no other kind. A missing series is `None`.
    ///
    /// Free labels are given as name, value, name, value, and the pairs may come in any order. If there
    /// are more than four, and no series has them in that order or sorted, this reads the whole kind.
    pub fn series(&self, kind: &str, labels: &[&str]) -> Result<Option<SeriesReading>, Error> {
        self.one_series(kind, labels, false)
    }

    /// As [`series`](Self::series), with each live process's share.
    pub fn series_with_shares(
        &self,
        kind: &str,
        labels: &[&str],
    ) -> Result<Option<SeriesReading>, Error> {
        self.one_series(kind, labels, true)
    }

    /// A view in which each series stays as it was first read.
    pub fn cached(&self) -> CachedView<'_> {
        CachedView::new(self)
    }

    /// Verifies the segment's structure, and says where its space is. Writers may go on meanwhile.
    pub fn check(&self) -> Result<Space, Error> {
        let skipped = self.snapshot_with(&SnapshotOptions::new().shares(true))?.skipped;
        if let Some(kind) = skipped.into_iter().find(|kind| !kind.too_new) {
            let cause = format!("the definition of kind {:?} fails its checksum", kind.name);
            return Err(Error::Damaged { segment: self.file.name(), cause });
        }
        self.read(|session| check::check(session.view, &mut |process| session.is_alive(process)))
    }

    /// Whether the segment's name has been removed or given to another. This reader goes on
    /// reading the old one; open the name again to follow it.
    pub fn is_unlinked(&self) -> bool {
        self.file.is_unlinked()
    }

    /// Whether this reader gets the segment's texts, or they are withheld from its user.
    pub fn texts(&self) -> Texts {
        session::texts(self.file.geometry())
    }

    pub(crate) fn query(&self, name: &str, query: Query) -> Result<Option<KindSnapshot>, Error> {
        self.in_session(|session| match Kind::find(session.view, name).map_err(self.failed())? {
            Some(kind) => self.read_kind(session, name, kind, query),
            None => Ok(None),
        })
    }

    fn read_kind(
        &self,
        session: &mut Session,
        name: &str,
        kind: Kind,
        query: Query,
    ) -> Result<Option<KindSnapshot>, Error> {
        session.kind(kind, query).map_err(|fault| {
            let segment = self.file.name();
            if kind.undecodable(session.view) != Some(fault) {
                return Error::in_kind(segment, name, fault);
            }
            let kind = SkippedKind { name: name.into(), too_new: fault == Fault::TooNew };
            Error::Kind { segment, kind }
        })
    }

    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(&mut Session) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        self.in_session(|session| read(session).map_err(self.failed()))
    }

    fn in_session<T>(
        &self,
        read: impl FnOnce(&mut Session) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let extent = FileExtent::new(&self.file)?;
        // Never wait: the holder may be a thread that a fork has left behind.
        let (mut kept, mut fresh) = (self.scratch.try_lock().ok(), Scratch::default());
        read(&mut Session::new(&extent, kept.as_deref_mut().unwrap_or(&mut fresh)))
    }

    fn failed(&self) -> impl Fn(Fault) -> Error {
        |fault| Error::from_fault(self.file.name(), fault)
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Reader").field(&self.file.name()).finish()
    }
}
