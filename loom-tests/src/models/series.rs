//! Inserting into a set: series, and the names of roles, states and waits.

use shmstat_layout::memory::access::Effort;
use shmstat_layout::ops::registration::Overflow;
use shmstat_layout::sets::names;

use crate::memory;
use crate::race::{expect_of_all, race};
use crate::server::{Segment, User, lone};

/// Reports the id of the series `label`.
fn insert(user: User<'static>, label: &'static str) -> impl Fn() -> String {
    move || match user.series(label) {
        Ok(series) => series.id().to_string(),
        Err(Overflow::SeriesLimit) => "full".into(),
        Err(cause) => panic!("{cause:?}"),
    }
}

/// Users of a kind with the series `z`, which has made the first pages, and room for `more`.
fn users<const N: usize>(more: u32) -> (Segment, [User<'static>; N]) {
    let segment = Segment::new();
    let users = [(); N].map(|()| segment.worker().register(&lone().series_limit(1 + more)));
    users[0].series("z").unwrap();
    (segment, users)
}

#[test]
fn two_inserters_of_one_key_get_one_series() {
    let (segment, [first, second]) = users(9);
    race()
        .thread(insert(first, "a"))
        .thread(insert(second, "a"))
        .then(move || assert_eq!(segment.audited(), "a=0 z=0"))
        .depth(1)
        .expect(&["2 | 2", "3 | 3"]);
}

/// The key `7` lies in the bucket of `a`. So they take different cells, and meet in no word.
#[test]
fn two_inserters_of_one_key_get_one_series_beside_a_removal() {
    let (segment, [first, second]) = users(9);
    let neighbour = first.series("7").unwrap();
    race()
        .thread(move || _ = insert(first, "a")())
        .thread(move || {
            assert_eq!(second.process.admin().unwrap().remove_series(neighbour), Ok(true));
            insert(second, "a")();
        })
        .then(move || segment.audited())
        .expect(&["a=0 z=0"]);
}

#[test]
fn two_inserters_in_vacant_rows_get_one_series() {
    let (segment, [first, second]) = users(9);
    for series in ["x", "y"].map(|label| first.series(label).unwrap()) {
        first.process.admin().unwrap().remove_series(series).unwrap();
    }
    race()
        .thread(move || _ = insert(first, "a")())
        .thread(move || _ = insert(second, "a")())
        .then(move || segment.audited())
        .expect(&["a=0 z=0"]);
}

#[test]
fn three_inserters_of_one_key_get_one_series() {
    let (segment, [first, second, third]) = users(9);
    race()
        .thread(insert(first, "a"))
        .thread(insert(second, "a"))
        .thread(insert(third, "a"))
        .then(move || assert_eq!(segment.audited(), "a=0 z=0"))
        .depth(1)
        .and_deeper("4 | 4 | 4")
        .expect(&["2 | 2 | 2", "3 | 3 | 3"]);
}

/// As the set grows, they also race to make its pages and the levels of its index.
#[test]
fn two_processes_agree_on_a_name_at_any_size_of_the_set() {
    let with_names = |count: usize| {
        let segment = Segment::new();
        let (first, second) = (segment.attach().writer, segment.attach().writer);
        (0..count).for_each(|name| {
            _ = names::intern(first, &name.to_string(), names::Sort::Wait).unwrap()
        });
        let intern = |writer| {
            move || {
                let id = names::intern(writer, "new", names::Sort::Wait).unwrap();
                assert_eq!(names::intern(writer, "new", names::Sort::Wait), Ok(id));
                names::name(*writer, id).unwrap().unwrap()
            }
        };
        race().thread(intern(first)).thread(intern(second)).then(move || segment.audit()).depth(1)
    };
    expect_of_all([0, 3, 4, 7].map(with_names), &["new | new"]);
}

#[test]
fn the_last_place_goes_to_one_of_two_keys() {
    let (segment, [first, second]) = users(1);
    race()
        .thread(insert(first, "a"))
        .thread(insert(second, "b"))
        .then(move || segment.audited())
        .depth(1)
        .expect(&["2 | full | a=0 z=0", "full | 2 | b=0 z=0"]);
}

#[test]
fn the_last_place_serves_both_inserters_of_its_key() {
    let (segment, [first, second]) = users(1);
    race()
        .thread(insert(first, "a"))
        .thread(insert(second, "a"))
        .then(move || segment.audited())
        .depth(1)
        .expect(&["2 | 2 | a=0 z=0"]);
}

/// The keys `7` and `8` fill the bucket of `a`, so it is the first on a new level of the index.
#[test]
fn the_last_place_is_found_on_a_new_level() {
    let (segment, [first, second]) = users(3);
    for neighbour in ["7", "8"] {
        first.series(neighbour).unwrap();
    }
    race()
        .thread(insert(first, "a"))
        .thread(insert(second, "a"))
        .then(move || segment.audit())
        .depth(1)
        .expect(&["4 | 4"]);
}

/// `7` and `8` lie in the bucket of `a`, which has two cells.
#[test]
fn a_new_member_s_cell_is_not_taken_for_stale() {
    let (_, [first, second]) = users(9);
    first.series("7").unwrap();
    race()
        .thread(insert(first, "a"))
        .thread(insert(second, "8"))
        .then(insert(second, "a"))
        .then(insert(first, "8"))
        .expect(&["3 | 4 | 3 | 4", "4 | 3 | 4 | 3"]);
}

/// A removal that was cut short sends both through every row, and the next row is on a new page.
#[test]
fn a_search_for_a_vacancy_finds_the_newest_page() {
    let (_, [first, second]) = users(9);
    let (admin, old) = (first.process.admin().unwrap(), first.series("z").unwrap());
    assert!(!memory::run_for(1, || _ = admin.remove_series(old)));
    race().thread(insert(first, "a")).thread(insert(second, "b")).expect(&["2 | 3", "3 | 2"]);
}

/// The first is stopped for good before the race, and is alive all the while.
#[test]
fn a_stopped_inserter_holds_nobody_up() {
    let stopped_at = |stores| {
        let (segment, [stopped, first, second]) = users(1);
        let finished = memory::run_for(stores, || _ = stopped.series("a"));
        let race = race().thread(insert(first, "a")).thread(insert(second, "a"));
        (!finished).then(|| race.then(move || segment.audited()).depth(1))
    };
    expect_of_all((0..).map_while(stopped_at), &["2 | 2 | a=0 z=0"]);
}

/// A fold must keep the record of a dead process's series if that was published.
#[test]
fn a_killed_inserter_is_cleared_up_beside_a_live_one() {
    let killed_at = |stores| {
        let (segment, [killed, live]) = users(9);
        let finished = killed.process.die_in(stores, || _ = killed.series("a"));
        let folder = segment.attach();
        let race = race()
            .thread(move || live.entry("a").add(1))
            .thread(move || _ = folder.fold(Effort::Everything));
        (!finished).then(|| race.then(move || segment.audited()).depth(1))
    };
    expect_of_all((0..).map_while(killed_at), &["a=1 z=0"]);
}

/// A newcomer that missed the raised floor would rank below `warm`, and go in its stead.
#[test]
fn two_evictors_keep_to_the_limit_and_start_level() {
    let segment = Segment::new();
    let definition = lone().series_limit(3).evict_by("n");
    let [first, second] = [(); 2].map(|()| segment.worker().register(&definition));
    first.entry("hot").add(9);
    first.entry("warm").add(5);
    first.entry("cold").add(1);
    race()
        .thread(move || _ = insert(first, "a")())
        .thread(move || _ = insert(second, "b")())
        .then(move || segment.audited())
        .expect(&["a=0 b=0 hot=9"]);
}
