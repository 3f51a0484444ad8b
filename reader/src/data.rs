//! How a kind's own data is kept in a segment: as the texts of an ordinary kind, `shmstat_data`.
//! So whatever saves or restores the segment carries it along, even a release that knows nothing of it.
//!
//! ```text
//! kind    version   part   text
//! "sql"   "…07…"    "1/2"  base64
//! "sql"   "…07…"    "2/2"  base64
//! "sql"   ""        ""                the anchor
//! ```
//!
//! A writer inserts every part of a new version, then the anchor, and then removes the older versions.
//! The newest whole version is the data, so a writer that is killed leaves the old data or the new.
//! A reading that overlaps all this may find no version whole. The anchor tells it that there is one.

use std::collections::BTreeMap;

use shmstat_layout::model::limits::MAX_MEMBERS;

use crate::{Combine, Definition, Field, KindSnapshot, SeriesSnapshot, SnapshotOptions};

/// The name of the kind that holds the data.
pub const KIND: &str = "shmstat_data";
/// The label that says whose data a series holds.
pub const OWNER: &str = "kind";

/// How often one kind's data is read again while it is being replaced.
const READINGS: usize = 16;
/// How often in one snapshot, whatever a damaged segment claims.
const ALL_READINGS: usize = 256;

/// The definition of [`KIND`].
pub fn definition() -> Definition {
    Definition::new(KIND)
        .help("Data that other kinds keep with checkpoints.")
        .label(OWNER)
        .label("version")
        .label("part")
        .series_limit(MAX_MEMBERS)
        // A kind needs a field. A gauge that is never set has no samples, even on the page of a
        // release that does not leave this kind out.
        .field(Field::gauge("unused", Combine::Sum))
}

/// Options for a snapshot of everything else, for a reader that has no use for megabytes of data.
pub fn left_out() -> SnapshotOptions<'static> {
    SnapshotOptions::new().kinds(&|name| name != KIND)
}

/// The label of part `index`, from 0, of `parts`.
pub fn part(index: usize, parts: usize) -> String {
    format!("{}/{parts}", index + 1)
}

/// How many parts the version has, of which one has the label `part`.
pub fn parts(part: &str) -> usize {
    part.split_once('/').and_then(|(_, parts)| parts.parse().ok()).unwrap_or(usize::MAX)
}

/// What a reading has of one kind's data.
#[derive(Default)]
pub struct Stored<'a> {
    anchored: bool,
    versions: BTreeMap<&'a str, BTreeMap<&'a str, &'a SeriesSnapshot>>,
}

impl<'a> Stored<'a> {
    /// By the name of the kind that it belongs to.
    pub fn all(series: &'a [SeriesSnapshot]) -> BTreeMap<&'a str, Self> {
        let mut all = BTreeMap::<_, Self>::new();
        for series in series {
            if let [owner, version, part] = &series.labels[..] {
                let stored = all.entry(owner.as_str()).or_default();
                match version.is_empty() {
                    true => stored.anchored = true,
                    false => _ = stored.versions.entry(version).or_default().insert(part, series),
                }
            }
        }
        all
    }

    /// Whether no writer has left anything behind, or is still at work.
    pub fn is_settled(&self) -> bool {
        self.versions.len() == usize::from(self.anchored)
    }

    /// The texts of the newest whole version, in order: none if nothing was ever stored, and `None`
    /// if parts are missing.
    pub fn texts(&self) -> Option<Vec<&'a str>> {
        self.versions.values().rev().find_map(whole).or_else(|| (!self.anchored).then(Vec::new))
    }
}

fn whole<'a>(parts: &BTreeMap<&str, &'a SeriesSnapshot>) -> Option<Vec<&'a str>> {
    let series = (0..parts.len()).map(|index| parts.get(&*part(index, parts.len())));
    series.map(|series| Some(series?.text.as_deref().unwrap_or_default())).collect()
}

/// The kinds whose data lacks parts in `series`.
pub(crate) fn torn(series: &[SeriesSnapshot]) -> Vec<String> {
    let all = Stored::all(series).into_iter();
    all.filter(|(_, stored)| stored.texts().is_none()).map(|(owner, _)| owner.into()).collect()
}

/// Reads again, by `read`, the data that was replaced while `found` was read.
pub(crate) fn mend<E>(
    found: &mut KindSnapshot,
    mut read: impl FnMut(&str) -> Result<Option<KindSnapshot>, E>,
) -> Result<(), E> {
    let mut allowed = 0..ALL_READINGS;
    for owner in torn(&found.series) {
        for _ in allowed.by_ref().take(READINGS) {
            if let Some(again) = read(&owner)?.filter(|again| torn(&again.series).is_empty()) {
                found.series.retain(|series| series.labels.first() != Some(&owner));
                found.series.extend(again.series);
                break;
            }
        }
    }
    Ok(())
}
