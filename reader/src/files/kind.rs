//! A kind and its series in a file.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use std::ops::Not;
use std::time::SystemTime;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use super::checksum::{self, checksum};
use super::field::FieldRecord;
use super::values::{Fields, Values};
use super::{repeated, text};
use crate::{
    Definition, Exemplar, Field, KindSnapshot, Process, SeriesSnapshot, Share, SnapshotOptions,
    sieve,
};

#[derive(Serialize, Deserialize)]
pub(super) struct KindRecord<S> {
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
    series: S,
}

/// The series of a kind that is being written. Each becomes a record only for a moment.
pub(super) struct ToWrite<'a>(&'a KindSnapshot);

/// Those of a kind that is being read, still as text.
pub(super) type AsRead<'a> = Vec<&'a RawValue>;

impl Serialize for ToWrite<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(kind) = self;
        serializer.collect_seq(
            kind.series.iter().map(|it| SeriesRecord::new(&kind.definition.fields, it)),
        )
    }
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

impl<'a> KindRecord<ToWrite<'a>> {
    pub fn new(kind: &'a KindSnapshot) -> Self {
        let definition = &kind.definition;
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
            series: ToWrite(kind),
        }
    }
}

impl KindRecord<AsRead<'_>> {
    /// The kind with the series that `options` asks for, or what is wrong with any of it.
    pub fn into_kind(self, options: &SnapshotOptions) -> Result<KindSnapshot, String> {
        self.check(options).map_err(|cause| format!("kind {:?}: {cause}", self.name))
    }

    fn check(&self, options: &SnapshotOptions) -> Result<KindSnapshot, String> {
        let definition = self.definition()?;
        let fields = Fields::new(&definition.fields);
        let mut kind = KindSnapshot {
            definition: definition.clone(),
            other_definitions: self.other_definitions,
            series_limit: self.series_limit,
            evicted: self.evicted,
            created_at: self.created_at,
            reset_at: self.reset_at,
            extremes_reset_at: self.extremes_reset_at,
            series: Vec::new(),
        };
        let read = |at: usize| {
            let record = serde_json::from_str::<SeriesRecord>(self.series[at].get());
            let record = record.map_err(|error| format!("series {}: {error}", at + 1))?;
            record.into_series(&definition, &fields)
        };
        let (mut sum, mut keys, hasher) = (checksum(&kind), Vec::new(), RandomState::new());
        let length = sieve::piece_length(self.series.len());
        for start in (0..self.series.len().max(1)).step_by(length) {
            let piece = (start..self.series.len().min(start + length)).map(read);
            let mut piece = piece.collect::<Result<Vec<_>, _>>()?;
            sum = sum.wrapping_add(checksum::of_all(&definition.fields, &piece));
            keys.extend(
                piece.iter().map(|it| hasher.hash_one((it.overflow, &it.labels))).zip(start..),
            );
            piece.retain(|series| options.wants_series(&kind, series));
            kind.series.append(&mut piece);
            options.sieve_for(&self.name).inspect(|sieve| sieve.sift(&mut kind, start == 0));
        }
        keys.sort_unstable();
        for alike in keys.chunk_by(|a, b| a.0 == b.0).flat_map(|alike| alike.windows(2)) {
            let (one, other) = (read(alike[0].1)?, read(alike[1].1)?);
            if (one.overflow, &one.labels) == (other.overflow, &other.labels) {
                return Err(format!("series {:?} is there twice", one.labels));
            }
        }
        if self.checksum.is_some_and(|saved| saved != sum) {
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
