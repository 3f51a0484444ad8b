//! The names of roles, states, routes and wait events, so that a slot holds each in 16 bits.
//!
//! A member never changes, so a wait's help is a member of its own. Its key is `0xff`, the name, `0xff`
//! and the help, which no name can equal, since that byte is not UTF-8.

use std::collections::BTreeMap;

use crate::memory::access::{View, Writer};
use crate::memory::header;
use crate::model::fault::Result;
use crate::model::vocabulary::STANDARD_WAITS;
use crate::sets::member::{Content, Draft};
use crate::sets::set::{self, Set};
use crate::space::heap;

/// A segment may have this many names even when it is nearly full.
const FEW_NAMES: usize = 256;
/// The longest name, in bytes.
pub const MAX_NAME_BYTES: usize = 255;

/// The longest help of a wait, in bytes.
pub const MAX_HELP_BYTES: usize = 1024;
const HELP: u8 = 0xff;
/// The payload of a name that was added as anything but a wait. Format 1 does not say.
const NO_WAIT: u64 = 1;

/// The role of shmstat's own commands and samplers. Profiles leave their slots out.
pub const TOOL_ROLE: &str = "shmstat";

/// A name's id in one segment; 0 is no name.
pub type NameId = u16;

pub(crate) fn set(view: View) -> Set {
    Set::new(view, view.header().part(header::NAMES, set::HEADER_WORDS), 0)
}

/// What a name is for. Names are never removed, and those of routes and waits are the ones that run
/// away, with an id in them. So each sort may go on after the one before it has been refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    /// A route.
    Route,
    /// A wait event.
    Wait,
    /// A role or a state.
    RoleOrState,
    /// A role or a state of shmstat's own.
    Tool,
}

impl Sort {
    /// How many names the segment may have, of all sorts, before one of this sort is refused.
    fn limit(self) -> usize {
        match self {
            Self::Route => 8_192,
            Self::Wait => 16_384,
            Self::RoleOrState => 17_408,
            Self::Tool => 17_472,
        }
    }
}

/// The id of `name`, which every process gets alike.
pub fn intern(writer: Writer, name: &str, sort: Sort) -> Result<NameId> {
    add(writer, name.as_bytes(), sort, 0)
}

/// Gives the wait called `name` a help text, in place of any that it has had.
pub fn describe(writer: Writer, name: &str, help: &str) -> Result<()> {
    let key = [&[HELP], name.as_bytes(), &[HELP], help.as_bytes()].concat();
    add(writer, &key, Sort::Wait, writer.host.wall_clock()).map(drop)
}

/// The name and help of each wait, in order.
pub fn waits(view: View) -> Result<BTreeMap<String, String>> {
    let (mut members, mut waits) = (set(view).members()?, BTreeMap::new());
    members.sort_by_key(|(seen, _)| seen.times.created_at);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    for (seen, key) in &members {
        match Vec::from_iter(key.splitn(3, |&byte| byte == HELP))[..] {
            [name] if seen.payload != NO_WAIT && name.contains(&b':') => {
                let standard = STANDARD_WAITS.iter().find(|wait| wait.0.as_bytes() == name);
                waits.entry(text(name)).or_insert(standard.map_or("", |wait| wait.1).into());
            }
            [[], name, help] => drop(waits.insert(text(name), text(help))),
            _ => {}
        }
    }
    Ok(waits)
}

fn add(writer: Writer, key: &[u8], sort: Sort, created_at: u64) -> Result<NameId> {
    let names = set(*writer);
    let seen = match names.find(key)? {
        Some(seen) => seen,
        None => {
            if sort != Sort::Tool && names.has_room(sort.limit()) && names.would_outgrow(FEW_NAMES)
            {
                heap::require_headroom(writer)?;
            }
            // Only a name that looks like a wait needs saying.
            let payload = if sort != Sort::Wait && key.contains(&b':') { NO_WAIT } else { 0 };
            let draft = || Draft { key, text: "", payload, created_at };
            names.insert(writer, draft, sort.limit())?
        }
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
