//! The wall clock, and a monotonic clock that every process reads alike.
//!
//! A time namespace shifts `CLOCK_MONOTONIC`, so each process takes its namespace's offset off again.

use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::SystemTime;

use super::os::{COARSE_MONOTONIC, COARSE_REALTIME};
use crate::sys::common::nanoseconds;

const SECOND: i64 = 1_000_000_000;
/// A change of namespace that moves the clock by less than this goes unnoticed.
const TOLERANCE: u64 = 1_000_000;

static OFFSET: AtomicI64 = AtomicI64::new(0);
/// How far apart the two clocks were when the offset was looked up.
static GAP: AtomicU64 = AtomicU64::new(0);

/// Nanoseconds since the Unix epoch.
pub fn wall_clock() -> u64 {
    nanoseconds(SystemTime::now())
}

/// Nanoseconds on a clock that never steps, and that all processes share once they have called
/// [`both_clocks`].
#[inline]
pub fn monotonic_clock() -> u64 {
    namespace_clock(libc::CLOCK_MONOTONIC).saturating_add_signed(OFFSET.load(SeqCst).wrapping_neg())
}

/// The same clock as of the kernel's last tick, a few milliseconds ago. It is much cheaper to read.
#[inline]
pub fn coarse_clock() -> u64 {
    namespace_clock(COARSE_MONOTONIC).saturating_add_signed(OFFSET.load(SeqCst).wrapping_neg())
}

/// One instant on the wall clock and on the monotonic clock.
pub fn both_clocks() -> (u64, u64) {
    let (wall, gap) = wall_clock_and_gap();
    let own = wall.wrapping_sub(gap);
    // The clocks run together, so a child that is in its parent's namespace pays for no look-up.
    if gap.abs_diff(GAP.load(SeqCst)) > TOLERANCE {
        if let Some(offset) = namespace_offset() {
            OFFSET.store(offset, SeqCst);
        }
        GAP.store(gap, SeqCst);
    }
    (wall, own.saturating_add_signed(OFFSET.load(SeqCst).wrapping_neg()))
}

/// The wall clock, and how far it is ahead of the namespace's monotonic clock.
///
/// The coarse clocks stand still between ticks, so they give the gap to the nanosecond. They are
/// believed only if the fine ones agree, which they may not under an emulator.
fn wall_clock_and_gap() -> (u64, u64) {
    let own = || namespace_clock(libc::CLOCK_MONOTONIC);
    let measure = |_| {
        let (before, wall, after) = (own(), wall_clock(), own());
        (after.saturating_sub(before), wall, wall.wrapping_sub(after))
    };
    // We may lose the processor during one measurement, but hardly during all.
    let (doubt, wall, least) = (0..3).map(measure).min().unwrap_or_default();
    let coarse =
        |_| namespace_clock(COARSE_REALTIME).wrapping_sub(namespace_clock(COARSE_MONOTONIC));
    let exact = (0..3).map(coarse).find(|gap| gap.wrapping_sub(least) <= doubt);
    (wall, exact.unwrap_or(least.wrapping_add(doubt / 2)))
}

/// Every activity reads it, and the safe wrapper's copy of the result costs a tenth of that.
#[inline]
fn namespace_clock(clock: libc::clockid_t) -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `now`. A failure leaves that at zero.
    unsafe { libc::clock_gettime(clock, &mut now) };
    now.tv_sec.wrapping_mul(SECOND).wrapping_add(now.tv_nsec) as u64
}

fn namespace_offset() -> Option<i64> {
    let namespace = |path| std::fs::metadata(path).ok().map(|namespace| namespace.ino());
    // The kernel gives only the offsets that this process's children would have.
    if namespace("/proc/self/ns/time")? != namespace("/proc/self/ns/time_for_children")? {
        return None;
    }
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let line = offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    numbers.next()??.checked_mul(SECOND)?.checked_add(numbers.next()??)
}
