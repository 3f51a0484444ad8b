//! Prometheus text and OpenMetrics, for a server's own `/metrics`.
//!
//! ```no_run
//! use shmstat_reader::Reader;
//! use shmstat_reader::prometheus::{Format, Page};
//!
//! # let accept_header = "";
//! let format = Format::negotiate(accept_header);
//! let snapshot = Reader::open("shop")?.snapshot()?;
//! let body = Page::of(&snapshot).encode(format);
//! println!("Content-Type: {}\n\n{body}", format.content_type());
//! # Ok::<(), shmstat_reader::Error>(())
//! ```
//!
//! `kinds` and `own` turn a snapshot into the families of `family`, which `encode` writes.

mod encode;
mod family;
mod format;
mod kinds;
mod own;

use std::collections::HashMap;

use family::{Family, Labels};
pub use format::Format;

use crate::{Snapshot, Value};

/// The metrics of one or more snapshots, ready to encode. Whatever they hold, the page is valid.
///
/// To export only some kinds, choose them with [`SnapshotOptions::kinds`](crate::SnapshotOptions::kinds).
#[derive(Debug, Default)]
#[must_use]
pub struct Page {
    families: Vec<Family>,
    /// What every series that is added now starts with.
    segment: Labels,
}

impl Page {
    /// An empty page.
    pub fn new() -> Self {
        Self::default()
    }

    /// The page that `shmstat metrics` prints: the snapshot's kinds, and shmstat's own metrics.
    pub fn of(snapshot: &Snapshot) -> Self {
        Self::new().kinds(snapshot).own_metrics(snapshot)
    }

    /// Adds a metric family for each field of each kind.
    pub fn kinds(mut self, snapshot: &Snapshot) -> Self {
        let mut kinds: Vec<_> = snapshot.kinds.iter().collect();
        // Of two that share a name the older keeps it, so that no series changes its meaning.
        kinds.sort_by_key(|kind| kind.created_at);
        for kind in kinds {
            self.families.extend(kinds::families(kind, &self.segment));
        }
        self
    }

    /// Adds the metrics whose names start with `shmstat_`: processes, exits, space and shortages.
    pub fn own_metrics(mut self, snapshot: &Snapshot) -> Self {
        self.families.extend(own::families(snapshot, &self.segment));
        self
    }

    /// Gives all that is added from now on the label `shmstat_segment`, so that one page can hold
    /// several segments.
    pub fn segment(mut self, name: &str) -> Self {
        self.segment = Labels::default().with([(family::SEGMENT_LABEL, name)]);
        self
    }

    /// The whole page.
    pub fn encode(self, format: Format) -> String {
        let mut text = String::new();
        self.append_to(&mut text, format);
        if format == Format::OpenMetrics {
            encode::end(&mut text);
        }
        text
    }

    /// Adds the page to `text` without the `# EOF` that ends OpenMetrics, so that other collectors'
    /// text can follow.
    pub fn append_to(self, text: &mut String, format: Format) {
        for family in without_collisions(self.families) {
            encode::family(text, family, format);
        }
    }
}

/// Joins the families that several segments have in common, and leaves out each that needs a name
/// which is taken. Registration refuses those, but two at the same moment can both get in.
fn without_collisions(mut candidates: Vec<Family>) -> Vec<Family> {
    candidates.sort_by_key(|family| family.origin.is_some());
    let mut collisions = own::collisions();
    let mut taken: HashMap<String, usize> =
        collisions.names().map(|name| (name, usize::MAX)).collect();
    let mut families: Vec<Family> = Vec::with_capacity(candidates.len() + 1);
    for family in candidates {
        let holder = family.names().find_map(|name| taken.get(&name).copied());
        match holder.map(|at| families.get_mut(at)) {
            None => {
                taken.extend(family.names().map(|name| (name, families.len())));
                families.push(family);
            }
            Some(Some(holder)) if holder.can_take(&family) => holder.take(family),
            Some(_) => {
                collisions.samples.extend(family.origin.map(|at| (at, Value::Signed(1)).into()))
            }
        }
    }
    families.extend(Some(collisions).filter(|collisions| !collisions.samples.is_empty()));
    families.sort_by(|a, b| a.name.cmp(&b.name));
    families
}
