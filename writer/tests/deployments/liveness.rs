//! Dead means dead, and alive means alive, with no help from the process itself.

use std::fs::File;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc;

use nix::fcntl::{FcntlArg, fcntl};
use shmstat_test_support::{Signal, WaitStatus};

use crate::sandbox::{Gate, join_any, outlive_parent};
use crate::*;

fn pid_exists(pid: u32) -> bool {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), None).is_ok()
}

#[test]
fn a_zombie_is_dead() {
    isolated(|| {
        let shop = Shop::unnamed();
        let worker = linger(|| shop.count(3));
        assert_eq!(shop.live_and_exited(), (3, 0));
        worker.signal(Signal::SIGKILL);
        assert!(matches!(worker.peek(), WaitStatus::Signaled(..)));
        assert!(pid_exists(worker.pid()));
        assert_eq!((shop.live_and_exited(), shop.snapshot().exits.unexplained), ((0, 3), 1));
        assert_eq!((shop.fold(), shop.live_and_exited()), (1, (0, 3)));
    });
}

#[test]
fn a_stopped_process_is_alive() {
    isolated(|| {
        let shop = Shop::unnamed();
        let worker = linger(|| shop.count(3));
        worker.signal(Signal::SIGSTOP);
        assert!(matches!(worker.peek(), WaitStatus::Stopped(..)));
        assert_eq!((shop.fold(), shop.live_and_exited()), (0, (3, 0)));
    });
}

#[test]
fn a_process_is_dead_though_its_forked_child_lives() {
    isolated(|| {
        let shop = Shop::unnamed();
        let mut gate = Gate::new();
        let mut worker = fork(|parent| {
            shop.count(3);
            let child = fork(|_| {
                outlive_parent();
                parent.report();
                gate.wait();
                shop.count(4);
            });
            child.join();
        });
        worker.await_pause();
        worker.kill();
        assert_eq!((shop.fold(), shop.live_and_exited()), (1, (0, 3)));

        drop(gate);
        join_any();
        assert_eq!((shop.fold(), shop.live_and_exited()), (1, (0, 7)));
    });
}

#[test]
fn a_process_that_calls_exec_is_dead_and_leaves_the_new_program_nothing() {
    isolated(|| {
        let shop = Shop::at("./shop");
        let ((input, _keeps_it_waiting), (mut output, sink)) =
            (std::io::pipe().unwrap(), std::io::pipe().unwrap());
        let worker = fork(|_| {
            shop.count(3);
            let script = ["-c", "echo; read line"];
            panic!("{}", Command::new("sh").args(script).stdin(input).stdout(sink).exec());
        });
        output.read_exact(&mut [0]).unwrap();
        assert!(pid_exists(worker.pid()));
        assert_eq!((shop.fold(), shop.live_and_exited()), (1, (0, 3)));

        let segment = std::fs::canonicalize("shop").unwrap();
        for descriptor in std::fs::read_dir(format!("/proc/{}/fd", worker.pid())).unwrap() {
            assert_ne!(descriptor.unwrap().path().canonicalize().ok(), Some(segment.clone()));
        }
    });
}

#[test]
fn a_process_whose_main_thread_has_ended_is_alive() {
    isolated(|| {
        let shop = Shop::unnamed();
        let hits = shop.hits.clone();
        let mut worker = fork(|parent| {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    eventually("the main thread is a zombie", || {
                        std::fs::read_to_string("/proc/self/stat").unwrap().find(") Z ")
                    });
                    hits.update(Id { id: 0 }, |m| m.count.inc());
                    parent.pause();
                });
                shop.count(3);
                // SAFETY: it ends this thread alone, and leaves its stack in place.
                unsafe { libc::syscall(libc::SYS_exit, 0) };
            });
        });
        worker.await_pause();
        assert_eq!((shop.fold(), shop.live_and_exited()), (0, (4, 0)));
    });
}

#[test]
fn a_process_that_has_begun_to_exit_is_not_folded_while_a_thread_still_records() {
    static EXITING: AtomicBool = AtomicBool::new(false);
    extern "C" fn stay() {
        EXITING.store(true, SeqCst);
        loop {
            nix::unistd::pause();
        }
    }

    isolated(|| {
        // SAFETY: it is a safe function. It runs last, since it is registered before shmstat's.
        unsafe { libc::atexit(stay) };
        let shop = Shop::unnamed();
        let mut worker = fork(|parent| {
            shop.count(1);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    shop.count(2);
                    eventually("the exit handlers have run", || EXITING.load(SeqCst).then_some(()));
                    parent.pause();
                    shop.count(4);
                    parent.pause();
                });
                // SAFETY: it ends the process.
                unsafe { libc::exit(0) }
            })
        });
        worker.await_pause();
        assert_eq!((shop.fold(), shop.live_and_exited()), (0, (3, 0)));
        worker.step();
        worker.kill();
        assert_eq!((shop.fold(), shop.live_and_exited()), (1, (0, 7)));
        assert_eq!(shop.snapshot().exits.orderly, 1);
    });
}

#[test]
fn a_process_that_has_dropped_its_handles_is_not_folded_while_a_thread_has_a_guard() {
    isolated(|| {
        let shop = Shop::at("./shop");
        drop(shop);
        let reader = Reader::open("./shop").unwrap();
        let processes = || reader.snapshot().unwrap().segment.processes;
        let segment = Segment::open("./shop").unwrap();
        let (clone, (ready, is_ready), (go, may_go)) =
            (segment.clone(), mpsc::channel(), mpsc::channel());
        let thread = std::thread::spawn(move || {
            let _request = clone.activity("GET /cart");
            drop(clone);
            ready.send(()).unwrap();
            may_go.recv().unwrap()
        });
        is_ready.recv().unwrap();
        drop(segment);
        assert_eq!(processes(), 1);
        go.send(()).unwrap();
        thread.join().unwrap();
        assert_eq!(processes(), 0);
    });
}

#[test]
fn no_thread_of_a_killed_process_records_once_it_reads_as_dead() {
    isolated(|| {
        let shop = Shop::unnamed();
        for _ in 0..30 {
            let started = AtomicU64::new(0);
            let mut worker = fork(|parent| {
                std::thread::scope(|scope| {
                    for _ in 0..3 {
                        scope.spawn(|| {
                            shop.count(1);
                            started.fetch_add(1, SeqCst);
                            loop {
                                shop.count(1);
                            }
                        });
                    }
                    eventually("all record", || (started.load(SeqCst) == 3).then_some(()));
                    parent.report();
                })
            });
            worker.await_pause();
            worker.signal(Signal::SIGKILL);
            while shop.snapshot().segment.processes > 1 {
                std::thread::yield_now();
            }
            let at_death = shop.live_and_exited();
            worker.wait();
            assert_eq!(shop.live_and_exited(), at_death);
        }
    });
}

/// Takes a read lock on `length` bytes from `start`, or with a length of 0 on all.
fn read_lock(start: u64, length: i64) -> File {
    let file = File::open("shop").unwrap();
    let (l_type, l_whence) = (libc::F_RDLCK as i16, libc::SEEK_SET as i16);
    let lock = libc::flock { l_type, l_whence, l_start: start as i64, l_len: length, l_pid: 0 };
    fcntl(&file, FcntlArg::F_OFD_SETLK(&lock)).unwrap();
    file
}

#[test]
fn another_programs_read_lock_revives_nobody_and_blocks_nobody() {
    isolated(|| {
        let shop = Shop::at("./shop");
        let next = shop.segment.attach_id().unwrap() + 1;
        in_child(|| shop.count(1));
        let few = read_lock(next, 10);
        in_child(|| shop.count(2));
        assert_eq!(shop.live_and_exited(), (0, 3));

        drop(few);
        let all = read_lock(next, 0);
        let mut worker = fork(|parent| {
            assert_refused(shop.segment.attach_id(), "another process holds a lock");
            shop.count(100);
            parent.pause();
            shop.segment.attach_id().unwrap();
            shop.count(4);
        });
        worker.await_pause();
        // The worker shares the description, so closing ours would not do.
        let unlock = libc::F_UNLCK as i16;
        let lock = libc::flock { l_type: unlock, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        fcntl(&all, FcntlArg::F_OFD_SETLK(&lock)).unwrap();
        worker.resume();
        worker.join();
        assert_eq!(
            (shop.live_and_exited(), shop.snapshot().shortages.dropped_updates),
            ((0, 7), 1)
        );
    });
}
