//! The wait profile that `--sample` has gathered since the exporter started.

use std::collections::HashMap;

use shmstat_reader::Profile;
use shmstat_reader::prometheus::Page;

const MAX_SERIES: usize = 10_000;

#[derive(Clone, Default)]
pub struct Waits {
    /// By role, wait, and whether idle; `None` is for the rest, once there are too many.
    seconds: HashMap<Option<(String, String, bool)>, f64>,
    missed_ticks: u64,
}

impl Waits {
    pub fn add(&mut self, profile: &Profile) {
        self.missed_ticks += profile.missed_ticks;
        for row in &profile.rows {
            let key = Some((row.role.clone(), row.name().to_owned(), row.idle));
            let has_room = self.seconds.len() < MAX_SERIES || self.seconds.contains_key(&key);
            let key = key.filter(|_| has_room && !row.overflow);
            *self.seconds.entry(key).or_default() += row.tally.seconds;
        }
    }

    pub fn add_to(&self, page: Page) -> Page {
        let series = self.seconds.iter().map(|(key, &seconds)| match key {
            Some((role, wait, idle)) => {
                let idle = if *idle { "true" } else { "false" };
                (vec![("role", &**role), ("wait", wait), ("idle", idle)], seconds)
            }
            None => (vec![("shmstat_overflow", "true")], seconds),
        });
        let help = "Time that slots were seen in each innermost wait, running, or idle.";
        page.exporter_metric("sampled_seconds_total", help, series).exporter_metric(
            "sampled_missed_ticks_total",
            "Ticks that the exporter's sampler was too late for.",
            [(vec![], self.missed_ticks as f64)],
        )
    }
}
