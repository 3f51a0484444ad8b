//! `shmstat._native`, on which the Python package is built. `shmstat/_native.pyi` describes it.
//!
//! No Python code runs while anything here is borrowed or locked, and only reading lets go of the
//! GIL. So a signal handler, a `__del__` and the child of a fork all find everything at rest.
//!
//! | Module | Job |
//! |---|---|
//! | `segment` | Opening a segment |
//! | `kind` | One metric's kind and series, and moving them to another segment |
//! | `shortcuts` | `inc`, `observe`, `labels` and the like, for their usual arguments |
//! | `reading` | Snapshots, as text and as values |
//! | `state` | Activities, waits and progress |
//! | `cell`, `error` | What those share |

mod cell;
mod error;
mod kind;
mod reading;
mod segment;
mod shortcuts;
mod state;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        kind::{Kind, Series},
        reading::{Reader, Reading},
        segment::{Segment, is_in_memory},
        shortcuts::add_shortcut,
        state::{Guard, TaskSlot},
    };

    #[pyfunction]
    fn run_command(py: Python, args: Vec<OsString>) -> u8 {
        py.detach(|| shmstat_cli::run(args))
    }

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        // PyO3 would make this at the first error, under a lock that a fork could catch held.
        module.py().get_type::<pyo3::panic::PanicException>();
        module.add("LARGEST_AMOUNT", crate::shortcuts::LARGEST_AMOUNT)?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
