//! Prometheus text, OpenMetrics and Prometheus's protobuf format, for a server's own `/metrics`.
//!
//! ```no_run
//! use shmstat_reader::Reader;
//! use shmstat_reader::prometheus::Page;
//!
//! # let accept_header = "";
//! let (content_type, body) = Page::read(&Reader::open("shop")?)?.respond(accept_header);
//! println!("Content-Type: {content_type}\nContent-Length: {}", body.len());
//! # Ok::<(), shmstat_reader::Error>(())
//! ```
//!
//! `kinds` and `own` turn a snapshot into the families of `family`, with their `labels` and `exemplars`,
//! which `text` or `protobuf` writes. `classic` gives every histogram buckets with bounds, `spelling`
//! writes a bound, and `python` first makes ordinary kinds of the Python package's.

mod classic;
mod exemplars;
mod family;
mod format;
mod kinds;
mod labels;
mod own;
#[cfg(feature = "protobuf")]
#[doc(hidden)]
pub mod protobuf;
#[doc(hidden)]
pub mod python;
#[doc(hidden)]
pub mod spelling;
mod text;

use std::collections::HashMap;

#[doc(hidden)]
pub use classic::{bounds as classic_bounds, counts as classic_counts};
use family::Family;
pub use format::Format;
#[cfg(feature = "protobuf")]
#[doc(hidden)]
pub use format::Spelling;
#[doc(hidden)]
pub use format::Wire;
use labels::Labels;

use crate::{Error, Reader, Snapshot, Usage, Value};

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

    /// The page that `shmstat metrics` prints: every kind, shmstat's own metrics, and usage.
    pub fn read(reader: &Reader) -> Result<Self, Error> {
        let snapshot = reader.snapshot_with(&crate::data::left_out())?;
        Ok(Self::of(&snapshot).usage(&snapshot, &reader.usage()?))
    }

    /// All that a snapshot alone can tell: its kinds, and shmstat's own metrics.
    pub fn of(snapshot: &Snapshot) -> Self {
        Self::new().kinds(snapshot).own_metrics(snapshot)
    }

    /// Adds a metric family for each field of each kind.
    pub fn kinds(mut self, snapshot: &Snapshot) -> Self {
        let mut kinds: Vec<_> = python::resolve(snapshot).collect();
        kinds.retain(|kind| kind.definition.name != crate::data::KIND);
        // Of two that share a name the older keeps it, so that no series changes its meaning.
        kinds.sort_by_key(|kind| kind.created_at);
        for kind in kinds {
            self.families.extend(kinds::families(&kind, &self.segment));
        }
        self
    }

    /// Adds the metrics whose names start with `shmstat_`: processes, exits, space and shortages.
    pub fn own_metrics(mut self, snapshot: &Snapshot) -> Self {
        self.families.extend(own::families(snapshot, &self.segment));
        self
    }

    /// Adds CPU time and memory by role, from [`Reader::usage`]. A role is left out if some of its
    /// processes are where this one cannot see them.
    pub fn usage(mut self, snapshot: &Snapshot, usage: &HashMap<u64, Usage>) -> Self {
        self.families.extend(own::usage(snapshot, usage, &self.segment));
        self
    }

    /// Adds one of shmstat's own that only `shmstat serve` can know.
    #[doc(hidden)]
    pub fn exporter_metric<'a>(
        mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Vec<(&'a str, &'a str)>, f64)>,
    ) -> Self {
        let mut family = Family::own(name, help, &self.segment);
        let sample = |(labels, value)| (self.segment.with(labels), Value::Float(value)).into();
        family.samples.extend(series.into_iter().map(sample));
        self.families.push(family);
        self
    }

    /// Gives all that is added from now on the label `shmstat_segment`, so that one page can hold
    /// several segments.
    pub fn segment(mut self, name: &str) -> Self {
        self.segment = Labels::default().with([(family::SEGMENT_LABEL, name)]);
        self
    }

    /// The `Content-Type` and the body that answer a request with this `Accept` header.
    ///
    /// With the feature `protobuf`, that can be Prometheus's protobuf format, which alone has native
    /// histograms. Otherwise it is what [`Format::negotiate`] chooses.
    #[must_use]
    pub fn respond(self, accept: &str) -> (&'static str, Vec<u8>) {
        let wire = Wire::negotiate(accept);
        (wire.content_type(), self.into_bytes(wire))
    }

    /// The whole page, in any form.
    #[doc(hidden)]
    pub fn into_bytes(self, wire: Wire) -> Vec<u8> {
        match wire {
            Wire::Text(format) => self.encode(format).into_bytes(),
            #[cfg(feature = "protobuf")]
            Wire::Protobuf(le) => {
                let mut page = Vec::new();
                self.finish().for_each(|family| protobuf::family(&mut page, &family, le));
                page
            }
        }
    }

    /// The whole page, as text.
    pub fn encode(self, format: Format) -> String {
        let mut text = String::new();
        self.append_to(&mut text, format);
        if format == Format::OpenMetrics {
            text.push_str(text::END);
        }
        text
    }

    /// Adds the page to `text` without the `# EOF` that ends OpenMetrics, so that other collectors'
    /// text can follow.
    pub fn append_to(self, text: &mut String, format: Format) {
        self.finish().for_each(|family| text::family(text, &family, format));
    }

    fn finish(self) -> impl Iterator<Item = Family> {
        without_collisions(self.families).into_iter().map(|mut family| {
            family.settle();
            classic::choose_bounds(&mut family.samples);
            family
        })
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
    for family in &mut families {
        family.prefer_ordinary_counter(|name| taken.contains_key(name));
    }
    families.extend(Some(collisions).filter(|collisions| !collisions.samples.is_empty()));
    families.sort_by(|a, b| a.name.cmp(&b.name));
    families
}
