//! Describing a kind. Zero is the default of every member, so an initialiser names only what it needs.

use std::ffi::c_char;

use shmstat::{Combine, DEFAULT_BUCKETS, Definition, Field, FieldType};

use crate::arguments::{array, optional, string};
use crate::status::{Failure, invalid};

/// A number that only grows.
pub const SHMSTAT_COUNTER: u32 = 0;
/// A number that each process sets, and that goes when the process does.
pub const SHMSTAT_GAUGE: u32 = 1;
/// Counts of observations up to each of some bounds, with their sum.
pub const SHMSTAT_HISTOGRAM: u32 = 2;
/// A histogram with no bounds to choose.
pub const SHMSTAT_EXPONENTIAL: u32 = 3;
/// The least number observed.
pub const SHMSTAT_MINIMUM: u32 = 4;
/// The greatest number observed.
pub const SHMSTAT_MAXIMUM: u32 = 5;

/// A gauge's total is the sum of the processes' values.
pub const SHMSTAT_SUM: u32 = 0;
/// The least of them.
pub const SHMSTAT_MIN: u32 = 1;
/// The greatest.
pub const SHMSTAT_MAX: u32 = 2;
/// The one that was written last.
pub const SHMSTAT_LATEST: u32 = 3;
/// Each is shown by itself, with its pid.
pub const SHMSTAT_EACH: u32 = 4;

/// One value that every series of a kind has. Only `name` is needed; leave the rest at zero.
#[repr(C)]
pub struct shmstat_field {
    pub name: *const c_char,
    /// `SHMSTAT_COUNTER` to `SHMSTAT_MAXIMUM`.
    pub r#type: u32,
    pub help: *const c_char,
    /// Such as "seconds" or "bytes".
    pub unit: *const c_char,
    /// The name of its metric family, in place of KIND_FIELD_UNIT.
    pub exported_name: *const c_char,
    /// Whether it holds floats instead of integers. A histogram always does.
    pub is_float: bool,
    /// Of a gauge: whether the values of processes that have gone still count.
    pub outlives: bool,
    /// Of a gauge: `SHMSTAT_SUM` to `SHMSTAT_EACH`.
    pub combine: u32,
    /// Of a histogram: its rising upper bounds. If null, 14 from 0.005 to 10.
    pub bounds: *const f64,
    pub bound_count: usize,
    /// Of an exponential histogram, from -7 to 5: each step up halves the error of a percentile,
    /// which is 5% at 0. Its schema in Prometheus is 3 more.
    pub precision: i8,
}

/// A kind. Only `name` and the fields are needed; leave the rest at zero.
#[repr(C)]
pub struct shmstat_definition {
    pub name: *const c_char,
    pub help: *const c_char,
    /// The names of its labels.
    pub labels: *const *const c_char,
    pub label_count: usize,
    /// An update names a field by its position here.
    pub fields: *const shmstat_field,
    pub field_count: usize,
    /// How many series it may have, past which updates go to its overflow series. If 0, 10,000.
    pub series_limit: u32,
    /// The name of a counter. When the kind is full, it discards the series in which that has grown least.
    pub evict_by: *const c_char,
    /// Whether it has a last label, `role`, which is filled in with the role of the thread that records.
    pub role_label: bool,
    /// Whether each series names its own labels, as name, value, name, value.
    pub free_labels: bool,
    /// Whether checkpoints leave it out.
    pub transient: bool,
}

impl shmstat_field {
    /// # Safety
    ///
    /// Its pointers follow the header's rules.
    unsafe fn read(&self) -> Result<Field, Failure> {
        // SAFETY: the caller's promise.
        let (name, help, unit, exported_name, bounds) = unsafe {
            (
                string("a field's name", self.name)?,
                optional("a field's help", self.help)?,
                optional("a field's unit", self.unit)?,
                optional("a field's exported name", self.exported_name)?,
                array(self.bounds, self.bound_count),
            )
        };
        let wrong = |cause: String| invalid(format!("invalid field {name:?}: {cause}"));
        let combine = match self.combine {
            SHMSTAT_SUM => Combine::Sum,
            SHMSTAT_MIN => Combine::Min,
            SHMSTAT_MAX => Combine::Max,
            SHMSTAT_LATEST => Combine::Latest,
            SHMSTAT_EACH => Combine::Each,
            other => return Err(wrong(format!("{other} is no way to combine"))),
        };
        let mut field = match self.r#type {
            SHMSTAT_COUNTER => Field::counter(name),
            SHMSTAT_GAUGE => Field::gauge(name, combine),
            SHMSTAT_HISTOGRAM if self.bounds.is_null() => Field::histogram(name, DEFAULT_BUCKETS),
            SHMSTAT_HISTOGRAM => Field::histogram(name, bounds),
            SHMSTAT_EXPONENTIAL => Field::exponential(name),
            SHMSTAT_MINIMUM => Field::minimum(name),
            SHMSTAT_MAXIMUM => Field::maximum(name),
            other => return Err(wrong(format!("there is no type {other}"))),
        };
        // Forgetting the type would else make a counter, which refuses every observation.
        let misplaced = [
            ("`bounds`", !self.bounds.is_null(), SHMSTAT_HISTOGRAM),
            ("`precision`", self.precision != 0, SHMSTAT_EXPONENTIAL),
            ("`combine`", self.combine != 0, SHMSTAT_GAUGE),
            ("`outlives`", self.outlives, SHMSTAT_GAUGE),
        ];
        if let Some((member, ..)) =
            misplaced.iter().find(|(_, is_set, of)| *is_set && *of != self.r#type)
        {
            return Err(wrong(format!("its type has no {member}")));
        }
        if let FieldType::Exponential { schema } = &mut field.field_type {
            *schema = schema.saturating_add(self.precision);
        }
        field.exported_name = exported_name.map(String::from);
        let field = field.help(help.unwrap_or_default()).unit(unit.unwrap_or_default());
        let field = if self.is_float { field.float() } else { field };
        Ok(if self.outlives { field.outlives() } else { field })
    }
}

impl shmstat_definition {
    /// # Safety
    ///
    /// Its pointers follow the header's rules.
    pub(crate) unsafe fn read(&self) -> Result<Definition, Failure> {
        // SAFETY: the caller's promise.
        let mut kind = unsafe {
            let mut kind = Definition::new(string("a kind's name", self.name)?);
            kind.help = optional("a kind's help", self.help)?.unwrap_or_default().into();
            kind.evict_by = optional("`evict_by`", self.evict_by)?.map(String::from);
            for &label in array(self.labels, self.label_count) {
                kind = kind.label(string("a label's name", label)?);
            }
            for field in array(self.fields, self.field_count) {
                kind = kind.field(field.read()?);
            }
            kind
        };
        if self.series_limit != 0 {
            kind.series_limit = self.series_limit;
        }
        (kind.free_labels, kind.transient) = (self.free_labels, self.transient);
        Ok(if self.role_label { kind.role_label() } else { kind })
    }
}
