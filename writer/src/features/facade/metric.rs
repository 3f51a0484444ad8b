//! One metric name of one type, and the kind that holds it.

use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use once_cell::race::OnceBox;
use shmstat_layout::counts::kind::Kind;
use shmstat_layout::counts::totals::{self, KindTotals, Query, Scratch};
use shmstat_layout::model::compat::cut;
use shmstat_layout::model::verbatim;
use shmstat_layout::sys::{self, ProcessId};
use shmstat_reader::{Combine, Definition, Field, FieldType};

use super::{exporter, names};
use crate::counts::dynamic::DynamicHandle;
use crate::error::Error;
use crate::segment::handle::Segment;
use crate::values::trie::Trie;

/// Beside the most buckets, this much still fits in a definition.
const MAX_HELP_BYTES: usize = 4096;
/// How long a metric goes without trying to register again after a failure, in nanoseconds.
const PAUSE: u64 = 100_000_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum MetricType {
    Counter,
    Gauge,
    Histogram,
}

impl MetricType {
    pub const ALL: [Self; 3] = [Self::Counter, Self::Gauge, Self::Histogram];

    fn word(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Gauge => "gauge",
            Self::Histogram => "histogram",
        }
    }
}

/// Whose names and series a page shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    Own,
    /// Those of `metrics-exporter-prometheus`, with or without its recommended naming.
    Exporter {
        recommended: bool,
    },
}

/// What the recorder's set-up says about one metric.
pub struct Settings {
    pub field: Field,
    pub series_limit: u32,
    pub unit_suffix: bool,
    pub naming: Naming,
}

struct Description {
    unit: String,
    help: String,
}

/// Name, value, name, value.
pub type Labels = Arc<[String]>;

/// `absolute` raises a process's count, which is spread over its threads' entries. So once a counter
/// is used in that way, each process also keeps the count of each such series in one word.
pub struct Levels {
    pub uses: AtomicU8,
    /// By process, so that a child starts without its parent's.
    pub levels: Trie<(ProcessId, Labels), AtomicU64>,
}

pub const INCREMENTED: u8 = 1;
pub const RAISED: u8 = 2;

/// It holds nothing of any one process, so it works after `fork`.
pub struct Metric {
    pub segment: Segment,
    pub levels: Levels,
    metric_type: MetricType,
    name: String,
    settings: Settings,
    description: OnceBox<Description>,
    /// As registered before the description came, and after. The two share their totals.
    kinds: [OnceBox<DynamicHandle>; 2],
    next_try: AtomicU64,
}

impl Metric {
    pub fn new(
        segment: Segment,
        metric_type: MetricType,
        name: String,
        settings: Settings,
    ) -> Self {
        Self {
            segment,
            levels: Levels { uses: AtomicU8::new(0), levels: Trie::new() },
            metric_type,
            name,
            settings,
            description: OnceBox::new(),
            kinds: Default::default(),
            next_try: AtomicU64::new(0),
        }
    }

    pub fn is_verbatim(&self) -> bool {
        self.settings.naming != Naming::Own
    }

    /// Whether it is a gauge that shows before it is set. Only in a sum does a zero change nothing.
    pub fn starts_at_zero(&self) -> bool {
        let field_type = &self.settings.field.field_type;
        self.is_verbatim() && matches!(field_type, FieldType::Gauge { combine: Combine::Sum, .. })
    }

    #[inline]
    pub fn is_described(&self) -> bool {
        self.description.get().is_some()
    }

    /// The first description stands. It reaches the segment now if the metric is there, else with it.
    pub fn describe(&self, unit: &str, help: &str) {
        self.description.get_or_init(|| {
            let unit = if unit == "count" { "" } else { unit };
            let help = cut(help, MAX_HELP_BYTES);
            Box::new(Description { unit: unit.into(), help: help.into() })
        });
        let is_ours = |shown: Definition| !self.is_verbatim() || self.could_be(&shown);
        let is_shown =
            || self.kind_names().iter().any(|name| self.shown(name).is_some_and(is_ours));
        if self.kinds[1].get().is_none() && is_shown() {
            self.kind();
        }
    }

    /// The kind, registered if need be.
    pub fn kind(&self) -> Option<&DynamicHandle> {
        let description = self.description.get();
        let register = || {
            if sys::monotonic_clock() < self.next_try.load(Relaxed) {
                return Err(());
            }
            let pause = || self.next_try.store(sys::monotonic_clock() + PAUSE, Relaxed);
            self.register(description).map(Box::new).ok_or_else(pause)
        };
        let registered = self.kinds[usize::from(description.is_some())].get_or_try_init(register);
        registered.ok().or(self.kinds[0].get())
    }

    /// Its own name, and the one that it takes if something else has that.
    fn kind_names(&self) -> [String; 2] {
        let (name, word) = (&self.name, self.metric_type.word());
        if self.is_verbatim() {
            // No metric's own name has a dash.
            return [name.clone(), format!("{name}-{word}")];
        }
        let stem = self.without_total(name);
        [stem.into(), format!("{stem}_{word}")]
    }

    /// A page adds `_total` to the exported name of a counter.
    fn without_total<'a>(&self, name: &'a str) -> &'a str {
        let stem = name.strip_suffix("_total").filter(|stem| !stem.is_empty());
        stem.filter(|_| self.metric_type == MetricType::Counter).unwrap_or(name)
    }

    fn register(&self, description: Option<&Description>) -> Option<DynamicHandle> {
        for name in self.kind_names() {
            let shown = match self.shown(&name) {
                Some(shown) if !self.could_be(&shown) => continue,
                shown => shown.and_then(|mut shown| shown.fields.pop()),
            };
            // The newest definition is shown, so a process with no description must not hide one.
            let theirs = shown.map(|field| Description { unit: field.unit, help: field.help });
            for definition in self.definitions(name, description.or(theirs.as_ref())) {
                match self.segment.register_definition(definition) {
                    Err(Error::Collision { .. }) => {}
                    registered => return registered.ok(),
                }
            }
        }
        None
    }

    /// The definitions to try for the kind `name`, until one has exported names that are free.
    fn definitions(&self, name: String, description: Option<&Description>) -> Vec<Definition> {
        let Settings { field, series_limit, unit_suffix, naming } = &self.settings;
        let (unit, help) = description.map_or(("", ""), |given| (&given.unit, &given.help));
        let with_unit = |name| names::with_unit(name, if *unit_suffix { unit } else { "" });
        let kind = Definition::new(&name).free_labels().series_limit(*series_limit);
        let exported_as = |family: &str| {
            kind.clone().field(field.clone().unit(unit).help(help).exported_name(family))
        };
        let Naming::Exporter { recommended } = *naming else {
            return vec![exported_as(&with_unit(&name))];
        };
        let mut shown = with_unit(&self.name);
        if recommended && self.metric_type == MetricType::Counter {
            shown = exporter::with_total(shown);
        }
        // Registering takes `a` and `a_total` for one name, but a page can keep them apart.
        let spare = format!("{}:{}", self.name, self.metric_type.word());
        let marked = |family| exported_as(family).help(verbatim::help(&shown));
        vec![marked(self.without_total(&shown)), marked(&spare)]
    }

    /// Whether registering over `other` would be a redeploy of this metric, and hide nothing else.
    fn could_be(&self, other: &Definition) -> bool {
        let identity =
            |field: &Field| (field.name.clone(), discriminant(&field.field_type), field.number);
        other.free_labels && other.fields.iter().map(identity).eq([identity(&self.settings.field)])
    }

    /// The definition that readers show for the kind called `name`.
    fn shown(&self, name: &str) -> Option<Definition> {
        // An odd number of free labels names no series, so none is read.
        Some(self.read(name, Query { labels: Some(&[&[""]]), ..Query::default() })?.definition)
    }

    /// What this process has added so far to the counter with `labels`.
    pub fn own_count(&self, labels: &[&str]) -> Option<u64> {
        let query = Query {
            labels: Some(&[labels]),
            shares: true,
            ignores_restarts: true,
            ..Query::default()
        };
        let series = self.read(&self.kind()?.definition().name, query)?.series.pop()?;
        let ours = self.segment.attach_id().ok()?;
        series.shares.iter().find(|share| share.process.get() == ours)?.values.first()?.as_u64()
    }

    /// Takes every process for alive, which spares a system call for each.
    fn read(&self, name: &str, query: Query) -> Option<KindTotals> {
        let read = self.segment.0.with_thread(|thread| {
            let view = *thread.writer();
            let kind = Kind::find(view, name).ok()??;
            totals::read(view, kind, query, &mut Scratch::default(), &mut |_| true).ok()?
        });
        read.ok()?
    }
}
