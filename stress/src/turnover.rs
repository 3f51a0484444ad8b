//! Kinds that come and go, under processes that stop at any instruction.
//!
//! In `churn` a kind lives long and a stop seldom lands in its making. Here a stopped process mostly
//! wakes to find its kind removed and the memory reused. Nothing may then read as damaged, no kind
//! may show another's values, and a kind that stays must keep its exact count.

use std::fs::File;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::sys::signal::Signal;
use shmstat::reader::{SnapshotOptions, Space};
use shmstat::{Definition, DynamicHandle, Error, Field, Reader, Segment, Selection, Snapshot};

use crate::process::{self, Children, Event, Fuse};
use crate::run::{Run, spread};

const PROCESSES: usize = 4;
const STOPS_IN_A_ROUND: u64 = 5_000;
/// The last one stays. Each update of a kind adds 1 and its weight.
const KINDS: [(&str, u32); 3] = [("fleeting", 3), ("passing", 5), ("lasting", 7)];
const LASTING: usize = 2;

#[derive(clap::Args)]
pub struct Options {
    /// Go on until processes have stopped at least this often
    #[arg(long, default_value_t = 100_000)]
    stops: u64,
}

/// The updates of the lasting kind.
struct Ledger {
    begun: AtomicU64,
    done: AtomicU64,
}

#[derive(Clone, Copy)]
struct Turnover<'a> {
    run: &'static Run,
    ledger: &'static Ledger,
    segment: &'a Segment,
    reader: &'a Reader,
}

/// Version 1 adds a field, version 2 has another label, and version 3 evicts.
fn definition(kind: usize, version: u8) -> Definition {
    let definition = Definition::new(KINDS[kind].0)
        .label(if version == 2 { "other" } else { "row" })
        .field(Field::counter("updates"))
        .field(Field::counter("weight"));
    match version {
        1 => definition.field(Field::counter("spare")),
        3 => definition.series_limit(2).evict_by("updates"),
        _ => definition,
    }
}

fn update(handle: &DynamicHandle, kind: usize, row: &str) {
    handle.update(&[row], |update| {
        update.add(0, 1);
        update.add(1, KINDS[kind].1);
    });
}

pub fn run(run: &'static Run, options: &Options, mut rng: Rng) -> Result<()> {
    let (segment, reader) = (&Segment::create(&run.path)?, &Reader::open(&run.path)?);
    // SAFETY: it consists of atomic integers.
    let turnover = Turnover { run, ledger: unsafe { process::shared() }, segment, reader };
    let (mut children, mut stops) = (Children::new(), 0);
    while stops < options.stops && !run.must_stop() {
        let enough = options.stops.min(stops + STOPS_IN_A_ROUND);
        while !run.must_stop() {
            while stops < enough && children.roles().count() < PROCESSES {
                let rng = rng.fork();
                children.spawn((), || turnover.live(rng));
            }
            children.resume_some(|_| rng.u8(..32) == 0);
            match children.wait() {
                Some(Event::Stopped(pid)) => {
                    stops += 1;
                    children.keep_stopped(pid, spread(&mut rng, 1, 12));
                }
                Some(Event::Ended { status, .. }) => drop(run.count_end(status)),
                None => {
                    run.passed(turnover.audit());
                    break;
                }
            }
        }
    }
    println!("stops {stops}, {}", run.summary());
    Ok(())
}

impl Turnover<'_> {
    fn live(self, mut rng: Rng) {
        let mut stop = Fuse::new(Signal::SIGSTOP);
        for _ in 0..spread(&mut rng, 20, 400) {
            if rng.u8(..4) == 0 {
                stop.light(Duration::from_nanos(spread(&mut rng, 2_000, 60_000)));
            }
            match self.step(&mut rng) {
                Ok(()) => {}
                Err(Error::Busy { .. }) => drop(self.run.counts.busy.add(1)),
                Err(error) => return self.run.violation(error),
            }
        }
    }

    fn step(self, rng: &mut Rng) -> Result<(), Error> {
        let Self { run, ledger, segment, reader } = self;
        let (kind, row) = (rng.usize(..LASTING), &rng.u8(..4).to_string());
        let (name, whole) = (KINDS[kind].0, &Selection::kind(KINDS[kind].0));
        match rng.u8(..20) {
            0..6 => update(&segment.register_definition(definition(kind, rng.u8(..4)))?, kind, row),
            6..12 => drop(segment.remove(whole)?),
            12 => drop(segment.remove(&Selection::series(name, &[row]))?),
            13 => drop(segment.reset(&Selection::matching(name, &[]))?),
            14 => segment.restart_view(segment.attach_id()?)?,
            15 => drop(segment.fold()?),
            16 => drop(run.read(reader.check())),
            17 => drop(self.judge_a_snapshot()),
            _ => {
                let handle = segment.register_definition(definition(LASTING, rng.u8(..2)))?;
                ledger.begun.fetch_add(1, SeqCst);
                update(&handle, LASTING, row);
                ledger.done.fetch_add(1, SeqCst);
            }
        }
        Ok(())
    }

    /// The lasting kind's count, if the snapshot passes.
    fn judge_a_snapshot(self) -> Option<u64> {
        let Self { run, ledger, reader, .. } = self;
        let least = ledger.done.load(SeqCst);
        let snapshot = run.read(reader.snapshot_with(&SnapshotOptions::new().shares(true)))?;
        run.counts.snapshots.add(1);
        let allowed = least..=ledger.begun.load(SeqCst);
        run.passed(self.lasting_updates(&snapshot).and_then(|shown| {
            ensure!(allowed.contains(&shown), "G4: {shown} updates are shown, of {allowed:?}");
            Ok(shown)
        }))
    }

    /// Also checks that every series has its own kind's weight.
    fn lasting_updates(self, snapshot: &Snapshot) -> Result<u64> {
        let mut lasting = 0;
        for kind in &snapshot.kinds {
            let name = &kind.definition.name;
            let at = KINDS.iter().position(|kind| kind.0 == name).context("an unknown kind")?;
            for series in &kind.series {
                let [updates, weight] =
                    [0, 1].map(|field| series.total[field].as_f64().unwrap_or(-1.0));
                self.run.counts.unsettled.add(series.unsettled.into());
                ensure!(
                    series.unsettled || weight == updates * f64::from(KINDS[at].1),
                    "G2: {name} has {updates} updates of weight {weight}"
                );
                lasting += if at == LASTING { updates as u64 } else { 0 };
            }
        }
        Ok(lasting)
    }

    /// With nobody left, a fold frees all that they had, and the lasting count is known again.
    fn audit(self) -> Result<()> {
        process::await_unlocked(&File::open(&self.run.path)?, process::later_ids(self.segment)?)?;
        self.judge_a_snapshot();
        self.segment.fold()?.context("G3: the fold lock is still held, by the dead")?;
        let space @ Space { dead, garbage, .. } = self.reader.check()?;
        ensure!((dead, garbage) == (0, 0), "G3: a fold has left {space:?}");
        let shown = self.judge_a_snapshot().context("no snapshot of a quiet segment")?;
        [&self.ledger.begun, &self.ledger.done].iter().for_each(|count| count.store(shown, SeqCst));
        Ok(())
    }
}
