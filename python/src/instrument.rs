//! The kind of an OpenTelemetry instrument keeps the names that OTLP wants. Python's pages and samples
//! must have those that `shmstat serve` shows, whichever escaping a scraper asks for.

use std::collections::{BTreeMap, HashMap};

use shmstat::reader::prometheus::python::VALUE;
use shmstat::reader::{KindSnapshot, SeriesSnapshot, combine};
use shmstat::{Field, Value};

/// What the help of such a kind starts with. The rest is the name of its scope.
pub const HELP: &str = "OpenTelemetry instrument of scope ";

/// Gives an instrument its exported names, and adds up the series that then have the same labels.
pub fn rename(kind: &mut KindSnapshot) {
    let definition = &kind.definition;
    let is_instrument = definition.free_labels && definition.help.starts_with(HELP);
    let ([field], true) = (&definition.fields[..], is_instrument) else { return };
    let mut positions = HashMap::new();
    for mut series in std::mem::take(&mut kind.series) {
        let pairs = series.labels.as_chunks().0.iter();
        let pairs = BTreeMap::from_iter(pairs.map(|[name, value]| (label(field, name), value)));
        let set = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        series.labels = set.flat_map(|(name, value)| [name, value.clone()]).collect();
        let key = (series.overflow, series.labels.clone());
        let at = *positions.entry(key).or_insert(kind.series.len());
        match kind.series.get_mut(at) {
            Some(same) => join(field, same, series),
            None => kind.series.push(series),
        }
    }
    kind.definition.name = definition.exported_name(field);
}

fn label(field: &Field, name: &str) -> String {
    let lead = name.starts_with(|first: char| first.is_ascii_digit()).then_some('_');
    let rest = name.chars().map(|one| if one.is_ascii_alphanumeric() { one } else { '_' });
    let name = String::from_iter(lead.into_iter().chain(rest));
    let is_taken = name.is_empty()
        || ["__", "shmstat_"].iter().any(|reserved| name.starts_with(reserved))
        || field.field_type.traits().label == Some(&name);
    if is_taken { format!("exported_{name}") } else { name }
}

fn join(field: &Field, same: &mut SeriesSnapshot, other: SeriesSnapshot) {
    let both = [&same.total, &other.total].into_iter().filter_map(|total| total.get(VALUE));
    let both = combine::all(combine::combination(field), both);
    if both != Value::Absent {
        same.total = vec![both];
    }
    for share in other.shares {
        if !same.shares.iter().any(|known| known.process.attach_id == share.process.attach_id) {
            same.shares.push(share);
        }
    }
    same.exemplars.extend(other.exemplars);
}
