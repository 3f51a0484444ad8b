//! Folds against readers, against each other, and cut short.

use shmstat_layout::counts::totals::Query;
use shmstat_layout::memory::access::Effort;
use shmstat_layout::model::definition::{Definition, Field};
use shmstat_layout::model::field_type::Combine;
use shmstat_layout::sets::names;

use crate::race::{expect_of_all, race};
use crate::server::{KIND, Process, Segment, lone, pair, values};

fn fold(folder: Process) -> impl Fn() {
    move || _ = folder.fold(Effort::Routine)
}

#[test]
fn a_fold_changes_no_total() {
    let segment = Segment::new();
    let folder = segment.attach();
    segment.dead_worker(&lone(), &["a", "b"], 1);
    race()
        .thread(move || assert_eq!(folder.fold(Effort::Routine).processes, 1))
        .thread(move || segment.read())
        .then(move || segment.audited())
        .expect(&["a=1 b=1 | a=1 b=1"]);
}

#[test]
fn a_fold_changes_no_total_of_a_series_read_alone() {
    let segment = Segment::new();
    let folder = segment.attach();
    segment.dead_worker(&pair(), &["a", "b"], 1);
    let only = Query { labels: Some(&[&["b"]]), ..Query::default() };
    race()
        .thread(fold(folder))
        .thread(move || segment.read_with(only, |series| values(&series.total)))
        .expect(&["b=1,1"]);
}

/// The second fold writes the copy that the reader may still be in.
#[test]
fn two_folds_in_a_row_change_no_total() {
    let segment = Segment::new();
    let folder = segment.attach();
    segment.dead_worker(&pair(), &["a"], 1);
    fold(folder)();
    [2, 4].into_iter().for_each(|amount| segment.dead_worker(&pair(), &["a"], amount));
    race().thread(fold(folder)).thread(move || segment.read()).expect(&["a=7,7"]);
}

#[test]
fn a_total_never_falls_while_its_writer_dies_and_is_folded() {
    let segment = Segment::new();
    let (writer, folder) = (segment.worker(), segment.attach());
    let entry = writer.register(&lone()).entry("a");
    race()
        .thread(move || {
            entry.add(1);
            writer.die();
            fold(folder)();
        })
        .thread(move || format!("{}, then {}", segment.read(), segment.read()))
        .expect(&["a=0, then a=0", "a=0, then a=1", "a=1, then a=1"]);
}

#[test]
fn a_writer_is_folded_only_after_its_last_update() {
    let segment = Segment::new();
    let (writer, folder) = (segment.worker(), segment.attach());
    let entry = writer.register(&pair()).entry("a");
    race()
        .thread(move || {
            entry.add(1);
            writer.die();
        })
        .thread(move || format!("folded {}", folder.fold(Effort::Routine).processes))
        .then(move || segment.audited())
        .expect(&["folded 0 | a=1,1", "folded 1 | a=1,1"]);
}

/// Added as floats, these give one sum in the order of the entries and another after the fold.
#[test]
fn a_fold_does_not_move_a_float_by_an_ulp() {
    let segment = Segment::new();
    let definition = Definition::new(KIND).label("l").field(Field::counter("x").float());
    let folder = segment.attach();
    let [_, second, third] = [0.1, 0.2, 0.3].map(|amount| {
        let writer = segment.worker();
        writer.register(&definition).entry("a").update(|values| values.add_float(0, amount));
        writer
    });
    [second, third].into_iter().for_each(Process::die);
    race().thread(fold(folder)).thread(move || segment.read()).depth(1).expect(&["a=0.6"]);
}

#[test]
fn a_gauge_goes_with_its_process_unless_it_outlives_it() {
    let segment = Segment::new();
    let gauge = |name| Field::gauge(name, Combine::Sum);
    let definition =
        Definition::new(KIND).label("l").field(gauge("g")).field(gauge("h").outlives());
    let (writer, folder) = (segment.worker(), segment.attach());
    let entry = writer.register(&definition).entry("a");
    entry.update(|values| [0, 2].into_iter().for_each(|at| values.set_gauge(at, 2, 5)));
    race()
        .thread(move || {
            writer.die();
            fold(folder)();
        })
        .thread(move || segment.read())
        .expect(&["a=5,5", "a=-,5"]);
}

#[test]
fn a_folded_block_is_reused_under_a_reader() {
    let segment = Segment::new();
    let (folder, next) = (segment.attach(), segment.worker());
    segment.dead_worker(&lone(), &["a"], 1);
    race()
        .thread(move || {
            fold(folder)();
            next.record(&lone(), "a", 2);
        })
        .thread(move || segment.read())
        .then(move || assert_eq!(segment.audited(), "a=3"))
        .expect(&["a=1", "a=3"]);
}

/// The same, where the next owner has heard of the fold only through the block's owner word.
#[test]
fn a_folded_block_is_reused_by_a_third_process() {
    let segment = Segment::new();
    let (folder, next) = (segment.attach(), segment.attach());
    names::intern(next.writer, "first", names::Sort::Wait).unwrap();
    segment.dead_worker(&lone(), &["a"], 1);
    race()
        .thread(fold(folder))
        .thread(move || _ = names::intern(next.frugal(), "second", names::Sort::Wait).unwrap())
        .thread(move || segment.read())
        .expect(&["a=1"]);
}

#[test]
fn two_folders_fold_each_process_once() {
    let segment = Segment::new();
    let folder_of = |amount| {
        let (writer, folder) = (segment.worker(), segment.attach());
        writer.record(&lone(), "a", amount);
        move || {
            writer.die();
            format!("{}", folder.fold(Effort::Routine).processes)
        }
    };
    race()
        .thread(folder_of(1))
        .thread(folder_of(2))
        .then(move || assert_eq!((segment.audited(), segment.exits()), ("a=3".into(), 2)))
        .expect(&["1 | 1", "2 | 0", "0 | 2", "1 | 0", "0 | 1"]);
}

/// A segment with exited values and a dead worker, and two processes that could fold it.
fn before_a_takeover() -> (Segment, Process, Process) {
    let segment = Segment::new();
    let (first, second) = (segment.attach(), segment.attach());
    segment.dead_worker(&lone(), &["a"], 1);
    fold(first)();
    segment.dead_worker(&lone(), &["a", "b"], 2);
    (segment, first, second)
}

/// Each number of stores after which that fold is unfinished.
fn kill_points() -> impl Iterator<Item = usize> {
    (0..).take_while(|&stores| {
        let (_, first, _) = before_a_takeover();
        !first.die_in(stores, fold(first))
    })
}

#[test]
fn a_fold_killed_at_any_store_is_taken_over_under_a_reader() {
    let killed_at = |stores| {
        let (segment, first, second) = before_a_takeover();
        race()
            .thread(move || {
                first.die_in(stores, fold(first));
                assert!(second.fold(Effort::Routine).ran);
            })
            .thread(move || segment.read())
            .then(move || format!("{}, {} exits", segment.audited(), segment.exits()))
            .depth(1)
    };
    expect_of_all(kill_points().map(killed_at), &["a=3 b=2 | a=3 b=2, 2 exits"]);
}

#[test]
fn one_of_two_takes_over_a_killed_fold() {
    let killed_at = |stores| {
        let (segment, first, second) = before_a_takeover();
        first.die_in(stores, fold(first));
        race()
            .thread(fold(second))
            .thread(fold(segment.attach()))
            .then(move || format!("{}, {} exits", segment.audited(), segment.exits()))
            .depth(1)
    };
    expect_of_all(kill_points().step_by(4).map(killed_at), &["a=3 b=2, 2 exits"]);
}

/// The log holds four folds. These processes die with nothing but an owner word, so that their
/// folds have no fences of their own.
#[test]
fn a_reader_that_the_fold_log_laps_starts_again() {
    let segment = Segment::new();
    let folder = segment.attach();
    segment.dead_worker(&lone(), &["a"], 1);
    for process in [(); 4].map(|()| segment.attach()) {
        assert!(!process.die_in(2, || _ = process.claim_slot()));
    }
    race()
        .thread(move || assert_eq!(folder.fold(Effort::Routine).processes, 5))
        .thread(move || segment.read())
        .expect(&["a=1"]);
}
