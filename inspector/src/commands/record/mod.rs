//! `shmstat record`
//!
//! This follows the segment's name and keeps the pace. `watch` makes a look of each snapshot.

mod watch;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use shmstat_reader::__sampling::Schedule;
use shmstat_reader::{Error, OpenError, Reader};

use crate::recording::Store;
use crate::stop::Stop;
use crate::{source, text};
use watch::Watch;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(20);
const MOST_LAST_TRIES: u32 = 60;
const SMALLEST_SIZE: u64 = 10_000_000;

/// Keep samples, departures and changes of totals in an SQLite file, until Ctrl-C or SIGTERM
#[derive(clap::Args)]
#[command(
    after_help = "Read the file with profile, stats, history, diff, ps --exited, top, report or sql."
)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::SEGMENT_HELP)]
    segment: String,
    /// The recording, which is created or added to
    file: PathBuf,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
pub struct Limits {
    /// Forget the oldest part of the recording to keep it below this size
    #[arg(long, value_name = "SIZE", default_value = "1GB", value_parser = parse_max_size)]
    pub max_size: u64,
}

fn parse_max_size(text: &str) -> Result<u64, &'static str> {
    let size = parse_size::parse_size(text).ok().filter(|&size| size >= SMALLEST_SIZE);
    size.ok_or("give at least 10MB, such as 500MB or 2GiB")
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let stop = Stop::on_signals()?;
        let recorder = Recorder::open(&self.segment, &self.file, self.limits.max_size)?;
        // Nobody need be listening.
        let _ =
            writeln!(out, "Recording segment {} to {:?}.", text::safe(&self.segment), self.file);
        let _ = out.flush();
        recorder.run(&stop);
        Ok(())
    }
}

pub struct Recorder {
    name: String,
    file: PathBuf,
    store: Store,
    watch: Option<Watch>,
    /// How often the last look at a segment that has lost its name has been tried.
    last_tries: u32,
    /// A segment that was created after this was empty when we began.
    began: SystemTime,
}

impl Recorder {
    pub fn open(name: &str, file: &Path, max_size: u64) -> Result<Self> {
        source::refuse_snapshot_file(name)?;
        if let Err(error @ Error::Open { cause: OpenError::BadName, .. }) = Reader::open(name) {
            return Err(error.into());
        }
        let store = Store::open(file, name, max_size)
            .with_context(|| format!("cannot record to {file:?}"))?;
        Ok(Self {
            name: name.into(),
            file: file.into(),
            store,
            watch: None,
            last_tries: 0,
            began: SystemTime::now(),
        })
    }

    /// Waits for the segment, and follows its name. Trouble is told once, and leaves a gap.
    pub fn run(mut self, stop: &Stop) {
        let mut schedule = Schedule::on_the_wall_clock(Duration::from_secs(1));
        let (mut trouble, mut next_upkeep) = (None, Instant::now());
        let started = (SystemTime::now(), Instant::now());
        loop {
            stop.sleep_until(schedule.due());
            let is_sample = schedule.take(Instant::now()).is_some();
            let is_last = stop.requested();
            let mut done = self.look(is_sample, is_last);
            if Instant::now() >= next_upkeep {
                next_upkeep = Instant::now() + UPKEEP_INTERVAL;
                // A clock that jumps ahead must not age the whole recording.
                let now = SystemTime::now().min(started.0 + started.1.elapsed());
                done = done.and(self.store.keep_up(now));
            }
            let now = done.err().map(|error| format!("{error:#}"));
            if std::mem::replace(&mut trouble, now.clone()) != now {
                match now {
                    Some(cause) => {
                        text::warn(format_args!("recording {:?} has a gap: {cause}", self.file))
                    }
                    None => text::warn(format_args!("recording {:?} goes on", self.file)),
                }
            }
            if is_last {
                return;
            }
        }
    }

    fn look(&mut self, is_sample: bool, is_last: bool) -> Result<()> {
        if let Some(old) = self.watch.as_mut().filter(|watch| watch.reader.is_unlinked()) {
            if self.last_tries == 0 {
                self.began = old.last_look;
            }
            self.last_tries += 1;
            let looked = old.look(&mut self.store, false, true);
            if looked.is_ok() || self.last_tries == MOST_LAST_TRIES {
                (self.watch, self.last_tries) = (None, 0);
            }
            looked?;
        }
        let watch = match &mut self.watch {
            Some(watch) => watch,
            none => match Reader::open(&self.name) {
                Err(Error::Open { cause: OpenError::NotFound, .. }) => return Ok(()),
                opened => none.insert(Watch::new(opened?, self.began)?),
            },
        };
        watch.look(&mut self.store, is_sample, is_last)
    }
}
