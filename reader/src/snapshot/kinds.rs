//! Kinds and their series.

use std::time::SystemTime;

use shmstat_layout::model::definition::{has_pairs, sorted_pairs};

use super::slots::Process;
#[cfg(feature = "files")]
use crate::files::text;
use crate::{Definition, Value};

/// One kind and its series.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KindSnapshot {
    /// The newest definition in use. Values are in the order of its fields.
    pub definition: Definition,
    /// How many other definitions the segment still holds, as during a redeploy.
    pub other_definitions: u32,
    /// How many series it may have now.
    pub series_limit: u32,
    /// How many series it has discarded to make room.
    pub evicted: u64,
    /// When it was first registered.
    pub created_at: SystemTime,
    /// When it was last reset as a whole.
    pub reset_at: Option<SystemTime>,
    /// When its minimums and maximums were last reset alone, as a whole.
    pub extremes_reset_at: Option<SystemTime>,
    /// Its series, in no particular order. The overflow series is there only once it has been used.
    pub series: Vec<SeriesSnapshot>,
}

impl KindSnapshot {
    /// The series with these label values. This searches; iterate to visit many.
    ///
    /// Free labels are given as name, value, name, value, and the pairs may come in any order.
    pub fn get(&self, labels: &[impl AsRef<str>]) -> Option<&SeriesSnapshot> {
        let wanted = || labels.iter().map(AsRef::as_ref);
        let ordinary = || self.series.iter().filter(|series| !series.overflow);
        ordinary().find(|series| series.labels.iter().map(String::as_str).eq(wanted())).or_else(
            || {
                let wanted = sorted_pairs(labels).filter(|_| self.definition.free_labels)?;
                let alike = ordinary().filter(|series| has_pairs(&series.labels, &wanted));
                alike.min_by_key(|series| &series.labels)
            },
        )
    }

    /// The series that takes the updates for which there was no room, if there were any.
    pub fn overflow(&self) -> Option<&SeriesSnapshot> {
        self.series.iter().find(|series| series.overflow)
    }

    /// The name and value of each label of `series`.
    pub fn labels_of<'a>(
        &'a self,
        series: &'a SeriesSnapshot,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        shmstat_layout::model::definition::label_pairs(&self.definition, &series.labels)
    }
}

/// One set of label values, and the value of each field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SeriesSnapshot {
    /// The label values; none in a fixed kind and in the overflow series.
    pub labels: Vec<String>,
    /// Whether this is the kind's overflow series.
    pub overflow: bool,
    /// The text that was stored with the series, such as a query's.
    pub text: Option<String>,
    /// When it was created. A series that is removed and used again is created again.
    pub created_at: SystemTime,
    /// When it was last reset, alone or with its kind.
    pub reset_at: Option<SystemTime>,
    /// When its minimums and maximums were last reset alone.
    pub extremes_reset_at: Option<SystemTime>,
    /// Whether a writer changed it so fast that part of an update may be missing: now or, for
    /// a share, when its view was restarted.
    pub unsettled: bool,
    /// Each field over all processes, live and exited.
    pub total: Vec<Value>,
    /// Each field over the live processes.
    pub live: Vec<Value>,
    /// Each field over the processes that have gone.
    pub exited: Vec<Value>,
    /// Each live process's part: on request, and always if a gauge is combined as `Each`.
    pub shares: Vec<Share>,
    /// For each counter, and each bucket of a histogram, the last update since a reset that was given an
    /// exemplar. An exponential histogram has one for each power of two. In order of field and value.
    pub exemplars: Vec<Exemplar>,
}

impl SeriesSnapshot {
    /// A series of which only the totals are known.
    #[doc(hidden)]
    pub fn of_totals(labels: Vec<String>, total: Vec<Value>, created_at: SystemTime) -> Self {
        let unknown = vec![Value::Absent; total.len()];
        Self {
            labels,
            overflow: false,
            text: None,
            created_at,
            reset_at: None,
            extremes_reset_at: None,
            unsettled: false,
            total,
            live: unknown.clone(),
            exited: unknown,
            shares: Vec::new(),
            exemplars: Vec::new(),
        }
    }
}

/// One update with labels of its own, such as the id of its trace.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "files", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Exemplar {
    /// The position of its field in the definition.
    pub field: usize,
    /// What was added or observed.
    pub value: f64,
    /// When.
    #[cfg_attr(feature = "files", serde(with = "text::time"))]
    pub at: SystemTime,
    /// The name and value of each label.
    pub labels: Vec<(String, String)>,
}

/// One live process's part of a series.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Share {
    /// The process.
    pub process: Process,
    /// Its role; empty if it has none.
    pub role: String,
    /// When its view was restarted. The values then count from that time.
    pub restarted_at: Option<SystemTime>,
    /// Each field.
    pub values: Vec<Value>,
}
