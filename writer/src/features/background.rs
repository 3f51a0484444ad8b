//! A thread of shmstat's own inside a server.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use shmstat_layout::sys::{self, ProcessId};

use crate::error::Error;

/// Tells the thread when to end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Waits for `pause`, or until the thread is to end, and says whether it is to go on.
    pub fn sleep(&self, pause: Duration) -> bool {
        let start = Instant::now();
        while !self.0.load(Relaxed) && start.elapsed() < pause {
            thread::park_timeout(pause.saturating_sub(start.elapsed()));
        }
        !self.0.load(Relaxed)
    }
}

/// It takes none of the server's signals, and is stopped when this is dropped. A forked child has no
/// such thread, and there this does nothing.
#[derive(Debug)]
pub(crate) struct Background(Option<Running>);

#[derive(Debug)]
struct Running {
    process: ProcessId,
    stop: Stop,
    thread: JoinHandle<Result<(), Error>>,
}

impl Background {
    /// Runs `set_up` and then `work` on a new thread. It returns after the first, with its error.
    pub fn start<T>(
        name: &str,
        set_up: impl FnOnce() -> Result<T, Error> + Send + 'static,
        work: impl FnOnce(T, Stop) -> Result<(), Error> + Send + 'static,
    ) -> Result<Self, Error> {
        if sys::IS_INERT {
            return Ok(Self(None));
        }
        let refused = |cause| Error::System { action: format!("start thread {name:?}"), cause };
        let (process, stop) = (ProcessId::current().map_err(refused)?, Stop::default());
        let ((ready, readiness), stopped) = (mpsc::channel(), stop.clone());
        let run = move || {
            let state = set_up()?;
            let _ = ready.send(());
            work(state, stopped)
        };
        let builder = thread::Builder::new().name(name.into());
        let thread = sys::without_signals(|| builder.spawn(run)).map_err(refused)?;
        let mut this = Self(Some(Running { process, stop, thread }));
        // This also keeps the caller from forking while the new thread holds a lock of std's.
        if readiness.recv().is_err() {
            this.stop()?;
        }
        Ok(this)
    }

    /// Waits for the thread to end, and gives its result.
    pub fn stop(&mut self) -> Result<(), Error> {
        match self.0.take() {
            Some(Running { process, stop, thread }) if process.is_current() => {
                stop.0.store(true, Relaxed);
                thread.thread().unpark();
                let action =
                    format!("finish thread {:?}", thread.thread().name().unwrap_or_default());
                thread
                    .join()
                    .map_err(|_| Error::System { action, cause: io::Error::other("it panicked") })?
            }
            parents => {
                mem::forget(parents);
                Ok(())
            }
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
