//! Private texts, and snapshots without secrets. `deployments/users` has them between real users.

use std::fs;
use std::path::{Path, PathBuf};

use shmstat::reader::{SlotSnapshot, Texts};
use shmstat::{Reader, SegmentOptions};
use shmstat_test_support::{fork, in_child, linger};
use tempfile::TempDir;

use crate::*;

fn private() -> SegmentOptions {
    Segment::options().private_texts()
}

fn place() -> (TempDir, PathBuf) {
    let directory = TempDir::new_in("/dev/shm").unwrap();
    let path = directory.path().join("shop");
    (directory, path)
}

fn keys(path: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(path.parent().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.to_string_lossy().contains(".shmstat-key-")).collect()
}

fn holds(file: &Path, text: &str) -> bool {
    fs::read(file).unwrap().windows(text.len()).any(|window| window == text.as_bytes())
}

/// Leaves "hunter2" in a series, in a departure that has been folded, and in a live slot.
fn leave_secrets(segment: &Segment) {
    let work = || {
        let hits = segment.register::<Hits>().unwrap();
        hits.update_with_text(Id { id: 1 }, "series hunter2 é", |m| m.count.inc());
        segment.set_attribute("client", "value hunter2");
        std::mem::forget(segment.activity("activity hunter2"));
        drop(segment.activity("nested hunter2"));
    };
    linger(work).kill();
    segment.fold().unwrap();
    work();
}

fn texts(snapshot: &Snapshot) -> Vec<&str> {
    fn of(slot: &SlotSnapshot) -> [&str; 2] {
        assert_eq!(slot.attributes[0].0, "client");
        [&slot.activity.as_ref().unwrap().text, &slot.attributes[0].1]
    }
    let series = snapshot.kind("hits").unwrap().get(&["1"]).unwrap();
    assert_eq!(series.total, [Value::Unsigned(2)]);
    let text = series.text.as_deref().unwrap_or_default();
    [&of(&snapshot.slots[0])[..], &of(&snapshot.departures[0].slot), &[text]].concat()
}

const SECRETS: [&str; 5] =
    ["activity hunter2", "value hunter2", "activity hunter2", "value hunter2", "series hunter2 é"];

#[test]
fn private_texts_are_not_in_the_segments_bytes_and_need_the_right_key() {
    for is_private in [false, true] {
        let (_directory, path) = place();
        let options = if is_private { private() } else { Segment::options() };
        let segment = options.create(&path).unwrap();
        leave_secrets(&segment);
        let read = || Reader::open(&path).unwrap().snapshot().unwrap();
        assert_eq!((texts(&read()), read().segment.texts), (SECRETS.into(), Texts::Shown));
        assert_eq!((holds(&path, "hunter2"), keys(&path).len()), (!is_private, is_private.into()));
        assert_eq!(read().segment.private_texts, is_private);
        if let [key] = &keys(&path)[..] {
            assert_eq!(read().segment.format_version, 3);
            fs::write(key, [7; 40]).unwrap();
            assert_eq!((texts(&read()), read().segment.texts), (vec![""; 5], Texts::Withheld));
        }
    }
}

#[test]
fn a_text_that_is_cut_opens_to_its_start_and_says_so() {
    let segment = private().activity_bytes(4096).unnamed().unwrap();
    let hits = segment.register::<Hits>().unwrap();
    for (id, (unit, least)) in (0..).zip([("a", 4084), ("注", 3570)]) {
        let long = unit.repeat(200_000);
        let task = segment.task_slot();
        let _activity = task.activity(&long);
        task.set_attribute("client", &long);
        hits.update_with_text(Id { id }, &long, |m| m.count.inc());
        let slot = snapshot(&segment).slots.pop().unwrap();
        let (activity, value) = (slot.activity.unwrap(), &slot.attributes[0].1);
        assert!(
            activity.truncated && activity.text.len() >= least && long.starts_with(&activity.text)
        );
        assert!(value.len() >= 72 && long.starts_with(value));
        let text = series(&segment, "hits", &[&id.to_string()]).text.unwrap();
        assert_eq!(text, long[..long.floor_char_boundary(16_384)]);
    }
}

#[test]
fn forked_children_seal_one_text_differently() {
    let (_directory, path) = place();
    let segment = private().create(&path).unwrap();
    let _workers = [(); 2].map(|()| linger(|| drop(segment.activity(&"a".repeat(600)))));
    // A sealed text is a long run of seven-bit bytes, few of which are zero.
    let bytes = fs::read(&path).unwrap();
    let is_sealed =
        |run: &&[u8]| run.is_ascii() && run.iter().filter(|&&byte| byte == 0).count() < 8;
    let runs = Vec::from_iter(bytes.windows(64).filter(is_sealed));
    assert!(runs.len() > 1000);
    assert_eq!(std::collections::HashSet::<_>::from_iter(&runs).len(), runs.len());
}

#[test]
fn a_writer_without_the_key_counts_but_stores_no_text() {
    let (_directory, path) = place();
    in_child(|| drop(private().create(&path).unwrap()));
    fs::remove_file(&keys(&path)[0]).unwrap();
    let segment = Segment::open(&path).unwrap();
    leave_secrets(&segment);
    assert!(!holds(&path, "hunter2"));
    let snapshot = snapshot(&segment);
    assert_eq!((texts(&snapshot), snapshot.shortages.slot_details), (vec![""; 5], 7));
}

#[test]
fn a_segment_with_plain_texts_is_refused_to_whoever_asks_for_private_ones() {
    let (_directory, path) = place();
    Segment::create(&path).unwrap();
    for refused in [private().open(&path), private().open_or_create(&path)] {
        assert!(complaint(refused).contains("was created without it"));
    }
}

#[test]
fn a_segment_has_one_key_file_however_it_comes_and_goes() {
    let (_directory, path) = place();
    let neighbour = private().create(path.with_file_name("neighbour")).unwrap();
    let is_whole = || {
        assert_eq!((keys(&path).len(), Reader::open(&path).unwrap().texts()), (2, Texts::Shown));
    };
    for afresh in [false, true] {
        let racers = [(); 4].map(|()| {
            fork(|_| match afresh {
                true => drop(private().create_afresh(&path).unwrap()),
                false => assert_eq!(
                    private().open_or_create(&path).unwrap().reader().texts(),
                    Texts::Shown
                ),
            })
        });
        racers.into_iter().for_each(|racer| racer.join());
        assert_eq!(Reader::open(&path).unwrap().texts(), Texts::Shown);
        assert!(complaint(private().create(&path)).contains("exists already"));
        is_whole();
    }
    // As after a kill between the two files, or a plain `rm`.
    fs::remove_file(&path).unwrap();
    private().create(&path).unwrap();
    is_whole();
    Segment::unlink(&path).unwrap();
    assert_eq!(Reader::open(path.with_file_name("neighbour")).unwrap().texts(), Texts::Shown);
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 2);
    drop(neighbour);
}

#[test]
fn a_segment_that_is_renamed_keeps_its_key_when_another_takes_its_name() {
    let (_directory, path) = place();
    let moved = path.with_file_name("old");
    drop(private().create(&path).unwrap());
    fs::rename(&path, &moved).unwrap();
    drop(private().create(&path).unwrap());
    assert_eq!(Reader::open(&moved).unwrap().texts(), Texts::Shown);
}

#[cfg(feature = "sampling")]
#[test]
fn profiles_and_the_history_have_texts_only_with_the_key() {
    use shmstat::reader::SamplerOptions;
    use shmstat_test_support::eventually;

    let (_directory, path) = place();
    let segment = private().create(&path).unwrap();
    let _activity = segment.activity("activity hunter2");
    let sampler = segment.start_sampler(&shmstat::AlwaysOnOptions::new()).unwrap();
    let seen = || {
        let reader = Reader::open(&path).unwrap();
        let past =
            eventually("there is a history", || reader.history().unwrap().pop()?.slots.pop());
        let mut sampler = reader.sampler(&SamplerOptions::new().activities(true));
        let row = eventually("there is a sample", || {
            sampler.tick().unwrap();
            sampler.take().rows.into_iter().find(|row| !row.idle)
        });
        [past.activity.unwrap(), row.activity.unwrap()]
    };
    assert_eq!(seen(), ["activity hunter2"; 2]);
    drop(sampler);
    assert!(!holds(&path, "hunter2"));
    fs::remove_file(&keys(&path)[0]).unwrap();
    assert_eq!(seen(), [""; 2]);
}

#[cfg(feature = "files")]
#[test]
fn a_checkpoint_keeps_texts_unless_it_is_told_not_to() {
    let (_directory, path) = place();
    let (segment, file) = (private().create(&path).unwrap(), path.with_extension("json"));
    leave_secrets(&segment);
    segment.set_data("hits", b"hunter2 hunter2").unwrap();
    let in_base64 = "aHVudGVyMiBo";
    segment.checkpoint(&file).unwrap();
    assert!(holds(&file, in_base64) && !holds(&path, in_base64));

    let copy = path.with_file_name("copy");
    let restored = private().restore_file(&file).create(&copy).unwrap();
    assert_eq!(series(&restored, "hits", &["1"]).text.unwrap(), SECRETS[4]);
    assert_eq!(restored.data("hits").unwrap(), b"hunter2 hunter2");
    assert!(!holds(&copy, "hunter2") && !holds(&copy, in_base64));

    keys(&path).iter().for_each(|key| fs::remove_file(key).unwrap());
    let locked = Segment::open(&path).unwrap();
    assert!(complaint(locked.checkpoint(&file)).contains("would lose them"));
    assert!(complaint(locked.data("hits")).contains("private"));
    assert!(complaint(locked.set_data("hits", b"new")).contains("private"));
    assert_eq!(texts(&Snapshot::load(&file).unwrap()), SECRETS);

    for segment in [&segment, &locked] {
        segment.checkpoint_options().without_secrets().save(&file).unwrap();
        assert!(!holds(&file, "hunter2") && !holds(&file, "shmstat_data"));
        let saved = Snapshot::load(&file).unwrap();
        assert_eq!((texts(&saved), saved.segment.texts), (vec![""; 5], Texts::Removed));
    }
    let mut both = segment.checkpoint_options().without_secrets().data("hits", || Ok(vec![1]));
    assert!(complaint(both.save(&file)).contains("drop one of the two"));
}
