//! The layer, and the service, future and body that it wraps around the application's.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Response;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::metrics::{Metrics, MetricsRef};
use super::request::{FAILED, Request, Route};
use crate::debug::opaque_debug;
use crate::error::Error;
use crate::segment::handle::Segment;

/// Gives each request a slot, in which its handler runs and whose activity is such as `GET /cart`. It
/// records the same metrics as Python's middleware:
///
/// | Metric | Labels |
/// |---|---|
/// | `http_requests_total` | `method`, `route`, `status` |
/// | `http_latency_seconds` | `method`, `route` |
/// | `http_latency_native_seconds`, an exponential histogram | `method`, `route` |
/// | `http_requests_in_progress` | |
///
/// A request is counted before its client can have the response, and timed until the last of the body
/// has been handed to the server. One that fails or panics counts as 500, and one that is dropped
/// unanswered as 499.
#[derive(Clone)]
pub struct HttpLayer {
    /// Unless they are those of the default segment.
    metrics: Option<Arc<Metrics>>,
    route: Option<fn(&str) -> &'static str>,
}

impl HttpLayer {
    /// A layer that records to the [default segment](Segment::set_default). While there is none, it only
    /// passes requests on.
    pub fn new() -> Self {
        // So that the segment of `SHMSTAT_SEGMENT` is there to look at before the first request.
        Segment::get_default();
        Self { metrics: None, route: None }
    }

    /// A layer that records to `segment`. Unless `namespace` is empty, it and `_` begin each name.
    pub fn register(segment: &Segment, namespace: &str) -> Result<Self, Error> {
        Ok(Self { metrics: Some(Metrics::register(segment, namespace)?.into()), route: None })
    }

    /// Names the route of each path for which axum has no pattern, as under plain hyper. Otherwise the
    /// route of such a request is empty.
    #[must_use]
    pub fn route(self, of_path: fn(&str) -> &'static str) -> Self {
        Self { route: Some(of_path), ..self }
    }

    fn begin<B>(&self, request: &http::Request<B>) -> Option<Box<Request>> {
        let metrics =
            self.metrics.clone().map(MetricsRef::Given).or_else(MetricsRef::of_default)?;
        let (path, route) = (request.uri().path(), None);
        #[cfg(feature = "axum")]
        let route = request.extensions().get().cloned().map(Route::Matched).or(route);
        let route = route.unwrap_or_else(|| Route::Given(self.route.map_or("", |of| of(path))));
        Some(Request::begin(metrics, request.method(), path, route))
    }
}

impl Default for HttpLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for HttpLayer {
    type Service = HttpService<S>;

    fn layer(&self, inner: S) -> HttpService<S> {
        HttpService { inner, layer: self.clone() }
    }
}

/// See [`HttpLayer`].
#[derive(Clone, Debug)]
pub struct HttpService<S> {
    inner: S,
    layer: HttpLayer,
}

impl<S, In, Out> Service<http::Request<In>> for HttpService<S>
where
    S: Service<http::Request<In>, Response = Response<Out>>,
    Out: Body,
{
    type Response = Response<HttpBody<Out>>;
    type Error = S::Error;
    type Future = HttpFuture<S::Future>;

    fn poll_ready(&mut self, context: &mut Context) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        HttpFuture { request: self.layer.begin(&request), inner: self.inner.call(request) }
    }
}

/// Polls in the request's slot, if there is a request.
#[inline]
fn poll_in<T>(
    request: &mut Option<Box<Request>>,
    context: &mut Context,
    poll: impl FnOnce(&mut Context) -> Poll<T>,
) -> Poll<T> {
    match request {
        Some(request) => request.tracker.poll(context, poll),
        None => poll(context),
    }
}

pin_project! {
    /// See [`HttpLayer`].
    pub struct HttpFuture<F> {
        #[pin]
        inner: F,
        request: Option<Box<Request>>,
    }
}

impl<F, B: Body, E> Future for HttpFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
{
    type Output = Result<Response<HttpBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(poll_in(this.request, context, |context| this.inner.poll(context)));
        let mut request = this.request.take();
        match (&result, &mut request) {
            (Ok(response), Some(request)) => request.respond(response.status()),
            (Err(_), Some(request)) => request.count(FAILED),
            (_, None) => {}
        }
        Poll::Ready(result.map(|response| response.map(|inner| HttpBody::new(inner, request))))
    }
}

pin_project! {
    /// See [`HttpLayer`].
    pub struct HttpBody<B> {
        #[pin]
        inner: B,
        request: Option<Box<Request>>,
    }
}

impl<B: Body> HttpBody<B> {
    fn new(inner: B, request: Option<Box<Request>>) -> Self {
        let mut request = request.filter(|_| !inner.is_end_stream());
        request.iter_mut().for_each(|request| request.tracker.rest());
        Self { inner, request }
    }
}

impl<B: Body> Body for HttpBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let poll = |context: &mut Context| this.inner.as_mut().poll_frame(context);
        let frame = ready!(poll_in(this.request, context, poll));
        this.request.take_if(|_| !matches!(frame, Some(Ok(_))) || this.inner.is_end_stream());
        this.request.iter_mut().for_each(|request| request.tracker.rest());
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

opaque_debug!(HttpLayer, HttpFuture<F>, HttpBody<B>);
