//! Noticing that two crates have registered one name, so that their counts are mixed.
//!
//! Only a process that has both can tell. Between processes, another crate under the same name is
//! also what a redeploy looks like, or two programs that share a kind on purpose.

use std::sync::Arc;

use once_cell::race::OnceBox;
use shmstat_reader::clashes;

use crate::local::handle_cache::HandleId;
use crate::local::opened::Opened;
use crate::segment::handle::Segment;
use crate::values::trie::Trie;

/// The crate that came first, by segment and kind. A forked child inherits it, as it does the handles.
static FIRST: OnceBox<Trie<(HandleId, String), &'static str>> = OnceBox::new();

/// Call it once the kind `name` has been registered for a type of the module `origin`, and not from
/// inside an update, since it records. An empty origin is unknown, and clashes with nothing.
pub(crate) fn check(opened: &Arc<Opened>, name: &str, origin: &'static str) {
    let Some(ours) = origin.split("::").next().filter(|name| !name.is_empty()) else { return };
    let firsts = FIRST.get_or_init(|| Box::new(Trie::new()));
    let first = *firsts.get_or_insert(&(opened.key, name.into()), || ours);
    if first != ours
        && let Ok(kind) = Segment(Arc::clone(opened)).register_definition(clashes::definition())
    {
        for origin in [first, ours] {
            kind.update(&[name, origin], |update| update.set(0, 1));
        }
    }
}
