//! Segments that a later release has added to. What this one does not understand, it leaves alone,
//! skips and reports. The additions are made by hand, as `docs/format.md` says that they will be.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use shmstat::reader::Error;
use shmstat::reader::prometheus::{Format, Page};
use shmstat::{Definition, DynamicHandle, Field, Reader, Segment, Selection, Snapshot};
use shmstat_test_support::{in_child, linger};
use siphasher::sip::SipHasher13;

const LOWEST_READER: usize = 2;
const SLOTS: usize = 7;
const SLOT_TABLE: usize = 12;
const HEAP: usize = 15;
const ADMISSIONS: usize = 42;
const SIGNS: usize = 43;
const CHUNK_WORDS: usize = 8192;
const OWNER_WORDS: usize = 512;
const SCHEMA_USE: u64 = 7;
const NEW_USE: u64 = 200;
const NEW_FORMAT: u64 = 77;

struct Shop {
    segment: Segment,
    hits: DynamicHandle,
    file: File,
    path: PathBuf,
    _directory: tempfile::TempDir,
}

fn counter(name: &str) -> Definition {
    Definition::new(name).field(Field::counter("count"))
}

impl Shop {
    fn new() -> Self {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let path = directory.path().join("shop");
        let segment = Segment::create(&path).unwrap();
        let file = File::options().read(true).write(true).open(&path).unwrap();
        let hits = segment.register_definition(counter("hits")).unwrap();
        Self { segment, hits, file, path, _directory: directory }
    }

    fn hit(&self) {
        self.hits.update(&[], |m| m.add(0, 1));
    }

    fn snapshot(&self) -> Snapshot {
        self.segment.reader().snapshot().unwrap()
    }

    fn total(&self, kind: &str) -> u64 {
        self.segment.reader().series(kind, &[]).unwrap().unwrap().series.total[0].as_u64().unwrap()
    }

    fn bytes(&self, at: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.file.read_exact_at(&mut bytes, at as u64 * 8).unwrap();
        bytes
    }

    fn word(&self, at: usize) -> u64 {
        u64::from_le_bytes(self.bytes(at, 8).try_into().unwrap())
    }

    fn set(&self, at: usize, word: u64) {
        self.file.write_all_at(&word.to_le_bytes(), at as u64 * 8).unwrap();
    }

    /// The owner word and the address of every block of `words` words.
    fn blocks(&self, class: u64, words: usize) -> Vec<(usize, usize)> {
        let chunks = (0..self.word(40) as usize)
            .filter(|chunk| self.word(self.word(13) as usize + chunk) & 0xff == class + 1);
        let starts = chunks.map(|chunk| self.word(HEAP) as usize + chunk * CHUNK_WORDS);
        let of_chunk =
            |start| (0..7680 / words).map(move |at| (start + at, start + OWNER_WORDS + at * words));
        starts.flat_map(of_chunk).collect()
    }

    /// Changes the last byte of a small kind's schema, which is its last field's type.
    fn set_field_type(&self, kind: &str, field_type: u8, with_checksum: bool) {
        let schemas = self
            .blocks(0, 16)
            .into_iter()
            .filter(|&(owner, _)| self.word(owner) >> 56 == SCHEMA_USE);
        let encoded = |(_, at): (usize, usize)| {
            let start = at + 3 + self.word(at + 2) as usize;
            (at, start, self.bytes(start, self.word(at) as usize))
        };
        let names_kind =
            |bytes: &[u8]| bytes.windows(kind.len()).any(|part| part == kind.as_bytes());
        let (at, start, mut bytes) =
            schemas.map(encoded).find(|(.., bytes)| names_kind(bytes)).unwrap();
        *bytes.last_mut().unwrap() = field_type;
        self.file.write_all_at(&bytes, start as u64 * 8).unwrap();
        if with_checksum {
            self.set(at + 1, SipHasher13::new_with_keys(self.word(4), self.word(5)).hash(&bytes));
        }
    }

    /// Adds a kind that holds 1 in its exited values and 2 in the entry of a dead process.
    fn add_kind(&self, name: &str) {
        let add = |amount: u64| {
            in_child(|| {
                self.segment
                    .register_definition(counter(name))
                    .unwrap()
                    .update(&[], |m| m.add(0, amount))
            });
        };
        add(1);
        assert_eq!(self.segment.fold().unwrap(), Some(1));
        add(2);
    }
}

#[test]
fn a_kind_with_an_unknown_field_is_skipped_reported_and_left_whole() {
    let shop = Shop::new();
    shop.add_kind("sketch");
    shop.set_field_type("sketch", 99, true);
    (0..200).for_each(|_| in_child(|| shop.hit()));
    shop.segment.fold().unwrap();
    shop.segment.restart_view(shop.segment.attach_id().unwrap()).unwrap();

    let (snapshot, reader) = (shop.snapshot(), shop.segment.reader());
    assert_eq!((shop.total("hits"), snapshot.kinds.len()), (200, 1));
    assert_eq!(
        (snapshot.exits.unexplained, snapshot.segment.slots_used),
        (202, 2),
        "one is not folded"
    );
    let cause = "kind \"sketch\" cannot be read: a later release defined it; upgrade shmstat";
    assert_eq!(Vec::from_iter(snapshot.skipped.iter().map(ToString::to_string)), [cause]);
    assert!(reader.kind("sketch").unwrap_err().to_string().ends_with(cause));
    assert!(
        Page::of(&snapshot)
            .encode(Format::Text)
            .contains("shmstat_skipped_kind{kind=\"sketch\"} 1")
    );
    let space = reader.check().unwrap();
    assert!(space.unknown > 0 && space.garbage == 0, "{space:?}");

    let refusal = shop.segment.register_definition(counter("sketch")).unwrap_err();
    assert!(matches!(refusal, shmstat::Error::TooNew { .. }), "{refusal}");
    let saved = shop.path.with_extension("json");
    assert!(shop.segment.checkpoint(&saved).unwrap_err().to_string().contains(cause));
    snapshot.save(&saved).unwrap();
    assert_eq!(Snapshot::load(&saved).unwrap().skipped, snapshot.skipped);

    // The release that knows it finds everything where it was.
    shop.set_field_type("sketch", 0, true);
    assert_eq!((shop.segment.fold().unwrap(), shop.total("sketch")), (Some(1), 3));
    assert_eq!(reader.check().unwrap().unknown, 0);
}

#[test]
fn a_kind_with_a_damaged_definition_is_named_and_can_be_removed() {
    let shop = Shop::new();
    shop.add_kind("broken");
    shop.set_field_type("broken", 99, false);
    in_child(|| shop.hit());
    assert_eq!((shop.segment.fold().unwrap(), shop.total("hits")), (Some(1), 1));
    assert!(!shop.snapshot().skipped[0].too_new);
    let error = shop.segment.reader().check().unwrap_err();
    assert!(
        matches!(&error, Error::Damaged { cause, .. } if cause.contains("\"broken\"")),
        "{error}"
    );

    assert_eq!(shop.segment.remove(&Selection::kind("broken")).unwrap(), 1);
    let space = shop.segment.reader().check().unwrap();
    assert_eq!(
        (space.dead, space.garbage, space.unknown, shop.snapshot().skipped),
        (0, 0, 0, vec![])
    );
}

#[test]
fn blocks_of_an_unknown_use_are_never_freed_and_their_owner_is_not_folded() {
    let shop = Shop::new();
    in_child(|| shop.hit());
    let dead = shop.snapshot().departures[0].slot.process.attach_id;
    let mut free = shop.blocks(0, 16).into_iter().filter(|&(owner, _)| shop.word(owner) == 0);
    let planted = [NEW_USE << 56, NEW_USE << 56 | dead].map(|state| {
        let (owner, address) = free.next().unwrap();
        shop.set(owner, state);
        shop.set(address, 0xfeed);
        (owner, address, state)
    });
    (0..20).for_each(|_| in_child(|| shop.hit()));
    shop.segment.fold().unwrap();
    for (owner, address, state) in planted {
        assert_eq!((shop.word(owner), shop.word(address)), (state, 0xfeed));
    }
    assert_eq!((shop.total("hits"), shop.snapshot().segment.slots_used), (21, 2));
    assert_eq!(shop.segment.reader().check().unwrap().unknown, 16 * 8);
}

#[test]
fn a_process_with_an_unknown_sort_of_lock_is_never_folded() {
    let shop = Shop::new();
    linger(|| shop.hit()).kill();
    let second_body =
        shop.word(shop.word(SLOT_TABLE) as usize + shop.word(SLOTS) as usize + 1) as usize;
    shop.set(second_body + 2, shop.word(second_body + 2) | 0x40 << 40);
    shop.set(SIGNS, 0x40);
    assert_eq!((shop.segment.fold().unwrap(), shop.total("hits")), (Some(0), 1));
}

#[test]
fn a_newer_format_refuses_new_writers_but_not_readers() {
    let shop = Shop::new();
    shop.hit();
    shop.set(ADMISSIONS, NEW_FORMAT << 56);
    in_child(|| {
        // Through handles from before the upgrade, and afresh.
        shop.hit();
        let refusals = [shop.segment.fold().map(drop), Segment::open(&shop.path).map(drop)];
        assert!(refusals.iter().all(|result| matches!(result, Err(shmstat::Error::TooNew { .. }))));
    });
    let snapshot = Reader::open(&shop.path).unwrap().snapshot().unwrap();
    assert_eq!((shop.total("hits"), snapshot.shortages.dropped_updates), (1, 1));
    assert_eq!(
        (snapshot.segment.format_version, snapshot.segment.outdated_processes),
        (NEW_FORMAT, 1)
    );

    // A reader that has it open already is told too, once it is too old.
    shop.set(LOWEST_READER, NEW_FORMAT);
    let error = shop.segment.reader().snapshot().unwrap_err().to_string();
    assert!(error.contains("it has format version 77"), "{error}");
}

#[test]
fn an_upgrade_that_was_killed_before_it_had_mended_the_checksum_leaves_the_segment_readable() {
    let shop = Shop::new();
    shop.hit();
    shop.set(LOWEST_READER + 1, NEW_FORMAT);
    assert_eq!(Reader::open(&shop.path).unwrap().snapshot().unwrap().kinds.len(), 1);
    assert!(Segment::open(&shop.path).unwrap_err().to_string().contains("upgrade shmstat"));
}
