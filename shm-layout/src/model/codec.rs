//! Records of varying length that are written once: numbers and strings, one after another.

use crate::model::fault::{Fault, Result};

const MALFORMED: Fault = Fault::Damaged("a record is cut short or malformed");

/// Numbers are little-endian base 128; a string is its length, then its UTF-8.
#[derive(Default)]
pub(crate) struct Encoder(pub Vec<u8>);

impl Encoder {
    pub fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) {
        numbers.into_iter().for_each(|number| self.number(number));
    }

    /// One of `choices`, by its position.
    pub fn choice<T: PartialEq>(&mut self, choices: &[(T, &str)], choice: &T) {
        self.number(choices.iter().take_while(|(other, _)| other != choice).count() as u64);
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.0.extend_from_slice(bytes);
    }

    pub fn text(&mut self, text: &str) {
        self.bytes(text.as_bytes());
    }

    pub fn list<T>(&mut self, items: &[T], mut encode: impl FnMut(&mut Self, &T)) {
        self.number(items.len() as u64);
        items.iter().for_each(|item| encode(self, item));
    }

    pub fn option<T>(&mut self, item: &Option<T>, encode: impl FnMut(&mut Self, &T)) {
        self.list(item.as_slice(), encode);
    }
}

/// Reads what an [`Encoder`] wrote, from bytes that may be anything.
pub(crate) struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    pub fn number(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first().ok_or(MALFORMED)?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(MALFORMED)
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.number()? != 0)
    }

    /// One of `choices`, by its position.
    pub fn choice<T: Copy>(&mut self, choices: &[(T, &str)]) -> Result<T> {
        Ok(choices.get(self.number()? as usize).ok_or(MALFORMED)?.0)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let len = self.number()? as usize;
        self.0.split_off(..len).ok_or(MALFORMED)
    }

    pub fn text(&mut self) -> Result<String> {
        str::from_utf8(self.bytes()?).map(str::to_owned).map_err(|_| MALFORMED)
    }

    pub fn list<T>(&mut self, mut decode: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.number()?).map(|_| decode(self)).collect()
    }

    pub fn option<T>(&mut self, decode: impl FnMut(&mut Self) -> Result<T>) -> Result<Option<T>> {
        Ok(self.list(decode)?.pop())
    }
}
