//! A series' values in a file: an object with a key for each field.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Buckets, ExponentialBuckets, Field, FieldType, Number, Value};

/// Above this, a tool that holds numbers as floats may have rounded an integer.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

pub(super) enum Values<'a> {
    ToWrite(&'a [Field], &'a [Value]),
    /// JSON does not tell `5` the counter from `5` the float, and the fields may come later.
    AsRead(Vec<(Key<'a>, Value)>),
}

/// A field's name, not copied unless it has escapes.
#[derive(Deserialize)]
pub(super) struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// A kind's fields, and where each name is among them.
pub(super) struct Fields<'a> {
    fields: &'a [Field],
    positions: HashMap<&'a str, usize>,
}

impl<'a> Fields<'a> {
    pub fn new(fields: &'a [Field]) -> Self {
        let positions = fields.iter().map(|field| field.name.as_str()).zip(0..);
        Self { fields, positions: positions.collect() }
    }

    /// One value for each field, in order and of the field's type.
    pub fn resolve(&self, values: Values) -> Result<Vec<Value>, String> {
        let read = match values {
            Values::ToWrite(_, values) => return Ok(values.to_vec()),
            Values::AsRead(read) => read,
        };
        let mut resolved = vec![None; self.fields.len()];
        for (Key(name), value) in read {
            let position = self.positions.get(&*name);
            let &position = position.ok_or_else(|| format!("the kind has no field {name:?}"))?;
            let value = typed(&self.fields[position], value)
                .map_err(|expected| format!("{name:?} is not {expected}"))?;
            if resolved[position].replace(value).is_some() {
                return Err(format!("{name:?} is there twice"));
            }
        }
        let values = resolved.into_iter().zip(self.fields);
        values
            .map(|(value, field)| match value {
                Some(value) => Ok(value),
                None => {
                    typed(field, Value::Absent).map_err(|_| format!("{:?} is missing", field.name))
                }
            })
            .collect()
    }
}

/// `value` as `field` holds it, or else what it should have been.
fn typed(field: &Field, value: Value) -> Result<Value, String> {
    let integer = match value {
        Value::Unsigned(value) => Some(i128::from(value)),
        Value::Signed(value) => Some(i128::from(value)),
        Value::Float(value) if value.fract() == 0.0 && value.abs() < EXACT_FLOATS => {
            Some(value as i128)
        }
        _ => None,
    };
    let float = value.as_f64().filter(|value| !value.is_nan());
    let (typed, expected) = match (&field.field_type, field.number) {
        (FieldType::Histogram { bounds }, _) => {
            let buckets = bounds.len() + 1;
            return match value.as_buckets() {
                Some(found) if found.counts.len() == buckets => Ok(value),
                _ => Err(format!("a histogram with {buckets} counts")),
            };
        }
        (&FieldType::Exponential { schema }, _) => {
            return match value.as_exponential() {
                Some(found) if found.schema == schema && found.buckets().is_some() => Ok(value),
                _ => Err(format!(
                    "an exponential histogram of schema {schema}, with buckets that are in range, in order and not empty"
                )),
            };
        }
        (FieldType::Counter, Number::Integer) => (
            integer.and_then(|n| n.try_into().ok()).map(Value::Unsigned),
            "an unsigned 64-bit integer",
        ),
        (FieldType::Counter, Number::Float) => {
            (float.filter(|&value| value >= 0.0).map(Value::Float), "a number of at least 0")
        }
        _ if value == Value::Absent => return Ok(value),
        (_, Number::Integer) => {
            (integer.and_then(|n| n.try_into().ok()).map(Value::Signed), "a signed 64-bit integer")
        }
        (_, Number::Float) => (value.as_f64().map(Value::Float), "a number"),
    };
    typed.ok_or_else(|| expected.into())
}

impl Serialize for Values<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::ToWrite(fields, values) => {
                let names = fields.iter().map(|field| &field.name);
                out.collect_map(names.zip(values.iter().map(Json)))
            }
            Self::AsRead(read) => {
                out.collect_map(read.iter().map(|(Key(name), value)| (name, Json(value))))
            }
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Values<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct ValuesVisitor;

        impl<'de> Visitor<'de> for ValuesVisitor {
            type Value = Vec<(Key<'de>, Value)>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object with a value for each field")
            }

            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
                let mut values = Vec::new();
                while let Some((key, Json(value))) = map.next_entry()? {
                    values.push((key, value));
                }
                Ok(values)
            }
        }

        input.deserialize_map(ValuesVisitor).map(Self::AsRead)
    }
}

/// One value. JSON has no infinite numbers, so those are strings.
struct Json<V>(V);

#[derive(Serialize)]
struct Histogram<'a> {
    counts: &'a [u64],
    sum: Json<&'a Value>,
}

#[derive(Serialize)]
struct Exponential<'a> {
    schema: i8,
    positive: &'a [(i32, u64)],
    negative: &'a [(i32, u64)],
    zeros: u64,
    sum: Json<&'a Value>,
}

/// Either sort.
#[derive(Deserialize)]
struct AnyHistogram {
    counts: Option<Vec<u64>>,
    schema: Option<i8>,
    #[serde(default)]
    positive: Vec<(i32, u64)>,
    #[serde(default)]
    negative: Vec<(i32, u64)>,
    #[serde(default)]
    zeros: u64,
    sum: Json<Value>,
}

impl Serialize for Json<&Value> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match *self.0 {
            Value::Unsigned(value) => out.serialize_u64(value),
            Value::Signed(value) => out.serialize_i64(value),
            Value::Float(value) if value.is_finite() => out.serialize_f64(value),
            Value::Float(value) => out.collect_str(&value),
            Value::Histogram(ref buckets) => {
                let sum = Json(&Value::Float(buckets.sum));
                let counts = &buckets.counts;
                Histogram { counts, sum }.serialize(out)
            }
            Value::Exponential(ref buckets) => {
                let ExponentialBuckets { schema, ref positive, ref negative, zeros, sum, .. } =
                    **buckets;
                Exponential { schema, positive, negative, zeros, sum: Json(&Value::Float(sum)) }
                    .serialize(out)
            }
            _ => out.serialize_none(),
        }
    }
}

impl<'de> Deserialize<'de> for Json<Value> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ValueVisitor).map(Json)
    }
}

struct ValueVisitor;

impl<'de> Visitor<'de> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a number, "inf", "-inf", null or a histogram"#)
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Absent)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(Value::Unsigned(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(Value::Signed(value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(Value::Float(value))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        match text {
            "inf" => Ok(Value::Float(f64::INFINITY)),
            "-inf" => Ok(Value::Float(f64::NEG_INFINITY)),
            "NaN" => Ok(Value::Float(f64::NAN)),
            _ => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Value, M::Error> {
        let read = AnyHistogram::deserialize(MapAccessDeserializer::new(map))?;
        let sum = read.sum.0.as_f64();
        let sum = sum.ok_or_else(|| de::Error::custom("a histogram's sum is not a number"))?;
        let Some(schema) = read.schema else {
            let counts = read.counts.ok_or_else(|| de::Error::missing_field("counts"))?;
            return Ok(Value::Histogram(Buckets::new(counts, sum)));
        };
        let mut buckets = ExponentialBuckets::new(schema);
        (buckets.positive, buckets.negative) = (read.positive, read.negative);
        (buckets.zeros, buckets.sum) = (read.zeros, sum);
        Ok(Value::Exponential(buckets.into()))
    }
}
