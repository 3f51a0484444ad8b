//! A wall clock that steps, and processes whose monotonic clocks disagree.

use std::time::{Duration, Instant, SystemTime};

use nix::sched::unshare;
use shmstat::reader::{Interruption, SlotSnapshot};
use shmstat::{Gauge, Maximum, Selection, Value};
use shmstat_test_support::{Child, Parent};

use crate::interposed::step_wall_clock;
use crate::sandbox::{NEW_TIME_NAMESPACE, enter_namespaces, is_possible};
use crate::*;

const DAY: i64 = 86_400;
/// Long enough to tell an age from zero.
const MOMENT: Duration = Duration::from_millis(20);

#[derive(Kind)]
struct Config {
    #[field(combine = latest, outlives)]
    version: Gauge,
    threads: Gauge,
}

#[derive(Kind)]
struct Jobs {
    done: Counter,
    slowest: Maximum,
}

/// Starts everything that has an age, and stays.
fn work(shop: &Shop, parent: &mut Parent) {
    shop.segment.state("active").unwrap().set();
    let _guards = (shop.segment.activity("GET /cart"), shop.segment.progress("export", 1));
    std::thread::sleep(MOMENT);
    parent.pause();
}

fn times(slot: &SlotSnapshot) -> [SystemTime; 5] {
    [
        slot.process.started_at,
        slot.started_at,
        slot.state.as_ref().unwrap().since,
        slot.activity.as_ref().unwrap().since,
        slot.progress.as_ref().unwrap().since,
    ]
}

/// Requires that each of `workers` began its work at least a moment ago, and at most `longest`.
#[track_caller]
fn assert_ages(snapshot: &Snapshot, workers: usize, longest: Duration) {
    let working: Vec<_> = snapshot.slots.iter().filter(|slot| slot.state.is_some()).collect();
    assert_eq!(working.len(), workers);
    for time in working.into_iter().flat_map(times) {
        let age = snapshot.taken_at.duration_since(time).expect("an age that is not negative");
        assert!((MOMENT..=longest).contains(&age), "{age:?}, of at most {longest:?}");
    }
}

#[test]
fn ages_are_right_whichever_way_the_wall_clock_steps() {
    isolated(|| {
        let (shop, start, mut workers) = (Shop::unnamed(), Instant::now(), Vec::new());
        for step in [-DAY, -DAY, 400 * DAY] {
            workers.push(fork(|parent| work(&shop, parent)));
            workers.last_mut().unwrap().await_pause();
            let before = shop.snapshot();
            step_wall_clock(step);
            let after = shop.snapshot();
            assert_eq!(after.taken_at < before.taken_at, step < 0);
            assert_ages(&after, workers.len(), start.elapsed());
        }
    });
}

#[test]
fn times_are_the_same_for_every_reader_and_move_only_with_a_step() {
    isolated(|| {
        let shop = Shop::unnamed();
        let mut worker = fork(|parent| {
            shop.count(1);
            work(&shop, parent);
        });
        worker.await_pause();
        let read = || {
            let options = shmstat::reader::SnapshotOptions::new().shares(true);
            let snapshot = shop.segment.reader().snapshot_with(&options).unwrap();
            let slot = snapshot.slots.iter().find(|slot| slot.state.is_some()).unwrap();
            assert_eq!(snapshot.kinds[0].series[0].shares[0].process, slot.process);
            times(slot)
        };
        let first = read();
        for days in [0, 1, 2] {
            let expected = first.map(|time| time + Duration::from_hours(24 * days));
            (0..50).for_each(|_| assert_eq!(read(), expected));
            in_child(|| assert_eq!(read(), expected));
            step_wall_clock(DAY);
        }
        worker.kill();
        let departures = shop.snapshot().departures;
        assert_eq!(
            times(
                &departures
                    .iter()
                    .find(|gone| !gone.orderly && gone.slot.state.is_some())
                    .unwrap()
                    .slot
            ),
            first
        );
    });
}

#[test]
fn the_gauge_that_was_set_last_wins_though_the_wall_clock_stepped_back() {
    isolated(|| {
        let shop = Shop::unnamed();
        let config = shop.segment.register::<Config>().unwrap();
        let total =
            |field| shop.reader.series("config", &[]).unwrap().unwrap().total(field).cloned();
        let workers = [9, 2, 5].map(|version| {
            step_wall_clock(-DAY);
            let worker = linger(|| config.update((), |m| m.version.set(version)));
            assert_eq!(total("version"), Some(Value::Signed(version)));
            worker
        });
        for worker in workers.into_iter().rev() {
            worker.kill();
            shop.fold();
            assert_eq!(total("version"), Some(Value::Signed(5)));
        }

        // Likewise among the threads of one process.
        config.update((), |m| m.threads.set(8));
        step_wall_clock(-DAY);
        let set = || config.update((), |m| m.threads.set(4));
        std::thread::scope(|scope| scope.spawn(set).join().unwrap());
        assert_eq!(total("threads"), Some(Value::Signed(4)));
    });
}

#[test]
fn what_the_wall_clock_puts_in_the_future_has_no_age_and_no_rate() {
    isolated(|| {
        let shop = Shop::unnamed();
        shop.count(1);
        let before = shop.snapshot();
        step_wall_clock(-DAY);
        shop.count(2);
        let after = shop.snapshot();
        assert_eq!(after.age(after.segment.created_at), Duration::ZERO);
        let difference = after.since(&before);
        let field = &difference.kinds[0].series[0].fields[0];
        assert_eq!((&field.change, field.rate()), (&Value::Unsigned(2), None));
    });
}

#[test]
fn a_difference_sees_every_reset_though_the_wall_clock_steps_back() {
    isolated(|| {
        let shop = Shop::unnamed();
        let jobs = shop.segment.register::<Jobs>().unwrap();
        let (kind, series) = (Selection::kind("jobs"), Selection::matching("jobs", &[]));
        let interruptions = |change: &dyn Fn()| {
            let before = shop.snapshot();
            step_wall_clock(-DAY);
            change();
            // More than before, so that no total gives the reset away.
            let done = Jobs::totals(&before, ()).unwrap().done + 1;
            jobs.update((), |m| m.done.add(done));
            let after = shop.snapshot();
            let difference = after.since(&before);
            let fields = &difference.kind("jobs").unwrap().series[0].fields;
            assert_eq!(fields[0].change, Value::Unsigned(done));
            [fields[0].interruption, fields[1].interruption]
        };
        let reset = Some(Interruption::Reset);
        step_wall_clock(DAY);
        shop.segment.reset(&kind).unwrap();
        shop.segment.reset_extremes(&kind).unwrap();
        for selection in [&series, &series, &kind, &kind, &series, &kind] {
            let extremes = || _ = shop.segment.reset_extremes(selection).unwrap();
            assert_eq!(interruptions(&extremes), [None, reset], "{selection:?}");
            let counts = || _ = shop.segment.reset(selection).unwrap();
            assert_eq!(interruptions(&counts), [reset, reset], "{selection:?}");
            assert_eq!(interruptions(&|| {}), [None, None]);
        }
    });
}

/// Makes a time namespace, for this process's children, whose monotonic clock is `days` ahead.
fn unshare_time(days: i64) -> std::io::Result<()> {
    unshare(NEW_TIME_NAMESPACE)?;
    std::fs::write("/proc/self/timens_offsets", format!("monotonic {} 500000000", days * DAY))
}

fn days_ahead(days: i64, work: impl FnOnce(&mut Parent)) -> Child {
    fork(|parent| {
        unshare_time(days).unwrap();
        in_child(|| work(parent));
    })
}

#[test]
fn ages_are_right_between_time_namespaces() {
    if !is_possible("time namespaces", || enter_namespaces().and_then(|()| unshare_time(1))) {
        return;
    }
    with_namespaces(|| {
        let (shop, start) = (Shop::at("shop"), Instant::now());
        let mut workers = [
            fork(|parent| work(&shop, parent)),
            days_ahead(3, |parent| work(&shop, parent)),
            days_ahead(100, |parent| work(&Shop::at("shop"), parent)),
            // It has made a namespace for its children, and is not in it.
            fork(|parent| {
                unshare_time(7).unwrap();
                work(&shop, parent);
            }),
        ];
        workers.iter_mut().for_each(|worker| worker.await_pause());
        assert_ages(&shop.snapshot(), 4, start.elapsed());
        // `start` means nothing in there, and any mistake is of days.
        let so_far = start.elapsed() + Duration::from_secs(300);
        let reader = days_ahead(30, |_| {
            assert_ages(&Reader::open("shop").unwrap().snapshot().unwrap(), 4, so_far);
        });
        reader.join();

        drop(workers);
        let snapshot = eventually("all have gone", || {
            Some(shop.snapshot()).filter(|snapshot| snapshot.departures.len() == 4)
        });
        for time in snapshot.departures.iter().flat_map(|departure| times(&departure.slot)) {
            assert!((MOMENT..=so_far).contains(&snapshot.age(time)));
        }
    });
}
