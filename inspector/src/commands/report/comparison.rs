//! What differs from the period before. Amounts are compared as rates, since either may have gaps.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::summary::Summary;
use super::words::{self, code, percent};
use crate::units;

const MOST_SHIFTS: usize = 8;
/// A shift is worth telling if it is this part of its own size, and this part of all busy time.
const NOTABLE: (f64, f64) = (0.2, 0.02);

/// How many slots were doing something, on average: before, and in this period.
pub type Shift<K> = (K, [f64; 2]);

/// The notable ones, largest first. `seconds` gives the time that a period spent on each thing.
fn shifts<'a, K: Ord, I: Iterator<Item = (K, f64)>>(
    both: [&'a Summary; 2],
    seconds: impl Fn(&'a Summary) -> I,
) -> Vec<Shift<K>> {
    let mut slots = BTreeMap::<K, [f64; 2]>::new();
    for (side, summary) in both.into_iter().enumerate() {
        for (key, seconds) in seconds(summary) {
            slots.entry(key).or_default()[side] += summary.rate(seconds).unwrap_or(0.0);
        }
    }
    let busy = both.iter().filter_map(|it| it.rate(it.all.seconds)).fold(0.0, f64::max);
    let size = |[before, now]: [f64; 2]| (now - before).abs();
    let mut shifts = Vec::from_iter(slots);
    shifts.retain(|&(_, it)| size(it) > (it[0].max(it[1]) * NOTABLE.0).max(busy * NOTABLE.1));
    shifts.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
    shifts
}

/// By route and wait.
pub fn wait_shifts(both: [&Summary; 2]) -> Vec<Shift<(Option<&str>, &str)>> {
    shifts(both, |summary| {
        summary.routes.iter().flat_map(|(route, traffic)| {
            traffic.waits.iter().map(|(wait, seconds)| ((route.as_deref(), &**wait), *seconds))
        })
    })
}

pub fn section(both: [&Summary; 2]) -> Markup {
    let waits = wait_shifts(both);
    let statements = shifts(both, |summary| {
        summary.statements.iter().map(|it| ((&it.key, &it.text), it.seconds))
    });
    let measure = |title: &str, of: &dyn Fn(&Summary) -> Option<f64>, show: fn(f64) -> String| {
        row(html! { (title) }, both.map(of), show)
    };
    let percentile = |it: &Summary, which: usize| it.all.latency.as_ref()?.percentiles()[which];
    let errors = |it: &Summary| Some(it.all.errors / it.all.requests.filter(|&all| all > 0.0)?);
    let slots = |slots| format!("{slots:.2}");
    html! {
        table.comparison {
            (titles("Overall"))
            (measure("Busy slots", &|it| it.rate(it.all.seconds), slots))
            (measure("Requests a second", &|it| it.rate(it.all.requests?), units::number))
            (measure("Requests with a status of 5xx", &errors, percent))
            (measure("P50 latency", &|it| percentile(it, 0), units::seconds))
            (measure("P99 latency", &|it| percentile(it, 1), units::seconds))
            (measure("Memory growth an hour", &|it| it.rate(it.all.growth? * 3600.0), units::bytes))
            (measure("Deaths", &|it| Some(it.deaths.len() as f64), words::count))
        }
        @if waits.is_empty() {
            (words::note("No route's time in any wait has changed by much."))
        } @else {
            table.comparison {
                (titles("Busy slots, by route and wait"))
                @for ((route, wait), values) in waits.iter().take(MOST_SHIFTS) {
                    (row(html! { (words::route(*route)) " in " (code(wait)) }, values.map(Some), slots))
                }
            }
            (words::cut(waits.len(), MOST_SHIFTS, "notable changes"))
        }
        @if !statements.is_empty() {
            table.comparison {
                (titles("Busy slots, by statement"))
                @for ((_, text), values) in statements.iter().take(MOST_SHIFTS) {
                    (row(words::statement(text, 200), values.map(Some), slots))
                }
            }
            (words::cut(statements.len(), MOST_SHIFTS, "notable changes"))
        }
    }
}

fn titles(first: &str) -> Markup {
    html! { thead { tr { th { (first) } th.n { "Before" } th.n { "This period" } th.n { "Change" } } } }
}

/// Nothing, if neither period has the value.
fn row(title: Markup, values: [Option<f64>; 2], show: fn(f64) -> String) -> Markup {
    let ratio = values[0].zip(values[1]).map(|(before, now)| now / before);
    let change = match ratio.filter(|ratio| !ratio.is_nan()) {
        None => String::new(),
        Some(f64::INFINITY) => "new".into(),
        Some(ratio @ 2.0..) => format!("×{}", units::number(ratio)),
        Some(0.995..1.005) => "0%".into(),
        Some(ratio) => format!("{:+.0}%", (ratio - 1.0) * 100.0),
    };
    html! {
        @if values != [None; 2] {
            tr {
                td.text { (title) }
                @for value in values { td.n { (value.map(show).unwrap_or_default()) } }
                td.n.strong[ratio.is_some_and(|ratio| !(0.5..2.0).contains(&ratio))] { (change) }
            }
        }
    }
}
