//! Guards that time something, and that hold a gauge up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use shmstat::{Gauge, Handle, Selection, UpdateGuard};
use shmstat_test_support::{alone, in_child, linger};

use crate::*;

#[derive(Kind)]
#[kind(labels = Request)]
struct Calls {
    running: Gauge,
    done: Counter,
    busy: Counter<Duration>,
    latency: Histogram,
}

fn finish(m: &mut Calls, took: Duration) {
    m.done.inc();
    m.busy.add(took);
    m.latency.observe_duration(took);
}

fn running_and_done(segment: &Segment) -> (Option<i64>, u64) {
    let totals = Calls::totals(&snapshot(segment), CART).unwrap();
    (totals.running, totals.done)
}

#[test]
fn a_timer_makes_one_update_with_the_time_that_it_lived() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap();
    let cart = calls.series(CART);
    let before = Instant::now();
    let timers = [calls.time(CART, finish), cart.time(finish)];
    let after = Instant::now();
    assert_eq!(running_and_done(&segment), (None, 0));
    let least = after.elapsed();
    drop(timers);
    let most = before.elapsed();

    let totals = Calls::totals(&snapshot(&segment), CART).unwrap();
    assert_eq!((totals.done, totals.latency.count()), (2, 2));
    assert!((2 * least..=2 * most).contains(&totals.busy), "{totals:?}");
}

#[test]
fn holds_add_to_other_changes_and_end_in_any_order_and_thread() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap();
    let cart = calls.series(CART);
    cart.update(|m| m.running.set(-5));
    let first = calls.hold(CART, |m| &mut m.running);
    let many = Vec::from_iter((0..10_000).map(|_| cart.hold(|m| &mut m.running)));
    assert_eq!(running_and_done(&segment).0, Some(9996));
    drop(first);
    assert_eq!(running_and_done(&segment).0, Some(9995));
    std::thread::scope(|scope| {
        scope.spawn(|| drop(many));
        scope.spawn(|| (0..10_000).for_each(|_| drop(calls.hold(CART, |m| &mut m.running))));
    });
    assert_eq!(running_and_done(&segment).0, Some(-5));
}

#[test]
fn a_panic_ends_them() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap();
    let failed = catch_unwind(AssertUnwindSafe(|| {
        let _guards = (calls.hold(CART, |m| &mut m.running), calls.time(CART, finish));
        panic!("the request fails");
    }));
    assert!(failed.is_err());
    assert_eq!(running_and_done(&segment), (Some(0), 1));
}

#[test]
fn those_made_before_a_fork_do_nothing_in_the_child() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap();
    let mut guards = vec![calls.hold(CART, |m| &mut m.running), calls.time(CART, finish)];
    in_child(|| {
        guards.clear();
        let shares = series(&segment, "calls", &["/cart", "200"]).shares;
        assert_eq!(shares.len(), 1, "the child has recorded");
    });
    let _child = linger(|| {
        std::mem::forget(calls.hold(CART, |m| &mut m.running));
        drop(calls.hold(CART, |m| &mut m.running));
        guards.clear();
    });
    assert_eq!(running_and_done(&segment), (Some(2), 0));
    drop(guards);
    assert_eq!(running_and_done(&segment), (Some(1), 1));
}

#[test]
fn a_hold_takes_nothing_off_the_series_that_follows_a_removal() {
    for removed in [Selection::kind("calls"), Selection::series("calls", &["/cart", "200"])] {
        let segment = segment();
        let calls = segment.register::<Calls>().unwrap();
        let old = calls.hold(CART, |m| &mut m.running);
        assert_eq!(segment.remove(&removed).unwrap(), 1);
        let new = calls.hold(CART, |m| &mut m.running);
        drop(old);
        assert_eq!(running_and_done(&segment).0, Some(1));
        drop(new);
        assert_eq!(running_and_done(&segment).0, Some(0));
    }
}

#[test]
fn a_hold_that_overflowed_lowers_the_overflow_series() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap();
    segment.set_series_limit("calls", 1).unwrap();
    calls.series(Request { route: "/", status: 200 });
    let overflowed = || kind(&segment, "calls").overflow().unwrap().total[0].as_i64();
    let [early, late] = [(); 2].map(|()| calls.hold(CART, |m| &mut m.running));
    drop(early);
    assert_eq!(overflowed(), Some(1));

    segment.set_series_limit("calls", 2).unwrap();
    drop(late);
    assert_eq!(running_and_done(&segment).0, Some(0));
    drop(calls.hold(Request { route: "/other", status: 200 }, |m| &mut m.running));
    assert_eq!(overflowed(), Some(0));
}

#[test]
fn a_hold_on_a_static_takes_off_only_what_it_added() {
    static CALLS: Handle<Calls> = Handle::new();
    alone(|| {
        let (segment, early) = (segment(), CALLS.hold(CART, |m| &mut m.running));
        segment.set_default().unwrap();
        let guards = (CALLS.hold(CART, |m| &mut m.running), CALLS.time(CART, finish));
        drop(early);
        assert_eq!(running_and_done(&segment), (Some(1), 0));
        drop(guards);
        assert_eq!(running_and_done(&segment), (Some(0), 1));
    });
}

#[tokio::test]
async fn they_are_kept_across_await_and_end_when_their_task_is_cancelled() {
    struct Connection {
        _open: UpdateGuard<'static, Calls>,
    }

    let segment = segment();
    let calls: &'static Handle<Calls> = Box::leak(Box::new(segment.register().unwrap()));
    let connection = Connection { _open: calls.hold(CART, |m| &mut m.running) };
    let task = tokio::spawn(async move {
        let (_connection, route) = (connection, String::from("/cart"));
        let _timer = calls.time(Request { route: &route, status: 200 }, finish);
        std::future::pending::<()>().await;
    });
    tokio::task::yield_now().await;
    assert_eq!(running_and_done(&segment), (Some(1), 0));
    task.abort();
    assert!(task.await.unwrap_err().is_cancelled());
    assert_eq!(running_and_done(&segment), (Some(0), 1));
}
