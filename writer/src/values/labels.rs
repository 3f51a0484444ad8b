//! Label values, and how they are hashed and compared without being formatted or copied.

use std::borrow::Cow;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use shmstat_layout::model::key::Key;

/// The label values of one series, as a struct. Derive it: each field is a label, and a [`Label`].
///
/// A kind that says `#[kind(labels = &Name)]` takes the struct by reference.
pub trait Labels {
    /// The label names.
    const NAMES: &'static [&'static str];

    /// A value for each name, in the same order.
    fn values(&self) -> impl AsRef<[LabelValue<'_>]>;

    /// How many combinations of values there are; 0 unless every label has a fixed set.
    #[doc(hidden)]
    #[inline(always)]
    fn __combinations() -> usize {
        0
    }

    /// Which of those this is.
    #[doc(hidden)]
    #[inline(always)]
    fn __combination(&self) -> usize {
        0
    }
}

impl Labels for () {
    const NAMES: &'static [&'static str] = &[];

    #[inline(always)]
    fn values(&self) -> impl AsRef<[LabelValue<'_>]> {
        []
    }

    #[inline(always)]
    fn __combinations() -> usize {
        1
    }
}

impl<L: Labels> Labels for &L {
    const NAMES: &'static [&'static str] = L::NAMES;

    #[inline(always)]
    fn values(&self) -> impl AsRef<[LabelValue<'_>]> {
        (**self).values()
    }

    #[inline(always)]
    fn __combinations() -> usize {
        L::__combinations()
    }

    #[inline(always)]
    fn __combination(&self) -> usize {
        (**self).__combination()
    }
}

/// One label's value. An integer or an address is formatted only when a thread first meets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LabelValue<'a> {
    /// Any text of up to 4,096 bytes.
    Text(&'a str),
    /// Shown in decimal.
    Unsigned(u64),
    /// Shown in decimal.
    Signed(i64),
    // Addresses are whole words, like the others, which lets the compiler keep a value in registers.
    #[doc(hidden)]
    Ipv4(u64),
    #[doc(hidden)]
    Ipv6(u64, u64),
}

/// A type that can be a label's value: a string, an integer, `bool`, an IP address, or a reference to
/// or an `Option` of one. `None` is the empty text. Derive it for an enum without fields, or implement it.
///
/// ```
/// use shmstat::{Label, LabelValue};
///
/// enum Outcome { Hit, Miss }
///
/// impl Label for Outcome {
///     fn label_value(&self) -> LabelValue<'_> {
///         LabelValue::Text(match self { Self::Hit => "hit", Self::Miss => "miss" })
///     }
/// }
/// ```
pub trait Label {
    /// The value.
    fn label_value(&self) -> LabelValue<'_>;

    /// How many values the type has; 0 unless that is a fixed set.
    #[doc(hidden)]
    #[inline(always)]
    fn __variants() -> usize
    where
        Self: Sized,
    {
        0
    }

    /// Which of those this is.
    #[doc(hidden)]
    #[inline(always)]
    fn __variant(&self) -> usize {
        0
    }
}

macro_rules! labels {
    ($($type:ty),* => |$this:ident| $value:expr) => {$(
        impl Label for $type {
            #[inline(always)]
            fn label_value(&self) -> LabelValue<'_> {
                let $this = self;
                $value
            }
        }
    )*};
}

labels!(str, String, Box<str>, Cow<'_, str>, std::sync::Arc<str> => |text| LabelValue::Text(text));
labels!(u8, u16, u32, u64, usize => |number| LabelValue::Unsigned(*number as _));
labels!(i8, i16, i32, i64, isize => |number| LabelValue::Signed(*number as _));
labels!(Ipv4Addr => |address| LabelValue::Ipv4(address.to_bits().into()));
labels!(Ipv6Addr => |address| {
    let bits = address.to_bits();
    LabelValue::Ipv6((bits >> 64) as u64, bits as u64)
});
labels!(IpAddr => |address| match address {
    IpAddr::V4(address) => address.label_value(),
    IpAddr::V6(address) => address.label_value(),
});

impl Label for bool {
    #[inline(always)]
    fn label_value(&self) -> LabelValue<'_> {
        LabelValue::Text(if *self { "true" } else { "false" })
    }

    #[inline(always)]
    fn __variants() -> usize {
        2
    }

    #[inline(always)]
    fn __variant(&self) -> usize {
        usize::from(*self)
    }
}

impl<T: Label> Label for Option<T> {
    #[inline(always)]
    fn label_value(&self) -> LabelValue<'_> {
        match self {
            Some(label) => label.label_value(),
            None => LabelValue::Text(""),
        }
    }

    #[inline(always)]
    fn __variants() -> usize {
        T::__variants() + usize::from(T::__variants() > 0)
    }

    #[inline(always)]
    fn __variant(&self) -> usize {
        self.as_ref().map_or(T::__variants(), T::__variant)
    }
}

impl<T: Label + ?Sized> Label for &T {
    #[inline(always)]
    fn label_value(&self) -> LabelValue<'_> {
        (**self).label_value()
    }
}

/// Formats it on the stack, since an update that overflows comes here each time.
fn with_address<T>(address: IpAddr, take: impl FnOnce(&str) -> T) -> T {
    // Eight groups of four digits, and the colons between them.
    const LONGEST: usize = 39;
    let mut text = [0; LONGEST];
    let mut rest = &mut text[..];
    let _ = write!(rest, "{address}");
    let len = LONGEST - rest.len();
    take(str::from_utf8(&text[..len]).unwrap_or_default())
}

impl LabelValue<'_> {
    #[inline]
    pub(crate) fn with_text<T>(self, take: impl FnOnce(&str) -> T) -> T {
        match self {
            Self::Text(text) => take(text),
            Self::Unsigned(number) => take(itoa::Buffer::new().format(number)),
            Self::Signed(number) => take(itoa::Buffer::new().format(number)),
            Self::Ipv4(bits) => with_address(Ipv4Addr::from_bits(bits as u32).into(), take),
            Self::Ipv6(high, low) => {
                let bits = u128::from(high) << 64 | u128::from(low);
                with_address(Ipv6Addr::from_bits(bits).into(), take)
            }
        }
    }

    #[inline]
    pub(crate) fn push_to(self, key: &mut Key) {
        self.with_text(|text| key.push(text));
    }

    /// Its length and both ends, made of two loads that may overlap. With [`Self::middle`] they
    /// tell this value from every other.
    #[inline(always)]
    pub(crate) fn ends(self) -> Ends {
        let bytes = match self {
            Self::Text(text) => text.as_bytes(),
            Self::Unsigned(number) => return [u64::MAX, number, 0],
            Self::Signed(number) => return [u64::MAX, number as u64, u64::from(number < 0)],
            Self::Ipv4(bits) => return [u64::MAX - 1, bits, 0],
            Self::Ipv6(high, low) => return [u64::MAX - 2, high, low],
        };
        let len = bytes.len() as u64;
        if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            [len, u64::from_le_bytes(first), u64::from_le_bytes(last)]
        } else if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
            [len, u32::from_le_bytes(first).into(), u32::from_le_bytes(last).into()]
        } else if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
            [len, u64::from(first) << 8 | u64::from(bytes[bytes.len() / 2]), last.into()]
        } else {
            [0; 3]
        }
    }

    /// Whether its ends leave anything out.
    #[inline(always)]
    pub(crate) fn has_middle(self) -> bool {
        matches!(self, Self::Text(text) if text.len() > 16)
    }

    /// Gives `take` what lies between its ends, in the same form.
    #[inline(always)]
    pub(crate) fn middle(self, mut take: impl FnMut(Ends)) {
        let Self::Text(text) = self else { return };
        let Some(last) = text.as_bytes().last_chunk::<16>() else { return };
        let mut rest = &text.as_bytes()[8..];
        // Its last eight bytes are an end.
        while rest.len() > 8 {
            let (pair, after) = rest.split_first_chunk().unwrap_or((last, &[]));
            let pair = u128::from_le_bytes(*pair);
            take([0, pair as u64, (pair >> 64) as u64]);
            rest = after;
        }
    }
}

/// A length or tag, and sixteen bytes of content.
pub(crate) type Ends = [u64; 3];

/// A label value that a series' handle keeps.
#[derive(Clone, Debug)]
pub(crate) enum OwnedValue {
    Text(Box<str>),
    Number(LabelValue<'static>),
}

impl From<LabelValue<'_>> for OwnedValue {
    fn from(value: LabelValue) -> Self {
        match value {
            LabelValue::Text(text) => Self::Text(text.into()),
            LabelValue::Unsigned(number) => Self::Number(LabelValue::Unsigned(number)),
            LabelValue::Signed(number) => Self::Number(LabelValue::Signed(number)),
            LabelValue::Ipv4(bits) => Self::Number(LabelValue::Ipv4(bits)),
            LabelValue::Ipv6(high, low) => Self::Number(LabelValue::Ipv6(high, low)),
        }
    }
}

impl Label for OwnedValue {
    fn label_value(&self) -> LabelValue<'_> {
        match self {
            Self::Text(text) => LabelValue::Text(text),
            Self::Number(number) => *number,
        }
    }
}

impl Label for LabelValue<'_> {
    #[inline(always)]
    fn label_value(&self) -> LabelValue<'_> {
        *self
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_change_to_any_byte_or_to_the_length_changes_the_ends_or_the_middle() {
        let mut seen = HashSet::new();
        for len in 0..70 {
            for changed in 0..=len {
                let text: String =
                    (0..len).map(|at| if at == changed { 'b' } else { 'a' }).collect();
                let value = LabelValue::Text(&text);
                let mut pieces = vec![value.ends()];
                value.middle(|piece| pieces.push(piece));
                assert_eq!(value.has_middle(), pieces.len() > 1);
                assert!(seen.insert(pieces), "{text}");
            }
        }
    }
}
