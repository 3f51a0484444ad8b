//! The server's answers about itself, like `pg_stat_activity`, `pg_stat_io` and `pg_stat_statements`.

use shmstat::reader::SnapshotOptions;
use shmstat::{Kind, Reader, Snapshot};

use crate::Result;
use crate::stats::{Io, Statements};

const TOP: usize = 10;

pub fn show(reader: &Reader, view: &str) -> Result<String> {
    // Each view pays only for the kind of its own name.
    let snapshot = reader.snapshot_with(&SnapshotOptions::new().kinds(&|kind| kind == view))?;
    let (head, rows) = match view {
        "activity" => ("pid|role|state|wait|query", activity(&snapshot)),
        "io" => ("role|reads|writes|bytes", io(&snapshot)),
        "statements" => ("query|calls|total_ms|max_ms", statements(&snapshot)),
        _ => return Err("the views are activity, io and statements".into()),
    };
    Ok(rows.iter().fold(head.into(), |table, row| table + "\n" + row))
}

fn activity(snapshot: &Snapshot) -> Vec<String> {
    let rows = snapshot.slots.iter().map(|slot| {
        let state = slot.state.as_ref().map_or("", |state| &state.name);
        let wait = slot.waits.last().map_or("", |wait| wait);
        let query = slot.activity.as_ref().map_or("", |activity| &activity.text);
        format!("{}|{}|{state}|{wait}|{query}", slot.process.pid, slot.role)
    });
    rows.collect()
}

fn io(snapshot: &Snapshot) -> Vec<String> {
    let rows = Io::all_totals(snapshot).map(|(series, io)| {
        format!("{}|{}|{}|{}", series.labels.concat(), io.reads, io.writes, io.moved)
    });
    rows.collect()
}

fn statements(snapshot: &Snapshot) -> Vec<String> {
    let mut all: Vec<_> = Statements::all_totals(snapshot).collect();
    all.sort_by(|(_, a), (_, b)| b.time.total_cmp(&a.time));
    let rows = all.iter().take(TOP).map(|(series, totals)| {
        let query = series.text.as_deref().unwrap_or_default();
        let (total_ms, max_ms) = (totals.time * 1e3, totals.slowest.unwrap_or(0.0) * 1e3);
        format!("{query}|{}|{total_ms:.3}|{max_ms:.3}", totals.calls)
    });
    rows.collect()
}
