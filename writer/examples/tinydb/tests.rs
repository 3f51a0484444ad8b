use std::io::Write;
use std::os::unix::net::UnixStream;

use shmstat::{Reader, Segment, Value};
use shmstat_test_support::{Signal, eventually, fork};

use crate::{ask, serve};

#[test]
fn views_show_the_work_and_counts_survive_a_restart_and_a_reboot() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let segment = directory.join("segment").display().to_string();
    let row = |view: &str, part: &str| {
        eventually(part, || {
            let rows = ask(directory, &[&format!("SHOW {view}")]).ok()?;
            rows.lines().find(|row| row.contains(part)).map(String::from)
        })
    };
    for (run, reboot) in [(1, false), (2, true), (3, false)] {
        let postmaster = fork(|_| serve(directory, &segment).unwrap());
        row("activity", "|postmaster|");
        let answers = ask(directory, &["SET a 12345", "GET a", "SET ../b 1"]).unwrap();
        assert_eq!(answers, "OK\n12345\nERROR: a key is letters and digits\n");
        assert_eq!(row("io", "backend|"), format!("backend|{run}|{run}|{}", run * 10));
        assert!(row("statements", "SET a ?|").starts_with(&format!("SET a ?|{run}|")));
        row("io", "vacuum|");

        let mut sleeper = UnixStream::connect(directory.join("socket")).unwrap();
        writeln!(sleeper, "SLEEP 600000").unwrap();
        row("activity", "|backend|active|timeout:sleep|SLEEP 600000");

        let audit = Reader::open(&segment).unwrap().series("audit", &["true"]).unwrap().unwrap();
        assert_eq!(audit.series.total, [Value::Unsigned(run), Value::Unsigned(run)]);
        postmaster.signal(Signal::SIGTERM);
        postmaster.join();
        if reboot {
            Segment::unlink(&segment).unwrap();
        }
    }
}
