//! The pages of exponential histograms, and exemplars.

use shmstat_layout::counts::totals::Query;
use shmstat_layout::memory::access::Effort;
use shmstat_layout::model::definition::{Definition, Field};
use shmstat_layout::sets::member::Reset;

use crate::race::{expect_of_all, race};
use crate::server::{KIND, Segment, lone};

/// A counter, and a histogram that [`observe`](crate::server::Entry::observe) changes with it.
fn paged() -> Definition {
    Definition::new(KIND).label("l").field(Field::counter("n")).field(Field::exponential("h"))
}

fn settled(segment: Segment) -> String {
    Some(segment.read()).filter(|read| !read.ends_with('?')).unwrap_or("unsettled".into())
}

#[test]
fn a_bucket_is_seen_with_the_rest_of_its_update() {
    let segment = Segment::new();
    let entry = segment.worker().register(&paged()).entry("a");
    entry.observe(1.0);
    race()
        .thread(move || (0..2).for_each(|_| entry.observe(1.0)))
        .thread(move || settled(segment))
        .then(move || assert_eq!(segment.audited(), "a=3,1×3"))
        .expect(&["a=1,1×1", "a=2,1×2", "a=3,1×3", "unsettled"]);
}

#[test]
fn a_new_page_is_seen_whole_even_by_a_starved_reader() {
    let segment = Segment::new();
    let entry = segment.worker().register(&paged()).entry("a");
    entry.observe(1.0);
    race()
        .thread(move || entry.observe(4.0))
        .thread(move || {
            let read = segment.read();
            assert!(read.contains("1×1"), "{read}");
            if read.ends_with('?') { "unsettled".into() } else { read }
        })
        .then(move || assert_eq!(segment.audited(), "a=2,1×1+4×1"))
        .expect(&["a=1,1×1", "a=2,1×1+4×1", "unsettled"]);
}

/// The page is linked after the last try, during the copy that is taken as it is.
#[test]
fn a_reader_that_has_given_up_follows_no_link_too_early() {
    let segment = Segment::new();
    let entry = segment.worker().register(&paged()).entry("a");
    entry.observe(1.0);
    race()
        .thread(move || {
            entry.update(|values| values.add(0, 1));
            entry.observe(4.0);
        })
        .thread(move || segment.read().contains("1×1").to_string())
        .depth(4)
        .expect(&["true"]);
}

#[test]
fn two_writers_that_add_exited_pages_at_once_lose_none() {
    for second in [1.0, 4.0] {
        let segment = Segment::new();
        let [a, b] = [(); 2].map(|()| segment.worker().register(&paged()).entry("a"));
        a.observe(64.0);
        let expected = if second == 1.0 { "a=3,1×2+64×1" } else { "a=3,1×1+4×1+64×1" };
        race()
            .thread(move || a.observe(1.0))
            .thread(move || b.observe(second))
            .then(move || segment.audited())
            .expect(&[expected]);
    }
}

/// The second fold writes the copy that the reader may still be in.
#[test]
fn folds_change_no_bucket() {
    let segment = Segment::new();
    let folder = segment.attach();
    let die_after = |value| {
        let worker = segment.worker();
        worker.register(&paged()).entry("a").observe(value);
        worker.die();
    };
    die_after(1.0);
    folder.fold(Effort::Routine);
    [1.0, 4.0].into_iter().for_each(die_after);
    race()
        .thread(move || _ = folder.fold(Effort::Routine))
        .thread(move || segment.read())
        .depth(1)
        .expect(&["a=3,1×2+4×1"]);
}

#[test]
fn a_reset_leaves_no_old_bucket_beside_a_new_one() {
    let segment = Segment::new();
    let entry = segment.worker().register(&paged()).entry("a");
    [1.0, 4.0].into_iter().for_each(|value| entry.observe(value));
    let admin = segment.attach();
    race()
        .thread(move || {
            admin.admin().unwrap().reset(Reset::Counts).unwrap();
            entry.observe(4.0);
        })
        .thread(move || settled(segment))
        .expect(&["a=0,", "a=1,4×1", "a=2,1×1+4×1", "unsettled"]);
}

fn exemplar(segment: Segment) -> String {
    let exemplars = segment.totals(Query::default()).unwrap().series.remove(0).exemplars;
    exemplars.first().map_or("none".into(), |it| format!("{}={}", it.text, it.value))
}

#[test]
fn writers_that_share_a_cell_tear_no_exemplar() {
    let segment = Segment::new();
    let [a, b] = [(); 2].map(|()| segment.worker().register(&lone()).entry("a"));
    a.exemplar("old", 9.0);
    race()
        .thread(move || a.exemplar("a", 1.0))
        .thread(move || b.exemplar("b", 2.0))
        .then(move || exemplar(segment))
        .expect(&["a=1", "b=2", "old=9"]);
}

#[test]
fn a_killed_writer_leaves_the_last_exemplar() {
    let killed_at = |stores| {
        let segment = Segment::new();
        let writer = segment.worker().with_running_clock();
        let entry = writer.register(&lone()).entry("a");
        [("older", 1.0), ("old", 2.0)]
            .into_iter()
            .for_each(|(text, value)| entry.exemplar(text, value));
        race()
            .thread(move || _ = writer.die_in(stores, || entry.exemplar("new", 3.0)))
            .thread(move || exemplar(segment))
    };
    expect_of_all((0..=10).map(killed_at), &["new=3", "old=2"]);
}
