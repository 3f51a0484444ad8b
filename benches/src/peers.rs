//! A counter and a histogram of each other library, made as its own manual and benchmarks make them.

use metrics_exporter_prometheus::PrometheusHandle;
use prometheus_client::metrics as client;
use shmstat::DEFAULT_BUCKETS;

use crate::work::sum_of;

/// `fast-telemetry` wants a shard for each core.
pub fn shards() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// `fast-telemetry`'s histograms take whole numbers.
#[inline(always)]
pub fn microseconds(seconds: f64) -> u64 {
    (seconds * 1e6) as i64 as u64
}

pub struct Counters {
    name: &'static str,
    pub prometheus: prometheus::IntCounter,
    pub client: client::counter::Counter,
    pub facade: metrics::Counter,
    pub fastmetrics: fastmetrics::metrics::counter::Counter,
    pub telemetry: fast_telemetry::Counter,
    pub measured: measured::Counter,
}

impl Counters {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            prometheus: prometheus::IntCounter::new(name, name).unwrap(),
            client: Default::default(),
            facade: metrics::counter!(name),
            fastmetrics: Default::default(),
            telemetry: fast_telemetry::Counter::new(shards()),
            measured: measured::Counter::new(),
        }
    }

    /// In the order of the fields.
    pub fn totals(&self, facade: &PrometheusHandle) -> [u64; 6] {
        [
            self.prometheus.get(),
            self.client.get(),
            sum_of(&facade.render(), self.name),
            self.fastmetrics.total(),
            self.telemetry.sum() as u64,
            self.measured.get_metric().count.load(std::sync::atomic::Ordering::Relaxed),
        ]
    }
}

pub struct Histograms {
    name: &'static str,
    pub prometheus: prometheus::Histogram,
    pub client: client::histogram::Histogram,
    pub facade: metrics::Histogram,
    pub fastmetrics: fastmetrics::metrics::histogram::Histogram,
    pub telemetry: fast_telemetry::Histogram,
    pub measured: measured::Histogram<{ DEFAULT_BUCKETS.len() }>,
}

impl Histograms {
    pub fn new(name: &'static str) -> Self {
        let options = prometheus::HistogramOpts::new(name, name).buckets(DEFAULT_BUCKETS.into());
        let thresholds = measured::metric::histogram::Thresholds::with_buckets(DEFAULT_BUCKETS);
        Self {
            name,
            prometheus: prometheus::Histogram::with_opts(options).unwrap(),
            client: client::histogram::Histogram::new(DEFAULT_BUCKETS),
            facade: metrics::histogram!(name),
            fastmetrics: fastmetrics::metrics::histogram::Histogram::new(DEFAULT_BUCKETS),
            telemetry: fast_telemetry::Histogram::new(&DEFAULT_BUCKETS.map(microseconds), shards()),
            measured: measured::Histogram::with_metadata(thresholds),
        }
    }

    /// In the order of the fields.
    pub fn counts(&self, facade: &PrometheusHandle) -> [u64; 6] {
        let (mut registry, mut page) =
            (prometheus_client::registry::Registry::default(), String::new());
        registry.register(self.name, "", self.client.clone());
        prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
        let count = |page: &str| sum_of(page, &format!("{}_count", self.name));
        let measured = self.measured.get_metric();
        let measured = measured.inner.read();
        let buckets = measured.buckets.iter().chain([&measured.inf]);
        [
            self.prometheus.get_sample_count(),
            count(&page),
            count(&facade.render()),
            self.fastmetrics.with_snapshot(|snapshot| snapshot.count()),
            self.telemetry.count(),
            buckets.map(|count| count.load(std::sync::atomic::Ordering::Relaxed)).sum(),
        ]
    }
}
