//! `shmstat push`, from a receiver's side.

use std::collections::{BTreeSet, HashSet};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use nix::sys::signal::Signal;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceResponse,
};
use opentelemetry_proto::tonic::metrics::v1::exemplar;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use shmstat::{Combine, Definition, ExportedType, Field, Segment};
use shmstat_layout::model::verbatim;
use shmstat_reader::prometheus::python;
use shmstat_test_support::{eventually, in_child, linger};

use crate::otlp::*;
use crate::support::*;

const OFTEN: &[&str] = &["--every", "10ms"];

/// A segment in which 7 jobs are done, and a receiver.
fn setup() -> (Place, Segment, Mock) {
    let place = Place::new();
    let segment = place.open();
    jobs(&segment, 7);
    (place, segment, Mock::new())
}

/// The value, the start and the time of a metric's one point.
#[track_caller]
fn run_of(request: &Request, name: &str) -> (f64, u64, u64) {
    let [point] = request.points(name) else { panic!("{}", request.numbers(name)) };
    (number(point), point.start_time_unix_nano, point.time_unix_nano)
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64
}

#[test]
fn every_field_type_arrives_with_the_totals_of_all_processes() {
    let (place, segment, mock) = setup();
    in_child(|| request(&segment, "/", 200, 0.5));
    request(&segment, "/", 200, 2.0);
    let pool = Definition::new("pool")
        .field(Field::gauge("least", Combine::Min))
        .field(Field::gauge("most", Combine::Max))
        .field(Field::gauge("last", Combine::Latest).float())
        .field(Field::gauge("each", Combine::Each).unit("widgets"))
        .field(Field::gauge("unset", Combine::Max))
        .field(Field::counter("sent").unit("bytes").help("Bytes sent."))
        .field(Field::counter("busy").float().unit("seconds").exported_name("busy_time"))
        .field(Field::histogram("size", []).exported_type(ExportedType::Summary));
    let pool = segment.register_definition(pool).unwrap();
    let record = |level: i64| {
        pool.update(&[], |update| {
            (0..4).for_each(|field| update.set(field, level));
            update.add(5, 1u64 << 62);
            update.add(6, 0.25);
            update.observe(7, 1.5);
        })
    };
    let other = linger(|| record(5));
    record(3);

    let got = mock.once(&place.segment, &[]);
    assert_eq!(got.line, "POST /v1/metrics HTTP/1.1");
    let name = format!("service.name={},", place.segment);
    assert!(got.resource().contains(&name), "{}", got.resource());
    assert!(got.metrics().all(|(scope, _)| scope == "shmstat"));
    for (name, expected) in [
        ("http_requests", "counter [] route=/,status=200 2"),
        ("http_open", "gauge [] route=/,status=200 1"),
        ("http_fastest_seconds", "gauge [s] route=/,status=200 0.5"),
        ("http_slowest_seconds", "gauge [s] route=/,status=200 2"),
        ("pool_least", "gauge [] 3"),
        ("pool_most", "gauge [] 5"),
        ("pool_last", "gauge [] 3"),
        ("pool_sent_bytes", "counter [By] 9223372036854776000"),
        ("busy_time", "counter [{seconds}] 0.5"),
        ("shmstat_up", "gauge [] 1"),
    ] {
        assert_eq!(got.numbers(name), expected);
    }
    let each = got.numbers("pool_each_widgets");
    assert!(each.contains(&format!("pid={} 5", other.pid())), "{each}");
    assert!(each.contains(&format!("pid={} 3", std::process::id())), "{each}");
    assert!(!got.has("pool_unset"));
    assert_eq!(got.metric("pool_sent_bytes").description, "Bytes sent.");
    let Data::Histogram(latency) = got.data("http_latency_seconds") else { panic!() };
    let point = &latency.data_points[0];
    assert_eq!((latency.aggregation_temporality, point.count, point.sum), (2, 2, Some(2.5)));
    assert_eq!((&*point.explicit_bounds, &*point.bucket_counts), (&[0.1, 1.0][..], &[0, 1, 1][..]));
    let Data::Summary(size) = got.data("pool_size") else { panic!() };
    assert_eq!((size.data_points[0].count, size.data_points[0].sum), (2, 3.0));
}

#[test]
fn a_translation_to_prometheus_gives_the_names_on_the_page() {
    let (place, segment, mock) = setup();
    request(&segment, "/", 200, 0.5);
    let odd = "a \"b\\\",\nc=\" d";
    let _worker = linger(|| segment.set_role(odd).unwrap());
    let got = mock.once(&place.segment, &[]);
    let translated = got.metrics().map(|(_, metric)| {
        let unit = match &*metric.unit {
            "s" => "_seconds",
            "By" => "_bytes",
            other => other,
        };
        let unit = if metric.name.ends_with(unit) { "" } else { unit };
        let is_counter = matches!(&metric.data, Some(Data::Sum(sum)) if sum.is_monotonic);
        format!("{}{unit}{}", metric.name, if is_counter { "_total" } else { "" })
    });
    let page = crate::serve::Listening::start(&["serve", &place.segment]).page();
    let names = page.lines().filter(|line| !line.starts_with('#') && !line.contains("_latency_"));
    // This process listens, for the mock.
    let names = names.filter(|line| !line.starts_with("shmstat_listen_queue_"));
    let names = names.map(|line| line.split(['{', ' ']).next().unwrap().to_owned());
    let names = BTreeSet::from_iter(names.chain(["http_latency_seconds".into()]));
    assert_eq!(BTreeSet::from_iter(translated), names);
    let processes = got.numbers("shmstat_processes");
    assert!(processes.contains(&format!("role={odd},state=idle 1")), "{processes}");
    assert_eq!(got.metric("shmstat_processes").description, "Live processes.");
}

#[test]
fn exponential_buckets_are_dense_and_exemplars_name_their_traces() {
    let (place, segment, mock) = setup();
    let fields = Definition::new("k").field(Field::exponential("size").schema(1));
    let kind = segment.register_definition(fields.field(Field::counter("calls"))).unwrap();
    for value in [1.0, 1.2, 4.0, 4.0, 0.0, -0.5] {
        kind.update(&[], |update| update.observe(0, value));
    }
    let (trace, span) = ("0aF1".repeat(8), "b2".repeat(8));
    let valid = [("trace_id", &*trace), ("span_id", &span), ("user", "ann")];
    kind.update_with_exemplar(&[], &valid, |update| update.observe(0, 3.0));
    let invalid = [("trace_id", &*span), ("span_id", "+1+1+1+1+1+1+1+1")];
    kind.update_with_exemplar(&[], &invalid, |update| update.add(1, 2u64));

    let got = mock.once(&place.segment, &[]);
    let Data::ExponentialHistogram(size) = got.data("k_size") else { panic!() };
    let point = &size.data_points[0];
    assert_eq!((size.aggregation_temporality, point.scale, point.count), (2, 1, 7));
    assert_eq!((point.zero_count, point.zero_threshold), (1, 2f64.powi(-128)));
    assert!((point.sum.unwrap() - 12.7).abs() < 1e-9);
    // Bucket i is above 2^(i/2) and up to 2^((i+1)/2).
    let sides = [&point.positive, &point.negative].map(|side| side.clone().unwrap());
    let sides = sides.map(|side| (side.offset, side.bucket_counts));
    assert_eq!(sides, [(-1, vec![1, 1, 0, 0, 3]), (-3, vec![1])]);
    let [kept] = &*point.exemplars else { panic!("{point:?}") };
    assert_eq!((&kept.trace_id, &kept.span_id), (&[0x0a, 0xf1].repeat(8), &vec![0xb2; 8]));
    assert_eq!(spelled(&kept.filtered_attributes), "user=ann");
    assert_eq!(kept.value, Some(exemplar::Value::AsDouble(3.0)));
    let kept = &got.points("k_calls")[0].exemplars[0];
    assert_eq!(
        (kept.trace_id.len(), kept.span_id.len(), kept.filtered_attributes.len()),
        (0, 0, 2)
    );

    let off = [("OTEL_METRICS_EXEMPLAR_FILTER", "always_off")];
    let _pusher = mock.push(&place.segment, &["--once"], &off);
    assert_eq!(mock.next().points("k_calls")[0].exemplars, []);
}

#[test]
fn free_labels_overflow_and_the_kinds_of_other_libraries_arrive_as_a_page_has_them() {
    let (place, segment, mock) = setup();
    let register = |definition| segment.register_definition(definition).unwrap();
    let hits = Definition::new("hits").free_labels().series_limit(2).field(Field::counter("n"));
    let hits = register(hits.help(verbatim::help("web_hits_total")));
    for labels in [&["a.b", "1", "c", "2"][..], &["c", "2", "a_b", "1", "d", ""], &["e", "3"]] {
        hits.update(labels, |update| update.add(0, 1u64));
    }
    for (name, label, exported_type) in
        [("build", "version", ExportedType::Info), ("mode", "mode", ExportedType::StateSet)]
    {
        let value = Field::gauge("value", Combine::Max).exported_name(name);
        let kind = Definition::new(name).label(label).field(value.exported_type(exported_type));
        let kind = register(kind.field(python::turn(name, 0)));
        for (turn, choice) in [(1, "old"), (2, "new")] {
            kind.update(&[choice], |update| {
                update.set(0, 1);
                update.set(1, turn);
            });
        }
    }
    let level = Field::gauge("value", Combine::Sum).unit("{request}").help("In flight.");
    let active = Definition::new("http.server.active").free_labels().field(level);
    let active = register(active.help("OpenTelemetry instrument of scope my.library"));
    active.update(&["url.scheme", "https", "empty", ""], |update| update.set(0, -2));

    let got = mock.once(&place.segment, &[]);
    let hits = "counter [] a_b=1,c=2 2; otel.metric.overflow=BoolValue(true) 1";
    assert_eq!(got.numbers("web_hits_total"), hits);
    assert_eq!(got.numbers("build_info"), "sum [] version=new 1");
    assert_eq!(got.numbers("mode"), "sum [] mode=new 1; mode=old 0");
    assert!(got.metrics().all(|(_, metric)| !metric.name.contains("turn")));
    assert_eq!(got.numbers("http.server.active"), "sum [{request}] empty=,url.scheme=https -2");
    let scoped = got.metrics().filter(|(scope, _)| *scope == "my.library");
    assert_eq!(Vec::from_iter(scoped.map(|(_, it)| &*it.description)), ["In flight."]);

    let got = mock.once(&place.segment, &["--kind", "b*", "--kind", "jobs"]);
    let names = ["build_info", "jobs_done", "shmstat_up", "mode"];
    assert_eq!(names.map(|name| got.has(name)), [true, true, true, false]);
}

#[test]
fn a_start_moves_with_a_reset_a_removal_or_a_redeploy_and_with_nothing_else() {
    let (place, before) = (Place::new(), now());
    let (segment, mock) = (place.open(), Mock::new());
    let old = Definition::new("k").label("l").field(Field::counter("n")).field(Field::maximum("m"));
    let kind = segment.register_definition(old.clone()).unwrap();
    let count = || kind.update(&["x"], |update| _ = (update.add(0, 1u64), update.observe(1, 1)));
    count();
    let _pusher = mock.push(&place.segment, OFTEN, &[]);
    let mut held = Some(mock.next());
    let (_, first, _) = run_of(held.as_ref().unwrap(), "k_n");
    assert!((before - 1_000_000_000..now()).contains(&first));
    // The time of the last push, and what the next says of `name`.
    let mut after = |name: &str, change: &dyn Fn()| {
        change();
        let (_, _, last) = run_of(&held.take().unwrap().accept(), "shmstat_up");
        let (value, start, time) = run_of(held.insert(mock.next()), name);
        (value, start, (last..time).contains(&start))
    };
    assert_eq!(after("k_n", &|| in_child(count)), (2.0, first, false));
    let reset = |args: &[&str]| _ = (run(&[&["reset", &place.segment], args].concat()), count());
    assert_eq!(after("k_n", &|| reset(&["--extremes"])), (3.0, first, false));
    assert!(after("k_m", &|| reset(&["--extremes"])).2);
    let (value, second, is_new) = after("k_n", &|| reset(&[]));
    assert_eq!((value, is_new), (1.0, true));
    assert_eq!(after("k_n", &count), (2.0, second, false));
    let remove = || _ = (run(&["remove", &place.segment, "k", "-l", "l=x"]), count());
    let (value, third, is_new) = after("k_n", &remove);
    assert_eq!((value, is_new), (1.0, true));

    let redeploy = || {
        let new = old.clone().field(Field::counter("added"));
        in_child(|| {
            let kind = place.open().register_definition(new).unwrap();
            kind.update(&["x"], |update| update.add(2, 4u64));
        });
        place.open().register_definition(old.clone().field(Field::counter("added"))).unwrap();
    };
    let (value, fourth, is_new) = after("k_added", &redeploy);
    assert_eq!((value, is_new), (4.0, true));
    assert_eq!(after("k_added", &|| ()), (4.0, fourth, false));
    assert_eq!(after("k_n", &|| ()), (1.0, third, false));
}

#[test]
fn it_follows_the_name_through_restores_and_restarts_and_sends_each_segments_last_totals() {
    let (place, mock) = (Place::new(), Mock::new());
    let (name, file) = (&*place.segment, &*place.path("saved.json"));
    let work = |done| in_child(|| jobs(&place.open(), done));
    let pusher = mock.push(name, OFTEN, &[]);
    let down = mock.next();
    assert_eq!((down.metrics().count(), &*down.numbers("shmstat_up")), (1, "gauge [] 0"));
    work(7);
    down.accept();
    let held = mock.next();
    let (_, first, _) = run_of(&held, "jobs_done");
    // The old segment's last push, the new one's first, and that request unanswered.
    let replace = |held: Request, create: &dyn Fn()| {
        run(&["rm", name]);
        create();
        held.accept();
        let (last, next) = (mock.next().accept(), mock.next());
        (run_of(&last, "jobs_done"), run_of(&next, "jobs_done"), next)
    };
    let restore = || _ = run(&["restore", name, file]);

    run(&["save", name, file]);
    let (_, (value, start, _), held) = replace(held, &restore);
    assert_eq!((value, start), (7.0, first), "nothing was lost, so it carries on");

    work(2);
    let (last, (value, start, time), held) = replace(held, &restore);
    assert_eq!((last.0, last.1), (9.0, first));
    assert_eq!((value, start), (7.0, time), "it has fallen, but not to zero");
    held.accept();
    let held = mock.next();
    assert_eq!(run_of(&held, "jobs_done").1, start);

    let (last, (value, start, time), held) = replace(held, &|| work(20));
    assert!(value == 20.0 && (last.2..time).contains(&start));
    assert!(run_of(&held, "shmstat_dropped_updates").1 >= last.2);
    let said = pusher.stderr();
    assert!(said.contains("shows as down") && said.lines().count() == 2, "{said}");
}

#[test]
fn a_signal_brings_a_last_push() {
    let (place, segment, mock) = setup();
    for (signal, total) in [(Signal::SIGTERM, 8.0), (Signal::SIGINT, 9.0)] {
        let pusher = mock.push(&place.segment, &[], &[("OTEL_METRIC_EXPORT_INTERVAL", "600000")]);
        let first = mock.next();
        jobs(&segment, 1);
        first.accept();
        pusher.signal(signal);
        assert_eq!(run_of(&mock.next().accept(), "jobs_done").0, total);
        assert_eq!(pusher.wait().success(), format!("Pushing to {} every 10m\n", mock.url));
    }
}

#[test]
fn what_may_pass_is_sent_again_after_a_pause_that_grows_or_that_the_receiver_chose() {
    let (place, _segment, _) = setup();
    let once = |script: &(dyn Fn(&Mock) + Sync)| {
        let mock = Mock::new();
        let pusher = mock.push(&place.segment, &["--once"], &[]);
        script(&mock);
        pusher.wait().success();
    };
    let retried = |mock: &Mock, first: Request, fail: &dyn Fn(Request) -> Request, least| {
        let began = Instant::now();
        let (first, second) = (fail(first), mock.next());
        assert!(began.elapsed() >= Duration::from_millis(least), "{:?}", began.elapsed());
        assert_eq!(first.message, second.message);
        second
    };
    let in_three_seconds = |request: Request| {
        let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
        request.answer(503, &format!("Retry-After: {date}\r\n"), &[])
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            once(&|mock| {
                let second = retried(mock, mock.next(), &Request::hang_up, 250);
                let third = retried(mock, second, &|it| it.answer(502, "", &[]), 500);
                retried(mock, third, &|it| it.answer(504, "", &[]), 1000).accept();
            })
        });
        scope.spawn(|| {
            once(&|mock| _ = retried(mock, mock.next(), &in_three_seconds, 1900).accept())
        });
        once(&|mock| {
            let throttle = |it: Request| it.answer(429, "Retry-After: 2\r\n", &[]);
            retried(mock, mock.next(), &throttle, 2000).accept();
        });
    });
}

#[test]
fn a_refusal_is_not_sent_again_and_is_told_without_secrets() {
    let (place, _segment, mock) = setup();
    let url = mock.url.replace("//", "//ann:hunter%402@") + "/hunter3/?key=hunter4";
    let answered = |status, headers: &str, body: &[u8]| {
        let args = ["push", &place.segment, "--once", "--otlp", &url];
        let pusher = start_with(&args, &[("OTEL_EXPORTER_OTLP_HEADERS", "key=Bearer%20hunter5")]);
        let request = mock.next().answer(status, headers, body);
        assert_eq!(request.line, "POST /hunter3/v1/metrics?key=hunter4 HTTP/1.1");
        assert_eq!(request.headers["authorization"], "Basic YW5uOmh1bnRlckAy");
        let output = pusher.wait();
        assert!(mock.is_unused() && !format!("{output:?}").contains("hunter"), "{output:?}");
        output
    };
    let message = "bad hunter@2 hunter3 hunter4 hunter5\x1b[2J";
    let status = [&[0x12, message.len() as u8], message.as_bytes()].concat();
    for code in [400, 401, 408, 413, 500] {
        let answer = format!("{} answered {code}", mock.url);
        answered(code, "", &status).failure(&[&answer, r": bad *** *** *** ***\u{1b}[2J"]);
    }
    answered(307, &format!("Location: {}/a\r\n", mock.url), &[]).failure(&["307", "check the URL"]);
    answered(429, "Retry-After: 99999999999999\r\n", &[]).failure(&["429"]);
    let partial = |rejected_data_points| {
        let partial =
            ExportMetricsPartialSuccess { rejected_data_points, error_message: "old".into() };
        ExportMetricsServiceResponse { partial_success: Some(partial) }.encode_to_vec()
    };
    answered(200, "", &partial(3)).failure(&["rejected 3", ": old"]);
    let warned = answered(200, "", &partial(0));
    assert!(warned.code == Some(0) && warned.stderr.ends_with("warns: old\n"), "{warned:?}");
}

#[test]
fn after_an_outage_the_receiver_gets_the_present_totals_and_no_backlog() {
    let (place, segment, mock) = setup();
    // The pause outlasts the timeout, so the request is given up.
    let pusher = mock.push(&place.segment, OFTEN, &[("OTEL_EXPORTER_OTLP_TIMEOUT", "5000")]);
    let (_, start, _) = run_of(&mock.next().accept(), "jobs_done");
    let (held, began) = (mock.next(), Instant::now());
    jobs(&segment, 5);
    held.answer(503, "Retry-After: 5\r\n", &[]);
    let (value, later, _) = run_of(&mock.next().accept(), "jobs_done");
    assert!(began.elapsed() >= Duration::from_secs(5));
    assert_eq!((value, later), (12.0, start));
    let said = eventually("it says so", || Some(pusher.stderr()).filter(|it| it.contains("again")));
    assert!(said.lines().next().unwrap().contains("503"), "{said}");
}

#[test]
fn a_receiver_that_is_absent_or_silent_is_given_up_after_the_timeout() {
    let (place, _segment, silent) = setup();
    // It holds a port, and refuses connections.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let absent = format!("http://{}", closed.local_addr().unwrap());
    for url in [&absent, &silent.url] {
        let timeout = [("OTEL_EXPORTER_OTLP_METRICS_TIMEOUT", "200")];
        let pusher = start_with(&["push", &place.segment, "--once", "--otlp", url], &timeout);
        pusher.wait().failure(&["cannot reach", url]);
    }
}

#[test]
fn a_large_segment_goes_in_bounded_batches_of_which_a_bad_one_stops_no_other() {
    const SERIES: usize = 4000;
    let (place, segment, mock) = setup();
    let kind = Definition::new("k").label("l").series_limit(5000).field(Field::counter("n"));
    let kind = segment.register_definition(kind).unwrap();
    (0..SERIES).for_each(|at| kind.update(&[&format!("{at:250}")], |it| it.add(0, 1u64)));
    let pusher = mock.push(&place.segment, &["--once"], &[]);
    let mut requests = vec![mock.next().answer(400, "", &[])];
    while !requests.last().unwrap().has("shmstat_up") {
        requests.push(mock.next().accept());
    }
    pusher.wait().failure(&["400"]);
    assert_eq!(requests.len(), 3);
    assert!(requests.iter().all(|it| it.message.encoded_len() < 520 << 10));
    assert!(requests.iter().all(|it| it.resource() == requests[0].resource()));
    let points = Vec::from_iter(requests.iter().flat_map(|it| it.points("k_n")));
    let distinct: HashSet<_> = points.iter().map(|it| spelled(&it.attributes)).collect();
    assert_eq!((points.len(), distinct.len()), (SERIES, SERIES));
}

#[test]
fn the_standard_variables_are_obeyed_and_those_for_metrics_win() {
    let (place, _segment, mock) = setup();
    let (base, whole) = (format!("{}/base/", mock.url), format!("{}/whole", mock.url));
    let general = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*base),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", ""),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=1, Api-Key = x%2Cy== ,"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=a,service.instance.id=b%20c,host.name=d"),
    ];
    let specific = [
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", &*whole),
        ("OTEL_EXPORTER_OTLP_METRICS_HEADERS", "b=2"),
        ("OTEL_EXPORTER_OTLP_METRICS_COMPRESSION", "none"),
        ("OTEL_SERVICE_NAME", "shop"),
    ];
    let sent = |variables: &[(&str, &str)]| {
        let pusher = start_with(&["push", &place.segment, "--once"], variables);
        let request = mock.next().accept();
        pusher.wait().success();
        let header = |name| request.headers.get(name).map_or("-", |value| value);
        let headers = ["api-key", "b", "content-encoding"].map(header).join(" ");
        format!("{} {headers} {}", request.line, request.resource())
    };
    let resource = |name| {
        format!(
            "host.name=d,service.instance.id=b c,service.name={name},telemetry.sdk.name=shmstat"
        )
    };
    let expected = format!("POST /base/v1/metrics HTTP/1.1 x,y== - gzip {}", resource("a"));
    assert_eq!(sent(&general), expected);
    let expected = format!("POST /whole HTTP/1.1 - 2 - {}", resource("shop"));
    assert_eq!(sent(&[&general[..], &specific].concat()), expected);
}

#[test]
fn what_cannot_be_done_is_said() {
    let (place, _segment, mock) = setup();
    let start = |name, value| {
        let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*mock.url), (name, value)];
        start_with(&["push", &place.segment, "--once"], &variables)
    };
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=1,Bearer hunter2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=hunter2%0A"),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "hunter2"),
        ("OTEL_RESOURCE_ATTRIBUTES", "shop"),
    ] {
        let output = start(name, value).wait();
        assert!(!output.stderr.contains("hunter2"), "{output:?}");
        output.failure(&[name]);
    }
    let disabled = start("OTEL_SDK_DISABLED", "True").wait();
    assert!(disabled.code == Some(0) && disabled.stderr.contains("nothing is sent"));
    mock.push(&place.path("none"), &["--once"], &[]).wait().failure(&["none"]);
    mock.push(VERSION_1, &[], &[]).wait().failure(&["snapshot file"]);
    assert!(mock.is_unused());

    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "5s"),
        ("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
        ("OTEL_SDK_DISABLED", "1"),
    ] {
        let pusher = start(name, value);
        mock.next().accept();
        let output = pusher.wait();
        let warning = format!("shmstat: {name}={value} is ignored: ");
        assert!(output.code == Some(0) && output.stderr.starts_with(&warning), "{output:?}");
    }
}

/// Makes `NAME.pem` and `NAME.key`, signed by `ca.pem` if it is `for_loopback`.
fn certificate(place: &Place, name: &str, for_loopback: bool) -> [String; 2] {
    let mut args = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -out {name}.pem -keyout {name}.key"
    );
    if for_loopback {
        args += " -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 \
                 -addext basicConstraints=CA:FALSE";
    }
    let mut openssl = Command::new("openssl");
    openssl.args(args.split(' ')).current_dir(place.path(""));
    let output = Running::spawn(openssl, |_| ()).wait();
    assert_eq!(output.code, Some(0), "{output:?}");
    ["pem", "key"].map(|end| place.path(&format!("{name}.{end}")))
}

#[test]
fn tls_checks_the_receiver_and_shows_the_clients_certificate() {
    let (place, _segment, _) = setup();
    let [[ca, _], [stranger, _]] = ["ca", "stranger"].map(|it| certificate(&place, it, false));
    let [[server, server_key], [client, key]] =
        ["server", "client"].map(|it| certificate(&place, it, true));
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&ca).unwrap()).unwrap();
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
    let config = rustls::ServerConfig::builder_with_provider(provider);
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(clients.build().unwrap());
    let chain = vec![CertificateDer::from_pem_file(&server).unwrap()];
    let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_file(&server_key).unwrap());
    let mock = Mock::secure(config.unwrap());
    let push = |trust: (&str, &str), key: &str| {
        let shown = ("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &*client);
        mock.push(
            &place.segment,
            &["--once"],
            &[trust, shown, ("OTEL_EXPORTER_OTLP_CLIENT_KEY", key)],
        )
    };
    let (own, system) = ("OTEL_EXPORTER_OTLP_CERTIFICATE", "SSL_CERT_FILE");
    for variable in [own, system] {
        let pusher = push((variable, &ca), &key);
        assert_eq!(mock.next().accept().numbers("jobs_done"), "counter [] 7");
        pusher.wait().success();
        let pusher = push((variable, &stranger), &key);
        assert!(mock.try_next().is_err());
        pusher.wait().failure(&["TLS with", "UnknownIssuer"]);
    }
    push((own, &ca), &server_key).wait().failure(&["CLIENT_KEY cannot be used with"]);
    push((own, &ca), "").wait().failure(&["needs both"]);
    push((own, &ca), &ca).wait().failure(&["no unencrypted PEM key"]);
    push((own, &key), &key).wait().failure(&[own, "no PEM certificates"]);
    push((own, &place.path("none")), &key).wait().failure(&[own, "cannot read"]);
}
