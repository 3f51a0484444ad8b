//! Filling a new segment from a snapshot.

use std::sync::Arc;
use std::time::SystemTime;

use shmstat_layout::counts::kind::Kind;
use shmstat_layout::memory::access::{AttachId, Host, Writer};
use shmstat_layout::memory::identity::Life;
use shmstat_layout::memory::switch::Switch;
use shmstat_layout::model::fault::Fault;
use shmstat_layout::model::validate;
use shmstat_layout::ops::exports::Exports;
use shmstat_layout::ops::restore::{self, RestoreError, Restoring};
use shmstat_layout::sets::member::Times;
use shmstat_layout::sys::{self, SegmentFile};
use shmstat_reader::{KindSnapshot, Snapshot};

use crate::error::Error;

/// Where a new segment's totals come from.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    Snapshot(Arc<Snapshot>),
    #[cfg(feature = "files")]
    File(std::path::PathBuf),
}

impl Origin {
    pub fn restore(&self, file: &SegmentFile) -> Result<(), Error> {
        match self {
            Self::Snapshot(snapshot) => restore(file, snapshot),
            #[cfg(feature = "files")]
            Self::File(path) => match Snapshot::load(path) {
                Err(error) if error.is_not_found() => Ok(()),
                loaded => restore(file, &loaded?),
            },
        }
    }
}

/// Nobody else can reach the file yet, so the restorer needs no lock to be known as alive.
struct Alone<'a>(&'a SegmentFile);

impl Host for Alone<'_> {
    fn life_of(&self, _: AttachId) -> Life {
        Life::Alive
    }

    fn extend(&self, from: usize, to: usize) -> bool {
        self.0.extend(from, to).is_ok()
    }

    fn wall_clock(&self) -> u64 {
        sys::wall_clock()
    }
}

fn restore(file: &SegmentFile, snapshot: &Snapshot) -> Result<(), Error> {
    let host = Alone(file);
    let id =
        AttachId::take(file.writable_header()).ok_or(Fault::Damaged("it has no attach id left"));
    let id = id.map_err(|fault| Error::from_fault("restore", fault))?;
    let writer = file.writer(id, &host);
    restore::set_origin(writer, sys::nanoseconds(snapshot.taken_at));
    let mut exports = Exports::default();
    snapshot
        .kinds
        .iter()
        .filter(|kind| !kind.definition.transient)
        .try_for_each(|kind| restore_kind(writer, kind, &mut exports))?;
    let off = &snapshot.segment.switched_off;
    Switch::Activities.set(file.writable_header(), !off.activities);
    Switch::Waits.set(file.writable_header(), !off.waits);
    off.kinds.iter().try_for_each(|name| {
        let switch_off =
            |kind: Option<Kind>| kind.map(|kind| kind.switch(writer, false)).transpose();
        let switched = Kind::find(*writer, name).and_then(switch_off);
        switched
            .map(drop)
            .map_err(|fault| Error::from_fault(format!("restore kind {name:?}"), fault))
    })
}

fn restore_kind(writer: Writer, kind: &KindSnapshot, exports: &mut Exports) -> Result<(), Error> {
    let name = &kind.definition.name;
    let invalid = |cause: String| Error::invalid(format!("kind {name:?} in the snapshot"), cause);
    let failed = |fault| Error::from_fault(format!("restore kind {name:?}"), fault);
    validate::validate(&kind.definition)
        .and(validate::series_limit(kind.series_limit))
        .map_err(invalid)?;
    if Kind::find(*writer, name).map_err(failed)?.is_some() {
        return Err(invalid("it is there twice".into()));
    }
    let of_kind = times(kind.created_at, kind.reset_at, kind.extremes_reset_at);
    let restoring =
        Restoring::new(writer, &kind.definition, exports, of_kind, kind.series_limit, kind.evicted);
    let mut restoring = restoring.map_err(|error| Error::from_registration(name, error))?;
    for series in &kind.series {
        let labels = (!series.overflow).then_some(series.labels.as_slice());
        let times = times(series.created_at, series.reset_at, series.extremes_reset_at);
        restoring
            .add(labels, series.text.as_deref().unwrap_or_default(), times, &series.total)
            .map_err(|error| match error {
                RestoreError::Invalid(cause) => invalid(cause.into()),
                RestoreError::Fault(fault) => failed(fault),
            })?;
    }
    restoring.finish().map_err(failed)
}

fn times(
    created_at: SystemTime,
    reset_at: Option<SystemTime>,
    extremes_reset_at: Option<SystemTime>,
) -> Times {
    let or_never = |time: Option<SystemTime>| time.map_or(0, sys::nanoseconds);
    Times {
        created_at: sys::nanoseconds(created_at),
        reset_at: or_never(reset_at),
        extremes_reset_at: or_never(extremes_reset_at),
    }
}
