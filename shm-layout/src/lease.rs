//! Makes one sampler at a time the one that records.
//!
//! The lease is a header word that holds an attach id. It is tried, never waited for, and taken over
//! only from the dead: a holder that is merely stopped may store again at any moment.

use std::sync::atomic::Ordering::Acquire;

use crate::access::{AttachId, Writer};
use crate::header::SAMPLER_LEASE;

/// The right to add to the profile and the [history](crate::history). Dropping it gives it up.
pub struct Lease<'a>(pub(crate) Writer<'a>);

impl<'a> Lease<'a> {
    /// Takes the lease, unless a live process has it, even this one.
    pub fn try_take(writer: Writer<'a>) -> Option<Self> {
        let word = writer.word(SAMPLER_LEASE);
        let holder = word.get();
        let available = AttachId::from_word(holder).is_none_or(|holder| writer.is_dead(holder));
        // ORDERING(lease): pairs with the drop. After a death, the kernel has ordered us.
        (available && word.cas(holder, writer.id.get(), Acquire)).then(|| Self(writer))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // ORDERING(lease): the next holder sees all that we did.
        self.0.word(SAMPLER_LEASE).release(0);
    }
}
