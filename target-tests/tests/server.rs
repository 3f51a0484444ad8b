//! A server's whole use of the crate. `scripts/link-targets` links it for other platforms, and runs it
//! as a 32-bit program, which must record nothing.

use std::time::Duration;

use shmstat::reader::prometheus::{Format, Page};
use shmstat::{
    AlwaysOnOptions, Counter, Definition, ExponentialHistogram, Field, Gauge, Handle, Kind, Labels,
    Reader, Segment, Selection,
};

const RECORDS: bool = cfg!(all(
    any(target_os = "linux", target_os = "macos", target_os = "freebsd"),
    target_pointer_width = "64"
));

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
fn a_server_sets_up_anywhere_and_records_where_it_can() -> Result<(), Box<dyn std::error::Error>> {
    static OF_A_LIBRARY: Handle<Http> = Handle::new();
    let folder = std::env::temp_dir().join(format!("shmstat-target-{}", std::process::id()));
    std::fs::create_dir(&folder)?;
    let (path, saved) = (folder.join("segment"), folder.join("saved.json"));
    let options = Segment::options().max_size(16 << 30).private_texts().restore_file(&saved);
    drop((options.create(&path)?, options.open(&path)?, options.create_afresh(&path)?));
    let segment = options.open_or_create(&path)?;
    segment.set_default()?;
    segment.set_role("web")?;
    let checkpoints = segment.checkpoint_every(&saved, Duration::from_secs(3600), |_| panic!())?;
    let sampler = segment.start_sampler(&AlwaysOnOptions::new())?;
    let (http, query) = (segment.register::<Http>()?, segment.wait_event("db:query")?);
    // More than there is room for where it does not record.
    for number in 0..500 {
        let kind = Definition::new(format!("kind{number}")).label("id").field(Field::counter("n"));
        segment.register_definition(kind)?.series(&["a"]).add(0, 1);
    }

    segment.reset(&Selection::everything())?;
    segment.state("busy")?.set();
    let task = segment.task_slot();
    let _guards = (segment.activity("GET /"), query.enter(), task.activity("a"), task.wait(&query));
    segment.progress("job", 3).advance(1);
    http.update(Request { route: "/" }, answer);
    http.series(Request { route: "/" }).update(answer);
    OF_A_LIBRARY.update(Request { route: "/" }, answer);
    segment.set_data("http", b"data")?;
    checkpoints.finish()?;
    sampler.finish()?;

    let snapshot = segment.reader().snapshot()?;
    let page = Page::read(&segment.reader())?.encode(Format::Text);
    let shown =
        snapshot.slots.iter().filter(|slot| slot.activity.is_some() || !slot.waits.is_empty());
    assert_eq!(shown.count(), if RECORDS { 2 } else { 0 });
    assert_eq!(page.contains("http_requests_total{route=\"/\"} 3\n"), RECORDS);
    assert_eq!(snapshot.kinds.iter().any(|kind| !kind.series.is_empty()), RECORDS);
    assert_eq!(snapshot.shortages.dropped_updates, 0);
    match Reader::open(&path) {
        Ok(_) => std::fs::remove_file(saved)?,
        Err(error) => assert!(!RECORDS && error.to_string().contains("only on 64-bit"), "{error}"),
    }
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
