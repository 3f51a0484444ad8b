//! The always-on sampler: it adds what it sees to the segment, as a profile and as a history.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use shmstat_layout::memory::lease::Lease;
use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::model::fault::Fault;
use shmstat_layout::sets::names::{Sort, TOOL_ROLE};
use shmstat_layout::state::history;
use shmstat_reader::__sampling::{Schedule, definitions, labels};
use shmstat_reader::{Profile, Sampler, SamplerOptions};

use crate::counts::dynamic::DynamicHandle;
use crate::error::Error;
use crate::features::background::{Background, Stop};
use crate::features::witness::Witness;
use crate::local::attachment::Attachment;
use crate::segment::handle::Segment;
use crate::state::name::Name;
use crate::state::thread::State;

/// How often a sampler adds to the kinds, tries for the lease, and asks whether to go on.
const STEP: Duration = Duration::from_millis(100);

/// How an always-on sampler works. By default: 100 ticks a second, and five minutes of history, of
/// 64 busy slots once a second.
#[derive(Clone, Copy, Debug)]
pub struct AlwaysOnOptions {
    hz: u32,
    history: Duration,
    history_interval: Duration,
    history_slots: u32,
}

impl Default for AlwaysOnOptions {
    fn default() -> Self {
        let (history, history_interval) = (Duration::from_secs(300), Duration::from_secs(1));
        Self { hz: 100, history, history_interval, history_slots: 64 }
    }
}

impl AlwaysOnOptions {
    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// The ticks a second, from 1 to 10,000.
    #[must_use]
    pub fn hz(self, hz: u32) -> Self {
        Self { hz, ..self }
    }

    /// How far back the history reaches at least; zero for no history. It takes 128 bytes of the
    /// segment for each slot at each moment, and may take up to 128 MiB.
    #[must_use]
    pub fn history(self, length: Duration) -> Self {
        Self { history: length, ..self }
    }

    /// The time between the history's moments, from a millisecond to a day.
    #[must_use]
    pub fn history_interval(self, interval: Duration) -> Self {
        Self { history_interval: interval, ..self }
    }

    /// How many busy slots the history keeps of each moment. Of more, it keeps a random choice.
    #[must_use]
    pub fn history_slots(self, slots: u32) -> Self {
        Self { history_slots: slots, ..self }
    }

    /// The length of the history's ring, if there is one.
    fn validate(&self) -> Result<Option<usize>, Error> {
        let Self { hz, history, history_interval: interval, history_slots: slots } = *self;
        if !(1..=SamplerOptions::MAX_HZ).contains(&hz) {
            let rule = format!("give 1 to {} ticks a second, not {hz}", SamplerOptions::MAX_HZ);
            return Err(Error::invalid("sampling rate", rule));
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(24 * 3600)).contains(&interval) {
            return Err(Error::invalid("history interval", "give from a millisecond to a day"));
        }
        let moments = history.as_nanos().div_ceil(interval.as_nanos());
        let cells = history::cells_for(moments.try_into().unwrap_or(usize::MAX), slots as usize);
        let too_large = || {
            let size = format!("{moments} moments of {slots} slots would take more than 128 MiB");
            Error::invalid("history", size + "; keep fewer of either")
        };
        (moments > 0).then(|| cells.ok_or_else(too_large)).transpose()
    }
}

/// Always-on sampling. These need the feature `sampling`.
///
/// The sampler adds up where the time goes in the kind `shmstat_profile`, so that saving, resetting
/// and exporting work on it as on any other, and keeps a [history](crate::Reader::history). It also
/// notes when each process dies, and how much memory it had.
///
/// One sampler records at a time. Any others stand by, and one takes over when it stops or dies.
impl Segment {
    /// Samples on a new thread of this process, until the result is dropped.
    ///
    /// ```
    /// use shmstat::{AlwaysOnOptions, Segment};
    ///
    /// let segment = Segment::unnamed()?;
    /// let sampling = segment.start_sampler(&AlwaysOnOptions::new())?;
    /// // Fork the workers, and serve.
    /// sampling.finish()?;
    /// assert!(segment.reader().snapshot()?.profile().is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start_sampler(&self, options: &AlwaysOnOptions) -> Result<AlwaysOnSampler, Error> {
        let (segment, options) = (self.clone(), *options);
        let work =
            |recorder: Recorder, stop: Stop| recorder.run(&mut |_| stop.sleep(Duration::ZERO));
        Background::start("shmstat-sample", move || Recorder::new(segment, options), work)
            .map(AlwaysOnSampler)
    }

    /// Samples on the calling thread, which takes the role `shmstat`: the work of a process that is
    /// forked for it.
    ///
    /// It returns once `keep_going` says no. That is asked ten times a second, and is told whether
    /// this sampler is the one that records.
    pub fn run_sampler(
        &self,
        options: &AlwaysOnOptions,
        mut keep_going: impl FnMut(bool) -> bool,
    ) -> Result<(), Error> {
        Recorder::new(self.clone(), *options)?.run(&mut keep_going)
    }
}

#[derive(PartialEq)]
enum Ended {
    Stopped,
    /// The server closed the file, and another sampler took this one for dead.
    Displaced,
}

struct Recorder {
    segment: Segment,
    options: AlwaysOnOptions,
    history_cells: Option<usize>,
    rows: DynamicHandle,
    routes: DynamicHandle,
    ticks: DynamicHandle,
    sampling: State,
    standby: State,
}

impl Recorder {
    fn new(segment: Segment, options: AlwaysOnOptions) -> Result<Self, Error> {
        let history_cells = options.validate()?;
        segment.set_thread_role(TOOL_ROLE)?;
        let [rows, routes, ticks] = definitions().map(|kind| segment.register_definition(kind));
        let [sampling, standby] = ["sampling", "standby"].map(|name| {
            Name::new(&segment.0, "state", name, Sort::Tool).map(|name| State { name, idle: true })
        });
        let (rows, routes, ticks, sampling, standby) =
            (rows?, routes?, ticks?, sampling?, standby?);
        Ok(Self { segment, options, history_cells, rows, routes, ticks, sampling, standby })
    }

    fn run(&self, keep_going: &mut dyn FnMut(bool) -> bool) -> Result<(), Error> {
        let attachment = self.segment.0.with_thread(|thread| Arc::clone(thread.attachment))?;
        // `keep_going` may fork, and a child must not carry on under its parent's attach id.
        let mut keep_going = |recording| keep_going(recording) && attachment.presence.is_ours();
        loop {
            if let Some(mut lease) =
                Lease::for_sampling(attachment.writer()).filter(|_| !shmstat_layout::sys::IS_INERT)
            {
                self.sampling.set();
                let recorded = self.record(&attachment, &mut lease, &mut keep_going);
                self.standby.set();
                if recorded? == Ended::Stopped {
                    return Ok(());
                }
            }
            self.standby.set();
            if !keep_going(false) {
                return Ok(());
            }
            thread::park_timeout(STEP);
        }
    }

    fn record(
        &self,
        attachment: &Attachment,
        lease: &mut Lease,
        keep_going: &mut dyn FnMut(bool) -> bool,
    ) -> Result<Ended, Error> {
        let options = SamplerOptions::new().hz(self.options.hz).routes(true);
        let mut sampler = self.segment.reader().sampler(&options);
        let mut witness = Witness::new(self.segment.reader());
        let mut moments = Schedule::on_the_wall_clock(self.options.history_interval);
        while keep_going(true) {
            if !lease.renew() {
                return Ok(Ended::Displaced);
            }
            let end = Instant::now() + STEP;
            while Instant::now() < end {
                let Some(cells) = self.history_cells else {
                    unless_busy(sampler.run_until(end))?;
                    continue;
                };
                unless_busy(sampler.run_until(end.min(moments.due())))?;
                if moments.take(Instant::now()).is_some() {
                    self.add_moment(lease, cells, &mut sampler)?;
                }
            }
            self.add_profile(&sampler.take());
            witness.look(attachment, sampler.live_processes());
        }
        Ok(Ended::Stopped)
    }

    fn add_moment(&self, lease: &mut Lease, cells: usize, from: &mut Sampler) -> Result<(), Error> {
        let Some(moment) = unless_busy(from.moment(self.options.history_slots as usize))? else {
            return Ok(());
        };
        match history::record(lease, cells, &moment) {
            Ok(()) | Err(Fault::Busy) => {}
            Err(fault) if fault.is_shortage() => self.segment.0.count(Shortage::Memory),
            Err(fault) => return Err(Error::from_fault("keep a history", fault)),
        }
        Ok(())
    }

    fn add_profile(&self, profile: &Profile) {
        for row in &profile.rows {
            let labels = labels(row);
            let labels = labels.each_ref().map(String::as_str);
            for (kind, labels) in [(&self.rows, &labels[..5]), (&self.routes, &labels)] {
                // Too few labels lead to the overflow series.
                kind.update(if row.overflow { &[] } else { labels }, |update| {
                    update.add(0, row.tally.samples);
                    update.add(1, row.tally.seconds);
                });
            }
        }
        self.ticks.update(&[], |update| {
            update.add(0, profile.ticks);
            update.add(1, profile.missed_ticks);
            update.add(2, profile.duration.as_secs_f64());
        });
    }
}

/// A busy segment costs one sample, and not the sampler.
fn unless_busy<T>(result: Result<T, shmstat_reader::Error>) -> Result<Option<T>, Error> {
    match result {
        Err(shmstat_reader::Error::Busy { .. }) => Ok(None),
        result => Ok(Some(result?)),
    }
}

/// A sampler's thread. Dropping this stops it, as [`finish`](Self::finish) does.
///
/// The thread is not inherited by a forked child, where neither does anything. So a server that
/// daemonises starts its sampler afterwards.
#[must_use = "sampling stops when this is dropped"]
#[derive(Debug)]
pub struct AlwaysOnSampler(Background);

impl AlwaysOnSampler {
    /// Records the last samples and stops, within a tenth of a second. An error is what ended the
    /// sampler early, such as damage to the segment.
    pub fn finish(mut self) -> Result<(), Error> {
        self.0.stop()
    }
}
