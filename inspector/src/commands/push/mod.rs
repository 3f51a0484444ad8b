//! `shmstat push`
//!
//! `followed` reads the segment, and `starts` says since when each total has counted. `families` and
//! `own` make metrics of that, whose `points` go in `batches` to the `receiver`. `settings`, `endpoint`
//! and `tls` say how to reach it.
//!
//! Every push has the whole totals, so nothing is queued: a fresh reading replaces one that failed.

mod batches;
mod endpoint;
mod families;
mod followed;
mod own;
mod points;
mod receiver;
mod settings;
mod starts;
mod tls;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use glob::Pattern;
use opentelemetry_proto::tonic::resource::v1::Resource;

use crate::stop::Stop;
use crate::{source, text, units};
use batches::Batches;
use followed::{Followed, Reading};
use receiver::{Failure, Patience, Receiver};
use starts::Starts;

/// How often the segment is looked at between pushes, unless that takes over 1% of the time.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Send a segment's metrics to an OpenTelemetry receiver, from outside the server
#[derive(clap::Args)]
#[command(after_help = "The standard OTEL_* variables set headers, certificates, compression, \
                        the timeout and the resource.")]
pub struct Args {
    #[arg(value_name = "NAME", help = source::SEGMENT_HELP)]
    segment: String,
    /// The receiver of OTLP/HTTP, such as http://localhost:4318 [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// The time between pushes [default: OTEL_METRIC_EXPORT_INTERVAL, or 60s]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    every: Option<Duration>,
    /// Push once, and fail unless the receiver takes everything
    #[arg(long, conflicts_with = "every")]
    once: bool,
    /// Only kinds whose name matches; repeat it for more
    #[arg(long = "kind", value_name = "GLOB")]
    kinds: Vec<Pattern>,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let stop = Stop::on_signals()?;
        if settings::is_disabled() {
            text::warn("OTEL_SDK_DISABLED is true, so nothing is sent");
            // A supervisor would start it again and again if it ended.
            while !self.once && !stop.requested() {
                stop.sleep_until(Instant::now() + WATCH_INTERVAL);
            }
            return Ok(());
        }
        source::refuse_snapshot_file(&self.segment)?;
        let every = self.every.unwrap_or_else(settings::interval);
        let range = Duration::from_millis(1)..=Duration::from_millis(u32::MAX.into());
        ensure!(range.contains(&every), "--every must be from 1ms to 49 days");
        let mut pusher = Pusher {
            receiver: Receiver::new(settings::connection(self.otlp.as_deref())?)?,
            resource: settings::resource(&self.segment)?,
            followed: Followed::new(&self.segment, self.kinds, settings::wants_exemplars())?,
            delivered: None,
        };
        if self.once {
            let reading = pusher.followed.read()?;
            return Ok(pusher.push(&reading, &mut Patience::Brief)?);
        }
        let (to, period) = (pusher.receiver.shown(), humantime::format_duration(every));
        writeln!(out, "Pushing to {to} every {period}")?;
        out.flush()?;

        let mut trouble = Trouble::default();
        while !stop.requested() {
            let next = Instant::now() + every;
            let mut report = |failure: &Failure| trouble.report(Some(failure));
            let patience = &mut Patience::Lasting { time: every, stop: &stop, report: &mut report };
            let pushed = pusher.round(patience);
            if !stop.requested() {
                trouble.report(pushed.as_ref().err());
            }
            while Instant::now() < next.max(pusher.receiver.not_before()) && !stop.requested() {
                let began = Instant::now();
                pusher.followed.watch();
                let again = began + WATCH_INTERVAL.max(began.elapsed() * 100);
                stop.sleep_until(again.min(next.max(pusher.receiver.not_before())));
            }
        }
        if let Err(failure) = pusher.round(&mut Patience::Brief) {
            bail!("the last push failed: {failure}");
        }
        Ok(())
    }
}

struct Pusher {
    followed: Followed,
    receiver: Receiver,
    resource: Resource,
    /// The last reading of a segment that arrived. Start times must fit what the receiver has seen.
    delivered: Option<Starts>,
}

impl Pusher {
    /// Sends the last totals of a segment that has lost the name, and then those of the present one.
    fn round(&mut self, patience: &mut Patience) -> Result<(), Failure> {
        self.followed.watch();
        let mut pushed = Ok(());
        if let Some(parting) = self.followed.parting.take() {
            pushed = self.push(&parting, patience);
            if let Err(Failure::Unavailable(_)) = pushed {
                self.followed.parting = Some(parting);
                return pushed;
            }
        }
        let reading = self.followed.read_or_down();
        self.push(&reading, patience).and(pushed)
    }

    fn push(&mut self, reading: &Reading, patience: &mut Patience) -> Result<(), Failure> {
        let starts = Starts::of(reading, self.delivered.as_ref());
        let (mut arrived, mut refusal) = (false, None);
        let mut send = |request: Vec<u8>| {
            match self.receiver.send(request, patience) {
                Ok(()) => arrived = true,
                Err(failure @ Failure::Unavailable(_)) => return Err(failure),
                // One bad batch must not keep the others out.
                Err(failure) => {
                    arrived |= matches!(failure, Failure::Partial(_));
                    refusal.get_or_insert(failure);
                }
            }
            Ok(())
        };
        let mut batches = Batches::new(&self.resource, &mut send);
        let mut collisions = Vec::new();
        if let Some(snapshot) = &reading.snapshot {
            for family in families::of(snapshot, &mut collisions) {
                batches.add(&family.head, family.points(snapshot, &starts), reading.taken_at)?;
            }
        }
        let own = [&reading.own, &collisions].map(|own| own.chunk_by(|a, b| a.name == b.name));
        for samples in own.into_iter().flatten() {
            let points = samples.iter().map(|sample| sample.point(starts.of_own(sample)));
            batches.add(&samples[0].head(), points, reading.taken_at)?;
        }
        batches.flush()?;
        if arrived && reading.snapshot.is_some() {
            self.delivered = Some(starts);
        }
        refusal.map_or(Ok(()), Err)
    }
}

/// Says when pushes begin to fail and when they work again, and not at every one.
#[derive(Default)]
struct Trouble(Option<String>);

impl Trouble {
    fn report(&mut self, failure: Option<&Failure>) {
        let now = failure.map(Failure::to_string);
        if std::mem::replace(&mut self.0, now.clone()) != now {
            match now {
                Some(cause) => text::warn(format_args!("{cause}; pushing goes on")),
                None => text::warn("the receiver takes everything again"),
            }
        }
    }
}
