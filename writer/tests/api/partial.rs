//! Reading some series, or one process. Each must agree with the whole snapshot.

use shmstat::reader::{ProcessSnapshot, SnapshotOptions};
use shmstat::{Combine, Definition, DynamicHandle, Field, Selection};
use shmstat_test_support::{fork, in_child, linger};

use crate::*;

const DATABASES: [&str; 5] = ["", "a", "shop", "shop2", "a name of several words: 注文"];

fn tables(segment: &Segment) -> [DynamicHandle; 3] {
    let named = |name| Definition::new(name).label("table").label("db").label("side");
    let definitions = [
        named("lone").field(Field::counter("rows")),
        named("wide").field(Field::counter("rows")).field(Field::gauge("open", Combine::Each)),
        Definition::new("free").free_labels().field(Field::counter("rows")),
    ];
    definitions.map(|definition| segment.register_definition(definition).unwrap())
}

/// Counts in every `step`th series, from the last to the first.
fn count(kinds: &[DynamicHandle; 3], step: usize) {
    for id in (0..120).rev().step_by(step) {
        let (table, db) = ("t".repeat(id / 5), DATABASES[id % 5]);
        kinds[0].update(&[&table, db, "a"], |m| m.add(0, id as u64 + 1));
        kinds[1].update(&[&table, db, "a"], |m| {
            m.add(0, id as u64 + 1);
            m.set(1, step as u64);
        });
        kinds[2].update(&["table", &table, "db", db], |m| m.add(0, id as u64 + 1));
    }
}

fn own_entry(segment: &Segment, options: &SnapshotOptions) -> ProcessSnapshot {
    segment.reader().process(segment.attach_id().unwrap(), options).unwrap().unwrap()
}

#[test]
fn a_filtered_snapshot_has_exactly_the_matching_series_of_a_whole_one() {
    let segment = segment();
    let kinds = tables(&segment);
    in_child(|| count(&kinds, 2));
    segment.fold().unwrap();
    let _worker = linger(|| count(&kinds, 1));
    count(&kinds, 3);
    segment.restart_view(segment.attach_id().unwrap()).unwrap();
    count(&kinds, 2);
    kinds[0].update(&["too few"], |m| m.add(0, 1));
    segment.remove(&Selection::matching("lone", &[("table", "tt")])).unwrap();
    in_child(|| count(&kinds, 7));

    let long = "x".repeat(65_536 + 4);
    let filters: [(&[(&str, &str)], usize); 12] = [
        (&[("db", "shop")], 24),
        (&[("db", "")], 24),
        (&[("db", DATABASES[4])], 24),
        (&[("db", "a"), ("db", "a")], 24),
        (&[("table", "ttttttt")], 5),
        (&[("db", "shop"), ("table", "t")], 1),
        (&[("side", "a"), ("db", "shop"), ("table", "t")], 1),
        (&[("side", "a")], 120),
        (&[("db", "sho")], 0),
        (&[("db", "a"), ("db", "shop")], 0),
        (&[("t", "db")], 0),
        (&[("db", &long)], 0),
    ];
    for (labels, matches) in filters {
        for shares in [false, true] {
            let options = SnapshotOptions::new().shares(shares);
            let narrow = |mut kinds: Vec<KindSnapshot>| {
                for kind in &mut kinds {
                    let mut series = std::mem::take(&mut kind.series);
                    series.retain(|series| {
                        labels.iter().all(|&label| kind.labels_of(series).any(|has| has == label))
                    });
                    kind.series = series;
                }
                kinds
            };
            let read = |options| segment.reader().snapshot_with(&options).unwrap().kinds;
            let filtered = read(options.labels(labels));
            assert_eq!(filtered, narrow(read(options)), "{labels:?}");
            assert_eq!(filtered[2].series.len(), matches, "{labels:?}");

            let mut own = narrow(own_entry(&segment, &options).kinds);
            own.retain(|kind| !kind.series.is_empty());
            assert_eq!(own_entry(&segment, &options.labels(labels)).kinds, own, "{labels:?}");
        }
    }
}

#[test]
fn one_process_has_its_slots_and_the_shares_that_a_whole_snapshot_gives_it() {
    let segment = segment();
    let (kinds, _unused) = (tables(&segment), segment.register::<Http>().unwrap());
    in_child(|| count(&kinds, 1));
    segment.fold().unwrap();
    let _workers = [2, 50].map(|step| linger(|| count(&kinds, step)));
    segment.set_role("master").unwrap();
    let task = segment.task_slot();
    let _request = task.activity("GET /cart");
    std::thread::scope(|scope| scope.spawn(|| count(&kinds, 3)).join().unwrap());
    segment.restart_view(segment.attach_id().unwrap()).unwrap();
    count(&kinds, 7);

    let (whole, reader) = (snapshot(&segment), segment.reader());
    for process in whole.slots.iter().map(|slot| slot.process) {
        assert_eq!(reader.attach_ids(process.pid).unwrap(), [process.attach_id]);
        let one = reader.process(process.attach_id, &SnapshotOptions::new()).unwrap().unwrap();
        assert_eq!(one.process, process);
        assert!(one.slots.iter().eq(whole.slots.iter().filter(|slot| slot.process == process)));
        let shares = |kinds: &[KindSnapshot], all: bool| {
            let series = kinds.iter().flat_map(|kind| &kind.series);
            let shares = series.flat_map(|series| {
                series.shares.iter().map(|share| (series.labels.clone(), share.clone()))
            });
            Vec::from_iter(shares.filter(|(_, share)| all || share.process == process))
        };
        let own = shares(&one.kinds, true);
        assert_eq!(own, shares(&whole.kinds, false));
        assert_eq!(own.len(), one.kinds.iter().map(|kind| kind.series.len()).sum::<usize>());
        assert_eq!(one.kinds.len(), 3);
    }
    let own = own_entry(&segment, &SnapshotOptions::new().kinds(&|name| name == "lone"));
    let last = own.kind("lone").unwrap().get(&[&"t".repeat(23), DATABASES[4], "a"]).unwrap();
    let counts =
        [&last.total, &last.exited, &last.shares[0].values].map(|values| values[0].as_u64());
    assert_eq!((own.kinds.len(), counts), (1, [Some(240), Some(0), Some(120)]));
}

#[test]
fn a_process_is_found_without_a_slot_and_not_once_it_is_dead() {
    let segment = Segment::options().slots(1).unnamed().unwrap();
    segment.set_role("master").unwrap();
    let (hits, reader) = (segment.register::<Hits>().unwrap(), segment.reader());
    let worker = linger(|| hits.update(Id { id: 1 }, |m| m.count.add(5)));
    let process = snapshot(&segment).slots[1].process;
    let read = |id| reader.process(id, &SnapshotOptions::new()).unwrap();
    assert_eq!(reader.attach_ids(process.pid).unwrap(), [process.attach_id]);
    assert_eq!(grand_total(&read(process.attach_id).unwrap().kinds[0]), 5);
    assert!([0, 999, process.attach_id | 1 << 60].into_iter().all(|id| read(id).is_none()));
    worker.kill();
    for _ in ["dead", "folded"] {
        assert_eq!(
            (read(process.attach_id), reader.attach_ids(process.pid).unwrap()),
            (None, vec![])
        );
        segment.fold().unwrap();
    }
}

#[test]
fn partial_readings_are_whole_and_never_fall_while_workers_die_and_are_folded() {
    let segment = segment();
    let (http, reader) = (segment.register::<Http>().unwrap(), segment.reader());
    let serve = |status| {
        http.update(Request { route: "/cart", status }, |m| {
            m.requests.inc();
            m.latency.observe(0.5);
        });
    };
    let requests = |kinds: &[KindSnapshot]| {
        let [series] = &kinds[0].series[..] else { panic!("{kinds:?}") };
        let requests = series.total[0].as_u64().unwrap();
        assert!(series.unsettled || series.total[1].as_buckets().unwrap().count() == requests);
        requests
    };
    let options = SnapshotOptions::new().labels(&[("status", "200")]);
    serve(200);
    let mut master = fork(|parent| {
        for _ in 0..60 {
            in_child(|| (0..200).for_each(|round| serve(200 + round % 2)));
            segment.fold().unwrap();
        }
        parent.pause();
    });
    let (mut last, start) = (0, std::time::Instant::now());
    while last < 6001 {
        let snapshot = reader.snapshot_with(&options).unwrap();
        let now = requests(&snapshot.kinds);
        assert!((last..=6001).contains(&now) && start.elapsed().as_secs() < 300, "{last}, {now}");
        last = now;
        let newest = snapshot.slots.last().unwrap().process.attach_id;
        let one = reader.process(newest, &options).unwrap();
        assert!(one.is_none_or(|one| one.kinds.is_empty() || requests(&one.kinds) <= 100));
    }
    master.await_pause();
    assert_eq!(requests(&reader.snapshot_with(&options).unwrap().kinds), 6001);
}
