//! What a kind is: its name, labels and fields, as a program declares them.

use crate::model::exponential::DEFAULT_SCHEMA;
use crate::model::field_type::{Combine, ExportedType, FieldType, Number};
use crate::model::limits::DEFAULT_SERIES_LIMIT;

/// The description of a kind. `#[derive(Kind)]` makes one; a program can also build one at run time.
///
/// ```
/// # use shmstat_layout::model::definition::{Definition, Field};
/// let http = Definition::new("http")
///     .label("route")
///     .field(Field::counter("requests").help("Requests answered."))
///     .field(Field::histogram("latency", [0.01, 0.1, 1.0]).unit("seconds"));
/// assert_eq!(http.exported_name(&http.fields[1]), "http_latency_seconds");
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Definition {
    /// The name by which processes find the kind.
    pub name: String,
    /// What the kind counts.
    pub help: String,
    /// The label names, in the order in which values are given. None makes a fixed kind.
    pub labels: Vec<String>,
    /// Whether the last label is `role`, filled in with the role of the thread that records.
    pub role_label: bool,
    /// Whether each series names its own labels: its label list is name, value, name, value.
    pub free_labels: bool,
    /// The fields, in the order in which values are shown.
    pub fields: Vec<Field>,
    /// The series limit that registering this definition for the first time sets.
    pub series_limit: u32,
    /// The counter by which a full kind finds its least-used series, to discard them.
    pub evict_by: Option<String>,
    /// Whether a restore leaves this kind out.
    pub transient: bool,
}

impl Definition {
    /// A kind with no labels and no fields yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            help: String::new(),
            labels: Vec::new(),
            role_label: false,
            free_labels: false,
            fields: Vec::new(),
            series_limit: DEFAULT_SERIES_LIMIT,
            evict_by: None,
            transient: false,
        }
    }

    /// Says what the kind counts.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = help.into();
        self
    }

    /// Adds a label.
    #[must_use]
    pub fn label(mut self, name: impl Into<String>) -> Self {
        let before_role = self.labels.len().saturating_sub(usize::from(self.role_label));
        self.labels.insert(before_role, name.into());
        self
    }

    /// Adds a last label, `role`, whose value is the role of the thread that records.
    #[must_use]
    pub fn role_label(mut self) -> Self {
        if !self.role_label {
            self.labels.push("role".into());
            self.role_label = true;
        }
        self
    }

    /// Lets each series name its own labels, given as name, value, name, value.
    #[must_use]
    pub fn free_labels(mut self) -> Self {
        self.free_labels = true;
        self
    }

    /// Adds a field.
    #[must_use]
    pub fn field(mut self, field: Field) -> Self {
        self.fields.push(field);
        self
    }

    /// Sets how many series the kind may have.
    #[must_use]
    pub fn series_limit(mut self, limit: u32) -> Self {
        self.series_limit = limit;
        self
    }

    /// When full, discards the series in which `counter` has grown least, instead of overflowing.
    #[must_use]
    pub fn evict_by(mut self, counter: impl Into<String>) -> Self {
        self.evict_by = Some(counter.into());
        self
    }

    /// Leaves this kind out of every checkpoint and every restore.
    #[must_use]
    pub fn transient(mut self) -> Self {
        self.transient = true;
        self
    }

    /// Whether the kind has no labels, and so one series.
    pub fn is_fixed(&self) -> bool {
        self.labels.is_empty() && !self.free_labels
    }

    /// The position of the field called `name`.
    pub fn field_index(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }

    /// The name of `field`'s metric family: `kind_field_unit`, unless the field gives its own.
    /// Samples add suffixes, such as `_total`.
    pub fn exported_name(&self, field: &Field) -> String {
        if let Some(name) = &field.exported_name {
            return name.clone();
        }
        let mut name = exported_identifier(&format!("{}_{}", self.name, field.name));
        if field.field_type == FieldType::Counter && name.ends_with("_total") {
            name.truncate(name.len() - "_total".len());
        }
        let unit = exported_identifier(&format!("_{}", field.unit));
        if !field.unit.is_empty() && !name.ends_with(&unit) {
            name.push_str(&unit);
        }
        name
    }
}

/// `name` as Prometheus accepts it: other characters than letters, digits and `_` become `_`.
pub fn exported_identifier(name: &str) -> String {
    let lead = name.starts_with(|c: char| c.is_ascii_digit()).then_some('_');
    let rest = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' });
    lead.into_iter().chain(rest).collect()
}

/// Whether Prometheus accepts `name` for a metric.
pub(crate) fn is_metric_name(name: &str) -> bool {
    let name = name.replace(':', "_");
    !name.is_empty() && exported_identifier(&name) == name
}

/// The name and value of each label of a series whose label list is `labels`.
pub fn label_pairs<'a>(
    definition: &'a Definition,
    labels: &'a [String],
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let free = if definition.free_labels { labels } else { &[] };
    let free = free.as_chunks().0.iter().map(|[name, value]| (name, value));
    let pairs = definition.labels.iter().zip(labels).chain(free);
    pairs.map(|(name, value)| (name.as_str(), value.as_str()))
}

/// The names and values in a list of free labels, sorted, so that two orders of one list are equal.
/// There are none if a name lacks its value.
pub fn sorted_pairs(labels: &[impl AsRef<str>]) -> Option<Vec<[&str; 2]>> {
    let (pairs, []) = labels.as_chunks::<2>() else { return None };
    let mut pairs = Vec::from_iter(pairs.iter().map(|pair| pair.each_ref().map(AsRef::as_ref)));
    pairs.sort_unstable();
    Some(pairs)
}

/// Whether `labels` are the [`sorted_pairs`] `wanted`, in any order.
pub fn has_pairs(labels: &[String], wanted: &[[&str; 2]]) -> bool {
    // Nearly every series fails before it has to be sorted.
    labels.len() == 2 * wanted.len()
        && wanted.iter().all(|[_, value]| labels.iter().any(|label| label == value))
        && sorted_pairs(labels).is_some_and(|pairs| pairs == wanted)
}

/// One value that every series of a kind has.
///
/// A field keeps its totals across a redeploy while its name, type, number and unit stay the same.
/// Giving it a unit where it had none is no change.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Field {
    /// Its name within the kind.
    pub name: String,
    /// How its values are recorded and combined.
    pub field_type: FieldType,
    /// Whether it holds integers or floats. Histograms observe floats.
    pub number: Number,
    /// Its unit, such as `seconds` or `bytes`; empty for a plain count.
    pub unit: String,
    /// What it measures.
    pub help: String,
    /// The name of its metric family, taken verbatim, in place of the conventional one.
    pub exported_name: Option<String>,
    /// The metric type that an export gives it.
    pub exported_type: ExportedType,
}

impl Field {
    /// A field of any type.
    pub fn new(name: impl Into<String>, field_type: FieldType, number: Number) -> Self {
        Self {
            name: name.into(),
            field_type,
            number,
            unit: String::new(),
            help: String::new(),
            exported_name: None,
            exported_type: ExportedType::Natural,
        }
    }

    /// An integer that only grows.
    pub fn counter(name: impl Into<String>) -> Self {
        Self::new(name, FieldType::Counter, Number::Integer)
    }

    /// An integer that each process sets, and that goes when the process does.
    pub fn gauge(name: impl Into<String>, combine: Combine) -> Self {
        let field_type = FieldType::Gauge { combine, outlives: false };
        Self::new(name, field_type, Number::Integer)
    }

    /// Counts of observations up to each of `bounds`, and above the last, with their sum.
    pub fn histogram(name: impl Into<String>, bounds: impl Into<Vec<f64>>) -> Self {
        let bounds = bounds.into();
        Self::new(name, FieldType::Histogram { bounds }, Number::Float)
    }

    /// A histogram with no buckets to choose. Each of its percentiles is within 5% of the true one.
    pub fn exponential(name: impl Into<String>) -> Self {
        Self::new(name, FieldType::Exponential { schema: DEFAULT_SCHEMA }, Number::Float)
    }

    /// Makes an exponential histogram cut each power of two into 2^`schema` buckets. It is from -4 to
    /// 8, and 3 by default. Each step up halves the error of a percentile, and doubles the memory.
    #[must_use]
    pub fn schema(mut self, schema: i8) -> Self {
        if let FieldType::Exponential { schema: own } = &mut self.field_type {
            *own = schema;
        }
        self
    }

    /// The least integer observed.
    pub fn minimum(name: impl Into<String>) -> Self {
        Self::new(name, FieldType::Minimum, Number::Integer)
    }

    /// The greatest integer observed.
    pub fn maximum(name: impl Into<String>) -> Self {
        Self::new(name, FieldType::Maximum, Number::Integer)
    }

    /// Holds floats instead of integers.
    #[must_use]
    pub fn float(mut self) -> Self {
        self.number = Number::Float;
        self
    }

    /// Makes a gauge keep the values of processes that have gone, as every other field does.
    #[must_use]
    pub fn outlives(mut self) -> Self {
        if let FieldType::Gauge { outlives, .. } = &mut self.field_type {
            *outlives = true;
        }
        self
    }

    /// Sets the unit. Prefer base units: `seconds`, `bytes`.
    #[must_use]
    pub fn unit(mut self, unit: impl Into<String>) -> Self {
        self.unit = unit.into();
        self
    }

    /// Says what the field measures.
    #[must_use]
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help = help.into();
        self
    }

    /// Names the metric family, verbatim and without a suffix such as `_total`.
    #[must_use]
    pub fn exported_name(mut self, name: impl Into<String>) -> Self {
        self.exported_name = Some(name.into());
        self
    }

    /// Sets the metric type that an export gives the field.
    #[must_use]
    pub fn exported_type(mut self, exported_type: ExportedType) -> Self {
        self.exported_type = exported_type;
        self
    }

    /// Whether `other` would carry on this field's totals: only its help or its export differs,
    /// or one of the two names no unit.
    #[doc(hidden)]
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.name, &self.field_type, self.number)
            == (&other.name, &other.field_type, other.number)
            && (self.unit == other.unit || self.unit.is_empty() || other.unit.is_empty())
    }

    /// A histogram's upper bounds; empty for other fields.
    pub fn bounds(&self) -> &[f64] {
        match &self.field_type {
            FieldType::Histogram { bounds } => bounds,
            _ => &[],
        }
    }

    /// What the names of this field's exported samples add to the name of its family.
    #[doc(hidden)]
    pub fn sample_suffixes(&self) -> &'static [&'static str] {
        match self.exported_type {
            ExportedType::Summary => &["_count", "_sum", "_created"],
            ExportedType::Info => &["_info"],
            _ => self.field_type.traits().suffixes,
        }
    }
}
