//! A kind's *schema*: all of its definitions that are in use, as one record that is replaced whole.
//!
//! ```text
//! 0 bytes │ 1 checksum │ 2 n │ n hashes of exported names │ the encoded schema
//! ```
//!
//! During a redeploy a kind has several definitions, each of which is a *version*. Each field of a version
//! points at a column, which holds the field's exited values. Versions share the column of a field that
//! they agree on, which is how its totals carry across the redeploy.
//!
//! An exponential histogram is stored as two fields that format 1 can read: a histogram with no bounds,
//! and a gauge that is never set, whose column is an empty table inside the histogram's. So an exporter
//! of that format goes on working, and has the count and the sum. The gauge's name ends in the schema.

use crate::memory::access::{Link, View, Writer};
use crate::memory::optimistic;
use crate::memory::word::{Words, store_all, store_bytes, words_for};
use crate::model::codec::{Decoder, Encoder};
use crate::model::definition::{Definition, Field};
use crate::model::encoding::{decode_definition, encode_definition, encode_labels};
use crate::model::exponential::SCHEMAS;
use crate::model::fault::{Fault, Result};
use crate::model::field_type::{Combine, FieldType};
use crate::model::limits::MAX_WIDTH;
use crate::model::shape::Shape;
use crate::model::validate::all_exported_names;
use crate::space::heap::{self, Claim, Use};
use crate::space::table;

pub(crate) const HEADER_WORDS: usize = 3;

/// A definition as the segment holds it.
#[derive(Clone, Debug)]
pub(crate) struct Version {
    /// Unique within the kind; a newer version has a greater one.
    pub serial: u64,
    /// Starts the key of each of its series. Versions with the same labels have the same.
    pub label_set: u64,
    /// The address of each field's column.
    pub columns: Vec<usize>,
    pub definition: Definition,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Schema {
    /// Rises with each replacement.
    pub serial: u64,
    /// Oldest first; empty only until the kind's first registration has finished.
    pub versions: Vec<Version>,
}

impl Schema {
    /// The schema that `link` leads to, and the value of `link` that led there.
    pub fn read<'a>(view: View<'a>, link: Words<'a>) -> Result<(Link, Self)> {
        let (link, record) = read_record(view, link, |header, _, body| {
            (header.get(1), body.bytes(header.get(0) as usize))
        })?;
        let Some((checksum, bytes)) = record else {
            return Ok((link, Self::default()));
        };
        if checksum != view.geometry().hash(&bytes) {
            return Err(Fault::Damaged("a kind's definition fails its checksum"));
        }
        // The bytes are as their writer meant them, so what makes no sense is of a later release.
        let from = &mut Decoder(&bytes);
        match from
            .number()
            .and_then(|serial| Ok(Self { serial, versions: from.list(decode_version)? }))
        {
            Ok(schema) if from.0.is_empty() => Ok((link, schema)),
            _ => Err(Fault::TooNew),
        }
    }

    /// The hashes of the names that the schema at `link` exports.
    pub fn exported_hashes<'a>(view: View<'a>, link: Words<'a>) -> Result<Vec<u64>> {
        Ok(read_record(view, link, |_, names, _| names.values().collect())?.1.unwrap_or_default())
    }

    /// Writes the record, which nothing links to yet.
    pub fn write<'a>(&self, writer: Writer<'a>) -> Result<Claim<'a>> {
        let mut encoder = Encoder::default();
        encoder.number(self.serial);
        encoder.list(&self.versions, encode_version);
        let hash = |bytes: &[u8]| writer.geometry().hash(bytes);
        let names =
            self.versions.iter().flat_map(|version| all_exported_names(&version.definition));
        let mut hashes: Vec<u64> = names.map(|name| hash(name.as_bytes())).collect();
        hashes.sort_unstable();
        hashes.dedup();

        let (bytes, body) = (encoder.0, HEADER_WORDS + hashes.len());
        let record = heap::claim(writer, body + words_for(bytes.len()), Use::Schema)?;
        store_all(
            record.words,
            [bytes.len() as u64, hash(&bytes), hashes.len() as u64].into_iter().chain(hashes),
        );
        store_bytes(&record.words[body..], &bytes);
        Ok(record)
    }

    /// The position of the version that readers show: the newest that `is_used`, else the newest.
    pub fn shown(&self, mut is_used: impl FnMut(usize) -> bool) -> usize {
        let newest = self.versions.len().saturating_sub(1);
        if newest == 0 {
            0
        } else {
            (0..=newest).rfind(|&version| is_used(version)).unwrap_or(newest)
        }
    }

    pub fn position(&self, serial: u64) -> Option<usize> {
        self.versions.iter().position(|version| version.serial == serial)
    }

    /// The label set that a new version with `definition` belongs to.
    pub fn label_set_for(&self, view: View, definition: &Definition) -> u64 {
        let alike =
            self.versions.iter().find(|version| same_labels(&version.definition, definition));
        alike.map(|version| version.label_set).unwrap_or_else(|| {
            // The serial keeps it from ever coming back; the hash tells rivals for that serial apart.
            let mut labels = Encoder::default();
            encode_labels(&mut labels, definition);
            (self.serial + 1) << 32 | view.geometry().hash(&labels.0) >> 32
        })
    }

    /// The column in which `field` of `definition` carries on, if a version has one.
    pub fn column_for(&self, definition: &Definition, field: &Field) -> Option<usize> {
        let alike =
            self.versions.iter().filter(|version| same_labels(&version.definition, definition));
        let mut users = Vec::from_iter(
            alike.flat_map(|version| version.definition.fields.iter().zip(&version.columns)),
        );
        users.retain(|(other, _)| other.name == field.name);
        users.sort_by_key(|(other, _)| other.unit == field.unit);
        // All of a column's users, since a field with no unit must not join two units that differ.
        let suits = |column: &&usize| {
            users.iter().all(|(other, theirs)| theirs != column || other.is_same_as(field))
        };
        users.iter().rev().map(|&(_, column)| column).find(suits).copied()
    }

    /// Whether `label_set` was given out and no version has it any more.
    pub fn has_retired(&self, label_set: u64) -> bool {
        label_set >> 32 <= self.serial
            && self.versions.iter().all(|version| version.label_set != label_set)
    }
}

fn same_labels(a: &Definition, b: &Definition) -> bool {
    a.labels == b.labels && a.free_labels == b.free_labels
}

fn read_record<'a, T>(
    view: View<'a>,
    link: Words<'a>,
    take: impl Fn(Words, Words, Words) -> T,
) -> Result<(Link, Option<T>)> {
    optimistic::read(link, |link| {
        let Some(address) = Link(link).address() else {
            return Ok((Link(link), None));
        };
        let header = view.span(address, HEADER_WORDS)?;
        let length = |words: u64| words.min(heap::MAX_BLOCK_WORDS as u64) as usize;
        let (names, body) = (length(header.get(2)), length(header.get(0).div_ceil(8)));
        let rest = view.span(address + HEADER_WORDS, names + body)?;
        Ok((Link(link), Some(take(header, rest.part(0, names), rest.part(names, body)))))
    })?
}

fn encode_version(out: &mut Encoder, version: &Version) {
    let (mut columns, mut stored) = (Vec::new(), version.definition.clone());
    for (mut field, &column) in std::mem::take(&mut stored.fields).into_iter().zip(&version.columns)
    {
        let mut gauge = None;
        if let FieldType::Exponential { schema } = field.field_type {
            field.field_type = FieldType::Histogram { bounds: Vec::new() };
            let name = format!("field {} has schema {schema}", columns.len());
            gauge = Some((Field::gauge(name, Combine::Sum), column + table::ROOT_WORDS));
        }
        for (field, column) in [(field, column)].into_iter().chain(gauge) {
            stored.fields.push(field);
            columns.push(column);
        }
    }
    out.numbers([version.serial, version.label_set]);
    out.list(&columns, |out, &column| out.number(column as u64));
    encode_definition(out, &stored);
}

/// Makes one field again of each pair that stands for an exponential histogram.
fn join_pairs(fields: Vec<Field>, columns: Vec<usize>) -> Result<(Vec<Field>, Vec<usize>)> {
    let mut joined = Vec::<(Field, usize)>::with_capacity(fields.len());
    for (field, column) in fields.into_iter().zip(columns) {
        match joined.last_mut() {
            Some((first, own)) if column.wrapping_sub(*own) == table::ROOT_WORDS => {
                let schema = field.name.rsplit(' ').next().and_then(|schema| schema.parse().ok());
                let schema =
                    schema.filter(|schema| SCHEMAS.contains(schema)).ok_or(Fault::TooNew)?;
                first.field_type = FieldType::Exponential { schema };
            }
            _ => joined.push((field, column)),
        }
    }
    Ok(joined.into_iter().unzip())
}

fn decode_version(from: &mut Decoder) -> Result<Version> {
    let (serial, label_set) = (from.number()?, from.number()?);
    let mut columns = from.list(|from| Ok(from.number()? as usize))?;
    let mut definition = decode_definition(from)?;
    let has_columns = columns.len() == definition.fields.len();
    (definition.fields, columns) = join_pairs(definition.fields, columns)?;
    if !has_columns || !(1..=MAX_WIDTH).contains(&Shape::of(&definition.fields).width) {
        return Err(Fault::Damaged("a kind's definition has impossible fields"));
    }
    Ok(Version { serial, label_set, columns, definition })
}
