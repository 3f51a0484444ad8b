//! Statistics for multi-process servers, in shared memory.
//!
//! Workers write their current state and their counts into one [`Segment`]. Any process can read
//! exact totals from it and see what each worker is doing, whether workers exit, are recycled or
//! are killed. There is no collector, nothing to flush, and no call to make after `fork`.
//!
//! ```
//! use shmstat::{Counter, Histogram, Kind, Labels, Segment};
//!
//! #[derive(Labels)]
//! struct Request<'a> { route: &'a str, status: u16 }
//!
//! /// HTTP traffic.
//! #[derive(Kind)]
//! #[kind(labels = Request)]
//! struct Http {
//!     /// Requests answered.
//!     requests: Counter,
//!     /// Time spent answering.
//!     #[field(unit = "seconds", buckets = [0.01, 0.1, 1.0])]
//!     latency: Histogram,
//! }
//!
//! let segment = Segment::unnamed()?;
//! let http = segment.register::<Http>()?;
//! http.update(Request { route: "/cart", status: 200 }, |m| {
//!     m.requests.inc();
//!     m.latency.observe(0.003);
//! });
//!
//! let snapshot = segment.reader().snapshot()?;
//! let totals = Http::totals(&snapshot, Request { route: "/cart", status: 200 });
//! assert_eq!(totals.map(|totals| totals.requests), Some(1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Set-up can fail; recording cannot. What has nowhere to go is counted in [`Shortages`].
//!
//! It records on 64-bit Linux, macOS and FreeBSD. Anywhere else, such as on Windows, the whole API is
//! there and set-up succeeds, but nothing is recorded and no file is touched.
//!
//! | To | Start at |
//! |---|---|
//! | Count | [`Segment::register`] and [`Handle`] |
//! | Show what a thread is doing | [`Segment::activity`] and [`WaitEvent`] |
//! | Show what an async task is doing | [`FutureExt`] and [`TaskSlot`] |
//! | Record from a library | [`Handle::new`], [`waits`] and [`Segment::set_default`] |
//! | Read | [`Reader`] |
#![deny(unsafe_code)]
#![warn(missing_docs)]

// Each layer imports only from those above it in this table. `scripts/lint` reads the table, and
// fails on an import that points back.
//
// | Layer | Job |
// |---|---|
// | `debug` | `Debug` for types that have nothing to show |
// | `error` | Why set-up or upkeep failed |
// | `values` | Labels, numbers and open guards, as plain values |
// | `local` | What a process and its threads hold, across `fork`; all `unsafe` |
// | `segment` | Opening, creating and administering |
// | `counts` | Kinds and their handles |
// | `state` | Roles, states, activities, waits, progress and futures |
// | `features` | Checkpoints, the sampler, and what joins `metrics`, tower and `tracing` |

// For the derives' output.
#[cfg(feature = "tower")]
extern crate self as shmstat;

mod counts;
mod debug;
mod error;
mod features;
mod local;
mod segment;
mod state;
mod values;

pub use counts::dynamic::{DynamicHandle, DynamicSeries, Update};
pub use counts::guard::UpdateGuard;
pub use counts::kind::{Handle, Kind, Series};
pub use error::Error;
#[cfg(feature = "files")]
pub use features::checkpoint::{CheckpointOptions, Checkpoints};
#[cfg(any(feature = "metrics-0-24", feature = "metrics-0-25"))]
pub use features::facade::recorder::MetricsRecorder;
#[cfg(feature = "tower")]
pub use features::http::{HttpBody, HttpFuture, HttpLayer, HttpService};
#[cfg(feature = "sampling")]
pub use features::sampling::{AlwaysOnOptions, AlwaysOnSampler};
#[cfg(feature = "tracing")]
pub use features::spans::SpanLayer;
pub use local::task_slot::TaskWaitGuard;
pub use local::thread_slot::{ThreadSlot, WaitGuard};
pub use segment::admin::Selection;
pub use segment::handle::Segment;
pub use segment::options::SegmentOptions;
#[cfg(feature = "derive")]
pub use shmstat_derive::{Kind, Label, Labels};
pub use shmstat_reader::{
    self as reader, Buckets, Combine, Definition, ExponentialBuckets, ExportedType, Field,
    FieldType, Number, OpenError, Reader, Shortages, Snapshot, Value,
};
pub use state::future::{FutureExt, InSlot, InWait};
pub use state::guards::{ActivityGuard, ProgressGuard};
pub use state::task::TaskSlot;
pub use state::thread::State;
pub use state::wait::WaitEvent;
pub use state::waits;
pub use values::DEFAULT_BUCKETS;
pub use values::changes::Amount;
pub use values::fields::{Counter, Gauge, Maximum, Minimum};
pub use values::histograms::{ExponentialHistogram, Histogram};
pub use values::labels::{Label, LabelValue, Labels};

/// What the derives' output uses. It may change in any release.
#[doc(hidden)]
pub mod __derive {
    pub use shmstat_layout::model::exponential::DEFAULT_SCHEMA;
    pub use shmstat_layout::model::shape::Shape;

    pub use crate::counts::kind::Returns;
    pub use crate::values::fields::{Collector, Position, Preparation};
}

/// Compiles and runs the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/getting-started.md")]
#[doc = include_str!("../../docs/recording.md")]
#[doc = include_str!("../../docs/histograms.md")]
#[doc = include_str!("../../docs/current-state.md")]
#[doc = include_str!("../../docs/exits.md")]
#[doc = include_str!("../../docs/libraries.md")]
#[doc = include_str!("../../docs/reading.md")]
#[doc = include_str!("../../docs/sizing.md")]
#[cfg_attr(all(feature = "axum", feature = "tracing"), doc = include_str!("../../docs/async.md"))]
#[cfg_attr(feature = "files", doc = include_str!("../../docs/production.md"))]
#[cfg_attr(feature = "metrics-0-25", doc = include_str!("../../docs/metrics-crate.md"))]
#[cfg_attr(feature = "prometheus", doc = include_str!("../../docs/prometheus.md"))]
#[cfg_attr(feature = "sampling", doc = include_str!("../../docs/profiling.md"))]
struct Manual;
