//! A future's slot, its phases, and who finds it.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::Wake;

use shmstat::reader::{ProfileRow, SamplerOptions, TaskPhase};
use shmstat::{AlwaysOnOptions, FutureExt, TaskSlot};
use shmstat_test_support::{alone, eventually, in_child};
use tokio::sync::oneshot;

use crate::*;

fn named(segment: &Segment, name: &str) -> (TaskSlot, impl Send + use<>) {
    let slot = segment.task_slot();
    (slot.clone(), slot.activity(name))
}

#[test]
fn a_task_is_woken_then_running_then_awaiting_and_woken_again() {
    let segment = segment();
    let (query, (answer, asked)) = (segment.wait_event("db:query").unwrap(), oneshot::channel());
    let slot = segment.task_slot();
    let task = async {
        let _request = segment.activity("a");
        assert_eq!(rows(&segment), ["running a"]);
        let [thread, task] = &slots(&segment)[..] else { panic!() };
        assert_eq!((thread.polling, task.polling), (Some(task.index), None));
        asked.in_wait(&query).await.unwrap();
        assert_eq!(rows(&segment), ["running a"]);
    };
    let mut task = pin!(task.in_slot(slot.clone()));
    assert_eq!(rows(&segment), ["woken"]);
    assert!(poll(task.as_mut()).is_pending());
    assert_eq!(rows(&segment), ["awaiting a db:query"]);
    assert_eq!(slots(&segment)[0].polling, None);
    answer.send(()).unwrap();
    assert_eq!(rows(&segment), ["woken a db:query"]);
    assert!(poll(task).is_ready());
    assert_eq!(rows(&segment), ["task"]);
    drop(slot);
    assert_eq!(rows(&segment), [""; 0]);
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

#[test]
fn every_wake_reaches_the_executor_that_polled_and_a_kept_waker_keeps_no_slot() {
    let (segment, mut kept) = (segment(), Vec::new());
    let executors = [(); 2].map(|()| Arc::new(Wakes::default()));
    let task = poll_fn(|context| {
        kept.push(context.waker().clone());
        context.waker().wake_by_ref();
        Poll::<()>::Pending
    });
    let mut task = Box::pin(task.in_slot(segment.task_slot()));
    for executor in [0, 0, 1] {
        let waker = Waker::from(Arc::clone(&executors[executor]));
        assert!(task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        assert_eq!(rows(&segment), ["woken"], "it yielded");
    }
    drop(task);
    assert_eq!(rows(&segment), [""; 0]);
    assert!(kept[0].will_wake(&kept[1]));
    kept.into_iter().for_each(Waker::wake);
    assert_eq!(executors.map(|wakes| wakes.0.load(Relaxed)), [4, 2]);
}

#[test]
fn the_slot_is_found_across_join_spawn_and_threads() {
    let segment = segment();
    let [db, http, disk] =
        ["db:q", "http:q", "disk:q"].map(|name| segment.wait_event(name).unwrap());
    let (release, released) = mpsc::channel::<()>();
    let (slot, _request) = named(&segment, "a");
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let task = async move {
        let child = async move { pending::<()>().in_wait(&http).await };
        let slot = TaskSlot::current().unwrap();
        let on_thread = move || slot.run(|| drop((disk.enter(), released.recv())));
        tokio::join!(
            pending::<()>().in_wait(&db),
            tokio::spawn(child.in_slot(TaskSlot::current())),
            tokio::task::spawn_blocking(on_thread),
        )
    };
    runtime.spawn(task.in_slot(slot));
    let shows = |expected: &str| {
        eventually(expected, || {
            let [row] = &rows(&segment)[..] else { return None };
            let mut words = Vec::from_iter(row.split(' '));
            words[2..].sort_unstable();
            (words.join(" ") == expected).then_some(())
        })
    };
    shows("running a db:q disk:q http:q");
    drop(release);
    shows("awaiting a db:q http:q");
    drop(runtime);
    assert_eq!(rows(&segment), ["task a"]);
}

#[test]
fn a_thread_s_guards_held_across_await_stay_with_their_own_task() {
    let segment = segment();
    let holder = |name: &'static str| {
        let segment = segment.clone();
        async move {
            segment.state(name).unwrap().set();
            segment.set_attribute("who", name);
            let wait = segment.wait_event(&format!("{name}:wait")).unwrap();
            let _guards = (segment.activity(name), wait.enter(), segment.progress(name, 1));
            pending::<()>().await
        }
    };
    local(async {
        let first = tokio::task::spawn_local(holder("a").in_slot(segment.task_slot()));
        tokio::task::spawn_local(holder("b").in_slot(segment.task_slot()));
        tokio::task::yield_now().await;
        assert_eq!(rows(&segment), ["awaiting a a:wait", "awaiting b b:wait"]);
        let slots = slots(&segment);
        assert!(slots[0].is_idle() && slots[0].attributes.is_empty() && slots[0].state.is_none());
        for (slot, name) in slots[1..].iter().zip(["a", "b"]) {
            let (state, job) = (slot.state.as_ref().unwrap(), slot.progress.as_ref().unwrap());
            assert_eq!([&state.name, &job.name, &slot.attributes[0].1], [name; 3]);
        }

        first.abort();
        first.await.unwrap_err();
        let _own = segment.activity("own");
        assert_eq!(rows(&segment), ["awaiting b b:wait", "thread own"]);
    });
}

#[test]
fn a_task_that_found_no_slot_does_not_use_its_thread_s() {
    let segment = Segment::options().slots(1).unnamed().unwrap();
    let query = segment.wait_event("db:query").unwrap();
    let task = async {
        let _guards = (segment.activity("a"), query.enter());
        pending::<()>().await
    };
    let mut task = pin!(task.in_slot(segment.task_slot()));
    assert!(poll(task.as_mut()).is_pending());
    assert_eq!(rows(&segment), [""; 0]);
    assert_eq!(segment.reader().snapshot().unwrap().shortages.slots, 1);
}

#[test]
fn a_wait_outside_any_task_takes_a_slot_for_as_long_as_it_lasts() {
    let segment = segment();
    let (query, (answer, asked)) = (segment.wait_event("db:query").unwrap(), oneshot::channel());
    let mut wait = pin!(asked.in_wait(&query));
    assert_eq!(rows(&segment), [""; 0]);
    assert!(poll(wait.as_mut()).is_pending());
    assert_eq!(rows(&segment), ["awaiting db:query"]);
    answer.send(7).unwrap();
    assert_eq!(poll(wait.as_mut()), Poll::Ready(Ok(7)));
    assert_eq!(rows(&segment), [""; 0]);
}

#[test]
fn the_innermost_slot_is_current_and_a_panic_gives_the_thread_back() {
    let (segment, other) = (segment(), segment());
    let query = segment.wait_event("db:query").unwrap();
    let ((outer, _a), (inner, _b)) = (named(&segment, "a"), named(&segment, "b"));
    outer.run(|| {
        let panicked = catch_unwind(AssertUnwindSafe(|| {
            inner.run(|| {
                let _guards = (query.enter(), other.activity("elsewhere"));
                // This refills the thread's cache.
                segment.set_thread_role("poller").unwrap();
                let _again = query.enter();
                assert_eq!(rows(&segment), ["running a", "running b db:query db:query"]);
                assert_eq!(rows(&other), ["thread elsewhere"]);
                std::panic::resume_unwind(Box::new(7))
            })
        }));
        assert_eq!(panicked.unwrap_err().downcast_ref(), Some(&7));
        let _waiting = query.enter();
        assert_eq!(rows(&segment), ["running a db:query", "task b"]);
    });
    let _waiting = query.enter();
    assert_eq!(rows(&segment), ["task a", "task b", "thread db:query"]);
    assert!(TaskSlot::current().is_none());
}

#[test]
fn work_that_is_handed_to_a_thread_is_running_but_is_no_poll() {
    let segment = segment();
    let slot = segment.task_slot();
    let shown = || {
        let task = slots(&segment).iter().find_map(|slot| slot.task).unwrap();
        (task.phase, task.is_being_polled())
    };
    let mut parent = pin!(pending::<()>().in_slot(slot.clone()));
    assert!(poll(parent.as_mut()).is_pending());
    slot.run(|| {
        assert_eq!(shown(), (TaskPhase::Running, false));
        let polled = poll(pin!(async { shown() }.in_slot(slot.clone())));
        assert_eq!(polled, Poll::Ready((TaskPhase::Running, true)));
        assert_eq!(shown(), (TaskPhase::Running, false));
    });
    assert_eq!(shown(), (TaskPhase::Awaiting, false));
}

#[test]
fn a_guard_that_outlives_its_task_keeps_the_slot_and_touches_no_other() {
    let segment = segment();
    let query = segment.wait_event("db:query").unwrap();
    let escaped = segment.task_slot().run(|| (query.enter(), segment.activity("a")));
    let next = segment.task_slot();
    let _waiting = next.wait(&query);
    assert_eq!(rows(&segment), ["task a db:query", "task db:query"]);
    drop(escaped);
    assert_eq!(rows(&segment), ["task db:query"]);
}

#[test]
fn a_child_that_is_forked_inside_a_task_has_left_it() {
    let segment = segment();
    let (slot, _request) = named(&segment, "parent");
    slot.run(|| {
        in_child(|| {
            let _own = segment.activity("child");
            assert!(TaskSlot::current().is_none());
            assert_eq!(rows(&segment), ["running parent", "thread child"]);
        })
    });
}

#[test]
fn the_departure_of_a_killed_worker_shows_the_task_that_was_running() {
    let segment = segment();
    let mut worker = shmstat_test_support::fork(|parent| {
        let (culprit, _a) = named(&segment, "culprit");
        let (bystander, _b) = named(&segment, "newer, and waiting");
        let _waiting = bystander.wait(&segment.wait_event("db:query").unwrap());
        culprit.run(|| parent.pause());
    });
    worker.await_pause();
    worker.kill();
    for _ in 0..2 {
        let slot = segment.reader().snapshot().unwrap().departures.remove(0).slot;
        assert_eq!(slot.activity.unwrap().text, "culprit");
        assert_eq!(slot.task.unwrap().phase, TaskPhase::Running);
        segment.fold().unwrap();
    }
}

/// An executor that one task blocks, in a phase of work, while four others are in each other phase.
fn blocked_executor(segment: &Segment) -> shmstat_test_support::Child {
    let mut worker = shmstat_test_support::fork(|parent| {
        let [query, parse] =
            ["db:query", "cpu:parse"].map(|name| segment.wait_event(name).unwrap());
        let (answer, asked) = oneshot::channel::<()>();
        let mut tasks: [Pin<Box<dyn Future<Output = ()>>>; 4] = [
            Box::pin(async { drop(asked.in_wait(&query).await) }),
            Box::pin(pending().in_wait(&query)),
            Box::pin(pending().in_wait(&parse)),
            Box::pin(pending()),
        ];
        let tasks = tasks.each_mut().map(|task| {
            let (slot, request) = named(segment, "request");
            let mut task = Box::pin(task.in_slot(slot));
            assert!(poll(task.as_mut()).is_pending());
            (task, request)
        });
        drop(answer);
        segment.task_slot().run(|| drop((parse.enter(), parent.pause())));
        drop(tasks);
    });
    worker.await_pause();
    worker
}

#[test]
fn profiles_and_the_history_tell_the_phases_apart_and_count_a_polling_thread_once() {
    alone(|| {
        let segment = segment();
        // Profiles leave that role out.
        segment.set_thread_role("shmstat").unwrap();
        let _worker = blocked_executor(&segment);
        let describe = |rows: &[ProfileRow]| {
            let row = |row: &ProfileRow| {
                format!(
                    "{}: {} of {} in {:?}",
                    row.task.unwrap().name(),
                    row.name(),
                    row.class(),
                    row.waits
                )
            };
            let mut rows = Vec::from_iter(rows.iter().map(row));
            rows.sort();
            rows
        };
        let expected = [
            r#"awaiting: awaiting of awaiting in ["cpu:parse"]"#,
            r#"awaiting: awaiting of awaiting in []"#,
            r#"awaiting: db:query of db in ["db:query"]"#,
            r#"running: cpu:parse of running in ["cpu:parse"]"#,
            r#"woken: woken of woken in ["db:query"]"#,
        ];
        let mut sampler = segment.reader().sampler(&SamplerOptions::new());
        sampler.run_until(sampler.due()).unwrap();
        assert_eq!(describe(&sampler.take().rows), expected);
        assert_eq!(slots(&segment).iter().filter(|slot| slot.is_waiting()).count(), 1);

        let often = AlwaysOnOptions::new().history_interval(std::time::Duration::from_millis(100));
        let always_on = segment.start_sampler(&often).unwrap();
        let moment = eventually("a moment", || segment.reader().history().unwrap().pop());
        let stored = eventually("a profile", || {
            segment.reader().snapshot().unwrap().profile().filter(|profile| profile.ticks > 0)
        });
        always_on.finish().unwrap();
        assert_eq!(describe(&stored.rows), expected);
        let phases = Vec::from_iter(moment.slots.iter().map(|slot| slot.task.unwrap().name()));
        assert_eq!(phases, ["woken", "awaiting", "awaiting", "awaiting", "running"]);
    });
}
