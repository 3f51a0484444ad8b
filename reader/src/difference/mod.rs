//! What changed between two snapshots.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use shmstat_layout::model::field_type::Nature;

use crate::{Buckets, Definition, Field, KindSnapshot, SeriesSnapshot, Snapshot, Value};

/// What changed between two snapshots. Made by [`Snapshot::since`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference<'a> {
    /// The time between them; zero if they were given in the wrong order.
    pub elapsed: Duration,
    /// Whether they are of different segments.
    pub other_segment: bool,
    /// The later snapshot's kinds, in its order.
    pub kinds: Vec<KindDifference<'a>>,
    /// The kinds that only the earlier snapshot has.
    pub removed: Vec<&'a KindSnapshot>,
}

impl<'a> Difference<'a> {
    /// The kind called `name`.
    pub fn kind(&self, name: &str) -> Option<&KindDifference<'a>> {
        let mut kinds = self.kinds.iter();
        kinds.find(|kind| kind.after.definition.name == name)
    }
}

/// What changed in one kind.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KindDifference<'a> {
    /// The kind in the earlier snapshot, if it was there.
    pub before: Option<&'a KindSnapshot>,
    /// The kind in the later snapshot.
    pub after: &'a KindSnapshot,
    /// The later snapshot's series, in its order.
    pub series: Vec<SeriesDifference<'a>>,
    /// The series that only the earlier snapshot has: removed or evicted since.
    pub removed: Vec<&'a SeriesSnapshot>,
}

/// What changed in one series.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SeriesDifference<'a> {
    /// The series in the earlier snapshot, if it was there.
    pub before: Option<&'a SeriesSnapshot>,
    /// The series in the later snapshot.
    pub after: &'a SeriesSnapshot,
    /// One for each field of the later definition.
    pub fields: Vec<FieldDifference>,
}

/// What changed in one field's total.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FieldDifference {
    /// For a counter or a histogram, what was counted in between or, after an interruption, since
    /// then. For a gauge, the later value less the earlier. It is absent for a minimum or maximum,
    /// and where it cannot be known.
    pub change: Value,
    /// The time in which a counter or histogram made that change: the time between the snapshots,
    /// or since a reset or the start of a new segment. `None` for other fields.
    pub period: Option<Duration>,
    /// Why the later total does not simply carry on from the earlier one.
    pub interruption: Option<Interruption>,
}

impl FieldDifference {
    /// A counter's increase, or a histogram's observations, per second.
    pub fn rate(&self) -> Option<f64> {
        let period = self.period.filter(|period| !period.is_zero())?;
        let observed = self.change.count_and_sum().map(|(count, _)| count as f64);
        let counted = observed.or(self.change.as_f64())?;
        Some(counted / period.as_secs_f64())
    }
}

/// Something between two snapshots that hides part of what was counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Interruption {
    /// The series was reset.
    Reset,
    /// The series was removed or evicted, and then used again.
    Recreated,
    /// The field is new, or its type, unit or buckets, or its kind's labels, have changed.
    Redefined,
    /// The series is in a new segment, where it started from zero or from other totals.
    NewSegment,
    /// The series is in a new segment, restored from a snapshot of the old. What was counted after
    /// that snapshot is lost.
    Restored,
}

impl Snapshot {
    /// The changes since `earlier`, in time linear in the size of the two.
    ///
    /// ```no_run
    /// # let reader = shmstat_reader::Reader::open("shop")?;
    /// let before = reader.snapshot()?;
    /// // Some time later:
    /// let after = reader.snapshot()?;
    /// for series in after.since(&before).kind("http").iter().flat_map(|kind| &kind.series) {
    ///     println!("{:?} grew by {:?}", series.after.labels, series.fields[0].change);
    /// }
    /// # Ok::<(), shmstat_reader::Error>(())
    /// ```
    pub fn since<'a>(&'a self, earlier: &'a Snapshot) -> Difference<'a> {
        let interval = Interval {
            later: self,
            elapsed: self.age(earlier.taken_at),
            other_segment: self.segment.id != earlier.segment.id,
        };
        let (kinds, removed) = pair(&earlier.kinds, &self.kinds, |kind| &kind.definition.name);
        let kinds = kinds.into_iter();
        Difference {
            elapsed: interval.elapsed,
            other_segment: interval.other_segment,
            kinds: kinds.map(|(old, new)| interval.kind(old, new)).collect(),
            removed,
        }
    }
}

type Pairs<'a, T> = Vec<(Option<&'a T>, &'a T)>;

/// Each of `after` with its match in `before`, and the rest of `before`.
fn pair<'a, T, K: Eq + std::hash::Hash>(
    before: &'a [T],
    after: &'a [T],
    key: impl Fn(&'a T) -> K,
) -> (Pairs<'a, T>, Vec<&'a T>) {
    let mut unmatched: HashMap<K, &T> = before.iter().map(|item| (key(item), item)).collect();
    let pairs = after.iter().map(|item| (unmatched.remove(&key(item)), item));
    let pairs = pairs.collect();
    if unmatched.is_empty() {
        return (pairs, Vec::new());
    }
    let rest = before.iter();
    let rest = rest.filter(|item| unmatched.contains_key(&key(item)));
    (pairs, rest.collect())
}

/// For each field of `after`, where `before` has the field whose totals it carries on.
fn predecessors(before: &Definition, after: &Definition) -> Vec<Option<usize>> {
    let same_labels = (&before.labels, before.free_labels) == (&after.labels, after.free_labels);
    let names = before.fields.iter().map(|field| &field.name);
    let positions: HashMap<_, usize> = names.zip(0..).collect();
    let predecessor = |new: &Field| {
        let &position = positions.get(&new.name)?;
        (same_labels && before.fields[position].is_same_as(new)).then_some(position)
    };
    after.fields.iter().map(predecessor).collect()
}

/// The resets between two snapshots.
#[derive(Clone, Copy, Default)]
struct Resets {
    /// When the counts were reset, if they were.
    counts: Option<SystemTime>,
    extremes: bool,
}

impl Resets {
    /// After the clock has stepped back, a series' own times do not show a reset of its kind.
    fn of(before: Option<&SeriesSnapshot>, after: &SeriesSnapshot, of_kind: Self) -> Self {
        let own = after.reset_at.filter(|_| after.reset_at != before.and_then(|b| b.reset_at));
        Self {
            counts: own.or(of_kind.counts),
            extremes: of_kind.extremes
                || after.extremes_reset_at != before.and_then(|b| b.extremes_reset_at),
        }
    }
}

struct Interval<'a> {
    later: &'a Snapshot,
    elapsed: Duration,
    other_segment: bool,
}

impl Interval<'_> {
    fn kind<'a>(
        &self,
        before: Option<&'a KindSnapshot>,
        after: &'a KindSnapshot,
    ) -> KindDifference<'a> {
        let definition = &after.definition;
        let predecessors = predecessors(&before.unwrap_or(after).definition, definition);
        let earlier = before.map_or(&[][..], |kind| &kind.series);
        let (pairs, removed) =
            pair(earlier, &after.series, |series| (series.overflow, &series.labels));
        let of_kind = before.map(|before| Resets {
            counts: after.reset_at.filter(|_| after.reset_at != before.reset_at),
            extremes: after.extremes_reset_at != before.extremes_reset_at,
        });
        let series = pairs.into_iter().map(|(before, after)| {
            let resets = Resets::of(before, after, before.and(of_kind).unwrap_or_default());
            let fields = definition.fields.iter().zip(&after.total);
            let fields = fields.zip(&predecessors).map(|((field, new), position)| {
                let old = before.zip(*position).and_then(|(old, at)| old.total.get(at));
                let interruption =
                    self.interruption(field, position.is_some(), before, after, resets);
                self.field(field, old, new, self.start(after, resets, interruption), interruption)
            });
            SeriesDifference { before, after, fields: fields.collect() }
        });
        KindDifference { before, after, series: series.collect(), removed }
    }

    /// Times are compared for equality alone, so that a clock that steps back hides nothing.
    fn interruption(
        &self,
        field: &Field,
        same_field: bool,
        before: Option<&SeriesSnapshot>,
        after: &SeriesSnapshot,
        resets: Resets,
    ) -> Option<Interruption> {
        // A restore keeps the time of a series' creation, so it identifies one across segments.
        let same_series = before.is_some_and(|before| before.created_at == after.created_at);
        let reset = resets.counts.is_some() || after.reset_at != before.and_then(|b| b.reset_at);
        let reset = match field.field_type.traits().nature {
            Nature::Cumulative => reset,
            Nature::Extreme => reset || resets.extremes,
            Nature::Level => false,
        };
        if self.other_segment && !same_series {
            Some(Interruption::NewSegment)
        } else if before.is_some() && !same_series {
            Some(Interruption::Recreated)
        } else if !same_field {
            Some(Interruption::Redefined)
        } else if reset {
            Some(Interruption::Reset)
        } else {
            self.other_segment.then_some(Interruption::Restored)
        }
    }

    fn field(
        &self,
        field: &Field,
        old: Option<&Value>,
        new: &Value,
        start: Option<SystemTime>,
        mut interruption: Option<Interruption>,
    ) -> FieldDifference {
        let (change, period) = match field.field_type.traits().nature {
            Nature::Cumulative => {
                let change = match (old, interruption) {
                    (Some(old), None) => increase(old, new).unwrap_or_else(|| {
                        // Only a redeploy that dropped the field and brought it back does this.
                        interruption = Some(Interruption::Redefined);
                        new.clone()
                    }),
                    (Some(old), Some(Interruption::Restored)) => {
                        increase(old, new).unwrap_or_default()
                    }
                    _ => new.clone(),
                };
                let period = start.map_or(self.elapsed, |start| self.later.age(start));
                (change, Some(period))
            }
            Nature::Level => (old.map_or(Value::Absent, |old| step(old, new)), None),
            Nature::Extreme => (Value::Absent, None),
        };
        FieldDifference { change, period, interruption }
    }

    /// When counting began again. A re-created series is rated over the whole interval instead: its
    /// first update creates it, so the time since then may be next to nothing.
    fn start(
        &self,
        series: &SeriesSnapshot,
        resets: Resets,
        cause: Option<Interruption>,
    ) -> Option<SystemTime> {
        match cause? {
            Interruption::Reset => resets.counts,
            Interruption::NewSegment => {
                let began = series.created_at.min(self.later.segment.created_at);
                Some(series.reset_at.unwrap_or(began))
            }
            _ => None,
        }
    }
}

/// How much a counter or histogram has grown; `None` if it has fallen.
fn increase(old: &Value, new: &Value) -> Option<Value> {
    match (old, new) {
        (Value::Unsigned(old), Value::Unsigned(new)) => new.checked_sub(*old).map(Value::Unsigned),
        (Value::Float(old), Value::Float(new)) => (new >= old).then(|| float_step(*old, *new)),
        (Value::Histogram(old), Value::Histogram(new)) => {
            let counts = old.counts.iter().zip(&new.counts);
            let counts = counts.map(|(old, new)| new.checked_sub(*old));
            let counts = counts.collect::<Option<_>>()?;
            Some(Value::Histogram(Buckets::new(counts, new.sum - old.sum)))
        }
        (Value::Exponential(old), Value::Exponential(new)) => {
            new.since(old).map(|since| Value::Exponential(since.into()))
        }
        _ => None,
    }
}

/// How far a gauge has moved.
fn step(old: &Value, new: &Value) -> Value {
    match (old, new) {
        (Value::Signed(old), Value::Signed(new)) => {
            new.checked_sub(*old).map_or(Value::Absent, Value::Signed)
        }
        (Value::Float(old), Value::Float(new)) => float_step(*old, *new),
        _ => Value::Absent,
    }
}

fn float_step(old: f64, new: f64) -> Value {
    // Infinity less itself would be NaN.
    Value::Float(if new == old { 0.0 } else { new - old })
}
