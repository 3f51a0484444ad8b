//! What a short-lived worker pays for attaching, with 64 other processes attached.

use shmstat::{Counter, Kind, Segment};
use shmstat_benches::{Contender, print_head, print_row, race};
use shmstat_test_support::{in_child, linger};

const OTHERS: u64 = 64;

#[derive(Kind)]
struct Jobs {
    done: Counter,
}

fn main() {
    let segment = Segment::unnamed().unwrap();
    let jobs = segment.register::<Jobs>().unwrap().series(());
    let record = || jobs.update(|m| m.done.inc());
    let _others: Vec<_> = (0..OTHERS).map(|_| linger(record)).collect();
    // Eight to a batch, since one attach in eight folds.
    let [ours, bare] = race([
        Contender::new("", |_| (0..8).for_each(|_| in_child(record))),
        Contender::new("fork and exit alone", |_| (0..8).for_each(|_| in_child(|| ()))),
    ]);
    let snapshot = segment.reader().snapshot().unwrap();
    assert_eq!(Jobs::totals(&snapshot, ()).unwrap().done, OTHERS + 8 * ours.calls);
    print_head();
    print_row("Eight times: fork, attach, record once, exit", ours, &[bare]);
}
