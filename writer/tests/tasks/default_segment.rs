//! Statics, and the segment that they record to. Each test needs a process of its own.

use std::io::{Read, Seek};

use shmstat::{Counter, Definition, Field, Handle, Kind, Labels, WaitEvent, waits};
use shmstat_test_support::{alone, in_child};

use crate::*;

#[derive(Labels)]
struct Host<'a> {
    host: &'a str,
}

#[derive(Kind)]
#[kind(labels = Host)]
struct Dns {
    lookups: Counter,
}

static DNS: Handle<Dns> = Handle::new();
static LOOKUP: WaitEvent = WaitEvent::new("dns:lookup", "Waiting for a name server.");

fn look_up() {
    let _waiting = LOOKUP.enter();
    DNS.update(Host { host: "a" }, |m| m.lookups.inc());
}

fn lookups(segment: &Segment) -> Option<u64> {
    total(segment, "dns", &["a"])?.as_u64()
}

fn set_variable(value: impl AsRef<std::ffi::OsStr>) {
    // SAFETY: the test is alone, and its harness only waits.
    unsafe { std::env::set_var("SHMSTAT_SEGMENT", value) };
}

/// What `work` writes to stderr, in a child.
fn stderr_of(work: impl FnOnce()) -> String {
    let (mut file, mut text) = (tempfile::tempfile().unwrap(), String::new());
    in_child(|| {
        nix::unistd::dup2_stderr(&file).unwrap();
        work();
    });
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    text
}

#[test]
fn statics_do_nothing_until_a_segment_is_named_even_in_a_child_alone() {
    alone(|| {
        set_variable("");
        let (segment, other) = (segment(), segment());
        let (held, clone) = (DNS.series(Host { host: "a" }), DNS.clone());
        let record = || {
            look_up();
            held.update(|m| m.lookups.add(10));
            clone.update(Host { host: "a" }, |m| m.lookups.add(100));
        };
        record();
        assert!(Segment::get_default().is_none());

        in_child(|| other.set_default().map(|()| record()).unwrap());
        record();
        assert_eq!([&segment, &other].map(lookups), [None, Some(111)]);

        segment.set_default().unwrap();
        record();
        in_child(record);
        std::thread::scope(|scope| drop(scope.spawn(record)));
        assert_eq!([&segment, &other].map(lookups), [Some(333), Some(111)]);
        let _waiting = (LOOKUP.enter(), waits::DB_QUERY.enter());
        assert_eq!(rows(&segment), ["thread dns:lookup db:query"]);
        assert_eq!(segment.reader().snapshot().unwrap().shortages, Default::default());

        segment.clone().set_default().unwrap();
        assert!(other.set_default().unwrap_err().to_string().contains("is the default already"));
    });
}

#[test]
fn the_variable_names_the_segment_unless_the_program_has() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("shop");
        set_variable(&path);
        in_child(|| {
            let own = default_segment();
            look_up();
            assert_eq!((lookups(&own), path.exists()), (Some(1), false));
        });
        (0..3).for_each(|_| in_child(look_up));
        assert_eq!(lookups(&Segment::open(&path).unwrap()), Some(3));
    });
}

#[test]
fn the_layer_creates_the_variable_s_segment_before_any_request() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("shop");
        set_variable(&path);
        drop(shmstat::HttpLayer::new());
        assert!(path.exists());
    });
}

#[test]
fn a_segment_that_cannot_be_opened_is_reported_once() {
    alone(|| {
        set_variable("/no/such/directory/shop");
        let said = stderr_of(|| (0..3).for_each(|_| look_up()));
        assert!(said.starts_with("shmstat: SHMSTAT_SEGMENT is ignored: cannot create"), "{said}");
        assert_eq!(said.lines().count(), 1);
    });
}

#[test]
fn a_static_that_is_refused_says_why_once_and_counts_what_it_drops() {
    alone(|| {
        let segment = default_segment();
        let rival = Field::counter("count").exported_name("dns_lookups");
        segment.register_definition(Definition::new("rival").field(rival)).unwrap();
        let said = stderr_of(|| (0..3).for_each(|_| look_up()));
        assert!(said.contains(r#"kind "rival" exports "dns_lookups"#), "{said}");
        assert_eq!(said.lines().count(), 1);
        assert_eq!(segment.reader().snapshot().unwrap().shortages.dropped_updates, 3);
    });
}

#[test]
fn waits_are_listed_with_their_newest_help() {
    alone(|| {
        let segment = default_segment();
        segment.set_role("shard:1").unwrap();
        segment.wait_event("dns:lookup").unwrap();
        segment.wait_event("plain:wait").unwrap();
        segment.wait_event_with_help("wal:flush", "Old.").unwrap();
        segment.wait_event_with_help("wal:flush", &"é".repeat(600)).unwrap();
        drop((LOOKUP.enter(), waits::DB_QUERY.enter()));
        let listed = segment.reader().waits().unwrap();
        assert_eq!(
            Vec::from_iter(listed.iter().map(|wait| (&*wait.name, &*wait.help))),
            [
                ("db:query", "Waiting for a database to answer."),
                ("dns:lookup", "Waiting for a name server."),
                ("plain:wait", ""),
                ("wal:flush", &"é".repeat(512)),
            ]
        );
        segment.reader().check().unwrap();
    });
}
