//! Forks, fuses and shared memory: all that is unsafe here.

use std::collections::HashMap;
use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use nix::sys::prctl;
use nix::sys::signal::{SigEvent, SigevNotify, Signal, kill};
use nix::sys::timer::{Expiration, Timer, TimerSetTimeFlags};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::time::ClockId;
use nix::unistd::{ForkResult, Pid};
use shmstat::Segment;

/// Far longer than any child lives, even niced on a loaded machine: it turns a hang into SIGALRM.
pub const PATIENCE: Duration = Duration::from_secs(900);

/// A `T` of all zeros that this process shares with every later fork.
///
/// # Safety
///
/// `T` must consist of atomic integers.
pub unsafe fn shared<T: Sync>() -> &'static T {
    let length = NonZeroUsize::new(size_of::<T>()).expect("something to share");
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: a new mapping, page-aligned and never unmapped, whose zeros are a valid `T`.
    unsafe {
        mmap_anonymous(None, length, access, MapFlags::MAP_SHARED).expect("memory").cast().as_ref()
    }
}

/// Runs `work` in a child, which then leaves by `_exit`: 0, or 101 if it panicked.
pub fn fork(work: impl FnOnce()) -> Pid {
    // SAFETY: the child allocates, which glibc allows after `fork`, and never returns from here.
    match unsafe { nix::unistd::fork() }.expect("a fork") {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            nix::unistd::alarm::set(PATIENCE.as_secs() as u32);
            or_exit(work);
            exit(0)
        }
    }
}

/// Runs `work`, and ends the whole process if it panics.
pub fn or_exit(work: impl FnOnce()) {
    if catch_unwind(AssertUnwindSafe(work)).is_err() {
        exit(101);
    }
}

/// Ends the process, wherever its other threads are.
pub fn exit(status: i32) -> ! {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(status) }
}

/// A timer with which a process signals itself. A signal from another process mostly finds its
/// victim asleep or preempted; a timer's interrupt lands on whatever instruction is running.
pub struct Fuse(Timer);

impl Fuse {
    pub fn new(signal: Signal) -> Self {
        let event = SigEvent::new(SigevNotify::SigevSignal { signal, si_value: 0 });
        Self(Timer::new(ClockId::CLOCK_MONOTONIC, event).expect("a timer"))
    }

    pub fn light(&mut self, length: Duration) {
        let expiration = Expiration::OneShot(length.max(Duration::from_nanos(1)).into());
        self.0.set(expiration, TimerSetTimeFlags::empty()).expect("a valid time");
    }
}

/// Asks the kernel whether the process with `attach_id` holds its lock on the segment's `file`.
pub fn holds_lock(file: &File, attach_id: u64) -> bool {
    any_holds_lock(file, attach_id..attach_id + 1)
}

/// Waits until processes that have been reaped have lost their locks. Anything that is reading
/// one's /proc entry keeps its address space for a moment.
pub fn await_unlocked(file: &File, attach_ids: Range<u64>) -> anyhow::Result<()> {
    let start = Instant::now();
    while any_holds_lock(file, attach_ids.clone()) {
        anyhow::ensure!(
            start.elapsed() < PATIENCE,
            "G8: a dead process of {attach_ids:?} holds its lock"
        );
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

/// The attach ids of all that attached after `segment`'s own process.
pub fn later_ids(segment: &Segment) -> anyhow::Result<Range<u64>> {
    Ok(segment.attach_id()? + 1..u32::MAX.into())
}

fn any_holds_lock(file: &File, attach_ids: Range<u64>) -> bool {
    let mut lock = libc::flock {
        l_type: libc::F_RDLCK as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: attach_ids.start as i64,
        l_len: (attach_ids.end - attach_ids.start) as i64,
        l_pid: 0,
    };
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock)).expect("a probe");
    i32::from(lock.l_type) != libc::F_UNLCK
}

/// The supervisor's children, each with its role. Dropping it kills them.
pub struct Children<R> {
    roles: HashMap<Pid, R>,
    /// Who is stopped, and for how many more events.
    stopped: Vec<(Pid, u64)>,
}

/// What became of a child. One that its own parent left behind has no role.
pub enum Event<R> {
    Stopped(Pid),
    Ended { pid: Pid, role: Option<R>, status: WaitStatus },
}

impl<R> Children<R> {
    pub fn new() -> Self {
        prctl::set_child_subreaper(true).expect("to adopt orphans");
        Self { roles: HashMap::new(), stopped: Vec::new() }
    }

    pub fn spawn(&mut self, role: R, work: impl FnOnce()) -> Pid {
        let supervisor = Pid::this();
        let pid = fork(|| {
            prctl::set_pdeathsig(Signal::SIGKILL).expect("to die with the supervisor");
            if Pid::parent() == supervisor {
                work();
            }
        });
        self.roles.insert(pid, role);
        pid
    }

    pub fn roles(&self) -> impl Iterator<Item = &R> {
        self.roles.values()
    }

    pub fn role(&self, pid: Pid) -> Option<&R> {
        self.roles.get(&pid)
    }

    /// Signals a child, unless it has been waited for.
    pub fn signal(&self, pid: Pid, signal: Signal) {
        if self.roles.contains_key(&pid) {
            kill(pid, signal).expect("the child is ours");
        }
    }

    /// Leaves a child that has stopped so, for this many calls of [`Self::resume_some`].
    pub fn keep_stopped(&mut self, pid: Pid, events: u64) {
        self.stopped.push((pid, events));
    }

    /// Resumes those whose time is up, and one more if nobody is running. Or kills them, if `dies`.
    pub fn resume_some(&mut self, mut dies: impl FnMut(Option<&R>) -> bool) {
        let nobody_runs = self.stopped.len() == self.roles.len();
        for (_, events) in self.stopped.iter_mut().take(nobody_runs.into()) {
            *events = 0;
        }
        for (pid, _) in Vec::from_iter(self.stopped.extract_if(.., |(_, events)| *events == 0)) {
            self.signal(pid, if dies(self.role(pid)) { Signal::SIGKILL } else { Signal::SIGCONT });
        }
        self.stopped.iter_mut().for_each(|(_, events)| *events -= 1);
    }

    /// Waits for the next event; `None` once there are no children.
    pub fn wait(&mut self) -> Option<Event<R>> {
        self.next(WaitPidFlag::empty())
    }

    /// The next event, if there has been one.
    pub fn poll(&mut self) -> Option<Event<R>> {
        self.next(WaitPidFlag::WNOHANG)
    }

    fn next(&mut self, flags: WaitPidFlag) -> Option<Event<R>> {
        match waitpid(None, Some(flags | WaitPidFlag::WUNTRACED)) {
            Ok(WaitStatus::Stopped(pid, _)) => Some(Event::Stopped(pid)),
            Ok(status) => {
                self.stopped.retain(|&(stopped, _)| Some(stopped) != status.pid());
                status.pid().map(|pid| Event::Ended { pid, role: self.roles.remove(&pid), status })
            }
            Err(Errno::ECHILD) => None,
            Err(error) => panic!("cannot wait for children: {error}"),
        }
    }

    /// Kills every child. What they have forked ends by itself.
    pub fn kill_all(&self) {
        self.roles.keys().for_each(|&pid| self.signal(pid, Signal::SIGKILL));
    }
}

impl<R> Drop for Children<R> {
    fn drop(&mut self) {
        self.kill_all();
        while self.wait().is_some() {}
    }
}
