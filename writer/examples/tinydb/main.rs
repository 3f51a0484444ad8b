//! A small database in PostgreSQL's shape: a postmaster that forks a backend for each connection, a
//! vacuum process, and views with which the server answers queries about itself. Its counts survive
//! a restart and a reboot.
//!
//! ```text
//! cargo build -p shmstat --features files --example tinydb
//! target/debug/examples/tinydb serve /tmp/tinydb tinydb &
//! target/debug/examples/tinydb ask /tmp/tinydb 'SET a 1' 'GET a' 'SHOW statements' 'SHOW io'
//! ```
//!
//! `backend` runs statements, `stats` declares the kinds, `views` reads them, and `audit` is a
//! plug-in with a kind of its own.

mod audit;
mod backend;
mod stats;
#[cfg(test)]
mod tests;
mod views;

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;
use std::{fs, process};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};
use shmstat::Segment;

use backend::Database;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

fn main() {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    exit(match args[..] {
        ["serve", directory, segment] => serve(directory.as_ref(), segment),
        ["ask", directory, ref statements @ ..] => {
            ask(directory.as_ref(), statements).map(|answers| print!("{answers}"))
        }
        _ => Err("usage: tinydb serve DIRECTORY SEGMENT | ask DIRECTORY STATEMENT...".into()),
    })
}

fn exit(result: Result<()>) -> ! {
    let failed = result.inspect_err(|error| eprintln!("tinydb: {error}")).is_err();
    process::exit(failed.into())
}

/// The postmaster. It runs until SIGTERM or Ctrl-C.
fn serve(directory: &Path, segment: &str) -> Result<()> {
    // Blocked before the checkpoints' thread starts, so that it inherits the mask.
    let handled = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGCHLD]);
    handled.thread_block()?;
    let signals = SignalFd::new(&handled)?;
    fs::create_dir_all(directory.join("data"))?;

    // After a restart the segment is still there. After a reboot it starts from the file.
    let stats_file = directory.join("stats.json");
    let segment = Segment::options().restore_file(&stats_file).open_or_create(segment)?;
    segment.set_role("postmaster")?;
    let log = |error| eprintln!("tinydb: {error}");
    let checkpoints = segment.checkpoint_every(&stats_file, CHECKPOINT_INTERVAL, log)?;
    let database = Database::new(&segment, directory.join("data"))?;

    let socket = directory.join("socket");
    let _ = fs::remove_file(&socket);
    let listener = UnixListener::bind(&socket)?;
    let mut children = vec![spawn(|| database.vacuum())?];
    loop {
        let mut ready =
            [signals.as_fd(), listener.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        poll(&mut ready, PollTimeout::NONE)?;
        if ready[0].any() == Some(false) {
            let (connection, _) = listener.accept()?;
            children.push(spawn(|| database.backend(&connection))?);
        } else if signals.read_signal()?.is_some_and(|got| got.ssi_signo == Signal::SIGCHLD as u32)
        {
            let running = |&pid: &Pid| waitpid(pid, Some(WaitPidFlag::WNOHANG));
            children.retain(|pid| running(pid) == Ok(WaitStatus::StillAlive));
        } else {
            break;
        }
    }
    for child in children {
        kill(child, Signal::SIGTERM)?;
        waitpid(child, None)?;
    }
    fs::remove_file(socket)?;
    Ok(checkpoints.finish()?)
}

fn spawn(work: impl FnOnce() -> Result<()>) -> Result<Pid> {
    // SAFETY: the only other thread takes checkpoints. A child uses no lock of its but the
    // allocator's, which libc makes safe, and standard error's, which it holds only to log a failure.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let ends_with_parent = nix::sys::prctl::set_pdeathsig(Signal::SIGTERM);
            let prepared = ends_with_parent.and(SigSet::all().thread_unblock());
            exit(prepared.map_err(Into::into).and_then(|()| work()))
        }
    }
}

/// The client: sends statements on one connection, and returns the answers.
fn ask(directory: &Path, statements: &[&str]) -> Result<String> {
    let mut connection = UnixStream::connect(directory.join("socket"))?;
    writeln!(connection, "{}", statements.join("\n"))?;
    connection.shutdown(std::net::Shutdown::Write)?;
    Ok(io::read_to_string(connection)?)
}
