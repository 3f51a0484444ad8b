//! Reading the totals of a recording, and their changes, as snapshots.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use rusqlite::OptionalExtension;
use serde_json::{Value as Json, json};
use shmstat_reader::{KindSnapshot, SeriesSnapshot, Snapshot, combine};

use super::file::{self, millis};
use super::frames::{Changes, Frame, Series, TermId};
use super::read::Recording;
use super::values::Stored;
use crate::window::Period;

/// Chooses kinds by name.
type Wanted<'a> = &'a dyn Fn(&str) -> bool;

/// Each snapshot that these give has kinds, and no slots or departures. Only a series' `total` is known.
impl Recording {
    /// What counters and histograms counted in `period`, and where other fields stood at its end.
    pub fn changes(&self, period: Period, wanted: Wanted) -> Result<Snapshot> {
        self.reading(|| {
            let (mut changes, mut levels) = (Changes::default(), self.totals_at(period.to)?);
            for value in levels.0.values_mut().flatten().filter(|value| value.is_counted()) {
                *value = Stored::Still;
            }
            self.add_changes(&mut changes, period)?;
            changes.append(levels);
            self.snapshot(changes, period.to, wanted, &mut HashMap::new())
        })
    }

    /// The same for each `step` of `period`, oldest first, with only the series that changed in it.
    pub fn changes_by(
        &self,
        period: Period,
        step: Duration,
        wanted: Wanted,
    ) -> Result<Vec<Snapshot>> {
        self.reading(|| {
            let kinds = &mut HashMap::new();
            let of_step = |step: Period| {
                let mut changes = Changes::default();
                self.add_changes(&mut changes, step)?;
                self.snapshot(changes, step.to, wanted, kinds)
            };
            period.steps(step).into_iter().map(of_step).collect()
        })
    }

    /// The totals at both ends of `period`. The later carry on from the earlier, whatever resets and
    /// restarts lie between.
    pub fn ends(&self, period: Period, wanted: Wanted) -> Result<[Snapshot; 2]> {
        self.reading(|| {
            let (before, kinds) = (self.totals_at(period.from)?, &mut HashMap::new());
            let mut after = before.clone();
            self.add_changes(&mut after, period)?;
            Ok([
                self.snapshot(before, period.from, wanted, kinds)?,
                self.snapshot(after, period.to, wanted, kinds)?,
            ])
        })
    }

    fn add_changes(&self, to: &mut Changes, period: Period) -> Result<()> {
        self.frames(period, |_, changes| {
            to.append(changes);
            Ok(())
        })
    }

    /// At the start of a recording, those that it began with.
    fn totals_at(&self, time: SystemTime) -> Result<Changes> {
        let nearest = "SELECT end, data FROM totals ORDER BY end > ?1, abs(end - ?1) LIMIT 1";
        let found = self.database.query_row(nearest, [millis(time)], |row| row.try_into());
        let Some((end, data)): Option<(i64, Vec<u8>)> = found.optional()? else {
            return Ok(Changes::default());
        };
        let mut totals: Changes = postcard::from_bytes(&data).context("its totals are damaged")?;
        self.add_changes(&mut totals, Period { from: file::time(end), to: time })?;
        // Totals that are later than `time` have the changes in between already.
        let mut between = Changes::default();
        self.add_changes(&mut between, Period { from: time, to: file::time(end) })?;
        totals.0.retain(|series, _| !between.0.contains_key(series));
        Ok(totals)
    }

    fn kind(&self, id: TermId) -> Result<KindSnapshot> {
        let mut document = self.header_json.clone();
        document["kinds"] = json!([*self.term::<Json>(id)?]);
        Snapshot::read_json(document.to_string().as_bytes())?
            .kinds
            .pop()
            .context("a kind is missing")
    }

    /// A kind that was redefined has its last definition, and what the others share with that.
    fn snapshot(
        &self,
        changes: Changes,
        taken_at: SystemTime,
        wanted: Wanted,
        definitions: &mut HashMap<TermId, KindSnapshot>,
    ) -> Result<Snapshot> {
        let mut by_name = BTreeMap::<String, Vec<_>>::new();
        for (series, values) in changes.0 {
            let series = self.term::<Series>(series)?;
            if let Entry::Vacant(new) = definitions.entry(series.kind) {
                new.insert(self.kind(series.kind)?);
            }
            let name = &definitions[&series.kind].definition.name;
            if wanted(name) {
                by_name.entry(name.clone()).or_default().push((series, values));
            }
        }
        let mut snapshot = self.header.clone();
        snapshot.taken_at = taken_at;
        for mut all in by_name.into_values() {
            all.sort_by_key(|(series, _)| series.kind);
            let mut kind = definitions[&all[all.len() - 1].0.kind].clone();
            let mut found = BTreeMap::new();
            for (series, values) in all {
                let of = &definitions[&series.kind];
                add_series(&kind, &mut found, of, &series, values)
                    .context("a series does not fit its kind")?;
            }
            kind.series = found.into_values().collect();
            snapshot.kinds.push(kind);
        }
        Ok(snapshot)
    }
}

/// Adds a series `of` one definition to those that have been `found` for `kind`.
fn add_series(
    kind: &KindSnapshot,
    found: &mut BTreeMap<(bool, Vec<String>), SeriesSnapshot>,
    of: &KindSnapshot,
    series: &Series,
    values: Vec<Stored>,
) -> Option<()> {
    let (new, old) = (&kind.definition, &of.definition);
    (series.overflow || old.free_labels || series.labels.len() == old.labels.len()).then_some(())?;
    if (&new.labels, new.free_labels) != (&old.labels, old.free_labels) {
        return Some(());
    }
    let total = new.fields.iter().map(|field| {
        let at = old.fields.iter().position(|old| old.is_same_as(field));
        at.map_or(Some(&Stored::Still), |at| values.get(at))?.clone().into_value(field)
    });
    let mut added =
        SeriesSnapshot::of_totals(series.labels.clone(), total.collect::<Option<_>>()?, UNIX_EPOCH);
    (added.overflow, added.text) = (series.overflow, series.text.clone());
    if let Some(earlier) = found.remove(&(series.overflow, series.labels.clone())) {
        let fields = new.fields.iter().zip(&mut added.total).zip(&earlier.total);
        for ((field, total), earlier) in
            fields.filter(|((field, _), _)| field.field_type.has_rate())
        {
            *total = combine::all(combine::combination(field), [&*total, earlier].into_iter());
        }
    }
    found.insert((series.overflow, series.labels.clone()), added);
    Some(())
}
