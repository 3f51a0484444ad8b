//! The limits on a kind and its series.

/// How many series a kind may have unless its definition says otherwise.
pub const DEFAULT_SERIES_LIMIT: u32 = 10_000;
/// The most series that a kind can have. The same bound holds for every set.
pub const MAX_MEMBERS: u32 = 16_000_000;
/// The longest name of a kind, field, label or unit, in bytes.
pub const MAX_IDENTIFIER_BYTES: usize = 255;
/// The most labels of a series.
pub const MAX_LABELS: usize = 32;
/// The longest label value, in bytes.
pub const MAX_LABEL_BYTES: usize = 4096;
/// The most bytes of one series' label values together.
pub const MAX_KEY_BYTES: usize = 32_768;
/// The most bytes of the text that a series carries.
pub const MAX_TEXT_BYTES: usize = 16_384;
/// The most words of an entry's values: one for each counter, extreme, bucket and sum, two for a gauge,
/// and four for an exponential histogram.
pub const MAX_WIDTH: usize = 1024;
/// The most bytes of a definition's names, help texts and bounds together.
pub const MAX_DEFINITION_BYTES: usize = 20_000;
/// The most characters of an exemplar's label names and values together, as in OpenMetrics.
pub const MAX_EXEMPLAR_CHARS: usize = 128;
