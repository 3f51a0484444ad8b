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

/// How many updates went to the overflow series.
fn overflowed(shop: &Shop) -> u64 {
    let hits = shop.reader.kind("hits").unwrap().unwrap();
    hits.overflow().map_or(0, |series| series.total[0].as_u64().unwrap())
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
fn a_runaway_label_leaves_a_quarter_of_a_4_mib_tmpfs_and_loses_nothing() {
    with_namespaces(|| {
        mount_tmpfs("/dev/shm", "4m").unwrap();
        let shop = Shop::at("shop");
        shop.count(1);
        let fill =
            |worker| fork(|_| shop.spread(worker * TOO_MANY / 4..(worker + 1) * TOO_MANY / 4));
        [0, 1, 2, 3].map(fill).into_iter().for_each(|worker| worker.join());
        let snapshot = shop.snapshot();
        assert_eq!(dropped_of(&shop, 1 + TOO_MANY), 0);
        assert!(overflowed(&shop) > 0 && snapshot.shortages.memory > 0);
        let size = snapshot.segment.size;
        assert!((3 * MIB..4 * MIB - MIB / 4).contains(&size), "{size} bytes");

        // With not a page left, known series count, and readers and folds need nothing.
        hog();
        shop.count(1);
        shop.fold();
        in_child(|| _ = Reader::open("shop").unwrap().check().unwrap());
        assert_eq!(dropped_of(&shop, 2 + TOO_MANY), 0);

        assert_eq!(shop.segment.remove(&Selection::kind("hits")).unwrap(), 1);
        resumes(&shop, TOO_MANY);
    });
}

#[test]
fn a_worker_with_no_room_for_an_entry_lets_go_of_a_kind_that_is_removed_to_make_room() {
    with_namespaces(lets_go_of_a_removed_kind);
}

fn lets_go_of_a_removed_kind() {
    mount_tmpfs("/dev/shm", "4m").unwrap();
    let segment = Segment::create("shop").unwrap();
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
    hog();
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
        assert!(dropped_of(&shop, 4000) + overflowed(&shop) > 0);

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
        assert!(dropped_of(&shop, 5000) + overflowed(&shop) > 0 && size <= MIB);
        resumes(&shop, 5000);
    });
}

/// Lets this process map `bytes` more than it has now.
fn limit_address_space(bytes: u64) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kibibytes: u64 = size.trim_end_matches("kB").trim().parse().unwrap();
    set_limit(Resource::RLIMIT_AS, (kibibytes << 10) + bytes);
}

#[test]
fn a_segment_takes_address_space_by_its_size_and_not_by_its_limit() {
    isolated(|| {
        limit_address_space(40 * MIB);
        let shop = Shop::of(Segment::options().max_size(16 << 30).create("./shop").unwrap());
        let (unnamed, reader) = (Shop::unnamed(), Reader::open("./shop").unwrap());
        shop.spread(0..1000);
        unnamed.spread(0..1000);
        assert_eq!(live_and_exited(&reader.snapshot().unwrap()), (1000, 0));
        assert_eq!(unnamed.live_and_exited(), (1000, 0));
    });
}

#[test]
fn a_process_that_is_out_of_address_space_says_so_and_recovers() {
    isolated(|| {
        let shop = Shop::at("./shop");
        shop.count(1);
        // Long texts fill two more windows with few series.
        let text = "x".repeat(16_000);
        in_child(|| {
            (1..800).for_each(|id| shop.hits.update_with_text(Id { id }, &text, |m| m.count.inc()))
        });
        // Enough for the heap, and not for a window.
        limit_address_space(MIB);
        assert_refused(Segment::open("./shop"), "out of address space");
        assert_refused(shop.reader.series("hits", &["799"]), "out of address space");
        shop.spread(799..800);
        shop.count(1);
        lift_limit(Resource::RLIMIT_AS);
        dropped_of(&shop, 802);
        resumes(&shop, 800);
    });
}

#[test]
fn a_worker_that_is_out_of_descriptors_counts_through_the_one_that_it_inherited() {
    isolated(|| {
        let shop = Shop::at("./shop");
        let worker = linger(|| {
            set_limit(Resource::RLIMIT_NOFILE, 0);
            shop.spread(0..3000);
        });
        assert_eq!((shop.fold(), shop.live_and_exited()), (0, (3000, 0)));
        worker.kill();
        assert_eq!((shop.fold(), shop.live_and_exited()), (1, (0, 3000)));
    });
}

#[test]
fn with_all_slots_taken_a_worker_counts_and_shows_its_state_once_one_is_freed() {
    isolated(|| {
        let shop = Shop::of(Segment::options().slots(4).unnamed().unwrap());
        let mut holders: Vec<_> = (0..3).map(|_| linger(|| shop.count(1))).collect();
        let mut late = fork(|parent| {
            drop(shop.segment.activity("nowhere to show"));
            // The lack of a slot must not keep it from growing the file.
            shop.spread(0..3000);
            parent.pause();
            let _request = eventually("it has a slot", || {
                let request = shop.segment.activity("GET /cart");
                let is_shown =
                    shop.snapshot().slots.iter().any(|slot| slot.current_activity().is_some());
                is_shown.then_some(request)
            });
            parent.pause();
        });
        late.await_pause();
        assert_eq!(dropped_of(&shop, 3003), 0);
        assert!(shop.snapshot().shortages.slots > 0);

        holders.pop();
        late.step();
        let snapshot = shop.snapshot();
        let mut rows = snapshot.slots.iter().filter(|slot| slot.process.pid == late.pid());
        assert_eq!(rows.next().unwrap().current_activity().unwrap().text, "GET /cart");
        assert_eq!((rows.next(), live_and_exited(&snapshot)), (None, (3002, 1)));
        late.kill();
        assert_eq!((shop.fold(), shop.snapshot().exits.unexplained), (1, 2));
    });
}
