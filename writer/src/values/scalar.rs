//! The numbers that a gauge, a minimum or a maximum can hold. Each is stored as an `i64` or an `f64`.

use std::time::Duration;

use shmstat_reader::{Field, FieldType, Number, Value};

use crate::values::changes::is_addable;

/// What a minimum or maximum can hold.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "a minimum or maximum cannot hold `{Self}`",
    note = "use `i64`, which is the default, `u64`, `f64` or `Duration`"
)]
pub trait Scalar: Copy + Default {
    const NUMBER: Number;
    const IS_DURATION: bool = false;

    /// What is stored for it, unless it has to be refused.
    fn bits(self) -> Option<u64>;
    fn of(value: &Value) -> Option<Self>;
}

/// What a gauge can hold.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "a gauge cannot hold `{Self}`",
    note = "use `i64`, which is the default, `f64` or `Duration`"
)]
pub trait Level: Scalar {}

/// What a gauge can be changed by, since it may fall below zero.
#[doc(hidden)]
pub trait Signed: Level {
    const ONE: Self;

    /// Its bits, unless it may not be added.
    fn addend(self) -> Option<u64>;
    fn negated(self) -> Self;
}

/// A field that holds `T`.
pub(crate) fn field_of<T: Scalar>(name: &str, field_type: FieldType) -> Field {
    Field::new(name, field_type, T::NUMBER).unit(if T::IS_DURATION { "seconds" } else { "" })
}

/// The total of a field that may have no value. `None` if `T` cannot hold it, as when another
/// definition of the field has recorded a negative number.
pub(crate) fn optional_total<T: Scalar>(value: &Value) -> Option<Option<T>> {
    if *value == Value::Absent { Some(None) } else { T::of(value).map(Some) }
}

impl Scalar for i64 {
    const NUMBER: Number = Number::Integer;

    #[inline(always)]
    fn bits(self) -> Option<u64> {
        Some(self.cast_unsigned())
    }

    fn of(value: &Value) -> Option<Self> {
        value.as_i64()
    }
}

impl Scalar for u64 {
    const NUMBER: Number = Number::Integer;

    #[inline(always)]
    fn bits(self) -> Option<u64> {
        i64::try_from(self).ok()?.bits()
    }

    fn of(value: &Value) -> Option<Self> {
        value.as_i64()?.try_into().ok()
    }
}

impl Scalar for f64 {
    const NUMBER: Number = Number::Float;

    #[inline(always)]
    fn bits(self) -> Option<u64> {
        (!self.is_nan()).then_some(self.to_bits())
    }

    fn of(value: &Value) -> Option<Self> {
        value.as_f64()
    }
}

impl Scalar for Duration {
    const NUMBER: Number = Number::Float;
    const IS_DURATION: bool = true;

    #[inline(always)]
    fn bits(self) -> Option<u64> {
        Some(self.as_secs_f64().to_bits())
    }

    /// It stops at the longest duration, as an integer counter stops at its maximum.
    fn of(value: &Value) -> Option<Self> {
        let seconds = value.as_f64().filter(|&seconds| seconds >= 0.0)?;
        Some(Self::try_from_secs_f64(seconds).unwrap_or(Self::MAX))
    }
}

impl Level for i64 {}
impl Level for f64 {}
impl Level for Duration {}

impl Signed for i64 {
    const ONE: Self = 1;

    #[inline(always)]
    fn addend(self) -> Option<u64> {
        self.bits()
    }

    #[inline(always)]
    fn negated(self) -> Self {
        self.saturating_neg()
    }
}

impl Signed for f64 {
    const ONE: Self = 1.0;

    #[inline(always)]
    fn addend(self) -> Option<u64> {
        is_addable(self).then_some(self.to_bits())
    }

    #[inline(always)]
    fn negated(self) -> Self {
        -self
    }
}
