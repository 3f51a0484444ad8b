//! Reads shmstat segments.
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod difference;
#[cfg(feature = "files")]
mod files;
#[cfg(test)]
mod sample;
mod snapshot;

pub use difference::{Difference, FieldDifference, Interruption, KindDifference, SeriesDifference};
#[cfg(feature = "files")]
pub use files::{FileError, FileErrorKind};
pub use shmstat_layout::definition::{Combine, Definition, ExportedType, Field, FieldType, Number};
pub use shmstat_layout::value::{Buckets, Value};
pub use snapshot::*;
