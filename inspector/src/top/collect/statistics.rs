//! Every kind's totals, with what changed in the last interval and in those before it.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use shmstat_layout::model::compat::element_offset;
use shmstat_reader::{
    Field, FieldDifference, KindDifference, KindSnapshot, Reader, SeriesSnapshot, Snapshot, Value,
};

use super::Update;
use crate::commands::stats::label_order;
use crate::distribution;

/// Enough for a chart across a wide screen.
const MOST_POINTS: usize = 240;
const FEWEST_POINTS: usize = 16;
/// Over all trends, which are shorter where there are many.
const POINT_BUDGET: usize = 4_000_000;

/// After a reading, the thread rests this many times as long, however many series there are.
const REST: u32 = 3;

pub struct Statistics {
    /// Its series are in the order of their labels.
    pub snapshot: Snapshot,
    /// The last interval; `None` in the first reading.
    pub elapsed: Option<Duration>,
    /// How many intervals the trends cover.
    pub points: usize,
    /// For each kind, one for each field of each series.
    movements: Vec<Vec<Movement>>,
}

/// A field of a kind, by position.
#[derive(Clone, Copy, PartialEq)]
pub struct FieldId {
    pub kind: usize,
    pub field: usize,
}

/// How one field of one series has moved.
#[derive(Clone, Default)]
pub struct Movement {
    /// What a counter or histogram counted in the last interval.
    pub change: Value,
    /// That, per second.
    pub rate: Option<f64>,
    /// The rate or, of a field that has none, the value. Newest first, and without the blanks at
    /// its end, so that an idle series takes no memory.
    pub trend: Vec<f32>,
    /// Likewise, the rate of a histogram's sum.
    pub sum_trend: Vec<f32>,
}

/// Whether `field` accumulates, and so has a rate.
pub fn has_rate(field: &Field) -> bool {
    field.field_type.has_rate()
}

/// What a trend of `field` has where nothing was recorded.
pub fn blank(field: &Field) -> f32 {
    if has_rate(field) { 0.0 } else { f32::NAN }
}

/// Sends the statistics of each reader in turn, as changes from the one before.
pub fn read_each(readers: impl Iterator<Item = Arc<Reader>>, send: impl Fn(Update)) {
    let mut latest: Option<Arc<Statistics>> = None;
    for reader in readers {
        let started = Instant::now();
        let read = reader.snapshot().map(|snapshot| {
            let statistics = Statistics::new(snapshot, latest.as_deref());
            Arc::clone(latest.insert(statistics.into()))
        });
        send(Update::Statistics(read.map_err(Into::into)));
        thread::sleep(started.elapsed() * REST);
    }
}

impl Statistics {
    pub fn new(mut snapshot: Snapshot, earlier: Option<&Self>) -> Self {
        snapshot.kinds.iter_mut().for_each(|kind| kind.series.sort_unstable_by(label_order));
        let cells = |kind: &KindSnapshot| kind.series.len() * kind.definition.fields.len();
        let Some(earlier) = earlier else {
            let still = snapshot.kinds.iter().map(|kind| vec![Movement::default(); cells(kind)]);
            return Self { movements: still.collect(), snapshot, elapsed: None, points: 0 };
        };
        let affordable = POINT_BUDGET / snapshot.kinds.iter().map(cells).sum::<usize>().max(1);
        let points = affordable.clamp(FEWEST_POINTS, MOST_POINTS).min(earlier.points + 1);
        let difference = snapshot.since(&earlier.snapshot);
        let elapsed = Some(difference.elapsed);
        let movements = difference.kinds.into_iter().map(|kind| earlier.advance(kind, points));
        Self { movements: movements.collect(), snapshot, elapsed, points }
    }

    pub fn fields(&self) -> impl Iterator<Item = FieldId> {
        self.snapshot.kinds.iter().enumerate().flat_map(|(kind, snapshot)| {
            (0..snapshot.definition.fields.len()).map(move |field| FieldId { kind, field })
        })
    }

    pub fn find(&self, kind: &str, field: &str) -> Option<FieldId> {
        let kinds = &self.snapshot.kinds;
        let kind = kinds.iter().position(|found| found.definition.name == kind)?;
        Some(FieldId { kind, field: kinds[kind].definition.field_index(field)? })
    }

    pub fn kind(&self, id: FieldId) -> &KindSnapshot {
        &self.snapshot.kinds[id.kind]
    }

    pub fn field(&self, id: FieldId) -> &Field {
        &self.kind(id).definition.fields[id.field]
    }

    /// `KIND.FIELD`.
    pub fn name(&self, id: FieldId) -> String {
        format!("{}.{}", self.kind(id).definition.name, self.field(id).name)
    }

    pub fn total(&self, id: FieldId, series: usize) -> &Value {
        &self.kind(id).series[series].total[id.field]
    }

    pub fn movement(&self, id: FieldId, series: usize) -> &Movement {
        &self.movements[id.kind][series * self.kind(id).definition.fields.len() + id.field]
    }

    /// The movements of `kind`, whose earlier side is in `self`.
    fn advance(&self, kind: KindDifference, points: usize) -> Vec<Movement> {
        let fields = &kind.after.definition.fields;
        let predecessor = |field: &Field| {
            let id = self.find(&kind.after.definition.name, &field.name)?;
            self.field(id).is_same_as(field).then_some(id)
        };
        let predecessors = Vec::from_iter(fields.iter().map(predecessor));
        let still = Movement::default();
        let mut movements = Vec::with_capacity(kind.series.len() * fields.len());
        for series in kind.series {
            let position = |before: &SeriesSnapshot| element_offset(&kind.before?.series, before);
            let position = series.before.and_then(position);
            for (index, difference) in series.fields.into_iter().enumerate() {
                let past = predecessors[index].zip(position);
                let past = past.map_or(&still, |(id, position)| self.movement(id, position));
                let total = &series.after.total[index];
                movements.push(past.followed_by(&fields[index], total, difference, points));
            }
        }
        movements
    }
}

impl Movement {
    fn followed_by(
        &self,
        field: &Field,
        total: &Value,
        difference: FieldDifference,
        points: usize,
    ) -> Self {
        let extend = |newest: Option<f64>, past: &[f32]| {
            let blank = blank(field);
            let newest = newest.map_or(blank, |newest| newest as f32);
            let all = iter::once(newest).chain(past.iter().copied().take(points - 1));
            let recorded = all.clone().enumerate().filter(|(_, p)| *p != blank && !p.is_nan());
            all.take(recorded.last().map_or(0, |(last, _)| last + 1)).collect()
        };
        if !has_rate(field) {
            return Self { trend: extend(total.as_f64(), &self.trend), ..Self::default() };
        }
        let rate = difference.rate();
        let mean = distribution::mean(&difference.change);
        Self {
            trend: extend(rate, &self.trend),
            sum_trend: extend(mean.zip(rate).map(|(mean, rate)| mean * rate), &self.sum_trend),
            change: difference.change,
            rate,
        }
    }
}
