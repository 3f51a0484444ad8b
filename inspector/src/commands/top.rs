//! `shmstat top`

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::top::{self, Host};
use crate::{select, source, units};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// Watch processes, statistics and waits, live. When redirected, print one frame
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = format!("{} [default: the only one under /dev/shm]", source::SEGMENT_HELP))]
    name: Option<String>,
    /// The time between readings, at least 100ms
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let name = match self.name {
            Some(name) => name,
            None => only(shmstat_reader::list().context("cannot list /dev/shm")?)?,
        };
        source::refuse_snapshot_file(&name)?;
        if top::is_available() {
            top::show(&name, self.interval, || Ok(Host::Continue(None)))
        } else {
            top::print(&name, self.interval, out)
        }
    }
}

fn only(mut names: Vec<String>) -> Result<String> {
    if names.len() > 1 {
        bail!("name a segment; {}", select::choices("segments", names.iter().map(String::as_str)));
    }
    names.pop().context(
        "there are no segments under /dev/shm that this user may read; give a path, or try `shmstat demo`",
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
