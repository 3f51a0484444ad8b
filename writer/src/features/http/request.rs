//! One request, from its arrival until the last of its response has been handed to the server.

use std::sync::Arc;

use http::{Method, StatusCode};
use shmstat_layout::sys::{self, ProcessId};
use smallvec::SmallVec;

use super::metrics::Metrics;
use crate::local::task_slot::OwnedSlot;
use crate::state::future::Tracker;
use crate::state::guards::ActivityGuard;
use crate::state::task::TaskSlot;
use crate::values::gauge::Hold;

const METHODS: [&str; 9] =
    ["GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PATCH", "CONNECT", "TRACE"];
/// As nginx has it.
const CLIENT_LEFT: &str = "499";
pub(super) const FAILED: &str = "500";

/// A pattern such as `/users/{id}`.
pub(super) enum Route {
    #[cfg(feature = "axum")]
    Matched(axum::extract::MatchedPath),
    Given(&'static str),
}

impl Route {
    fn as_str(&self) -> &str {
        match self {
            #[cfg(feature = "axum")]
            Self::Matched(path) => path.as_str(),
            Self::Given(route) => route,
        }
    }
}

pub(super) struct Request {
    pub tracker: Tracker,
    _activity: ActivityGuard<TaskSlot>,
    in_progress: Option<Hold>,
    metrics: Arc<Metrics>,
    process: Option<ProcessId>,
    method: &'static str,
    route: Route,
    began: u64,
    is_counted: bool,
}

impl Request {
    pub fn begin(metrics: Arc<Metrics>, method: &Method, path: &str, route: Route) -> Self {
        let (began, opened) = (sys::monotonic_clock(), &metrics.segment.0);
        let slot = TaskSlot(Arc::new(OwnedSlot::claim(opened, began)));
        let mut text = SmallVec::<[u8; 128]>::new();
        [method.as_str(), " ", path]
            .iter()
            .for_each(|part| text.extend_from_slice(part.as_bytes()));
        let text = str::from_utf8(&text).unwrap_or_default();
        Self {
            in_progress: metrics.in_progress.hold(0),
            _activity: ActivityGuard::begin_at(slot.clone(), opened, text, || began),
            tracker: Tracker::new(slot),
            metrics,
            process: ProcessId::current().ok(),
            method: METHODS.into_iter().find(|&known| known == method).unwrap_or("other"),
            route,
            began,
            is_counted: false,
        }
    }

    pub fn respond(&mut self, status: StatusCode) {
        self.count(if status.as_u16() < 600 { status.as_str() } else { "other" });
    }

    pub fn count(&mut self, status: &str) {
        if !std::mem::replace(&mut self.is_counted, true) {
            let labels = [self.method, self.route.as_str(), status];
            self.metrics.requests.update(&labels, |update| update.add(0, 1.0));
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // A forked child has not raised its gauge, and the request is its parent's to count.
        if self.process.is_some_and(|process| !process.is_current()) {
            return;
        }
        let has_panicked = self.tracker.has_panicked() || std::thread::panicking();
        self.count(if has_panicked { FAILED } else { CLIENT_LEFT });
        let seconds = sys::monotonic_clock().saturating_sub(self.began) as f64 / 1e9;
        let labels = [self.method, self.route.as_str()];
        self.metrics.latency.update(&labels, |update| update.observe(0, seconds));
        if let Some(hold) = self.in_progress.take() {
            hold.release();
            self.metrics.in_progress.add(0, 0.0);
        }
    }
}
