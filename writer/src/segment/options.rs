//! Opening and creating segments.

use std::ffi::OsStr;
use std::sync::Arc;

use shmstat_layout::memory::header::{Geometry, MAX_ACTIVITY_BYTES, MAX_SIZE, MAX_SLOTS};
use shmstat_layout::model::secrecy::{KEY_BYTES, Key};
use shmstat_layout::sys::{self, Access, Location, NewFile, SegmentFile};
use shmstat_reader::{OpenError, Snapshot};

use crate::error::Error;
use crate::segment::handle::Segment;
use crate::segment::restore::Origin;

/// Room for a chunk of each block size.
const LEAST_CHUNKS: usize = 10;
/// How often the name may appear and vanish under us before we give up.
const RACES: usize = 64;

impl Segment {
    /// Sets limits and permissions for a segment that is to be created.
    pub fn options() -> SegmentOptions {
        SegmentOptions::default()
    }

    /// Opens the segment, or creates it. Any number of processes may race to do so. An empty file
    /// under its name holds nothing to lose, and is replaced.
    pub fn open_or_create(name_or_path: impl AsRef<OsStr>) -> Result<Self, Error> {
        Self::options().open_or_create(name_or_path)
    }

    /// Opens a segment that exists.
    pub fn open(name_or_path: impl AsRef<OsStr>) -> Result<Self, Error> {
        Self::options().open(name_or_path)
    }

    /// Creates a segment, and fails if there is one.
    pub fn create(name_or_path: impl AsRef<OsStr>) -> Result<Self, Error> {
        Self::options().create(name_or_path)
    }

    /// Creates a segment in place of any that has the name, so that totals start from zero.
    pub fn create_afresh(name_or_path: impl AsRef<OsStr>) -> Result<Self, Error> {
        Self::options().create_afresh(name_or_path)
    }

    /// Creates a segment that only this process and its forked children can reach.
    pub fn unnamed() -> Result<Self, Error> {
        Self::options().unnamed()
    }
}

/// How to open or create a [`Segment`]. Limits, permissions and a restore apply only when one is
/// created: a segment that exists keeps its own.
///
/// ```no_run
/// # let (www, monitoring) = (33, 119);
/// let segment = shmstat::Segment::options()
///     .slots(8192)
///     .owner(www)
///     .group(monitoring)
///     .mode(0o640)
///     .open_or_create("shop")?;
/// # Ok::<(), shmstat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SegmentOptions {
    max_size: u64,
    slots: Option<u32>,
    activity_bytes: u32,
    mode: u32,
    owner: Option<u32>,
    group: Option<u32>,
    any_owner: bool,
    private_texts: bool,
    restore: Option<Origin>,
}

impl Default for SegmentOptions {
    fn default() -> Self {
        Self {
            max_size: 1 << 30,
            slots: None,
            activity_bytes: 1024,
            mode: 0o600,
            owner: None,
            group: None,
            any_owner: false,
            private_texts: false,
            restore: None,
        }
    }
}

impl SegmentOptions {
    /// The size in bytes that the file may grow to: 1 GiB by default, and at most 16 GiB. The least is
    /// 1 MiB, or up to 2 MiB with many slots. Only what is used takes memory or address space. The
    /// last quarter is kept for the series that exist by then.
    pub fn max_size(self, bytes: u64) -> Self {
        Self { max_size: bytes, ..self }
    }

    /// How many threads and tasks can have a slot at once, up to 65,536. The default is 16,384, and
    /// fewer if the size limit is below 64 MiB: one for each 4 KiB, and at least 1,024.
    pub fn slots(self, slots: u32) -> Self {
        Self { slots: Some(slots), ..self }
    }

    /// How many bytes of an activity's text are kept: 1,024 by default, up to 16,384.
    pub fn activity_bytes(self, bytes: u32) -> Self {
        Self { activity_bytes: bytes, ..self }
    }

    /// The file's permissions, whatever the umask: `0o600` by default. Readers need to read it, and
    /// every worker must be able to open it for writing, after it has dropped its privileges.
    pub fn mode(self, mode: u32) -> Self {
        Self { mode, ..self }
    }

    /// The user who is to own the file. An existing segment of this user's is trusted too.
    pub fn owner(self, uid: u32) -> Self {
        Self { owner: Some(uid), ..self }
    }

    /// The file's group.
    pub fn group(self, gid: u32) -> Self {
        Self { group: Some(gid), ..self }
    }

    /// Lets only the segment's owner and root read its texts: activities, the values of attributes,
    /// the texts of series, and kinds' own data. Others who may read it see all the rest.
    ///
    /// Texts are stored encrypted, and the key is in a private file beside the segment. A process
    /// that can open the segment but not that file stores no texts. Opening a segment that was
    /// created without this option is an error, since its texts would be there for all to read.
    pub fn private_texts(self) -> Self {
        Self { private_texts: true, ..self }
    }

    /// Opens an existing segment whoever owns it.
    ///
    /// Otherwise, in a directory where anybody can create files, only one that belongs to this
    /// user, root or the [`owner`](Self::owner) is opened: another user could have planted it, to
    /// read our activities or to crash us by truncating it.
    pub fn trust_any_owner(self) -> Self {
        Self { any_owner: true, ..self }
    }

    /// Starts a new segment from the totals and reset times in `snapshot`, which count as exited.
    /// The segment gets its name only once it holds them all. One that exists is left as it is, so
    /// nothing can count twice.
    pub fn restore(self, snapshot: Snapshot) -> Self {
        Self { restore: Some(Origin::Snapshot(Arc::new(snapshot))), ..self }
    }

    /// [`restore`](Self::restore) from a snapshot file, which is read only if a segment has to be
    /// created. No file means a first start. One that is damaged, cut off or too new is an error,
    /// and is left as it is. Needs the feature `files`.
    #[cfg(feature = "files")]
    pub fn restore_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
        self.restore = Some(Origin::File(path.into()));
        self
    }

    /// See [`Segment::open`].
    pub fn open(&self, name_or_path: impl AsRef<OsStr>) -> Result<Segment, Error> {
        let location = locate(name_or_path.as_ref())?;
        if sys::IS_INERT {
            return self.unnamed();
        }
        self.join(SegmentFile::open(&location, self.access()).map_err(failed("open", &location))?)
    }

    /// See [`Segment::create`].
    pub fn create(&self, name_or_path: impl AsRef<OsStr>) -> Result<Segment, Error> {
        let location = locate(name_or_path.as_ref())?;
        let new = self.build(Some(&location))?;
        new.link().map_err(failed("create", &location))?;
        Segment::attach(new.into_segment())
    }

    /// See [`Segment::open_or_create`].
    pub fn open_or_create(&self, name_or_path: impl AsRef<OsStr>) -> Result<Segment, Error> {
        let location = locate(name_or_path.as_ref())?;
        if sys::IS_INERT {
            return self.unnamed();
        }
        for _ in 0..RACES {
            match SegmentFile::open(&location, self.access()) {
                Err(OpenError::NotFound | OpenError::Truncated(0)) => {}
                opened => return self.join(opened.map_err(failed("open", &location))?),
            }
            match self.create(&name_or_path) {
                Err(Error::Open { cause: OpenError::Exists, .. }) => {}
                created => return created,
            }
        }
        Err(Error::Busy { action: format!("open segment {:?}", location.to_string()) })
    }

    /// See [`Segment::create_afresh`]. A file that is not a segment is never replaced.
    pub fn create_afresh(&self, name_or_path: impl AsRef<OsStr>) -> Result<Segment, Error> {
        let location = locate(name_or_path.as_ref())?;
        let new = self.build(Some(&location))?;
        for _ in 0..RACES {
            let linked = match SegmentFile::unlink(&location, Access::Read) {
                Ok(()) | Err(OpenError::NotFound) => new.link(),
                Err(cause) => Err(cause),
            };
            if !matches!(linked, Err(OpenError::Exists)) {
                linked.map_err(failed("create", &location))?;
                return Segment::attach(new.into_segment());
            }
        }
        Err(Error::Busy { action: format!("create segment {:?}", location.to_string()) })
    }

    /// See [`Segment::unnamed`].
    pub fn unnamed(&self) -> Result<Segment, Error> {
        Segment::attach(self.build(None)?.into_segment())
    }

    fn join(&self, file: SegmentFile) -> Result<Segment, Error> {
        if self.private_texts && file.geometry().secrecy.is_plain() {
            return Err(Error::invalid(
                "segment option private_texts",
                format!(
                    "segment {:?} was created without it; stop the server and remove the segment, or rebuild it with `shmstat restore --private-texts`",
                    file.name()
                ),
            ));
        }
        Segment::attach(file)
    }

    fn access(&self) -> Access {
        if self.any_owner { Access::WriteAnyOwner } else { Access::Write(self.owner) }
    }

    fn build(&self, location: Option<&Location>) -> Result<NewFile, Error> {
        let failed =
            |cause| Error::Open { action: "create", segment: Location::name(location), cause };
        let random = || sys::random().map_err(|error| failed(error.into()));
        let mut geometry = self.geometry(random()?)?;
        if self.private_texts {
            let mut key = Key([0; KEY_BYTES]);
            for part in key.0.as_chunks_mut().0 {
                *part = random()?.to_le_bytes();
            }
            geometry = geometry.sealed(key);
        }
        let new = NewFile::new(location, geometry).map_err(failed)?;
        self.restore
            .iter()
            .filter(|_| !sys::IS_INERT)
            .try_for_each(|origin| origin.restore(new.segment()))?;
        new.set_permissions(self.owner, self.group, self.mode).map_err(failed)?;
        Ok(new)
    }

    fn geometry(&self, id: u128) -> Result<Geometry, Error> {
        let within = |option: &str, value: u64, least: u64, most: u64| match (least..=most)
            .contains(&value)
        {
            true => Ok(()),
            false => Err(Error::invalid(
                format!("segment option {option}"),
                format!("it must be from {least} to {most}, not {value}"),
            )),
        };
        let slots = self.slots.unwrap_or((self.max_size >> 12).clamp(1024, 16_384) as u32);
        within("slots", slots.into(), 1, MAX_SLOTS.into())?;
        within("activity_bytes", self.activity_bytes.into(), 0, MAX_ACTIVITY_BYTES.into())?;
        if self.mode > 0o777 || self.mode & 0o600 != 0o600 {
            return Err(Error::invalid(
                "segment option mode",
                format!("it must be from 0o600 to 0o777, not {:#o}; write it in octal", self.mode),
            ));
        }
        let geometry =
            |size| Geometry::new(id, sys::wall_clock(), size, slots, self.activity_bytes);
        let least =
            (1 << 20..).step_by(1 << 16).find(|&size| geometry(size).max_chunks() >= LEAST_CHUNKS);
        within("max_size", self.max_size, least.unwrap_or(MAX_SIZE), MAX_SIZE)?;
        Ok(geometry(self.max_size))
    }
}

fn locate(given: &OsStr) -> Result<Location, Error> {
    Location::new(given).map_err(|cause| Error::Open {
        action: "open",
        segment: given.to_string_lossy().into_owned(),
        cause,
    })
}

fn failed(action: &'static str, location: &Location) -> impl Fn(OpenError) -> Error {
    move |cause| Error::Open { action, segment: location.to_string(), cause }
}
