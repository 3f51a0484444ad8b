//! Entering and leaving a wait, with the USDT probes for that. A probe is one `nop` until it is traced.

use shmstat_layout::memory::shortage::Shortage;
use shmstat_layout::model::compat::cold_path;
use shmstat_layout::sets::names::NameId;
use shmstat_layout::state::slot::Slot;
use shmstat_layout::state::waits::Frame;

use crate::local::opened::Opened;

/// What entering a wait needs only for a probe, or to say that there was no room.
pub(crate) trait Wait {
    #[cfg(feature = "usdt")]
    fn name(&self) -> &str;
    fn opened(&self) -> Option<&Opened>;
}

#[inline(always)]
pub(super) fn enter<'a>(slot: Slot<'a>, id: NameId, wait: &impl Wait) -> Option<Frame<'a>> {
    let Some(frame) = slot.enter_wait(id) else {
        cold_path();
        wait.opened()?.count(Shortage::SlotDetails);
        return None;
    };
    #[cfg(feature = "usdt")]
    probe::probe!(shmstat, wait_start, frame.address(), wait.name().as_ptr(), wait.name().len());
    Some(frame)
}

#[inline(always)]
pub(super) fn leave(frame: Frame) {
    frame.leave();
    #[cfg(feature = "usdt")]
    probe::probe!(shmstat, wait_end, frame.address());
}
