//! One request, from its arrival until the last of its response has been handed to the server.

use std::cell::Cell;
use std::sync::Arc;

use http::{Method, StatusCode};
use shmstat_layout::memory::switch::Switch;
use shmstat_layout::sys;

use super::metrics::{Answer, Endpoint, MetricsRef};
use crate::local::owner::Owner;
use crate::local::task_slot::OwnedSlot;
use crate::state::future::Tracker;
use crate::state::route;
use crate::state::sealing::sealed;
use crate::state::task::TaskSlot;
use crate::values::gauge::Hold;
use crate::values::open_guards::GuardId;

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

thread_local! {
    /// Where an activity's text is put together.
    static TEXT: Cell<String> = const { Cell::new(String::new()) };
}

pub(super) struct Request {
    pub tracker: Tracker,
    activity: Option<GuardId>,
    in_progress: Option<Hold>,
    metrics: MetricsRef,
    method: &'static str,
    route: Route,
    began: u64,
    is_counted: bool,
}

impl Request {
    /// In a box, since the server moves a request's future several times.
    pub fn begin(metrics: MetricsRef, method: &Method, path: &str, route: Route) -> Box<Self> {
        let (began, opened) = (sys::monotonic_clock(), &metrics.segment.0);
        let mut text = TEXT.try_with(Cell::take).unwrap_or_default();
        text.clear();
        if !opened.is_off(Switch::Activities) {
            [method.as_str(), " ", path].into_iter().for_each(|part| text.push_str(part));
        }
        let (mut activity, route_id) = (None, route::id_of(opened, route.as_str()));
        let slot = OwnedSlot::claim(opened, began, |mut access| {
            let (slot, guards) = access.parts();
            activity = Some(sealed(opened, &text, |text| guards.begin_activity(slot, text, began)));
            guards.set_route(slot, route_id);
        });
        let _ = TEXT.try_with(|kept| kept.set(text));
        Box::new(Self {
            tracker: Tracker::new(TaskSlot(slot)),
            activity,
            in_progress: Hold::take(|| metrics.in_progress.update(|m| m.value.hold())),
            metrics,
            method: label_of(method),
            route,
            began,
            is_counted: false,
        })
    }

    pub fn respond(&mut self, status: StatusCode) {
        self.count(if status.as_u16() < 600 { status.as_str() } else { "other" });
    }

    pub fn count(&mut self, status: &str) {
        if !std::mem::replace(&mut self.is_counted, true) {
            let labels = Answer { method: self.method, route: self.route.as_str(), status };
            self.metrics.requests.update(labels, |m| m.total.inc());
        }
    }
}

fn label_of(method: &Method) -> &'static str {
    match *method {
        Method::GET => "GET",
        Method::POST => "POST",
        Method::PUT => "PUT",
        Method::DELETE => "DELETE",
        Method::HEAD => "HEAD",
        Method::OPTIONS => "OPTIONS",
        Method::PATCH => "PATCH",
        Method::CONNECT => "CONNECT",
        Method::TRACE => "TRACE",
        _ => "other",
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let slot = &self.tracker.slot.0;
        // A forked child has not raised its gauge, and the request is its parent's to count.
        if !slot.is_ours() {
            return;
        }
        // Otherwise the slot is about to go.
        if let Some(activity) = self.activity.filter(|_| Arc::strong_count(slot) > 1) {
            slot.with_slot(|slot, guards| guards.end_activity(slot, activity));
        }
        if !self.is_counted {
            let has_panicked = self.tracker.has_panicked() || std::thread::panicking();
            self.count(if has_panicked { FAILED } else { CLIENT_LEFT });
        }
        let now = sys::monotonic_clock();
        let seconds = now.saturating_sub(self.began) as f64 / 1e9;
        let labels = Endpoint { method: self.method, route: self.route.as_str() };
        self.metrics.latency.update(labels, |m| m.observed.observe(seconds));
        if let Some(latency) = self.metrics.native_latency(now) {
            latency.update(labels, |m| m.observed.observe(seconds));
        }
        if let Some(hold) = self.in_progress.take() {
            hold.release();
            // Publishes the value as it is now.
            self.metrics.in_progress.update(|m| m.value.add(0.0));
        }
    }
}
