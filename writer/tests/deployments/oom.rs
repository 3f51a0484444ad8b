//! Kills for lack of memory. The kernel's count of them is played by a file, in a mount of our own.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use shmstat::Segment;
use shmstat::reader::ExitCause;
use shmstat_test_support::linger;

use crate::sandbox::{mount_tmpfs, with_namespaces};

#[test]
fn a_sigkill_is_put_down_to_memory_only_if_the_kernel_has_just_counted_a_kill() {
    with_namespaces(|| {
        mount_tmpfs("/sys/fs/cgroup", "1m").unwrap();
        fs::create_dir("/sys/fs/cgroup/memory").unwrap();
        let count = |kills: u32| {
            let first = format!("oom_kill_disable 0\nunder_oom 0\noom_kill {kills}\n");
            fs::write("/sys/fs/cgroup/memory/memory.oom_control", first).unwrap();
            let second = format!("max 9\noom 7\noom_kill {kills}\noom_group_kill 0\n");
            fs::write("/sys/fs/cgroup/memory.events", second).unwrap();
        };
        let segment = Segment::unnamed().unwrap();
        let kill = |kills| {
            let worker = linger(|| drop(segment.attach_id()));
            let pid = worker.pid();
            worker.kill();
            count(kills);
            segment.record_exit(pid, ExitStatus::from_raw(9));
            segment.reader().snapshot().unwrap().departures[0].cause
        };
        // The first has no earlier count to compare with.
        assert_eq!([3, 4, 4].map(kill), [ExitCause::Signal, ExitCause::Oom, ExitCause::Signal]);
    });
}
