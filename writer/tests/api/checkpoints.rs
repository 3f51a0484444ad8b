//! Checkpoints, and starting from them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use shmstat::reader::FileErrorKind;
use shmstat::{Definition, Error, Field, Kind, Segment, Selection, Snapshot};
use shmstat_test_support::{eventually, fork, in_child};
use tempfile::TempDir;

use crate::{CART, Http, assert_tidy, complaint, parts, segment};

const OFTEN: Duration = Duration::from_millis(1);
const NEVER: Duration = Duration::MAX;

fn place() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("stats.json");
    (directory, file)
}

fn count(segment: &Segment, requests: u64) {
    segment.register::<Http>().unwrap().update(CART, |m| m.requests.add(requests));
}

fn saved(file: &Path) -> Option<u64> {
    Http::totals(&Snapshot::load(file).unwrap(), CART).map(|totals| totals.requests)
}

#[test]
fn totals_cross_reboots_and_restarts_once_each() {
    let (directory, file) = place();
    let path = directory.path().join("segment");
    for (start, reboot) in [false, true, false, true, true].into_iter().enumerate() {
        if reboot {
            Segment::unlink(&path).unwrap();
        }
        let segment = Segment::options().restore_file(&file).open_or_create(&path).unwrap();
        let checkpoints = segment.checkpoint_every(&file, NEVER, |e| panic!("{e}")).unwrap();
        count(&segment, 10);
        checkpoints.finish().unwrap();
        assert_eq!(saved(&file), Some(10 * (start as u64 + 1)));
    }
}

#[test]
fn a_damaged_file_stops_a_new_segment_but_not_one_that_exists() {
    let (directory, file) = place();
    let path = directory.path().join("segment");
    let options = Segment::options().restore_file(&file);
    fs::write(&file, "{\"format\"").unwrap();
    let error = options.open_or_create(&path).unwrap_err();
    assert!(matches!(&error, Error::File(e) if matches!(e.kind(), FileErrorKind::CutOff)));
    assert!(!path.exists());

    Segment::create(&path).unwrap();
    options.open_or_create(&path).unwrap().checkpoint(&file).unwrap_err();
    assert_eq!(fs::read_to_string(&file).unwrap(), "{\"format\"");
}

#[test]
fn a_segment_that_started_empty_cannot_replace_good_totals() {
    let (_directory, file) = place();
    let good = segment();
    count(&good, 10);
    good.checkpoint(&file).unwrap();
    let error = segment().checkpoint_every(&file, OFTEN, drop).unwrap_err();
    assert!(error.to_string().contains("the totals of another segment"), "{error}");
    assert_eq!(saved(&file), Some(10));
}

#[test]
fn a_server_that_is_killed_while_it_saves_leaves_its_last_checkpoint() {
    let (_directory, file) = place();
    for round in 1..=10 {
        let mut server = fork(|parent| {
            let segment = Segment::options().restore_file(&file).unnamed().unwrap();
            count(&segment, 1);
            segment.checkpoint(&file).unwrap();
            parent.report();
            loop {
                segment.checkpoint(&file).unwrap();
            }
        });
        server.await_pause();
        std::thread::sleep(Duration::from_micros(round * 300));
        server.kill();
        assert_eq!(saved(&file), Some(round));
    }
}

#[test]
fn failures_are_reported_and_checkpoints_resume() {
    let (directory, _) = place();
    let (folder, away) = (directory.path().join("folder"), directory.path().join("away"));
    let file = folder.join("stats.json");
    fs::create_dir(&folder).unwrap();
    let segment = segment();
    let (errors, reported) = std::sync::mpsc::channel();
    let report = move |error: Error| drop(errors.send(error.to_string()));
    let _checkpoints = segment.checkpoint_every(&file, OFTEN, report).unwrap();

    fs::rename(&folder, &away).unwrap();
    let error = eventually("it fails", || reported.try_recv().ok());
    assert!(error.starts_with("cannot save snapshot file"), "{error}");
    count(&segment, 3);
    fs::rename(&away, &folder).unwrap();
    eventually("it resumes", || (saved(&file) == Some(3)).then_some(()));
}

#[test]
fn a_forked_child_neither_saves_nor_stops_its_parents_checkpoints() {
    let (_directory, file) = place();
    let segment = segment();
    let mut checkpoints = Some(segment.checkpoint_every(&file, NEVER, drop).unwrap());
    in_child(|| {
        count(&segment, 5);
        checkpoints.take().unwrap().finish().unwrap();
    });
    assert_eq!((saved(&file), parts(&segment, "http", &["/cart", "200"])[0]), (None, 5));
    drop(checkpoints);
    assert_eq!(saved(&file), Some(5));
}

#[test]
fn the_thread_takes_none_of_the_servers_signals() {
    use nix::sys::signal::{SigSet, Signal, kill};

    let server = || {
        let directory = tempfile::tempdir().unwrap();
        let (file, hour) =
            (directory.path().join("saved.json"), std::time::Duration::from_hours(1));
        let _checkpoints = segment().checkpoint_every(file, hour, drop).unwrap();
        let wanted = SigSet::from(Signal::SIGTERM);
        wanted.thread_block().unwrap();
        kill(nix::unistd::getpid(), Signal::SIGTERM).unwrap();
        assert_eq!(wanted.wait(), Ok(Signal::SIGTERM));
    };
    shmstat_test_support::alone(|| shmstat_test_support::in_child(server));
}

#[test]
fn a_transient_kind_is_in_a_snapshot_file_but_in_no_checkpoint() {
    let (_directory, file) = place();
    let segment = segment();
    let cache = Definition::new("cache").field(Field::counter("hits")).transient();
    segment.register_definition(cache).unwrap();
    count(&segment, 1);
    segment.reader().snapshot().unwrap().save(&file).unwrap();
    assert!(Snapshot::load(&file).unwrap().kind("cache").is_some());
    segment.checkpoint(&file).unwrap();
    assert!(!fs::read_to_string(&file).unwrap().contains("cache"));
    assert_eq!(saved(&file), Some(1));
    assert!(complaint(segment.set_data("cache", b"x")).contains("transient"));
    assert!(complaint(segment.set_data("absent", b"x")).contains("register it first"));
}

fn restored(file: &Path) -> Segment {
    Segment::options().restore_file(file).unnamed().unwrap()
}

#[test]
fn a_kinds_data_comes_back_after_checkpoints_by_processes_that_do_not_know_it() {
    let (_directory, file) = place();
    let data = Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(200_000));
    let (first, copy) = (segment(), data.clone());
    count(&first, 1);
    assert_eq!(first.data("http").unwrap(), b"");
    let options = first.checkpoint_options().data("http", move || Ok(copy.clone()));
    options.every(&file, NEVER, |error| panic!("{error}")).unwrap().finish().unwrap();
    first.reader().snapshot().unwrap().save_checkpoint(&file).unwrap();
    restored(&file).checkpoint(&file).unwrap();

    let last = restored(&file);
    last.reset(&Selection::everything()).unwrap();
    assert_eq!(last.data("http").unwrap(), data);
    last.set_data("http", &[]).unwrap();
    assert_eq!(last.data("http").unwrap(), b"");
    assert_tidy(&last);
    assert!(last.reader().kind("shmstat_data").unwrap().unwrap().series.len() <= 2);
}

#[test]
fn a_change_to_saved_data_fails_the_checksum() {
    let (_directory, file) = place();
    let segment = segment();
    count(&segment, 1);
    segment.checkpoint_options().data("http", || Ok(b"abcdef".into())).save(&file).unwrap();
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("YWJjZGVm", "YWJjZGVn")).unwrap();
    assert!(complaint(Snapshot::load(&file)).contains("checksum"));
}

#[test]
fn data_that_cannot_be_had_or_stored_costs_neither_the_old_data_nor_the_totals() {
    let (_directory, file) = place();
    let segment = Segment::options().max_size(2 << 20).unnamed().unwrap();
    count(&segment, 0);
    segment.set_data("http", b"old").unwrap();
    type Source = fn() -> std::io::Result<Vec<u8>>;
    let sources: [(Source, _); 3] = [
        (|| Err(std::io::Error::other("no plans")), "no plans"),
        (|| std::panic::resume_unwind(Box::new(())), "panicked"),
        (|| Ok(vec![7; 2 << 20]), "size limit"),
    ];
    for (round, (source, cause)) in (1..).zip(sources) {
        count(&segment, 1);
        let error = complaint(segment.checkpoint_options().data("http", source).save(&file));
        assert!(error.contains(cause), "{error}");
        assert_eq!(
            (saved(&file), restored(&file).data("http").unwrap()),
            (Some(round), b"old".into())
        );
    }
    segment.set_data("http", &[7; 100_000]).unwrap();
}

#[test]
fn data_that_has_lost_a_part_is_an_error_and_replaces_no_checkpoint() {
    let (_directory, file) = place();
    let segment = segment();
    count(&segment, 1);
    segment.set_data("http", &[1; 8000]).unwrap();
    segment.checkpoint(&file).unwrap();
    assert_eq!(
        segment.remove(&Selection::matching("shmstat_data", &[("part", "2/2")])).unwrap(),
        1
    );
    assert!(complaint(segment.data("http")).contains("set again"));
    assert!(complaint(segment.checkpoint(&file)).contains("lacks parts"));
    assert_eq!(restored(&file).data("http").unwrap(), [1; 8000]);
    segment.set_data("http", b"new").unwrap();
    segment.checkpoint(&file).unwrap();
}

#[test]
fn data_is_whole_while_rivals_replace_it_and_are_killed() {
    let segment = segment();
    count(&segment, 1);
    let data = |byte: u8| vec![byte; 3000 * (1 + usize::from(byte % 5))];
    segment.set_data("http", &data(0)).unwrap();
    for _ in 0..5 {
        let mut rivals = [(); 2].map(|()| {
            fork(|parent| {
                parent.report();
                loop {
                    segment.set_data("http", &data(fastrand::u8(..))).unwrap();
                }
            })
        });
        rivals.iter_mut().for_each(|rival| rival.await_pause());
        for found in (0..20).filter_map(|_| segment.data("http").ok()) {
            assert_eq!(found, data(found[0]));
        }
        rivals.into_iter().for_each(|rival| rival.kill());
        let found = segment.data("http").unwrap();
        assert_eq!(found, data(found[0]));
    }
    segment.set_data("http", b"last").unwrap();
    assert_eq!(segment.reader().kind("shmstat_data").unwrap().unwrap().series.len(), 2);
    assert_tidy(&segment);
}

#[test]
fn what_a_killed_writer_left_of_its_data_is_cleared_away() {
    let segment = Segment::options().max_size(4 << 20).unnamed().unwrap();
    count(&segment, 1);
    segment.set_data("http", b"old").unwrap();
    let series = || segment.reader().kind("shmstat_data").unwrap().unwrap().series;
    // Stores parts as `set_data` does, and dies before the last.
    let die_after = |parts: usize| {
        in_child(|| {
            let kind = segment.reader().kind("shmstat_data").unwrap().unwrap().definition;
            let kind = segment.register_definition(kind).unwrap();
            let version = format!("{:020}-{}-0", 99, segment.attach_id().unwrap());
            for part in 1..=parts {
                let labels = ["http", &version, &format!("{part}/{}", parts + 1)];
                kind.update_with_text(&labels, &"A".repeat(7200), |_| {});
            }
        });
    };
    die_after(1);
    segment.set_data("http", b"old").unwrap();
    assert_eq!(series().len(), 2);
    die_after(250);
    assert_eq!(series().len(), 252);
    segment.set_data("http", &[7; 1 << 20]).unwrap();
    assert_eq!(segment.data("http").unwrap(), [7; 1 << 20]);
}

#[test]
fn data_can_be_discarded_from_a_segment_that_is_nearly_full() {
    let segment = Segment::options().max_size(4 << 20).unnamed().unwrap();
    count(&segment, 1);
    segment.set_data("http", &[7; 500_000]).unwrap();
    let texts = Definition::new("texts").label("id").field(Field::counter("count"));
    let texts = segment.register_definition(texts).unwrap();
    (0..1000).for_each(|id| texts.update_with_text(&[&id.to_string()], &"a".repeat(7000), |_| {}));
    assert!(segment.set_data("http", b"more").is_err());
    segment.set_data("http", &[]).unwrap();
    assert_eq!(segment.data("http").unwrap(), b"");
}

#[cfg(feature = "prometheus")]
#[test]
fn data_is_not_exported() {
    use shmstat::reader::prometheus::{Format, Page};

    let segment = segment();
    count(&segment, 1);
    segment.set_data("http", b"plans").unwrap();
    let page = Page::new().kinds(&segment.reader().snapshot().unwrap()).encode(Format::Text);
    assert!(!page.contains("shmstat_data"), "{page}");
}
