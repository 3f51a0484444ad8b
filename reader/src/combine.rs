//! One field's value over several series. They combine as processes do.

use crate::{Combine, Field, Value};

/// How the values of `field` combine.
pub fn combination(field: &Field) -> Combine {
    field.field_type.traits().combine
}

/// Absent if several have a `latest` value, since which was written last is not known.
pub fn all<'a>(combine: Combine, values: impl Iterator<Item = &'a Value>) -> Value {
    let mut values = values.filter(|value| **value != Value::Absent);
    let first = values.next().cloned().unwrap_or_default();
    values.try_fold(first, |merged, value| two(combine, merged, value)).unwrap_or_default()
}

/// `None` for [`Combine::Latest`].
pub fn floats(combine: Combine, a: f64, b: f64) -> Option<f64> {
    match combine {
        Combine::Latest => None,
        Combine::Min => Some(a.min(b)),
        Combine::Max => Some(a.max(b)),
        _ => Some(a + b),
    }
}

/// `None` for [`Combine::Latest`], and for values of different types.
pub(crate) fn two(combine: Combine, first: Value, second: &Value) -> Option<Value> {
    Some(match (combine, first, second) {
        (Combine::Latest, ..) => return None,
        (Combine::Min, Value::Signed(a), &Value::Signed(b)) => Value::Signed(a.min(b)),
        (Combine::Max, Value::Signed(a), &Value::Signed(b)) => Value::Signed(a.max(b)),
        (_, Value::Unsigned(a), &Value::Unsigned(b)) => Value::Unsigned(a.saturating_add(b)),
        (_, Value::Signed(a), &Value::Signed(b)) => Value::Signed(a.saturating_add(b)),
        (_, Value::Float(a), &Value::Float(b)) => Value::Float(floats(combine, a, b)?),
        (_, Value::Histogram(mut a), Value::Histogram(b)) => {
            let counts = a.counts.iter_mut().zip(&b.counts);
            counts.for_each(|(a, b)| *a = a.saturating_add(*b));
            a.sum += b.sum;
            Value::Histogram(a)
        }
        (_, Value::Exponential(a), Value::Exponential(b)) => Value::Exponential(a.plus(b).into()),
        _ => return None,
    })
}
