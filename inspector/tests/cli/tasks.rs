//! A blocked executor, in each command that shows tasks.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use serde_json::json;
use shmstat::{FutureExt, Segment};
use shmstat_test_support::{Child, eventually, fork};

use crate::support::*;

fn blocked_executor(segment: &Segment) -> Child {
    let mut worker = fork(|parent| {
        let [query, parse] =
            ["db:query", "cpu:parse"].map(|name| segment.wait_event(name).unwrap());
        let slots = [(); 3].map(|()| segment.task_slot());
        let _requests =
            [0, 1, 2].map(|at| slots[at].activity(["GET /a", "GET /b", "GET /slow"][at]));
        let job = slots[2].progress("report", 4);
        job.set_counters(&[("rows", 7)]);
        let yields = poll_fn(|context| {
            context.waker().wake_by_ref();
            Poll::<()>::Pending
        });
        let mut context = Context::from_waker(Waker::noop());
        let mut awaiting = pin!(pending::<()>().in_wait(&query).in_slot(slots[0].clone()));
        let mut woken = pin!(yields.in_wait(&query).in_slot(slots[1].clone()));
        _ = (awaiting.as_mut().poll(&mut context), woken.as_mut().poll(&mut context));
        let blocks = async { drop((parse.enter(), parent.pause())) };
        _ = pin!(blocks.in_slot(slots[2].clone())).poll(&mut context);
    });
    worker.await_pause();
    worker
}

#[test]
fn ps_top_profile_and_the_page_name_the_task_that_blocks() {
    let place = Place::new();
    let (segment, name) = (place.open(), place.segment.as_str());
    let worker = blocked_executor(&segment);
    let slots = eventually("it has run for long", || {
        Some(json(&["ps", name])).filter(|slots| slots[4]["task_seconds"].as_f64() > Some(0.1))
    });
    let column = |key: &str| json!([2, 3, 4].map(|at| &slots[at][key]));
    assert_eq!(column("task"), json!(["awaiting", "woken", "running"]));
    assert_eq!(column("polled_by"), json!([null, null, worker.pid()]));
    assert_eq!(slots[4]["progress"]["counters"], json!({"rows": 7}));

    let table = rows(&run(&["ps", name]));
    assert!(table[2].contains(" polling "), "{table:#?}");
    assert!(
        table[5].contains(" running ")
            && table[5].ends_with("s cpu:parse report 0/4 0% rows=7 GET /slow"),
        "{table:#?}"
    );

    let frame = run(&["top", name, "--interval", "100ms"]);
    assert!(frame.contains("; 1 waiting; 1 woken; 1 blocking"), "{frame}");
    assert!(
        frame.lines().find(|line| line.contains("GET /")).unwrap().contains("GET /slow"),
        "{frame}"
    );

    let profile =
        json(&["profile", name, "--for", "100ms", "--busy", "--by", "activity,task,class,stack"]);
    let rows = profile["rows"].as_array().unwrap().iter();
    let rows = Vec::from_iter(
        rows.map(|row| json!(["activity", "task", "class", "stack"].map(|key| &row[key]))),
    );
    assert_eq!(
        rows,
        [
            json!(["GET /a", "awaiting", "db", ["db:query"]]),
            json!(["GET /b", "woken", "woken", ["db:query", "woken"]]),
            json!(["GET /slow", "running", "running", ["cpu:parse"]]),
        ]
    );

    let page = run(&["metrics", name]);
    assert!(page.contains(r#"shmstat_tasks{role="",phase="woken"} 1"#), "{page}");
    let age = page
        .lines()
        .find_map(|line| line.strip_prefix(r#"shmstat_oldest_poll_age_seconds{role=""} "#));
    assert!(age.unwrap().parse::<f64>().unwrap() > 0.1);
}
