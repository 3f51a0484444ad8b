//! What the read-only sampler makes of slots that hold still.

use std::mem::forget;

use shmstat::reader::{ProfileRow, SamplerOptions};
use shmstat_test_support::{Signal, linger};

use crate::{sampler, segment, sleep_ms, take_ticks, waiting_worker};

#[test]
fn each_slot_is_one_sample_a_tick_named_for_its_innermost_wait_or_its_state() {
    let segment = segment();
    let _workers = [
        waiting_worker(&segment, "web", &["db:query", "lock:row"]),
        waiting_worker(&segment, "cron", &["lock:row"]),
        linger(|| segment.state("active").unwrap().set()),
        linger(|| forget(segment.activity("GET /"))),
        linger(|| forget(segment.progress("vacuum", 0))),
        linger(|| drop(segment.activity("over"))),
        linger(|| segment.idle_state("listening").unwrap().set()),
        linger(|| {
            segment.idle_state("listening").unwrap().set();
            forget(segment.wait_event("client:read").unwrap().enter());
        }),
    ];
    let profile = take_ticks(&mut sampler(&segment), 5);
    let groups = profile.group_by(|row| (row.name(), row.idle));
    let groups: Vec<_> = groups.into_iter().map(|(key, tally)| (key, tally.samples)).collect();
    let busy = [(("running", false), 15), (("lock:row", false), 10)];
    assert_eq!(groups[..2], busy);
    for idle in ["client:read", "idle", "listening"] {
        assert!(groups[2..].contains(&((idle, true), 5)), "{groups:?}");
    }
    assert_eq!((profile.ticks, profile.total().samples), (5, 40));
    assert!((profile.total().seconds - 8.0 * profile.duration.as_secs_f64()).abs() < 1e-9);
    let web = profile.rows.iter().find(|row| row.role == "web").unwrap();
    assert_eq!((web.waits.join(" ").as_str(), web.class()), ("db:query lock:row", "lock"));
}

#[test]
fn tasks_are_sampled_and_threads_that_have_ended_are_not() {
    let segment = segment();
    let query = segment.wait_event("db:query").unwrap();
    let tasks = [segment.task_slot(), segment.task_slot()];
    let _waiting = tasks.each_ref().map(|task| task.wait(&query));
    let (shared, wait) = (segment.clone(), query.clone());
    let ended = std::thread::spawn(move || forget((shared.activity("gone"), wait.enter())));
    ended.join().unwrap();
    assert_eq!(take_ticks(&mut sampler(&segment), 3).total().samples, 6);
}

#[test]
fn processes_and_activities_are_kept_apart_only_on_request() {
    let segment = segment();
    let long = "é".repeat(100) + &"日".repeat(100);
    let workers = ["GET /", "GET /", &long].map(|text| linger(|| forget(segment.activity(text))));
    let rows = |options: SamplerOptions| -> Vec<ProfileRow> {
        take_ticks(&mut segment.reader().sampler(&options.hz(1000)), 1).rows
    };
    assert_eq!(rows(SamplerOptions::new()).len(), 1);
    let activities = rows(SamplerOptions::new().activities(true));
    let activities: Vec<_> = activities.iter().map(|row| row.activity.as_deref()).collect();
    assert_eq!(activities, [Some("GET /"), Some(&long[..254])]);
    let processes = rows(SamplerOptions::new().processes(true));
    let pids: Vec<_> = processes.iter().map(|row| row.process.unwrap().pid).collect();
    assert_eq!(pids, workers.each_ref().map(|worker| worker.pid()));
}

#[test]
fn a_dead_process_drops_out_within_a_second_and_a_stopped_one_stays() {
    let segment = segment();
    let [killed, stopped] = ["killed", "stopped"].map(|role| waiting_worker(&segment, role, &[]));
    waiting_worker(&segment, "dead before", &[]).kill();
    let mut sampler = sampler(&segment);
    assert_eq!(take_ticks(&mut sampler, 1).total().samples, 2);
    stopped.signal(Signal::SIGSTOP);
    killed.kill();
    sleep_ms(900);
    let roles: Vec<_> = take_ticks(&mut sampler, 1).rows.into_iter().map(|row| row.role).collect();
    assert_eq!(roles, ["stopped"]);
}

#[test]
fn among_many_processes_a_zombie_drops_out_as_soon() {
    shmstat_test_support::alone(|| {
        let segment = segment();
        // From 500 on, some probes go by the pid.
        let workers = Vec::from_iter((0..520).map(|_| waiting_worker(&segment, "web", &[])));
        let mut sampler = sampler(&segment);
        for dead in [0, 130, 260] {
            for worker in &workers[..dead] {
                worker.signal(Signal::SIGKILL);
                worker.peek();
            }
            sleep_ms(900);
            assert_eq!(take_ticks(&mut sampler, 1).total().samples, 520 - dead as u64);
        }
    });
}

#[test]
fn missed_ticks_are_counted_and_their_time_is_not_lost() {
    let segment = segment();
    let _worker = waiting_worker(&segment, "web", &["db:query"]);
    let mut sampler = sampler(&segment);
    sleep_ms(50);
    let profile = take_ticks(&mut sampler, 1);
    assert!(profile.missed_ticks >= 50, "{profile:?}");
    assert_eq!(profile.duration.as_millis() as u64, (profile.missed_ticks + 1).min(1000));
    assert_eq!(profile.total().seconds, profile.duration.as_secs_f64());
}
