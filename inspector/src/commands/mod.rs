//! One module for each command: its arguments, and a `run` that prints to `out`.
//!
//! `out` is standard output, buffered. A command that goes on running flushes it.

mod check;
mod demo;
mod diff;
mod history;
mod info;
mod limit;
mod ls;
mod metrics;
pub mod profile;
pub mod ps;
mod push;
pub mod record;
mod remove;
mod report;
mod reset;
mod restore;
mod rm;
mod run;
mod sample;
mod save;
mod serve;
mod sql;
pub mod stats;
pub mod switch;
mod top;
mod waits;

use std::io::Write;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Run(run::Args),
    Top(top::Args),
    Ls(ls::Args),
    Ps(ps::Args),
    Stats(stats::Args),
    Info(info::Args),
    Diff(diff::Args),
    Metrics(metrics::Args),
    Serve(serve::Args),
    Push(push::Args),
    Profile(profile::Args),
    Sample(sample::Args),
    History(history::Args),
    Record(record::Args),
    Report(report::Args),
    Sql(sql::Args),
    Waits(waits::Args),
    Check(check::Args),
    Save(save::Args),
    Restore(restore::Args),
    Reset(reset::Args),
    Remove(remove::Args),
    Limit(limit::Args),
    Switch(switch::Args),
    Rm(rm::Args),
    /// Print a script that completes commands and options in your shell
    Completions {
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Returns the exit status.
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<u8> {
        let done = match self {
            Self::Run(args) => return args.run(),
            Self::Demo(args) => args.run(out),
            Self::Top(args) => args.run(out),
            Self::Ls(args) => args.run(out),
            Self::Ps(args) => args.run(out),
            Self::Stats(args) => args.run(out),
            Self::Info(args) => args.run(out),
            Self::Diff(args) => args.run(out),
            Self::Metrics(args) => args.run(out),
            Self::Serve(args) => args.run(out),
            Self::Push(args) => args.run(out),
            Self::Profile(args) => args.run(out),
            Self::Sample(args) => args.run(out),
            Self::History(args) => args.run(out),
            Self::Record(args) => args.run(out),
            Self::Report(args) => args.run(out),
            Self::Sql(args) => args.run(out),
            Self::Waits(args) => args.run(out),
            Self::Check(args) => args.run(out),
            Self::Save(args) => args.run(out),
            Self::Restore(args) => args.run(out),
            Self::Reset(args) => args.run(out),
            Self::Remove(args) => args.run(out),
            Self::Limit(args) => args.run(out),
            Self::Switch(args) => args.run(out),
            Self::Rm(args) => args.run(out),
            Self::Completions { shell } => completions(shell, out),
        };
        done.map(|()| 0)
    }
}

fn completions(shell: clap_complete::Shell, out: &mut dyn Write) -> anyhow::Result<()> {
    let mut command = <crate::Cli as clap::CommandFactory>::command();
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "shmstat", &mut script);
    Ok(out.write_all(&script)?)
}
