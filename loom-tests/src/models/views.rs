//! Restarting a process's view. A baseline's time says which process made it.

use shmstat_layout::counts::totals::Query;
use shmstat_layout::memory::access::Effort;
use shmstat_layout::model::definition::{Definition, Field};
use shmstat_layout::model::fault::Fault;
use shmstat_layout::ops::admin::Admin;
use shmstat_layout::ops::exports::RegisterError;
use shmstat_layout::ops::registration::Registration;
use shmstat_layout::sets::names;

use crate::race::race;
use crate::server::{Entry, KIND, Process, Segment, User, lone, pair, values};

fn restart(admin: Process, of: Process) {
    admin.admin().unwrap().restart_view(of.writer.id()).unwrap();
}

/// A worker that has counted 1, with a name interned so that another needs just one block.
fn viewed() -> (Segment, Entry<'static>, impl Fn() + Copy) {
    let segment = Segment::new();
    let process = segment.worker();
    let entry = process.register(&lone()).entry("a");
    entry.add(1);
    names::intern(process.writer, "first", names::Sort::Wait).unwrap();
    (segment, entry, move || restart(process, process))
}

fn share(segment: Segment) -> String {
    segment.read_with(Query { shares: true, ..Query::default() }, |series| {
        let share = &series.shares[0];
        format!(
            "{} of {} since {}",
            values(&share.values),
            values(&series.total),
            share.restarted_at
        )
    })
}

#[test]
fn a_restarted_view_is_seen_whole() {
    let (segment, _, restart) = viewed();
    race()
        .thread(restart)
        .thread(move || share(segment))
        .expect(&["a=1 of 1 since 0", "a=0 of 1 since 101"]);
}

/// The baseline is then of two updates, and so is every share that is counted from it.
#[test]
fn a_view_that_was_restarted_by_a_starved_reader_is_marked_unsettled() {
    let segment = Segment::new();
    let (process, admin) = (segment.worker(), segment.attach());
    let entry = process.register(&pair()).entry("a");
    let shares = Query { shares: true, ..Query::default() };
    let judged = move || match segment.totals(shares).unwrap().series.remove(0) {
        series if series.unsettled => "unsettled".into(),
        series => values(&series.shares[0].values),
    };
    race()
        .thread(move || entry.add(1))
        .thread(move || restart(admin, process))
        .then(judged)
        .depth(3)
        .expect(&["0,0", "1,1", "unsettled"]);
}

#[test]
fn a_collection_keeps_a_new_baseline() {
    let (segment, _, restart) = viewed();
    let collector = segment.attach();
    race()
        .thread(restart)
        .thread(move || _ = collector.fold(Effort::Everything))
        .then(move || share(segment))
        .then(move || segment.audit())
        .expect(&["a=0 of 1 since 101"]);
}

#[test]
fn a_replaced_baseline_is_reused_under_a_reader() {
    let (segment, entry, restart) = viewed();
    let process = entry.user.process;
    restart();
    entry.add(2);
    race()
        .thread(move || {
            restart();
            process.fold(Effort::Everything);
            names::intern(process.writer, "second", names::Sort::Wait).unwrap();
        })
        .thread(move || share(segment))
        .expect(&["a=2 of 3 since 101", "a=0 of 3 since 101"]);
}

/// A count would stop at zero, and hide it.
#[test]
fn a_share_never_counts_from_a_baseline_that_is_newer_than_its_entry() {
    let segment = Segment::new();
    let process = segment.worker();
    let sum = Definition::new(KIND).label("l").field(Field::counter("n").float());
    let entry = process.register(&sum).entry("a");
    race()
        .thread(move || {
            entry.update(|values| values.add_float(0, 1.0));
            restart(process, process);
        })
        .thread(move || share(segment))
        .expect(&["a=0 of 0 since 0", "a=1 of 1 since 0", "a=0 of 1 since 101"]);
}

#[test]
fn a_late_restart_does_not_undo_a_newer_one() {
    let (segment, entry, restart_own) = viewed();
    let late = segment.attach();
    race()
        .thread(move || restart(late, entry.user.process))
        .thread(move || {
            entry.add(2);
            restart_own();
        })
        .then(move || share(segment))
        .expect(&["a=0 of 3 since 101", "a=0 of 3 since 102"]);
}

#[test]
fn a_late_restart_leaves_the_baseline_of_its_row_s_next_owner() {
    let (segment, entry, _) = viewed();
    let (gone, next, late) = (entry.user.process, segment.worker(), segment.attach());
    race()
        .thread(move || restart(late, gone))
        .thread(move || {
            gone.die();
            next.fold(Effort::Routine);
            next.record(&lone(), "a", 2);
            restart(next, next);
        })
        .then(move || share(segment))
        .depth(1)
        .expect(&["a=0 of 3 since 102"]);
}

/// A fold frees the blocks of a removed kind, and leaves them listed.
#[test]
fn a_restart_finds_no_damage_in_a_kind_that_is_removed_under_it() {
    let segment = Segment::new();
    let (process, late) = (segment.worker(), segment.attach());
    (0..4).for_each(|_| segment.dead_worker(&lone(), &["a"], 1));
    let pinned: &Admin = Box::leak(Box::new(late.admin().unwrap()));
    race()
        .thread(move || pinned.restart_view(process.writer.id()).unwrap())
        .thread(move || {
            assert_eq!(process.admin().unwrap().remove(), Ok(true));
            process.fold(Effort::Routine);
            process.open(&pair());
        })
        .then(move || segment.audited())
        .depth(0)
        .expect(&["empty"]);
}

/// The block first names the serial that a rival's definition then wins.
#[test]
fn a_restart_finds_no_damage_in_a_block_whose_definition_is_not_settled() {
    let segment = Segment::new();
    segment.worker().record(&lone(), "a", 1);
    let (loser, rival) = (segment.worker(), segment.worker());
    // A lost try and a lagging one use up the few that a model has.
    let open =
        |process: Process, definition: &_| match Registration::open(process.writer, definition) {
            Err(RegisterError::Fault(Fault::Busy)) => None,
            opened => Some(opened.unwrap()),
        };
    race()
        .thread(move || {
            open(loser, &pair())
                .inspect(|registration| _ = User::new(loser, registration, &pair()).entry("a"));
        })
        .thread(move || {
            open(rival, &lone().field(Field::counter("rival")));
            restart(rival, loser);
        })
        .expect(&[""]);
}
