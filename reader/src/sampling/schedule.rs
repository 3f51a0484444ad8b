//! When to sample: once in each period, at a random moment of it. At a fixed moment, work that
//! repeats with the same period would always be seen in the same phase.

use std::time::{Duration, Instant};

use shmstat_layout::sys;

/// A late tick also stands for the periods that were missed, since a machine is short of time just
/// when it is busiest. But it stands for no more than this: the sampler may have been stopped.
const LONGEST_STAND_IN: Duration = Duration::from_secs(1);

/// One tick at a random moment of each period.
pub struct Schedule {
    period: Duration,
    /// The start of the first period that has had no tick.
    start: Instant,
    due: Instant,
    random: fastrand::Rng,
}

#[derive(Debug, PartialEq)]
pub struct Tick {
    /// The time that it stands for.
    pub weight: Duration,
    /// The periods just before it that had no tick.
    pub missed: u64,
}

impl Schedule {
    pub(crate) fn new(period: Duration, start: Instant, seed: u64) -> Self {
        let mut this = Self { period, start, due: start, random: fastrand::Rng::with_seed(seed) };
        this.draw();
        this
    }

    /// Periods that begin where the wall clock is a multiple of theirs, so that one tick falls in
    /// each second that it shows.
    pub fn on_the_wall_clock(period: Duration) -> Self {
        let (now, wall) = (Instant::now(), sys::wall_clock());
        let begun = Duration::from_nanos((u128::from(wall) % period.as_nanos()) as u64);
        Self::new(period, now.checked_sub(begun).unwrap_or(now), wall)
    }

    fn draw(&mut self) {
        self.due = self.start + self.period.mul_f64(self.random.f64());
    }

    /// When the next tick is.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// The tick that is due at `now`, if one is.
    pub fn take(&mut self, now: Instant) -> Option<Tick> {
        if now < self.due {
            return None;
        }
        let missed = (now - self.start).as_nanos() / self.period.as_nanos();
        let passed = Duration::from_nanos(((missed + 1) * self.period.as_nanos()) as u64);
        self.start += passed;
        self.draw();
        Some(Tick { weight: passed.min(LONGEST_STAND_IN), missed: missed as u64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Duration = Duration::from_millis(10);

    #[test]
    fn each_period_has_one_tick_and_every_part_of_it_is_as_likely() {
        let start = Instant::now();
        let mut schedule = Schedule::new(PERIOD, start, 7);
        let mut tenths = [0; 10];
        for period in 0..10_000 {
            let due = schedule.due();
            assert_eq!(schedule.take(due - Duration::from_nanos(1)), None);
            assert_eq!(schedule.take(due), Some(Tick { weight: PERIOD, missed: 0 }));
            tenths[(due - start - PERIOD * period).as_millis() as usize] += 1;
        }
        assert!(tenths.iter().all(|count| (880..1120).contains(count)), "{tenths:?}");
    }

    #[test]
    fn a_late_tick_stands_for_the_missed_ones_up_to_a_second() {
        let start = Instant::now();
        let mut schedule = Schedule::new(PERIOD, start, 7);
        let mut at = |millis| schedule.take(start + Duration::from_millis(millis));
        assert_eq!(at(35), Some(Tick { weight: PERIOD * 4, missed: 3 }));
        assert_eq!(at(39), None);
        assert_eq!(at(60_045), Some(Tick { weight: Duration::from_secs(1), missed: 6000 }));
    }
}
