//! The kind in which writers note that two crates have registered one name.
//!
//! It is an ordinary kind, so files and Prometheus pages carry it, also those of earlier releases.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Combine, Definition, Field, Snapshot};

const KIND: &str = "shmstat_kind_clash";

/// It has a series for each crate of each clash.
pub fn definition() -> Definition {
    let help =
        "A crate whose kind has the name of another crate's, so that their counts are mixed.";
    // The process that registers may be one that daemonises, and the mixed counts stay too.
    let field = Field::gauge("value", Combine::Max).outlives().exported_name(KIND).help(help);
    Definition::new(KIND).label("kind").label("crate").field(field).transient()
}

impl Snapshot {
    /// Each kind that one process has registered from several crates, with the names of those crates.
    /// Their counts are mixed, or one hides the other. `#[kind(namespace = "...")]` keeps them apart.
    ///
    /// This comes from the kind `shmstat_kind_clash`. So the snapshot must include that, and a clash
    /// is listed until that is removed.
    pub fn clashes(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut clashes = BTreeMap::<_, BTreeSet<_>>::new();
        for series in self.kind(KIND).iter().flat_map(|kind| &kind.series) {
            if let [kind, origin] = &series.labels[..] {
                clashes.entry(kind.as_str()).or_default().insert(origin.as_str());
            }
        }
        clashes
    }
}
