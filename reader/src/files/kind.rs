//! A kind and its series in a file.

use std::borrow::Cow;
use std::ops::Not;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::checksum::checksum;
use super::field::FieldRecord;
use super::values::{Fields, Values};
use super::{repeated, text};
use crate::{Definition, Exemplar, Field, KindSnapshot, Process, SeriesSnapshot, Share};

#[derive(Serialize, Deserialize)]
pub(super) struct KindRecord<'a> {
    name: String,
    #[serde(default)]
    help: String,
    labels: Vec<String>,
    role_label: bool,
    free_labels: bool,
    fields: Vec<FieldRecord>,
    declared_series_limit: u32,
    evict_by: Option<String>,
    transient: bool,
    other_definitions: u32,
    series_limit: u32,
    evicted: u64,
    #[serde(with = "text::time")]
    created_at: SystemTime,
    #[serde(default, with = "text::optional_time")]
    reset_at: Option<SystemTime>,
    #[serde(default, with = "text::optional_time")]
    extremes_reset_at: Option<SystemTime>,
    checksum: Option<u32>,
    #[serde(borrow)]
    series: Vec<SeriesRecord<'a>>,
}

/// There may be millions, so what is rarely set is left out.
#[derive(Serialize, Deserialize)]
struct SeriesRecord<'a> {
    labels: Cow<'a, [String]>,
    #[serde(default, skip_serializing_if = "Not::not")]
    overflow: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Cow<'a, str>>,
    #[serde(with = "text::time")]
    created_at: SystemTime,
    #[serde(default, with = "text::optional_time")]
    #[serde(skip_serializing_if = "Option::is_none")]
    reset_at: Option<SystemTime>,
    #[serde(default, with = "text::optional_time")]
    #[serde(skip_serializing_if = "Option::is_none")]
    extremes_reset_at: Option<SystemTime>,
    #[serde(default, skip_serializing_if = "Not::not")]
    unsettled: bool,
    #[serde(borrow)]
    total: Values<'a>,
    #[serde(borrow)]
    live: Values<'a>,
    #[serde(borrow)]
    exited: Values<'a>,
    #[serde(borrow, default, skip_serializing_if = "Vec::is_empty")]
    shares: Vec<ShareRecord<'a>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    exemplars: Cow<'a, [Exemplar]>,
}

#[derive(Serialize, Deserialize)]
struct ShareRecord<'a> {
    process: Process,
    role: Cow<'a, str>,
    #[serde(default, with = "text::optional_time")]
    #[serde(skip_serializing_if = "Option::is_none")]
    restarted_at: Option<SystemTime>,
    #[serde(borrow)]
    values: Values<'a>,
}

impl<'a> KindRecord<'a> {
    pub fn new(kind: &'a KindSnapshot) -> Self {
        let definition = &kind.definition;
        let series = kind.series.iter();
        Self {
            name: definition.name.clone(),
            help: definition.help.clone(),
            labels: definition.labels.clone(),
            role_label: definition.role_label,
            free_labels: definition.free_labels,
            fields: definition.fields.iter().map(FieldRecord::new).collect(),
            declared_series_limit: definition.series_limit,
            evict_by: definition.evict_by.clone(),
            transient: definition.transient,
            other_definitions: kind.other_definitions,
            series_limit: kind.series_limit,
            evicted: kind.evicted,
            created_at: kind.created_at,
            reset_at: kind.reset_at,
            extremes_reset_at: kind.extremes_reset_at,
            checksum: Some(checksum(kind)),
            series: series.map(|series| SeriesRecord::new(&definition.fields, series)).collect(),
        }
    }

    /// The kind, or what is wrong with it.
    pub fn into_kind(self) -> Result<KindSnapshot, String> {
        let name = self.name.clone();
        self.check().map_err(|cause| format!("kind {name:?}: {cause}"))
    }

    fn check(self) -> Result<KindSnapshot, String> {
        let definition = self.definition()?;
        let fields = Fields::new(&definition.fields);
        let series = self.series.into_iter();
        let series = series
            .map(|series| series.into_series(&definition, &fields))
            .collect::<Result<Vec<_>, _>>()?;
        let keys = series.iter().map(|series| (series.overflow, &series.labels));
        if let Some((_, labels)) = repeated(keys) {
            return Err(format!("series {labels:?} is there twice"));
        }
        let kind = KindSnapshot {
            definition,
            other_definitions: self.other_definitions,
            series_limit: self.series_limit,
            evicted: self.evicted,
            created_at: self.created_at,
            reset_at: self.reset_at,
            extremes_reset_at: self.extremes_reset_at,
            series,
        };
        if self.checksum.is_some_and(|saved| saved != checksum(&kind)) {
            return Err("its checksum does not match (after an edit, delete that key)".into());
        }
        Ok(kind)
    }

    fn definition(&self) -> Result<Definition, String> {
        let fields = self.fields.iter().map(|field| {
            let name = &field.name;
            let in_field = |cause| format!("field {name:?}: {cause}");
            field.to_field().map_err(in_field)
        });
        let mut definition = Definition::new(&self.name).help(&self.help);
        definition.labels = self.labels.clone();
        definition.role_label = self.role_label;
        definition.free_labels = self.free_labels;
        definition.fields = fields.collect::<Result<_, _>>()?;
        definition.series_limit = self.declared_series_limit;
        definition.evict_by = self.evict_by.clone();
        definition.transient = self.transient;
        if let Some(name) = repeated(self.labels.iter()) {
            return Err(format!("label {name:?} is there twice"));
        }
        if let Some(name) = repeated(self.fields.iter().map(|field| &field.name)) {
            return Err(format!("field {name:?} is there twice"));
        }
        if self.role_label && self.labels.last().is_none_or(|last| last != "role") {
            return Err(r#"it has role_label, but its last label is not "role""#.into());
        }
        match &self.evict_by {
            Some(name) if definition.field_index(name).is_none() => {
                Err(format!("it evicts by {name:?}, which is not a field"))
            }
            _ => Ok(definition),
        }
    }
}

impl<'a> SeriesRecord<'a> {
    fn new(fields: &'a [Field], series: &'a SeriesSnapshot) -> Self {
        let shares = series.shares.iter().map(|share| ShareRecord {
            process: share.process,
            role: Cow::Borrowed(&share.role),
            restarted_at: share.restarted_at,
            values: Values::ToWrite(fields, &share.values),
        });
        Self {
            labels: Cow::Borrowed(&series.labels),
            overflow: series.overflow,
            text: series.text.as_deref().map(Cow::Borrowed),
            created_at: series.created_at,
            reset_at: series.reset_at,
            extremes_reset_at: series.extremes_reset_at,
            unsettled: series.unsettled,
            total: Values::ToWrite(fields, &series.total),
            live: Values::ToWrite(fields, &series.live),
            exited: Values::ToWrite(fields, &series.exited),
            shares: shares.collect(),
            exemplars: Cow::Borrowed(&series.exemplars),
        }
    }

    fn into_series(self, kind: &Definition, fields: &Fields) -> Result<SeriesSnapshot, String> {
        let labels = self.labels.into_owned();
        let fits = match (self.overflow, kind.free_labels) {
            (true, _) => labels.is_empty(),
            (false, true) => labels.len().is_multiple_of(2),
            (false, false) => labels.len() == kind.labels.len(),
        };
        if !fits {
            return Err(format!("series {labels:?} has the wrong number of labels"));
        }
        if self.exemplars.iter().any(|exemplar| exemplar.field >= kind.fields.len()) {
            return Err(format!("series {labels:?} has an exemplar of no field"));
        }
        let resolve = |part: &str, values| {
            let in_part = |cause| format!("series {labels:?}, {part}: {cause}");
            fields.resolve(values).map_err(in_part)
        };
        let shares = self.shares.into_iter().map(|share| {
            Ok(Share {
                process: share.process,
                role: share.role.into_owned(),
                restarted_at: share.restarted_at,
                values: resolve("shares", share.values)?,
            })
        });
        Ok(SeriesSnapshot {
            shares: shares.collect::<Result<_, String>>()?,
            total: resolve("total", self.total)?,
            live: resolve("live", self.live)?,
            exited: resolve("exited", self.exited)?,
            exemplars: self.exemplars.into_owned(),
            overflow: self.overflow,
            text: self.text.map(Cow::into_owned),
            created_at: self.created_at,
            reset_at: self.reset_at,
            extremes_reset_at: self.extremes_reset_at,
            unsettled: self.unsettled,
            labels,
        })
    }
}
