//! "Is that process still there?" [`presence`](super::presence) is the other side.
//!
//! Calling the living dead loses counts, since a fold then frees memory that they still write to.
//! Calling the dead living only costs space. So a process is [`Life::Dead`] only on proof.

use std::cell::OnceCell;

use super::descriptor::Descriptor;
use super::file::SegmentFile;
use super::os;
use super::pids::{self, PidNamespace};
use super::presence;
use crate::memory::access::{AttachId, View};
use crate::memory::identity::{Life, Sign};
use crate::state::roster::Roster;
use crate::state::slot::SlotData;

/// Asks about any number of processes, over a short time.
pub struct Probe<'a> {
    segment: &'a SegmentFile,
    view: View<'a>,
    descriptor: Option<&'a Descriptor<'a>>,
    roster: Roster,
    namespace: OnceCell<PidNamespace>,
}

impl<'a> Probe<'a> {
    /// Without a descriptor no lock can be seen, and it goes by pids alone.
    pub fn new(
        segment: &'a SegmentFile,
        view: View<'a>,
        descriptor: Option<&'a Descriptor<'a>>,
    ) -> Self {
        Self { segment, view, descriptor, roster: Roster::default(), namespace: OnceCell::new() }
    }

    /// Who `process` is; nobody once it has been folded.
    pub fn tenant(&mut self, process: AttachId) -> Option<&SlotData> {
        self.roster.tenant(self.view, process).ok()?
    }

    /// Whether `process` may still store.
    pub fn life_of(&mut self, process: AttachId) -> Life {
        if let Some(pid) = process.pid() {
            return match self.is_near(self.segment.opened_in) {
                true => pids::life_of(pid, 0, None),
                false => Life::Alive,
            };
        }
        let locked = self.descriptor.map(|file| self.segment.kept.is_locked(file, process));
        match locked {
            Some(Ok(true)) => Life::Alive,
            Some(Ok(false)) => self.life_without_lock(process),
            _ => match self.tenant(process).cloned().map(|slot| self.life_by_pid(process, &slot)) {
                Some(Life::Dead) => Life::Dead,
                _ => Life::Alive,
            },
        }
    }

    /// Whether a process that runs has `pid` in `namespace`. It is no proof that this is the one that
    /// attached. But unlike a lock, it takes no longer to ask about when there are many.
    pub fn is_running(&self, pid: u32, namespace: u64) -> bool {
        self.is_near(PidNamespace(namespace)) && os::is_running(pid)
    }

    fn life_without_lock(&mut self, process: AttachId) -> Life {
        let unreliable = self.segment.needs_portable_backend();
        if !unreliable && !Sign::any_announced(self.view.header()) {
            return Life::Dead;
        }
        let slot = match self.roster.tenant(self.view, process) {
            Ok(Some(slot)) => slot.clone(),
            // It never got as far as saying who it is, and so has no entries.
            Ok(None) => return Life::Dead,
            Err(_) => return Life::Alive,
        };
        match slot.identity.sign {
            Sign::MappedLock | Sign::Detached => Life::Dead,
            Sign::UncheckedLock if !unreliable => Life::Dead,
            Sign::UncheckedLock | Sign::ClassicLock => self.life_by_pid(process, &slot),
            Sign::Pid | Sign::Unknown => Life::Alive,
        }
    }

    fn life_by_pid(&self, process: AttachId, slot: &SlotData) -> Life {
        let identity = slot.identity;
        if !self.is_near(PidNamespace(identity.pid_namespace)) {
            // Its pid means nothing here, but its own word that it was leaving is a second sign.
            return if slot.orderly_at != 0 && self.descriptor.is_some() {
                Life::Dead
            } else {
                Life::Unconfirmed
            };
        }
        let has_marker = matches!(identity.sign, Sign::MappedLock | Sign::ClassicLock);
        let marker = has_marker.then(|| presence::marker_offset(self.segment, process));
        pids::life_of(identity.pid, identity.start_tag, marker)
    }

    fn is_near(&self, namespace: PidNamespace) -> bool {
        self.namespace.get_or_init(PidNamespace::current).is(namespace)
    }
}
