//! `shmstat metrics`, and the call behind it.

use shmstat::{Combine, Definition, ExportedType, Field, Segment, Selection, Snapshot};
use shmstat_reader::prometheus::{Format, Page};
use shmstat_test_support::{in_child, linger};

use crate::support::*;

fn snapshot(segment: &Segment) -> Snapshot {
    segment.reader().snapshot().unwrap()
}

fn kinds(segment: &Segment, format: Format) -> String {
    Page::new().kinds(&snapshot(segment)).encode(format)
}

/// The lines of `page` that are samples and start with `start`.
pub fn samples<'a>(page: &'a str, start: &str) -> Vec<&'a str> {
    page.lines().filter(|line| line.starts_with(start) && !line.starts_with('#')).collect()
}

/// The value of the series that is written just so.
#[track_caller]
pub fn value(page: &str, series: &str) -> f64 {
    let found = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("no {series} in\n{page}")).parse().unwrap()
}

#[test]
fn each_type_of_field_is_exported_by_convention() {
    let place = Place::new();
    let segment = place.open();
    in_child(|| request(&segment, "/cart", 200, 2.0));
    request(&segment, "/cart", 200, 0.5);
    let expected = r#"# HELP http_fastest_seconds HTTP traffic.
# TYPE http_fastest_seconds gauge
http_fastest_seconds{route="/cart",status="200"} 0.5
# HELP http_latency_seconds HTTP traffic.
# TYPE http_latency_seconds histogram
http_latency_seconds_sum{route="/cart",status="200"} 2.5
http_latency_seconds_count{route="/cart",status="200"} 2
http_latency_seconds_bucket{le="0.1",route="/cart",status="200"} 0
http_latency_seconds_bucket{le="1.0",route="/cart",status="200"} 1
http_latency_seconds_bucket{le="+Inf",route="/cart",status="200"} 2
# HELP http_open HTTP traffic.
# TYPE http_open gauge
http_open{route="/cart",status="200"} 1
# HELP http_requests_total HTTP traffic.
# TYPE http_requests_total counter
http_requests_total{route="/cart",status="200"} 2
# HELP http_slowest_seconds HTTP traffic.
# TYPE http_slowest_seconds gauge
http_slowest_seconds{route="/cart",status="200"} 2.0
"#;
    assert_eq!(kinds(&segment, Format::Text), expected);
    let page = run(&["metrics", &place.segment]);
    assert!(page.starts_with(expected) && !page.contains("# EOF"), "{page}");

    let open = run(&["metrics", &place.segment, "--openmetrics"]);
    assert_eq!(samples(&open, "http"), samples(&page, "http"));
    assert!(open.contains("# TYPE http_requests counter\n") && open.ends_with("\n# EOF\n"));
    assert!(open.contains("histogram\n# UNIT http_latency_seconds seconds\n"), "{open}");

    let file = place.path("saved.json");
    run(&["save", &place.segment, &file]);
    assert!(run(&["metrics", &file]).starts_with(expected));
    fails(&["metrics", &place.path("missing")], &["no such segment"]);
}

#[test]
fn summaries_infos_and_state_sets_keep_their_names_and_types() {
    let segment = Segment::unnamed().unwrap();
    let register = |name: &str, labels: [&str; 2], field: Field, exported_type| {
        let field = field.exported_name(name).exported_type(exported_type).help("A \"b\"\\\nc");
        let definition = labels.into_iter().fold(Definition::new(name), Definition::label);
        segment.register_definition(definition.field(field)).unwrap()
    };
    let flag = || Field::gauge("on", Combine::Latest);
    let size = register("job:size", ["a", "b"], Field::histogram("h", []), ExportedType::Summary);
    size.series(&["1", "2"]).observe(0, 1.5);
    let build = register("build", ["a", "version"], flag(), ExportedType::Info);
    build.series(&["1", "old"]).set(0, 0);
    build.series(&["1", "new"]).set(0, 1);
    let phase = register("phase", ["phase", "task"], flag(), ExportedType::StateSet);
    for (state, task, on) in [("up", "x", 7), ("down", "x", 0), ("up", "y", 0), ("down", "y", 1)] {
        phase.series(&[state, task]).set(0, on);
    }
    let expected = r#"# HELP build A \"b\"\\\nc
# TYPE build info
build_info{a="1",version="new"} 1
# HELP job:size A \"b\"\\\nc
# TYPE job:size summary
job:size_sum{a="1",b="2"} 1.5
job:size_count{a="1",b="2"} 1
# HELP phase A \"b\"\\\nc
# TYPE phase stateset
phase{task="x",phase="down"} 0
phase{task="x",phase="up"} 1
phase{task="y",phase="down"} 1
phase{task="y",phase="up"} 0
"#;
    assert_eq!(kinds(&segment, Format::OpenMetrics), format!("{expected}# EOF\n"));
    let mut joined = String::from("other 1\n");
    Page::new().kinds(&snapshot(&segment)).append_to(&mut joined, Format::OpenMetrics);
    assert_eq!(joined, format!("other 1\n{expected}"));

    let text = expected.replace("\\\"", "\"").replace(" build ", " build_info ");
    let text = text.replace(" info\n", " gauge\n").replace(" stateset\n", " gauge\n");
    assert_eq!(kinds(&segment, Format::Text), text);
}

#[test]
fn a_bound_has_its_canonical_spelling_in_both_formats() {
    let segment = Segment::unnamed().unwrap();
    let bounds = [-2e6, -1.0, 0.0, 2.5e-5, 1e-4, 100_000.0, 1e6, 1_048_576.0, 1e100];
    let definition = Definition::new("a").label("id").field(Field::histogram("b", bounds));
    let sizes = segment.register_definition(definition).unwrap();
    ["1", "2"].into_iter().for_each(|id| sizes.series(&[id]).observe(0, 1));
    let expected = "-2e+06 -1.0 0.0 2.5e-05 0.0001 100000.0 1e+06 1.048576e+06 1e+100 +Inf";
    for format in [Format::Text, Format::OpenMetrics] {
        let page = kinds(&segment, format);
        let spelled = samples(&page, "a_b_bucket").into_iter().flat_map(|s| s.split('"').nth(1));
        assert_eq!(Vec::from_iter(spelled).join(" "), format!("{expected} {expected}"));
    }
}

#[test]
fn only_a_gauge_that_asks_is_labelled_by_pid() {
    let segment = Segment::unnamed().unwrap();
    let definition = Definition::new("pool").field(Field::gauge("size", Combine::Each));
    let pool = segment.register_definition(definition.field(Field::counter("uses"))).unwrap();
    let pool = pool.series(&[]);
    in_child(|| pool.set(0, 9));
    let (setter, _other) = (linger(|| pool.set(0, 3)), linger(|| pool.add(1, 1)));
    let page = Page::of(&snapshot(&segment)).encode(Format::Text);
    let by_pid: Vec<_> = samples(&page, "").into_iter().filter(|s| s.contains("pid")).collect();
    assert_eq!(by_pid, [format!("pool_size{{pid=\"{}\"}} 3", setter.pid())]);

    let mut containers = snapshot(&segment);
    let shares = &mut containers.kinds[0].series[0].shares;
    shares.retain(|share| share.process.pid == setter.pid());
    shares.push(shares[0].clone());
    for (share, namespace) in shares.iter_mut().zip(1..) {
        (share.process.pid, share.process.pid_namespace) = (7, namespace);
    }
    assert_eq!(
        samples(&Page::of(&containers).encode(Format::Text), "pool_size"),
        [1, 2].map(|at| format!("pool_size{{pid=\"7\",shmstat_pid_namespace=\"{at}\"}} 3"))
    );
}

#[test]
fn free_labels_make_valid_and_distinct_series_and_lose_no_count() {
    let segment = Segment::unnamed().unwrap();
    let definition = Definition::new("free").free_labels().field(Field::counter("calls"));
    let free = segment.register_definition(definition.field(Field::histogram("h", []))).unwrap();
    let lists: [&[&str]; 7] = [
        &["b", "2", "a.b", "1"],
        &["a_b", "1", "b", "2"],
        &["a_b", "1", "b", "2", "c", ""],
        &["x", "1", "x", "2"],
        &["le", "1", "__name__", "n", "", "e", "shmstat_overflow", "true", "9", "d"],
        &[],
        &["odd"],
    ];
    lists.into_iter().for_each(|labels| free.series(labels).add(0, 1));
    assert_eq!(
        samples(&kinds(&segment, Format::Text), "free_calls"),
        [
            "free_calls_total 1",
            r#"free_calls_total{_9="d",exported_="e",exported___name__="n",exported_le="1",exported_shmstat_overflow="true"} 1"#,
            r#"free_calls_total{a_b="1",b="2"} 3"#,
            r#"free_calls_total{shmstat_overflow="true"} 1"#,
            r#"free_calls_total{x="2"} 1"#,
        ]
    );
}

#[test]
fn of_two_kinds_that_got_in_with_one_name_the_older_keeps_it() {
    let segment = Segment::unnamed().unwrap();
    request(&segment, "/", 200, 0.5);
    let mut both = snapshot(&segment);
    segment.remove(&Selection::kind("http")).unwrap();
    let gauges = ["http_latency_seconds_count", "fine"]
        .map(|name| Field::gauge(name, Combine::Sum).exported_name(name));
    let rival = gauges.into_iter().fold(Definition::new("a"), Definition::field);
    segment.register_definition(rival).unwrap().update(&[], |update| {
        (0..2).for_each(|field| update.set(field, 77));
    });
    both.kinds.splice(0..0, snapshot(&segment).kinds);

    let page = Page::of(&both).encode(Format::Text);
    assert_eq!(
        samples(&page, "http_latency_seconds_count"),
        [r#"http_latency_seconds_count{route="/",status="200"} 1"#]
    );
    assert_eq!(value(&page, "fine"), 77.0);
    assert_eq!(
        samples(&page, "shmstat_name_collision"),
        [r#"shmstat_name_collision{kind="a",field="http_latency_seconds_count"} 1"#]
    );
}

#[test]
fn own_metrics_tell_of_processes_exits_and_shortages_and_of_no_activity_text() {
    let segment = Segment::unnamed().unwrap();
    let idle = segment.idle_state("resting").unwrap();
    segment.set_role("master").unwrap();
    let worker = |work: &dyn Fn()| {
        linger(|| {
            segment.set_role("worker").unwrap();
            work();
        })
    };
    let _workers = [
        worker(&|| idle.set()),
        worker(&|| idle.set()),
        worker(&|| {
            let task = Box::leak(Box::new(segment.task_slot()));
            std::mem::forget(task.activity("GET /?token=secret"));
        }),
    ];
    worker(&|| request(&segment, "/", 200, f64::NAN)).kill();

    let snapshot = snapshot(&segment);
    let page = Page::new().own_metrics(&snapshot).encode(Format::Text);
    assert_eq!(samples(&page, "shmstat_"), samples(&page, ""));
    assert!(!page.contains("secret"));
    assert_eq!(
        samples(&page, "shmstat_processes"),
        [
            r#"shmstat_processes{role="master",state="idle"} 1"#,
            r#"shmstat_processes{role="worker",state="active"} 1"#,
            r#"shmstat_processes{role="worker",state="resting"} 2"#,
        ]
    );
    let busy = snapshot.slots.iter().find(|slot| !slot.is_idle()).unwrap();
    let age = snapshot.age(busy.current_activity().unwrap().since).as_secs_f64();
    let of_role = |name, role: &str| value(&page, &format!("shmstat_{name}{{role=\"{role}\"}}"));
    assert_eq!(of_role("oldest_activity_age_seconds", &busy.role), age);
    assert_eq!(of_role("oldest_activity_age_seconds", "master"), 0.0);
    assert_eq!((of_role("busy_slots", &busy.role), of_role("busy_slots", "master")), (1.0, 0.0));
    assert_eq!(value(&page, r#"shmstat_exits_total{exit="unexplained"}"#), 1.0);
    assert_eq!(value(&page, r#"shmstat_shortages_total{cause="values"}"#), 3.0);
    assert_eq!(samples(&page, "shmstat_shortages").len(), snapshot.shortages.iter().count() - 1);
    assert_eq!(value(&page, "shmstat_dropped_updates_total"), 0.0);
    assert_eq!(value(&page, "shmstat_segment_size_bytes"), snapshot.segment.size as f64);
    assert_eq!(value(&page, r#"shmstat_series{kind="http"}"#), 1.0);
}

#[test]
fn the_format_is_the_one_that_the_client_weighs_most() {
    let prometheus = "application/openmetrics-text;version=1.0.0,\
        application/openmetrics-text;version=0.0.1;q=0.75,text/plain;version=0.0.4;q=0.5,*/*;q=0.1";
    for accept in [prometheus, "Application/OpenMetrics-Text; version=\"1.0.0\""] {
        assert_eq!(Format::negotiate(accept), Format::OpenMetrics, "{accept}");
    }
    for accept in [
        "",
        "text/html,*/*;q=0.8",
        "application/openmetrics-text;q=0",
        "application/openmetrics-text;q=0.2, text/plain",
        "application/openmetrics-text;version=2.0.0",
        ";=,q=;,",
    ] {
        assert_eq!(Format::negotiate(accept), Format::Text, "{accept}");
    }
}
