//! Texts that only the holders of a key can read.
//!
//! A text is *sealed* where it enters a writer, and *opened* in a reader. In between it is an ordinary
//! string, so slots, departures and the history copy and cut it as they do any other.
//!
//! ```text
//! sealed text   attach id │ serial << 1, plus 1 if the text is not ASCII │ the text, encrypted
//! ```
//!
//! Each byte holds seven bits, which makes the whole valid UTF-8. A number is six bits a byte, lowest
//! first, with 0x40 set in all but its last. ASCII takes a byte for a byte, and other text eight for
//! seven. Each of those is XORed with the low bits of one byte of ChaCha20's keystream, so any start
//! of a sealed text opens to a start of the text.
//!
//! The serial is ChaCha20's nonce, and the keystream starts at block `attach id << 9`. No part of it is
//! used twice: a process never repeats a serial, and a forked child has another attach id. That
//! holds for one file, so a copy of a segment that shares its key must not be written to.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};

use crate::model::limits::MAX_TEXT_BYTES;

/// The length of a key.
pub const KEY_BYTES: usize = 32;

const BLOCKS_SHIFT: u32 = 9;
const LONGEST_NUMBERS: usize = 22;
const _: () = assert!(MAX_TEXT_BYTES * 8 / 7 < 64 << BLOCKS_SHIFT);

/// Not of a segment or an attachment, since a process may open one segment several times.
static SERIAL: AtomicU64 = AtomicU64::new(0);

/// How a segment keeps its texts, and whether this process can read them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Secrecy {
    /// As they are.
    #[default]
    Plain,
    /// Sealed with this key.
    Keyed(Key),
    /// Sealed with a key that we lack, and that has this fingerprint.
    Locked([u64; 2]),
}

impl Secrecy {
    pub(crate) fn from_fingerprint(fingerprint: [u64; 2]) -> Self {
        if fingerprint == [0; 2] { Self::Plain } else { Self::Locked(fingerprint) }
    }

    pub(crate) fn fingerprint(&self) -> [u64; 2] {
        match self {
            Self::Plain => [0; 2],
            Self::Keyed(key) => key.fingerprint(),
            Self::Locked(fingerprint) => *fingerprint,
        }
    }

    /// Whether texts are stored as they are.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Plain)
    }

    /// Whether we can neither read texts nor store them.
    pub fn is_locked(&self) -> bool {
        matches!(self, Self::Locked(_))
    }

    /// Gives `store` what the process with this attach id may store for `text`; without the key, nothing.
    /// It is longer than `kept` bytes if the whole would be. It allocates only past about 1 KiB.
    #[inline(never)]
    pub fn seal<T>(
        &self,
        process: u64,
        text: &str,
        kept: usize,
        store: impl FnOnce(&str) -> T,
    ) -> T {
        let key = match self {
            Self::Plain => return store(text),
            Self::Keyed(key) if !text.is_empty() => key,
            _ => return store(""),
        };
        let text = &text.as_bytes()[..text.len().min(kept).min(MAX_TEXT_BYTES)];
        let (serial, wide) = (SERIAL.fetch_add(1, Relaxed), !text.is_ascii());
        let (mut short, mut long) = ([0; 1280], Vec::new());
        let room = LONGEST_NUMBERS + (text.len() * 8).div_ceil(7);
        let out = short.get_mut(..room).unwrap_or_else(|| {
            long.resize(room, 0);
            &mut long
        });
        let start = put_number(out, 0, process);
        let start = put_number(out, start, serial << 1 | u64::from(wide));
        let length = regroup(text, 7 + u32::from(wide), &mut out[start..], 7);
        key.apply(process, serial, &mut out[start..start + length]);
        store(str::from_utf8(&out[..start + length]).unwrap_or_default())
    }

    /// The text that `stored` is, or is the start of; without the key, nothing.
    #[inline]
    pub fn open(&self, stored: String) -> String {
        match self {
            Self::Plain => stored,
            Self::Keyed(key) => key.open(stored.into_bytes()).unwrap_or_default(),
            Self::Locked(_) => String::new(),
        }
    }
}

/// The key of a segment's texts.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(pub [u8; KEY_BYTES]);

impl Key {
    /// The start of the keystream of attach id 0, which no process has. It is never zero.
    fn fingerprint(&self) -> [u64; 2] {
        let mut stream = self.stream(0, 0);
        [stream.next_u64() | 1, stream.next_u64()]
    }

    fn stream(&self, process: u64, serial: u64) -> ChaCha20Rng {
        let mut stream = ChaCha20Rng::from_seed(self.0);
        stream.set_stream(serial);
        // Attach ids count up from 1, so only damage has a higher bit set.
        stream.set_block_pos((process << BLOCKS_SHIFT) & (u64::MAX >> 1));
        stream
    }

    fn apply(&self, process: u64, serial: u64, bytes: &mut [u8]) {
        let (mut stream, mut block) = (self.stream(process, serial), [0; 64]);
        for bytes in bytes.chunks_mut(block.len()) {
            stream.fill_bytes(&mut block);
            bytes.iter_mut().zip(&block).for_each(|(byte, key)| *byte = (*byte ^ key) & 0x7f);
        }
    }

    fn open(&self, mut sealed: Vec<u8>) -> Option<String> {
        let (process, start) = take_number(&sealed, 0)?;
        let (serial, start) = take_number(&sealed, start)?;
        let (body, bits) = (&mut sealed[start..], 7 + (serial & 1) as u32);
        self.apply(process, serial >> 1, body);
        let mut text = vec![0; body.len()];
        regroup(body, 7, &mut text, bits);
        text.truncate(body.len() * 7 / bits as usize);
        // A cut may have fallen inside a character.
        Some(text.utf8_chunks().next()?.valid().into())
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Key(..)")
    }
}

/// Returns where it ends.
fn put_number(out: &mut [u8], at: usize, number: u64) -> usize {
    let more = number >> 6 != 0;
    out[at] = number as u8 & 0x3f | u8::from(more) << 6;
    if more { put_number(out, at + 1, number >> 6) } else { at + 1 }
}

/// The number, and where it ends.
fn take_number(bytes: &[u8], at: usize) -> Option<(u64, usize)> {
    let end = at + bytes.get(at..)?.iter().position(|byte| byte & 0x40 == 0)? + 1;
    Some((bytes[at..end].iter().rfold(0, |number, byte| number << 6 | u64::from(byte & 0x3f)), end))
}

/// Spreads the bits of `bytes`, which hold `from` each, over `out`, `to` in each. Returns how many it filled.
fn regroup(bytes: &[u8], from: u32, out: &mut [u8], to: u32) -> usize {
    if from == to {
        out[..bytes.len()].copy_from_slice(bytes);
        return bytes.len();
    }
    let (mut bits, mut count, mut filled) = (0u32, 0, 0);
    for &byte in bytes {
        (bits, count) = (bits | u32::from(byte) << count, count + from);
        while count >= to {
            out[filled] = (bits & ((1 << to) - 1)) as u8;
            (bits, count, filled) = (bits >> to, count - to, filled + 1);
        }
    }
    if count > 0 {
        out[filled] = bits as u8;
    }
    filled + usize::from(count > 0)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const SECRECY: Secrecy = Secrecy::Keyed(Key([0; KEY_BYTES]));

    fn seal(process: u64, text: &str, kept: usize) -> String {
        SECRECY.seal(process, text, kept, str::to_owned)
    }

    #[test]
    fn every_start_of_a_sealed_text_opens_to_a_start_of_the_text() {
        for text in ["", "a", "SELECT 1\0", "é", "注文 🦀 and then some", &"long é".repeat(300)]
        {
            let sealed = seal(70_000, text, usize::MAX);
            assert_eq!(SECRECY.open(sealed.clone()), text);
            for cut in 0..sealed.len() {
                let opened = SECRECY.open(sealed[..cut].into());
                assert!(text.starts_with(&opened) && opened.len() + 12 >= cut * 7 / 8, "{cut}");
                assert!(cut == 0 || seal(1, text, cut).len() > cut.min(text.len()));
            }
        }
    }

    #[test]
    fn no_keystream_is_used_twice() {
        let (key, mut seen) = (Key([7; KEY_BYTES]), HashSet::new());
        for (process, serial) in [(0, 0), (1, 0), (2, 0), (1, 1), (1 << 40, 0), (1, 1 << 40)] {
            let mut stream = vec![0; MAX_TEXT_BYTES * 8 / 7 + 1];
            key.apply(process, serial, &mut stream);
            assert!(stream.chunks_exact(64).all(|block| seen.insert(block.to_vec())));
        }
        let text = "the same text, twice";
        assert_ne!(seal(1, text, 99)[10..], seal(1, text, 99)[10..]);
    }

    /// Segments outlive releases, so the cipher and the spelling must not change.
    #[test]
    fn the_keystream_is_chacha20s() {
        // With a key and a nonce of zeros, it starts 76 b8 e0 ad a0 f1 3d 90.
        assert_eq!(SECRECY.fingerprint()[0], 0x903d_f1a0_ade0_b876 | 1);
        assert_eq!(
            SECRECY.open(
                String::from_utf8(vec![0x41, 0x1, 0x7, 0x6c, 0x61, 0x11, 0x70, 0x5e, 0x64])
                    .unwrap()
            ),
            "café"
        );
    }
}
