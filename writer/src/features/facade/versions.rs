//! The traits of `metrics`. Each version has its own, with the same shape.

use std::cell::RefCell;
use std::sync::Arc;

use super::cache::{self, Cache};
use super::metric::MetricType;
use super::recorder::MetricsRecorder;
use super::series::Series;
use crate::error::Error;

/// The two methods of `Recorder` for one type of metric.
macro_rules! methods {
    ($metrics:ident, $type:ident, $describe:ident, $register:ident) => {
        fn $describe(
            &self,
            name: $metrics::KeyName,
            unit: Option<$metrics::Unit>,
            help: $metrics::SharedString,
        ) {
            let unit = unit.map_or("", |unit| unit.as_str());
            self.describe(MetricType::$type, name.as_str(), unit, &help);
        }

        #[inline]
        fn $register(&self, key: &$metrics::Key, _: &$metrics::Metadata) -> $metrics::$type {
            thread_local! {
                static CACHE: RefCell<Cache<$metrics::$type>> = const { RefCell::new(Cache::new()) };
            }
            cache::handle(&CACHE, self, key)
        }
    };
}

macro_rules! handles {
    ($metrics:ident, $($type:ident),*) => {$(
        impl cache::Handle for $metrics::$type {
            type Key = $metrics::Key;
            const TYPE: MetricType = MetricType::$type;
            const NOOP: Self = Self::noop();

            #[inline]
            fn of(series: Series) -> Self {
                Self::from_arc(Arc::new(series))
            }
        }
    )*};
}

macro_rules! version {
    ($metrics:ident) => {
        impl $metrics::Recorder for MetricsRecorder {
            methods!($metrics, Counter, describe_counter, register_counter);
            methods!($metrics, Gauge, describe_gauge, register_gauge);
            methods!($metrics, Histogram, describe_histogram, register_histogram);
        }

        handles!($metrics, Counter, Gauge, Histogram);

        impl cache::Key for $metrics::Key {
            #[inline(always)]
            fn known_hash(&self) -> u64 {
                self.get_hash()
            }

            fn metric_name(&self) -> &str {
                self.name()
            }

            fn label_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
                self.labels().map(|label| (label.key(), label.value()))
            }
        }

        impl $metrics::CounterFn for Series {
            #[inline]
            fn increment(&self, amount: u64) {
                self.count(amount);
            }

            fn absolute(&self, count: u64) {
                self.raise_to(count);
            }
        }

        impl $metrics::GaugeFn for Series {
            fn increment(&self, amount: f64) {
                self.add(amount);
            }

            fn decrement(&self, amount: f64) {
                self.add(-amount);
            }

            fn set(&self, value: f64) {
                Series::set(self, value);
            }
        }

        impl $metrics::HistogramFn for Series {
            fn record(&self, value: f64) {
                self.observe(value);
            }
        }
    };
}

#[cfg(feature = "metrics-0-24")]
version!(metrics_0_24);
#[cfg(feature = "metrics-0-25")]
version!(metrics_0_25);

/// Fails with the version that has a recorder already.
///
/// The way from here to `increment` is inline, so that it is compiled with the program. In a library, a
/// thread-local is reached by a call.
#[inline]
fn install(recorder: &Arc<MetricsRecorder>) -> Result<(), &'static str> {
    #[cfg(feature = "metrics-0-24")]
    metrics_0_24::set_global_recorder(Arc::clone(recorder)).map_err(|_| "0.24")?;
    #[cfg(feature = "metrics-0-25")]
    metrics_0_25::set_global_recorder(Arc::clone(recorder)).map_err(|_| "0.25")?;
    Ok(())
}

impl MetricsRecorder {
    /// Makes this the global recorder of each version of `metrics` whose feature is on. It fails if
    /// one of them has a recorder already.
    #[inline]
    pub fn install(self) -> Result<(), Error> {
        install(&Arc::new(self)).map_err(|version| {
            let cause =
                format!("metrics {version} has a global recorder already; install only one");
            Error::invalid("recorder", cause)
        })
    }
}
