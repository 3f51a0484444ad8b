//! The names of roles, states and wait events.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use shmstat_layout::model::compat::cut;
use shmstat_layout::model::fault::Fault;
use shmstat_layout::sets::names::{self, MAX_HELP_BYTES, MAX_NAME_BYTES, NameId, Sort, TOOL_ROLE};

use crate::error::Error;
use crate::local::handle_cache::HandleId;
use crate::local::opened::Opened;
use crate::local::thread_ref::ThreadRef;

/// A name that the segment is told of as soon as it has room.
pub(crate) struct Name {
    id: AtomicU16,
    pub key: HandleId,
    pub text: Arc<str>,
    help: Option<Arc<str>>,
    sort: Sort,
    pub opened: Arc<Opened>,
}

impl Name {
    /// The id of the role called `text`. With no room for it, no role is better than the parent's.
    pub fn of_role(opened: &Arc<Opened>, text: &str) -> Result<NameId, Error> {
        let sort = if text == TOOL_ROLE { Sort::Tool } else { Sort::RoleOrState };
        Ok(Self::new(opened, "role", text, sort)?.id().unwrap_or(0))
    }

    pub fn new(opened: &Arc<Opened>, what: &str, text: &str, sort: Sort) -> Result<Self, Error> {
        Self::with_help(opened, what, text, sort, "")
    }

    pub fn with_help(
        opened: &Arc<Opened>,
        what: &str,
        text: &str,
        sort: Sort,
        help: &str,
    ) -> Result<Self, Error> {
        if text.is_empty() || text.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(
                format!("{what} {text:?}"),
                format!("a name has 1 to {MAX_NAME_BYTES} bytes"),
            ));
        }
        let this = Self {
            id: AtomicU16::new(0),
            key: opened.key,
            text: text.into(),
            help: (!help.is_empty()).then(|| cut(help, MAX_HELP_BYTES).into()),
            sort,
            opened: Arc::clone(opened),
        };
        match opened.with_thread(|thread| this.intern(thread))? {
            Err(fault) if !fault.is_shortage() => {
                Err(Error::from_fault(format!("add {what} {text:?}"), fault))
            }
            _ => Ok(this),
        }
    }

    fn intern(&self, mut thread: ThreadRef) -> Result<NameId, Fault> {
        let id = thread.with_room(|writer| names::intern(writer, &self.text, self.sort))?;
        self.id.store(id, Relaxed);
        if let Some(help) = &self.help {
            // With no room for its help, a wait does without.
            let _ = thread.with_room(|writer| names::describe(writer, &self.text, help));
        }
        Ok(id)
    }

    #[cold]
    fn intern_late(&self) -> Option<NameId> {
        self.opened.try_with_thread(|thread| self.intern(thread))?.ok()
    }

    /// 0 until the segment has had room for it.
    pub fn known_id(&self) -> NameId {
        self.id.load(Relaxed)
    }

    #[inline(always)]
    pub fn id(&self) -> Option<NameId> {
        match self.id.load(Relaxed) {
            0 => self.intern_late(),
            id => Some(id),
        }
    }
}

impl Clone for Name {
    fn clone(&self) -> Self {
        Self {
            id: self.id.load(Relaxed).into(),
            key: self.key,
            text: Arc::clone(&self.text),
            help: self.help.clone(),
            sort: self.sort,
            opened: Arc::clone(&self.opened),
        }
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.text.fmt(formatter)
    }
}
