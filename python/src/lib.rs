//! `shmstat._native`, on which the Python package is built. `shmstat/_native.pyi` describes it.
//!
//! No Python code runs while anything here is borrowed or locked, and only reading and sleeping let
//! go of the GIL. So a signal handler, a `__del__` and the child of a fork all find everything at rest.
//!
//! | Module | Job |
//! |---|---|
//! | `segment` | Opening a segment, and the names in it |
//! | `definition`, `kind`, `carry` | A metric as a kind; its place in a segment; moving its values |
//! | `series`, `target`, `tally` | A metric object; where its updates go; its own values |
//! | `shortcuts` | `inc`, `observe`, `labels` and the like, for their usual arguments |
//! | `epoch` | When a shortcut must not be taken: after a fork, or once the file has gone |
//! | `reading`, `family`, `text` | Snapshots; those as Python's families; those as a page |
//! | `instrument` | OpenTelemetry's instruments, by the names that a page gives them |
//! | `state` | Activities, waits, progress, states and attributes |
//! | `tracker`, `work`, `flight` | The current request or task; one of those; all that are open |
//! | `statements`, `sql`, `peers` | Counts by statement; its text; waits by host or command |
//! | `cell`, `error` | What those share |
//!
//! Where shmstat does not run, this crate is empty and the package does without it.
#![cfg(all(
    any(target_os = "linux", target_os = "macos", target_os = "freebsd"),
    target_pointer_width = "64",
    target_endian = "little"
))]

mod carry;
mod cell;
mod definition;
mod epoch;
mod error;
mod family;
mod flight;
mod instrument;
mod kind;
mod peers;
mod reading;
mod segment;
mod series;
mod shortcuts;
mod sql;
mod state;
mod statements;
mod tally;
mod target;
mod text;
mod tracker;
mod work;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        epoch::{Watch, begin_epoch, epoch},
        kind::Kind,
        reading::{Reader, Reading},
        segment::{Segment, is_needlessly_on_disk},
        series::Series,
        shortcuts::add_shortcut,
        state::{Guard, TaskSlot, set_attribute, set_state},
        statements::Run,
        tally::{Tally, powers_in_use},
        tracker::{Tracker, is_main_interpreter},
        work::Work,
    };

    #[pyfunction]
    fn run_command(py: Python, args: Vec<OsString>) -> u8 {
        py.detach(|| shmstat_cli::run(args))
    }

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        // Importing us turns a free-threaded Python's GIL on, unless it has been told not to.
        let sys = module.py().import("sys")?;
        if let Some(flag) = sys.getattr("flags")?.getattr_opt("gil")?
            && flag.eq(0)?
            && sys.hasattr("_is_gil_enabled")?
            && sys.getattr("abiflags")?.contains("t")?
        {
            let advice = "shmstat needs the GIL; run Python without PYTHON_GIL=0 or -X gil=0";
            return Err(pyo3::exceptions::PyImportError::new_err(advice));
        }
        // PyO3 would make this at the first error, under a lock that a fork could catch held.
        module.py().get_type::<pyo3::panic::PanicException>();
        crate::epoch::follow_forks();
        module.add("SEGMENT_DIRECTORY", shmstat_layout::sys::SEGMENT_DIRECTORY)?;
        module.add("LARGEST_AMOUNT", crate::target::LARGEST_AMOUNT)?;
        module.add("POWERS_OF_TWO", crate::tally::powers_of_two())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
