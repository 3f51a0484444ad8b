//! A profile as ordinary kinds: `shmstat_profile` for its rows, `shmstat_route_profile` for the same
//! rows by route, and `shmstat_sampler` for its ticks.

use std::time::{Duration, SystemTime};

use shmstat_layout::state::polling::Phase;

use super::{Profile, ProfileRow, Tally};
use crate::{Definition, Field, KindSnapshot, SeriesSnapshot, Snapshot, TaskPhase, Value};

const ROUTES_KIND: &str = "shmstat_route_profile";
const TICKS_KIND: &str = "shmstat_sampler";
/// One command resets or removes both kinds within this time.
const TOGETHER: Duration = Duration::from_secs(1);

/// The kinds of the rows, of the rows by route, and of the ticks.
pub fn definitions() -> [Definition; 3] {
    let seconds = |help| Field::counter("seconds").float().unit("seconds").help(help);
    let rows = Definition::new(Profile::KIND)
        .help("Where the time of threads and tasks went, by sampling.")
        .field(Field::counter("samples").help("Times that a slot was seen doing this."))
        .field(seconds("Estimated time spent on this, summed over threads and tasks."));
    let ticks = Definition::new(TICKS_KIND)
        .help("The always-on sampler.")
        .field(Field::counter("ticks").help("Times that every slot was sampled."))
        .field(Field::counter("missed_ticks").help("Ticks that the sampler was too late for."))
        .field(seconds("The time that the ticks stand for."));
    let rows = ["role", "state", "idle", "wait", "stack"].into_iter().fold(rows, Definition::label);
    let mut routes = rows.clone().label("route").help("Where the time went on each route.");
    routes.name = ROUTES_KIND.into();
    [rows, routes, ticks]
}

/// A row's label values, of which the last is its route. The stack is its waits joined by `;`, with `\` before any `;` or `\`. A
/// task's begins with its phase, which has no colon and so is no wait.
pub fn labels(row: &ProfileRow) -> [String; 6] {
    let waits = row.waits.iter().map(|wait| wait.replace('\\', r"\\").replace(';', r"\;"));
    let phase = row.task.map(|phase| phase.name().to_owned());
    let stack = Vec::from_iter(phase.into_iter().chain(waits)).join(";");
    let route = row.route.clone().unwrap_or_default();
    [row.role.clone(), row.state.clone(), row.idle.to_string(), row.name().into(), stack, route]
}

fn split_stack(stack: &str) -> Vec<String> {
    let (mut waits, mut wait, mut chars) = (Vec::new(), String::new(), stack.chars());
    while let Some(c) = chars.next() {
        match c {
            ';' => waits.push(std::mem::take(&mut wait)),
            '\\' => wait.extend(chars.next()),
            _ => wait.push(c),
        }
    }
    waits.extend((!wait.is_empty()).then_some(wait));
    waits
}

/// A series, with its totals or their changes.
struct Counted<'a> {
    kind: &'a KindSnapshot,
    series: &'a SeriesSnapshot,
    values: Vec<Value>,
}

impl Counted<'_> {
    fn value(&self, field: &str) -> Option<&Value> {
        self.values.get(self.kind.definition.field_index(field)?)
    }

    fn count(&self, field: &str) -> u64 {
        self.value(field).and_then(Value::as_u64).unwrap_or(0)
    }

    fn seconds(&self) -> f64 {
        let seconds = self.value("seconds").and_then(Value::as_f64);
        seconds.filter(|seconds| seconds.is_finite()).unwrap_or(0.0).max(0.0)
    }

    fn row(&self) -> ProfileRow {
        let label = |wanted| {
            let mut labels = self.kind.labels_of(self.series);
            labels.find(|&(name, _)| name == wanted).map_or("", |(_, value)| value)
        };
        let mut waits = split_stack(label("stack"));
        let mut phases = Phase::ALL.into_iter().map(TaskPhase::of);
        let task = phases.find(|phase| waits.first().is_some_and(|first| first == phase.name()));
        waits.drain(..usize::from(task.is_some()));
        ProfileRow {
            role: label("role").into(),
            state: label("state").into(),
            idle: label("idle") == "true",
            waits,
            task,
            route: Some(label("route")).filter(|route| !route.is_empty()).map(String::from),
            overflow: self.series.overflow,
            tally: Tally { samples: self.count("samples"), seconds: self.seconds() },
            ..ProfileRow::default()
        }
    }
}

impl Profile {
    /// The name of the kind in which an always-on sampler keeps its profile.
    pub const KIND: &str = "shmstat_profile";

    /// Whether a snapshot needs the kind called `name` to give its [`profile`](Snapshot::profile).
    /// For [`SnapshotOptions::kinds`](crate::SnapshotOptions::kinds).
    pub fn needs_kind(name: &str) -> bool {
        [Self::KIND, ROUTES_KIND, TICKS_KIND].contains(&name)
    }
}

/// The profile that an always-on sampler has kept. These need the feature `sampling`.
///
/// If its rows have been reset without its ticks, or the other way round, the profile has no ticks
/// and no duration.
impl Snapshot {
    /// All of that profile; `None` if no such sampler has run.
    pub fn profile(&self) -> Option<Profile> {
        self.stored_profile(None, false)
    }

    /// What has been added to it since `earlier`, or since a reset that lies between.
    pub fn profile_since(&self, earlier: &Snapshot) -> Option<Profile> {
        self.stored_profile(Some(earlier), false)
    }

    /// Either of those, and with `routes` by route.
    #[doc(hidden)]
    pub fn stored_profile(&self, earlier: Option<&Snapshot>, routes: bool) -> Option<Profile> {
        let rows = if routes { ROUTES_KIND } else { Profile::KIND };
        let Some(earlier) = earlier else {
            return self.assemble(rows, None, |name| {
                let kind = self.kind(name)?;
                let counted = |series| Counted { kind, series, values: series.total.clone() };
                Some(kind.series.iter().map(counted).collect())
            });
        };
        let difference = self.since(earlier);
        self.assemble(rows, Some(earlier.taken_at), |name| {
            let kind = difference.kind(name)?;
            let counted = kind.series.iter().map(|series| Counted {
                kind: kind.after,
                series: series.after,
                values: series.fields.iter().map(|field| field.change.clone()).collect(),
            });
            Some(counted.collect())
        })
    }

    fn assemble<'a>(
        &self,
        rows_kind: &str,
        from: Option<SystemTime>,
        series_of: impl Fn(&str) -> Option<Vec<Counted<'a>>>,
    ) -> Option<Profile> {
        let rows = series_of(rows_kind)?;
        let rows = rows.iter().map(Counted::row).filter(|row| row.tally.samples > 0).collect();
        let mut profile = Profile { rows, ..Profile::default() };
        let start = |name| {
            let kind = self.kind(name)?;
            Some(kind.created_at).max(kind.reset_at).max(from)
        };
        if let Some((a, b)) = start(rows_kind).zip(start(TICKS_KIND))
            && a.max(b).duration_since(a.min(b)).is_ok_and(|apart| apart <= TOGETHER)
            && let Some(ticks) = series_of(TICKS_KIND).and_then(|mut series| series.pop())
        {
            profile.ticks = ticks.count("ticks");
            profile.missed_ticks = ticks.count("missed_ticks");
            profile.duration = Duration::try_from_secs_f64(ticks.seconds()).unwrap_or_default();
        }
        Some(profile.sorted())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_comes_back_whatever_its_waits_are_called() {
        for waits in [&[][..], &["db:query"], &[r"a:b;c", r"d:\", r";:\;"]] {
            let waits: Vec<String> = waits.iter().copied().map(String::from).collect();
            let row = ProfileRow { waits: waits.clone(), ..ProfileRow::default() };
            assert_eq!(split_stack(&labels(&row)[4]), waits);
        }
    }
}
