//! Wait events: those of one segment, and the statics that a library declares.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use shmstat_layout::memory::switch::Switch;
use shmstat_layout::model::compat::cold_path;
use shmstat_layout::sets::names::{MAX_NAME_BYTES, NameId, Sort};

use crate::error::Error;
use crate::local::handle_cache::LateId;
use crate::local::late::Late;
use crate::local::opened::Opened;
use crate::local::probes::Wait;
use crate::local::thread_slot::WaitGuard;
use crate::segment::default;
use crate::segment::handle::Segment;
use crate::state::name::Name;

/// Something that threads and tasks wait for, named `class:event`.
///
/// The class `cpu` is for phases of work, such as `cpu:parse`, which count as running. The module
/// [`waits`](crate::waits) has the standard events.
///
/// ```
/// # let segment = shmstat::Segment::unnamed()?;
/// let query = segment.wait_event("db:query")?;
/// let _request = segment.activity("GET /cart");
/// let waiting = query.enter();
/// assert_eq!(segment.reader().snapshot()?.slots[0].waits, ["db:query"]);
/// drop(waiting);
/// # Ok::<(), shmstat::Error>(())
/// ```
pub struct WaitEvent {
    // What the hot path needs of the name. Until it has both, it goes the slow way.
    id: AtomicU16,
    key: LateId,
    name: Late<Name, (&'static str, &'static str)>,
}

impl WaitEvent {
    /// An event of the [default segment](Segment::set_default), to be kept in a `static`. While there is
    /// no such segment, it does nothing.
    ///
    /// ```
    /// use shmstat::WaitEvent;
    ///
    /// static FLUSH: WaitEvent = WaitEvent::new("wal:flush", "Waiting for the log to reach the disk.");
    ///
    /// let _waiting = FLUSH.enter();
    /// ```
    ///
    /// # Panics
    ///
    /// Unless `name` is `class:event`, in at most 255 bytes. For a `static`, the compiler says so.
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        assert!(is_class_and_event(name), "name a wait event class:event, as in \"db:query\"");
        assert!(name.len() <= MAX_NAME_BYTES, "a name has at most 255 bytes");
        Self { id: AtomicU16::new(0), key: LateId::unset(), name: Late::declared((name, help)) }
    }

    /// Shows the calling thread as waiting, until the guard is dropped. Waits nest, 12 deep.
    /// This is a few plain stores, and reads no clock.
    ///
    /// While the thread is [polling a task](crate::FutureExt::in_slot), the wait is that task's.
    #[inline(always)]
    pub fn enter(&self) -> WaitGuard {
        if let Some(guard) = WaitGuard::if_cached(self.key.get(), self.id.load(Relaxed), self) {
            return guard;
        }
        cold_path();
        if self.key.is_unset() && default::is_absent() {
            WaitGuard::none()
        } else {
            self.enter_slowly().in_registers()
        }
    }

    #[inline(never)]
    fn enter_slowly(&self) -> WaitGuard {
        let enter = |(opened, id): (&Arc<Opened>, _)| WaitGuard::enter(opened, id, self);
        self.bound().and_then(enter).unwrap_or_else(WaitGuard::none)
    }

    /// Its segment and its id there, unless it lacks either or waits are switched off.
    pub(super) fn wanted(&self) -> Option<(&Arc<Opened>, NameId)> {
        self.bound().filter(|(opened, _)| !opened.is_off(Switch::Waits))
    }

    fn bound(&self) -> Option<(&Arc<Opened>, NameId)> {
        let bind = |&(name, help): &_| default::bind(|segment| segment.name_wait(name, help));
        let name = self.name.get_or_bind(bind).ok()?;
        let id = name.id()?;
        // Stored once, since other threads are reading them.
        if self.id.load(Relaxed) == 0 || self.key.is_unset() {
            self.id.store(id, Relaxed);
            self.key.set(name.key);
        }
        Some((&name.opened, id))
    }

    fn of(name: Late<Name, (&'static str, &'static str)>) -> Self {
        let key = name.get().map_or_else(LateId::unset, |name| LateId::new(name.key));
        Self { id: name.get().map_or(0, Name::known_id).into(), key, name }
    }

    fn text(&self) -> &str {
        self.name.declaration().map_or_else(|name| &*name.text, |declared| declared.0)
    }
}

const fn is_class_and_event(name: &str) -> bool {
    let mut colon = 0;
    while colon < name.len() && name.as_bytes()[colon] != b':' {
        colon += 1;
    }
    colon > 0 && colon + 1 < name.len()
}

impl Wait for WaitEvent {
    #[cfg(feature = "usdt")]
    #[inline(always)]
    fn name(&self) -> &str {
        self.text()
    }

    fn opened(&self) -> Option<&Opened> {
        self.name.get().map(|name| &*name.opened)
    }
}

impl Segment {
    /// Declares a wait event. Its name is `class:event`, such as `db:query`.
    pub fn wait_event(&self, name: &str) -> Result<WaitEvent, Error> {
        self.wait_event_with_help(name, "")
    }

    /// [`wait_event`](Self::wait_event), with a sentence that says what is waited for. `shmstat waits`
    /// shows its first 1,024 bytes.
    pub fn wait_event_with_help(&self, name: &str, help: &str) -> Result<WaitEvent, Error> {
        self.name_wait(name, help).map(Late::Bound).map(WaitEvent::of)
    }

    fn name_wait(&self, name: &str, help: &str) -> Result<Name, Error> {
        if !is_class_and_event(name) {
            return Err(Error::invalid(
                format!("wait event {name:?}"),
                "name it class:event, as in \"db:query\"",
            ));
        }
        Name::with_help(&self.0, "wait event", name, Sort::Wait, help)
    }
}

impl Clone for WaitEvent {
    fn clone(&self) -> Self {
        Self::of(self.name.clone())
    }
}

impl fmt::Debug for WaitEvent {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("WaitEvent").field(&self.text()).finish()
    }
}
