//! Sends one request, with the retries that the OTLP specification asks for.

use std::io::{Read, Write};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use prost::Message;
use ureq::Agent;
use ureq::http::{HeaderValue, Response, header};

use super::settings::Connection;
use super::tls;
use crate::stop::Stop;
use crate::text;

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// So that one wrong answer cannot end the pushes for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);
const LONGEST_ANSWER_BYTES: u64 = 64 << 10;
const PROTOBUF: &str = "application/x-protobuf";

#[derive(Debug)]
pub enum Failure {
    /// It may work later.
    Unavailable(String),
    /// The same request must not be sent again.
    Refused(String),
    /// Nor must this one, of which some points were taken.
    Partial(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Unavailable(cause) | Self::Refused(cause) | Self::Partial(cause)) = self;
        formatter.write_str(cause)
    }
}

impl std::error::Error for Failure {}

/// How long a request is tried.
pub enum Patience<'a> {
    /// For the timeout, whatever signals come.
    Brief,
    /// For `time` if that is longer, but only until a stop.
    Lasting { time: Duration, stop: &'a Stop, report: &'a mut dyn FnMut(&Failure) },
}

/// The body of a refusal: `google.rpc.Status`, of which OTLP uses this one field.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

pub struct Receiver {
    connection: Connection,
    agent: Agent,
    /// Longest first, so that none is left in part.
    secrets: Vec<String>,
    /// These two outlast a request, so that a short interval does not defeat them.
    backoff: Duration,
    not_before: Instant,
    /// Whether the receiver itself chose `not_before`.
    is_throttled: bool,
    /// What it last said of a request that it took.
    warning: String,
}

impl Receiver {
    pub fn new(mut connection: Connection) -> anyhow::Result<Self> {
        let Connection { endpoint, headers, gzip, .. } = &mut connection;
        if let Some(credentials) = &endpoint.credentials {
            let basic = format!("Basic {}", BASE64_STANDARD.encode(credentials));
            headers.entry(header::AUTHORIZATION).or_insert(basic.try_into()?);
        }
        let mut secrets = endpoint.secrets();
        for value in headers.values() {
            let value = String::from_utf8_lossy(value.as_bytes());
            secrets.extend(value.split_whitespace().map(String::from));
        }
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
        if *gzip {
            headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        let config = Agent::config_builder()
            .user_agent(concat!("shmstat/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // A redirection would take the headers to a place that nobody chose.
            .max_redirects(0);
        let config = match endpoint.is_secure() {
            true => config.tls_config(tls::config()?),
            // ureq would use HTTPS_PROXY even for a collector on this machine.
            false => config.proxy(None),
        };
        Ok(Self {
            connection,
            agent: config.build().into(),
            secrets,
            backoff: FIRST_BACKOFF,
            not_before: Instant::now(),
            is_throttled: false,
            warning: String::new(),
        })
    }

    pub fn shown(&self) -> &str {
        &self.connection.endpoint.shown
    }

    /// When the next request may go.
    pub fn not_before(&self) -> Instant {
        self.not_before
    }

    pub fn send(&mut self, mut body: Vec<u8>, patience: &mut Patience) -> Result<(), Failure> {
        if self.connection.gzip {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            let compressed = encoder.write_all(&body).and_then(|()| encoder.finish());
            body = compressed.map_err(|error| Failure::Refused(error.to_string()))?;
        }
        let (began, timeout) = (Instant::now(), self.connection.timeout);
        let deadline = match patience {
            Patience::Brief => began + timeout,
            Patience::Lasting { time, .. } => began + timeout.max(*time),
        };
        if matches!(patience, Patience::Brief) && !self.is_throttled {
            // There will be no later chance.
            (self.not_before, self.backoff) = (began, FIRST_BACKOFF);
        }
        let mut failure = Failure::Unavailable(format!("{} has asked for a pause", self.shown()));
        while self.not_before < deadline {
            match patience {
                Patience::Brief => thread::sleep(self.not_before.duration_since(Instant::now())),
                Patience::Lasting { stop, .. } => {
                    stop.sleep_until(self.not_before);
                    if stop.requested() {
                        break;
                    }
                }
            }
            let limit = match patience {
                Patience::Brief => deadline.duration_since(Instant::now()),
                Patience::Lasting { .. } => timeout,
            };
            self.is_throttled = false;
            match self.attempt(&body, limit) {
                Err(unavailable @ Failure::Unavailable(_)) => failure = unavailable,
                answered => {
                    self.backoff = FIRST_BACKOFF;
                    return answered;
                }
            }
            // The jitter keeps many servers from coming back together.
            let pause = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
            self.not_before = self.not_before.max(Instant::now() + pause);
            self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
            // A signal can cut a request short.
            if let Patience::Lasting { report, stop, .. } = patience
                && !stop.requested()
            {
                report(&failure);
            }
        }
        Err(failure)
    }

    fn attempt(&mut self, body: &[u8], limit: Duration) -> Result<(), Failure> {
        let mut request = self.agent.post(&self.connection.endpoint.uri);
        for (name, value) in &self.connection.headers {
            request = request.header(name, value);
        }
        let sent = request.config().timeout_global(Some(limit)).build().send(body);
        let mut response = sent.map_err(|error| self.unreachable(&error))?;
        // The status alone says whether it was taken.
        let mut answer = Vec::new();
        let _ = response.body_mut().as_reader().take(LONGEST_ANSWER_BYTES).read_to_end(&mut answer);
        let status = response.status();
        if status.is_success() {
            return self.taken(&answer);
        }
        let message = match Status::decode(&*answer) {
            Ok(status) if response.body().mime_type() == Some(PROTOBUF) => status.message,
            _ if response.body().mime_type() == Some("text/html") => String::new(),
            _ => String::from_utf8_lossy(&answer).into(),
        };
        let cause = format!("{} answered {status}{}", self.shown(), self.quote(&message));
        match status.as_u16() {
            429 | 502 | 503 | 504 => {
                if let Some(pause) = retry_after(&response) {
                    self.not_before = Instant::now() + pause.min(LONGEST_RETRY_AFTER);
                    self.is_throttled = true;
                }
                Err(Failure::Unavailable(cause))
            }
            300..400 | 404 | 405 => Err(Failure::Refused(format!("{cause} (check the URL)"))),
            _ => Err(Failure::Refused(cause)),
        }
    }

    fn taken(&mut self, answer: &[u8]) -> Result<(), Failure> {
        let answer = ExportMetricsServiceResponse::decode(answer).unwrap_or_default();
        let Some(partial) = answer.partial_success else { return Ok(()) };
        let (rejected, message) =
            (partial.rejected_data_points, self.quote(&partial.error_message));
        if rejected > 0 {
            let cause = format!("{} rejected {rejected} of a request's points", self.shown());
            return Err(Failure::Partial(cause + &message));
        }
        if !message.is_empty() && message != self.warning {
            text::warn(format_args!("{} warns{message}", self.shown()));
            self.warning = message;
        }
        Ok(())
    }

    fn unreachable(&self, error: &ureq::Error) -> Failure {
        let (is_of_tls, cause) = match error {
            ureq::Error::Io(error) => {
                (error.get_ref().is_some_and(|it| it.is::<rustls::Error>()), error.to_string())
            }
            ureq::Error::Timeout(_) => (false, "it did not answer in time".into()),
            ureq::Error::Protocol(_) => (false, "its answer is not HTTP/1; is it gRPC?".into()),
            _ => (matches!(error, ureq::Error::Rustls(_) | ureq::Error::Tls(_)), error.to_string()),
        };
        let (to, cause) = (self.shown(), self.quote(&cause));
        match is_of_tls {
            true => Failure::Refused(format!("TLS with {to} failed{cause}")),
            false => Failure::Unavailable(format!("cannot reach {to}{cause}")),
        }
    }

    /// `message` after a colon, short, and without the secrets that a receiver may repeat.
    fn quote(&self, message: &str) -> String {
        let mut message = message.trim().to_owned();
        for secret in &self.secrets {
            message = without(&message, secret);
        }
        match message.is_empty() {
            true => message,
            false => format!(": {}", text::fit(&text::safe(&message), 300)),
        }
    }
}

/// A short `secret`, such as a tenant's number, is hidden only where it is a whole word.
fn without(message: &str, secret: &str) -> String {
    let (mut clean, mut done) = (String::new(), 0);
    for (at, _) in message.match_indices(secret) {
        let end = at + secret.len();
        let is_in_a_word = message[..at].ends_with(char::is_alphanumeric)
            || message[end..].starts_with(char::is_alphanumeric);
        if secret.len() >= 6 || !is_in_a_word {
            clean.extend([&message[done..at], "***"]);
            done = end;
        }
    }
    clean + &message[done..]
}

/// It is a number of seconds, or a date.
fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let value = response.headers().get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date =
        || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until_date)
}
