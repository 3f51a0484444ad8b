//! Mutable state that the GIL guards, so that it costs no atomic operation and no lock of its own.

use std::cell::RefCell;

use pyo3::Python;

pub struct GilCell<T>(RefCell<T>);

// SAFETY: only a thread that holds the GIL can reach the content; the module is declared to need
// the GIL, and no borrow is kept across a call that could let go of it.
unsafe impl<T: Send> Sync for GilCell<T> {}

impl<T> GilCell<T> {
    pub fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, _attached: Python<'a>) -> &'a RefCell<T> {
        &self.0
    }
}
