//! Creating, opening and removing segments.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use shmstat::{Error, OpenError, Reader};
use shmstat_test_support::{Parent, fork, in_child};

use crate::*;

fn scratch() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("shop");
    (directory, path)
}

fn count(segment: &Segment) {
    segment.register::<Hits>().unwrap().update(Id { id: 0 }, |m| m.count.inc());
}

#[test]
fn totals_carry_across_a_restart_unless_it_starts_afresh() {
    let (_directory, path) = scratch();
    (0..2).for_each(|_| in_child(|| count(&Segment::open_or_create(&path).unwrap())));
    let old = Segment::open(&path).unwrap();
    assert_eq!(parts(&old, "hits", &["0"]), [2, 0, 2]);

    let new = Segment::create_afresh(&path).unwrap();
    assert!(snapshot(&new).kinds.is_empty());
    assert_eq!((old.is_unlinked(), new.is_unlinked()), (true, false));
    assert_ne!(snapshot(&old).segment.id, snapshot(&new).segment.id);
}

#[test]
fn racing_creators_end_up_in_one_segment() {
    let (directory, path) = scratch();
    let racer = |parent: &mut Parent| {
        parent.pause();
        count(&Segment::open_or_create(&path).unwrap());
    };
    let mut racers: Vec<_> = (0..16).map(|_| fork(racer)).collect();
    racers.iter_mut().for_each(|racer| racer.await_pause());
    racers.iter_mut().for_each(|racer| racer.resume());
    racers.into_iter().for_each(|racer| racer.join());
    assert_eq!(parts(&Segment::open(&path).unwrap(), "hits", &["0"])[0], 16);
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_name_is_a_file_under_dev_shm() {
    let name = format!("shmstat-test-{}", std::process::id());
    let segment = Segment::create(&name).unwrap();
    let listed = shmstat::reader::list().unwrap().contains(&name);
    let by_path = Reader::open(format!("/dev/shm/{name}")).and_then(|reader| reader.snapshot());
    Segment::unlink(&name).unwrap();
    assert!(listed && segment.is_unlinked());
    assert_eq!(by_path.unwrap().segment.id, snapshot(&segment).segment.id);
}

#[test]
fn create_and_open_each_insist() {
    let (_directory, path) = scratch();
    assert!(matches!(Segment::open(&path), Err(Error::Open { cause: OpenError::NotFound, .. })));
    let _segment = Segment::create(&path).unwrap();
    assert!(matches!(Segment::create(&path), Err(Error::Open { cause: OpenError::Exists, .. })));
    assert!(
        complaint(Segment::create(path.with_extension("d").join("x")))
            .contains("cannot create a file in")
    );
}

#[test]
fn another_sort_of_file_is_never_opened_replaced_or_removed() {
    let (_directory, path) = scratch();
    for content in ["\0", "shmstat", "precious"] {
        std::fs::write(&path, content).unwrap();
        let complaints = [
            complaint(Segment::open_or_create(&path)),
            complaint(Segment::create_afresh(&path)),
            complaint(Segment::unlink(&path)),
            complaint(Reader::open(&path)),
        ];
        assert!(
            complaints.iter().all(|line| line.contains("not a shmstat segment")),
            "{complaints:?}"
        );
        assert_eq!(std::fs::read_to_string(&path).unwrap(), content);
    }
}

#[test]
fn an_empty_file_is_replaced_or_removed() {
    let (_directory, path) = scratch();
    let ways: [fn(&PathBuf) -> _; 3] = [
        |path| Segment::open_or_create(path),
        |path| Segment::create(path),
        |path| Segment::create_afresh(path),
    ];
    for open in ways {
        std::fs::write(&path, "").unwrap();
        assert!(complaint(Reader::open(&path)).contains("truncated to 0 bytes"));
        let id = snapshot(&open(&path).unwrap()).segment.id;
        assert_eq!(Reader::open(&path).unwrap().snapshot().unwrap().segment.id, id);
    }
    std::fs::write(&path, "").unwrap();
    Segment::unlink(&path).unwrap();
    assert!(!path.exists());
}

#[test]
fn workers_that_race_to_replace_an_empty_file_all_get_one_segment() {
    for _ in 0..40 {
        let (directory, path) = scratch();
        std::fs::write(&path, "").unwrap();
        let work = |parent: &mut Parent| {
            parent.pause();
            let hits = Segment::open_or_create(&path).unwrap().register::<Hits>().unwrap();
            hits.update(Id { id: 0 }, |m| m.count.inc());
        };
        let mut workers = [(); 6].map(|()| fork(work));
        workers.iter_mut().for_each(|worker| worker.await_pause());
        workers.iter_mut().for_each(|worker| worker.resume());
        workers.into_iter().for_each(|worker| worker.join());
        assert_eq!(parts(&Segment::open(&path).unwrap(), "hits", &["0"])[0], 6);
        assert_eq!(std::fs::read_dir(&directory).unwrap().count(), 1);
    }
}

#[test]
fn the_least_size_is_as_documented() {
    let with = |slots, size| Segment::options().slots(slots).max_size(size).unnamed();
    assert!(with(1024, 1 << 20).is_ok() && with(65_536, 2 << 20).is_ok());
    assert!(complaint(with(16_384, 1 << 20)).contains("it must be from 1245184"));
}

/// So many guards are open that the oldest are no longer listed. They still point into the segment.
#[test]
fn guards_outlive_their_segment_however_many_were_open() {
    let segment = segment();
    let mut activities = Vec::from_iter((0..4097).map(|_| segment.activity("GET /cart")));
    let mut jobs = Vec::from_iter((0..4097).map(|_| segment.progress("export", 1)));
    activities.truncate(2048);
    jobs.truncate(2048);
    let reader = segment.reader();
    drop(segment);
    assert_eq!(reader.snapshot().unwrap().segment.processes, 1, "the guards keep it attached");
    drop(reader);
    jobs.iter().for_each(|job| job.advance(1));
    drop((activities, jobs));
}

#[test]
fn an_empty_segment_is_small_private_and_has_16384_slots() {
    let (directory, path) = scratch();
    let info = snapshot(&Segment::create(&path).unwrap()).segment;
    assert_eq!((info.max_slots, info.activity_bytes), (16_384, 1024));
    for (max_size, slots) in [(1 << 20, 1024), (16 << 20, 4096), (16 << 30, 16_384)] {
        let segment = Segment::options().max_size(max_size).unnamed().unwrap();
        assert_eq!(snapshot(&segment).segment.max_slots, slots);
    }
    let file = path.metadata().unwrap();
    assert_eq!((file.mode() & 0o777, file.len()), (0o600, info.size));
    assert!(info.size <= 1 << 20);

    let path = directory.path().join("wide");
    let wide = Segment::options().slots(16_384).mode(0o664).create(&path).unwrap();
    assert!(snapshot(&wide).segment.size <= 1 << 20);
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o664);
}

#[test]
fn options_out_of_range_are_refused_by_name() {
    let options = Segment::options;
    assert!(complaint(options().slots(0).unnamed()).contains("slots: it must be from 1 to 65536"));
    assert!(
        complaint(options().max_size(4096).unnamed()).contains("max_size: it must be from 1048576")
    );
    assert!(complaint(options().activity_bytes(1 << 20).unnamed()).contains("activity_bytes"));
    assert!(complaint(options().mode(640).unnamed()).contains("octal"));
}

#[test]
fn a_process_that_opens_a_segment_twice_attaches_once() {
    let (_directory, path) = scratch();
    let (first, second) = (Segment::create(&path).unwrap(), Segment::open(&path).unwrap());
    let id = first.attach_id().unwrap();
    drop(first);
    assert_eq!(second.attach_id().unwrap(), id);
    assert_eq!(snapshot(&second).slots.len(), 1);
}

#[test]
fn a_process_leaves_once_its_last_handle_and_guard_have_gone() {
    let (_directory, path) = scratch();
    // In a child, where no other test's fork can hold on to anything.
    in_child(|| {
        let segment = Segment::create(&path).unwrap();
        let (hits, reader) = (segment.register::<Hits>().unwrap(), Reader::open(&path).unwrap());
        let state =
            || reader.snapshot().map(|now| (now.segment.processes, now.exits.orderly)).unwrap();
        drop(segment);
        hits.update(Id { id: 0 }, |m| m.count.inc());
        assert_eq!(state(), (1, 0));
        drop(hits);
        assert_eq!(state(), (0, 1));

        let segment = Segment::open(&path).unwrap();
        let guard = segment.activity("still here");
        drop(segment);
        assert_eq!(state(), (1, 1));
        drop(guard);
    });
}
