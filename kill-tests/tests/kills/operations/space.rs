//! Growing, folding and sweeping. None of these may change what a reader sees.

use std::path::Path;

use shmstat::{Definition, Field, Segment, Selection};
use shmstat_test_support::{Signal, WaitStatus, fork, linger};

use crate::rival::Rival;
use crate::scenario::{Scenario, is_full};
use crate::server::{self, Hits, Jobs, MAIL, Queue, Server};
use crate::sight::Sight;
use crate::victim::{Steps, signal_after};

/// The entries need a block of a size that no chunk has yet.
#[test]
fn grow() {
    Scenario::new(&|server, steps| {
        let wide = Field::histogram("size", (0..300).map(f64::from).collect::<Vec<_>>());
        let wide = Definition::new("wide").label("id").field(wide);
        let wide = server.segment().register_definition(wide).unwrap();
        wide.update(&["first"], |m| m.observe(0, 100));
        steps.begin();
        let second = wide.series(&["second"]);
        steps.next();
        second.observe(0, 100);
        steps.end();
    })
    .run(|seen| {
        assert!(seen[1].size > seen[0].size);
        assert_eq!(seen[2].get("wide{second}"), seen[2].get("wide{first}"));
    });
}

/// Two workers have gone and not been folded: one killed in a task, one after saying that it would.
fn unfolded_past(path: &Path) {
    server::quiet_past(path);
    let segment = Segment::open(path).unwrap();
    linger(|| {
        segment.register::<Jobs>().unwrap().update(MAIL, |m| {
            m.finish(200);
            m.running.inc();
        });
        std::mem::forget(segment.task_slot().activity("GET /"));
    })
    .kill();
    segment.register::<Hits>().unwrap().update((), |m| m.count.add(300));
}

fn fold_everything(server: &Server, steps: &Steps) {
    let segment = server.segment();
    segment.attach_id().unwrap();
    steps.begin();
    segment.fold().unwrap();
    steps.end();
}

fn expect_both_folded(seen: &[&Sight]) {
    assert_eq!(seen[0].differences(seen[1]), [].into());
    seen[1].expect("jobs{mail} exited", "done=201 time=[1, 1]/201 slowest=200");
    seen[1].expect("hits{} exited", "count=301");
    assert!(seen[0].slots_used > 2);
    assert_eq!((seen[1].slots_used, seen[1].space.dead), (2, 0));
}

#[test]
fn fold() {
    let scenario = Scenario::new(&fold_everything).past(&unfolded_past);
    scenario.rivals(&[Rival::Resets]).run(expect_both_folded);
}

/// The dead worker's entry is of a size that no chunk had, so it lies after the pages that it leads to.
#[test]
fn fold_pages() {
    let past = |path: &Path| {
        server::quiet_past(path);
        let segment = Segment::open(path).unwrap();
        let time = Field::histogram("time", Vec::from_iter((0..150).map(f64::from)));
        let times = Definition::new("times").field(time).field(Field::exponential("spread"));
        let record = || {
            segment.register::<Jobs>().unwrap().update(MAIL, |m| m.finish(200));
            let times = segment.register_definition(times).unwrap();
            times.update(&[], |m| (0..2).for_each(|field| m.observe(field, 1.0)));
        };
        linger(record).kill();
    };
    Scenario::new(&fold_everything).past(&past).run(|seen| assert_eq!(seen[1].space.dead, 0));
}

/// In `fold` a takeover follows each kill. Here the takeover is cut too.
#[test]
fn takeover() {
    let first_cuts: &[u64] = if is_full() { &[2, 12, 24, 36, 48, 60, 72] } else { &[48] };
    for &stores in first_cuts {
        let past = |path: &Path| {
            let folder = fork(|_| {
                unfolded_past(path);
                let segment = Segment::open(path).unwrap();
                signal_after(stores, Signal::SIGKILL);
                segment.fold().unwrap();
            });
            assert!(matches!(folder.wait(), WaitStatus::Signaled(..)));
        };
        Scenario::new(&fold_everything).past(&past).run(expect_both_folded);
    }
}

/// A removed kind, a removed series, a baseline and a retired definition with its series are all
/// there to be freed, and that empties chunks.
#[test]
fn sweep() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        let jobs = server.jobs();
        let pins_the_kind = linger(|| {
            let wide = Field::histogram("size", (0..300).map(f64::from).collect::<Vec<_>>());
            segment.register_definition(Definition::new("wide").field(wide)).unwrap();
            let other = Definition::new("jobs").label("tenant").field(Field::counter("done"));
            segment.register_definition(other.series_limit(4)).unwrap().series(&["acme"]);
        });
        segment.remove(&Selection::kind("wide")).unwrap();
        jobs.update(Queue { queue: "old" }, |m| m.finish(100));
        (0..2).for_each(|_| segment.restart_view(segment.attach_id().unwrap()).unwrap());
        segment.remove(&Selection::series("jobs", &["old"])).unwrap();
        pins_the_kind.kill();
        fold_everything(server, steps);
    })
    .run(|seen| {
        assert!(seen[0].space.garbage > 0 && seen[1].space.shared < seen[0].space.shared);
        assert_eq!(seen[1].space.garbage, 0);
    });
}
