//! Merges the series of a kind that agree in some labels.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use shmstat_reader::{Combine, Field, FieldType, KindSnapshot, SeriesSnapshot, Share, Value};

/// Makes `labels` the kind's only labels. The overflow series stays apart, as its labels are unknown.
pub fn group_by(kind: &mut KindSnapshot, labels: &[String]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for series in std::mem::take(&mut kind.series) {
        let value = |name: &String| {
            let found = kind.labels_of(&series).find(|(found, _)| found == name);
            found.map_or("", |(_, value)| value).to_owned()
        };
        let key = (!series.overflow).then(|| labels.iter().map(value).collect::<Vec<_>>());
        groups.entry(key).or_default().push(series);
    }
    let fields = &kind.definition.fields;
    let merged = groups.into_iter().map(|(key, group)| {
        let mut merged = merge_series(fields, &group);
        merged.labels = key.unwrap_or_default();
        merged
    });
    kind.series = merged.collect();
    kind.definition.labels = labels.to_vec();
    kind.definition.free_labels = false;
}

fn merge_series(fields: &[Field], group: &[SeriesSnapshot]) -> SeriesSnapshot {
    let mut merged = group[0].clone();
    merged.total = merge_values(fields, group.iter().map(|series| &series.total));
    merged.live = merge_values(fields, group.iter().map(|series| &series.live));
    merged.exited = merge_values(fields, group.iter().map(|series| &series.exited));
    for series in group {
        merged.created_at = merged.created_at.min(series.created_at);
        merged.reset_at = merged.reset_at.max(series.reset_at);
        merged.extremes_reset_at = merged.extremes_reset_at.max(series.extremes_reset_at);
        merged.unsettled |= series.unsettled;
        merged.text.take_if(|text| series.text.as_ref() != Some(text));
    }
    let mut by_process = BTreeMap::<_, (Share, Vec<_>)>::new();
    for share in group.iter().flat_map(|series| &series.shares) {
        match by_process.entry(share.process.attach_id) {
            Entry::Vacant(new) => drop(new.insert((share.clone(), vec![&share.values]))),
            Entry::Occupied(mut known) => known.get_mut().1.push(&share.values),
        }
    }
    let shares = by_process.into_values().map(|(mut share, parts)| {
        share.values = merge_values(fields, parts.into_iter());
        share
    });
    merged.shares = shares.collect();
    merged
}

fn merge_values<'a>(
    fields: &[Field],
    parts: impl Iterator<Item = &'a Vec<Value>> + Clone,
) -> Vec<Value> {
    let fields = fields.iter().enumerate();
    fields
        .map(|(index, field)| merge_field(field, parts.clone().map(|values| &values[index])))
        .collect()
}

/// One field's value over several series.
pub fn merge_field<'a>(field: &Field, values: impl Iterator<Item = &'a Value>) -> Value {
    let mut values = values.filter(|value| **value != Value::Absent);
    let first = values.next().cloned().unwrap_or_default();
    values.try_fold(first, |merged, value| merge(field, merged, value)).unwrap_or_default()
}

pub fn merge_floats(field: &Field, a: f64, b: f64) -> Option<f64> {
    match combination(field) {
        Combine::Latest => None,
        Combine::Min => Some(a.min(b)),
        Combine::Max => Some(a.max(b)),
        _ => Some(a + b),
    }
}

/// Series combine as processes do. Which of two series was written last is not known.
pub fn combination(field: &Field) -> Combine {
    match field.field_type {
        FieldType::Gauge { combine, .. } => combine,
        FieldType::Minimum => Combine::Min,
        FieldType::Maximum => Combine::Max,
        _ => Combine::Sum,
    }
}

fn merge(field: &Field, merged: Value, next: &Value) -> Option<Value> {
    Some(match (combination(field), merged, next) {
        (Combine::Latest, ..) => return None,
        (Combine::Min, Value::Signed(a), &Value::Signed(b)) => Value::Signed(a.min(b)),
        (Combine::Max, Value::Signed(a), &Value::Signed(b)) => Value::Signed(a.max(b)),
        (_, Value::Unsigned(a), &Value::Unsigned(b)) => Value::Unsigned(a.saturating_add(b)),
        (_, Value::Signed(a), &Value::Signed(b)) => Value::Signed(a.saturating_add(b)),
        (_, Value::Float(a), &Value::Float(b)) => Value::Float(merge_floats(field, a, b)?),
        (_, Value::Histogram(mut a), Value::Histogram(b)) => {
            let counts = a.counts.iter_mut().zip(&b.counts);
            counts.for_each(|(a, b)| *a = a.saturating_add(*b));
            a.sum += b.sum;
            Value::Histogram(a)
        }
        _ => return None,
    })
}
