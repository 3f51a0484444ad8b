//! The wait profile that `--sample` has gathered since the exporter started.

use std::collections::HashMap;

use shmstat_reader::Profile;
use shmstat_reader::prometheus::Page;

const MAX_SERIES: usize = 10_000;

#[derive(Clone, Default)]
pub struct Waits {
    /// By role, wait, and whether idle; `None` is for the rest, once there are too many.
    seconds: HashMap<Option<(String, String, bool)>, f64>,
    ticks: u64,
    missed_ticks: u64,
}

impl Waits {
    pub fn add(&mut self, profile: &Profile) {
        self.ticks += profile.ticks;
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
        let count = |count: u64| [(vec![], count as f64)];
        let ticks = "Times that the exporter has sampled every slot.";
        let missed = "Ticks that the exporter was too late for.";
        page.exporter_metric("exporter_profile_seconds_total", help, series)
            .exporter_metric("exporter_ticks_total", ticks, count(self.ticks))
            .exporter_metric("exporter_missed_ticks_total", missed, count(self.missed_ticks))
    }
}
