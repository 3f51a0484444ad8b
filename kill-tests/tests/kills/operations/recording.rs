//! Registering kinds, and recording to them.

use shmstat::{Combine, Definition, Field, Selection};

use crate::rival::Rival;
use crate::scenario::Scenario;
use crate::server::{self, Hits, MAIL, Queue, SMS};
use crate::sight::EMPTY;

#[test]
fn register() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        steps.begin();
        let cache = segment.register_definition(server::cache()).unwrap();
        steps.next();
        let pages = cache.series(&["pages"]);
        steps.next();
        pages.add(0, 100);
        steps.end();
    })
    .rivals(&[Rival::RemovesKinds, Rival::RecordsAndRemovesKinds])
    .run(|seen| {
        seen[0].expect_no("cache");
        seen[1].expect("cache", r#"["pool"] ["misses"]"#);
        seen[2].expect("cache{pages}", EMPTY);
        seen[3].expect("cache{pages}", "misses=100");
    });
}

#[test]
fn register_a_fixed_kind() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        steps.begin();
        let _wal = segment.register_definition(Definition::new("wal").field(Field::counter("n")));
        steps.end();
    })
    .rivals(&[Rival::RemovesKinds])
    .ensuring_step(0)
    .run(|seen| {
        seen[0].expect_no("wal");
        seen[1].expect("wal{}", EMPTY);
    });
}

/// An exemplar is a step after its update, so these updates add nothing.
#[test]
fn exemplars() {
    Scenario::new(&|server, steps| {
        let mail = server.jobs().series(MAIL);
        steps.begin();
        for trace in ["a", "b", "c"] {
            mail.update_with_exemplar(&[("trace", trace)], |m| m.done.add(0));
            steps.next();
        }
        steps.end();
    })
    .rivals(&[Rival::RemovesKinds])
    .run(|seen| {
        seen[0].expect_no("jobs{mail} exemplar of done");
        seen[1].expect("jobs{mail} exemplar of done", "0 a");
        seen[3].expect("jobs{mail} exemplar of done", "0 c");
    });
}

#[test]
fn redeploy() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        steps.begin();
        let jobs = segment.register_definition(server::newer_jobs()).unwrap();
        steps.next();
        jobs.update(&["mail"], |m| [0, 1].into_iter().for_each(|field| m.add(field, 100)));
        steps.end();
    })
    .run(|seen| {
        seen[1].expect("jobs{mail}", "done=11");
        seen[2].expect("jobs{mail}", "done=111 retries=100");
    });
}

#[test]
fn redeploy_with_other_labels_and_limit() {
    Scenario::new(&|server, steps| {
        let segment = server.segment();
        segment.attach_id().unwrap();
        let jobs = Definition::new("jobs").label("tenant").field(Field::counter("done"));
        steps.begin();
        let jobs = segment.register_definition(jobs.series_limit(20)).unwrap();
        steps.next();
        let acme = jobs.series(&["acme"]);
        steps.next();
        acme.add(0, 100);
        steps.end();
    })
    .rivals(&[Rival::Redeploys])
    .apart(&["jobs limit"])
    .run(|seen| {
        seen[1].expect_no("jobs{mail}");
        seen[1].expect("jobs limit", "20");
        seen[3].expect("jobs{acme}", "done=100");
    });
}

#[test]
fn first_use() {
    Scenario::new(&|server, steps| {
        let jobs = server.jobs();
        steps.begin();
        let sms = jobs.series(SMS);
        steps.next();
        sms.update(|m| m.finish(100));
        steps.next();
        jobs.update(MAIL, |m| m.finish(100));
        steps.end();
    })
    .rivals(&[Rival::RemovesSeries])
    .run(|seen| {
        seen[0].expect_no("jobs{sms}");
        seen[1].expect("jobs{sms}", EMPTY);
        seen[2].expect("jobs{sms}", "done=100 time=[0, 1]/100 slowest=100");
        seen[3].expect("jobs{mail}", "done=111 time=[1, 2]/111 slowest=100");
    });
}

#[test]
fn update() {
    Scenario::new(&|server, steps| {
        let mail = server.jobs().series(MAIL);
        let hits = server.segment().register::<Hits>().unwrap().series(());
        steps.begin();
        for amount in [100, 200] {
            mail.update(|m| m.finish(amount));
            steps.next();
        }
        hits.update(|m| [100, 200].into_iter().for_each(|amount| m.count.add(amount)));
        steps.end();
    })
    .rivals(&[Rival::Resets, Rival::RemovesKinds])
    .run(|seen| {
        seen[0].expect("jobs{mail}", "done=11 time=[1, 1]/11 slowest=10");
        seen[2].expect("jobs{mail}", "done=311 time=[1, 3]/311 slowest=200");
        seen[2].expect("jobs{mail} share of victim", "done=300 time=[0, 2]/300 slowest=200");
        seen[3].expect("hits{}", "count=301");
    });
}

#[test]
fn update_after_a_reset_or_removal() {
    Scenario::new(&|server, steps| {
        let (segment, mail) = (server.segment(), server.jobs().series(MAIL));
        mail.update(|m| {
            m.finish(900);
            m.running.set(7);
        });
        segment.reset(&Selection::kind("jobs")).unwrap();
        steps.begin();
        mail.update(|m| m.finish(200));
        steps.next();
        segment.reset_extremes(&Selection::kind("jobs")).unwrap();
        steps.next();
        mail.update(|m| m.finish(100));
        steps.next();
        segment.remove(&Selection::series("jobs", &["mail"])).unwrap();
        steps.next();
        // It takes the row, and so the entry, that `mail` had.
        let sms = server.inherited_jobs().series(SMS);
        steps.next();
        sms.update(|m| m.finish(100));
        steps.end();
    })
    .run(|seen| {
        seen[1].expect("jobs{mail}", "done=200 time=[0, 1]/200 slowest=200 running=7");
        seen[3].expect("jobs{mail}", "done=300 time=[0, 2]/300 slowest=100 running=7");
        seen[5].expect("jobs{sms}", EMPTY);
        seen[6].expect("jobs{sms}", "done=100 time=[0, 1]/100 slowest=100");
    });
}

#[test]
fn gauges() {
    Scenario::new(&|server, steps| {
        let pool = Definition::new("pool")
            .field(Field::gauge("size", Combine::Sum))
            .field(Field::gauge("version", Combine::Latest).outlives());
        let pool = server.segment().register_definition(pool).unwrap().series(&[]);
        let mail = server.jobs().series(MAIL);
        steps.begin();
        pool.update(|m| [0, 1].into_iter().for_each(|field| m.set(field, 100)));
        steps.next();
        pool.set(1, 200);
        steps.next();
        mail.update(|m| m.running.add(2));
        steps.next();
        mail.update(|m| {
            m.running.dec();
            m.finish(100);
        });
        steps.end();
    })
    .run(|seen| {
        seen[2].expect("pool{}", "size=100 version=200");
        seen[4].expect("jobs{mail}", "done=111 time=[1, 2]/111 slowest=100 running=1");
    });
}

/// The victim and the rival both want the last place.
#[test]
fn overflow() {
    Scenario::new(&|server, steps| {
        let jobs = server.jobs();
        let _others = ["a", "b"].map(|queue| jobs.series(Queue { queue }));
        steps.begin();
        let _last = jobs.series(Queue { queue: "c" });
        steps.next();
        jobs.update(Queue { queue: "d" }, |m| m.finish(100));
        steps.end();
    })
    .ensuring_step(0)
    .apart(&["jobs{overflow}", "count of series"])
    .run(|seen| {
        seen[1].expect("jobs{c}", EMPTY);
        seen[2].expect_no("jobs{d}");
        seen[2].expect("jobs{overflow}", "done=100 time=[0, 1]/100 slowest=100");
        seen[2].expect("count of series", "1");
    });
}

#[test]
fn eviction() {
    Scenario::new(&|server, steps| {
        let queries = Definition::new("queries").label("id").field(Field::counter("calls"));
        let queries = queries.series_limit(2).evict_by("calls");
        let queries = server.segment().register_definition(queries).unwrap();
        queries.update(&["hot"], |m| m.add(0, 900));
        queries.update(&["cold"], |m| m.add(0, 100));
        steps.begin();
        queries.update_with_text(&["new"], "SELECT 1", |m| m.add(0, 200));
        steps.end();
    })
    .apart(&["queries"])
    .run(|seen| {
        seen[1].expect_no("queries{cold}");
        seen[1].expect("queries{hot}", "calls=900");
        seen[1].expect("queries{new}", "calls=200");
        seen[1].expect("queries{new} text", "SELECT 1");
        seen[1].expect("queries evicted", "1");
    });
}
