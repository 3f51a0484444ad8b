//! Resets, removals, limits and views.

use shmstat::Selection;

use crate::rival::Rival;
use crate::scenario::Scenario;
use crate::server::{Hits, MAIL, Queue};
use crate::sight::EMPTY;

/// Switching a kind fails if a rival has removed it, but for no other cause.
fn unless_removed(result: Result<(), shmstat::Error>) {
    result.unwrap_or_else(|error| assert!(error.to_string().contains("no such kind"), "{error}"));
}

#[test]
fn reset() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        server.jobs().update(MAIL, |m| m.finish(100));
        steps.begin();
        segment.reset_extremes(&Selection::series("jobs", &["mail"])).unwrap();
        steps.next();
        segment.reset(&Selection::series("jobs", &["mail"])).unwrap();
        steps.next();
        segment.reset(&Selection::kind("hits")).unwrap();
        steps.next();
        segment.set_series_limit("jobs", 6).unwrap();
        steps.end();
    })
    .rivals(&[Rival::Resets, Rival::RemovesKinds])
    .run(|seen| {
        seen[1].expect("jobs{mail}", "done=111 time=[1, 2]/111");
        seen[2].expect("jobs{mail}", EMPTY);
        seen[3].expect("hits{}", EMPTY);
        seen[4].expect("jobs limit", "6");
    });
}

#[test]
fn switch() {
    Scenario::new(&|server, steps| {
        let (segment, mail) = (server.segment(), server.jobs().series(MAIL));
        steps.begin();
        segment.switch_waits(false);
        steps.next();
        unless_removed(segment.switch_kind("jobs", false));
        steps.next();
        mail.update(|m| m.finish(100));
        steps.next();
        unless_removed(segment.switch_kind("jobs", true));
        steps.next();
        mail.update(|m| m.finish(200));
        steps.end();
    })
    .rivals(&[Rival::Resets])
    .run(|seen| {
        seen[2].expect("off", "jobs | waits");
        seen[3].expect_no("jobs{mail} share of victim");
        seen[5].expect("jobs{mail} share of victim", "done=200 time=[0, 1]/200 slowest=200");
    });
}

/// The kind is full, and the rival wants the place that the removal makes.
#[test]
fn remove_a_series() {
    Scenario::new(&|server, steps| {
        let jobs = server.jobs();
        let _others = ["a", "b", "c"].map(|queue| jobs.series(Queue { queue }));
        steps.begin();
        server.segment().remove(&Selection::series("jobs", &["a"])).unwrap();
        steps.end();
    })
    .rivals(&[Rival::RemovesSeries, Rival::RemovesKinds])
    .run(|seen| {
        seen[0].expect("jobs{a}", EMPTY);
        seen[1].expect_no("jobs{a}");
    });
}

#[test]
fn remove_a_kind() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.register::<Hits>().unwrap().update((), |m| m.count.add(100));
        steps.begin();
        segment.remove(&Selection::kind("hits")).unwrap();
        steps.end();
    })
    .run(|seen| {
        seen[0].expect("hits{}", "count=101");
        seen[1].expect_no("hits");
        assert!(seen[1].space.shared < seen[0].space.shared);
    });
}

/// The second restart replaces the baseline of the first.
#[test]
fn restart_a_view() {
    Scenario::new(&|server, steps| {
        let (segment, mail) = (server.segment(), server.jobs().series(MAIL));
        let victim = segment.attach_id().unwrap();
        mail.update(|m| m.finish(100));
        steps.begin();
        segment.restart_view(victim).unwrap();
        steps.next();
        mail.update(|m| m.finish(200));
        steps.next();
        segment.restart_view(victim).unwrap();
        steps.end();
    })
    .run(|seen| {
        seen[1].expect_no("jobs{mail} share of victim");
        seen[2].expect("jobs{mail} share of victim", "done=200 time=[0, 1]/200 slowest=200");
        seen[3].expect_no("jobs{mail} share of victim");
        seen[3].expect("jobs{mail}", "done=311 time=[1, 3]/311 slowest=200");
    });
}

#[test]
fn replace_a_kinds_data() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        steps.begin();
        segment.set_data("jobs", b"new").unwrap();
        steps.end();
    })
    .past(&|path| {
        crate::server::quiet_past(path);
        shmstat::Segment::open(path).unwrap().set_data("jobs", b"old").unwrap();
    })
    // It sees that the kind is there and then stores, so a removal can come between.
    .spared(&[Rival::RemovesKinds, Rival::RecordsAndRemovesKinds])
    .run(|seen| {
        seen[0].expect("data of jobs", "b2xk");
        seen[1].expect("data of jobs", "bmV3");
    });
}
