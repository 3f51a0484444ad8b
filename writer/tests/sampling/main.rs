//! Profiles, the always-on sampler and its history, with forked workers.

mod accuracy;
mod always_on;
mod history;
mod profiles;
mod usage;
mod witness;

use std::time::{Duration, Instant};

use shmstat::Segment;
use shmstat::reader::{Profile, Sampler, SamplerOptions};

/// A segment whose creator, the test, is left out of profiles.
fn segment() -> Segment {
    let segment = Segment::unnamed().unwrap();
    segment.set_thread_role("shmstat").unwrap();
    segment
}

fn sampler(segment: &Segment) -> Sampler {
    segment.reader().sampler(&SamplerOptions::new().hz(1000))
}

/// The profile of exactly `ticks` more ticks.
fn take_ticks(sampler: &mut Sampler, ticks: u64) -> Profile {
    sampler.take();
    for _ in 0..ticks {
        sleep_until(sampler.due());
        sampler.tick().unwrap();
    }
    sampler.take()
}

fn sleep_until(deadline: Instant) {
    std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
}

fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Forks a worker that stays inside `waits`, outermost first.
fn waiting_worker(segment: &Segment, role: &str, waits: &[&str]) -> shmstat_test_support::Child {
    shmstat_test_support::linger(|| {
        segment.set_role(role).unwrap();
        for wait in waits {
            std::mem::forget(segment.wait_event(wait).unwrap().enter());
        }
    })
}
