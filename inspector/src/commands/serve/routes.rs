//! The answer to each request.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Instant;

use flate2::Compression;
use flate2::write::GzEncoder;
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use shmstat_reader::prometheus::{Page, Wire};
use tokio::sync::Mutex;

use super::credentials::Credentials;
use super::target::Target;

const PLAIN: &str = "text/plain; charset=utf-8";
const DIRECTIONS: &str = "This is shmstat's exporter. The page is at /metrics.\n";

/// With the time at which its reading began.
type LastPage = Arc<Mutex<Option<(Instant, Bytes)>>>;

pub struct Routes {
    targets: Arc<[Target]>,
    credentials: Option<Credentials>,
    /// For each form, plain and compressed.
    last: Mutex<HashMap<(Wire, bool), LastPage>>,
}

impl Routes {
    pub fn new(targets: Arc<[Target]>, credentials: Option<Credentials>) -> Self {
        Self { targets, credentials, last: Default::default() }
    }

    pub async fn answer(&self, request: Request<Incoming>) -> Response<Bytes> {
        if let Some(needed) = self.credentials.as_ref().filter(|it| !it.admit(request.headers())) {
            let challenge = [(header::WWW_AUTHENTICATE, needed.challenge)];
            let body = "The credentials are missing or wrong.\n".into();
            return response(StatusCode::UNAUTHORIZED, PLAIN, body, challenge);
        }
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        match request.uri().path() {
            "/metrics" | "/" if !is_read => {
                let allow = [(header::ALLOW, "GET, HEAD")];
                response(StatusCode::METHOD_NOT_ALLOWED, PLAIN, "Use GET.\n".into(), allow)
            }
            "/metrics" => self.metrics(&request).await,
            "/" => response(StatusCode::OK, PLAIN, DIRECTIONS.into(), []),
            _ => response(StatusCode::NOT_FOUND, PLAIN, DIRECTIONS.into(), []),
        }
    }

    async fn metrics(&self, request: &Request<Incoming>) -> Response<Bytes> {
        let list = |name| {
            let lines = request.headers().get_all(name).iter().flat_map(HeaderValue::to_str);
            Vec::from_iter(lines).join(",")
        };
        let wire = Wire::negotiate(&list(header::ACCEPT));
        let gzip = accepts_gzip(&list(header::ACCEPT_ENCODING));
        let headers = [(header::VARY, "Accept, Accept-Encoding")].into_iter();
        let headers = headers.chain(gzip.then_some((header::CONTENT_ENCODING, "gzip")));
        match self.page(wire, gzip).await {
            Ok(page) => response(StatusCode::OK, wire.content_type(), page, headers),
            Err(error) => {
                response(StatusCode::INTERNAL_SERVER_ERROR, PLAIN, format!("{error}\n").into(), [])
            }
        }
    }

    /// A page that was read after this call began. Requests that wait together share one, so however
    /// many there are, each waits for two readings at most, and one of each other form.
    async fn page(&self, wire: Wire, gzip: bool) -> io::Result<Bytes> {
        let asked = Instant::now();
        let last = Arc::clone(self.last.lock().await.entry((wire, gzip)).or_default());
        let mut last = last.lock_owned().await;
        match &*last {
            Some((began, page)) if *began > asked => return Ok(page.clone()),
            _ => *last = None,
        }
        let targets = Arc::clone(&self.targets);
        let read = move || {
            let began = Instant::now();
            let several = targets.len() > 1;
            let page =
                targets.iter().fold(Page::new(), |page, target| target.add_to(page, several));
            let body = page.into_bytes(wire);
            // With no spare room, which slow clients would hold too.
            let page = Bytes::from(if gzip { compress(&body)? } else { body }.into_boxed_slice());
            *last = Some((began, page.clone()));
            Ok(page)
        };
        tokio::task::spawn_blocking(read).await?
    }
}

fn response(
    status: StatusCode,
    content_type: &'static str,
    body: Bytes,
    headers: impl IntoIterator<Item = (HeaderName, &'static str)>,
) -> Response<Bytes> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = headers.into_iter().chain([(header::CONTENT_TYPE, content_type)]);
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

fn accepts_gzip(accept_encoding: &str) -> bool {
    accept_encoding.to_ascii_lowercase().replace([' ', '\t'], "").split(',').any(|coding| {
        let (name, weight) = coding.split_once(";q=").unwrap_or((coding, "1"));
        name == "gzip" && weight.parse().is_ok_and(|weight: f32| weight > 0.0)
    })
}

fn compress(text: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text)?;
    encoder.finish()
}
