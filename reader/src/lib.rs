//! Reads shmstat segments: exact totals, what each worker is doing, and who has left.
//!
//! A [`Reader`] maps a segment read-only, so it needs only read permission and cannot disturb the
//! server. Each call finishes in bounded time, whatever the writers do and whatever the file holds.
//!
//! ```no_run
//! let snapshot = shmstat_reader::Reader::open("shop")?.snapshot()?;
//! for slot in &snapshot.slots {
//!     println!("{} {} waits for {:?}", slot.process.pid, slot.role, slot.waits.last());
//! }
//! # Ok::<(), shmstat_reader::Error>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

// | Module | Job |
// |---|---|
// | `reader` | Opening a segment, and each way to read it |
// | `session` | One reading: the layout's raw findings as snapshot types |
// | `extent` | How much of the file a reading may touch |
// | `snapshot` | Those types |
// | `clashes` | The kinds that two crates have registered under one name |
// | `lookup` | Finding one series, whatever the order of its labels |
// | `sieve` | Reading a large kind in pieces, for a reader that wants few of its series |
// | `cached` | A view in which each series stays as first read |
// | `combine` | One field's value over several series |
// | `data` | How a kind's own data is kept in a segment |
// | `list` | The segments on this machine |
// | `waits` | The wait events that a segment knows |
// | `difference` | Changes and rates between two snapshots |
// | `files` | Snapshot files, behind the feature of that name |
// | `sampling` | Profiles of where the time goes, behind the feature of that name |
// | `usage` | CPU time and memory of the attached processes |
// | `prometheus` | Prometheus text, OpenMetrics and protobuf, behind the features `prometheus` and `protobuf` |

mod cached;
#[doc(hidden)]
pub mod clashes;
#[doc(hidden)]
pub mod combine;
#[doc(hidden)]
pub mod data;
mod difference;
mod error;
mod extent;
#[cfg(feature = "files")]
mod files;
mod list;
mod lookup;
#[cfg(feature = "prometheus")]
pub mod prometheus;
mod reader;
#[cfg(test)]
mod sample;
#[cfg(feature = "sampling")]
mod sampling;
mod session;
mod sieve;
mod snapshot;
mod usage;
mod waits;

pub use cached::CachedView;
pub use difference::{Difference, FieldDifference, Interruption, KindDifference, SeriesDifference};
pub use error::Error;
#[cfg(feature = "files")]
#[doc(hidden)]
pub use files::SnapshotText;
#[cfg(feature = "files")]
pub use files::{FileError, FileErrorKind};
pub use list::list;
pub use reader::{Reader, SeriesReading, SnapshotOptions};
#[cfg(feature = "sampling")]
pub use sampling::{
    __sampling, BusySlot, Moment, Profile, ProfileRow, Sampler, SamplerOptions, Tally,
};
pub use shmstat_layout::model::definition::{Definition, Field};
pub use shmstat_layout::model::distribution::ExponentialBuckets;
pub use shmstat_layout::model::exit_cause::ExitCause;
pub use shmstat_layout::model::field_type::{Combine, ExportedType, FieldType, Number};
pub use shmstat_layout::model::value::{Buckets, Value};
pub use shmstat_layout::ops::check::Space;
pub use shmstat_layout::sys::OpenError;
#[doc(hidden)]
pub use sieve::Sieve;
pub use snapshot::{
    ActivitySnapshot, Backend, Departure, Exemplar, Exits, KindSnapshot, Process, ProcessSnapshot,
    ProgressSnapshot, SegmentInfo, SeriesSnapshot, Share, Shortages, SkippedKind, SlotSnapshot,
    Snapshot, StateSnapshot, SwitchedOff, TaskPhase, TaskSnapshot, Texts,
};
pub use usage::Usage;
pub use waits::WaitInfo;
