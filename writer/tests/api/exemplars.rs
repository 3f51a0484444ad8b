//! Exemplars.

use shmstat::{ExponentialHistogram, Gauge, Selection};
use shmstat_test_support::{fork, linger};

use crate::*;

#[derive(Kind)]
#[kind(labels = Id)]
struct Calls {
    count: Counter,
    #[field(buckets = [1.0])]
    fixed: Histogram,
    time: ExponentialHistogram,
    open: Gauge,
}

const ONE: Id = Id { id: 1 };

/// Each as its field, its value and its labels.
fn exemplars(segment: &Segment, id: &str) -> Vec<String> {
    let show = |exemplar: &shmstat::reader::Exemplar| {
        let labels = exemplar.labels.iter().map(|(name, value)| format!(" {name}={value}"));
        format!("{} {}{}", exemplar.field, exemplar.value, String::from_iter(labels))
    };
    series(segment, "calls", &[id]).exemplars.iter().map(show).collect()
}

fn call(segment: &Segment, trace: &str, seconds: f64) {
    segment.register::<Calls>().unwrap().update_with_exemplar(ONE, &[("trace", trace)], |m| {
        m.count.add(2);
        m.fixed.observe(seconds);
        m.time.observe(seconds);
        m.open.inc();
    });
}

#[test]
fn each_counter_and_bucket_keeps_its_last_which_outlives_its_worker() {
    let segment = segment();
    let started = std::time::SystemTime::now();
    linger(|| {
        [("a", 0.3), ("b", 0.7), ("c", 5.0), ("d", 0.6)]
            .into_iter()
            .for_each(|(trace, seconds)| call(&segment, trace, seconds))
    })
    .kill();
    segment.register::<Calls>().unwrap().update(ONE, |m| m.count.inc());
    assert_tidy(&segment);
    let expected = [
        "0 2 trace=d",
        "1 0.6 trace=d",
        "1 5 trace=c",
        "2 0.3 trace=a",
        "2 0.6 trace=d",
        "2 5 trace=c",
    ];
    assert_eq!(exemplars(&segment, "1"), expected);
    let found = series(&segment, "calls", &["1"]);
    assert_eq!(found.total[0], Value::Unsigned(9));
    assert!(found.exemplars.iter().all(|exemplar| exemplar.at >= started));
}

#[test]
fn every_sort_of_handle_gives_them() {
    let segment = segment();
    let typed = segment.register::<Calls>().unwrap();
    let dynamic = segment.register_definition(Calls::definition()).unwrap();
    let labels = [("a", "1:2"), ("é", "")];
    for _ in 0..2 {
        typed.series(ONE).update_with_exemplar(&labels, |m| m.count.inc());
        dynamic.update_with_exemplar(&["1"], &labels, |m| m.observe(1, 3));
        dynamic.series(&["1"]).update_with_exemplar(&labels, |m| {
            m.observe(2, -4);
            m.add(3, 1);
        });
        typed.update_with_exemplar(ONE, &[], |m| m.count.add(5));
    }
    assert_eq!(exemplars(&segment, "1"), ["0 1 a=1:2 é=", "1 3 a=1:2 é=", "2 -4 a=1:2 é="]);
    assert_eq!(parts(&segment, "calls", &["1"])[0], 12);
    assert_eq!(snapshot(&segment).shortages, Default::default());
}

#[test]
fn the_limit_is_128_characters_and_a_refusal_loses_no_count() {
    for segment in [segment(), Segment::options().private_texts().unnamed().unwrap()] {
        let calls = segment.register::<Calls>().unwrap().series(ONE);
        let (longest, longer) = ("🦀".repeat(127), "a".repeat(128));
        let given: [&[_]; 4] =
            [&[("a", &*longest)], &[("a", &longer)], &[("", "1")], &[("a", "1"), ("a", "2")]];
        given.iter().for_each(|labels| calls.update_with_exemplar(labels, |m| m.count.inc()));
        assert_eq!(exemplars(&segment, "1"), [format!("0 1 a={longest}")]);
        assert_eq!(
            (parts(&segment, "calls", &["1"])[0], snapshot(&segment).shortages.values),
            (4, 3)
        );
    }
}

#[test]
fn a_reset_or_a_removal_takes_them_and_a_kind_that_is_off_gets_none() {
    let segment = segment();
    call(&segment, "a", 0.5);
    segment.reset(&Selection::kind("calls")).unwrap();
    assert_eq!(exemplars(&segment, "1"), [""; 0]);
    call(&segment, "b", 0.5);
    segment.switch_kind("calls", false).unwrap();
    call(&segment, "c", 0.5);
    segment.switch_kind("calls", true).unwrap();
    assert_eq!(exemplars(&segment, "1")[0], "0 2 trace=b");
    segment.remove(&Selection::series("calls", &["1"])).unwrap();
    segment.register::<Calls>().unwrap().update(Id { id: 2 }, |m| m.count.inc());
    assert_eq!(exemplars(&segment, "2"), [""; 0]);
}

#[test]
fn none_is_torn_by_workers_that_write_at_once_and_are_killed() {
    let segment = segment();
    let calls = segment.register::<Calls>().unwrap().series(ONE);
    let text = |amount: u64| amount.to_string().repeat(amount as usize * 10);
    let mut seen = 0;
    for _ in 0..10 {
        let mut workers = [1, 5, 9].map(|amount| {
            fork(|parent| {
                let text = text(amount);
                parent.report();
                loop {
                    calls.update_with_exemplar(&[("id", &text)], |m| m.count.add(amount));
                }
            })
        });
        workers.iter_mut().for_each(|worker| worker.await_pause());
        for exemplar in (0..200).flat_map(|_| series(&segment, "calls", &["1"]).exemplars) {
            assert_eq!(exemplar.labels, [("id".into(), text(exemplar.value as u64))]);
            seen += 1;
        }
        workers.into_iter().for_each(|worker| worker.kill());
    }
    assert!(seen > 0);
    call(&segment, "last", 1.0);
    assert_eq!(exemplars(&segment, "1")[0], "0 2 trace=last");
    assert_tidy(&segment);
}

#[cfg(feature = "files")]
#[test]
fn a_file_keeps_them_unless_it_is_without_secrets() {
    let (segment, directory) = (segment(), tempfile::tempdir().unwrap());
    let file = directory.path().join("saved.json");
    call(&segment, "hunter2", 0.5);
    snapshot(&segment).save(&file).unwrap();
    assert_eq!(Snapshot::load(&file).unwrap().kinds, snapshot(&segment).kinds);
    snapshot(&segment).without_secrets().save(&file).unwrap();
    assert!(!std::fs::read_to_string(&file).unwrap().contains("hunter2"));
}
