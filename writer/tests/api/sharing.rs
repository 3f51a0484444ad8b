//! Threads that share entries.

use std::sync::Barrier;
use std::thread;

use shmstat::{Gauge, Histogram, Selection};
use shmstat_test_support::{in_child, linger};

use crate::*;

#[derive(Kind)]
#[kind(labels = Id)]
struct Calls {
    count: Counter,
    latency: Histogram,
    open: Gauge,
}

impl Calls {
    fn record(&mut self) {
        self.count.inc();
        self.latency.observe(0.5);
        self.open.inc();
    }
}

/// Runs `work` in threads that take turns, and are all alive until the last has had its turn.
fn by_turns(threads: usize, work: impl Fn() + Sync) {
    let (turn, end) = (std::sync::Mutex::new(()), Barrier::new(threads));
    let thread = || {
        drop(turn.lock().inspect(|_| work()));
        end.wait();
    };
    thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(thread)));
}

fn entry_bytes(segment: &Segment) -> u64 {
    segment.reader().check().unwrap().live
}

#[test]
fn threads_that_seldom_use_a_series_take_a_tenth_of_the_memory() {
    let [own, shared] = [false, true].map(|shares| {
        let segment = segment();
        if shares {
            segment.share_entries();
        }
        let calls = segment.register::<Calls>().unwrap();
        by_turns(40, || (0..200).for_each(|id| calls.update(Id { id }, Calls::record)));
        let snapshot = snapshot(&segment);
        let totals =
            Calls::all_totals(&snapshot).map(|(_, it)| (it.count, it.latency.count(), it.open));
        assert_eq!(Vec::from_iter(totals), [(40, 40, Some(40)); 200]);
        entry_bytes(&segment)
    });
    assert!(shared * 10 < own, "{shared} of {own}");
}

#[test]
fn threads_that_race_for_the_shared_entries_lose_and_tear_nothing() {
    const THREADS: u64 = 8;
    let segment = segment();
    segment.share_entries();
    let calls = segment.register::<Calls>().unwrap();
    let held = calls.series(Id { id: 0 });
    let work = || {
        for id in (0..20_000).map(|n| n % 500) {
            calls.update(Id { id }, Calls::record);
            held.update(Calls::record);
        }
    };
    let race = || {
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..THREADS).map(|_| scope.spawn(work)));
            while !threads.iter().all(|thread| thread.is_finished()) {
                let snapshot = snapshot(&segment);
                for (series, totals) in Calls::all_totals(&snapshot) {
                    assert!(series.unsettled || totals.count == totals.latency.count());
                }
            }
        })
    };
    linger(race).kill();
    race();
    segment.fold().unwrap();
    let total: u64 = Calls::all_totals(&snapshot(&segment)).map(|(_, it)| it.count).sum();
    assert_eq!(total, 2 * THREADS * 40_000);
    assert_tidy(&segment);
}

#[test]
fn a_busy_thread_gets_an_entry_of_its_own() {
    let segment = segment();
    segment.share_entries();
    let series = segment.register::<Calls>().unwrap().series(Id { id: 0 });
    // The thread's own first block has room for one entry, so it takes two series to see it grow.
    let other = segment.register::<Calls>().unwrap().series(Id { id: 1 });
    let shared = entry_bytes(&segment);
    shmstat_test_support::eventually("the thread has entries", || {
        (0..1000).for_each(|_| [&series, &other].iter().for_each(|it| it.update(Calls::record)));
        (entry_bytes(&segment) > shared).then_some(())
    });
}

#[test]
fn shared_entries_follow_roles_resets_switches_and_removals() {
    #[derive(Kind)]
    #[kind(role_label)]
    struct Jobs {
        done: Counter,
    }

    let segment = segment();
    segment.share_entries();
    let jobs = segment.register::<Jobs>().unwrap();
    let work_as = |role: &str| {
        by_turns(2, || {
            segment.set_thread_role(role).unwrap();
            jobs.update((), |m| m.done.inc());
        })
    };
    let totals = || {
        let series = kind(&segment, "jobs").series.into_iter();
        let totals =
            series.map(|series| (series.labels.concat(), series.total[0].as_u64().unwrap()));
        Vec::from_iter(std::collections::BTreeMap::from_iter(totals))
    };
    ["cron", "web", "cron"].into_iter().for_each(work_as);
    assert_eq!(totals(), [("cron".into(), 4), ("web".into(), 2)]);
    segment.reset(&Selection::kind("jobs")).unwrap();
    in_child(|| work_as("web"));
    segment.switch_kind("jobs", false).unwrap();
    work_as("cron");
    segment.switch_kind("jobs", true).unwrap();
    work_as("web");
    assert_eq!(totals(), [("cron".into(), 0), ("web".into(), 4)]);
    segment.remove(&Selection::kind("jobs")).unwrap();
    work_as("cron");
    assert_eq!(totals(), [("cron".into(), 2)]);
}
