//! The wait events that a segment knows.

use shmstat_layout::sets::names;

use crate::{Error, Reader};

/// A wait event that has been declared.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WaitInfo {
    /// Its name, as `class:event`.
    pub name: String,
    /// What is waited for; empty if nobody has said.
    pub help: String,
}

impl Reader {
    /// Every wait event that any process has declared, in order of name. One that is a `static` is
    /// declared when it is first entered.
    pub fn waits(&self) -> Result<Vec<WaitInfo>, Error> {
        let waits = self.read(|session| names::waits(session.view))?;
        Ok(waits.into_iter().map(|(name, help)| WaitInfo { name, help }).collect())
    }
}
