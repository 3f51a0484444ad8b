//! `shmstat top`

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::source::Source;
use crate::top::{self, Host, Replay};
use crate::window::Window;
use crate::{select, source, units};
use shmstat_layout::sys::SEGMENT_DIRECTORY;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(1);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Watch processes, statistics and waits, live or from a recording. When redirected, print one frame
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = format!("{}, or a recording [default: the only one under {SEGMENT_DIRECTORY}]", source::SEGMENT_HELP))]
    name: Option<String>,
    /// The time between readings, at least 100ms [default: 1s; in a recording, what fits it in the chart]
    #[arg(long, value_name = "DURATION", value_parser = parse_interval)]
    interval: Option<Duration>,
    #[command(flatten)]
    window: Window,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let name = match self.name {
            Some(name) => name,
            None => {
                only(shmstat_reader::list().context(format!("cannot list {SEGMENT_DIRECTORY}"))?)?
            }
        };
        if (source::is_recording(&name) || self.window.is_given())
            && let Source::Recording(recording) = Source::open_for(&name, self.window)?
        {
            let period = recording.period(self.window)?;
            let replay = Replay::new(*recording, period)?;
            return match top::is_available() {
                true => top::show_replay(replay, self.interval),
                false => top::print_replay(replay, self.interval, out),
            };
        }
        source::refuse_snapshot_file(&name)?;
        let interval = self.interval.unwrap_or(DEFAULT_INTERVAL);
        if top::is_available() {
            top::show(&name, interval, || Ok(Host::Continue(None)))
        } else {
            top::print(&name, interval, out)
        }
    }
}

fn only(mut names: Vec<String>) -> Result<String> {
    if names.len() > 1 {
        bail!("name a segment; {}", select::choices("segments", names.iter().map(String::as_str)));
    }
    names.pop().context(
        "there are no segments under {SEGMENT_DIRECTORY} that this user may read; give a path, or try `shmstat demo`",
    )
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = units::parse_duration(text)?;
    if interval < SHORTEST_INTERVAL { Err("give at least 100ms".into()) } else { Ok(interval) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_may_be_left_out_only_if_there_is_one_segment() {
        let only = |names: &[&str]| {
            only(names.iter().map(|name| name.to_string()).collect()).map_err(|e| e.to_string())
        };
        assert_eq!(only(&["shop"]), Ok("shop".into()));
        assert_eq!(
            only(&["api", "shop"]),
            Err("name a segment; the segments are api, shop".into())
        );
        assert!(only(&[]).unwrap_err().contains("shmstat demo"));
    }
}
