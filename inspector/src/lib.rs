//! The `shmstat` command, as a function, so that other packages can ship it too.
//!
//! `commands` has a module for each command. They share `source` (a segment, a snapshot file or a
//! `recording`), `evidence` (the past of any of those), `window` (`--from` and `--to`),
//! `select` (globs and label filters), `merge` (`--by`), `admin` (changing a segment), `cpu`
//! (time by role), `stop` (Ctrl-C), and the means of output: `table`, `json`, `units` and `text`.
//! `top` is the live screen.
#![deny(unsafe_code)]
#![warn(missing_docs)]

mod admin;
mod commands;
mod cpu;
mod distribution;
mod evidence;
mod exits;
#[cfg(test)]
mod incident;
mod json;
mod merge;
mod recording;
mod select;
mod source;
mod stop;
mod table;
mod tasks;
mod text;
mod top;
mod units;
mod window;

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};

use clap::Parser;

/// Inspect the statistics of a multi-process server.
#[derive(Parser)]
#[command(name = "shmstat", bin_name = "shmstat", version)]
#[command(after_help = "To see it at work: shmstat demo")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// The commands and their options, from which the man pages are made.
#[doc(hidden)]
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Runs a command line, of which the first word is the program's name, and returns its exit status:
/// 0 for success, 1 for a failure, 2 for a mistake in the arguments. The command `run` returns
/// that of its child, and leaves the calling thread's signals blocked.
pub fn run(args: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    let cli = match Cli::try_parse_from(args.into_iter().map(Into::into)) {
        Ok(cli) => cli,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { 2 } else { 0 };
        }
    };
    let mut out = BufWriter::new(io::stdout());
    let result = cli.command.run(&mut out);
    let flushed = out.flush();
    match result.and_then(|status| Ok(flushed.map(|()| status)?)) {
        Ok(status) => status,
        Err(error) if is_closed_pipe(&error) => 0,
        Err(error) if error.is::<clap::Error>() => {
            let _ = error.downcast_ref().map(clap::Error::print);
            2
        }
        Err(error) => {
            text::warn(format_args!("{error:#}"));
            1
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|e| e.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
