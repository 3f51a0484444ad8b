//! What each optional feature of the crate adds.

#[cfg(any(feature = "files", feature = "sampling"))]
mod background;
#[cfg(feature = "files")]
pub mod checkpoint;
#[cfg(feature = "files")]
mod data;
#[cfg(any(feature = "metrics-0-24", feature = "metrics-0-25"))]
pub mod facade;
#[cfg(feature = "tower")]
pub mod http;
#[cfg(feature = "sampling")]
pub mod sampling;
#[cfg(feature = "tracing")]
pub mod spans;
#[cfg(feature = "sampling")]
mod witness;
