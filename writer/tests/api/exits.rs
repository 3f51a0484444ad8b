//! Why a process has gone, and what it had in flight.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::SystemTime;

use shmstat::Segment;
use shmstat::reader::{Departure, ExitCause};
use shmstat_test_support::{Child, Signal, WaitStatus, fork, in_child, linger};

use crate::{assert_tidy, segment, snapshot};

/// Waits for `child`, as a master does.
fn reap(segment: &Segment, child: Child) -> Departure {
    let pid = child.pid();
    let status = match child.wait() {
        WaitStatus::Exited(_, code) => code << 8,
        WaitStatus::Signaled(_, signal, _) => signal as i32,
        other => panic!("{other:?}"),
    };
    segment.record_exit(pid, ExitStatus::from_raw(status));
    departure(segment, pid).unwrap()
}

fn departure(segment: &Segment, pid: u32) -> Option<Departure> {
    snapshot(segment).departures.into_iter().find(|gone| gone.slot.process.pid == pid)
}

fn causes(segment: &Segment) -> Vec<(&'static str, u64)> {
    let counts = snapshot(segment).exits.by_cause();
    counts.filter(|count| count.1 > 0).map(|(cause, count)| (cause.name(), count)).collect()
}

fn quit(status: i32) {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(status) }
}

fn with_requests(segment: &Segment, count: usize) -> Child {
    linger(|| {
        for id in 0..count {
            let task = segment.task_slot();
            std::mem::forget(task.activity(&format!("GET /users/{id} é")));
            task.set_route("/users/{id}");
        }
    })
}

#[test]
fn a_master_tells_the_signal_or_the_status_and_when_and_a_fold_changes_nothing() {
    let segment = segment();
    let killed = with_requests(&segment, 1);
    killed.signal(Signal::SIGKILL);
    let before = SystemTime::now();
    let killed = reap(&segment, killed);
    assert_eq!(
        (killed.cause, killed.signal, killed.exit_status),
        (ExitCause::Signal, Some(9), None)
    );
    assert!((before..SystemTime::now()).contains(&killed.left_at.unwrap()));

    let quitter = fork(|_| segment.attach_id().map(|_| quit(3)).unwrap());
    let quitter = reap(&segment, quitter);
    assert_eq!(
        (quitter.cause, quitter.orderly, quitter.exit_status),
        (ExitCause::Exit, false, Some(3))
    );

    assert_eq!(causes(&segment), [("exit", 1), ("signal", 1)]);
    assert_tidy(&segment);
    assert_eq!(causes(&segment), [("exit", 1), ("signal", 1)]);
    assert_eq!(snapshot(&segment).departures, [quitter, killed]);
    assert_eq!(snapshot(&segment).kinds, []);
}

#[test]
fn a_death_that_nobody_explains_is_unknown_and_a_late_word_is_shown_but_not_counted_again() {
    let segment = segment();
    let child = with_requests(&segment, 1);
    let pid = child.pid();
    // Neither a live process nor a stranger has a status.
    [pid, 1].into_iter().for_each(|pid| segment.record_exit(pid, ExitStatus::from_raw(11)));
    child.kill();
    let gone = departure(&segment, pid).unwrap();
    assert_eq!((gone.cause, gone.signal, gone.left_at), (ExitCause::Unknown, None, None));
    segment.fold().unwrap();
    segment.record_exit(pid, ExitStatus::from_raw(9));
    assert_eq!(departure(&segment, pid).unwrap().cause, ExitCause::Signal);
    assert_eq!(causes(&segment), [("unknown", 1)]);
}

#[test]
#[cfg(target_env = "gnu")]
fn a_process_that_calls_exit_gives_its_own_status() {
    let segment = segment();
    for status in [0, 7, 101] {
        let child = fork(|_| segment.attach_id().map(|_| std::process::exit(status)).unwrap());
        let pid = child.pid();
        child.wait();
        segment.fold().unwrap();
        let gone = departure(&segment, pid).unwrap();
        assert_eq!(
            (gone.cause, gone.orderly, gone.exit_status),
            (ExitCause::Exit, true, Some(status))
        );
    }
}

#[test]
#[cfg(target_env = "gnu")]
fn a_fatal_panic_is_not_orderly_and_has_its_stack_and_request_but_a_caught_one_is_nothing() {
    #[inline(never)]
    fn check_out(segment: &Segment) {
        let _request = segment.activity("POST /pay");
        segment.set_route("/pay");
        panic!("no such card");
    }
    let segment = segment();
    let [fatal, caught] = [101, 0].map(|status| {
        let child = fork(|_| {
            assert!(std::panic::catch_unwind(|| check_out(&segment)).is_err());
            std::process::exit(status);
        });
        reap(&segment, child)
    });
    assert_eq!(
        (fatal.cause, fatal.orderly, fatal.exit_status),
        (ExitCause::Exception, false, Some(101))
    );
    let stack = fatal.stack.unwrap();
    assert!(stack.contains("no such card") && stack.contains("check_out"), "{stack}");
    assert_eq!((fatal.slot.route.as_deref(), fatal.requests.len()), (Some("/pay"), 1));
    assert!(fatal.rss_bytes > Some(1 << 20));
    assert_eq!((caught.cause, caught.orderly, caught.stack), (ExitCause::Exit, true, None));
    assert_eq!(causes(&segment), [("exit", 1), ("exception", 1)]);
}

#[test]
fn a_worker_that_timed_out_is_not_orderly_however_it_leaves() {
    let segment = segment();
    let mut child = fork(|parent| {
        let request = segment.activity("GET /slow");
        parent.pause();
        drop(request);
        segment.mark_orderly_exit();
    });
    child.await_pause();
    segment.record_timeout(child.pid());
    child.resume();
    let gone = reap(&segment, child);
    assert_eq!((gone.cause, gone.orderly, gone.exit_status), (ExitCause::Timeout, false, Some(0)));
    assert_eq!(gone.slot.current_activity().unwrap().text, "GET /slow");
    assert_eq!(causes(&segment), [("timeout", 1)]);
}

#[test]
fn every_request_in_flight_outlasts_the_fold_and_only_older_lists_make_way() {
    let segment = segment();
    let lists = || {
        let departures = snapshot(&segment).departures;
        Vec::from_iter(departures.iter().map(|gone| (gone.requests.len(), gone.requests_omitted)))
    };
    with_requests(&segment, 300).kill();
    let unfolded = snapshot(&segment).departures.remove(0).requests;
    assert_tidy(&segment);
    assert_eq!((unfolded.len(), &unfolded), (300, &snapshot(&segment).departures[0].requests));
    assert!(unfolded.iter().all(|slot| slot.route.as_deref() == Some("/users/{id}")));

    with_requests(&segment, 10_000).kill();
    segment.fold().unwrap();
    assert_eq!(lists(), [(10_000, 0), (1, 299)]);
}

#[test]
fn recycling_never_pushes_out_a_crash_and_its_notes_do_not_pile_up() {
    let segment = segment();
    let crashed = with_requests(&segment, 2);
    crashed.signal(Signal::SIGKILL);
    let crashed = reap(&segment, crashed);
    let recycle = |times| {
        for _ in 0..times {
            reap(&segment, fork(|_| segment.attach_id().map(|_| quit(0)).unwrap()));
        }
        segment.fold().unwrap();
        segment.reader().check().unwrap().shared
    };
    let [early, late] = [recycle(150), recycle(300)];
    assert!(late <= early + early / 10, "{early} grew to {late}");
    assert_eq!(departure(&segment, crashed.slot.process.pid), Some(crashed));
    assert_eq!(causes(&segment), [("exit", 450), ("signal", 1)]);
}

#[test]
fn stacks_that_come_and_go_take_no_more_and_more_room() {
    let (segment, stack) = (segment(), "frame\n".repeat(1000));
    let [early, late] = [100, 1000].map(|times| {
        (0..times).for_each(|_| segment.show_stack(7, None, &stack));
        snapshot(&segment).segment.size
    });
    assert_eq!(early, late);
}

#[test]
fn a_failure_after_saying_goodbye_is_counted_as_that_alone() {
    let segment = segment();
    in_child(|| {
        segment.mark_orderly_exit();
        segment.record_failure(ExitCause::Exception, "exec failed");
    });
    assert_eq!(causes(&segment), [("exception", 1)]);
}

#[test]
fn a_goodbye_excuses_sigterm_but_not_sigkill() {
    let segment = segment();
    let causes = [Signal::SIGTERM, Signal::SIGKILL].map(|signal| {
        let child = linger(|| segment.mark_orderly_exit());
        child.signal(signal);
        reap(&segment, child).cause
    });
    assert_eq!(causes, [ExitCause::Exit, ExitCause::Signal]);
}

#[test]
fn our_own_commands_are_neither_listed_nor_counted() {
    let segment = segment();
    let leave = |role: &str, is_orderly: bool| {
        in_child(|| {
            segment.set_role(role).unwrap();
            is_orderly.then(|| segment.mark_orderly_exit());
        });
    };
    leave("worker", false);
    leave("worker", true);
    for command in 0..200 {
        leave("shmstat", command % 2 == 0);
        let exits = snapshot(&segment).exits;
        assert_eq!((exits.orderly, exits.unexplained), (1, 1));
    }
    segment.fold().unwrap();
    let roles =
        snapshot(&segment).departures.into_iter().map(|gone| (gone.slot.role, gone.orderly));
    assert_eq!(Vec::from_iter(roles), [("worker".into(), false)]);
    assert_eq!(causes(&segment), [("exit", 1), ("unknown", 1)]);
}

#[test]
fn a_stack_shows_while_its_request_lasts_and_is_a_secret() {
    let segment = Segment::options().private_texts().unnamed().unwrap();
    let task = segment.task_slot();
    let stack = || snapshot(&segment).slots.into_iter().find_map(|slot| slot.stack);
    let request = task.activity("GET /slow");
    for text in ["views.py:7 in slow", "db.py:9 in query"] {
        segment.show_stack(0, task.index(), text);
        assert_eq!(stack().as_deref(), Some(text));
    }
    assert!(snapshot(&segment).without_secrets().slots.iter().all(|slot| slot.stack.is_none()));
    drop(request);
    assert_eq!(stack(), None);
    segment.show_stack(0, task.index(), "");
    let _next = task.activity("GET /");
    assert_eq!(stack(), None);
}
