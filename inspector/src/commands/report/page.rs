//! The page as a whole: what is read for it, and the order of its sections.

use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use ring::digest::{SHA256, digest};
use shmstat_reader::{Profile, Texts};

use super::chart::Timeline;
use super::summary::{self, Summary};
use super::timelines::{self, Colours};
use super::words::{self, note};
use super::{comparison, deaths, findings, tables};
use crate::evidence::{Evidence, Origin};
use crate::recording::Load;
use crate::units;
use crate::window::Period;

const STYLE: &str = include_str!("style.css");
const MOST_STEPS: u32 = 300;
/// A step of a chart is at least this long, unless there would then be fewer steps than this.
const SMOOTH: (Duration, u32) = (Duration::from_secs(10), 60);

pub fn render(evidence: &Evidence) -> Result<String> {
    let (period, gaps) = (evidence.timeline(), evidence.gaps()?);
    let step = period.map(|period| step(evidence, period)).transpose()?.unwrap_or_default();
    let loads = evidence.loads(step)?;
    let profile = match evidence.origin {
        Origin::Recording(..) => joined(&loads),
        _ => evidence.profile()?,
    };
    let now =
        Summary::new(&profile, &evidence.totals(&summary::needs_kind)?, evidence.departures()?);
    let before = before(evidence)?;
    let colours = Colours::new(&now.all.waits);
    let timeline = period.map(|period| Timeline { period, step, gaps: &gaps, deaths: &now.deaths });
    let recorded = timeline.as_ref().filter(|_| matches!(evidence.origin, Origin::Recording(..)));

    let load = html! {
        @match (&timeline, &evidence.origin) {
            (Some(timeline), _) => (timelines::load(timeline, &loads, &colours)),
            (None, Origin::File) => (note("A snapshot file has no load over time.")),
            (None, _) => (note("No sampler has kept a history in this segment.")),
        }
        (timelines::waits(&now, &colours))
    };
    let latency = match recorded {
        Some(it) => timelines::latency(it, &evidence.changes(step, &summary::is_latency)?),
        None => note("Only a recording has latency over time."),
    };
    let memory = match recorded {
        Some(it) => timelines::memory(it, &loads),
        None => timelines::memory_now(evidence.usage_now()),
    };
    let exits = match recorded {
        Some(_) => Vec::from_iter(loads.iter().flat_map(|load| &load.exits).map(|it| it.1)),
        None => vec![evidence.snapshot.exits.orderly, evidence.snapshot.exits.unexplained],
    };
    let listed = (now.deaths.len() + now.routine_exits.len()) as u64;
    let unlisted = exits.into_iter().fold(0, u64::saturating_add).saturating_sub(listed);
    let differences = match &before {
        Some((period, before)) => html! {
            p.note { "The period before is " (coverage(*period, before.covered)) }
            (comparison::section([before, &now]))
        },
        None if recorded.is_some() => note("Nothing was recorded in the period before this one."),
        None => note("Only a recording has a period before this one."),
    };
    let sections = [
        ("Findings", findings::section(&now, before.as_ref().map(|it| &it.1), &loads, unlisted)),
        ("Load", load),
        ("Routes", tables::routes(&now, &colours)),
        ("Statements", tables::statements(&now)),
        ("Latency", latency),
        ("Memory", memory),
        ("Deaths", deaths::section(&now, unlisted)),
        ("Differences", differences),
    ];
    Ok(document(evidence, scope(evidence, &now), &sections).into_string())
}

fn step(evidence: &Evidence, period: Period) -> Result<Duration> {
    let smooth = SMOOTH.0.min(period.length() / SMOOTH.1);
    Ok(period.round_step(MOST_STEPS, evidence.grain()?.max(smooth)))
}

/// The steps together. It saves reading the samples again.
fn joined(loads: &[Load]) -> Profile {
    let mut all = Profile::default();
    all.duration = loads.iter().map(|load| load.profile.duration).sum();
    all.rows = loads.iter().flat_map(|load| load.profile.rows.iter().cloned()).collect();
    all
}

/// The period of the same length before, if a recording has any of it.
fn before(evidence: &Evidence) -> Result<Option<(Period, Summary)>> {
    let Origin::Recording(recording, period) = &evidence.origin else { return Ok(None) };
    let period = Period::ending(period.from, period.length());
    let profile = recording.profile(period)?;
    if profile.ticks == 0 {
        return Ok(None);
    }
    let totals = recording.changes(period, &summary::needs_kind)?;
    Ok(Some((period, Summary::new(&profile, &totals, recording.departures(period)?))))
}

/// The end of a sentence that names `period`.
fn coverage(period: Period, covered: Duration) -> String {
    let missing = match period.length().saturating_sub(covered) {
        // The last second may be under way.
        missing if missing.as_secs() <= 1 => String::new(),
        missing => format!(", of which {} was not recorded", units::duration(missing)),
    };
    let (from, to) = (words::time(period.from), words::time(period.to));
    format!("{from} to {to} UTC. That is {}{missing}.", units::duration(period.length()))
}

/// What the page covers.
fn scope(evidence: &Evidence, now: &Summary) -> String {
    let snapshot = &evidence.snapshot;
    let what = match &evidence.origin {
        Origin::Recording(_, period) => {
            return format!("A recording, from {}", coverage(*period, now.covered));
        }
        Origin::Segment { .. } => "A segment",
        Origin::File => "A snapshot file",
    };
    format!(
        "{what}, as of {} UTC. The tables cover all that it had counted by then, and its profile has {} \
         of samples.",
        words::time(snapshot.taken_at),
        units::duration(now.covered)
    )
}

fn document(evidence: &Evidence, scope: String, sections: &[(&str, Markup)]) -> Markup {
    let segment = &evidence.snapshot.segment;
    let name = words::plain(segment.name.rsplit('/').next().unwrap_or_default(), 100);
    let policy = format!(
        "default-src 'none'; style-src 'sha256-{}'; base-uri 'none'; form-action 'none'",
        STANDARD.encode(digest(&SHA256, STYLE.as_bytes()))
    );
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(policy);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (name) ": shmstat report" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { (name) span.faint { " shmstat report" } }
                    p { (scope) }
                    @if segment.texts != Texts::Shown {
                        (note("Activities, stacks and the texts of statements were withheld."))
                    }
                    nav { @for (title, _) in sections { a href={ "#" (title.to_lowercase()) } { (title) } } }
                }
                // Every chart fills its gaps with this.
                svg.definitions aria-hidden="true" {
                    pattern #hatch width="6" height="6" patternUnits="userSpaceOnUse"
                        patternTransform="rotate(45)" {
                        rect width="6" height="6" {}
                        path d="M3 0v6" {}
                    }
                }
                @for (title, content) in sections {
                    section id=(title.to_lowercase()) { h2 { (title) } (content) }
                }
            }
        }
    }
}
