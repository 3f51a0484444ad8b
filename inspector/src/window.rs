//! `--from` and `--to`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};

use crate::units;

const DAY: Duration = Duration::from_secs(24 * 3600);
/// In seconds.
pub const ROUND_STEPS: [u64; 18] =
    [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400];

/// The arguments that choose a part of the past.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Window {
    /// In a recording, start here: a time in UTC, such as 03:00 or 2030-01-31T03:00, or how long ago
    /// [default: a day before the end]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub from: Option<SystemTime>,
    /// Likewise, end here [default: the end of the recording]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub to: Option<SystemTime>,
}

/// The time after `from`, up to and with `to`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub from: SystemTime,
    pub to: SystemTime,
}

impl Window {
    pub fn is_given(self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    /// The part of `all` that is asked for.
    pub fn within(self, all: Period) -> Result<Period> {
        if let Some((from, to)) = self.from.zip(self.to) {
            ensure!(
                from < to,
                "--from {} is not before --to {}",
                units::time(from),
                units::time(to)
            );
        }
        let to = self.to.map_or(all.to, |to| to.min(all.to));
        let from = self.from.or(to.checked_sub(DAY)).map_or(all.from, |from| from.max(all.from));
        ensure!(from < to, "nothing was kept of that time; there is {all}");
        Ok(Period { from, to })
    }
}

impl Period {
    pub fn ending(to: SystemTime, length: Duration) -> Self {
        Self { from: to.checked_sub(length).map_or(UNIX_EPOCH, |from| from.max(UNIX_EPOCH)), to }
    }

    pub fn length(self) -> Duration {
        self.to.duration_since(self.from).unwrap_or_default()
    }

    /// Its parts of length `step`, oldest first. The last may be shorter.
    pub fn steps(self, step: Duration) -> Vec<Self> {
        let step = step.max(Duration::from_millis(1));
        let starts = std::iter::successors(Some(self.from), |&start| Some(start + step));
        let starts = starts.take_while(|&start| start < self.to);
        starts.map(|from| Self { from, to: self.to.min(from + step) }).collect()
    }

    /// With both ends moved outwards, to multiples of `grain`, which is whole seconds.
    pub fn widened(self, grain: Duration) -> Self {
        let grain = grain.as_secs().max(1);
        let [from, to] =
            [self.from, self.to].map(|time| time.duration_since(UNIX_EPOCH).unwrap_or_default());
        let to = to.as_secs() + u64::from(to.subsec_nanos() > 0);
        let ends = [from.as_secs() / grain, to.div_ceil(grain)];
        let [from, to] = ends.map(|grains| UNIX_EPOCH + Duration::from_secs(grains * grain));
        Self { from, to }
    }

    /// The shortest of the [`ROUND_STEPS`] that is at least `grain`, and makes at most `most` parts of it.
    pub fn round_step(self, most: u32, grain: Duration) -> Duration {
        let least = grain.max(self.length() / most);
        let mut steps = ROUND_STEPS.into_iter().map(Duration::from_secs);
        let in_days = || Duration::from_secs(least.as_secs().next_multiple_of(DAY.as_secs()));
        steps.find(|&step| step >= least).unwrap_or_else(in_days)
    }

    pub fn contains(self, time: SystemTime) -> bool {
        self.from < time && time <= self.to
    }
}

impl std::fmt::Display for Period {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} to {}", units::time(self.from), units::time(self.to))
    }
}

/// For clap's `value_parser`.
pub fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    time_as_of(text, SystemTime::now()).ok_or(
        "give a time in UTC, such as 03:00 or 2030-01-31T03:00:00Z, or how long ago, such as 1m",
    )
}

fn time_as_of(text: &str, now: SystemTime) -> Option<SystemTime> {
    let dated = |text: &str| {
        let parse = |end| humantime::parse_rfc3339_weak(&format!("{text}{end}")).ok();
        ["", ":00", "T00:00:00"].into_iter().find_map(parse)
    };
    // The last time that the clock showed that.
    let of_day = || {
        let today = dated(&format!("{}T{text}", &units::time(now)[..10]))?;
        if today > now { today.checked_sub(DAY) } else { Some(today) }
    };
    let ago = || now.checked_sub(units::parse_duration(text).ok()?);
    dated(text).or_else(of_day).or_else(ago).filter(|&time| time >= UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_date_a_time_of_the_last_day_or_an_age() {
        let now = humantime::parse_rfc3339("2030-01-31T09:00:00Z").unwrap();
        let parsed = |text| time_as_of(text, now).map(units::time);
        for (text, expected) in [
            ("2030-01-02T03:04:05Z", "2030-01-02T03:04:05Z"),
            ("2030-01-02 03:04", "2030-01-02T03:04:00Z"),
            ("2030-01-02", "2030-01-02T00:00:00Z"),
            ("03:00", "2030-01-31T03:00:00Z"),
            ("23:00:30", "2030-01-30T23:00:30Z"),
            ("90m", "2030-01-31T07:30:00Z"),
        ] {
            assert_eq!(parsed(text).as_deref(), Some(expected));
        }
        for refused in ["", "25:00", "2030-01-02T03:04:05+02:00", "99y", "soon"] {
            assert_eq!(parsed(refused), None, "{refused}");
        }
    }
}
