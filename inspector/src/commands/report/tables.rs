//! The routes and the statements that took the most time.

use maud::{Markup, html};

use super::summary::{Latency, Summary, Traffic};
use super::timelines::Colours;
use super::words::{self, code, count, note, percent};
use crate::units;

const MOST_ROUTES: usize = 20;
const MOST_STATEMENTS: usize = 15;
/// A route's waits are named if they are among its largest, and this part of its time.
const MAIN_WAITS: (usize, f64) = (2, 0.1);
const BAR_WAITS: usize = 8;

pub fn routes(summary: &Summary, colours: &Colours) -> Markup {
    let Summary { all, routes, .. } = summary;
    if routes.iter().all(|(route, _)| route.is_none()) {
        return note("No routes were recorded.");
    }
    // A route that fails or leaks need not take much time.
    let worst = [summary.most(|it| it.errors), summary.most(|it| it.growth.unwrap_or(0.0))];
    let is_worst = |name: &str| worst.iter().flatten().any(|worst| worst.0 == name);
    let further =
        routes.iter().skip(MOST_ROUTES).filter(|it| it.0.as_deref().is_some_and(is_worst));
    let shown = Vec::from_iter(routes.iter().take(MOST_ROUTES).chain(further));
    let is_sampled = all.seconds > 0.0;
    html! {
        div.wide { table {
            thead { tr {
                th { "Route" }
                @if is_sampled { th.n { "Busy time" } th {} th { "Main waits" } }
                @if all.requests.is_some() { th.n { "Requests" } th.n { "5xx" } }
                @if all.latency.is_some() { th.n { "P50" } th.n { "P99" } }
                @if all.growth.is_some() { th.n { "Memory growth" } }
            } }
            @for (route, it) in &shown {
                tr {
                    td.text { (words::route(route.as_deref())) }
                    @if is_sampled {
                        td.n { (percent(it.seconds / all.seconds)) }
                        td { (bar(it, routes[0].1.seconds, colours)) }
                        td.text { (main_waits(it)) }
                    }
                    @if all.requests.is_some() {
                        td.n { (it.requests.map(count).unwrap_or_default()) }
                        td.n.alarm { @if it.errors > 0.0 { (count(it.errors)) } }
                    }
                    @if all.latency.is_some() {
                        @for cell in it.latency.as_ref().map(Latency::cells).unwrap_or_default() {
                            td.n { (cell) }
                        }
                    }
                    @if all.growth.is_some() {
                        td.n { (it.growth.map(units::bytes).unwrap_or_default()) }
                    }
                }
            }
        } }
        (words::cut(routes.len(), shown.len(), "routes"))
    }
}

/// Its time by wait, as a part of `longest`.
fn bar(traffic: &Traffic, longest: f64, colours: &Colours) -> Markup {
    let width = |seconds: f64| format!("{:.1}", 100.0 * seconds / longest);
    let mut start = 0.0;
    let parts = traffic.waits.iter().take(BAR_WAITS).map(|(wait, seconds)| {
        start += seconds;
        (wait, width(start - seconds), width(*seconds))
    });
    html! {
        svg.bar viewBox="0 0 100 10" aria-hidden="true" {
            rect.area.c7 width=(width(traffic.seconds)) height="10" {}
            @for (wait, x, width) in parts {
                rect.area.(colours.class(wait)) x=(x) width=(width) height="10" {}
            }
        }
    }
}

fn main_waits(Traffic { waits, seconds: all, .. }: &Traffic) -> Markup {
    html! {
        @for (rank, (wait, seconds)) in waits.iter().enumerate().take(MAIN_WAITS.0) {
            @if rank == 0 || seconds / all >= MAIN_WAITS.1 {
                span.wait { (code(wait)) " " span.faint { (percent(seconds / all)) } } " "
            }
        }
    }
}

pub fn statements(Summary { statements, .. }: &Summary) -> Markup {
    if statements.is_empty() {
        return note("No SQL statements were recorded.");
    }
    let all: f64 = statements.iter().map(|it| it.seconds).sum();
    html! {
        div.wide { table {
            thead { tr {
                th { "Statement" } th { "System" }
                @for title in ["Share", "Time", "Calls", "Mean", "Slowest ever", "Errors"] {
                    th.n { (title) }
                }
            } }
            @for it in statements.iter().take(MOST_STATEMENTS) {
                tr {
                    td.text { (words::statement(&it.text, 600)) }
                    td.faint { (words::plain(&it.key.0, 16)) }
                    td.n { (percent(it.seconds / all)) }
                    td.n { (units::seconds(it.seconds)) }
                    td.n { (count(it.calls)) }
                    td.n { @if it.calls > 0.0 { (units::seconds(it.seconds / it.calls)) } }
                    td.n { (it.slowest.map(units::seconds).unwrap_or_default()) }
                    td.n.alarm { @if it.errors > 0.0 { (count(it.errors)) } }
                }
            }
        } }
        (words::cut(statements.len(), MOST_STATEMENTS, "statements"))
    }
}
