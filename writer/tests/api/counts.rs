//! Totals across threads, forks, exits, kills and folds.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use shmstat::{Buckets, Maximum, Minimum};
use shmstat_test_support::{fork, in_child, linger};

use crate::*;

#[test]
fn a_count_moves_from_live_to_exited_and_is_never_lost_or_doubled() {
    let segment = segment();
    let http = segment.register::<Http>().unwrap();
    let cart = http.series(CART);
    cart.update(|m| m.requests.add(1));
    let child = linger(|| cart.update(|m| m.requests.add(10)));
    in_child(|| http.update(CART, |m| m.requests.add(100)));
    assert_eq!(parts(&segment, "http", &["/cart", "200"]), [111, 11, 100]);

    let shares = series(&segment, "http", &["/cart", "200"]).shares;
    let shares: Vec<_> =
        shares.iter().map(|share| (share.process.pid, share.values[0].as_u64().unwrap())).collect();
    assert_eq!(shares, [(std::process::id(), 1), (child.pid(), 10)]);

    child.kill();
    assert_eq!(parts(&segment, "http", &["/cart", "200"]), [111, 1, 110]);
    assert_eq!(segment.fold().unwrap(), Some(2));
    assert_eq!(parts(&segment, "http", &["/cart", "200"]), [111, 1, 110]);
    assert_tidy(&segment);
}

#[derive(Kind)]
struct Everything {
    integer: Counter,
    float: Counter<f64>,
    #[field(buckets = [1.0, 2.0])]
    sizes: Histogram,
    least: Minimum,
    greatest: Maximum<f64>,
}

#[test]
fn every_type_of_field_adds_up_alike_before_and_after_a_fold() {
    let segment = segment();
    let all = segment.register::<Everything>().unwrap();
    assert_eq!(Everything::totals(&snapshot(&segment), ()).unwrap().least, None);
    for (n, size) in [(-3, 1.0), (4, 1.5), (2, 9.0)] {
        in_child(|| {
            all.update((), |m| {
                m.integer.inc();
                m.float.add(0.25);
                m.sizes.observe(size);
                m.least.observe(n);
                m.greatest.observe(-size);
            });
        });
    }
    let sizes = Buckets::new(vec![1, 1, 1], 11.5);
    let expected =
        EverythingTotals { integer: 3, float: 0.75, sizes, least: Some(-3), greatest: Some(-1.0) };
    assert_eq!(Everything::totals(&snapshot(&segment), ()).unwrap(), expected);
    assert_tidy(&segment);
    assert_eq!(Everything::totals(&snapshot(&segment), ()).unwrap(), expected);
}

#[test]
fn values_that_would_poison_a_series_are_refused_and_counted() {
    let segment = segment();
    segment.register::<Everything>().unwrap().update((), |m| {
        m.integer.inc();
        [f64::NAN, -1.0, f64::INFINITY, 2.0].into_iter().for_each(|amount| m.float.add(amount));
        [f64::NAN, f64::NEG_INFINITY, -2.0].into_iter().for_each(|size| m.sizes.observe(size));
        m.greatest.observe(f64::NAN);
    });
    let snapshot = snapshot(&segment);
    let sizes = Buckets::new(vec![1, 0, 0], -2.0);
    let expected = EverythingTotals { integer: 1, float: 2.0, sizes, least: None, greatest: None };
    assert_eq!(Everything::totals(&snapshot, ()).unwrap(), expected);
    assert_eq!(snapshot.shortages.values, 6);
}

#[test]
fn many_observations_in_one_update_all_count() {
    let segment = segment();
    segment
        .register::<Everything>()
        .unwrap()
        .update((), |m| (0..30).for_each(|n| m.sizes.observe(f64::from(n % 3 + 1))));
    assert_eq!(
        Everything::totals(&snapshot(&segment), ()).unwrap().sizes,
        Buckets::new(vec![10, 10, 10], 60.0)
    );
}

#[test]
fn a_counter_stops_at_its_maximum() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    (0..2).for_each(|_| hits.update(Id { id: 0 }, |m| m.count.add(u64::MAX - 1)));
    in_child(|| hits.update(Id { id: 0 }, |m| m.count.add(5)));
    assert_eq!(parts(&segment, "hits", &["0"]), [u64::MAX, u64::MAX, 5]);
}

#[test]
fn a_fold_never_changes_a_float_total() {
    let segment = segment();
    let all = segment.register::<Everything>().unwrap();
    let amount = |n: u32| 0.1 * 7f64.powi(n as i32 % 9);
    let mut children: Vec<_> =
        (0..24).map(|n| linger(|| all.update((), |m| m.float.add(amount(n))))).collect();
    let total = || Everything::totals(&snapshot(&segment), ()).unwrap().float.to_bits();
    let before = total();
    while !children.is_empty() {
        children.swap_remove(children.len() * 5 / 7).kill();
        segment.fold().unwrap();
        assert_eq!(total(), before);
    }
}

#[test]
fn threads_share_handles_and_reuse_the_slots_of_those_that_ended() {
    let segment = segment();
    let hit = segment.register::<Hits>().unwrap().series(Id { id: 1 });
    for _ in 0..50 {
        let threads: Vec<_> = (0..4)
            .map(|_| hit.clone())
            .map(|hit| {
                std::thread::spawn(move || (0..1000).for_each(|_| hit.update(|m| m.count.inc())))
            })
            .collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    }
    assert_eq!(parts(&segment, "hits", &["1"]), [200_000, 200_000, 0]);
    let snapshot = snapshot(&segment);
    assert!(snapshot.segment.slots_used <= 5, "{}", snapshot.segment.slots_used);
    assert_eq!(snapshot.slots.len(), 1);
}

#[test]
fn a_destructor_that_runs_after_ours_can_still_record() {
    struct CountOnDrop(shmstat::Series<Hits>);
    impl Drop for CountOnDrop {
        fn drop(&mut self) {
            self.0.update(|m| m.count.inc());
        }
    }
    thread_local!(static LAST: std::cell::Cell<Option<CountOnDrop>> = const { std::cell::Cell::new(None) });

    let segment = segment();
    let hit = segment.register::<Hits>().unwrap().series(Id { id: 1 });
    let thread = std::thread::spawn(move || {
        // Destructors run in the reverse order of first use.
        LAST.set(Some(CountOnDrop(hit.clone())));
        hit.update(|m| m.count.inc());
    });
    thread.join().unwrap();
    assert_eq!(parts(&segment, "hits", &["1"])[0], 2);
}

#[test]
fn a_panic_or_a_nested_update_inside_an_update_is_harmless() {
    let segment = segment();
    let http = segment.register::<Http>().unwrap();
    http.update(CART, |outer| {
        outer.requests.inc();
        http.update(CART, |inner| inner.requests.add(10));
    });
    let panics = || {
        http.update(CART, |m| {
            m.requests.add(100);
            std::panic::resume_unwind(Box::new(()));
        });
    };
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    assert_eq!(parts(&segment, "http", &["/cart", "200"])[0], 11);
}

#[test]
fn snapshots_are_whole_and_never_fall_while_writers_are_killed_and_folded() {
    let segment = segment();
    let cart = segment.register::<Http>().unwrap().series(CART);
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let watcher = scope.spawn(|| {
            let (reader, mut last) = (segment.reader(), 0);
            while !done.load(Relaxed) {
                let snapshot = reader.snapshot().unwrap();
                let (series, totals) = Http::all_totals(&snapshot).next().unwrap();
                assert!(totals.requests >= last);
                assert!(
                    series.unsettled || totals.requests == totals.latency.count(),
                    "{totals:?}"
                );
                last = totals.requests;
            }
        });
        for _ in 0..200 {
            let mut child = fork(|parent| {
                for n in 0.. {
                    cart.update(|m| {
                        m.requests.inc();
                        m.latency.observe(0.5);
                    });
                    if n == 0 {
                        parent.report();
                    }
                }
            });
            child.await_pause();
            child.kill();
        }
        done.store(true, Relaxed);
        watcher.join().unwrap();
    });
    assert_tidy(&segment);
    let snapshot = snapshot(&segment);
    let totals = Http::totals(&snapshot, CART).unwrap();
    assert!(totals.requests >= 200);
    assert_eq!(
        totals.latency,
        Buckets::new(vec![0, totals.requests, 0], totals.requests as f64 / 2.0)
    );
    assert_eq!(snapshot.exits.unexplained, 200);
}

#[test]
fn size_does_not_depend_on_how_many_have_exited() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    let churn = |exits| {
        (0..exits).for_each(|_| {
            in_child(|| (0..200).for_each(|id| hits.update(Id { id }, |m| m.count.inc())))
        })
    };
    churn(40);
    let size = snapshot(&segment).segment.size;
    churn(400);
    assert_eq!(snapshot(&segment).segment.size, size);
    assert_eq!(grand_total(&kind(&segment, "hits")), 440 * 200);
}

#[test]
fn racing_processes_agree_on_kinds_and_series() {
    let segment = segment();
    let racer = |parent: &mut shmstat_test_support::Parent| {
        parent.pause();
        let hits = segment.register::<Hits>().unwrap();
        (0..3000).for_each(|id| hits.update(Id { id }, |m| m.count.inc()));
    };
    let mut racers: Vec<_> = (0..6).map(|_| fork(racer)).collect();
    racers.iter_mut().for_each(|racer| racer.await_pause());
    racers.iter_mut().for_each(|racer| racer.resume());
    racers.into_iter().for_each(|racer| racer.join());
    let hits = kind(&segment, "hits");
    assert_eq!(hits.series.len(), 3000);
    assert!(hits.series.iter().all(|series| series.total == [Value::Unsigned(6)]));
    assert_tidy(&segment);
}

#[derive(Kind)]
#[kind(role_label)]
struct Io {
    reads: Counter,
}

#[test]
fn totals_by_role_outlast_exits_and_follow_a_change_of_role() {
    let segment = segment();
    segment.set_role("master").unwrap();
    let io = segment.register::<Io>().unwrap().series(());
    io.update(|m| m.reads.add(1));
    in_child(|| {
        io.update(|m| m.reads.add(10));
        segment.set_role("worker").unwrap();
        io.update(|m| m.reads.add(100));
    });
    assert_tidy(&segment);
    assert_eq!(parts(&segment, "io", &["master"]), [11, 1, 10]);
    assert_eq!(parts(&segment, "io", &["worker"]), [100, 0, 100]);
    assert_eq!(Io::totals(&snapshot(&segment), ()).unwrap().reads, 111);
}

#[test]
fn more_held_series_than_the_thread_has_lines_stay_apart() {
    let segment = segment();
    let hits = segment.register::<Hits>().unwrap();
    let held: Vec<_> = (0..9000).map(|id| hits.series(Id { id })).collect();
    (0..2).for_each(|_| (0..).zip(&held).for_each(|(id, hit)| hit.update(|m| m.count.add(id))));
    let snapshot = snapshot(&segment);
    assert_eq!(
        Hits::all_totals(&snapshot)
            .filter(|(series, totals)| series.labels == [(totals.count / 2).to_string()])
            .count(),
        9000
    );
}
