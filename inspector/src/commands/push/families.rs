//! A snapshot's fields as metrics, with the names and labels that a Prometheus page gives them.

use std::borrow::Cow;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use shmstat_layout::model::definition::exported_identifier;
use shmstat_layout::model::validate::{is_reserved_label, label_needed_by};
use shmstat_layout::model::verbatim;
use shmstat_reader::{
    Combine, Definition, ExportedType, Field, FieldType, KindSnapshot, SeriesSnapshot, Snapshot,
    Value, combine,
};

use super::own::Sample;
use super::points::{Head, Labels, Point, Shape};
use super::starts::Starts;

/// Starts the help of a kind that Python's `MeterProvider` made. The rest is the name of its scope.
const INSTRUMENT: &str = "OpenTelemetry instrument of scope ";

pub struct Family {
    pub head: Head,
    /// The positions of its kind and field. Several names in the `metrics` crate can come to one.
    sources: Vec<(usize, usize)>,
}

/// Of two fields that share a name the older keeps it, and the other is added to `collisions`.
pub fn of(snapshot: &Snapshot, collisions: &mut Vec<Sample>) -> Vec<Family> {
    let mut kinds = Vec::from_iter(snapshot.kinds.iter().enumerate());
    kinds.sort_by_key(|(_, kind)| kind.created_at);
    let (mut families, mut taken) = (Vec::<Family>::new(), HashMap::new());
    for (kind, KindSnapshot { definition, .. }) in kinds {
        let is_verbatim = verbatim::name(definition).is_some();
        for (at, field) in definition.fields.iter().enumerate() {
            let head = head(definition, field);
            match taken.entry((head.scope.clone(), head.name.clone())) {
                Entry::Vacant(free) => {
                    free.insert((families.len(), is_verbatim));
                    families.push(Family { head, sources: vec![(kind, at)] });
                }
                Entry::Occupied(holder) => match *holder.get() {
                    (holder, true) if is_verbatim && families[holder].head.shape == head.shape => {
                        families[holder].sources.push((kind, at));
                    }
                    _ => collisions.push(Sample::collision(&definition.name, &field.name)),
                },
            }
        }
    }
    families
}

fn scope(definition: &Definition) -> Option<&str> {
    definition.help.strip_prefix(INSTRUMENT).filter(|_| definition.fields.len() == 1)
}

fn head(definition: &Definition, field: &Field) -> Head {
    let scope = scope(definition);
    let shape = match (&field.field_type, field.exported_type) {
        (FieldType::Counter, _) => Shape::Counter,
        (FieldType::Histogram { .. }, ExportedType::Summary) => Shape::Summary,
        (FieldType::Histogram { .. }, _) => Shape::Histogram,
        (FieldType::Exponential { .. }, _) => Shape::Exponential,
        (_, ExportedType::Info | ExportedType::StateSet) => Shape::UpDown,
        (FieldType::Gauge { combine: Combine::Sum, .. }, _) if scope.is_some() => Shape::UpDown,
        _ => Shape::Gauge,
    };
    if let Some(scope) = scope {
        let (name, help, unit) = (definition.name.clone(), field.help.clone(), field.unit.clone());
        return Head { scope: Some(scope.into()), name, help, unit, shape };
    }
    let verbatim = verbatim::name(definition);
    let mut name = verbatim.map_or_else(|| definition.exported_name(field), String::from);
    if field.exported_type == ExportedType::Info {
        name.push_str("_info");
    }
    let help = [&field.help, &definition.help].into_iter().find(|help| !help.trim().is_empty());
    Head::as_on_a_page(name, help.cloned().unwrap_or_default(), &field.unit, shape)
}

impl Family {
    /// No two have the same labels.
    pub fn points<'a>(&self, snapshot: &'a Snapshot, starts: &Starts) -> Vec<Point<'a>> {
        let (mut points, mut combine) = (Vec::new(), Combine::Sum);
        for &(kind_at, at) in &self.sources {
            let kind = &snapshot.kinds[kind_at];
            let field = &kind.definition.fields[at];
            combine = match field.exported_type {
                ExportedType::StateSet => Combine::Max,
                _ => combine::combination(field),
            };
            let mut names = HashMap::new();
            for (series_at, series) in kind.series.iter().enumerate() {
                for (process, values) in parts(series, field) {
                    let Some(value) = values.get(at).and_then(|it| shown(field, it)) else {
                        continue;
                    };
                    let mut labels = labels(kind, series, &mut names);
                    labels.extend(process);
                    points.push(Point {
                        labels,
                        overflow: series.overflow,
                        value,
                        bounds: field.bounds(),
                        start: starts.get(kind_at, series_at, at),
                        exemplars: series.exemplars.iter().filter(|it| it.field == at).collect(),
                    });
                }
            }
        }
        merge_twins(&mut points, combine);
        points
    }
}

/// The total, or each process's values with the labels that name it.
fn parts<'a>(series: &'a SeriesSnapshot, field: &Field) -> Vec<(Labels<'a>, &'a [Value])> {
    if combine::combination(field) != Combine::Each {
        return vec![(Vec::new(), &series.total)];
    }
    let mut holders = HashMap::<u32, usize>::new();
    series.shares.iter().for_each(|share| *holders.entry(share.process.pid).or_default() += 1);
    let parts = series.shares.iter().map(|share| {
        let process = share.process;
        let mut labels: Labels = vec![("pid".into(), process.pid.to_string().into())];
        // Containers that share a segment can have the same pids.
        if holders[&process.pid] > 1 {
            labels.push(("shmstat_pid_namespace".into(), process.pid_namespace.to_string().into()));
        }
        (labels, &*share.values)
    });
    parts.collect()
}

fn shown<'a>(field: &Field, value: &'a Value) -> Option<Cow<'a, Value>> {
    let is_on = value.as_f64().is_some_and(|number| number != 0.0);
    match field.exported_type {
        _ if *value == Value::Absent => None,
        ExportedType::Info => is_on.then_some(Cow::Owned(Value::Signed(1))),
        ExportedType::StateSet => Some(Cow::Owned(Value::Signed(is_on.into()))),
        _ => Some(Cow::Borrowed(value)),
    }
}

/// By name, and of two with one name the later. `names` remembers how each is spelled.
fn labels<'a>(
    kind: &'a KindSnapshot,
    series: &'a SeriesSnapshot,
    names: &mut HashMap<&'a str, Cow<'a, str>>,
) -> Labels<'a> {
    let pairs = kind.labels_of(series).filter(|_| !series.overflow).map(|(name, value)| {
        let name = names.entry(name).or_insert_with(|| label_name(&kind.definition, name));
        (name.clone(), Cow::Borrowed(value))
    });
    // To Prometheus, an empty label is no label.
    let keeps_empty = scope(&kind.definition).is_some();
    let pairs = BTreeMap::from_iter(pairs).into_iter();
    pairs.filter(|(_, value)| keeps_empty || !value.is_empty()).collect()
}

fn label_name<'a>(definition: &Definition, given: &'a str) -> Cow<'a, str> {
    if scope(definition).is_some() {
        return given.into();
    }
    let name = exported_identifier(given);
    let is_needed = definition.fields.iter().any(|field| label_needed_by(field) == Some(&name));
    let is_let_through =
        name.starts_with("__") && name != "__name__" && verbatim::name(definition).is_some();
    let is_taken = name.is_empty() || is_reserved_label(&name) && !is_let_through || is_needed;
    if definition.free_labels && is_taken {
        format!("exported_{name}").into()
    } else if name == given {
        given.into()
    } else {
        name.into()
    }
}

/// Makes one of the series that a receiver could not tell apart, such as free labels in two orders.
fn merge_twins(points: &mut Vec<Point>, combine: Combine) {
    // The oldest comes first, so that a new twin does not move the start.
    points.sort_by(|a, b| (a.overflow, &a.labels, a.start).cmp(&(b.overflow, &b.labels, b.start)));
    points.dedup_by(|later, first| {
        let same = (first.overflow, &first.labels) == (later.overflow, &later.labels);
        if same && first.bounds == later.bounds {
            let both = combine::all(combine, [&*first.value, &*later.value].into_iter());
            if both != Value::Absent {
                first.value = Cow::Owned(both);
            }
            first.exemplars.append(&mut later.exemplars);
        }
        same
    });
}
