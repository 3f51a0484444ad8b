//! What a task's slot costs, however many others there are.

use std::future::poll_fn;
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use shmstat::{FutureExt, Segment};
use shmstat_benches::work::snapshot;
use shmstat_benches::{Contender, duration, median, print_cells, print_head, print_row, race};

const FEW: usize = 100;
const MANY: usize = 10_000;

fn main() {
    print_head();
    first_claims();
    churn();
    polls();
}

/// Each of these is the first to use its slot, and so also pays for the memory.
fn first_claims() {
    let batches = |_| {
        let (segment, mut held) = (Segment::unnamed().unwrap(), Vec::with_capacity(MANY));
        let mut batch = |_| {
            let start = Instant::now();
            held.extend((0..MANY / 10).map(|_| segment.task_slot()));
            start.elapsed().as_nanos() as f64 / (MANY / 10) as f64
        };
        let times: [f64; 10] = std::array::from_fn(&mut batch);
        assert_eq!(snapshot(&segment).slots.len(), MANY + 1);
        times
    };
    let runs = Vec::from_iter((0..11).map(batches));
    let [first, last] = [0, 9].map(|at| median(runs.iter().map(|run| run[at])));
    let beside = format!("the first thousand {}", duration(first));
    print_cells(
        "Take a slot that was never used, the tenth thousand",
        &duration(last),
        &beside,
        last / first,
    );
}

/// Two tasks end and two begin, since a thread keeps one slot for its next task.
fn churn() {
    let segments = [(); 2].map(|()| Segment::unnamed().unwrap());
    let among = |name, segment: &Segment, tasks: usize| {
        let (segment, mut at) = (segment.clone(), 0);
        let mut held = Vec::from_iter((0..tasks).map(|_| Some(segment.task_slot())));
        Contender::new(name, move |_| {
            at = (at + 7919) % (tasks - 1);
            held[at..at + 2].fill(None);
            held[at..at + 2].fill_with(|| Some(segment.task_slot()));
        })
    };
    let [many, few] = race([among("", &segments[0], MANY), among("among 100", &segments[1], FEW)]);
    assert!(segments.iter().all(|segment| snapshot(segment).shortages.slots == 0));
    print_row("Give up two slots and take two, among 10,000", many, &[few]);
}

fn polls() {
    let segment = Segment::unnamed().unwrap();
    let yields = poll_fn(|context| {
        context.waker().wake_by_ref();
        Poll::<()>::Pending
    });
    let mut task = pin!(yields.in_slot(segment.task_slot()));
    let [poll, clock] = race([
        Contender::new("", |_| _ = task.as_mut().poll(&mut Context::from_waker(Waker::noop()))),
        Contender::new("a clock read", |_| _ = black_box(Instant::now())),
    ]);
    print_row("Poll and wake a future in a slot", poll, &[clock]);
}
