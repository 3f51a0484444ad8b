//! Names as Prometheus wants them, spelled as `metrics-exporter-prometheus` spells them.

use shmstat_layout::model::limits::MAX_IDENTIFIER_BYTES;
use shmstat_layout::model::validate::RESERVED_PREFIX;

/// Leaves room for a unit, a type and `_total`.
const MAX_NAME_BYTES: usize = MAX_IDENTIFIER_BYTES - 55;
/// A unit goes before one of these.
const SAMPLE_SUFFIXES: [&str; 4] = ["_sum", "_count", "_bucket", "_total"];

/// `text` with `_` for each character that is not a letter, a digit or `also`.
fn replace_others(text: &str, also: char) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() || c == also { c } else { '_' }).collect()
}

fn identifier(name: &str, also: char) -> String {
    let name = replace_others(name, also);
    match name.strip_prefix(|c: char| c.is_ascii_digit()) {
        Some(rest) => format!("_{rest}"),
        None if name.is_empty() => "_".into(),
        None => name,
    }
}

pub fn label(name: &str) -> String {
    identifier(name, '_')
}

pub fn metric(name: &str) -> String {
    let mut name = identifier(name, ':');
    if name.starts_with(RESERVED_PREFIX) {
        name.insert_str(0, "exported_");
    }
    if name.len() > MAX_NAME_BYTES {
        // Every process and every build must shorten it alike, which rules out std's hashes.
        let digest = name.bytes().fold(0u64, |sum, byte| sum.wrapping_mul(131) ^ u64::from(byte));
        name = format!("{}_{digest:016x}", &name[..MAX_NAME_BYTES - 17]);
    }
    name
}

/// `name` with `unit` at its end, or before the suffix of a sample.
pub fn with_unit(name: &str, unit: &str) -> String {
    let unit = if unit == "percent" { "ratio" } else { unit };
    let stem = SAMPLE_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
    match stem.ends_with(unit) {
        true => name.into(),
        false => format!("{stem}_{unit}{}", &name[stem.len()..]),
    }
}

/// A setting that differs by metric name.
pub struct Patterns<T> {
    rules: Vec<Rule<T>>,
}

struct Rule<T> {
    start: String,
    /// What comes after the `*`, if there is one.
    end: Option<String>,
    value: T,
}

impl<T> Patterns<T> {
    pub fn new() -> Self {
        Self { rules: Vec::new() }
    }

    pub fn add(&mut self, pattern: &str, value: T) -> Result<(), String> {
        let (start, end) = match pattern.split_once('*') {
            Some((_, end)) if end.contains('*') => return Err("a pattern has one * at most".into()),
            Some(("", end)) => (String::new(), Some(replace_others(end, ':'))),
            Some((start, end)) => (metric(start), Some(replace_others(end, ':'))),
            None => (metric(pattern), None),
        };
        self.rules.push(Rule { start, end, value });
        Ok(())
    }

    /// The setting for a name that has been through [`metric`].
    pub fn get(&self, name: &str) -> Option<&T> {
        let matches = self.rules.iter().filter_map(|Rule { start, end, value }| {
            let rest = name.strip_prefix(start)?;
            match end {
                Some(end) => rest.ends_with(end).then_some((start.len() + end.len(), value)),
                None => rest.is_empty().then_some((usize::MAX, value)),
            }
        });
        matches.max_by_key(|&(length, _)| length).map(|(_, value)| value)
    }
}
