//! How a bucket's bound is written. Prometheus takes two spellings of one number for two series.

/// As Go's client writes it: `0.25`, `1.0`, `1e+06`, `2.5e-05`.
pub fn canonical(number: f64) -> String {
    spell(number, 1e6, true)
}

/// As Prometheus itself names a bucket. It has no negative zero.
#[cfg(feature = "protobuf")]
pub(super) fn as_prometheus(number: f64) -> String {
    canonical(number + 0.0)
}

/// As Python's `prometheus_client` writes any number. It is later to give a negative one an exponent.
pub fn as_python(number: f64) -> String {
    spell(number, if number < 0.0 { 1e16 } else { 1e6 }, true)
}

/// The same two for fixed buckets, whose series already have names: a tie is not broken [`to_even`].
pub(super) fn fixed<const OF_PYTHON: bool>(number: f64) -> String {
    spell(number, if OF_PYTHON && number < 0.0 { 1e16 } else { 1e6 }, false)
}

/// As `metrics-exporter-prometheus` writes it: `0.25`, `1`, `1000000`.
pub(super) fn as_rust(number: f64) -> String {
    number.to_string()
}

fn spell(number: f64, exponent_from: f64, is_even: bool) -> String {
    let to_even = |number, shortest, rounded: &dyn Fn(usize) -> String| match is_even {
        true => to_even(number, shortest, rounded),
        false => shortest,
    };
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.into();
    }
    if number == 0.0 || number.is_nan() || (1e-4..exponent_from).contains(&number.abs()) {
        return to_even(number, format!("{number:?}"), &|places| format!("{number:.places$}"));
    }
    let spelled = to_even(number, format!("{number:e}"), &|places| format!("{number:.places$e}"));
    let (digits, exponent) = spelled.split_once('e').unwrap_or_default();
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
}

/// Of two shortest spellings that are equally near, Rust takes the greater, and Go and Python the even one.
fn to_even(number: f64, shortest: String, rounded: impl FnOnce(usize) -> String) -> String {
    let fraction = shortest.split_once('.').filter(|_| shortest.len() > 16);
    let places = fraction.map(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count());
    places.map(rounded).filter(|even| even.parse() == Ok(number)).unwrap_or(shortest)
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
            (2f64.powi(-25), "2.9802322387695312e-08"),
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
