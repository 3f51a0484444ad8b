//! Ctrl-C and SIGTERM, for commands that have something to finish.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, thread};

use signal_hook::consts::{SIGINT, SIGTERM};

/// A forked child's copy answers for the child's own signals.
#[derive(Clone, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// From now on, those signals only make [`requested`](Self::requested) true.
    pub fn on_signals() -> io::Result<Self> {
        let flag = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&flag))?;
        }
        Ok(Self(flag))
    }

    pub fn request(&self) {
        self.0.store(true, Ordering::Release);
    }

    pub fn requested(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }

    /// Sleeps until `deadline`, or until a stop is requested.
    pub fn sleep_until(&self, deadline: Instant) {
        const NOTICE: Duration = Duration::from_millis(50);
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && !self.requested()
        {
            thread::sleep(left.min(NOTICE));
        }
    }
}
