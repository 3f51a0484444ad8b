//! Running out of memory, file size, descriptors and slots. The server goes on, and so does counting.

use std::fs::File;
use std::io::Write;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use shmstat::{Definition, Field, Selection};

use crate::sandbox::mount_tmpfs;
use crate::*;

const MIB: u64 = 1 << 20;
/// More series than 4 MiB hold.
const TOO_MANY: u64 = 20_000;

fn set_limit(resource: Resource, limit: u64) {
    setrlimit(resource, limit, getrlimit(resource).unwrap().1).unwrap();
}

fn lift_limit(resource: Resource) {
    set_limit(resource, getrlimit(resource).unwrap().1);
}

/// Takes all that is left of `/dev/shm`, as another program might.
fn hog() {
    let mut file = File::create("/dev/shm/hog").unwrap();
    while file.write_all(&[1; 4096]).is_ok() {}
}

/// Requires that each of `updates` was either recorded or counted as dropped, and says how many were dropped.
#[track_caller]
fn dropped_of(shop: &Shop, updates: u64) -> u64 {
    let snapshot = shop.snapshot();
    let (live, exited) = live_and_exited(&snapshot);
    assert_eq!(live + exited + snapshot.shortages.dropped_updates, updates);
    shop.reader.check().unwrap();
    snapshot.shortages.dropped_updates
}

/// Counts in a new series until that works, which takes a second at most.
fn resumes(shop: &Shop, id: u64) {
    eventually("recording resumes", || {
        shop.spread(id..id + 1);
        shop.reader
            .series("hits", &[&id.to_string()])
            .unwrap()?
            .total("count")?
            .as_u64()
            .filter(|&n| n > 0)
    });
}

#[test]
fn a_4_mib_tmpfs_that_fills_up_loses_only_what_it_counts_as_dropped() {
    with_namespaces(|| {
        mount_tmpfs("/dev/shm", "4m").unwrap();
        let shop = Shop::at("shop");
        shop.count(1);
        let fill =
            |worker| fork(|_| shop.spread(worker * TOO_MANY / 4..(worker + 1) * TOO_MANY / 4));
        [0, 1, 2, 3].map(fill).into_iter().for_each(|worker| worker.join());
        let dropped = dropped_of(&shop, 1 + TOO_MANY);
        let snapshot = shop.snapshot();
        assert!(dropped > 0 && snapshot.shortages.memory > 0);
        assert!(snapshot.segment.size > 4 * MIB - MIB / 8, "{} bytes", snapshot.segment.size);

        // With not a page left, known series count, and readers and folds need nothing.
        hog();
        shop.count(1);
        shop.fold();
        in_child(|| _ = Reader::open("shop").unwrap().check().unwrap());
        assert_eq!(dropped_of(&shop, 2 + TOO_MANY), dropped);

        assert_eq!(shop.segment.remove(&Selection::kind("hits")).unwrap(), 1);
        resumes(&shop, TOO_MANY);
    });
}

#[test]
fn a_worker_with_no_room_for_an_entry_lets_go_of_a_kind_that_is_removed_to_make_room() {
    let segment = Segment::options().max_size(2 * MIB).unnamed().unwrap();
    // Too wide for the one small block that the removal itself frees.
    let time = Field::histogram("time", Vec::from_iter((0..30).map(f64::from)));
    let jobs =
        segment.register_definition(Definition::new("jobs").label("id").field(time)).unwrap();
    let observe = |id: u64| jobs.update(&[&id.to_string()], |m| m.observe(0, 1.0));
    let reader = segment.reader();
    let count = |id: u64| {
        let found = reader.series("jobs", &[&id.to_string()]).unwrap()?;
        Some(found.total("time")?.as_buckets()?.count())
    };
    // Each gives the space of its entries to the next one's series.
    for worker in 0..40 {
        in_child(|| (worker * 50..(worker + 1) * 50).for_each(observe));
        segment.fold().unwrap();
    }
    (0..=1000).for_each(observe);
    assert_eq!(count(1000), Some(1), "the series is there, and we have no entry for it");

    in_child(|| _ = segment.remove(&Selection::kind("jobs")).unwrap());
    eventually("recording resumes", || {
        observe(1000);
        count(1000).filter(|&count| count > 0)
    });
}

#[test]
fn recording_resumes_when_another_program_frees_the_tmpfs() {
    with_namespaces(|| {
        mount_tmpfs("/dev/shm", "4m").unwrap();
        let shop = Shop::at("shop");
        hog();
        assert_refused(Segment::create("second"), "there is no room for it");
        assert!(!std::fs::exists("/dev/shm/second").unwrap());
        shop.spread(0..2000);
        in_child(|| {
            let restarted = Shop::at("shop");
            let _request = restarted.segment.activity("GET /cart");
            restarted.spread(0..2000);
        });
        assert!(dropped_of(&shop, 4000) > 0);

        std::fs::remove_file("/dev/shm/hog").unwrap();
        resumes(&shop, 2000);
    });
}

#[test]
fn a_file_size_limit_sends_no_signal_and_recording_resumes_when_it_is_raised() {
    isolated(|| {
        set_limit(Resource::RLIMIT_FSIZE, 64 << 10);
        assert_refused(Segment::create("./shop"), "raise the file size limit");
        assert_refused(Segment::unnamed(), "raise the file size limit");

        set_limit(Resource::RLIMIT_FSIZE, MIB);
        let shop = Shop::at("./shop");
        shop.spread(0..5000);
        let size = std::fs::metadata("shop").unwrap().len();
        lift_limit(Resource::RLIMIT_FSIZE);
        assert!(dropped_of(&shop, 5000) > 0 && size <= MIB);
        resumes(&shop, 5000);
    });
}

#[test]
fn an_address_space_limit_below_the_size_limit_is_named_as_the_cause() {
    isolated(|| {
        drop(Segment::options().max_size(16 << 30).create("./shop").unwrap());
        set_limit(Resource::RLIMIT_AS, 12 << 30);
        assert_refused(Segment::open("./shop"), "address space");
        assert_refused(Reader::open("./shop"), "address space");
    });
}

#[test]
fn a_worker_that_is_out_of_descriptors_attaches_once_it_has_one() {
    isolated(|| {
        let shop = Shop::at("./shop");
        in_child(|| {
            set_limit(Resource::RLIMIT_NOFILE, 0);
            shop.count(1);
            assert_eq!((shop.snapshot().shortages.attach, dropped_of(&shop, 1)), (1, 1));
            lift_limit(Resource::RLIMIT_NOFILE);
            resumes(&shop, 1);

            // Once attached, it needs none.
            set_limit(Resource::RLIMIT_NOFILE, 0);
            shop.spread(2..3002);
        });
        assert_eq!(shop.live_and_exited(), (0, 3001));
    });
}

#[test]
fn with_all_slots_taken_a_worker_drops_and_counts_until_one_is_freed() {
    isolated(|| {
        let shop = Shop::of(Segment::options().slots(4).unnamed().unwrap());
        let mut holders: Vec<_> = (0..3).map(|_| linger(|| shop.count(1))).collect();
        let mut late = fork(|parent| {
            drop(shop.segment.activity("nowhere to show"));
            shop.count(1);
            parent.pause();
            resumes(&shop, 1);
            let _request = shop.segment.activity("GET /cart");
            parent.pause();
        });
        late.await_pause();
        assert_eq!(dropped_of(&shop, 4), 1);
        assert!(shop.snapshot().shortages.slots > 0);

        // Another thread of a process that has a slot needs none to count.
        std::thread::scope(|scope| scope.spawn(|| shop.count(1)).join().unwrap());
        assert_eq!(dropped_of(&shop, 5), 1);

        holders.pop();
        late.step();
        let snapshot = shop.snapshot();
        let slot = snapshot.slots.iter().find(|slot| slot.process.pid == late.pid()).unwrap();
        assert_eq!(slot.current_activity().unwrap().text, "GET /cart");
        assert_eq!(live_and_exited(&snapshot), (4, 1));
    });
}
