//! Each process's share of the one series that is open.

use std::collections::HashMap;
use std::time::Instant;

use shmstat_reader::{Definition, Error, Reader, SeriesSnapshot, Share, SnapshotOptions, Value};

/// A series, by what identifies it from one reading to the next.
#[derive(Clone, Hash, PartialEq)]
pub struct SeriesName {
    pub kind: String,
    pub overflow: bool,
    pub labels: Vec<String>,
}

impl SeriesName {
    pub fn is_of(&self, series: &SeriesSnapshot) -> bool {
        (self.overflow, &self.labels) == (series.overflow, &series.labels)
    }
}

pub struct Shares {
    pub name: SeriesName,
    pub definition: Definition,
    pub series: SeriesSnapshot,
    /// For each share, each field's count per second.
    pub rates: Vec<Vec<Option<f64>>>,
    taken_at: Instant,
}

impl Shares {
    pub fn read(
        reader: &Reader,
        name: &SeriesName,
        earlier: Option<&Self>,
    ) -> Result<Option<Self>, Error> {
        let found = if name.overflow {
            // It has no labels to find it by.
            let wanted = |kind: &str| kind == name.kind;
            let options = SnapshotOptions::new().kinds(&wanted).shares(true);
            let kind = reader.snapshot_with(&options)?.kinds.pop();
            kind.and_then(|kind| Some((kind.overflow()?.clone(), kind.definition)))
        } else {
            let labels = Vec::from_iter(name.labels.iter().map(String::as_str));
            let found = reader.series_with_shares(&name.kind, &labels)?;
            found.map(|found| (found.series, found.definition))
        };
        Ok(found.map(|(series, definition)| {
            Self::new(name.clone(), definition, series, Instant::now(), earlier)
        }))
    }

    pub fn new(
        name: SeriesName,
        definition: Definition,
        series: SeriesSnapshot,
        taken_at: Instant,
        earlier: Option<&Self>,
    ) -> Self {
        let epoch = |series: &SeriesSnapshot| (series.created_at, series.reset_at);
        let earlier = earlier.filter(|earlier| {
            (&earlier.name, &earlier.definition, epoch(&earlier.series))
                == (&name, &definition, epoch(&series))
        });
        let elapsed = earlier.map(|earlier| taken_at - earlier.taken_at);
        let seconds = elapsed.map(|elapsed| elapsed.as_secs_f64()).filter(|&s| s > 0.0);
        let before = earlier.iter().flat_map(|earlier| &earlier.series.shares);
        let before: HashMap<_, _> = before.map(|share| (share.process.attach_id, share)).collect();
        let rates = |share: &Share| {
            let old = before.get(&share.process.attach_id);
            let rate = |(index, value)| {
                let old = match old {
                    Some(old) if old.restarted_at != share.restarted_at => return None,
                    Some(old) => count(&old.values[index])?,
                    None => 0.0,
                };
                Some((count(value)? - old) / seconds?)
            };
            share.values.iter().enumerate().map(rate).collect()
        };
        let rates = series.shares.iter().map(rates).collect();
        Self { name, definition, series, rates, taken_at }
    }
}

/// A number, or how many values a histogram has observed.
pub fn count(value: &Value) -> Option<f64> {
    value.count_and_sum().map(|(count, _)| count as f64).or(value.as_f64())
}
