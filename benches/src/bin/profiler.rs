//! What publishing state costs a worker, and what sampling it costs everybody.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Read, Write};
use std::mem::forget;
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shmstat::reader::SamplerOptions;
use shmstat::{Reader, Segment};
use shmstat_benches::work::{cpu_time, snapshot};
use shmstat_benches::{Contender, duration, median, print_cells, print_head, print_row, race};
use shmstat_test_support::{Child, Signal, fork, linger};

const SAMPLED_FOR: Duration = Duration::from_secs(5);
const SPELLS: usize = 101;
const REQUESTS_IN_A_SPELL: usize = 200;

fn main() {
    print_head();
    publishing();
    sampling(1000, 100);
    sampling(1000, 1000);
    sampling(4000, 4000);
    demo_under_a_sampler();
}

fn publishing() {
    let segment = Segment::unnamed().unwrap();
    let (query, text) = (segment.wait_event("db:query").unwrap(), "x".repeat(64));
    let counts = [const { AtomicU64::new(0) }; 3];
    let count = |at: usize| _ = counts[at].fetch_add(1, Relaxed);
    let [wait, one, activity, two] = race([
        Contender::new("", |_| {
            let _waiting = query.enter();
            black_box(());
        }),
        Contender::new("one `fetch_add`", |_| count(0)),
        Contender::new("", |_| {
            let _request = segment.activity(&text);
            black_box(());
        }),
        Contender::new("a clock read and two `fetch_add`s", |_| {
            black_box(Instant::now());
            (1..3).for_each(count);
        }),
    ]);
    let slot = snapshot(&segment).slots.remove(0);
    assert_eq!((slot.last_wait.unwrap(), slot.activity.unwrap().text), ("db:query".into(), text));
    assert_eq!(counts.map(AtomicU64::into_inner), [one.calls, two.calls, two.calls]);
    print_row("Enter and leave a wait", wait, &[one]);
    print_row("Begin and end a 64-byte activity", activity, &[two]);
}

fn sampling(slots: u64, processes: u64) {
    let segment = Segment::unnamed().unwrap();
    segment.set_thread_role("shmstat").unwrap();
    let waits = ["db:query", "net:read", "lock:row"].map(|name| segment.wait_event(name).unwrap());
    let worker = |number: u64| {
        forget(waits[number as usize % 3].enter());
        (1..slots / processes).for_each(|_| forget(segment.task_slot().wait(&waits[0])));
    };
    let _workers: Vec<_> = (0..processes).map(|number| linger(|| worker(number))).collect();
    let (mut sampler, start) = (segment.reader().sampler(&SamplerOptions::new()), cpu_time());
    sampler.run_until(sampler.due()).unwrap();
    let before = cpu_time();
    sampler.run_until(Instant::now() + SAMPLED_FOR).unwrap();
    let share = (cpu_time() - before).div_duration_f64(SAMPLED_FOR);
    let profile = sampler.take();
    assert_eq!(profile.total().samples, slots * profile.ticks);
    let work = format!("Sample {slots} slots of {processes} processes at 100 Hz");
    let first = duration((before - start).as_nanos() as f64);
    let ours = format!("{:.2}% of a core, after {first} for the first tick", 100.0 * share);
    print_cells(&work, &ours, "a whole core", share);
}

/// Times the demo's answers while a sampler is stopped and running by turns.
fn demo_under_a_sampler() {
    let name = format!("shmstat-bench-{}", std::process::id());
    let mut demo = Command::new(std::env::current_exe().unwrap().with_file_name("shmstat"))
        .args(["demo", "--no-load", "--workers", "1", "--for", "60s", "--name", &name])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let announcement = lines.next().unwrap().unwrap();
    let address = announcement.split('/').nth(2).unwrap();
    let reader = Reader::open(&name).unwrap();
    Segment::unlink(&name).unwrap();
    let sampler = fork(|_| {
        let mut sampler = reader.sampler(&SamplerOptions::new().hz(1000));
        sampler.run_until(Instant::now() + Duration::from_secs(60)).unwrap();
    });
    // It shows what waking up costs a server on a machine with no core to spare.
    let sleeper = fork(|_| (0..60_000).for_each(|_| std::thread::sleep(Duration::from_millis(1))));
    [&sampler, &sleeper].iter().for_each(|other| other.signal(Signal::SIGSTOP));
    let spell = |other: &Child, signal| {
        other.signal(signal);
        let start = Instant::now();
        for _ in 0..REQUESTS_IN_A_SPELL {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            stream.read_to_end(&mut Vec::new()).unwrap();
        }
        start.elapsed().as_secs_f64()
    };
    let change =
        |other| 100.0 * (spell(other, Signal::SIGCONT) / spell(other, Signal::SIGSTOP) - 1.0);
    let changes = Vec::from_iter((0..SPELLS).map(|_| [&sampler, &sleeper].map(change)));
    let requests = reader.series("http", &["/", "200"]).unwrap().unwrap().series.total[0].as_u64();
    assert_eq!(requests, Some((4 * SPELLS * REQUESTS_IN_A_SPELL) as u64));
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(demo.id() as i32), Signal::SIGTERM).unwrap();
    lines.for_each(drop);
    demo.wait().unwrap();
    let [sampling, waking] = [0, 1].map(|other| median(changes.iter().map(|both| both[other])));
    println!(
        "\nSampling at 1 kHz changes the demo server's time for a request by {sampling:+.1}%. \
         A process that only wakes as often changes it by {waking:+.1}%."
    );
}
