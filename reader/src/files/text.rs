//! What JSON's numbers cannot hold exactly, as strings. For `#[serde(with)]`.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// RFC 3339 in UTC, to the nanosecond.
pub(crate) mod time {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
        // The formatter panics outside the years that it can write.
        const YEAR_10000: u64 = 253_402_300_800;
        match time.duration_since(UNIX_EPOCH) {
            Ok(age) if age.as_secs() < YEAR_10000 => {
                out.collect_str(&humantime::format_rfc3339_nanos(*time))
            }
            _ => Err(ser::Error::custom("a time is before 1970 or after 9999")),
        }
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<SystemTime, D::Error> {
        let text = String::deserialize(input)?;
        humantime::parse_rfc3339(&text).map_err(|_| {
            de::Error::invalid_value(
                de::Unexpected::Str(&text),
                &"a time such as 2026-01-31T12:00:00.5Z",
            )
        })
    }
}

pub(crate) mod optional_time {
    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Time(#[serde(with = "time")] SystemTime);

    pub(crate) fn serialize<S: Serializer>(
        time: &Option<SystemTime>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        time.map(Time).serialize(out)
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(
        input: D,
    ) -> Result<Option<SystemTime>, D::Error> {
        Ok(Option::deserialize(input)?.map(|Time(time)| time))
    }
}

/// 32 hexadecimal digits.
pub(crate) mod id {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(id: &u128, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&format_args!("{id:032x}"))
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<u128, D::Error> {
        let text = String::deserialize(input)?;
        u128::from_str_radix(&text, 16).map_err(|_| {
            de::Error::invalid_value(de::Unexpected::Str(&text), &"32 hexadecimal digits")
        })
    }
}
