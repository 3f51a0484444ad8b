//! Seeded damage to a valid segment. A failure names its seed.

use std::collections::BTreeSet;
use std::ops::Range;

use shmstat::reader::Error;
use shmstat::{Definition, Field, Segment, Selection};
use shmstat_test_support::{alone, heap, in_child};

use crate::harm::{self, HARM_BYTES, SPECIMEN, Victim};
use crate::specimen::{self, Revived};

/// A case takes a few milliseconds. This only turns a hang into a failure.
const PATIENCE_SECONDS: u32 = 60;
/// The most that reading may allocate, as a multiple of the file's size. It copies twice that at
/// most, into a vector that doubles.
const MOST_MEMORY: usize = 8;

fn for_each_case(victim: &Victim, seeds: Range<u64>, mut test: impl FnMut(&Revived)) {
    for seed in seeds {
        println!("seed {seed}");
        nix::unistd::alarm::set(PATIENCE_SECONDS);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut plan = vec![0; HARM_BYTES << random.u8(..7)];
        random.fill(&mut plan);
        test(&specimen::revive(&harm::damaged(victim, &plan)));
    }
}

#[test]
fn a_reader_gives_a_snapshot_or_names_the_damage_in_bounded_time_and_memory() {
    alone(|| {
        let (mut causes, mut survivals) = (BTreeSet::new(), 0);
        for_each_case(&SPECIMEN, 0..1500, |segment| {
            let (errors, usage) = heap::measure(|| harm::read_in_every_way(segment.file.path()));
            assert!(usage.peak <= MOST_MEMORY * specimen::BYTES.len(), "{usage:?}");
            survivals += usize::from(errors.is_empty());
            for error in errors {
                match error {
                    Error::Damaged { cause, .. } => causes.insert(cause),
                    Error::Kind { kind, .. } if !kind.too_new => causes.insert(kind.to_string()),
                    Error::Open { cause, .. } => {
                        causes.insert(format!("{:?}", std::mem::discriminant(&cause)))
                    }
                    error => panic!("nobody is writing, and yet: {error}"),
                };
            }
        });
        assert!(survivals > 100 && causes.len() >= 12, "{survivals} survived, and {causes:#?}");
    });
}

#[test]
fn a_writer_neither_panics_nor_hangs() {
    alone(|| {
        for_each_case(&SPECIMEN, 2000..3000, |revived| {
            let Ok(segment) = Segment::open(revived.file.path()) else { return };
            let many = Definition::new("many").label("id").field(Field::counter("count"));
            let redeployed =
                Definition::new("http").label("route").field(Field::counter("requests"));
            for kind in
                [many, redeployed].into_iter().flat_map(|kind| segment.register_definition(kind))
            {
                for label in ["1", "/", "new"] {
                    kind.update(&[label], |update| update.add(0, 1));
                }
            }
            let _waiting = segment.wait_event("new:wait").map(|wait| wait.enter());
            let _ = segment.reset(&Selection::everything());
            let _ = segment.remove(&Selection::kind("statements"));
            let _ = segment.fold();
        });
    });
}

/// The stored specimen is older than pages and exemplars.
#[test]
fn lists_that_are_damaged_hang_neither_a_reader_nor_a_writer() {
    alone(|| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("whole");
        let record = |segment: &Segment| {
            let http = Definition::new("http").label("route").field(Field::exponential("time"));
            for (http, step) in segment
                .register_definition(http)
                .iter()
                .flat_map(|http| (-4..4).map(move |step| (http, step)))
            {
                http.update_with_exemplar(&["/"], &[("trace", "1")], |m| m.observe(0, step));
            }
        };
        let segment = Segment::options().max_size(2 << 20).create(&path).unwrap();
        in_child(|| record(&segment));
        segment.fold().unwrap();
        record(&segment);
        segment.restart_view(segment.attach_id().unwrap()).unwrap();
        let bytes = std::fs::read(&path).unwrap();
        let mut causes = BTreeSet::new();
        for_each_case(&Victim::new(&bytes), 0..600, |revived| {
            let (errors, usage) = heap::measure(|| harm::read_in_every_way(revived.file.path()));
            assert!(usage.peak <= MOST_MEMORY * bytes.len(), "{usage:?}");
            causes.extend(errors.into_iter().filter_map(|error| match error {
                Error::Damaged { cause, .. } => Some(cause),
                _ => None,
            }));
            if let Ok(segment) = Segment::open(revived.file.path()) {
                record(&segment);
                let _ = (segment.reset(&Selection::everything()), record(&segment), segment.fold());
            }
        });
        assert!(causes.len() >= 6, "{causes:#?}");
    });
}

#[test]
fn kinds_that_all_lead_to_one_region_are_damage_even_when_read_in_pieces() {
    struct KeepNothing;

    impl shmstat::reader::Sieve for KeepNothing {
        fn sift(&self, kind: &mut shmstat::reader::KindSnapshot, _: bool) {
            kind.series.clear();
        }
    }

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("segment");
    in_child(|| {
        let segment = Segment::create(&path).unwrap();
        let register = |number| {
            let kind = Definition::new(format!("kind{number:04}")).label("id");
            segment.register_definition(kind.field(Field::counter("count"))).unwrap()
        };
        let large = register(0);
        (0..10_000).for_each(|id| large.update(&[&id.to_string()], |update| update.add(0, 1)));
        (1..400).for_each(|number| drop(register(number)));
    });
    let options = shmstat::reader::SnapshotOptions::new().sieve(&KeepNothing);
    let read = || shmstat::Reader::open(&path).unwrap().snapshot_with(&options);
    assert_eq!(read().unwrap().kinds.len(), 400);

    // In the catalog, a kind's name comes after its region and the name's length.
    let mut bytes = std::fs::read(&path).unwrap();
    let words = bytes.as_chunks_mut::<8>().0;
    let is_name =
        |&at: &usize| words[at].starts_with(b"kind") && words[at - 1] == 8u64.to_le_bytes();
    let names = Vec::from_iter((2..words.len()).filter(is_name));
    let region = words[names.iter().find(|&&at| &words[at] == b"kind0000").unwrap() - 2];
    names.iter().for_each(|at| words[at - 2] = region);
    std::fs::write(&path, bytes).unwrap();
    let error = read().unwrap_err().to_string();
    assert!(error.contains("add up to more than its size"), "{error}");
}
