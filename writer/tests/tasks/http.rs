//! The tower layer.

use std::convert::Infallible;
use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Request, Response, StatusCode};
use axum::routing::{any, get};
use http_body::Frame;
use shmstat::HttpLayer;
use shmstat_test_support::alone;
use tokio::sync::mpsc;
use tower_layer::Layer;
use tower_service::Service;

use crate::*;

fn request(method: &str, uri: &str) -> Request<Body> {
    Request::builder().method(method).uri(uri).body(Body::empty()).unwrap()
}

#[track_caller]
fn ready<T>(future: impl Future<Output = T>) -> T {
    let Poll::Ready(output) = poll(pin!(future)) else { panic!("it is pending") };
    output
}

/// Each series of `kind` with its count, in order.
fn counts(segment: &Segment, kind: &str) -> Vec<String> {
    let series = segment.reader().kind(kind).unwrap().unwrap().series;
    let mut counts = Vec::from_iter(series.iter().map(|series| {
        let value = &series.total[0];
        let count = value.count_and_sum().map(|(count, _)| count as f64).or(value.as_f64());
        format!("{} {}", series.labels.join(" "), count.unwrap())
    }));
    counts.sort();
    counts
}

fn in_progress(segment: &Segment) -> Option<f64> {
    total(segment, "http_requests_in_progress", &[])?.as_f64()
}

#[test]
fn one_line_counts_by_route_pattern_in_the_default_segment_once_there_is_one() {
    alone(|| {
        let mut app = Router::new()
            .route("/users/{id}", any(async || "user"))
            .nest(
                "/api",
                Router::new().route("/odd", get(async || StatusCode::from_u16(799).unwrap())),
            )
            .layer(HttpLayer::new());
        let mut send = |method, uri| drop(ready(app.call(request(method, uri))));
        send("GET", "/users/0");
        let segment = default_segment();
        for uri in ["/users/1", "/users/2?token=secret", "/nowhere", "/api/odd"] {
            send("GET", uri);
        }
        send("BREW", "/users/1");
        assert_eq!(
            counts(&segment, "http_requests"),
            [
                "GET  404 1",
                "GET /api/odd other 1",
                "GET /users/{id} 200 2",
                "other /users/{id} 200 1"
            ]
        );
        for kind in ["http_latency_seconds", "http_latency_native_seconds"] {
            assert_eq!(
                counts(&segment, kind),
                ["GET  1", "GET /api/odd 1", "GET /users/{id} 2", "other /users/{id} 1"]
            );
        }
        assert_eq!((in_progress(&segment), rows(&segment)), (Some(0.0), vec![]));
    });
}

/// Python's tests hold its middleware to the same file.
#[test]
fn the_kinds_are_those_of_the_python_middleware() {
    let (segment, directory) = (segment(), tempfile::tempdir().unwrap());
    HttpLayer::register(&segment, "").unwrap();
    let file = directory.path().join("saved.json");
    segment.reader().snapshot().unwrap().save(&file).unwrap();
    let parse = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let saved = parse(&std::fs::read_to_string(file).unwrap());
    let kinds = saved["kinds"].as_array().unwrap().iter().map(|kind| {
        serde_json::Value::from_iter(
            ["name", "help", "labels", "fields"].map(|key| (key, kind[key].clone())),
        )
    });
    assert_eq!(serde_json::Value::from_iter(kinds), parse(include_str!("http-kinds.json")));
}

#[test]
fn a_request_that_is_dropped_or_panics_is_counted_as_such() {
    let segment = segment();
    let layer = HttpLayer::register(&segment, "").unwrap();
    let panics = async || -> () { std::panic::resume_unwind(Box::new(())) };
    let mut app =
        Router::new().route("/hang", get(pending::<()>)).route("/panic", get(panics)).layer(layer);

    let mut hanging = Box::pin(app.call(request("GET", "/hang?token=secret")));
    assert!(poll(hanging.as_mut()).is_pending());
    assert_eq!(
        (in_progress(&segment), rows(&segment)),
        (Some(1.0), vec!["awaiting GET /hang".into()])
    );
    drop(hanging);
    // An executor catches the panic, and drops the future afterwards.
    let mut panicking = Box::pin(app.call(request("GET", "/panic")));
    catch_unwind(AssertUnwindSafe(|| drop(poll(panicking.as_mut())))).unwrap_err();
    drop(panicking);

    assert_eq!(counts(&segment, "http_requests"), ["GET /hang 499 1", "GET /panic 500 1"]);
    assert_eq!((in_progress(&segment), rows(&segment)), (Some(0.0), vec![]));
}

#[test]
fn requests_in_progress_at_a_removal_do_not_leave_the_gauge_below_zero() {
    let segment = segment();
    let layer = HttpLayer::register(&segment, "").unwrap();
    let mut app = Router::new().route("/", get(pending::<()>)).layer(layer);
    let mut send = || {
        let mut response = Box::pin(app.call(request("GET", "/")));
        assert!(poll(response.as_mut()).is_pending());
        response
    };
    let before = send();
    segment.remove(&shmstat::Selection::everything()).unwrap();
    let after = send();
    drop(before);
    assert_eq!(in_progress(&segment), Some(1.0));
    drop(after);
    assert_eq!(in_progress(&segment), Some(0.0));
}

#[test]
fn a_service_that_panics_before_it_gives_a_future_counts_as_500() {
    struct Panics;
    impl Service<Request<Body>> for Panics {
        type Response = Response<Body>;
        type Error = ();
        type Future = std::future::Ready<Result<Response<Body>, ()>>;

        fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), ()>> {
            Poll::Ready(Ok(()))
        }

        fn call(&mut self, _: Request<Body>) -> Self::Future {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    let segment = segment();
    let mut service = HttpLayer::register(&segment, "").unwrap().layer(Panics);
    catch_unwind(AssertUnwindSafe(|| drop(service.call(request("GET", "/"))))).unwrap_err();
    assert_eq!(counts(&segment, "http_requests"), ["GET  500 1"]);
}

struct Stream(mpsc::UnboundedReceiver<&'static str>);

impl HttpBody for Stream {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        assert!(shmstat::TaskSlot::current().is_some());
        self.0.poll_recv(context).map(|text| text.map(|text| Ok(Frame::data(text.into()))))
    }
}

/// Gives its one response, and fails from then on.
struct Once(Option<Stream>);

impl Service<Request<Body>> for Once {
    type Response = Response<Stream>;
    type Error = ();
    type Future = std::future::Ready<Result<Response<Stream>, ()>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), ()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<Body>) -> Self::Future {
        std::future::ready(self.0.take().map(Response::new).ok_or(()))
    }
}

#[test]
fn without_axum_a_stream_is_counted_at_its_head_and_timed_to_its_end() {
    let (segment, (chunks, stream)) = (segment(), mpsc::unbounded_channel());
    let layer = HttpLayer::register(&segment, "shop").unwrap();
    let layer = layer.route(|path| if path.starts_with("/feed/") { "/feed/*" } else { "" });
    let mut service = layer.layer(Once(Some(Stream(stream))));
    let mut body = pin!(ready(service.call(request("GET", "/feed/7"))).unwrap().into_body());
    let mut next = || body.as_mut().poll_frame(&mut Context::from_waker(Waker::noop()));

    assert_eq!(counts(&segment, "shop_http_requests"), ["GET /feed/* 200 1"]);
    assert!(next().is_pending());
    chunks.send("a").unwrap();
    assert_eq!(rows(&segment), ["woken GET /feed/7"]);
    assert!(matches!(next(), Poll::Ready(Some(Ok(_)))));
    assert_eq!(rows(&segment), ["awaiting GET /feed/7"]);
    assert_eq!(counts(&segment, "shop_http_latency_seconds"), [""; 0]);
    drop(chunks);
    assert!(matches!(next(), Poll::Ready(None)));
    assert_eq!(counts(&segment, "shop_http_latency_seconds"), ["GET /feed/* 1"]);

    assert!(ready(service.call(request("PUT", "/"))).is_err());
    assert_eq!(counts(&segment, "shop_http_requests"), ["GET /feed/* 200 1", "PUT  500 1"]);
    assert_eq!(rows(&segment), [""; 0]);
}
