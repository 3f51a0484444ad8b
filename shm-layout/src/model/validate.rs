//! The rules that a definition must meet.

use std::collections::HashSet;

use crate::model::codec::Encoder;
use crate::model::definition::{Definition, Field, exported_identifier, is_metric_name};
use crate::model::encoding::encode_definition;
use crate::model::field_type::{ExportedType, FieldType};
use crate::model::limits::{
    MAX_DEFINITION_BYTES, MAX_IDENTIFIER_BYTES, MAX_LABELS, MAX_MEMBERS, MAX_WIDTH,
};
use crate::model::shape::Shape;

/// Exported names that start with this are shmstat's own.
pub const RESERVED_PREFIX: &str = "shmstat_";

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(complaint()) }
}

/// Says what is wrong with `definition`, if anything.
pub fn validate(definition: &Definition) -> Result<(), String> {
    identifier("its name", &definition.name)?;
    require(!definition.fields.is_empty(), || "it has no fields".into())?;
    let width = Shape::of(&definition.fields).width;
    require(width <= MAX_WIDTH, || {
        format!("its fields and buckets take {width} words, and the limit is {MAX_WIDTH}")
    })?;
    series_limit(definition.series_limit)?;
    labels(definition)?;

    let (mut names, mut exported) = (HashSet::new(), HashSet::new());
    for field in &definition.fields {
        identifier("a field's name", &field.name)?;
        require(names.insert(&field.name), || {
            format!("it has two fields called {:?}", field.name)
        })?;
        validate_field(field).map_err(|cause| format!("field {:?} {cause}", field.name))?;
        for name in exported_names(definition, field) {
            require(exported.insert(name.clone()), || {
                format!("two of its fields would both be exported as {name:?}")
            })?;
        }
    }
    if let Some(name) = &definition.evict_by {
        let field = definition.fields.iter().find(|field| &field.name == name);
        let counts = field.is_some_and(|field| field.field_type == FieldType::Counter);
        require(counts, || format!("it evicts by {name:?}, which is not one of its counters"))?;
    }
    let mut encoded = Encoder::default();
    encode_definition(&mut encoded, definition);
    // A schema also holds a hash of each exported name.
    let bytes = encoded.0.len() + 8 * exported.len();
    require(bytes <= MAX_DEFINITION_BYTES, || {
        format!(
            "its names, help texts and bounds take {bytes} bytes, and the limit is {MAX_DEFINITION_BYTES}"
        )
    })
}

/// Says why `limit` cannot be a series limit, if so.
pub fn series_limit(limit: u32) -> Result<(), String> {
    require((1..=MAX_MEMBERS).contains(&limit), || {
        format!("a series limit is from 1 to {MAX_MEMBERS}, not {limit}")
    })
}

/// Every name that `field` takes on a Prometheus page.
pub fn exported_names(definition: &Definition, field: &Field) -> impl Iterator<Item = String> {
    let family = definition.exported_name(field);
    let suffixes = std::iter::once(&"").chain(field.sample_suffixes());
    suffixes.map(move |suffix| format!("{family}{suffix}"))
}

pub(crate) fn all_exported_names(definition: &Definition) -> impl Iterator<Item = String> {
    definition.fields.iter().flat_map(|field| exported_names(definition, field))
}

/// The label that an export adds to the samples of `field`, or that their type reserves.
pub fn label_needed_by(field: &Field) -> Option<&'static str> {
    match field.exported_type {
        ExportedType::Summary => Some("quantile"),
        _ => field.field_type.traits().label,
    }
}

/// Whether Prometheus or shmstat keeps the label that is `exported` under this name for itself.
pub fn is_reserved_label(exported: &str) -> bool {
    exported.starts_with("__") || exported.starts_with(RESERVED_PREFIX)
}

fn identifier(what: &str, name: &str) -> Result<(), String> {
    require(!name.is_empty(), || format!("{what} is empty"))?;
    require(name.len() <= MAX_IDENTIFIER_BYTES, || {
        format!("{what} is longer than {MAX_IDENTIFIER_BYTES} bytes")
    })?;
    require(!name.contains(char::is_control), || {
        format!("{what}, {name:?}, has a control character")
    })
}

fn labels(definition: &Definition) -> Result<(), String> {
    let labels = &definition.labels;
    require(labels.len() <= MAX_LABELS, || {
        format!("it has {} labels, and the limit is {MAX_LABELS}", labels.len())
    })?;
    require(!definition.free_labels || labels.is_empty(), || {
        "it has both free and named labels".into()
    })?;
    require(!definition.role_label || labels.last().is_some_and(|label| label == "role"), || {
        "it takes the role as a label, but its last label is not \"role\"".into()
    })?;
    let taken_by =
        |name: &str| definition.fields.iter().find(|field| label_needed_by(field) == Some(name));
    let mut seen = HashSet::new();
    for label in labels {
        identifier("a label's name", label)?;
        let exported = exported_identifier(label);
        require(!is_reserved_label(&exported), || {
            format!(
                "label {label:?} would be exported as {exported:?}, and names that start with \"__\" or {RESERVED_PREFIX:?} are reserved"
            )
        })?;
        if let Some(field) = taken_by(&exported) {
            return Err(format!("label {label:?} is needed to export field {:?}", field.name));
        }
        require(seen.insert(exported), || format!("it has label {label:?} twice"))?;
    }
    Ok(())
}

fn validate_field(field: &Field) -> Result<(), String> {
    if !field.unit.is_empty() {
        identifier("has a unit that", &field.unit)?;
    }
    if let Some(name) = &field.exported_name {
        identifier("has an exported name that", name)?;
        require(is_metric_name(name), || {
            format!(
                "cannot be exported as {name:?}: use letters, digits, \"_\" and \":\", and no digit first"
            )
        })?;
    }
    if let Some(complaint) = field.field_type.complaint(field.number) {
        return Err(complaint.into());
    }
    let exportable = field.field_type.traits().exportable_as;
    require(
        field.exported_type == ExportedType::Natural || exportable.contains(&field.exported_type),
        || format!("cannot be exported as type {:?}", field.exported_type),
    )
}
