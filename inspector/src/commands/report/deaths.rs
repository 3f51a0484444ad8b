//! The processes that died, and what they had in flight.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};
use shmstat_reader::{Departure, SlotSnapshot};

use super::summary::Summary;
use super::words::{self, code, note};
use crate::{exits, units};

const MOST_DEATHS: usize = 30;
/// Of each death.
const MOST_REQUESTS: usize = 100;
const MOST_STACKS: usize = 5;
const MOST_CAUSES: usize = 6;

fn cause(departure: &Departure) -> String {
    match exits::cause(departure) {
        cause if !cause.is_empty() => cause,
        _ => if departure.orderly { "exit" } else { "unexplained" }.into(),
    }
}

/// Such as `3 timeout, 1 signal:SIGSEGV`.
pub fn causes(departures: &[Departure]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    departures.iter().for_each(|gone| *counts.entry(cause(gone)).or_default() += 1);
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let more = (counts.len() > MOST_CAUSES).then(|| "and others".into());
    let listed = counts.iter().take(MOST_CAUSES).map(|(cause, count)| format!("{count} {cause}"));
    Vec::from_iter(listed.chain(more)).join(", ")
}

/// The first few of each cause, oldest first. So a crash loop hides no other death.
fn chosen(deaths: &[Departure]) -> impl Iterator<Item = &Departure> {
    let mut seen = HashMap::<_, usize>::new();
    let mut order = Vec::from_iter(0..deaths.len());
    let ranks = Vec::from_iter(deaths.iter().map(|death| {
        let rank = seen.entry(cause(death)).or_default();
        *rank += 1;
        *rank
    }));
    order.sort_by_key(|&at| ranks[at]);
    order.truncate(MOST_DEATHS);
    order.sort_unstable();
    order.into_iter().map(|at| &deaths[at])
}

/// `unlisted` exits were counted, and nothing more is known of them.
pub fn section(Summary { deaths, routine_exits, .. }: &Summary, unlisted: u64) -> Markup {
    html! {
        @if deaths.is_empty() { (note("No death was recorded.")) }
        (words::cut(deaths.len(), MOST_DEATHS, "deaths"))
        @for it in chosen(deaths) { (death(it)) }
        @if !routine_exits.is_empty() {
            p.note { "Routine exits, which are not listed: " (causes(routine_exits)) "." }
        }
        @if unlisted > 0 { p.note { "Further exits, of which only a count was kept: " (unlisted) "." } }
    }
}

fn death(death: &Departure) -> Markup {
    let requests = Vec::from_iter(exits::in_flight(death));
    let all = requests.len() + death.requests_omitted as usize;
    // A lone request that timed out would be there twice.
    let is_told = death.stack.is_some() && requests.len() == 1;
    let stuck =
        requests.iter().filter_map(|it| Some((it.activity.as_ref()?, it.stack.as_deref()?)));
    let stuck = Vec::from_iter(stuck.filter(|_| !is_told));
    html! {
        article {
            h3 {
                span.alarm { (cause(death)) } " "
                (death.left_at.map_or("at an unknown time".into(), words::time))
            }
            p.note {
                "Process " (death.slot.process.pid)
                @if !death.slot.role.is_empty() { " · " (code(&death.slot.role)) }
                @if let Some(age) = exits::age(death) { " · " (units::duration(age)) " old" }
                @if let Some(bytes) = death.rss_bytes { " · " (units::bytes(bytes as f64)) " resident" }
                " · " (units::count(all, "request", "requests")) " in flight"
            }
            @if !requests.is_empty() {
                table {
                    thead { tr { th { "Request" } th { "Route" } th { "Waiting for" } th.n { "For" } } }
                    @for it in requests.iter().take(MOST_REQUESTS) { (request(death, it)) }
                }
            }
            (words::cut(all, requests.len().min(MOST_REQUESTS), "requests"))
            @if let Some(stack) = &death.stack { (words::lines(stack)) }
            @for (activity, stack) in stuck.iter().take(MOST_STACKS) {
                p.note { "The stack of " (code(&activity.text)) }
                (words::lines(stack))
            }
            (words::cut(stuck.len(), MOST_STACKS, "stacks of requests"))
        }
    }
}

fn request(death: &Departure, slot: &SlotSnapshot) -> Markup {
    let activity = slot.activity.as_ref();
    let age = death.left_at.zip(activity).and_then(|(end, it)| end.duration_since(it.since).ok());
    html! {
        tr {
            td.text { @if let Some(it) = activity { (code(&it.text)) @if it.truncated { "…" } } }
            td.text { (words::route(slot.route.as_deref())) }
            td.text { (code(&slot.waits.join(" > "))) }
            td.n { (age.map(units::duration).unwrap_or_default()) }
        }
    }
}
