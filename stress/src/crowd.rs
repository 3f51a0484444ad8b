//! A large, busy server, whose readers must not starve: no snapshot may be `Busy`, and next to no
//! entry `unsettled`. Every total is checked too.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, fence};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal;
use shmstat::{Counter, Handle, Histogram, Kind, Labels, Reader, Segment};

use crate::process::{self, Children, Event, Fuse};
use crate::run::{Count, Run};

const SERIES: usize = 100_000;
const SPINNING: usize = 4;
const PACED: usize = 60;
/// A paced writer makes one update, of any series, in this time.
const PACE: Duration = Duration::from_millis(5);
const BETWEEN_EXITS: Duration = Duration::from_millis(10);
/// A spinning writer tells the ledger of this many updates at once, so that nothing slows it.
const BATCH: u64 = 10_000;
/// Fewer than one in this many of the entries being written may be unsettled.
const UNSETTLED_ONE_IN: u64 = 1_000;

#[derive(clap::Args)]
pub struct Options {
    /// How many snapshots to check
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
    snapshots: u64,
}

#[derive(Labels)]
struct Route {
    route: usize,
}

#[derive(Kind)]
#[kind(labels = Route, series_limit = 100_000)]
struct Http {
    requests: Counter,
    latency: Histogram,
    bytes: Counter,
}

impl Http {
    #[inline]
    fn fill(&mut self, route: usize) {
        self.requests.inc();
        self.latency.observe(0.25);
        self.bytes.add(route as u64);
    }
}

/// The oracle. Writers share series, so an update that a process died in stays begun and not done.
struct Ledger {
    begun: [AtomicU64; SERIES],
    done: [AtomicU64; SERIES],
    /// How many exits the supervisor has asked for, and how many writers have volunteered.
    exits_due: AtomicU64,
    exits_taken: AtomicU64,
    /// Over all snapshots: the series that were being written, and the spinners' that were unsettled.
    written: Count,
    spinning_unsettled: Count,
}

impl Ledger {
    fn during(&self, route: usize, updates: u64, update: impl FnOnce()) {
        self.begun[route].fetch_add(updates, SeqCst);
        fence(SeqCst);
        update();
        self.done[route].fetch_add(updates, SeqCst);
    }

    fn is_my_turn_to_exit(&self) -> bool {
        let due = self.exits_due.load(SeqCst);
        self.exits_taken
            .fetch_update(SeqCst, SeqCst, |taken| (taken < due).then_some(taken + 1))
            .is_ok()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Spinning,
    Paced,
    Reader,
}

pub fn run(run: &'static Run, options: &Options, mut rng: Rng) -> Result<()> {
    // SAFETY: it consists of atomic integers.
    let ledger: &Ledger = unsafe { process::shared() };
    let segment = Segment::create(&run.path)?;
    let http = segment.register::<Http>()?;
    let mut children = Children::new();
    children.spawn(Role::Paced, || (0..SERIES).for_each(|route| record(ledger, &http, route)));
    while let Some(Event::Ended { status, .. }) = children.wait() {
        run.expect_success(status);
    }
    segment.fold()?;

    for route in 0..SPINNING {
        children.spawn(Role::Spinning, || spin(ledger, &http, route));
    }
    let mut spawn_paced = |children: &mut Children<Role>| {
        let rng = rng.fork();
        children.spawn(Role::Paced, || pace(ledger, &segment, &http, rng));
    };
    (0..PACED).for_each(|_| spawn_paced(&mut children));
    let start = Instant::now();
    children.spawn(Role::Reader, || {
        run.passed(read(run, ledger, options.snapshots));
    });
    while !run.must_stop() && children.roles().any(|&role| role == Role::Reader) {
        ledger.exits_due.store(start.elapsed().div_duration_f64(BETWEEN_EXITS) as u64, SeqCst);
        match children.poll() {
            Some(Event::Ended { role: Some(Role::Paced), status, .. }) => {
                run.count_end(status);
                spawn_paced(&mut children);
            }
            Some(Event::Ended { status, .. }) => run.expect_success(status),
            _ => sleep(BETWEEN_EXITS / 2),
        }
    }
    let seconds = start.elapsed().as_secs_f64();
    drop(children);

    let (counts, written) = (run.counts, ledger.written.get());
    println!(
        "{:.0} exits a second; {written} series were written during a snapshot; of {} of spinning writers, {} were unsettled",
        (counts.kills.get() + counts.exits.get()) as f64 / seconds,
        SPINNING as u64 * counts.snapshots.get(),
        ledger.spinning_unsettled.get(),
    );
    if counts.busy.get() > 0 || counts.unsettled.get() * UNSETTLED_ONE_IN >= written.max(1) {
        run.violation("G5: the reader was starved");
    }
    if !run.must_stop() {
        segment.fold()?;
        run.passed(read(run, ledger, 1));
    }
    println!("{}", run.summary());
    Ok(())
}

fn record(ledger: &Ledger, http: &Handle<Http>, route: usize) {
    ledger.during(route, 1, || http.update(Route { route }, |m| m.fill(route)));
}

fn spin(ledger: &Ledger, http: &Handle<Http>, route: usize) {
    // It lives as long as the reader, which has an alarm of its own.
    nix::unistd::alarm::cancel();
    let series = http.series(Route { route });
    loop {
        ledger.during(route, BATCH, || (0..BATCH).for_each(|_| series.update(|m| m.fill(route))));
    }
}

/// Records until it is its turn to go: by an orderly exit, or killed in the middle of recording.
fn pace(ledger: &Ledger, segment: &Segment, http: &Handle<Http>, mut rng: Rng) {
    loop {
        record(ledger, http, rng.usize(SPINNING..SERIES));
        sleep(PACE);
        if ledger.is_my_turn_to_exit() {
            break;
        }
    }
    if rng.bool() {
        return segment.mark_orderly_exit();
    }
    let mut kill = Fuse::new(Signal::SIGKILL);
    kill.light(Duration::from_micros(rng.u64(1..30)));
    loop {
        record(ledger, http, rng.usize(SPINNING..SERIES));
    }
}

fn read(run: &Run, ledger: &Ledger, snapshots: u64) -> Result<()> {
    let reader = Reader::open(&run.path)?;
    let copy = |counts: &[AtomicU64]| -> Vec<u64> {
        counts.iter().map(|count| count.load(SeqCst)).collect()
    };
    let mut seen = vec![0; SERIES];
    for _ in 0..snapshots {
        nix::unistd::alarm::set(process::PATIENCE.as_secs() as u32);
        let (begun, least) = (copy(&ledger.begun), copy(&ledger.done));
        let Some(snapshot) = run.read(reader.snapshot()) else { continue };
        fence(SeqCst);
        let most = copy(&ledger.begun);
        run.counts.snapshots.add(1);
        let written = (0..SERIES).filter(|&route| route < SPINNING || most[route] != begun[route]);
        ledger.written.add(written.count() as u64);

        let mut unseen = vec![true; SERIES];
        for (series, totals) in Http::all_totals(&snapshot) {
            let route: usize = series.labels.first().context("a series overflowed")?.parse()?;
            ensure!(std::mem::take(&mut unseen[route]), "G4: route {route} is there twice");
            let (count, allowed) = (totals.requests, least[route].max(seen[route])..=most[route]);
            ensure!(
                allowed.contains(&count),
                "G3, G4: route {route} shows {count} of {allowed:?} updates"
            );
            seen[route] = count;
            if series.unsettled {
                run.counts.unsettled.add(1);
                ledger.spinning_unsettled.add((route < SPINNING).into());
                continue;
            }
            let shown = (totals.latency.count(), totals.latency.sum, totals.bytes);
            let expected = (count, count as f64 / 4.0, count * route as u64);
            ensure!(shown == expected, "G2: torn: route {route} shows {shown:?}, not {expected:?}");
        }
        ensure!(!unseen.contains(&true), "G3: a series is missing");
    }
    Ok(())
}
