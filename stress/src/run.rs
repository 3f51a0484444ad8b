//! What every scenario has: the segment's file, the counts and the violations.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use fastrand::Rng;
use nix::sys::signal::Signal;
use nix::sys::wait::WaitStatus;
use shmstat::reader;
use signal_hook::consts::{SIGINT, SIGTERM};
use tempfile::TempDir;

use crate::process;

/// Violations come in floods, and the first ones tell the story.
const VIOLATIONS_SHOWN: u64 = 8;

/// A number from `least` to `most`, with each order of magnitude as likely as any other.
pub fn spread(rng: &mut Rng, least: u64, most: u64) -> u64 {
    (least as f64 * ((most + 1) as f64 / least as f64).powf(rng.f64())) as u64
}

/// A count that any process may add to.
#[derive(Default)]
pub struct Count(AtomicU64);

impl Count {
    /// Returns the count before.
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Relaxed)
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

pub struct Counts {
    pub kills: Count,
    pub exits: Count,
    pub snapshots: Count,
    pub unsettled: Count,
    pub busy: Count,
    violations: Count,
}

pub struct Run {
    pub path: PathBuf,
    pub counts: &'static Counts,
    interrupted: Arc<AtomicBool>,
}

impl Run {
    /// Also gives the directory of the segment, which goes when it is dropped.
    pub fn start() -> anyhow::Result<(&'static Self, TempDir)> {
        let directory = TempDir::with_prefix_in("shmstat-stress-", "/dev/shm")?;
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        // SAFETY: it consists of atomic integers.
        let counts = unsafe { process::shared() };
        let run = Self { path: directory.path().join("segment"), counts, interrupted };
        Ok((Box::leak(Box::new(run)), directory))
    }

    pub fn violation(&self, what: impl Display) {
        if self.counts.violations.add(1) < VIOLATIONS_SHOWN {
            // Not `eprintln`, whose lock a fork may have inherited held.
            let _ =
                nix::unistd::write(std::io::stderr(), format!("violation: {what}\n").as_bytes());
        }
    }

    /// The value of a check that passed. A check that failed is a violation.
    pub fn passed<T>(&self, checked: anyhow::Result<T>) -> Option<T> {
        checked.map_err(|error| self.violation(format_args!("{error:#}"))).ok()
    }

    /// What a reader gave. `Busy` is counted, and any other error is a violation.
    pub fn read<T>(&self, reading: Result<T, reader::Error>) -> Option<T> {
        match reading {
            Err(reader::Error::Busy { .. }) => {
                self.counts.busy.add(1);
                None
            }
            reading => self.passed(reading.map_err(Into::into)),
        }
    }

    /// Counts the end of a writer, and says whether it was killed.
    pub fn count_end(&self, status: WaitStatus) -> bool {
        let killed = matches!(status, WaitStatus::Signaled(_, Signal::SIGKILL, _));
        if killed {
            self.counts.kills.add(1);
        } else {
            self.expect_success(status);
            self.counts.exits.add(1);
        }
        killed
    }

    /// Any end but an exit with 0 is a violation.
    pub fn expect_success(&self, status: WaitStatus) {
        match status {
            WaitStatus::Exited(_, 0) => {}
            WaitStatus::Signaled(_, Signal::SIGALRM, _) => self.violation("a process hung"),
            _ => self.violation(format_args!("a process crashed: {status:?}")),
        }
    }

    fn has_violations(&self) -> bool {
        self.counts.violations.get() > 0
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    pub fn must_stop(&self) -> bool {
        self.has_violations() || self.is_interrupted()
    }

    /// The counts, on one line.
    pub fn summary(&self) -> String {
        let Counts { kills, exits, snapshots, unsettled, busy, violations } = self.counts;
        let counts = [
            ("kills", kills),
            ("exits", exits),
            ("snapshots", snapshots),
            ("unsettled", unsettled),
            ("Busy", busy),
            ("violations", violations),
        ];
        counts.map(|(name, count)| format!("{name} {}", count.get())).join(", ")
    }
}
