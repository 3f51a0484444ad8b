//! One name that is exported, whichever segment has it now.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use shmstat_reader::prometheus::Page;
use shmstat_reader::{Error, OpenError, Reader, Sampler, SamplerOptions, Snapshot, Texts};

use super::published::Published;
use super::waits::Waits;
use crate::cpu::Cpu;
use crate::stop::Stop;
use crate::text;

/// How often the name is looked up and the waits are published.
const ROUND: Duration = Duration::from_millis(250);
/// How often CPU time is looked at between scrapes, unless that takes over 1% of the time.
const CPU_INTERVAL: Duration = Duration::from_secs(1);
/// How often a busy segment is tried before it shows as down.
const TRIES: usize = 3;

pub struct Target {
    name: String,
    open: Mutex<Option<Arc<Reader>>>,
    /// Why it is down, as last said on standard error.
    trouble: Mutex<Option<String>>,
    cpu: Mutex<Cpu>,
    waits: Option<Published<Waits>>,
}

impl Target {
    /// Fails only for a name that no segment can ever have.
    pub fn new(name: &str, sample: bool) -> Result<Self, Error> {
        let this = Self {
            name: name.into(),
            open: Mutex::default(),
            trouble: Mutex::default(),
            cpu: Mutex::default(),
            waits: sample.then(|| Published::new(Waits::default())),
        };
        match this.reader() {
            Err(error @ Error::Open { cause: OpenError::BadName, .. }) => Err(error),
            _ => Ok(this),
        }
    }

    /// Says what cannot be read now, without waiting for a scrape.
    pub fn warn(&self) {
        match self.reader() {
            Ok(reader) if reader.texts() == Texts::Withheld => text::warn(format_args!(
                "the texts of segment {:?} are withheld from this user; no metric needs them",
                self.name
            )),
            opened => self.report(opened.err().as_ref()),
        }
    }

    /// Adds the segment's metrics; if it cannot be read, only that it is down.
    pub fn add_to(&self, page: Page, with_label: bool) -> Page {
        let mut page = if with_label { page.segment(&self.name) } else { page };
        let is_busy = |read: &Result<_, _>| matches!(read, Err(Error::Busy { .. }));
        let mut tries = (1..TRIES).map(|_| self.read());
        let read = tries.find(|read| !is_busy(read)).unwrap_or_else(|| self.read());
        self.report(read.as_ref().err());
        let up = f64::from(read.is_ok());
        if let Ok((reader, snapshot)) = read {
            page = page.kinds(&snapshot).own_metrics(&snapshot);
            let mut cpu = lock(&self.cpu);
            if let Ok((now, usage)) = cpu.look(&reader) {
                page = cpu.add_to(page.usage(&now, &usage));
                #[cfg(target_os = "linux")]
                {
                    page = super::queues::add_to(page, &now);
                }
            }
            if let Some(waits) = &self.waits {
                page = waits.read(|waits| waits.add_to(page));
            }
        }
        page.exporter_metric("up", "Whether the segment could be read.", [(vec![], up)])
    }

    /// Until a stop, follows the name and counts what a scrape alone would miss.
    pub fn watch_cpu(&self, stop: &Stop) {
        while !stop.requested() {
            let began = Instant::now();
            if let Ok(reader) = self.reader() {
                // The next scrape says what is wrong.
                let _ = lock(&self.cpu).look(&reader);
            }
            stop.sleep_until(began + CPU_INTERVAL.max(began.elapsed() * 100));
        }
    }

    /// Until a stop, samples whichever segment has the name, if that was asked for.
    pub fn watch_waits(&self, stop: &Stop) {
        let Some(published) = &self.waits else { return };
        let mut waits = Waits::default();
        let mut sampling: Option<(Arc<Reader>, Sampler)> = None;
        while !stop.requested() {
            let end = Instant::now() + ROUND;
            let reader = self.reader().ok();
            sampling.take_if(|(old, _)| reader.as_ref().is_none_or(|new| !Arc::ptr_eq(old, new)));
            if let Some(reader) = reader {
                let new = || (Arc::clone(&reader), reader.sampler(&SamplerOptions::new()));
                let (_, sampler) = sampling.get_or_insert_with(new);
                // The next scrape says what is wrong.
                let _ = sampler.run_until(end);
                waits.add(&sampler.take());
                published.replace(waits.clone());
            }
            stop.sleep_until(end);
        }
    }

    fn read(&self) -> Result<(Arc<Reader>, Snapshot), Error> {
        let reader = self.reader()?;
        match reader.snapshot_with(&shmstat_reader::data::left_out()) {
            Ok(snapshot) => Ok((reader, snapshot)),
            Err(busy @ Error::Busy { .. }) => Err(busy),
            Err(error) => {
                // The file may be made good in place.
                *lock(&self.open) = None;
                Err(error)
            }
        }
    }

    fn reader(&self) -> Result<Arc<Reader>, Error> {
        let mut open = lock(&self.open);
        let reader = match open.take().filter(|reader| !reader.is_unlinked()) {
            Some(reader) => reader,
            None => Reader::open(&self.name)?.into(),
        };
        Ok(Arc::clone(open.insert(reader)))
    }

    /// Says when the segment goes down or comes up, and not at every scrape.
    fn report(&self, error: Option<&Error>) {
        let now = error.map(Error::to_string);
        if std::mem::replace(&mut *lock(&self.trouble), now.clone()) != now {
            match now {
                Some(cause) => text::warn(format_args!("{cause}; it shows as down meanwhile")),
                None => text::warn(format_args!("segment {:?} is up", self.name)),
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
