//! Removing series and kinds, and reusing their ids and their space.

use shmstat_layout::counts::kind::Kind;
use shmstat_layout::counts::totals::Query;
use shmstat_layout::memory::access::Effort;
use shmstat_layout::model::definition::{Definition, Field};
use shmstat_layout::ops::admin::Admin;
use shmstat_layout::ops::registration::Overflow;
use shmstat_layout::sets::member::MemberId;
use shmstat_layout::sets::names;

use crate::memory;
use crate::race::{expect_of_all, race};
use crate::server::{Process, Segment, User, lone, other};

fn remove(process: Process, series: MemberId) -> bool {
    process.admin().unwrap().remove_series(series).unwrap()
}

/// A kind with the series `a`, in which nobody has a block any more.
fn deserted() -> (Segment, Process) {
    let segment = Segment::new();
    let process = segment.worker();
    segment.dead_worker(&lone(), &["a"], 1);
    process.fold(Effort::Everything);
    (segment, process)
}

/// Reports whether more has been freed since now than a kind's record in the catalog.
fn fate(segment: Segment) -> impl Fn() -> String {
    let used = move || {
        let space = segment.check();
        space.shared + space.garbage
    };
    let before = used();
    move || if used() + 256 < before { "freed" } else { "kept" }.into()
}

#[test]
fn an_entry_is_reused_for_the_next_series_with_its_id() {
    let segment = Segment::new();
    let process = segment.worker();
    let entry = process.register(&lone()).entry("a");
    entry.add(1);
    race()
        .thread(move || {
            assert!(remove(process, entry.series));
            entry.reused_for("b").add(2);
        })
        .thread(move || segment.read())
        .then(move || assert_eq!(segment.audited(), "b=2"))
        .expect(&["a=1", "empty", "b=0", "b=2"]);
}

#[test]
fn an_update_to_a_removed_series_never_reaches_its_successor() {
    let segment = Segment::new();
    let entry = segment.worker().register(&lone()).entry("a");
    let other = segment.worker().register(&lone());
    race()
        .thread(move || entry.add(1))
        .thread(move || {
            assert!(remove(other.process, entry.series));
            other.entry("b").add(2);
        })
        .then(move || segment.audited())
        .expect(&["b=2"]);
}

#[test]
fn a_fold_never_adds_a_removed_series_to_its_successor() {
    let segment = Segment::new();
    let (user, folder) = (segment.worker().register(&lone()), segment.attach());
    segment.dead_worker(&lone(), &["a"], 1);
    let series = user.series("a").unwrap();
    race()
        .thread(move || _ = folder.fold(Effort::Routine))
        .thread(move || {
            assert!(remove(user.process, series));
            user.entry("b").add(2);
        })
        .then(move || segment.audited())
        .expect(&["b=2"]);
}

#[test]
fn one_of_two_removes_a_series() {
    let segment = Segment::new();
    let series = segment.worker().register(&lone()).series("a").unwrap();
    let remover = |process| move || remove(process, series).to_string();
    race()
        .thread(remover(segment.attach()))
        .thread(remover(segment.attach()))
        .then(move || assert_eq!(segment.audited(), "empty"))
        .expect(&["true | false", "false | true"]);
}

/// One inserter may search while the series is unlinked, its record freed and its row taken again.
#[test]
fn a_series_inserted_again_is_there_once() {
    let segment = Segment::new();
    let [first, second] = [(); 2].map(|()| segment.worker().register(&lone()));
    let series = first.series("a").unwrap();
    race()
        .thread(move || {
            assert!(remove(first.process, series));
            first.process.fold(Effort::Everything);
            first.series("a").unwrap();
        })
        .thread(move || _ = second.series("a").unwrap())
        .then(move || segment.audited())
        .depth(1)
        .expect(&["a=0"]);
}

/// It comes back in a later row, which the reader has yet to reach.
#[test]
fn a_series_that_moves_is_in_a_snapshot_once() {
    let segment = Segment::new();
    let user = segment.worker().register(&lone());
    let entry = user.entry("a");
    entry.add(1);
    let later = user.series("b").unwrap();
    assert!(remove(user.process, later));
    race()
        .thread(move || {
            assert!(remove(user.process, entry.series));
            user.series("c").unwrap();
            assert_eq!(user.series("a").unwrap().id(), later.id());
        })
        .thread(move || segment.read())
        .expect(&["a=1", "empty", "c=0", "a=0", "a=0 c=0"]);
}

#[test]
fn a_full_kind_never_loses_a_vacancy() {
    let segment = Segment::new();
    let (user, remover) = (segment.worker().register(&lone().series_limit(1)), segment.attach());
    let series = user.series("a").unwrap();
    race()
        .thread(move || assert!(remove(remover, series)))
        .thread(move || format!("full: {}", user.series("b") == Err(Overflow::SeriesLimit)))
        .then(move || user.entry("b").add(1))
        .then(move || assert_eq!(segment.audited(), "b=1"))
        .expect(&["full: true", "full: false"]);
}

#[test]
fn a_removed_series_record_is_reused_under_a_reader() {
    let segment = Segment::new();
    let user = segment.worker().register(&lone());
    let series = user.series("a").unwrap();
    race()
        .thread(move || {
            assert!(remove(user.process, series));
            user.process.fold(Effort::Everything);
            user.series("bb").unwrap();
        })
        .thread(move || segment.read())
        .expect(&["a=0", "empty", "bb=0"]);
}

/// The next owner has heard of the removal only through the block's owner word.
#[test]
fn a_removed_series_record_is_reused_by_a_third_process() {
    let segment = Segment::new();
    let (user, next) = (segment.worker().register(&lone()), segment.attach());
    names::intern(next.writer, "first", names::Sort::Wait).unwrap();
    user.process.fold(Effort::Everything);
    let series = user.series("a").unwrap();
    race()
        .thread(move || {
            assert!(remove(user.process, series));
            user.process.fold(Effort::Everything);
        })
        .thread(move || _ = names::intern(next.frugal(), "second", names::Sort::Wait).unwrap())
        .thread(move || segment.read())
        .expect(&["a=0", "empty"]);
}

#[test]
fn a_removed_kind_s_space_is_reused_under_a_reader() {
    let (segment, process) = deserted();
    race()
        .thread(move || {
            process.remove_kind_and_collect();
            process.open(&other());
        })
        .thread(move || segment.read())
        .depth(1)
        .expect(&["a=1", "no kind"]);
}

#[test]
fn a_pinned_kind_is_not_freed() {
    let (segment, remover) = deserted();
    let pinner = segment.attach();
    race()
        .thread(move || format!("pinned: {}", pinner.admin().map(std::mem::forget).is_some()))
        .thread(move || remover.remove_kind_and_collect())
        .then(fate(segment))
        .expect(&["pinned: true | kept", "pinned: false | kept", "pinned: false | freed"]);
}

#[test]
fn a_kind_that_has_just_been_joined_is_not_freed() {
    let (segment, remover) = deserted();
    let (joiner, kind, fate) = (segment.worker(), segment.kind().unwrap(), fate(segment));
    let joined = std::rc::Rc::new(std::cell::Cell::new(false));
    let told = joined.clone();
    race()
        .thread(move || told.set(joiner.open(&lone()).kind() == kind))
        .thread(move || remover.remove_kind_and_collect())
        .then(move || match joined.get() {
            true => format!("joined, {}", fate()),
            false => "made anew".into(),
        })
        .then(move || segment.audit())
        .depth(1)
        .expect(&["joined, kept", "made anew"]);
}

/// The new kind gets the old one's region, where a late store would change its limit.
#[test]
fn stores_under_a_pin_come_before_the_next_owner_s() {
    let (segment, process) = deserted();
    let (pinner, kind) = (segment.attach(), segment.kind().unwrap());
    race()
        .thread(move || {
            Admin::new(pinner.writer, kind).unwrap().inspect(|admin| admin.set_series_limit(7));
        })
        .thread(move || {
            process.remove_kind_and_collect();
            process.open(&lone().series_limit(3));
        })
        .then(move || segment.totals(Query::default()).unwrap().series_limit.to_string())
        .depth(1)
        .expect(&["3"]);
}

#[test]
fn a_pin_s_next_holder_pins_its_own_kind() {
    let (segment, process) = deserted();
    process.open(&Definition::new("other").field(Field::counter("n")));
    let other = Kind::find(segment.view(), "other").unwrap().unwrap();
    let (first, second) = (segment.attach(), segment.attach());
    race()
        .thread(move || assert!(Admin::new(first.writer, other).unwrap().is_some()))
        .thread(move || std::mem::forget(second.admin().unwrap()))
        .then(move || process.remove_kind_and_collect())
        .then(fate(segment))
        .expect(&["kept"]);
}

/// The kind's creator is stopped at each store, so it may still own the region that others use.
#[test]
fn a_removed_kind_stays_for_its_users_whatever_its_creator_does() {
    let stopped_at = |stores| {
        let segment = Segment::new();
        let (creator, process) = (segment.worker(), segment.worker());
        let finished = memory::run_for(stores, || _ = creator.open(&lone()));
        let user = process.register(&lone());
        user.entry("a").add(1);
        process.fold(Effort::Everything);
        let race = race().thread(move || process.remove_kind_and_collect()).then(fate(segment));
        (!finished).then(|| race.then(move || user.close()).then(move || segment.audit()))
    };
    expect_of_all((0..).map_while(stopped_at), &["kept"]);
}

/// The creator does not learn that its first attempt took effect, and tries again.
#[test]
fn a_kind_that_is_used_and_removed_behind_its_creator_s_back_starts_empty() {
    let segment = Segment::new();
    let (creator, process) = (segment.worker(), segment.worker());
    race()
        .thread(move || _ = creator.open(&lone()))
        .thread(move || {
            let registration = process.open(&lone());
            User::new(process, &registration, &lone()).series("a").unwrap();
            registration.close(process.writer).unwrap();
            process.remove_kind_and_collect();
        })
        .then(move || segment.audited())
        .depth(1)
        .expect(&["no kind", "empty"]);
}

/// Pins a kind that has been removed, and is stopped before it can take that back.
fn pin_too_late(process: Process, kind: Kind) {
    assert!(!memory::run_for(2, || assert!(Admin::new(process.writer, kind).unwrap().is_none())));
}

/// A removed kind that has pages at lower addresses than its region, so that a sweep meets them first.
fn removed() -> (Segment, Process, Kind) {
    let segment = Segment::new();
    let process = segment.worker();
    process.register(&other()).close();
    let user = process.register(&lone());
    let (kind, other) =
        (user.registration.kind(), Kind::find(segment.view(), "other").unwrap().unwrap());
    assert_eq!(Admin::new(process.writer, other).unwrap().unwrap().remove(), Ok(true));
    process.fold(Effort::Everything);
    user.series("a").unwrap();
    user.close();
    assert_eq!(process.admin().unwrap().remove(), Ok(true));
    (segment, process, kind)
}

#[test]
fn a_late_pin_finds_a_kind_whole_or_gone_after_a_sweep_is_killed() {
    let killed_at = |stores| {
        let (segment, process, kind) = removed();
        let (sweeper, pinner) = (segment.attach(), segment.attach());
        let finished = sweeper.die_in(stores, || _ = sweeper.fold(Effort::Everything));
        pin_too_late(pinner, kind);
        let race = race().thread(move || _ = process.fold(Effort::Everything));
        (!finished).then(|| race.then(move || segment.audited()).depth(0))
    };
    expect_of_all((0..).map_while(killed_at), &["no kind"]);
}

#[test]
fn a_late_pin_finds_a_kind_whole_while_its_creator_owns_it() {
    let stopped_at = |stores| {
        let segment = Segment::new();
        let (creator, process, pinner) = (segment.worker(), segment.worker(), segment.attach());
        let finished = memory::run_for(stores, || _ = creator.open(&lone()));
        process.register(&lone()).close();
        let kind = segment.kind().unwrap();
        process.remove_kind_and_collect();
        pin_too_late(pinner, kind);
        // Pins are followed only when there is something to free.
        process.register(&other()).close();
        let race = race().thread(move || _ = process.fold(Effort::Everything));
        (!finished).then(|| race.then(move || segment.audited()).depth(0))
    };
    expect_of_all((0..).map_while(stopped_at), &["no kind"]);
}

#[test]
fn a_late_pin_does_not_lead_a_check_into_a_sweep() {
    let (segment, process, kind) = removed();
    let pinner = segment.attach();
    race()
        .thread(move || _ = process.fold(Effort::Everything))
        .thread(move || {
            pin_too_late(pinner, kind);
            segment.check();
        })
        .then(move || segment.audited())
        .depth(1)
        .expect(&["no kind"]);
}

/// Readers tell a series from its successor by that time.
#[test]
fn a_series_that_its_inserter_makes_twice_has_two_times_of_creation() {
    let segment = Segment::new();
    let inserter = segment.worker().with_running_clock().register(&lone());
    let remover = segment.worker().register(&lone());
    let created = move || segment.read_with(Query::default(), |a| a.times.created_at.to_string());
    race()
        .thread(move || _ = inserter.series("a").unwrap())
        .thread(move || {
            let (series, created) = (remover.series("a").unwrap(), created());
            assert!(remove(remover.process, series));
            created
        })
        .then(created)
        .depth(1)
        .and_deeper("a=102 | a=601")
        .expect(&["a=102 | empty", "a=102 | a=501", "a=501 | empty", "a=501 | a=601"]);
}

/// The second process's block is freed and left listed, and the first's made the kind worth a look.
#[test]
fn a_fold_finds_no_damage_in_a_kind_that_is_removed_under_it() {
    let segment = Segment::new();
    let (folder, remover, next) = (segment.attach(), segment.attach(), segment.attach());
    names::intern(next.writer, "first", names::Sort::Wait).unwrap();
    folder.fold(Effort::Everything);
    let wide = (0..4).fold(lone(), |wide, n| wide.field(Field::counter(format!("n{n}"))));
    let workers = [wide, lone()].map(|definition| segment.worker().register(&definition));
    workers.iter().for_each(|worker| worker.process.die());
    race()
        .thread(move || _ = folder.fold(Effort::Routine))
        .thread(move || assert_eq!(remover.admin().unwrap().remove(), Ok(true)))
        // Stopped with a small block that it has begun to clear.
        .thread(move || {
            _ = memory::run_for(2, || _ = names::intern(next.frugal(), "second", names::Sort::Wait))
        })
        .depth(3)
        .expect(&[""]);
}
