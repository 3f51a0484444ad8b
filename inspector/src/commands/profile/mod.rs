//! `shmstat profile`
//!
//! This gets the profile, from `past` if it is of a history, and `filter` narrows it. `report` prints it as a table or JSON, and `flame`
//! as folded stacks or a flame graph. `pprof` writes the same stacks for other tools.

pub mod filter;
mod flame;
pub mod past;
mod pprof;
mod report;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use shmstat_reader::{Profile, ProfileRow, Reader, SamplerOptions, SnapshotOptions};

use crate::source::{self, Source};
use crate::stop::Stop;
use crate::window::Window;
use crate::{text, units};
use filter::Filter;
use report::Key;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
pub const DEFAULT_HZ: u32 = 100;
/// How often progress is shown, and Ctrl-C noticed.
const STEP: Duration = Duration::from_millis(100);

/// Show where the time goes, by sampling what every thread waits for
#[derive(clap::Args)]
#[command(after_help = "A segment is sampled afresh. A snapshot file, an interval and --stored \
    show what an always-on sampler has added up; see `shmstat sample`. With --from or --to, a segment \
    shows the history that such a sampler has kept.")]
pub struct Args {
    #[arg(value_name = "NAME", help = source::ANY_HELP)]
    source: String,
    /// Likewise: show the interval between the two
    #[arg(value_name = "OTHER", conflicts_with_all = ["from", "to"])]
    other: Option<String>,
    /// Sample for this long, or until Ctrl-C [default: 10s]
    #[arg(long = "for", value_name = "DURATION", value_parser = units::parse_duration)]
    #[arg(conflicts_with_all = ["other", "stored", "from", "to"])]
    duration: Option<Duration>,
    /// Sample this many times a second [default: 100]
    #[arg(long, value_name = "N", value_parser = hz_parser())]
    #[arg(conflicts_with_all = ["other", "stored", "from", "to"])]
    hz: Option<u32>,
    /// Show what an always-on sampler has added up in the segment
    #[arg(long, conflicts_with_all = ["from", "to"])]
    stored: bool,
    #[command(flatten)]
    window: Window,
    /// What each row stands for; several are joined by commas
    #[arg(long, value_name = "KEY", value_delimiter = ',', default_value = "wait")]
    by: Vec<Key>,
    #[command(flatten)]
    filter: Filter,
    /// Leave out idle time
    #[arg(long)]
    busy: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print folded stacks: `role;outer;inner count`
    #[arg(long, conflicts_with = "json")]
    folded: bool,
    /// Also draw a flame graph
    #[arg(long, value_name = "FILE.svg")]
    flamegraph: Option<PathBuf>,
    /// Also write the flame graph's stacks in pprof's format
    #[arg(long, value_name = "FILE")]
    pprof: Option<PathBuf>,
}

pub fn hz_parser() -> impl clap::builder::TypedValueParser<Value = u32> {
    clap::value_parser!(u32).range(1..=i64::from(SamplerOptions::MAX_HZ))
}

/// The waits, outermost first, and then where the time went if that is none of them.
pub fn stack(row: &ProfileRow) -> Vec<&str> {
    let mut stack = Vec::from_iter(row.waits.iter().map(String::as_str));
    stack.extend(Some(row.name()).filter(|name| stack.last() != Some(name)));
    stack
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let source = Source::open(&self.source)?;
        if let Source::Segment(reader) = &source {
            source::warn_of_texts(reader.texts());
        }
        for (what, file) in [(flame::WHAT, &self.flamegraph), (pprof::WHAT, &self.pprof)] {
            file.as_deref().map(|file| flame::check_destination(what, file)).transpose()?;
        }
        let mut profile = match source {
            Source::Segment(reader) if self.window.is_given() => {
                ensure!(
                    !self.needs_processes(),
                    "a history's profile keeps no processes; see `shmstat history`"
                );
                past::profile(&reader, self.window)?
            }
            Source::Segment(reader) if !self.stored && self.other.is_none() => {
                self.sample(&reader)?
            }
            source => self.load(source)?,
        };
        let sampled = profile.total().samples;
        profile.rows.retain(|row| self.filter.accepts_row(row) && !(self.busy && row.idle));
        if profile.rows.is_empty() {
            match sampled {
                0 => text::warn("there are no samples: no process was seen in that time"),
                _ => text::warn(format_args!("none of the {sampled} samples passes the filter")),
            }
        }
        // The graph first, since a closed pipe ends the command; but its failure loses nothing.
        let drawn = self.flamegraph.as_deref().filter(|_| !profile.rows.is_empty());
        let drawn = drawn.map(|file| flame::draw(file, &self.source, &profile, &self.by));
        let written = self.pprof.as_deref().map(|file| pprof::write(file, &profile, &self.by));
        if self.folded {
            flame::write_folded(out, &profile, &self.by)?;
        } else if self.json {
            report::write_json(out, &profile, &self.by)?;
        } else {
            report::write_table(out, &profile, &self.by)?;
        }
        drawn.into_iter().chain(written).collect()
    }

    fn needs_processes(&self) -> bool {
        self.by.contains(&Key::Process) || self.filter.needs_processes()
    }

    fn needs_activities(&self) -> bool {
        self.by.contains(&Key::Activity) || self.filter.needs_activities()
    }

    fn needs_routes(&self) -> bool {
        self.by.contains(&Key::Route) || self.filter.needs_routes()
    }

    fn sample(&self, reader: &Reader) -> Result<Profile> {
        let stop = Stop::on_signals()?;
        let options = SamplerOptions::new()
            .hz(self.hz.unwrap_or(DEFAULT_HZ))
            .processes(self.needs_processes())
            .activities(self.needs_activities())
            .routes(self.needs_routes());
        let (started, duration) = (Instant::now(), self.duration.unwrap_or(DEFAULT_DURATION));
        let (mut sampler, end) = (reader.sampler(&options), started + duration);
        let mut progress = Progress::new();
        while !stop.requested() && Instant::now() < end {
            progress.show(started.elapsed(), duration);
            sampler.run_until(end.min(Instant::now() + STEP))?;
        }
        drop(progress);
        if reader.is_unlinked() {
            text::warn("the segment was removed or replaced meanwhile; this is of the old one");
        }
        Ok(sampler.take())
    }

    fn load(&self, source: Source) -> Result<Profile> {
        ensure!(
            self.duration.is_none() && self.hz.is_none(),
            "--for and --hz are for sampling a segment, and {:?} is a snapshot file or a recording",
            self.source
        );
        ensure!(
            !self.needs_processes() && !self.needs_activities(),
            "a stored profile keeps no processes or activities; sample a segment afresh for those"
        );
        if let (Source::Recording(recording), None) = (&source, &self.other) {
            let period = recording.period(self.window)?;
            source::tell_period(recording, period)?;
            return recording.profile(period);
        }
        ensure!(!self.window.is_given(), "--from and --to are for a recording or a segment");
        let options = SnapshotOptions::new().kinds(&Profile::needs_kind);
        let mut later = source.snapshot(&options)?;
        let profile = match &self.other {
            None => later.stored_profile(None, self.needs_routes()),
            Some(other) => {
                let mut earlier = source::read(other, &options)?;
                if later.taken_at < earlier.taken_at {
                    std::mem::swap(&mut earlier, &mut later);
                }
                if later.segment.id != earlier.segment.id {
                    text::warn("the two are of different segments; see `shmstat diff` for more");
                }
                later.stored_profile(Some(&earlier), self.needs_routes())
            }
        };
        profile.with_context(|| {
            let name = &later.segment.name;
            let what = if self.needs_routes() { "profile by route" } else { "profile" };
            format!("no sampler has kept a {what} in segment {name:?}; start `shmstat sample`")
        })
    }
}

/// One line on standard error, if that is a terminal. Dropping it erases the line.
struct Progress {
    terminal: bool,
    shown: Option<u64>,
}

impl Progress {
    fn new() -> Self {
        Self { terminal: io::stderr().is_terminal(), shown: None }
    }

    fn show(&mut self, elapsed: Duration, duration: Duration) {
        let seconds = elapsed.as_secs();
        if self.shown.replace(seconds) != Some(seconds) {
            let [done, all] = [Duration::from_secs(seconds), duration].map(units::duration);
            self.replace_line(&format!("Sampling: {done} of {all}. Ctrl-C shows what there is."));
        }
    }

    fn replace_line(&self, line: &str) {
        if self.terminal {
            let _ = io::stderr().write_all(format!("\r\x1b[K{line}").as_bytes());
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.replace_line("");
    }
}
