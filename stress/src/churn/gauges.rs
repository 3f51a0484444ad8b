//! Checks the gauges that go with their process.

use std::fs::File;

use anyhow::{Context, Result, ensure};
use shmstat::reader::Share;
use shmstat::{Kind, Snapshot};

use super::books::Levels;
use super::ledger::Bracket;
use crate::process::holds_lock;

/// A process's `Levels`.
struct Level {
    attach_id: u64,
    changes: i64,
    halves: f64,
    post: usize,
}

fn level(share: &Share) -> Option<Level> {
    Some(Level {
        attach_id: share.process.attach_id,
        changes: share.values[0].as_i64()?,
        halves: share.values[1].as_f64()?,
        post: share.values[2].as_i64()? as usize,
    })
}

pub fn check(snapshot: &Snapshot, bracket: &Bracket, file: &File) -> Result<()> {
    let (series, totals) = Levels::all_totals(snapshot).next().context("the gauges are missing")?;
    if series.unsettled {
        return Ok(());
    }
    let levels: Vec<Level> = series.shares.iter().filter_map(level).collect();
    for Level { attach_id, post, .. } in &levels {
        let retired = bracket.before.posts.get(*post).context("a gauge has a stray value")?.retired;
        ensure!(*attach_id > retired, "the gauges of process {attach_id} have outlived it");
    }
    for (before, after) in bracket.before.posts.iter().zip(&bracket.after.posts) {
        let (attach_id, allowed) = (before.attach_id, before.done as f64..=after.begun as f64);
        if attach_id == 0 || after.attach_id != attach_id {
            continue;
        }
        match levels.iter().find(|level| level.attach_id == attach_id) {
            Some(Level { changes, halves, .. }) => ensure!(
                allowed.contains(&(*changes as f64)) && allowed.contains(&(2.0 * halves)),
                "the gauges of process {attach_id} show {changes} and {halves} after {allowed:?} changes"
            ),
            None => ensure!(
                before.done == 0 || !holds_lock(file, attach_id),
                "G3: process {attach_id} lives, and its gauges are missing"
            ),
        }
    }

    let posts = || levels.iter().map(|level| level.post as i64);
    let expected = (
        levels.iter().map(|level| level.changes).reduce(|a, b| a + b),
        levels.iter().map(|level| level.halves).reduce(|a, b| a + b),
        posts().max(),
        posts().min(),
    );
    let shown = (totals.changes, totals.halves, totals.highest_post, totals.lowest_post);
    ensure!(shown == expected, "the gauges total {shown:?}, and their shares {expected:?}");
    ensure!(
        totals.latest_post.map_or(levels.is_empty(), |latest| posts().any(|post| post == latest)),
        "the latest value of a gauge is that of no live process"
    );
    Ok(())
}
