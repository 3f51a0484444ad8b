//! Choosing samples, in a profile or in the history.

use glob::Pattern;
use shmstat_reader::{BusySlot, ProfileRow};

/// Each may be repeated, to accept any of its values.
#[derive(clap::Args)]
pub struct Filter {
    /// Only roles that match
    #[arg(long, value_name = "GLOB")]
    role: Vec<Pattern>,
    /// Only this process
    #[arg(long, value_name = "PID")]
    pid: Vec<u32>,
    /// Only time inside a wait of this class, such as db, at any depth
    #[arg(long, value_name = "GLOB")]
    class: Vec<Pattern>,
    /// Only activities that match, such as 'GET /cart*'
    #[arg(long, value_name = "GLOB")]
    activity: Vec<Pattern>,
    /// Only routes that match, such as '/users/*'
    #[arg(long, value_name = "GLOB")]
    route: Vec<Pattern>,
}

impl Filter {
    pub fn needs_processes(&self) -> bool {
        !self.pid.is_empty()
    }

    pub fn needs_activities(&self) -> bool {
        !self.activity.is_empty()
    }

    pub fn needs_routes(&self) -> bool {
        !self.route.is_empty()
    }

    pub fn accepts_row(&self, row: &ProfileRow) -> bool {
        let pid = row.process.map(|process| process.pid);
        self.accepts(&row.role, pid, &row.waits, row.activity.as_deref())
            && any_matches(&self.route, row.route.as_deref())
    }

    pub fn accepts_slot(&self, slot: &BusySlot) -> bool {
        self.accepts(&slot.role, Some(slot.pid), &slot.waits, slot.activity.as_deref())
            && any_matches(&self.route, slot.route.as_deref())
    }

    fn accepts(
        &self,
        role: &str,
        pid: Option<u32>,
        waits: &[String],
        activity: Option<&str>,
    ) -> bool {
        let classes = waits.iter().filter_map(|wait| Some(wait.split_once(':')?.0));
        any_matches(&self.role, [role])
            && (self.pid.is_empty() || pid.is_some_and(|pid| self.pid.contains(&pid)))
            && any_matches(&self.class, classes)
            && any_matches(&self.activity, activity)
    }
}

fn any_matches<'a>(globs: &[Pattern], texts: impl IntoIterator<Item = &'a str>) -> bool {
    globs.is_empty() || texts.into_iter().any(|text| globs.iter().any(|glob| glob.matches(text)))
}
