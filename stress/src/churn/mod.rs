//! Short-lived writers that do everything, and die at any instruction.
//!
//! This module is the supervisor. It is also the writers' pre-fork master: most use its handles.
//!
//! | Module | Job |
//! |---|---|
//! | `ledger` | The oracle |
//! | `books`, `pens`, `writer` | The kinds; the ways to update them; a writer's life |
//! | `judge`, `page`, `gauges`, `slots` | A reader's life, and the checks of each snapshot |
//! | `audit` | The checks after each death and each round |

mod audit;
mod books;
mod gauges;
mod judge;
mod ledger;
mod page;
mod pens;
mod slots;
mod writer;

use std::fs::File;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use shmstat::Segment;

use self::audit::Auditor;
use self::books::Book;
use self::ledger::{LANES, Ledger, lanes_of};
use self::pens::Pens;
use self::writer::Step;
use crate::process::{self, Children, Event};
use crate::run::{Run, spread};

/// The supervisor fills this many posts. The rest are for writers that writers fork.
const SPAWNED_POSTS: usize = 6;
const READERS: usize = 3;
const KILLS_IN_A_ROUND: u64 = 500;
const KILLS_IN_A_DEPLOY: u64 = 40;
const PROGRESS_EVERY: Duration = Duration::from_secs(10);
const CRAMPED_BYTES: u64 = 1 << 20;
const CRAMPED_SLOTS: u32 = 12;

#[derive(clap::Args)]
pub struct Options {
    /// Go on until at least this many writers have been killed [default: 10000]
    #[arg(long)]
    kills: Option<u64>,
    /// And until at least this many snapshots have been checked [default: 100000]
    #[arg(long)]
    snapshots: Option<u64>,
    /// Print progress, and default to 500000 kills and 250000 snapshots
    #[arg(long)]
    soak: bool,
    /// Use a segment with too little memory and too few slots, and account for what is dropped
    #[arg(long)]
    cramped: bool,
}

/// What every process of the scenario has.
struct Churn {
    run: &'static Run,
    ledger: &'static Ledger,
    record: &'static Record,
    pens: Pens,
    /// The segment's, for probing locks.
    file: File,
    /// Those that writers update.
    books: &'static [Book],
    is_cramped: bool,
}

/// What is shared besides the ledger.
struct Record {
    /// What each lane is doing.
    steps: [AtomicU64; LANES],
    rounds: AtomicU64,
    /// Tells writers to take their time, since there are enough kills and too few snapshots.
    readers_lag: AtomicBool,
}

impl Record {
    /// The highest limit that a writer may set now. It rises, so that new last places are fought over.
    fn limit(&self) -> u32 {
        (2 + self.rounds.load(Relaxed)).min(books::HIGHEST_LIMIT.into()) as u32
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Writer(usize),
    Reader,
}

struct Supervisor {
    churn: &'static Churn,
    rng: Rng,
    auditor: Auditor,
    children: Children<Role>,
    stops: u64,
    /// By what the victim's first thread was doing.
    kills: [u64; Step::ALL.len()],
}

pub fn run(run: &'static Run, options: &Options, rng: Rng) -> Result<()> {
    let defaults = if options.soak { (500_000, 250_000) } else { (10_000, 100_000) };
    let kills = options.kills.unwrap_or(defaults.0);
    let snapshots = options.snapshots.unwrap_or(defaults.1);
    let churn = Box::leak(Box::new(Churn::new(run, options.cramped)?));
    let mut supervisor = Supervisor {
        churn,
        rng,
        auditor: Auditor::new(churn)?,
        children: Children::new(),
        stops: 0,
        kills: Default::default(),
    };

    let (start, mut reported) = (Instant::now(), Instant::now());
    let rounds = kills.div_ceil(KILLS_IN_A_ROUND).max(1);
    for round in 1..=rounds {
        let share =
            |whole: u64| (u128::from(whole) * u128::from(round) / u128::from(rounds)) as u64;
        run.passed(supervisor.round(share(kills), share(snapshots)));
        if run.must_stop() {
            break;
        }
        if options.soak && reported.elapsed() >= PROGRESS_EVERY {
            reported = Instant::now();
            println!(
                "{:>3}% {:>5} s: {}",
                100 * round / rounds,
                start.elapsed().as_secs(),
                run.summary()
            );
        }
    }
    supervisor.report();
    Ok(())
}

impl Churn {
    fn new(run: &'static Run, is_cramped: bool) -> Result<Self> {
        let (options, books) = match is_cramped {
            true => (
                Segment::options().max_size(CRAMPED_BYTES).slots(CRAMPED_SLOTS),
                &Book::ALL[..Book::ALL.partition_point(|book| book.is_lasting())],
            ),
            false => (Segment::options(), &Book::ALL[..]),
        };
        let pens = Pens::new(options.create(&run.path)?)?;
        // Our definition of the redeployed book would never be freed.
        for &book in books.iter().filter(|&&book| book != Book::Redeployed) {
            pens.dynamic(book, 0)?;
        }
        // SAFETY: it consists of atomic integers.
        let record = unsafe { process::shared() };
        let file = File::open(&run.path)?;
        Ok(Self { run, ledger: Ledger::shared(), record, pens, file, books, is_cramped })
    }
}

impl Supervisor {
    /// Keeps writers and readers going until the run has come this far, lets them end, and audits.
    fn round(&mut self, kills: u64, snapshots: u64) -> Result<()> {
        let Churn { run, record, .. } = self.churn;
        let from = (run.counts.kills.get(), run.counts.snapshots.get());
        let part = |now: u64, from: u64, to: u64| {
            if now >= to { 1.0 } else { (now - from) as f64 / (to - from) as f64 }
        };
        loop {
            let killed = part(run.counts.kills.get(), from.0, kills);
            let read = part(run.counts.snapshots.get(), from.1, snapshots);
            record.readers_lag.store(read + 0.1 < killed || killed == 1.0 && read < 1.0, Relaxed);
            if run.must_stop() {
                return Ok(());
            } else if killed < 1.0 || read < 1.0 {
                // Writers never rest, so that no snapshot is of a quiet segment.
                self.spawn_writers();
                self.spawn_readers(if read <= killed {
                    READERS
                } else {
                    usize::from(read < killed + 0.1)
                });
            }
            self.children.resume_some(|role| role != Some(&Role::Reader) && self.rng.u8(..4) == 0);
            match self.children.wait() {
                Some(Event::Stopped(pid)) => self.keep_stopped(pid),
                Some(Event::Ended { role: Some(Role::Reader), status, .. }) => {
                    run.expect_success(status);
                }
                Some(Event::Ended { pid, status, .. }) => self.bury(pid, status)?,
                None => break,
            }
        }
        record.rounds.fetch_add(1, Relaxed);
        self.auditor.audit()
    }

    fn spawn_writers(&mut self) {
        let churn = self.churn;
        for post in 0..SPAWNED_POSTS {
            if self.children.roles().all(|&role| role != Role::Writer(post)) {
                // One in eight rolls back.
                let deploy = churn.run.counts.kills.get() / KILLS_IN_A_DEPLOY
                    + u64::from(self.rng.u8(..8) > 0);
                let (version, rng) = (deploy as usize % books::VERSIONS, self.rng.fork());
                self.children.spawn(Role::Writer(post), || writer::live(churn, post, version, rng));
            }
        }
    }

    fn spawn_readers(&mut self, wanted: usize) {
        for _ in self.children.roles().filter(|&&role| role == Role::Reader).count()..wanted {
            let (churn, rng) = (self.churn, self.rng.fork());
            self.children.spawn(Role::Reader, || judge::live(churn, rng));
        }
    }

    fn keep_stopped(&mut self, pid: Pid) {
        let longest = if self.children.role(pid) == Some(&Role::Reader) { 12 } else { 40 };
        self.stops += 1;
        self.children.keep_stopped(pid, spread(&mut self.rng, 1, longest));
    }

    fn bury(&mut self, pid: Pid, status: WaitStatus) -> Result<()> {
        let Churn { run, ledger, record, .. } = self.churn;
        let held = |post: &ledger::Post| post.pid.load(SeqCst) == pid.as_raw() as u64;
        let Some(post) = ledger.posts.iter().position(held) else {
            // A fork that found every post taken.
            run.expect_success(status);
            return Ok(());
        };
        if run.count_end(status) {
            self.kills[record.steps[lanes_of(post).start].load(Relaxed) as usize] += 1;
        }
        self.auditor.retire(post)
    }

    fn report(&self) {
        let Self { churn, auditor, stops, kills, .. } = self;
        let during =
            Step::ALL.map(|step| format!("{step:?} {}", kills[step as usize]).to_lowercase());
        println!("killed during: {}", during.join(", "));
        println!(
            "stops {stops}, updates {}, dropped {}, audits {}, file {} KiB, in use after a fold {} KiB",
            churn.ledger.updates(),
            auditor.dropped,
            churn.record.rounds.load(Relaxed),
            auditor.size >> 10,
            auditor.space.shared >> 10,
        );
        println!("{}", churn.run.summary());
    }
}
