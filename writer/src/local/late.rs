//! What a handle has of its segment. A static gets that at its first use after there is a default one.

use std::cell::Cell;
use std::sync::Arc;

use once_cell::race::OnceBox;

use crate::local::opened::Opened;

/// Why a static has no `T`.
pub(crate) enum Unbound {
    /// There is no default segment yet.
    NoSegment,
    /// The default segment could not take it this time.
    Failed(Arc<Opened>),
    /// The default segment never will.
    Refused(Arc<Opened>),
}

thread_local! {
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

/// Setting up allocates, and an allocator may record to a static.
pub(crate) fn unless_nested<T>(work: impl FnOnce() -> T) -> Option<T> {
    let done = (!IS_BUSY.replace(true)).then(work)?;
    IS_BUSY.set(false);
    Some(done)
}

/// A `T`, or the declaration `D` from which to make one. It takes no lock, so a fork cannot strand it.
pub(crate) enum Late<T, D> {
    Bound(T),
    Declared(D, OnceBox<Result<T, Arc<Opened>>>),
}

impl<T, D> Late<T, D> {
    pub const fn declared(declaration: D) -> Self {
        Self::Declared(declaration, OnceBox::new())
    }

    pub fn get(&self) -> Option<&T> {
        match self {
            Self::Bound(bound) => Some(bound),
            Self::Declared(_, once) => once.get()?.as_ref().ok(),
        }
    }

    /// The declaration, or the `T` that there was from the start.
    #[inline(always)]
    pub fn declaration(&self) -> Result<&D, &T> {
        match self {
            Self::Bound(bound) => Err(bound),
            Self::Declared(declaration, _) => Ok(declaration),
        }
    }

    pub fn get_or_bind(&self, bind: impl FnOnce(&D) -> Result<T, Unbound>) -> Result<&T, Unbound> {
        let (declaration, once) = match self {
            Self::Bound(bound) => return Ok(bound),
            Self::Declared(declaration, once) => (declaration, once),
        };
        let settled = once.get_or_try_init(|| {
            let settled = match bind(declaration) {
                Ok(bound) => Ok(bound),
                Err(Unbound::Refused(opened)) => Err(opened),
                Err(unbound) => return Err(unbound),
            };
            unless_nested(|| Box::new(settled)).ok_or(Unbound::NoSegment)
        });
        settled?.as_ref().map_err(|opened| Unbound::Refused(Arc::clone(opened)))
    }
}

impl<T: Clone, D: Clone> Clone for Late<T, D> {
    fn clone(&self) -> Self {
        match self {
            Self::Bound(bound) => Self::Bound(bound.clone()),
            Self::Declared(declaration, once) => match once.get() {
                Some(Ok(bound)) => Self::Bound(bound.clone()),
                _ => Self::Declared(declaration.clone(), once.clone()),
            },
        }
    }
}
