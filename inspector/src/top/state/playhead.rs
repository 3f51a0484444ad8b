//! Where a replay stands, and how it moves.

use std::time::{Duration, SystemTime};

use crate::window::{Period, ROUND_STEPS};

pub struct Playhead {
    pub period: Period,
    pub at: SystemTime,
    pub is_playing: bool,
    /// The shortest step.
    grain: Duration,
}

impl Playhead {
    /// At the end, so that the chart has all that went before.
    pub fn new(period: Period, grain: Duration) -> Self {
        Self { period, at: period.to, is_playing: false, grain }
    }

    /// The end of the first sample.
    fn first(&self) -> SystemTime {
        self.period.to.min(self.period.from + self.grain)
    }

    pub fn back(&mut self, time: Duration) {
        self.at = Period::ending(self.at, time).from.max(self.first());
    }

    pub fn forward(&mut self, time: Duration) {
        self.at = self.at.checked_add(time).map_or(self.period.to, |at| at.min(self.period.to));
        self.is_playing &= self.at < self.period.to;
    }

    /// At the end, it plays from the start.
    pub fn toggle(&mut self) {
        self.is_playing ^= true;
        if self.is_playing && self.at == self.period.to {
            self.at = self.first();
        }
    }

    /// What `+` and `-` choose from.
    pub fn steps(&self) -> Vec<Duration> {
        let longest = self.period.round_step(1, self.grain);
        let steps = ROUND_STEPS.into_iter().map(Duration::from_secs);
        steps.filter(|step| (self.grain..=longest).contains(step)).collect()
    }
}
