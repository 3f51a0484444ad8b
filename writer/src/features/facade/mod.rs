//! A recorder for the `metrics` crate. Each metric name is a kind with free labels and one field.
//!
//! | Module | Job |
//! |---|---|
//! | `versions` | The traits of `metrics`, implemented once for each version of it |
//! | `cache` | Each thread's handles, by key |
//! | `series`, `metric` | What a handle records to, and the kind behind it |
//! | `names` | Names as Prometheus wants them |
//! | `exporter` | Where `metrics-exporter-prometheus` names things otherwise |

mod cache;
mod exporter;
mod metric;
mod names;
pub mod recorder;
mod series;
mod versions;
