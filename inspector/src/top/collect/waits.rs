//! Sampling the slots between readings, on a thread of its own.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use shmstat_reader::{Profile, Reader, Sampler, SamplerOptions};

/// Enough for a chart across a wide screen.
pub const MOST_INTERVALS: usize = 400;
/// After a tick, the thread rests at least this many times as long, however many slots there are.
const REST: u32 = 9;
/// A tick stands for those that were missed before it, but only for a second of them.
const LONGEST_REST: Duration = Duration::from_millis(250);

/// The profile of each interval, newest first. One without ticks is a gap in a recording.
#[derive(Clone, Default)]
pub struct Waits(pub VecDeque<Arc<Profile>>);

impl Waits {
    pub fn push(&mut self, profile: Profile) {
        if !profile.duration.is_zero() {
            self.0.push_front(profile.into());
            self.0.truncate(MOST_INTERVALS);
        }
    }
}

/// Dropping it ends the thread.
pub struct Sampling(Arc<Mutex<Sampler>>);

impl Sampling {
    pub fn start(reader: &Reader) -> io::Result<Self> {
        let sampler = Arc::new(Mutex::new(reader.sampler(&SamplerOptions::new().routes(true))));
        let weak = Arc::downgrade(&sampler);
        thread::Builder::new().name("sampler".into()).spawn(move || sample(&weak))?;
        Ok(Self(sampler))
    }

    /// The profile since the last call.
    pub fn take(&self) -> Profile {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

fn sample(sampler: &Weak<Mutex<Sampler>>) {
    while let Some(shared) = sampler.upgrade() {
        let mut sampler = shared.lock().unwrap_or_else(PoisonError::into_inner);
        let started = Instant::now();
        // What makes a tick fail makes the next snapshot fail, and that is shown.
        let _ = sampler.tick();
        let until_due = sampler.due().saturating_duration_since(Instant::now());
        drop(sampler);
        thread::sleep(until_due.max((started.elapsed() * REST).min(LONGEST_REST)));
    }
}
