//! What the demo prints, all of it read from the segment as any other process could.

use std::cmp::Ordering;
use std::io::{self, Write};

use anyhow::{Result, bail};
use shmstat::{Kind, Snapshot};

use super::client::Tally;
use super::server::Http;
use crate::commands::{ps, stats};
use crate::units;

const DEPARTURES_SHOWN: usize = 5;

fn requests(snapshot: &Snapshot) -> u64 {
    Http::all_totals(snapshot).map(|(_, totals)| totals.requests).sum()
}

pub fn progress(out: &mut dyn Write, seconds: u64, snapshot: &Snapshot) -> io::Result<()> {
    let (requests, exits) = (requests(snapshot), snapshot.exits);
    let (recycled, killed) = (exits.orderly, exits.unexplained);
    writeln!(
        out,
        "{seconds:>4}s {requests:>7} requests, {recycled} orderly exits, {killed} killed"
    )?;
    out.flush()
}

pub fn workers(out: &mut dyn Write, mut snapshot: Snapshot) -> io::Result<()> {
    writeln!(out, "\nWhat each process is doing (shmstat ps):")?;
    ps::write_slots(out, &snapshot)?;
    snapshot.departures.retain(|departure| !departure.orderly);
    snapshot.departures.truncate(DEPARTURES_SHOWN);
    if !snapshot.departures.is_empty() {
        writeln!(out, "\nWhat the last to be killed were doing (shmstat ps --exited):")?;
        ps::write_departures(out, &snapshot)?;
    }
    out.flush()
}

pub fn totals(out: &mut dyn Write, snapshot: &Snapshot) -> io::Result<()> {
    let Some(mut http) = snapshot.kind("http").cloned() else {
        return Ok(());
    };
    http.series.sort_by(stats::label_order);
    writeln!(out, "\nThe totals, now that every worker has gone (shmstat stats):")?;
    // The fixed buckets are there for dashboards.
    http.definition.fields.retain(|field| field.bounds().is_empty());
    stats::write_kind(out, snapshot, &http, false, &crate::distribution::USUAL)
}

/// Sets the client's count beside shmstat's. It is an error if shmstat has lost any.
pub fn comparison(
    out: &mut dyn Write,
    tally: Tally,
    before: &Snapshot,
    after: &Snapshot,
) -> Result<()> {
    let Tally { answered, unanswered } = tally;
    let counted = requests(after).saturating_sub(requests(before));
    let killed = after.exits.unexplained.saturating_sub(before.exits.unexplained);
    let killed = units::count(killed as usize, "worker was", "workers were");
    writeln!(out, "\nThe client counted {answered} responses.")?;
    writeln!(out, "shmstat counted    {counted} requests in this run.")?;
    writeln!(out, "{killed} killed, which left {unanswered} of the client's requests unanswered.")?;
    let verdict = match counted.cmp(&answered) {
        Ordering::Equal => "The counts agree.".into(),
        _ if was_changed(before, after) => {
            "Another process attached, and may have reset or removed counts meanwhile.".into()
        }
        Ordering::Less => bail!("shmstat lost {} requests; this is a bug", answered - counted),
        Ordering::Greater if counted - answered <= unanswered => format!(
            "shmstat has {} more: a worker counts a request just before it responds, and can be \
             killed in between. Requests from other clients count too.",
            counted - answered
        ),
        Ordering::Greater => format!(
            "shmstat has {} more, which kills do not explain: other clients sent requests too.",
            counted - answered
        ),
    };
    Ok(writeln!(out, "{verdict}")?)
}

/// Whether counts were reset or removed. A series that came and went in between leaves no trace
/// but the departure of the command that removed it.
fn was_changed(before: &Snapshot, after: &Snapshot) -> bool {
    let mut departures = after.departures.iter().map(|departure| &departure.slot);
    let commands =
        departures.any(|slot| slot.role == crate::admin::ROLE && slot.started_at > before.taken_at);
    let difference = after.since(before);
    let series = difference.kinds.iter().flat_map(|kind| &kind.series);
    let mut fields = series.flat_map(|series| &series.fields);
    commands || fields.any(|field| field.interruption.is_some())
}
