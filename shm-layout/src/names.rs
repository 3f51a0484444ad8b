//! The names of roles, states and wait events, so that a slot holds each in 16 bits.

use crate::access::{View, Writer};
use crate::fault::Result;
use crate::header;
use crate::member::{Content, Draft};
use crate::set::{self, Set};

/// The most names that a segment holds. They are never removed.
pub const MAX_NAMES: usize = 16_384;
/// The longest name, in bytes.
pub const MAX_NAME_BYTES: usize = 255;

/// The role of shmstat's own commands and samplers. Profiles leave their slots out.
pub const TOOL_ROLE: &str = "shmstat";

/// A name's id in one segment; 0 is no name.
pub type NameId = u16;

pub(crate) fn set(view: View) -> Set {
    Set::new(view, view.header().part(header::NAMES, set::HEADER_WORDS), 0)
}

/// The id of `name`, which every process gets alike.
pub fn intern(writer: Writer, name: &str) -> Result<NameId> {
    let (names, key) = (set(*writer), name.as_bytes());
    let seen = match names.find(key)? {
        Some(seen) => seen,
        None => names.insert(
            writer,
            || Draft { key, text: "", payload: 0, created_at: 0 },
            MAX_NAMES,
        )?,
    };
    Ok(seen.member.id() as NameId)
}

/// The name with `id`.
pub fn name(view: View, id: NameId) -> Result<Option<String>> {
    let found = set(view).read(id.into(), Content::key)?.filter(|(seen, _)| seen.is_live());
    Ok(found.map(|(_, key)| {
        String::from_utf8_lossy(&key[..key.len().min(MAX_NAME_BYTES)]).into_owned()
    }))
}
