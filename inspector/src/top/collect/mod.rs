//! Reading the segment, away from the keyboard and the screen.
//!
//! The collector reads the slots at each interval. The kinds, which can take much longer, are read by
//! a thread of `statistics`, and the slots are sampled in between by one of `waits`.

mod shares;
mod statistics;
mod waits;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TrySendError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};
use std::{io, mem};

use anyhow::Result;
use shmstat_reader::{Error, OpenError, Reader, SlotSnapshot, Snapshot};

use super::replay::Replayed;
use crate::source;
pub use shares::{SeriesName, Shares, count};
pub use statistics::{FieldId, Movement, Statistics, blank, has_rate};
use waits::Sampling;
pub use waits::{MOST_INTERVALS, Waits};

/// So that there are rates to see at once, whatever the interval.
const FIRST_INTERVAL: Duration = Duration::from_millis(500);

/// What is known of the processes at one moment.
pub struct Reading {
    /// Without kinds.
    pub snapshot: Snapshot,
    /// By attach id.
    pub usage: HashMap<u64, Usage>,
    pub waits: Waits,
    /// When the segment was last found to have been replaced.
    pub recreated_at: Option<SystemTime>,
    pub replayed: Option<Replayed>,
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub cpu_time: Duration,
    /// In the last interval, as a part of one core.
    pub cpu: Option<f64>,
    pub memory: u64,
}

impl Reading {
    pub fn usage(&self, slot: &SlotSnapshot) -> Option<&Usage> {
        self.usage.get(&slot.process.attach_id)
    }
}

#[derive(Clone, PartialEq)]
pub struct Request {
    pub interval: Duration,
    /// The series whose shares are wanted.
    pub series: Option<SeriesName>,
    /// In a replay, the moment that is wanted.
    pub at: Option<SystemTime>,
}

pub enum Update {
    Reading(Result<Arc<Reading>>),
    Statistics(Result<Arc<Statistics>>),
    Shares(Arc<Shares>),
}

pub struct Collector {
    name: String,
    pub reader: Arc<Reader>,
    pub latest: Arc<Reading>,
    sampling: Sampling,
    usage_read_at: Instant,
}

impl Collector {
    /// Takes the first reading.
    pub fn open(name: &str) -> Result<Self> {
        let reader = Reader::open(name)?;
        let snapshot = reader.snapshot_with(&source::without_kinds())?;
        let (usage_read_at, usage) = (Instant::now(), usage(&reader, None)?);
        Ok(Self {
            name: name.into(),
            latest: Reading {
                snapshot,
                usage,
                waits: Waits::default(),
                recreated_at: None,
                replayed: None,
            }
            .into(),
            sampling: Sampling::start(&reader)?,
            reader: reader.into(),
            usage_read_at,
        })
    }

    /// Starts threads that send updates at each interval, until nobody can make requests.
    pub fn start(
        mut self,
        mut request: Request,
        requests: Receiver<Request>,
        send: impl Fn(Update) + Clone + Send + 'static,
    ) -> io::Result<JoinHandle<()>> {
        let (kinds, readers) = mpsc::sync_channel(0);
        let (first, send_statistics) = (Arc::clone(&self.reader), send.clone());
        thread::Builder::new().name("statistics".into()).spawn(move || {
            statistics::read_each([first].into_iter().chain(readers), send_statistics);
        })?;
        let (mut last, mut longest, mut shares) = (Instant::now(), FIRST_INTERVAL, None);
        thread::Builder::new().name("collector".into()).spawn(move || {
            loop {
                let left = request.interval.min(longest).saturating_sub(last.elapsed());
                match requests.recv_timeout(left) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        (last, longest) = (Instant::now(), Duration::MAX);
                        send(Update::Reading(self.refresh()));
                        // If that thread is still busy, it misses this turn.
                        if let Err(TrySendError::Disconnected(_)) =
                            kinds.try_send(Arc::clone(&self.reader))
                        {
                            return;
                        }
                    }
                    Ok(new) => {
                        if mem::replace(&mut request, new).series == request.series {
                            continue;
                        }
                    }
                }
                // What keeps a series from being read is reported with the statistics.
                let read = |name| Shares::read(&self.reader, name, shares.as_deref()).ok()?;
                shares = request.series.as_ref().and_then(read).map(Arc::new);
                shares.iter().cloned().map(Update::Shares).for_each(&send);
            }
        })
    }

    /// Takes the next reading.
    pub fn refresh(&mut self) -> Result<Arc<Reading>> {
        let mut waits = self.latest.waits.clone();
        waits.push(self.sampling.take());
        self.follow()?;
        let snapshot = self.reader.snapshot_with(&source::without_kinds())?;
        // Attach ids start again in a new segment.
        let same_segment = snapshot.segment.id == self.latest.snapshot.segment.id;
        let now = Instant::now();
        let earlier = same_segment.then(|| (&self.latest.usage, now - self.usage_read_at));
        let usage = usage(&self.reader, earlier)?;
        let recreated_at =
            if same_segment { self.latest.recreated_at } else { Some(snapshot.taken_at) };
        self.latest = Reading { snapshot, usage, waits, recreated_at, replayed: None }.into();
        self.usage_read_at = now;
        Ok(Arc::clone(&self.latest))
    }

    /// Moves to the segment that has taken this one's name. Until there is one, this one is shown.
    fn follow(&mut self) -> Result<()> {
        if self.reader.is_unlinked() {
            match Reader::open(&self.name) {
                Err(Error::Open { cause: OpenError::NotFound, .. }) => {}
                opened => {
                    let reader = opened?;
                    self.sampling = Sampling::start(&reader)?;
                    self.reader = reader.into();
                }
            }
        }
        Ok(())
    }
}

fn usage(
    reader: &Reader,
    earlier: Option<(&HashMap<u64, Usage>, Duration)>,
) -> Result<HashMap<u64, Usage>> {
    let usage = reader.usage()?.into_iter().map(|(process, now)| {
        let cpu = earlier.and_then(|(usage, elapsed)| {
            Some(now.cpu_time.checked_sub(usage.get(&process)?.cpu_time)?.div_duration_f64(elapsed))
        });
        (process, Usage { cpu_time: now.cpu_time, cpu, memory: now.resident_bytes })
    });
    Ok(usage.collect())
}
