//! Real forked processes for tests and benchmarks. None outlives the thread that forked it.

mod alone;
pub mod heap;

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};
use std::{env, io, thread};

pub use alone::alone;
pub use nix::sys::signal::Signal;
use nix::sys::signal::kill;
pub use nix::sys::wait::WaitStatus;
use nix::sys::wait::{Id, WaitPidFlag, waitid, waitpid};
use nix::unistd::{ForkResult, Pid};

/// Far longer than any step takes, even on a loaded machine: it only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(120);

/// A forked child. Dropping it kills it.
pub struct Child {
    pid: Pid,
    link: UnixStream,
    reaped: bool,
}

/// The child's way to keep in step with its parent.
pub struct Parent(UnixStream);

/// Runs `work` in a child, which then leaves by `_exit`: 0, or 101 if it panicked.
pub fn fork(work: impl FnOnce(&mut Parent)) -> Child {
    let (ours, theirs) = UnixStream::pair().expect("a socket pair");
    // SAFETY: the child allocates, which glibc allows after `fork`, and never returns from here.
    match unsafe { nix::unistd::fork() }.expect("a fork") {
        ForkResult::Parent { child } => {
            ours.set_read_timeout(Some(PATIENCE)).expect("a timeout");
            Child { pid: child, link: ours, reaped: false }
        }
        ForkResult::Child => {
            drop(ours);
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            let mut parent = Parent(theirs);
            let result = catch_unwind(AssertUnwindSafe(|| work(&mut parent)));
            if let Err(panic) = &result {
                // The test harness captures the panic's own message in memory that dies with us.
                let message = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref().copied());
                let line = format!("child panicked: {}\n", message.unwrap_or("?"));
                let _ = nix::unistd::write(std::io::stderr(), line.as_bytes());
                let _ = parent.0.write_all(b"!");
            }
            // SAFETY: it ends the process.
            unsafe { libc::_exit(if result.is_ok() { 0 } else { 101 }) }
        }
    }
}

/// Runs `work` in a child, and waits for it to succeed.
#[track_caller]
pub fn in_child(work: impl FnOnce()) {
    fork(|_| work()).join();
}

/// Runs `work` in a child, which then stays alive, idle, until it is killed.
#[track_caller]
pub fn linger(work: impl FnOnce()) -> Child {
    let mut child = fork(|parent| {
        work();
        parent.pause();
    });
    child.await_pause();
    child
}

impl Parent {
    /// Tells the parent that we have got this far, and waits until it says to go on.
    pub fn pause(&mut self) {
        self.report();
        self.0.read_exact(&mut [0]).expect("the parent's word");
    }

    /// Tells the parent that we have got this far.
    pub fn report(&mut self) {
        self.0.write_all(b".").expect("the parent listens");
    }
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.pid.as_raw() as u32
    }

    /// Waits for the child's next [`Parent::pause`] or [`Parent::report`].
    #[track_caller]
    pub fn await_pause(&mut self) {
        let mut word = [0];
        self.link.read_exact(&mut word).expect("the child's report");
        assert_eq!(&word, b".", "the child panicked");
    }

    /// Ends the child's pause.
    pub fn resume(&mut self) {
        self.link.write_all(b".").expect("the child listens");
    }

    /// Lets the child run from this pause to its next.
    #[track_caller]
    pub fn step(&mut self) {
        self.resume();
        self.await_pause();
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid, signal).expect("the child is ours");
    }

    /// Waits until the child has ended or stopped, and leaves it to be waited for again.
    pub fn peek(&self) -> WaitStatus {
        let flags = WaitPidFlag::WEXITED | WaitPidFlag::WSTOPPED | WaitPidFlag::WNOWAIT;
        waitid(Id::Pid(self.pid), flags).expect("the child is ours")
    }

    /// Waits for the child to end.
    pub fn wait(mut self) -> WaitStatus {
        self.reaped = true;
        waitpid(self.pid, None).expect("the child is ours")
    }

    /// Waits for the child to succeed.
    #[track_caller]
    pub fn join(self) {
        let status = self.wait();
        assert!(matches!(status, WaitStatus::Exited(_, 0)), "the child ended with {status:?}");
    }

    /// SIGKILLs the child, and waits until it has gone.
    pub fn kill(self) {}
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            let _ = kill(self.pid, Signal::SIGKILL);
            let _ = waitpid(self.pid, None);
        }
    }
}

/// Polls until `ready` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Whether the programs are on `PATH`. If not, the test is skipped aloud, or in CI fails.
pub fn have(programs: &[&str]) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let is_missing = |name: &&&str| !env::split_paths(&path).any(|at| at.join(name).is_file());
    let Some(missing) = programs.iter().find(is_missing) else { return true };
    assert!(env::var("CI").as_deref() != Ok("true"), "CI must install {missing}");
    // The harness would hide what `eprintln!` prints.
    let test = thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(io::stderr(), "SKIPPED {test}: {missing} is not on PATH");
    false
}
