//! Routes: the patterns, such as `/users/{id}`, by which activities are grouped.

use std::cell::RefCell;

use shmstat_layout::memory::access::Writer;
use shmstat_layout::model::compat::cut;
use shmstat_layout::sets::names::{self, MAX_NAME_BYTES, NameId, Sort};

use crate::local::handle_cache::HandleId;
use crate::local::opened::Opened;
use crate::local::owner::Owner;

const REMEMBERED: usize = 256;

type Known = (HandleId, Box<str>, NameId);

thread_local! {
    /// Recent routes, each at a place that its text chooses.
    static KNOWN: RefCell<Vec<Option<Known>>> = const { RefCell::new(Vec::new()) };
}

/// Gives the owner's current activity a route.
pub(crate) fn set(owner: &impl Owner, opened: &Opened, route: &str) {
    let id = id_of(opened, route);
    owner.with_slot(|slot, guards| guards.set_route(slot, id));
}

/// 0 for an empty route, and while the segment has no room for a new one.
pub(crate) fn id_of(opened: &Opened, route: &str) -> NameId {
    let route = cut(route, MAX_NAME_BYTES);
    let place = route.bytes().fold(0usize, |hash, byte| hash.wrapping_mul(31) ^ usize::from(byte));
    let look_up = |known: &RefCell<Vec<Option<Known>>>| {
        // An allocator that records may come back here.
        let mut known = known.try_borrow_mut().ok()?;
        known.resize(REMEMBERED, None);
        let known = &mut known[place % REMEMBERED];
        if known.as_ref().is_none_or(|(key, text, _)| *key != opened.key || **text != *route) {
            let intern = |writer: Writer| names::intern(writer, route, Sort::Route);
            let id = opened.try_with_thread(|mut thread| thread.with_room(intern))?.ok()?;
            *known = Some((opened.key, route.into(), id));
        }
        known.as_ref().map(|known| known.2)
    };
    (!route.is_empty()).then(|| KNOWN.try_with(look_up).ok()?).flatten().unwrap_or(0)
}
