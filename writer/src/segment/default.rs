//! The process's default segment, to which statics record.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use shmstat_layout::sys;

use crate::error::Error;
use crate::local::late::{Unbound, unless_nested};
use crate::segment::handle::Segment;

const VARIABLE: &str = "SHMSTAT_SEGMENT";

const UNKNOWN: u8 = 0;
const ABSENT: u8 = 1;
const PRESENT: u8 = 2;

static DEFAULT: OnceBox<Segment> = OnceBox::new();
/// Whether there is one, in a single load. It is unknown until the variable has been read.
static STANDING: AtomicU8 = AtomicU8::new(UNKNOWN);

/// The default segment, for libraries that are handed none.
impl Segment {
    /// Makes this the default segment of this process, and of the children that it forks later. Handles
    /// and wait events that are declared as statics record to it from now on.
    ///
    /// Without this call, the default is the segment that the variable `SHMSTAT_SEGMENT` names. It is
    /// opened, or created with the default options, when it is first needed. So to create it with other
    /// options, do that before anything records.
    ///
    /// It fails if another segment is the default already, since that never changes.
    pub fn set_default(&self) -> Result<(), Error> {
        let default = DEFAULT.get_or_init(|| Box::new(self.clone()));
        STANDING.store(PRESENT, Relaxed);
        if default.0.key == self.0.key {
            return Ok(());
        }
        Err(Error::invalid(
            format!("default segment {:?}", self.0.file.name()),
            format!("{:?} is the default already; name one, here or in {VARIABLE}", default.0),
        ))
    }

    /// The default segment, if there is one.
    #[inline]
    pub fn get_default() -> Option<&'static Self> {
        if STANDING.load(Relaxed) == UNKNOWN {
            unless_nested(read_variable);
        }
        DEFAULT.get()
    }
}

#[cold]
fn read_variable() {
    if let Some(name) = std::env::var_os(VARIABLE).filter(|name| !name.is_empty()) {
        match Segment::open_or_create(name) {
            // Another thread may have named one meanwhile.
            Ok(segment) => drop(segment.set_default()),
            Err(error) => sys::warn(format_args!("{VARIABLE} is ignored: {error}")),
        }
    }
    let _ = STANDING.compare_exchange(UNKNOWN, ABSENT, Relaxed, Relaxed);
}

/// Whether there is known to be no default segment.
#[inline(always)]
pub(crate) fn is_absent() -> bool {
    STANDING.load(Relaxed) == ABSENT
}

/// Declares a static in the default segment. Its caller cannot be told of a refusal, so stderr is.
pub(crate) fn bind<T>(declare: impl FnOnce(&Segment) -> Result<T, Error>) -> Result<T, Unbound> {
    let segment = Segment::get_default().ok_or(Unbound::NoSegment)?;
    match unless_nested(|| (!segment.0.is_paused()).then(|| declare(segment))).flatten() {
        Some(Ok(bound)) => Ok(bound),
        None | Some(Err(Error::Attach { .. } | Error::Busy { .. })) => {
            Err(Unbound::Failed(Arc::clone(&segment.0)))
        }
        Some(Err(error)) => {
            unless_nested(|| sys::warn(format_args!("{error}")));
            Err(Unbound::Refused(Arc::clone(&segment.0)))
        }
    }
}
