//! One count for each event, in the designs that shmstat replaces, by one process and by two.

use std::hint::black_box;
use std::net::UdpSocket;
use std::time::{Duration, Instant};

use raw_sync::locks::{LockImpl, LockInit, Mutex};
use shared_memory::{Shmem, ShmemConf};
use shmstat::{Kind, Segment};
use shmstat_benches::work::{Lone, snapshot};
use shmstat_benches::{duration, median};
use shmstat_test_support::{Child, fork};

const ROUNDS: u64 = 9;

/// What came of one design.
struct Outcome {
    /// For one event of one writer.
    nanoseconds: f64,
    sent: u64,
    counted: u64,
}

type Design = fn(usize) -> Outcome;

fn main() {
    let designs: [(&str, Design); 5] = [
        ("shmstat", shmstat),
        ("One lock around shared totals", |writers| locked(writers, 1)),
        ("A lock for each slot", |writers| locked(writers, writers)),
        ("A System V message for each event, waiting for room", messages),
        ("A UDP datagram for each event", datagrams),
    ];
    println!("| Design | One writer | Lost | Two writers | Lost |\n|---|---|---|---|---|");
    for (name, design) in designs {
        let cells = [1, 2].map(design).map(|Outcome { nanoseconds, sent, counted }| {
            let lost = sent.checked_sub(counted).expect("nothing is counted twice");
            format!("{} | {:.1}%", duration(nanoseconds), 100.0 * lost as f64 / sent as f64)
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
}

/// Has each of `writers` processes record `events` a round, all at once. Returns the time for an
/// event in the median round, and how many were recorded.
fn flood(writers: usize, events: u64, record: impl Fn(usize)) -> (f64, u64) {
    let start_writer = |writer| {
        fork(|parent| {
            for _ in 0..ROUNDS {
                parent.pause();
                for _ in 0..events {
                    record(writer);
                    black_box(());
                }
            }
            parent.report();
        })
    };
    let mut children: Vec<Child> = (0..writers).map(start_writer).collect();
    children.iter_mut().for_each(Child::await_pause);
    let round = |_| {
        let start = Instant::now();
        children.iter_mut().for_each(Child::resume);
        children.iter_mut().for_each(Child::await_pause);
        start.elapsed().as_nanos() as f64 / events as f64
    };
    (median((0..ROUNDS).map(round)), writers as u64 * ROUNDS * events)
}

fn shmstat(writers: usize) -> Outcome {
    let segment = Segment::unnamed().unwrap();
    let series = segment.register::<Lone>().unwrap().series(());
    let (nanoseconds, sent) = flood(writers, 20_000_000, |_| series.update(|m| m.count.inc()));
    Outcome { nanoseconds, sent, counted: Lone::totals(&snapshot(&segment), ()).unwrap().count }
}

/// A count and its mutex, in cache lines of their own.
struct LockedCount {
    mutex: Box<dyn LockImpl>,
    _memory: Shmem,
}

impl LockedCount {
    fn new() -> Self {
        let memory = ShmemConf::new().size(4096).create().unwrap();
        let count = memory.as_ptr().wrapping_add(Mutex::size_of(None).next_multiple_of(8));
        // SAFETY: both pointers are aligned and within the memory, which is kept beside the mutex.
        let (mutex, _) = unsafe { Mutex::new(memory.as_ptr(), count) }.unwrap();
        Self { mutex, _memory: memory }
    }

    fn add(&self, amount: u64) -> u64 {
        let guard = self.mutex.lock().unwrap();
        // SAFETY: it points at the count, and we hold the mutex.
        let count = unsafe { &mut *guard.cast::<u64>() };
        *count += amount;
        *count
    }
}

fn locked(writers: usize, locks: usize) -> Outcome {
    let counts: Vec<LockedCount> = (0..locks).map(|_| LockedCount::new()).collect();
    let own: Vec<&LockedCount> = counts.iter().cycle().take(writers).collect();
    let (nanoseconds, sent) = flood(writers, 1_000_000, |writer| _ = own[writer].add(1));
    Outcome { nanoseconds, sent, counted: counts.iter().map(|count| count.add(0)).sum() }
}

/// This process is the collector: it counts until `receive` says that there is no more.
fn collected(
    writers: usize,
    send: impl Fn(),
    finish: impl Fn(),
    receive: impl Fn() -> bool + Sync,
) -> Outcome {
    std::thread::scope(|scope| {
        let collector = scope.spawn(|| (0..).find(|_| !receive()).unwrap());
        let (nanoseconds, sent) = flood(writers, 20_000, |_| send());
        finish();
        Outcome { nanoseconds, sent, counted: collector.join().unwrap() }
    })
}

fn datagrams(writers: usize) -> Outcome {
    let [collector, sender] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    sender.connect(collector.local_addr().unwrap()).unwrap();
    // A last datagram could be lost too, so silence ends the count.
    collector.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
    let send = || _ = sender.send(b"requests:1|c").unwrap();
    collected(writers, send, || (), || collector.recv(&mut [0; 64]).is_ok())
}

fn messages(writers: usize) -> Outcome {
    // SAFETY: no memory is involved.
    let queue = unsafe { libc::msgget(libc::IPC_PRIVATE, 0o600) };
    assert!(queue >= 0, "cannot make a message queue");
    let send = |amount: i64| {
        // SAFETY: a message is its type and then its content, here of 8 bytes.
        assert_eq!(unsafe { libc::msgsnd(queue, [1, amount].as_ptr().cast(), 8, 0) }, 0);
    };
    let receive = || {
        let mut message = [0i64; 2];
        // SAFETY: as above.
        unsafe { libc::msgrcv(queue, message.as_mut_ptr().cast(), 8, 0, 0) };
        message[1] == 1
    };
    let outcome = collected(writers, || send(1), || send(0), receive);
    // SAFETY: this command takes no buffer.
    unsafe { libc::msgctl(queue, libc::IPC_RMID, std::ptr::null_mut()) };
    outcome
}
