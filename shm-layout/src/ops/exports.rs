//! Keeping two kinds from exporting one name.
//!
//! Finding out which names are taken means looking at every kind. So a thread that registers many in a row
//! remembers what it found, for a time in proportion to what looking cost. The looks then take a fixed
//! part of its time, however many kinds there are.

use std::collections::HashMap;

use crate::counts::kind::{Kind, Region};
use crate::memory::access::{View, Writer};
use crate::model::definition::Definition;
use crate::model::fault::{Fault, Result};
use crate::model::validate::all_exported_names;

/// For each kind that a look met, it is remembered for this many nanoseconds.
const REMEMBERED_FOR: u64 = 4_000;

/// Why a definition could not be registered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegisterError {
    /// See [`Fault`].
    Fault(Fault),
    /// Another kind exports one of its names.
    Collision {
        /// The exported name.
        name: String,
        /// The other kind.
        kind: String,
    },
}

impl From<Fault> for RegisterError {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// The exported names that one thread has seen or asked for.
#[derive(Default)]
pub struct Exports {
    /// From the hash of a name to that of its kind's name; to none if it has several kinds.
    owners: HashMap<u64, Option<u64>>,
    looked_at: u64,
    lifetime: u64,
}

impl Exports {
    /// Fails if another kind exports one of the names of `definition`.
    pub(super) fn reserve(
        &mut self,
        writer: Writer,
        definition: &Definition,
    ) -> Result<(), RegisterError> {
        let hash = |name: &str| writer.geometry().hash(name.as_bytes());
        let names = Vec::from_iter(all_exported_names(definition).map(|name| (hash(&name), name)));
        let owner = hash(&definition.name);
        let is_free = |name| self.owners.get(name).is_none_or(|&other| other == Some(owner));
        // Only a new look refuses, since the other kind may have gone.
        if !(self.is_recent(writer) && names.iter().all(|(name, _)| is_free(name))) {
            self.lifetime = 0;
            let kinds = self.look(*writer, &definition.name, &names)?;
            (self.looked_at, self.lifetime) = (writer.host.wall_clock(), kinds * REMEMBERED_FOR);
        }
        self.owners.extend(names.iter().map(|&(name, _)| (name, Some(owner))));
        Ok(())
    }

    fn is_recent(&self, writer: Writer) -> bool {
        self.lifetime > 0 && writer.host.wall_clock().abs_diff(self.looked_at) < self.lifetime
    }

    /// Says how many kinds there are, unless one but `own` has one of `names`.
    fn look(
        &mut self,
        view: View,
        own: &str,
        names: &[(u64, String)],
    ) -> Result<u64, RegisterError> {
        self.owners.clear();
        let kinds = Kind::all(view)?;
        for (other, kind) in &kinds {
            let hashes = kind.open(view).and_then(Region::exported_hashes);
            if kind.is_removed(view) {
                continue;
            }
            let (hashes, owner) = (hashes?, view.geometry().hash(other.as_bytes()));
            let taken = names.iter().find(|(hash, _)| hashes.binary_search(hash).is_ok());
            if let Some((_, name)) = taken.filter(|_| other != own) {
                return Err(RegisterError::Collision { name: name.clone(), kind: other.clone() });
            }
            for hash in hashes {
                self.owners.entry(hash).and_modify(|owner| *owner = None).or_insert(Some(owner));
            }
        }
        Ok(kinds.len() as u64)
    }
}
