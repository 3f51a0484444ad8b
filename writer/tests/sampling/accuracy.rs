//! A profile against workers that time their own phases.
//!
//! The truth is what the workers measured, not what they meant to do, so a loaded machine changes
//! both sides alike. It also makes ticks late and uneven, so sampling goes on until they are worth
//! as much as 20,000 evenly spaced samples.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use shmstat::reader::SamplerOptions;
use shmstat::{Definition, Field, Segment};
use shmstat_test_support::{Parent, alone, fork};

use crate::{segment, sleep_until};

const WORKERS: u32 = 20;
const SAMPLES: f64 = 20_000.0;
const HZ: u32 = 200;
const PERIOD: Duration = Duration::from_millis(5);
const TOLERANCE: f64 = 0.02;

#[derive(Clone, Copy)]
enum Phase {
    Running,
    Query,
    /// Inside a query.
    Lock,
    Idle,
}

const NAMES: [&str; 4] = ["running", "db:query", "lock:row", "idle"];

/// Goes through the phases that `next` gives, each until its end, and then records their times.
fn work(segment: &Segment, parent: &mut Parent, mut next: impl FnMut() -> (Phase, Instant)) {
    let (idle, active) = (segment.idle_state("idle").unwrap(), segment.state("active").unwrap());
    let [query, lock] = ["db:query", "lock:row"].map(|name| segment.wait_event(name).unwrap());
    let truth = Definition::new("truth").label("phase").field(Field::counter("time").float());
    let truth = segment.register_definition(truth).unwrap();
    let (mut times, done) = ([Duration::ZERO; 4], AtomicBool::new(false));
    parent.pause();
    thread::scope(|scope| {
        scope.spawn(|| {
            parent.pause();
            done.store(true, Relaxed);
        });
        let (mut waits, mut previous) = (Vec::new(), None::<(Phase, Instant)>);
        while !done.load(Relaxed) {
            let (phase, end) = next();
            waits.clear();
            if matches!(phase, Phase::Idle) { &idle } else { &active }.set();
            waits.extend(matches!(phase, Phase::Query | Phase::Lock).then(|| query.enter()));
            waits.extend(matches!(phase, Phase::Lock).then(|| lock.enter()));
            if let Some((phase, start)) = previous.replace((phase, Instant::now())) {
                times[phase as usize] += start.elapsed();
            }
            match phase {
                Phase::Running => while Instant::now() < end {},
                _ => sleep_until(end),
            }
        }
    });
    for (name, time) in NAMES.into_iter().zip(times) {
        truth.update(&[name], |update| update.add(0, time.as_secs_f64()));
    }
}

fn assert_accurate<N: FnMut() -> (Phase, Instant)>(plan: impl Fn(u32) -> N) {
    alone(|| compare(plan));
}

fn compare<N: FnMut() -> (Phase, Instant)>(plan: impl Fn(u32) -> N) {
    let segment = segment();
    let workers = (0..WORKERS).map(|number| fork(|parent| work(&segment, parent, plan(number))));
    let mut workers: Vec<_> = workers.collect();
    workers.iter_mut().for_each(|worker| worker.await_pause());
    workers.iter_mut().for_each(|worker| worker.resume());
    workers.iter_mut().for_each(|worker| worker.await_pause());

    let mut sampler = segment.reader().sampler(&SamplerOptions::new().hz(HZ));
    let mut seen = BTreeMap::<String, f64>::new();
    let (mut time, mut squares, mut missed) = (0.0, f64::MIN_POSITIVE, 0);
    while f64::from(WORKERS) * time * time / squares < SAMPLES {
        sampler.run_until(sampler.due()).unwrap();
        let tick = sampler.take();
        assert_eq!(tick.total().samples, u64::from(WORKERS) * tick.ticks);
        for row in &tick.rows {
            *seen.entry(row.name().into()).or_default() += row.tally.seconds;
        }
        time += tick.duration.as_secs_f64();
        squares += tick.duration.as_secs_f64().powi(2);
        missed += tick.missed_ticks;
    }
    workers.iter_mut().for_each(|worker| worker.resume());
    workers.into_iter().for_each(|worker| worker.join());

    let truth = segment.reader().kind("truth").unwrap().unwrap();
    let truth = NAMES.map(|name| truth.get(&[name]).unwrap().total[0].as_f64().unwrap());
    let (all_true, all_seen) = (truth.iter().sum::<f64>(), seen.values().sum::<f64>());
    let truth = truth.map(|seconds| seconds / all_true);
    let seen = NAMES.map(|name| seen.get(name).unwrap_or(&0.0) / all_seen);
    let report =
        format!("{NAMES:?} took {truth:.3?}, seen {seen:.3?}; {time:.1} s, {missed} missed");
    println!("{report}");
    assert!(truth.iter().zip(seen).all(|(a, b)| (a - b).abs() <= TOLERANCE), "{report}");
}

#[test]
fn shares_are_within_two_points_of_what_the_workers_timed() {
    assert_accurate(|worker| {
        let mut random = u64::from(worker);
        let longest =
            [(Phase::Running, 1), (Phase::Query, 16), (Phase::Lock, 5), (Phase::Idle, 10)];
        let mut phases = longest.into_iter().cycle();
        move || {
            random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let (phase, milliseconds) = phases.next().unwrap();
            (phase, Instant::now() + Duration::from_micros((random >> 33) % 1000 * milliseconds))
        }
    });
}

/// Each worker queries for half of every period and is idle for the other half. Four keep time with
/// each other, and the rest are in pairs that take turns. So whatever fixed moment of the period a
/// sampler chose, it would be ten points out.
#[test]
fn also_when_the_workload_has_the_period_of_the_sampler() {
    assert_eq!(PERIOD * HZ, Duration::from_secs(1));
    let (origin, half) = (Instant::now() - PERIOD, PERIOD / 2);
    assert_accurate(|worker| {
        let origin = origin + PERIOD * worker.saturating_sub(4) / (WORKERS - 4);
        move || {
            let halves = (origin.elapsed().as_nanos() / half.as_nanos()) as u32;
            ([Phase::Query, Phase::Idle][halves as usize % 2], origin + half * (halves + 1))
        }
    });
}
