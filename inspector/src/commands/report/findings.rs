//! The sentences at the top of the page. They say what was seen, and guess at no cause.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::summary::Summary;
use super::words::{self, code, count, percent};
use super::{comparison, deaths, timelines};
use crate::recording::Load;
use crate::{exits, units};

pub fn section(now: &Summary, before: Option<&Summary>, loads: &[Load], unlisted: u64) -> Markup {
    let shift = before.and_then(|before| shift([before, now]));
    let all = [load(now, loads), time(now), shift, requests(now), statement(now), growth(now)];
    html! { ul.findings { @for it in all.into_iter().flatten().chain([died(now, unlisted)]) { li { (it) } } } }
}

fn load(summary: &Summary, loads: &[Load]) -> Option<Markup> {
    let (busy, all) = (summary.rate(summary.all.seconds)?, summary.rate(summary.slot_seconds)?);
    let steps = loads.iter().filter_map(|load| Some((load.period.from, timelines::busy(load)?)));
    let peak = steps.min_by(|a, b| b.1.total_cmp(&a.1)).filter(|peak| peak.1 > busy * 1.1);
    Some(html! {
        "On average, " b { (units::number(busy)) " of " (units::number(all)) " slots" } " were busy."
        @if let Some((time, slots)) = peak {
            " The peak was " b { (units::number(slots)) } ", at " (words::time(time)) "."
        }
    })
}

fn time(summary: &Summary) -> Option<Markup> {
    let all = &summary.all;
    let (wait, seconds) = all.waits.first()?;
    Some(html! {
        (code(wait)) " took " b { (percent(seconds / all.seconds)) } " of the busy time."
        @if let Some((route, it)) = summary.most(|it| it.seconds) {
            " The busiest route was " (code(route)) ", with " b { (percent(it.seconds / all.seconds)) }
            ". It spent " (percent(it.waits[0].1 / it.seconds)) " of that in " (code(&it.waits[0].0)) "."
        }
    })
}

fn shift(both: [&Summary; 2]) -> Option<Markup> {
    let ((route, wait), [before, now]) = *comparison::wait_shifts(both).first()?;
    Some(html! {
        "The greatest change from the period before is "
        @if let Some(route) = route { (code(route)) " in " }
        (code(wait)) ", which went from " b { (format!("{before:.2} to {now:.2} slots")) } "."
    })
}

fn requests(summary: &Summary) -> Option<Markup> {
    let all = &summary.all;
    let requests = all.requests.filter(|&requests| requests > 0.0)?;
    let latency = all.latency.as_ref().map(|it| it.cells()).filter(|cells| !cells[0].is_empty());
    Some(html! {
        "Of " (count(requests)) " requests, "
        @if all.errors > 0.0 {
            b { (count(all.errors)) } " (" (percent(all.errors / requests)) ")"
        } @else { "none" }
        " had a status of 5xx."
        @if let Some((route, it)) = summary.most(|it| it.errors) {
            " " (code(route)) " had "
            @if it.errors == all.errors { "all" } @else { (count(it.errors)) } " of those."
        }
        @if let Some([p50, p99]) = latency { " P50 was " (p50) ", and P99 was " b { (p99) } "." }
    })
}

fn statement(summary: &Summary) -> Option<Markup> {
    let first = summary.statements.first().filter(|first| first.seconds > 0.0)?;
    let all: f64 = summary.statements.iter().map(|it| it.seconds).sum();
    Some(html! {
        b { (percent(first.seconds / all)) } " of the time in SQL went to "
        (words::statement(&first.text, 120)) "."
    })
}

fn growth(summary: &Summary) -> Option<Markup> {
    let (route, it) = summary.most(|it| it.growth.unwrap_or(0.0))?;
    Some(html! {
        "Memory grew most during " (code(route)) ": by " b { (units::bytes(it.growth?)) } ", of "
        (units::bytes(summary.all.growth?)) " in all."
    })
}

fn died(Summary { deaths, .. }: &Summary, unlisted: u64) -> Markup {
    if deaths.is_empty() {
        return html! { "No death was recorded." };
    }
    let mut present = BTreeMap::<_, usize>::new();
    for death in deaths {
        let routes = exits::in_flight(death).filter_map(|request| request.route.as_deref());
        BTreeSet::from_iter(routes).into_iter().for_each(|it| *present.entry(it).or_default() += 1);
    }
    // A route that ties with another is no lead.
    let most = present.values().copied().max();
    present.retain(|_, count| Some(*count) == most);
    html! {
        @if unlisted > 0 { "At least " }
        b.alarm { (units::count(deaths.len(), "process", "processes")) " died" }
        " (" (deaths::causes(deaths)) ")."
        @if let [(route, count)] = Vec::from_iter(present)[..] {
            " " (code(route)) " was in flight"
            @if deaths.len() > 1 { " in " (count) " of them" } "."
        }
    }
}
