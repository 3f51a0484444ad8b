//! Numbers and times for people. None contains a space, so that a table splits into its columns.

use std::time::{Duration, SystemTime};

use shmstat_reader::{Field, Value};

/// Three significant digits, or all of those before the point.
pub fn number(value: f64) -> String {
    let size = value.abs();
    if size != 0.0 && size.is_finite() && !(1e-3..1e15).contains(&size) {
        return format!("{value:.2e}");
    }
    let decimals = [100.0, 10.0, 1.0, 0.1, 0.01].iter();
    let decimals = decimals.filter(|&&limit| size < limit).count();
    let text = format!("{value:.decimals$}");
    match decimals {
        0 => text,
        _ => text.trim_end_matches('0').trim_end_matches('.').into(),
    }
}

pub fn bytes(value: f64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    if !value.is_finite() {
        return number(value);
    }
    // What would round to 1024 of one unit is 1 of the next.
    let rounded = value.abs() * (1024.0 / 1023.5);
    let power = (rounded.max(1.0).log2() as usize / 10).min(UNITS.len() - 1);
    number(value / 1024f64.powi(power as i32)) + UNITS[power]
}

pub fn seconds(value: f64) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    let whole = value.abs() as u64;
    let (minutes, hours, days) = (whole / 60, whole / 3600, whole / 86_400);
    match value.abs() {
        size if !size.is_finite() => number(value),
        0.0 => "0s".into(),
        ..0.9995e-6 => number(value * 1e9) + "ns",
        ..0.9995e-3 => number(value * 1e6) + "µs",
        ..0.9995 => number(value * 1e3) + "ms",
        ..60.0 | 1e12.. => number(value) + "s",
        ..3600.0 => format!("{sign}{minutes}m{:02}s", whole % 60),
        ..86_400.0 => format!("{sign}{hours}h{:02}m", minutes % 60),
        _ => format!("{sign}{days}d{:02}h", hours % 24),
    }
}

pub fn duration(duration: Duration) -> String {
    seconds(duration.as_secs_f64())
}

/// In UTC, to the second.
pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// A quantity in a field's unit. Other units than bytes and seconds belong in the column's title.
pub fn quantity(value: f64, unit: &str) -> String {
    match unit {
        "bytes" => bytes(value),
        "seconds" => seconds(value),
        _ => number(value),
    }
}

/// A field's name, with its unit unless the name or [`quantity`] shows that.
pub fn title(field: &Field) -> String {
    match field.unit.as_str() {
        "bytes" | "seconds" => field.name.clone(),
        unit if field.name.ends_with(unit) => field.name.clone(),
        unit => format!("{}({unit})", field.name),
    }
}

/// A field's value: a plain count exactly, a histogram as its count, and nothing if it is absent.
pub fn value(value: &Value, unit: &str) -> String {
    let scaled = matches!(unit, "bytes" | "seconds");
    match value {
        Value::Unsigned(count) if !scaled => count.to_string(),
        Value::Signed(count) if !scaled => count.to_string(),
        Value::Histogram(buckets) => buckets.count().to_string(),
        Value::Exponential(buckets) => buckets.count().to_string(),
        _ => value.as_f64().map(|n| quantity(n, unit)).unwrap_or_default(),
    }
}

/// `1 kind`, `2 kinds`.
pub fn count(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Parses an argument such as `500ms`, `1m30s` or `2.5` (seconds). For clap's `value_parser`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // Adding a much longer one to an `Instant` would panic.
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
    let duration = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    duration
        .filter(|duration| !duration.is_zero() && *duration <= CENTURY)
        .ok_or_else(|| "give a duration above zero, such as 500ms, 10s, 5m or 1h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_take_the_unit_that_suits_their_size() {
        let cases = [
            (0.0, "", "0"),
            (0.012345, "", "0.0123"),
            (99.99, "", "100"),
            (1234567.8, "", "1234568"),
            (-2.5e-9, "", "-2.50e-9"),
            (1023.0, "bytes", "1023B"),
            (1_073_700_000.0, "bytes", "1GiB"),
            (-1536.0, "bytes", "-1.5KiB"),
            (u64::MAX as f64, "bytes", "16EiB"),
            (f64::INFINITY, "bytes", "inf"),
            (0.000_25, "seconds", "250µs"),
            (0.9999, "seconds", "1s"),
            (-61.0, "seconds", "-1m01s"),
            (3720.0, "seconds", "1h02m"),
            (200_000.0, "seconds", "2d07h"),
            (f64::NEG_INFINITY, "seconds", "-inf"),
        ];
        for (value, unit, expected) in cases {
            assert_eq!(quantity(value, unit), expected);
        }
    }

    #[test]
    fn durations_are_positive_with_or_without_a_unit() {
        assert_eq!(parse_duration("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(parse_duration("2.5"), Ok(Duration::from_millis(2500)));
        for refused in ["0", "0s", "-1", "inf", "1e18", "soon", ""] {
            assert!(parse_duration(refused).is_err(), "{refused}");
        }
    }
}
