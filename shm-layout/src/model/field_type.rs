//! The field types, and all that there is to know about each, apart from its arithmetic.
//!
//! Other code asks [`FieldType::traits`] and does not match on the type, so that a new one is a local
//! change. [`merge`](super::merge) has the arithmetic, and CONTRIBUTING.md lists the steps.

use crate::model::codec::{Decoder, Encoder};
use crate::model::exponential::SCHEMAS;
use crate::model::fault::{Fault, Result};

/// How a field's values are recorded and combined.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum FieldType {
    /// Only grows, until a reset.
    Counter,
    /// One value for each process. A reset leaves it alone.
    Gauge {
        /// How the processes' values make a total.
        combine: Combine,
        /// Whether the value of a process that has gone still counts.
        outlives: bool,
    },
    /// Counts of observations by size, with their sum.
    Histogram {
        /// Inclusive upper bounds, finite and rising. One more bucket holds the rest.
        bounds: Vec<f64>,
    },
    /// The least value observed.
    Minimum,
    /// The greatest value observed.
    Maximum,
    /// Counts of observations by size, with their sum, in buckets that need no choosing: each is the
    /// same factor wider than the last. They are those of Prometheus's native histograms.
    Exponential {
        /// Each power of two is cut into 2^schema buckets. It is from -4 to 8.
        schema: i8,
    },
}

/// The sort of number that a field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Number {
    /// `u64` in a counter, `i64` elsewhere.
    Integer,
    /// `f64`.
    Float,
}

/// How the values that processes give a gauge make its total.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// Their sum.
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
    /// The one written last.
    Latest,
    /// Each is shown and exported by itself, with its pid. The total is their sum.
    Each,
}

/// The metric type that an export gives a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExportedType {
    /// Counters and histograms as such; everything else as a gauge.
    Natural,
    /// A histogram as a summary: its count and sum alone.
    Summary,
    /// A gauge as an info metric.
    Info,
    /// A gauge as a state set.
    StateSet,
}

/// Each choice with its name in snapshot files. Its position is its code in a segment, so a new one
/// goes at the end.
pub type Choices<T> = &'static [(T, &'static str)];

/// See [`Choices`].
pub const NUMBERS: Choices<Number> = &[(Number::Integer, "integer"), (Number::Float, "float")];
/// See [`Choices`].
pub const COMBINES: Choices<Combine> = &[
    (Combine::Sum, "sum"),
    (Combine::Min, "min"),
    (Combine::Max, "max"),
    (Combine::Latest, "latest"),
    (Combine::Each, "each"),
];
/// See [`Choices`].
pub const EXPORTED_TYPES: Choices<ExportedType> = &[
    (ExportedType::Natural, "natural"),
    (ExportedType::Summary, "summary"),
    (ExportedType::Info, "info"),
    (ExportedType::StateSet, "stateset"),
];

/// How a field's value changes over time, which decides what resets, rates and differences do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nature {
    /// It accumulates until a reset, and so has a rate.
    Cumulative,
    /// It is the most extreme value since a reset of counts or of extremes.
    Extreme,
    /// It goes up and down, each process has one, and resets leave it alone.
    Level,
}

/// What is known about a field of some type.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// The type's name in JSON.
    pub name: &'static str,
    /// See [`Nature`].
    pub nature: Nature,
    /// How the values of several processes, or of several series, make one.
    pub combine: Combine,
    /// Whether its value is a histogram of either sort, and not one number.
    pub has_buckets: bool,
    /// The type of its metric family on a Prometheus page.
    pub metric_type: &'static str,
    /// What the names of its samples there add to the name of the family.
    pub suffixes: &'static [&'static str],
    /// The label that those samples need.
    pub label: Option<&'static str>,
    /// The other metric types that it may be exported as.
    pub exportable_as: &'static [ExportedType],
}

impl FieldType {
    /// What is known about it.
    #[doc(hidden)]
    pub fn traits(&self) -> Traits {
        let plain = |name, nature, combine| Traits {
            name,
            nature,
            combine,
            has_buckets: false,
            metric_type: "gauge",
            suffixes: &[],
            label: None,
            exportable_as: &[],
        };
        match *self {
            Self::Counter => Traits {
                metric_type: "counter",
                suffixes: &["_total", "_created"],
                ..plain("counter", Nature::Cumulative, Combine::Sum)
            },
            Self::Gauge { combine, .. } => Traits {
                label: (combine == Combine::Each).then_some("pid"),
                exportable_as: &[ExportedType::Info, ExportedType::StateSet],
                ..plain("gauge", Nature::Level, combine)
            },
            Self::Histogram { .. } => Traits {
                has_buckets: true,
                metric_type: "histogram",
                suffixes: &["_bucket", "_count", "_sum", "_created"],
                label: Some("le"),
                exportable_as: &[ExportedType::Summary],
                ..plain("histogram", Nature::Cumulative, Combine::Sum)
            },
            Self::Exponential { .. } => Traits {
                name: "exponential_histogram",
                exportable_as: &[],
                ..Self::Histogram { bounds: Vec::new() }.traits()
            },
            Self::Minimum => plain("minimum", Nature::Extreme, Combine::Min),
            Self::Maximum => plain("maximum", Nature::Extreme, Combine::Max),
        }
    }

    /// Whether it accumulates, and so has a rate.
    #[doc(hidden)]
    pub fn has_rate(&self) -> bool {
        self.traits().nature == Nature::Cumulative
    }

    /// Says what is wrong with a field of this type that holds `number`, if anything.
    pub(crate) fn complaint(&self, number: Number) -> Option<&'static str> {
        let rise = |bounds: &[f64]| {
            bounds.is_sorted_by(|a, b| a < b) && bounds.iter().all(|bound| bound.is_finite())
        };
        match self {
            Self::Histogram { .. } | Self::Exponential { .. } if number != Number::Float => {
                Some("is a histogram, and so must hold floats")
            }
            Self::Histogram { bounds } if !rise(bounds) => Some(
                "has bounds that are not finite and rising; the last bucket, up to infinity, is implied",
            ),
            Self::Exponential { schema } if !SCHEMAS.contains(schema) => {
                Some("has a schema that is not from -4 to 8")
            }
            Self::Gauge { combine: Combine::Each, outlives: true } => {
                Some("shows each process, and so cannot outlive them")
            }
            _ => None,
        }
    }

    pub(crate) fn encode(&self, out: &mut Encoder) {
        match self {
            Self::Counter => out.number(0),
            Self::Gauge { combine, outlives } => {
                out.number(1);
                out.choice(COMBINES, combine);
                out.number((*outlives).into());
            }
            Self::Histogram { bounds } => {
                out.number(2);
                out.list(bounds, |out, bound| out.number(bound.to_bits()));
            }
            Self::Minimum => out.number(3),
            Self::Maximum => out.number(4),
            // Only to measure a definition: `counts::schema` stores one as two other fields.
            Self::Exponential { .. } => out.numbers([0; 48]),
        }
    }

    pub(crate) fn decode(from: &mut Decoder) -> Result<Self> {
        Ok(match from.number()? {
            0 => Self::Counter,
            1 => Self::Gauge { combine: from.choice(COMBINES)?, outlives: from.flag()? },
            2 => Self::Histogram { bounds: from.list(|from| from.number().map(f64::from_bits))? },
            3 => Self::Minimum,
            4 => Self::Maximum,
            _ => return Err(Fault::TooNew),
        })
    }
}
