//! Merges the series of a kind that agree in some labels.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use shmstat_reader::combine::{self, combination};
use shmstat_reader::{Field, KindSnapshot, SeriesSnapshot, Share, Value};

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
    merged.exemplars = group.iter().flat_map(|series| series.exemplars.clone()).collect();
    merged.exemplars.sort_by(|a, b| a.field.cmp(&b.field).then(a.value.total_cmp(&b.value)));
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
        .map(|(index, field)| {
            combine::all(combination(field), parts.clone().map(|values| &values[index]))
        })
        .collect()
}
