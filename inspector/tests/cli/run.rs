//! `shmstat run`, with shells for servers. The Python package's tests have it run Python.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;
use shmstat::Reader;
use shmstat_test_support::eventually;

use crate::scraping::have;
use crate::serve::get;
use crate::support::*;
use crate::terminal::Terminal;

const SHMSTAT: &str = env!("CARGO_BIN_EXE_shmstat");
/// Says that it is ready, and lives until a signal ends it, or its parent has gone.
const SERVE: &str = "echo ready; while kill -0 $PPID 2>&-; do sleep 0.02; done";

/// In `place`, which is also where recordings go by default.
fn start(place: &Place, options: &[&str], script: &str) -> Running {
    let args = [&["run"], options, &["--", "sh", "-c", script]].concat();
    Running::spawn(command(&args), |command| {
        command.current_dir(place.path("")).env("XDG_STATE_HOME", place.path("state"));
        command.env("SHMSTAT_SEGMENT", "./segment").env("PYTHONPATH", "/theirs");
    })
}

fn says(process: &Running, what: &str) {
    eventually(what, || process.stdout().contains(what).then_some(()));
}

#[test]
fn the_status_is_the_one_that_a_shell_gives() {
    let place = Place::new();
    for (script, status) in
        [("exit 0", 0), ("exit 3", 3), ("kill -9 $$", 137), ("kill -40 $$", 168)]
    {
        let output = start(&place, &["--no-record"], script).wait();
        assert_eq!((output.code, &*output.stdout, &*output.stderr), (Some(status), "", ""));
    }
    fs::write(place.path("plain"), "").unwrap();
    for (program, status) in [("./missing", 127), ("./plain", 126)] {
        let output = place.start(&["run", "--segment", "./s", "--no-record", program]).wait();
        assert_eq!(output.code, Some(status));
        assert!(output.stderr.starts_with(&format!("shmstat: cannot run {program:?}: ")));
    }
}

#[test]
fn the_server_gets_an_absolute_segment_and_a_folder_for_python_that_goes_with_it() {
    let place = Place::new();
    let script = "echo $SHMSTAT_SEGMENT; echo $PYTHONPATH; cd ${PYTHONPATH%:*}; stat -c %a . *.py";
    let said = start(&place, &["--no-record"], script).wait().success();
    let [segment, path, "755", "644"] = Vec::from_iter(said.lines())[..] else { panic!("{said}") };
    assert_eq!(segment, place.segment);
    assert!(!Path::new(path.strip_suffix(":/theirs").unwrap()).exists());
}

#[test]
fn the_server_has_no_signal_blocked_and_does_not_ignore_a_closed_pipe() {
    let place = Place::new();
    let args = ["run", "--segment", "./s", "--no-record", "cat", "/proc/self/status"];
    let status = place.start(&args).wait().success();
    let mask = |key| {
        let line = status.lines().find_map(|line| line.strip_prefix(key));
        u64::from_str_radix(line.unwrap(), 16).unwrap()
    };
    assert_eq!((mask("SigBlk:\t"), mask("SigIgn:\t") & 1 << (Signal::SIGPIPE as u64 - 1)), (0, 0));
}

#[test]
fn the_status_arrives_even_if_sigchld_was_ignored() {
    let mut command = Command::new("env");
    command.args(["--ignore-signal=CHLD", SHMSTAT, "run", "--segment", &Name::new().0]);
    command.args(["--no-record", "sh", "-c", "exit 5"]);
    assert_eq!(Running::spawn(command, |_| ()).wait().code, Some(5));
}

#[test]
fn signals_are_passed_on() {
    let names = ["HUP", "INT", "QUIT", "USR1", "USR2", "TTIN", "TTOU", "WINCH"];
    let traps = names.map(|name| format!("trap 'echo {name}' {name};")).concat();
    let place = Place::new();
    let server = start(&place, &["--no-record"], &format!("{traps} {SERVE}"));
    says(&server, "ready");
    for name in names {
        server.signal(format!("SIG{name}").parse().unwrap());
        says(&server, name);
    }
    server.signal(Signal::SIGTERM);
    assert_eq!(server.wait().code, Some(143));
}

#[test]
fn ctrl_c_arrives_once_whichever_group_the_server_is_in() {
    for wrapper in ["env", "setsid"] {
        let place = Place::new();
        let script = format!("trap 'echo INT' INT; trap 'echo USR1' USR1; {SERVE}");
        let args =
            ["run", "--segment", &place.segment, "--no-record", wrapper, "sh", "-c", &script];
        let mut terminal = Terminal::start(&args, &[]);
        // While we are stopped, a second signal cannot merge with the terminal's.
        terminal.shows(&["ready"]).process.signal(Signal::SIGSTOP);
        terminal.press("\x03").shows(&[if wrapper == "env" { "INT" } else { "^C" }]);
        terminal.process.signal(Signal::SIGCONT);
        terminal.shows(&["INT"]).process.signal(Signal::SIGUSR1);
        assert_eq!(terminal.shows(&["USR1"]).lines().concat().matches("INT").count(), 1);
        assert_eq!(terminal.hang_up().code, Some(129));
    }
}

#[test]
fn as_the_first_process_of_a_namespace_it_reaps_orphans() {
    let unshare = ["--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let works = || Command::new("unshare").args(unshare).arg("true").status().unwrap().success();
    if !have(&["unshare"]) || !(works() || have(&["a kernel that allows user namespaces"])) {
        return;
    }
    // A zombie keeps its place in /proc.
    let script = "echo $PPID; for n in 1 2 3; do orphan=$(sleep 0.05 >&- & echo $!);
        while [ -e /proc/$orphan ]; do sleep 0.02; done; done; exit 7";
    let mut command = Command::new("unshare");
    command.args(unshare).args([SHMSTAT, "run", "--segment", &Name::new().0, "--no-record"]);
    command.args(["sh", "-c", script]);
    let output = Running::spawn(command, |_| ()).wait();
    assert_eq!((output.code, &*output.stdout), (Some(7), "1\n"));
}

#[test]
fn it_samples_records_and_exports_a_segment_that_appears_later() {
    let place = Place::new();
    fs::write(place.path("token"), "secret").unwrap();
    let server = start(&place, &["--listen", "127.0.0.1:0", "--bearer-token-file", "token"], SERVE);
    says(&server, "ready");
    let said = server.stderr();
    let after = |words| said.split_once(words).unwrap().1.lines().next().unwrap();
    let address: SocketAddr = after("serving http://").replace("/metrics", "").parse().unwrap();
    let file = after("recording to ");
    assert!(file.starts_with(&place.path("state/shmstat/")) && file.ends_with("-segment.db"));

    let segment = place.open();
    jobs(&segment, 3);
    let reader = Reader::open(&place.segment).unwrap();
    eventually("it samples", || reader.snapshot().unwrap().profile().filter(|it| it.ticks > 0));
    assert!(get(address, "/metrics", "").0.starts_with("http/1.0 401"));
    let page = get(address, "/metrics", "Authorization: Bearer secret\r\n").1;
    let page = String::from_utf8(page).unwrap();
    assert!(page.contains("\njobs_done_total 3\n") && !page.contains(&format!("\"{address}\"")));

    jobs(&segment, 4);
    server.signal(Signal::SIGTERM);
    let output = server.wait();
    assert_eq!((output.code, &*output.stdout, &output.stderr), (Some(143), "ready\n", &said));
    assert_eq!(rows(&place.start(&["stats", file, "jobs"]).wait().stdout), ["jobs", "DONE", "7"]);
}

#[test]
fn a_bad_option_fails_before_the_server_starts() {
    let place = Place::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let fails =
        |options: &[&str], cause| start(&place, options, ": > ran").wait().failure(&[cause]);
    fails(&["--record", "missing/file.db"], "missing/file.db");
    fails(&["--listen", &taken.local_addr().unwrap().to_string()], "cannot listen");
    fails(&["--listen", "127.0.0.1:0", "--basic-auth-file", "missing"], "--basic-auth-file");
    fails(&["--segment", ".."], "not a name");
    let output = start(&place, &["--bearer-token-file", "token"], ": > ran").wait();
    assert!(output.code == Some(2) && output.stderr.contains("--listen"), "{output:?}");
    assert!(!Path::new(&place.path("ran")).exists());
}

#[test]
fn trouble_with_the_default_recording_or_the_segment_does_not_end_the_server() {
    let place = Place::new();
    fs::write(place.path("state"), "").unwrap();
    fs::write(&place.segment, [b'x'; 1 << 16]).unwrap();
    let server = start(&place, &[], &format!("trap 'exit 0' TERM; {SERVE}"));
    says(&server, "ready");
    eventually("it warns", || server.stderr().contains("nothing is sampled").then_some(()));
    fs::remove_file(&place.segment).unwrap();
    let segment = place.open();
    eventually("it samples", || segment.reader().snapshot().unwrap().profile());
    server.signal(Signal::SIGTERM);
    let output = server.wait();
    assert!(output.code == Some(0) && output.stderr.contains("nothing is recorded"), "{output:?}");
}

#[test]
fn sockets_that_systemd_passes_are_the_servers() {
    let place = Place::new();
    let output = std::process::Command::new("sh")
        .args(["-c", r#"LISTEN_PID=$$ exec "$@""#, "sh", env!("CARGO_BIN_EXE_shmstat")])
        .args(["run", "--segment", &place.segment, "--no-record", "--"])
        .args(["sh", "-c", "echo $((LISTEN_PID - $$))"])
        .output();
    assert_eq!(output.unwrap().stdout, b"0\n");
}
