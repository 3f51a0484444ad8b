//! `shmstat serve`, from a client's side.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use flate2::read::GzDecoder;
use nix::sys::signal::Signal;
use shmstat::{Combine, Definition, Field, Segment};
use shmstat_test_support::{eventually, fork, linger};

use crate::metrics::{samples, value};
use crate::support::*;

const OPENMETRICS: &str = "Accept: application/openmetrics-text; version=1.0.0\r\n";

/// A command that listens on a free port of loopback.
pub struct Listening {
    pub process: Running,
    pub address: SocketAddr,
}

impl Listening {
    pub fn start(args: &[&str]) -> Self {
        let process = Running::start(&[args, &["--listen", "127.0.0.1:0"]].concat());
        let address = eventually("it says where it listens", || {
            process.stdout().split_once("://")?.1.split_once('/')?.0.parse().ok()
        });
        Self { process, address }
    }

    pub fn page(&self) -> String {
        let (head, body) = get(self.address, "/metrics", "");
        assert!(head.starts_with("http/1.0 200"), "{head}");
        String::from_utf8(body).unwrap()
    }
}

pub fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// What arrives until the server closes the connection, even if it does so abruptly.
pub fn rest(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    bytes
}

/// The head, in lower case, and the body.
fn exchange(address: SocketAddr, request: &str) -> (String, Vec<u8>) {
    let mut head = rest(send(address, request));
    let end = head.windows(4).position(|bytes| bytes == b"\r\n\r\n");
    let body = head.split_off(end.map_or(head.len(), |end| end + 4));
    (String::from_utf8(head).unwrap().to_lowercase(), body)
}

pub fn get(address: SocketAddr, path: &str, headers: &str) -> (String, Vec<u8>) {
    exchange(address, &format!("GET {path} HTTP/1.0\r\n{headers}\r\n"))
}

#[test]
fn it_negotiates_format_and_compression_and_answers_nothing_else() {
    let place = Place::new();
    let segment = place.open();
    jobs(&segment, 3);
    let _request = segment.activity("GET /?token=secret");
    let exporter = Listening::start(&["serve", &place.segment, "--sample"]);
    let address = exporter.address;

    let (head, body) = get(address, "/metrics?x=1", "Accept-Encoding: br, gzip;q=0\r\n");
    assert!(head.contains("content-type: text/plain; version=0.0.4"), "{head}");
    let page = String::from_utf8(body).unwrap();
    assert_eq!((value(&page, "jobs_done_total"), value(&page, "shmstat_up")), (3.0, 1.0));
    assert!(!page.contains("secret") && !page.contains("# EOF"));

    jobs(&segment, 1);
    let (head, body) = get(address, "/metrics", &format!("{OPENMETRICS}Accept-Encoding: GZIP\r\n"));
    assert!(head.contains("content-type: application/openmetrics-text; version=1.0.0"), "{head}");
    assert!(head.contains("content-encoding: gzip"), "{head}");
    let page = std::io::read_to_string(GzDecoder::new(&body[..])).unwrap();
    assert!(page.ends_with("# EOF\n") && value(&page, "jobs_done_total") == 4.0, "{page}");

    let long = format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(40_000));
    for (request, status, has_body) in [
        ("HEAD /metrics HTTP/1.1\r\n\r\n", "200", false),
        ("GET / HTTP/1.1\r\n\r\n", "200", true),
        ("GET /ps HTTP/1.1\r\n\r\n", "404", true),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 99999999999\r\n\r\n", "405", true),
        ("nonsense\r\n\r\n", "400", false),
        (&long, "431", false),
    ] {
        let (head, body) = exchange(address, request);
        assert_eq!((head.split(' ').nth(1), !body.is_empty()), (Some(status), has_body), "{head}");
    }
}

#[test]
fn it_waits_for_a_segment_follows_a_new_one_and_shows_an_unreadable_one_as_down() {
    let place = Place::new();
    let exporter = Listening::start(&["serve", &place.segment]);
    let assert_down = || assert_eq!(samples(&exporter.page(), ""), ["shmstat_up 0.0"]);
    let done = || value(&exporter.page(), "jobs_done_total");
    assert_down();
    assert_down();
    jobs(&place.open(), 3);
    assert_eq!(done(), 3.0);

    Segment::unlink(&place.segment).unwrap();
    jobs(&place.open(), 1);
    assert_eq!(done(), 1.0);

    fs::write(place.path("junk"), vec![7; 1 << 20]).unwrap();
    fs::rename(place.path("junk"), &place.segment).unwrap();
    assert_down();

    exporter.process.signal(Signal::SIGTERM);
    let output = exporter.process.wait();
    let said = Vec::from_iter(output.stderr.lines());
    assert_eq!((output.code, said.len()), (Some(0), 3), "{said:?}");
    for (line, part) in said.iter().zip(["no such segment", "is up", "not a shmstat segment"]) {
        assert!(line.contains(part), "{line}");
    }
}

#[test]
fn several_segments_share_one_page_and_are_told_apart_by_a_label() {
    let places = [(); 3].map(|()| Place::new());
    let [a, b, c] = places.each_ref().map(|place| place.segment.as_str());
    let segments = [places[0].open(), places[1].open()];
    let fields = [Field::counter("b"), Field::gauge("b", Combine::Sum)];
    for ((segment, field), count) in segments.iter().zip(fields).zip(1..) {
        jobs(segment, count);
        let differing = segment.register_definition(Definition::new("a").field(field)).unwrap();
        differing.series(&[]).add(0, count);
    }
    let page = Listening::start(&["serve", a, b, c]).page();
    let of = |name, segment| value(&page, &format!("{name}{{shmstat_segment=\"{segment}\"}}"));
    assert_eq!([a, b].map(|segment| of("jobs_done_total", segment)), [1.0, 2.0]);
    assert_eq!([a, b, c].map(|segment| of("shmstat_up", segment)), [1.0, 1.0, 0.0]);
    assert_eq!(page.matches("# TYPE jobs_done_total").count(), 1);
    assert_eq!((samples(&page, "a_b").len(), of("a_b_total", a)), (1, 1.0));
    let left_off = format!(r#"shmstat_name_collision{{shmstat_segment="{b}",kind="a",field="b"}}"#);
    assert_eq!(value(&page, &left_off), 1.0);
}

#[test]
fn slow_clients_hold_up_neither_a_scrape_nor_a_stop() {
    let place = Place::new();
    let segment = place.open();
    // A page that the kernel's buffers cannot swallow.
    let wide = Field::histogram("b", Vec::from_iter((0..100).map(f64::from)));
    let wide = segment.register_definition(Definition::new("a").label("id").field(wide)).unwrap();
    (0..20).for_each(|id| wide.series(&[&format!("{id:4000}")]).observe(0, 1));
    jobs(&segment, 1);
    let exporter = Listening::start(&["serve", &place.segment]);
    let address = exporter.address;

    let request = "GET /metrics HTTP/1.1\r\n\r\n";
    let (slow_reader, _never_reads) = (send(address, request), send(address, request));
    slow_reader.peek(&mut [0]).unwrap();
    let mut silent = Vec::from_iter((0..400).map(|_| send(address, "GET /metr")));
    assert_eq!(value(&exporter.page(), "jobs_done_total"), 1.0);
    let descriptors = fs::read_dir(format!("/proc/{}/fd", exporter.process.pid())).unwrap().count();
    assert!(descriptors < 300, "{descriptors}");
    assert!(rest(silent.remove(0)).is_empty());
    // The newest is closed only by its time limit.
    rest(silent.pop().unwrap());
    assert!(rest(slow_reader).ends_with(b"\nshmstat_up 1.0\n"));

    exporter.process.signal(Signal::SIGTERM);
    assert_eq!(exporter.process.wait().code, Some(0));
}

#[test]
fn it_samples_waits_and_answers_while_every_worker_is_stopped() {
    let place = Place::new();
    let exporter = Listening::start(&["serve", &place.segment, "--sample"]);
    let series =
        r#"shmstat_exporter_profile_seconds_total{role="worker",wait="db:query",idle="false"}"#;
    let mut last = 0.0;
    for _segment in 0..2 {
        let worker = linger(|| {
            let segment = Segment::create_afresh(&place.segment).unwrap();
            segment.set_role("worker").unwrap();
            let query = Box::leak(Box::new(segment.wait_event("db:query").unwrap()));
            std::mem::forget(query.enter());
            std::mem::forget(segment);
        });
        worker.signal(Signal::SIGSTOP);
        let enough = last + 0.6;
        eventually("the wait is seen", || {
            let page = Some(exporter.page()).filter(|page| page.contains(series))?;
            assert!(value(&page, series) >= last, "{page}");
            last = value(&page, series);
            (last > enough).then_some(())
        });
    }
}

#[test]
fn cpu_time_is_a_counter_that_keeps_what_an_exited_process_used() {
    let place = Place::new();
    let segment = place.open();
    let exporter = Listening::start(&["serve", &place.segment]);
    exporter.page();
    let mut worker = fork(|parent| {
        segment.set_role("worker").unwrap();
        parent.pause();
        let used = || segment.reader().usage().unwrap()[&segment.attach_id().unwrap()].cpu_time;
        while used() < Duration::from_millis(50) {}
        parent.pause();
    });
    worker.await_pause();
    worker.step();
    let of = |page: &str, name| value(page, &format!("shmstat_{name}{{role=\"worker\"}}"));
    let (alive, again) = (exporter.page(), exporter.page());
    let used = of(&again, "cpu_seconds_total");
    assert!(of(&alive, "cpu_seconds_total") >= 0.05 && used == of(&again, "live_cpu_seconds"));
    assert!(of(&run(&["metrics", &place.segment]), "resident_memory_bytes") > 100e3);
    worker.kill();
    let gone = exporter.page();
    assert!((used..used + 0.02).contains(&of(&gone, "cpu_seconds_total")), "{gone}");
    assert!(!gone.contains("shmstat_live_cpu_seconds{role=\"worker\""), "{gone}");
}

#[test]
fn a_mistake_is_refused_at_once_and_the_default_address_is_loopback() {
    let place = Place::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let serve = |names: &[&str], parts: &[&str]| {
        fails(&[&["serve", "--listen", &address], names].concat(), parts);
    };
    let _segment = place.open();
    serve(&[&place.segment], &["cannot listen on", "--listen"]);
    serve(&[&place.segment, &place.segment], &["given twice"]);
    serve(&[""], &["not a name"]);
    assert!(run(&["serve", "--help"]).contains("[default: 127.0.0.1:"));
}
