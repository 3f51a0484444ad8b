//! How a bucket's bound is written. Prometheus takes two spellings of one number for two series.

/// As Go's client writes it: `0.25`, `1.0`, `1e+06`, `2.5e-05`.
pub fn canonical(number: f64) -> String {
    spell(number, 1e6)
}

/// As Prometheus itself names a bucket. It has no negative zero.
#[cfg(feature = "protobuf")]
pub(super) fn as_prometheus(number: f64) -> String {
    canonical(number + 0.0)
}

/// As Python's `prometheus_client` writes any number. It is later to give a negative one an exponent.
pub fn as_python(number: f64) -> String {
    spell(number, if number < 0.0 { 1e16 } else { 1e6 })
}

/// As `metrics-exporter-prometheus` writes it: `0.25`, `1`, `1000000`.
pub(super) fn as_rust(number: f64) -> String {
    number.to_string()
}

fn spell(number: f64, exponent_from: f64) -> String {
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.into();
    }
    if number == 0.0 || number.is_nan() || (1e-4..exponent_from).contains(&number.abs()) {
        return format!("{number:?}");
    }
    let spelled = format!("{number:e}");
    let (digits, exponent) = spelled.split_once('e').unwrap_or_default();
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_its_shortest_digits_and_an_exponent_only_when_it_is_far_from_one() {
        for (number, spelled) in [
            (0.0, "0.0"),
            (0.1 + 0.2, "0.30000000000000004"),
            (1e-4, "0.0001"),
            (2.5e-5, "2.5e-05"),
            (999_999.0, "999999.0"),
            (1e6, "1e+06"),
            (-1.5e17, "-1.5e+17"),
            (f64::NEG_INFINITY, "-Inf"),
            (f64::NAN, "NaN"),
        ] {
            assert_eq!([canonical(number), as_python(number)], [spelled; 2]);
        }
        assert_eq!([canonical(-2.5e6), as_python(-2.5e6)], ["-2.5e+06", "-2500000.0"]);
    }
}
