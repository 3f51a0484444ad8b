//! A server whose allocator records. It needs a program of its own.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use shmstat::{Definition, DynamicSeries, Field, Segment, waits};
use shmstat_test_support::in_child;

static ALLOCATIONS: OnceLock<DynamicSeries> = OnceLock::new();
static RECORDED: AtomicU64 = AtomicU64::new(0);

struct Recording;

// SAFETY: every call goes to the system's allocator, unchanged.
unsafe impl GlobalAlloc for Recording {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if let Some(series) = ALLOCATIONS.get() {
            RECORDED.fetch_add(1, Relaxed);
            series.add(0, 1);
            drop(waits::LOCK_ACQUIRE.enter());
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Recording = Recording;

#[test]
fn threads_start_and_end_and_each_update_is_recorded_or_counted_as_dropped() {
    let segment = Segment::unnamed().unwrap();
    let kind = Definition::new("allocations").field(Field::counter("count"));
    let series = segment.register_definition(kind).unwrap().series(&[]);
    let (mut sum, mut report) = std::io::pipe().unwrap();
    in_child(|| {
        // Only to turn a deadlock into a failure.
        nix::unistd::alarm::set(120);
        segment.set_default().unwrap();
        ALLOCATIONS.set(series).unwrap();
        // This allocates while it holds the task's slot, where the allocator's wait would go.
        segment.task_slot().run(|| drop(segment.progress("job", 1)));
        for _ in 0..3 {
            std::thread::spawn(|| drop(std::hint::black_box(vec![1]))).join().unwrap();
        }
        std::io::Write::write_all(&mut report, &RECORDED.load(Relaxed).to_le_bytes()).unwrap();
    });
    let mut recorded = [0; 8];
    std::io::Read::read_exact(&mut sum, &mut recorded).unwrap();
    let snapshot = segment.reader().snapshot().unwrap();
    let counted = snapshot.kinds[0].series[0].total[0].as_u64().unwrap();
    assert!(counted > 0);
    assert_eq!(counted + snapshot.shortages.dropped_updates, u64::from_le_bytes(recorded));
}
