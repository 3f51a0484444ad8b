//! What the Python package needs that a segment has no words for, and what each means on a page.
//!
//! | Python's | In the segment | On a page |
//! |---|---|---|
//! | An `Info` or an `Enum`, whose value is one of several series | A second field, the [`turn`] | The series that was chosen last |
//! | A gauge that one process clears | That process's value is [`withdrawn`] | No sample, if nobody has another |
//! | A worker with a name of its own | A series of [`workers`] | That name as its `pid` |
//!
//! The binding writes them, and a page turns them into ordinary kinds.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use shmstat_layout::model::compat::cut;
use shmstat_layout::model::limits::MAX_IDENTIFIER_BYTES;

use crate::{
    Combine, Definition, ExportedType, Field, FieldType, KindSnapshot, SeriesSnapshot, Snapshot,
    Value,
};

/// The position of the field that holds a metric's value.
pub const VALUE: usize = 0;
/// The position of the [`turn`].
pub const TURN: usize = 1;
/// The name of the kind of [`workers`].
pub const WORKERS: &str = "shmstat_worker";
/// The help of a kind whose gauge can be [`withdrawn`], and is 0 until it is first set.
pub const STRICT_GAUGE: &str = "A gauge of Python's, with compat=strict.";

const TURN_PREFIX: &str = "shmstat_turn";

/// A field that rises with each choice among the series that share their first `shared` labels.
/// One update makes a choice, so no kill and no reader can come in the middle of it.
pub fn turn(exported_name: &str, shared: usize) -> Field {
    let mut name = format!("{TURN_PREFIX}{shared}_{exported_name}");
    name.truncate(cut(&name, MAX_IDENTIFIER_BYTES).len());
    let help = "Rises with each change. The series with the greatest is the current one.";
    Field::gauge("turn", Combine::Max).outlives().exported_name(name).help(help)
}

/// The value that leaves the others' total as it is, and that no program has a use for.
/// A gauge that shows the latest value has none.
pub fn withdrawn(combine: Combine) -> Option<f64> {
    match combine {
        Combine::Sum | Combine::Each => Some(-0.0),
        Combine::Min => Some(f64::MAX.next_down()),
        Combine::Max => Some(f64::MIN.next_up()),
        _ => None,
    }
}

/// Whether `value` is the [`withdrawn`] one.
pub fn is_withdrawn(combine: Combine, value: &Value) -> bool {
    value.as_f64().zip(withdrawn(combine)).is_some_and(|(a, b)| a.to_bits() == b.to_bits())
}

/// The kind in which a process sets the series of its own name to 1.
pub fn workers() -> Definition {
    let field = Field::gauge("value", Combine::Each).float().exported_name(WORKERS);
    Definition::new(WORKERS).label("name").field(field.help("A worker's own name.")).transient()
}

/// Whether the field is one of the package's histograms, whose bounds are spelled as Python does.
pub(super) fn is_histogram(field: &Field) -> bool {
    field.name == "observed" && field.exported_name.is_some()
}

/// The snapshot's kinds, as a page is to show them.
pub(super) fn resolve(snapshot: &Snapshot) -> impl Iterator<Item = Cow<'_, KindSnapshot>> {
    let names = worker_names(snapshot);
    snapshot.kinds.iter().filter_map(move |kind| resolve_kind(Cow::Borrowed(kind), &names))
}

/// Makes the snapshot's kinds what a page is to show. Doing so again changes nothing.
pub fn resolve_in_place(snapshot: &mut Snapshot) {
    let names = worker_names(snapshot);
    let kinds = snapshot.kinds.drain(..).filter_map(|kind| resolve_kind(Cow::Owned(kind), &names));
    snapshot.kinds = kinds.map(Cow::into_owned).collect();
}

fn resolve_kind<'a>(
    mut kind: Cow<'a, KindSnapshot>,
    names: &HashMap<u64, String>,
) -> Option<Cow<'a, KindSnapshot>> {
    if kind.definition.name == WORKERS {
        return None;
    }
    if let Some(shared) = shared_labels(&kind.definition) {
        keep_chosen(kind.to_mut(), shared);
    }
    if let [Field { field_type: FieldType::Gauge { combine, outlives }, .. }] =
        kind.definition.fields[..]
    {
        if kind.definition.help == STRICT_GAUGE {
            hide_withdrawn(kind.to_mut(), combine, outlives);
        }
        if combine == Combine::Each && !names.is_empty() && !kind.definition.free_labels {
            name_workers(kind.to_mut(), names);
        }
    }
    Some(kind)
}

/// How many of the texts in a series' labels say which metric it is a value of.
fn shared_labels(definition: &Definition) -> Option<usize> {
    let name = definition.fields.get(TURN)?.exported_name.as_ref()?.strip_prefix(TURN_PREFIX)?;
    let labels: usize = name.split_once('_')?.0.parse().ok()?;
    labels.checked_mul(if definition.free_labels { 2 } else { 1 })
}

fn keep_chosen(kind: &mut KindSnapshot, shared: usize) {
    // A writer switches the others off after its choice. One from before turns does only that.
    let rank = |series: &SeriesSnapshot| {
        let number = |field| series.total.get(field).and_then(Value::as_f64).unwrap_or(0.0) as i64;
        (number(VALUE) != 0, number(TURN), series.created_at)
    };
    let mut winners: HashMap<&[String], usize> = HashMap::new();
    for (at, series) in kind.series.iter().enumerate().filter(|(_, series)| !series.overflow) {
        let winner = winners.entry(series.labels.get(..shared).unwrap_or_default()).or_insert(at);
        if rank(series) > rank(&kind.series[*winner]) {
            *winner = at;
        }
    }
    let winners: HashSet<usize> = winners.into_values().collect();
    for (at, series) in kind.series.iter_mut().enumerate() {
        series.total = vec![Value::Signed((series.overflow || winners.contains(&at)).into())];
    }
    kind.definition.fields.truncate(TURN);
    if kind.definition.fields[VALUE].exported_type == ExportedType::Info {
        kind.series.retain(|series| series.total[VALUE] != Value::Signed(0));
    }
}

fn hide_withdrawn(kind: &mut KindSnapshot, combine: Combine, outlives: bool) {
    kind.definition.help.clear();
    // Otherwise a series with no value may be one whose processes have gone.
    let starts_at_zero = outlives || kind.definition.is_fixed();
    let is_withdrawn = |values: &[Value]| values.iter().any(|value| is_withdrawn(combine, value));
    kind.series.retain(|series| !is_withdrawn(&series.total));
    for series in &mut kind.series {
        series.shares.retain(|share| !is_withdrawn(&share.values));
        if starts_at_zero && series.total == [Value::Absent] {
            series.total = vec![Value::Float(0.0)];
        }
    }
}

/// The name of each process that has one, by its attach id.
fn worker_names(snapshot: &Snapshot) -> HashMap<u64, String> {
    let mut names = HashMap::new();
    for series in snapshot.kind(WORKERS).iter().flat_map(|kind| &kind.series) {
        let holders = series.shares.iter().filter(|share| share.values == [Value::Float(1.0)]);
        names.extend(
            holders.filter_map(|share| {
                Some((share.process.attach_id, series.labels.first()?.clone()))
            }),
        );
    }
    names
}

/// Makes a series of each share, with `pid` as an ordinary label.
fn name_workers(kind: &mut KindSnapshot, names: &HashMap<u64, String>) {
    let mut shares = kind.series.iter().flat_map(|series| &series.shares);
    if !shares.any(|share| names.contains_key(&share.process.attach_id)) {
        return;
    }
    kind.definition.labels.push("pid".into());
    kind.definition.fields[VALUE].field_type =
        FieldType::Gauge { combine: Combine::Sum, outlives: false };
    for mut series in std::mem::take(&mut kind.series) {
        let mut shares = std::mem::take(&mut series.shares);
        // In a reload, a worker and its successor have one name for a moment. The successor shows.
        shares.sort_by_key(|share| std::cmp::Reverse(share.process.attach_id));
        let mut seen = HashSet::new();
        for share in shares.into_iter().filter(|share| share.values != [Value::Absent]) {
            let name = names.get(&share.process.attach_id);
            let name = name.map_or_else(|| share.process.pid.to_string(), String::clone);
            // An overflow series shows no labels, so it can have only one.
            if seen.insert(if series.overflow { String::new() } else { name.clone() }) {
                let labels = series.labels.iter().cloned().chain([name]).collect();
                kind.series.push(SeriesSnapshot { labels, total: share.values, ..series.clone() });
            }
        }
    }
}
