//! Carrying totals across a reboot: checkpoints to a snapshot file, and starting from one.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use shmstat_layout::sys::SegmentFile;

use crate::options::Origin;
use crate::process::Process;
use crate::{Error, Reader, Segment, SegmentOptions, Snapshot};

impl SegmentOptions {
    /// [`restore`](Self::restore) from a snapshot file, which is read only if a segment has to be
    /// created. No file means a first start. One that is damaged, cut off or too new is an error,
    /// and is left as it is. Needs the feature `files`.
    pub fn restore_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.restore = Some(Origin::File(path.into()));
        self
    }
}

pub(crate) fn restore(file: &SegmentFile, path: &Path) -> Result<(), Error> {
    match Snapshot::load(path) {
        Err(error) if error.is_not_found() => Ok(()),
        loaded => crate::restore::restore(file, &loaded?),
    }
}

/// Checkpoints. These need the feature `files`.
impl Segment {
    /// Saves a snapshot to `path`, atomically and durably, so it waits for the disk.
    ///
    /// It replaces only a file that was saved from this segment, or that this segment was restored
    /// from: a server that has started empty by mistake cannot destroy good totals.
    pub fn checkpoint(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        save(&self.reader(), path.as_ref())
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
        mut on_error: impl FnMut(Error) + Send + 'static,
    ) -> Result<Checkpoints, Error> {
        if interval.is_zero() {
            return Err(Error::invalid("checkpoint interval", "it must be above zero"));
        }
        let refused = |cause: std::io::Error| Error::Full {
            action: "start checkpoints".into(),
            cause: cause.to_string(),
        };
        // A daemon may change its directory.
        let path = std::path::absolute(path).map_err(refused)?;
        let reader = self.reader();
        save(&reader, &path)?;
        let (stop, stopped) = mpsc::channel();
        let (running, starting) = mpsc::channel::<Infallible>();
        let work = move || {
            drop(running);
            let mut pause = interval;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let started = Instant::now();
                save(&reader, &path).unwrap_or_else(&mut on_error);
                pause = interval.saturating_sub(started.elapsed());
            }
            save(&reader, &path)
        };
        let process = Process::current().map_err(refused)?.token;
        let thread = thread::Builder::new().name("shmstat-save".into()).spawn(work);
        // A thread holds a lock of std's as it starts, on which a child forked then would hang.
        let _ = starting.recv();
        Ok(Checkpoints(Some(Running { process, stop, thread: thread.map_err(refused)? })))
    }
}

fn save(reader: &Reader, path: &Path) -> Result<(), Error> {
    Ok(reader.snapshot()?.save_checkpoint(path)?)
}

/// Periodic checkpoints. Dropping this takes a last one, as [`finish`](Self::finish) does.
///
/// The thread is not inherited by a forked child, where neither does anything. So a server that
/// daemonises starts its checkpoints afterwards.
#[must_use = "checkpoints stop when this is dropped"]
pub struct Checkpoints(Option<Running>);

struct Running {
    process: u64,
    stop: mpsc::Sender<Infallible>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Checkpoints {
    /// Takes a last checkpoint and stops. It waits for the disk.
    pub fn finish(mut self) -> Result<(), Error> {
        self.stop()
    }

    fn stop(&mut self) -> Result<(), Error> {
        let Some(running) = self.0.take() else { return Ok(()) };
        if Process::existing().is_none_or(|process| process.token != running.process) {
            // The channel's lock may have been held at the fork, by a thread that is not here.
            mem::forget(running);
            return Ok(());
        }
        drop(running.stop);
        let panicked = |_| Error::invalid("checkpoint error handler", "it panicked");
        running.thread.join().map_err(panicked)?
    }
}

impl Drop for Checkpoints {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

impl fmt::Debug for Checkpoints {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Checkpoints").finish_non_exhaustive()
    }
}
