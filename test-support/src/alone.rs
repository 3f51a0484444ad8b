//! Running one test in a process of its own.

use std::io::{Read, Seek};
use std::process::{Command, Stdio};

const MARK: &str = "SHMSTAT_TEST_ALONE";

/// Starts this program again for the calling test alone, which runs `test` there.
///
/// A plain fork would inherit whichever of the standard library's locks the other tests' threads
/// held, and could hang when it started a thread.
#[track_caller]
pub fn alone(test: impl FnOnce()) {
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let thread = std::thread::current();
    let name = thread.name().expect("the harness names each test's thread");
    let mut log = tempfile::tempfile().expect("a temporary file");
    let output = || Stdio::from(log.try_clone().expect("a descriptor"));
    let status = Command::new("/proc/self/exe")
        .args([name, "--exact", "--nocapture"])
        .env(MARK, "1")
        .stdin(Stdio::null())
        .stdout(output())
        .stderr(output())
        .status()
        .expect("this program starts");
    let mut text = Vec::new();
    log.rewind().and_then(|()| log.read_to_end(&mut text)).expect("its output");
    let text = String::from_utf8_lossy(&text);
    print!("{text}");
    assert!(status.success() && text.contains(" 1 passed;"), "alone, it ended with {status}");
}
