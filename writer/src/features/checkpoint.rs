//! Carrying totals across a reboot, in checkpoints to a snapshot file.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, io};

use shmstat_reader::Reader;

use crate::error::Error;
use crate::features::background::{Background, Stop};
use crate::segment::handle::Segment;

/// Checkpoints. These need the feature `files`.
impl Segment {
    /// Saves a snapshot to `path`, atomically and durably, so it waits for the disk.
    ///
    /// It replaces only a file that was saved from this segment, or that this segment was restored
    /// from: a server that has started empty by mistake cannot destroy good totals. Transient kinds
    /// are left out.
    pub fn checkpoint(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.checkpoint_options().save(path)
    }

    /// Takes a [`checkpoint`](Self::checkpoint) now, so that a mistake shows at start-up, and then
    /// one each `interval` on a thread of this process. A later failure goes to `on_error`, and the
    /// next checkpoint is tried as usual.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// const FILE: &str = "/var/lib/shop/stats.json";
    /// let segment = shmstat::Segment::options().restore_file(FILE).open_or_create("shop")?;
    /// let log = |error| eprintln!("{error}");
    /// let checkpoints = segment.checkpoint_every(FILE, Duration::from_secs(60), log)?;
    /// // Serve, and then stop the workers.
    /// checkpoints.finish()?;
    /// # Ok::<(), shmstat::Error>(())
    /// ```
    pub fn checkpoint_every(
        &self,
        path: impl AsRef<Path>,
        interval: Duration,
        on_error: impl FnMut(Error) + Send + 'static,
    ) -> Result<Checkpoints, Error> {
        self.checkpoint_options().every(path, interval, on_error)
    }

    /// Says what else goes into checkpoints, or stays out.
    pub fn checkpoint_options(&self) -> CheckpointOptions {
        CheckpointOptions {
            segment: Some(self.clone()),
            reader: self.reader(),
            sources: Vec::new(),
            without_secrets: false,
        }
    }
}

type Source = Box<dyn FnMut() -> io::Result<Vec<u8>> + Send>;

/// How to take the checkpoints of a [`Segment`].
#[must_use]
pub struct CheckpointOptions {
    /// A thread that has no data to store lets go of it, so as not to keep the process attached.
    segment: Option<Segment>,
    reader: Reader,
    sources: Vec<(String, Source)>,
    without_secrets: bool,
}

impl CheckpointOptions {
    /// Calls `source` before each checkpoint, and [gives `kind`](Segment::set_data) what it returns.
    /// After a restore, [`Segment::data`] gives that back.
    ///
    /// If it fails or panics, the checkpoint is taken with the kind's earlier data, and the error
    /// is reported afterwards.
    pub fn data(
        mut self,
        kind: impl Into<String>,
        source: impl FnMut() -> io::Result<Vec<u8>> + Send + 'static,
    ) -> Self {
        self.sources.push((kind.into(), Box::new(source)));
        self
    }

    /// Leaves out what [`Snapshot::without_secrets`](crate::Snapshot::without_secrets) does. The totals
    /// can be restored all the same. Kinds' own data is among that, so this excludes [`data`](Self::data).
    pub fn without_secrets(self) -> Self {
        Self { without_secrets: true, ..self }
    }

    /// See [`Segment::checkpoint`].
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        if self.without_secrets && !self.sources.is_empty() {
            let cause =
                "a checkpoint without secrets holds no kind's own data; drop one of the two";
            return Err(Error::invalid("checkpoint options", cause));
        } else if shmstat_layout::sys::IS_INERT {
            return Ok(());
        }
        let (stored, snapshot) = (self.store_data(), self.reader.snapshot()?);
        if self.without_secrets { snapshot.without_secrets() } else { snapshot }
            .save_checkpoint(path)?;
        stored
    }

    fn store_data(&mut self) -> Result<(), Error> {
        let Some(segment) = &self.segment else { return Ok(()) };
        let stored = self.sources.iter_mut().map(|(kind, source)| {
            let data = catch_unwind(AssertUnwindSafe(source))
                .unwrap_or_else(|_| Err(io::Error::other("its source panicked")));
            let action = format!("get the data of kind {kind:?}");
            segment.set_data(kind, &data.map_err(|cause| Error::System { action, cause })?)
        });
        // One failure must not hold back the other kinds' data.
        Vec::from_iter(stored).into_iter().collect()
    }

    /// See [`Segment::checkpoint_every`].
    pub fn every(
        mut self,
        path: impl AsRef<Path>,
        interval: Duration,
        mut on_error: impl FnMut(Error) + Send + 'static,
    ) -> Result<Checkpoints, Error> {
        if interval.is_zero() {
            return Err(Error::invalid("checkpoint interval", "it must be above zero"));
        }
        // A daemon may change its directory.
        let path = std::path::absolute(path)
            .map_err(|cause| Error::System { action: "start checkpoints".into(), cause })?;
        self.segment.take_if(|_| self.sources.is_empty());
        self.save(&path)?;
        let work = move |(), stop: Stop| {
            let mut pause = interval;
            while stop.sleep(pause) {
                let started = Instant::now();
                self.save(&path).unwrap_or_else(&mut on_error);
                pause = interval.saturating_sub(started.elapsed());
            }
            self.save(&path)
        };
        Background::start("shmstat-save", || Ok(()), work).map(Checkpoints)
    }
}

impl fmt::Debug for CheckpointOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("CheckpointOptions")
            .field("reader", &self.reader)
            .finish_non_exhaustive()
    }
}

/// Periodic checkpoints. Dropping this takes a last one, as [`finish`](Self::finish) does.
///
/// The thread is not inherited by a forked child, where neither does anything. So a server that
/// daemonises starts its checkpoints afterwards.
#[must_use = "checkpoints stop when this is dropped"]
#[derive(Debug)]
pub struct Checkpoints(Background);

impl Checkpoints {
    /// Takes a last checkpoint and stops. It waits for the disk.
    pub fn finish(mut self) -> Result<(), Error> {
        self.0.stop()
    }
}
