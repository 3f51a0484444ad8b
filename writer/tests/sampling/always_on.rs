//! The sampler that keeps its profile in the segment.

use std::time::Instant;

use nix::sys::signal::SigSet;
use shmstat::reader::Profile;
use shmstat::{AlwaysOnOptions, Segment, Selection};
use shmstat_test_support::{Child, Signal, alone, eventually, fork, in_child};

use crate::{segment, sleep_ms, waiting_worker};

fn stored(segment: &Segment) -> Profile {
    segment.reader().snapshot().unwrap().profile().unwrap_or_default()
}

fn await_more_ticks(segment: &Segment) {
    let before = stored(segment).ticks;
    eventually("there are more ticks", || (stored(segment).ticks > before + 2).then_some(()));
}

/// The states of the live samplers, in order.
fn samplers(segment: &Segment) -> Vec<String> {
    let slots = segment.reader().snapshot().unwrap().slots.into_iter();
    let slots = slots.filter(|slot| slot.role == "shmstat" && slot.thread_id.is_some());
    let mut states: Vec<_> = slots.filter_map(|slot| Some(slot.state?.name)).collect();
    states.sort();
    states
}

fn await_samplers(segment: &Segment, states: &[&str]) {
    eventually("the samplers have settled", || (samplers(segment) == states).then_some(()));
}

fn sampler_process(segment: &Segment) -> Child {
    fork(|_| segment.run_sampler(&AlwaysOnOptions::new(), |_| true).unwrap())
}

#[test]
fn the_profile_is_an_ordinary_kind_without_the_sampler_in_it() {
    let segment = segment();
    let _worker = waiting_worker(&segment, "web", &["db:a;b", "lock:row"]);
    assert_eq!(segment.reader().snapshot().unwrap().profile(), None);
    let sampling = segment.start_sampler(&AlwaysOnOptions::new()).unwrap();
    await_more_ticks(&segment);
    sampling.finish().unwrap();

    let profile = stored(&segment);
    let [row] = &profile.rows[..] else { panic!("{profile:?}") };
    assert_eq!((&*row.role, row.waits.join(" ")), ("web", "db:a;b lock:row".into()));
    assert_eq!(row.tally.samples, profile.ticks);
    assert!((row.tally.seconds - profile.duration.as_secs_f64()).abs() < 1e-6);
    let labels = ["web", "", "false", "lock:row", r"db:a\;b;lock:row"];
    let series = segment.reader().series("shmstat_profile", &labels).unwrap().unwrap();
    assert_eq!(series.total("samples").unwrap().as_u64(), Some(profile.ticks));
}

#[test]
fn an_interval_has_only_its_own_samples_and_a_reset_starts_afresh() {
    let segment = segment();
    let sample_a_while = |wait| {
        let _worker = waiting_worker(&segment, "web", &[wait]);
        let _sampling = segment.start_sampler(&AlwaysOnOptions::new()).unwrap();
        let is_seen = || stored(&segment).rows.iter().any(|row| row.name() == wait);
        eventually("the wait has been seen", || is_seen().then_some(()));
    };
    let names =
        |profile: &Profile| Vec::from_iter(profile.rows.iter().map(|r| r.name().to_owned()));
    sample_a_while("warm:up");
    let before = segment.reader().snapshot().unwrap();
    sample_a_while("bench:mark");
    let interval = segment.reader().snapshot().unwrap().profile_since(&before).unwrap();
    assert_eq!(names(&interval), ["bench:mark"]);
    assert_eq!(interval.total().samples, interval.ticks);
    assert_eq!(stored(&segment).rows.len(), 2);

    sleep_ms(1100);
    segment.reset(&Selection::kind(Profile::KIND)).unwrap();
    sample_a_while("after:reset");
    let profile = stored(&segment);
    // The ticks were not reset, and so say nothing about these rows.
    assert_eq!((names(&profile), profile.ticks), (vec!["after:reset".into()], 0));
}

#[test]
fn several_samplers_count_once() {
    let segment = segment();
    let _worker = waiting_worker(&segment, "web", &["db:query"]);
    let started = Instant::now();
    let _processes = [sampler_process(&segment), sampler_process(&segment)];
    let _threads = [(); 2].map(|()| segment.start_sampler(&AlwaysOnOptions::new()).unwrap());
    await_samplers(&segment, &["sampling", "standby", "standby", "standby"]);
    // Until a second recorder could not hide in the time that starting took.
    let enough = started.elapsed().as_secs_f64() * 2.0 + 0.3;
    let seconds = || Some(stored(&segment).total().seconds).filter(|&seconds| seconds > enough);
    let seconds = eventually("it has sampled a while", seconds);
    assert!(seconds <= started.elapsed().as_secs_f64() + 0.011, "{seconds}");
}

#[test]
fn a_sampler_that_is_killed_or_finishes_is_replaced_and_a_stopped_one_is_not() {
    let segment = segment();
    let first = sampler_process(&segment);
    await_more_ticks(&segment);
    let second = segment.start_sampler(&AlwaysOnOptions::new()).unwrap();
    first.signal(Signal::SIGSTOP);
    first.peek();
    let ticks = stored(&segment).ticks;
    sleep_ms(300);
    assert_eq!(stored(&segment).ticks, ticks);
    first.kill();
    await_more_ticks(&segment);
    let _third = sampler_process(&segment);
    await_samplers(&segment, &["sampling", "standby"]);
    second.finish().unwrap();
    await_more_ticks(&segment);
}

#[test]
fn a_forked_child_neither_stops_the_thread_nor_waits_for_it() {
    let segment = segment();
    let mut sampling = Some(segment.start_sampler(&AlwaysOnOptions::new()).unwrap());
    in_child(|| sampling.take().unwrap().finish().unwrap());
    await_more_ticks(&segment);
}

#[test]
fn the_thread_takes_none_of_the_servers_signals() {
    let server = || {
        let _sampling = segment().start_sampler(&AlwaysOnOptions::new()).unwrap();
        assert!(!SigSet::thread_get_mask().unwrap().contains(Signal::SIGTERM));
        let wanted = SigSet::from(Signal::SIGTERM);
        wanted.thread_block().unwrap();
        nix::sys::signal::kill(nix::unistd::getpid(), Signal::SIGTERM).unwrap();
        assert_eq!(wanted.wait(), Ok(Signal::SIGTERM));
    };
    alone(|| in_child(server));
}

#[test]
fn options_out_of_range_are_refused_before_anything_is_registered() {
    let (segment, options) = (segment(), AlwaysOnOptions::new());
    let cases = [
        (options.hz(0), "invalid sampling rate"),
        (options.history_interval(std::time::Duration::ZERO), "invalid history interval"),
        (options.history(std::time::Duration::MAX), "more than 128 MiB"),
        (options.history_slots(u32::MAX), "more than 128 MiB"),
    ];
    for (options, cause) in cases {
        let error = segment.start_sampler(&options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(segment.reader().snapshot().unwrap().kinds.is_empty());
}
