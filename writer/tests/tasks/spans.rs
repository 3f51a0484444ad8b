//! The `tracing` layer.

use std::pin::pin;

use shmstat::{FutureExt, SpanLayer, waits};
use shmstat_test_support::alone;
use tokio::sync::oneshot;
use tracing::{Instrument, field, info_span};
use tracing_subscriber::prelude::*;

use crate::*;

/// Two layers, since a subscriber may have several.
fn with_layers(test: impl FnOnce(&Segment)) {
    alone(|| {
        let jobs = SpanLayer::new().activity(|span| span.name() == "job");
        let queries = SpanLayer::new().wait(|span| span.target() == "db", &waits::DB_QUERY);
        tracing_subscriber::registry().with(jobs).with(queries).init();
        test(&default_segment());
    });
}

#[test]
fn on_a_thread_a_chosen_span_shows_while_it_is_entered() {
    with_layers(|segment| {
        let job = info_span!("job", queue = "mail", id = field::Empty);
        job.record("id", 6).record("id", 7);
        for _ in 0..2 {
            let entered = job.enter();
            let _other = info_span!("other").entered();
            let query = info_span!(target: "db", "select").entered();
            assert_eq!(rows(segment), ["thread job queue=mail id=7 db:query"]);
            drop(entered);
            assert_eq!(rows(segment), ["thread db:query"]);
            drop(query);
            assert_eq!(rows(segment), [""; 0]);
        }
    });
}

#[test]
fn in_a_task_it_shows_across_await_until_it_closes() {
    with_layers(|segment| {
        let (answer, asked) = oneshot::channel();
        let task = async {
            asked.instrument(info_span!(target: "db", "select")).await.unwrap();
            assert_eq!(rows(segment), ["running job"]);
        };
        let slot = segment.task_slot();
        let task = async { task.instrument(info_span!("job")).await };
        let mut task = pin!(task.in_slot(slot.clone()));
        assert!(poll(task.as_mut()).is_pending());
        assert_eq!(rows(segment), ["awaiting job db:query"]);
        answer.send(()).unwrap();
        assert!(poll(task).is_ready());
        assert_eq!(rows(segment), ["task"]);
    });
}

#[test]
fn in_a_task_with_no_slot_it_leaves_the_thread_at_each_await() {
    with_layers(|segment| {
        let task = async {
            assert_eq!(rows(segment), ["thread job"]);
            std::future::pending::<()>().await
        };
        let mut task = pin!(task.instrument(info_span!("job")));
        assert!(poll(task.as_mut()).is_pending());
        assert_eq!(rows(segment), [""; 0]);
    });
}

#[test]
fn a_span_that_outlives_its_tasks_shows_in_each_and_keeps_no_slot() {
    with_layers(|segment| {
        let (job, query) = (info_span!("job"), info_span!(target: "db", "pool"));
        let start = || {
            let task = std::future::pending::<()>().instrument(query.clone());
            let mut task = Box::pin(task.instrument(job.clone()).in_slot(segment.task_slot()));
            assert!(poll(task.as_mut()).is_pending());
            task
        };
        for _ in 0..20 {
            let tasks = [start(), start()];
            assert_eq!(rows(segment), ["awaiting job db:query"; 2]);
            drop(tasks);
            assert_eq!(rows(segment), [""; 0]);
        }
        let next = segment.task_slot();
        let _own = (next.activity("own"), next.wait(&waits::DB_QUERY));
        drop((job, query));
        assert_eq!(rows(segment), ["task own db:query"]);
    });
}
