//! The crate on a platform that shmstat does not run on. `scripts/test-targets` runs this with
//! `--cfg inert`, and as a 32-bit program.
#![cfg(any(inert, windows, target_pointer_width = "32"))]

use std::time::Duration;

use shmstat::reader::prometheus::{Format, Page};
use shmstat::{
    AlwaysOnOptions, Counter, Definition, ExponentialHistogram, Field, Gauge, Handle, Kind, Labels,
    Reader, Segment, Selection, Shortages,
};

#[derive(Labels)]
struct Request<'a> {
    route: &'a str,
}

#[derive(Kind)]
#[kind(labels = Request)]
struct Http {
    requests: Counter,
    open: Gauge,
    latency: ExponentialHistogram,
}

fn answer(http: &mut Http) {
    http.requests.inc();
    http.open.inc();
    http.latency.observe(0.1);
}

#[test]
fn a_whole_server_sets_up_and_records_nothing() -> Result<(), Box<dyn std::error::Error>> {
    static OF_A_LIBRARY: Handle<Http> = Handle::new();
    let folder = std::env::temp_dir().join(format!("shmstat-inert-{}", std::process::id()));
    std::fs::create_dir(&folder)?;
    let (path, saved) = (folder.join("segment"), folder.join("saved.json"));
    let options = Segment::options().max_size(16 << 30).private_texts().restore_file(&saved);
    let _others = (options.open(&path)?, options.create(&path)?, options.create_afresh(&path)?);
    let segment = options.open_or_create(&path)?;
    segment.set_default()?;
    segment.set_role("web")?;
    let checkpoints = segment.checkpoint_every(&saved, Duration::from_millis(1), |_| panic!())?;
    let sampler = segment.start_sampler(&AlwaysOnOptions::new())?;
    let (http, query) = (segment.register::<Http>()?, segment.wait_event("db:query")?);
    // More than its memory has room for.
    for number in 0..2000 {
        let kind = Definition::new(format!("kind{number}")).label("id").field(Field::counter("n"));
        segment.register_definition(kind)?.series(&["a"]).add(0, 1);
    }

    segment.state("busy")?.set();
    let task = segment.task_slot();
    let _guards = (segment.activity("GET /"), query.enter(), task.activity("a"), task.wait(&query));
    segment.progress("job", 3).advance(1);
    http.update(Request { route: "/" }, answer);
    http.series(Request { route: "/" }).update(answer);
    OF_A_LIBRARY.update(Request { route: "/" }, answer);
    segment.set_data("http", b"data")?;
    segment.reset(&Selection::all())?;
    checkpoints.finish()?;
    sampler.finish()?;

    let snapshot = segment.reader().snapshot()?;
    assert!(snapshot.kinds.iter().all(|kind| kind.series.is_empty()));
    assert!(snapshot.slots.iter().all(|slot| slot.activity.is_none() && slot.waits.is_empty()));
    assert_eq!(snapshot.shortages.dropped_updates, Shortages::default().dropped_updates);
    assert!(!Page::read(&segment.reader())?.encode(Format::Text).contains("route="));
    assert!(Reader::open(&path).unwrap_err().to_string().contains("only on 64-bit Linux"));
    Segment::unlink(&path)?;
    // It fails unless the folder is empty.
    Ok(std::fs::remove_dir(folder)?)
}

#[test]
fn a_mistake_is_an_error_as_anywhere() {
    let segment = Segment::unnamed().unwrap();
    assert!(segment.wait_event("no class").is_err());
    assert!(segment.register_definition(Definition::new("no_fields")).is_err());
    assert!(Segment::open_or_create("").is_err());
}
