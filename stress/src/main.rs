//! Kills and stops shmstat's writers at random, and checks every snapshot against a ledger that
//! shmstat has no part in. `docs/testing.md` gives the method.
//!
//! | Module | Job |
//! |---|---|
//! | `churn` | Short-lived writers that do everything, and die at any instruction |
//! | `crowd` | A large, busy server, whose readers must not starve |
//! | `turnover` | Kinds that come and go, under processes that stop at any instruction |
//! | `run` | What all have: the segment's file, the counts, the violations |
//! | `process` | Forks, fuses and shared memory |

mod churn;
mod crowd;
mod process;
mod run;
mod turnover;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::run::Run;

/// Stresses shmstat with many processes, and fails on any violation of its guarantees.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    scenario: Scenario,
    /// Fixes what each process does, though not how they interleave [default: random]
    #[arg(long, global = true)]
    seed: Option<u64>,
}

#[derive(Subcommand)]
enum Scenario {
    /// Short-lived writers record, fold, reset, remove and redeploy, and are killed and stopped
    Churn(churn::Options),
    /// 4 spinning and 60 paced writers, 100,000 series and 100 exits a second
    Crowd(crowd::Options),
    /// Kinds are made, redeployed, removed and swept all the time, by processes that keep stopping
    Turnover(turnover::Options),
}

fn main() -> anyhow::Result<ExitCode> {
    let Arguments { scenario, seed } = Arguments::parse();
    let seed = seed.unwrap_or_else(|| fastrand::u64(..));
    println!("seed {seed}");
    let (rng, (run, _directory)) = (fastrand::Rng::with_seed(seed), Run::start()?);
    match scenario {
        Scenario::Churn(options) => churn::run(run, &options, rng)?,
        Scenario::Crowd(options) => crowd::run(run, &options, rng)?,
        Scenario::Turnover(options) => turnover::run(run, &options, rng)?,
    }
    if run.is_interrupted() {
        eprintln!("interrupted");
    }
    Ok(if run.must_stop() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
