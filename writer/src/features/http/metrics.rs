//! The layer's kinds. They are defined exactly as Python's middleware defines them, so that
//! workers in both languages share their totals.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;
use shmstat_derive::{Kind, Labels};

use crate::counts::kind::{Handle, Kind, Series};
use crate::error::Error;
use crate::local::late::Late;
use crate::segment::default;
use crate::segment::handle::Segment;
use crate::values::fields::{Counter, Gauge};
use crate::values::histograms::{ExponentialHistogram, Histogram};

/// In case a route function lets clients choose labels.
const SERIES_LIMIT: u32 = 5000;
/// In nanoseconds.
const PAUSE: u64 = 1_000_000_000;

#[derive(Labels)]
pub(super) struct Answer<'a> {
    pub method: &'a str,
    pub route: &'a str,
    pub status: &'a str,
}

#[derive(Clone, Copy, Labels)]
pub(super) struct Endpoint<'a> {
    pub method: &'a str,
    pub route: &'a str,
}

#[derive(Kind)]
#[kind(name = "http_requests", labels = Answer, series_limit = SERIES_LIMIT)]
pub(super) struct Requests {
    /// Requests answered.
    pub total: Counter<f64>,
}

#[derive(Kind)]
#[kind(name = "http_latency_seconds", labels = Endpoint, series_limit = SERIES_LIMIT)]
pub(super) struct Latency {
    /// Time spent answering.
    #[field(unit = "seconds")]
    pub observed: Histogram,
}

#[derive(Kind)]
#[kind(name = "http_latency_native_seconds", labels = Endpoint, series_limit = SERIES_LIMIT)]
pub(super) struct NativeLatency {
    /// Time spent answering, in exponential buckets.
    #[field(unit = "seconds")]
    pub observed: ExponentialHistogram,
}

#[derive(Kind)]
#[kind(name = "http_requests_in_progress", series_limit = SERIES_LIMIT)]
pub(super) struct InProgress {
    /// Requests being answered.
    pub value: Gauge<f64>,
}

pub(super) struct Metrics {
    pub segment: Segment,
    pub requests: Handle<Requests>,
    pub latency: Handle<Latency>,
    pub in_progress: Series<InProgress>,
    native_latency: OnceBox<Handle<NativeLatency>>,
    namespace: Box<str>,
    /// When to try to register that again.
    next_try: AtomicU64,
}

impl Metrics {
    pub fn register(segment: &Segment, namespace: &str) -> Result<Self, Error> {
        let this = Self {
            native_latency: OnceBox::new(),
            namespace: namespace.into(),
            next_try: AtomicU64::new(0),
            segment: segment.clone(),
            requests: register(segment, namespace)?,
            latency: register(segment, namespace)?,
            in_progress: register::<InProgress>(segment, namespace)?.series(()),
        };
        this.native_latency(0);
        Ok(this)
    }

    /// There is none while a worker of a release that lacks exponential histograms is attached. That is
    /// so in the middle of an upgrade, and is no reason to count updates as dropped.
    #[inline]
    pub fn native_latency(&self, now: u64) -> Option<&Handle<NativeLatency>> {
        let try_register = || {
            let is_due = now >= self.next_try.load(Relaxed);
            is_due.then(|| self.next_try.store(now + PAUSE, Relaxed))?;
            self.segment.allow_exponential().then_some(())?;
            register(&self.segment, &self.namespace).ok().map(Box::new)
        };
        self.native_latency.get_or_try_init(|| try_register().ok_or(())).ok()
    }
}

/// The usual case needs no reference count, which a server's threads would all be changing.
pub(super) enum MetricsRef {
    Default(&'static Metrics),
    Given(Arc<Metrics>),
}

impl MetricsRef {
    /// Those of the default segment, if there is one.
    #[inline]
    pub fn of_default() -> Option<Self> {
        static DEFAULT: Late<Metrics, ()> = Late::declared(());
        let bind = |(): &()| default::bind(|segment| Metrics::register(segment, ""));
        DEFAULT.get_or_bind(bind).ok().map(Self::Default)
    }
}

impl Deref for MetricsRef {
    type Target = Metrics;

    #[inline]
    fn deref(&self) -> &Metrics {
        match self {
            Self::Default(metrics) => metrics,
            Self::Given(metrics) => metrics,
        }
    }
}

fn register<K: Kind>(segment: &Segment, namespace: &str) -> Result<Handle<K>, Error> {
    let mut kind = K::definition();
    if !namespace.is_empty() {
        kind.name = format!("{namespace}_{}", kind.name);
    }
    kind.fields = kind.fields.into_iter().map(|field| field.exported_name(&kind.name)).collect();
    segment.register_as(kind.into())
}
