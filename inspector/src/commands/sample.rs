//! `shmstat sample`

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::Result;
use shmstat::{AlwaysOnOptions, Error, OpenError};

use super::profile::{DEFAULT_HZ, hz_parser};
use crate::stop::Stop;
use crate::{admin, source, text, units};

const LOOK_AGAIN: Duration = Duration::from_millis(50);

/// Keep sampling into the segment, for `profile` and `history`, until Ctrl-C or SIGTERM
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::SEGMENT_HELP)]
    segment: String,
    /// Sample this many times a second
    #[arg(long, value_name = "N", default_value_t = DEFAULT_HZ, value_parser = hz_parser())]
    hz: u32,
    /// Keep at least this much history
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = units::parse_duration)]
    history: Duration,
    /// The time between the history's moments
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    #[arg(value_parser = units::parse_duration)]
    history_interval: Duration,
    /// Keep this many busy slots of each moment
    #[arg(long, value_name = "N", default_value_t = 64)]
    history_slots: u32,
    /// Keep no history, and so no activity's text
    #[arg(long, conflicts_with_all = ["history", "history_interval", "history_slots"])]
    no_history: bool,
}

impl Args {
    /// Waits for a segment that is missing, and follows one that is recreated.
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let options = AlwaysOnOptions::new()
            .hz(self.hz)
            .history(if self.no_history { Duration::ZERO } else { self.history })
            .history_interval(self.history_interval)
            .history_slots(self.history_slots);
        let (stop, name) = (Stop::on_signals()?, text::safe(&self.segment));
        let mut said = String::new();
        follow(&self.segment, &options, &stop, |status| {
            let news = match status {
                Status::Sampling => format!("Sampling segment {name} at {} Hz.", self.hz),
                Status::StandingBy => format!("Standing by: segment {name} has a sampler already."),
                Status::Waiting => format!("Waiting for segment {name} to be created."),
            };
            if news != said {
                // Nobody need be listening: the samples are what matters.
                let _ = writeln!(out, "{news}").and_then(|()| out.flush());
                said = news;
            }
        })
    }
}

pub enum Status {
    Waiting,
    Sampling,
    StandingBy,
}

/// Until a stop, samples whichever segment has the name, and keeps telling its status.
pub fn follow(
    name: &str,
    options: &AlwaysOnOptions,
    stop: &Stop,
    mut tell: impl FnMut(Status),
) -> Result<()> {
    while !stop.requested() {
        match admin::attach(name) {
            Ok(segment) => segment.run_sampler(options, |recording| {
                tell(if recording { Status::Sampling } else { Status::StandingBy });
                !stop.requested() && !segment.is_unlinked()
            })?,
            Err(error) if is_missing(&error) => {
                tell(Status::Waiting);
                stop.sleep_until(Instant::now() + LOOK_AGAIN);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn is_missing(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Open { cause: OpenError::NotFound, .. }))
}
