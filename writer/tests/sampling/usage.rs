//! CPU time and memory are those of the very process, or are left out.

use std::hint::black_box;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use shmstat::Segment;
use shmstat::reader::Usage;
use shmstat_test_support::linger;

use crate::{segment, waiting_worker};

const BALLAST: usize = 64 << 20;

fn usage_by_role(segment: &Segment, role: &str) -> Option<Usage> {
    let snapshot = segment.reader().snapshot().unwrap();
    let slot = snapshot.slots.iter().find(|slot| slot.role == role).unwrap();
    segment.reader().usage().unwrap().remove(&slot.process.attach_id)
}

/// Takes a role, 64 MiB and a tenth of a second of CPU time.
fn grow_heavy(segment: &Segment) {
    segment.set_role("heavy").unwrap();
    black_box(vec![1u8; BALLAST].leak());
    let used = || Duration::from(clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).unwrap());
    while used() < Duration::from_millis(100) {}
}

#[test]
fn each_live_process_has_its_own_figures_and_a_dead_one_has_none() {
    let segment = segment();
    let _light = waiting_worker(&segment, "light", &[]);
    let heavy = linger(|| grow_heavy(&segment));
    let [of_light, of_heavy] =
        ["light", "heavy"].map(|role| usage_by_role(&segment, role).unwrap());
    assert!(of_heavy.cpu_time >= Duration::from_millis(80), "{of_heavy:?}");
    assert!(of_light.cpu_time < of_heavy.cpu_time, "{of_light:?}");
    assert!(of_heavy.resident_bytes > of_light.resident_bytes + BALLAST as u64 * 3 / 4);
    heavy.kill();
    assert_eq!(segment.reader().usage().unwrap().len(), 2);
}
