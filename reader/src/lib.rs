//! Reads shmstat segments.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod snapshot;

pub use shmstat_layout::definition::{Combine, Definition, ExportedType, Field, FieldType, Number};
pub use shmstat_layout::value::{Buckets, Value};
pub use snapshot::*;
