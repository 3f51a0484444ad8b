//! Switching parts of the recording off and on, while the server runs.

use shmstat_layout::counts::kind::Kind;
use shmstat_layout::memory::switch::Switch;

use crate::error::Error;
use crate::segment::handle::Segment;

/// Switches. Each acts on every process at once, and stays as it is set for as long as the segment
/// lasts. All are on at first, and [`SegmentInfo`](crate::reader::SegmentInfo) says which are off.
impl Segment {
    /// While this is off, a new activity shows that there is work, and since when, but has no text.
    pub fn switch_activities(&self, on: bool) {
        Switch::Activities.set(self.0.file.writable_header(), on);
    }

    /// While this is off, new waits are not shown, and their time counts as running.
    pub fn switch_waits(&self, on: bool) {
        Switch::Waits.set(self.0.file.writable_header(), on);
    }

    /// While a kind is off, it keeps its totals and counts no more. Its gauges go on changing, since
    /// one that missed a step down would be wrong for ever.
    ///
    /// It fails if there is no such kind.
    pub fn switch_kind(&self, kind: &str, on: bool) -> Result<(), Error> {
        let found = self.administer(&format!("switch kind {kind:?}"), |writer| {
            Kind::find(*writer, kind)?.map_or(Ok(false), |kind| kind.switch(writer, on))
        });
        let missing = || Error::invalid(format!("kind {kind:?}"), "the segment has no such kind");
        found?.then_some(()).ok_or_else(missing)
    }
}
