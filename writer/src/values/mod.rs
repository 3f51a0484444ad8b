//! What a server hands over: labels, numbers and guards. These are plain values.

pub mod changes;
pub mod extras;
pub mod fields;
pub mod gauge;
pub mod histograms;
pub mod labels;
pub mod open_guards;
pub mod outline;
pub mod scalar;
pub mod sharded;
pub mod trie;

/// Bucket bounds, in seconds, that suit the latency of most requests: 5 ms to 10 s.
pub const DEFAULT_BUCKETS: [f64; 14] =
    [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5, 10.0];
