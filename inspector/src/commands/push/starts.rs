//! Since when each total has counted.
//!
//! A receiver takes a new start time to mean that the total began from zero then. A start time that
//! equals the point's own time means that it began at some unknown time, and is no increase.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use shmstat_layout::model::compat::element_offset;
use shmstat_layout::model::field_type::Nature;
use shmstat_reader::{Field, Interruption, KindDifference, SeriesSnapshot, Snapshot, Value};

use super::followed::Reading;
use super::own::Sample;

/// The start times of one reading.
#[derive(Default)]
pub struct Starts {
    snapshot: Option<Arc<Snapshot>>,
    /// For each kind, series after series, a time for each field.
    kinds: Vec<Vec<SystemTime>>,
    /// For each of shmstat's own counters, its start and its value.
    own: HashMap<OwnKey, (SystemTime, f64)>,
}

type OwnKey = (String, Vec<(String, String)>);

impl Starts {
    pub fn of(reading: &Reading, earlier: Option<&Self>) -> Self {
        let Some(now) = reading.snapshot.as_deref() else { return Self::default() };
        let step = earlier.and_then(|starts| {
            let then = starts.snapshot.as_deref()?;
            Some(Step { starts, then, now, other_segment: then.segment.id != now.segment.id })
        });
        let kinds = match &step {
            Some(step) => now.since(step.then).kinds.iter().map(|kind| step.kind(kind)).collect(),
            None => Vec::from_iter(now.kinds.iter().map(|kind| {
                let fields = &kind.definition.fields;
                let of = |series| fields.iter().map(move |field| recorded(series, field));
                kind.series.iter().flat_map(of).collect()
            })),
        };
        let own = reading.own.iter().filter(|sample| sample.is_counter()).map(|sample| {
            let first = sample.since.unwrap_or(now.segment.created_at);
            let start = step.as_ref().and_then(|step| step.own(sample, first)).unwrap_or(first);
            (key(sample), (start, sample.value))
        });
        Self { snapshot: reading.snapshot.clone(), kinds, own: own.collect() }
    }

    /// By positions in the snapshot.
    pub fn get(&self, kind: usize, series: usize, field: usize) -> Option<SystemTime> {
        let fields = self.snapshot.as_ref()?.kinds[kind].definition.fields.len();
        Some(self.kinds[kind][series * fields + field])
    }

    pub fn of_own(&self, sample: &Sample) -> Option<SystemTime> {
        self.own.get(&key(sample)).map(|&(start, _)| start)
    }
}

fn key(sample: &Sample) -> OwnKey {
    (sample.name.clone(), sample.labels.clone())
}

/// What the segment itself knows. It has no time for a field that a redeploy brought.
fn recorded(series: &SeriesSnapshot, field: &Field) -> SystemTime {
    let reset = match field.field_type.traits().nature {
        Nature::Cumulative => series.reset_at,
        Nature::Extreme => series.reset_at.max(series.extremes_reset_at),
        Nature::Level => None,
    };
    reset.map_or(series.created_at, |reset| reset.max(series.created_at))
}

/// From what the receiver has, to what it gets next.
struct Step<'a> {
    starts: &'a Starts,
    then: &'a Snapshot,
    now: &'a Snapshot,
    other_segment: bool,
}

impl Step<'_> {
    fn kind(&self, kind: &KindDifference) -> Vec<SystemTime> {
        let fields = &kind.after.definition.fields;
        let old_kind = kind.before.and_then(|old| element_offset(&self.then.kinds, old));
        let old_fields = fields.iter().map(|it| kind.before?.definition.field_index(&it.name));
        let old_fields = Vec::from_iter(old_fields);
        // A definition that was out of sight comes back with its totals.
        let may_be_back = kind.before.is_some_and(|old| old.other_definitions > 0);
        let unknown = self.now.taken_at;
        let mut starts = Vec::with_capacity(kind.series.len() * fields.len());
        for series in &kind.series {
            let old_series =
                series.before.and_then(|old| element_offset(&kind.before?.series, old));
            for ((field, difference), &old) in fields.iter().zip(&series.fields).zip(&old_fields) {
                let recorded = recorded(series.after, field);
                let kept = || self.starts.get(old_kind?, old_series?, old?);
                let is_inherited = self.other_segment && recorded < self.now.segment.created_at;
                let has_fallen = field.field_type.has_rate() && difference.change == Value::Absent;
                starts.push(match difference.interruption {
                    _ if old_series.is_none() => recorded,
                    Some(Interruption::Restored) if has_fallen => unknown,
                    None | Some(Interruption::Restored) => kept().unwrap_or(recorded),
                    Some(Interruption::Redefined) if may_be_back => unknown,
                    Some(_) if is_inherited => unknown,
                    // A new run may not overlap the last.
                    Some(_) => recorded.max(self.then.taken_at),
                });
            }
        }
        starts
    }

    fn own(&self, sample: &Sample, first: SystemTime) -> Option<SystemTime> {
        let &(start, value) = self.starts.own.get(&key(sample))?;
        let goes_on = sample.value >= value && (sample.since.is_some() || !self.other_segment);
        Some(if goes_on { start } else { first.max(self.then.taken_at) })
    }
}
