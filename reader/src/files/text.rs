//! What JSON's numbers cannot hold exactly, as strings. For `#[serde(with)]`.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

/// RFC 3339, from 1970 on. Written in UTC, to the nanosecond.
pub(crate) mod time {
    use jiff::Timestamp;

    use super::*;

    pub(crate) fn serialize<S: Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
        match Timestamp::try_from(*time) {
            Ok(stamp) if *time >= UNIX_EPOCH => out.collect_str(&format_args!("{stamp:.9}")),
            _ => Err(ser::Error::custom("a time is before 1970 or after 9999")),
        }
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<SystemTime, D::Error> {
        let text = String::deserialize(input)?;
        match text.parse::<Timestamp>() {
            Ok(stamp) if stamp >= Timestamp::UNIX_EPOCH => Ok(stamp.into()),
            _ => Err(de::Error::invalid_value(
                de::Unexpected::Str(&text),
                &"a time such as 2026-01-31T12:00:00.5Z",
            )),
        }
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

/// By its name. One of a later release reads as unknown.
pub(crate) mod cause {
    use super::*;
    use crate::ExitCause;

    pub(crate) fn serialize<S: Serializer>(cause: &ExitCause, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(cause.name())
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<ExitCause, D::Error> {
        let name = String::deserialize(input)?;
        Ok(ExitCause::ALL.into_iter().find(|cause| cause.name() == name).unwrap_or_default())
    }
}
