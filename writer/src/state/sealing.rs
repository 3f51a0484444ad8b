//! Where an activity or the value of an attribute enters a segment whose texts are private.

use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::state::attributes;

use crate::local::opened::Opened;

#[inline(always)]
pub(crate) fn is_plain(opened: &Opened) -> bool {
    opened.file.geometry().secrecy.is_plain()
}

/// `text` as it is to be stored goes to `store`.
#[inline(always)]
pub(crate) fn sealed<T>(opened: &Opened, text: &str, store: impl FnOnce(&str) -> T) -> T {
    if is_plain(opened) { store(text) } else { seal(opened, text, store) }
}

#[cold]
#[inline(never)]
fn seal<T>(opened: &Opened, text: &str, store: impl FnOnce(&str) -> T) -> T {
    let geometry = opened.file.geometry();
    if geometry.secrecy.is_locked() && !text.is_empty() {
        opened.count(Shortage::SlotDetails);
    }
    // No slot keeps more of any text than this.
    let kept = geometry.activity_bytes.max(attributes::VALUE_BYTES);
    match opened.try_with_thread(|thread| thread.writer().id()) {
        Some(process) => geometry.secrecy.seal(process.get(), text, kept, store),
        None => store(""),
    }
}
