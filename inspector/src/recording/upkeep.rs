//! Joining old seconds into minutes, and forgetting what is too old or does not fit.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};

use super::frames::{Changes, Frame, Sample};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
/// For how long every second is kept, and for how long anything is.
const FINE: i64 = 24 * HOUR;
const KEPT: i64 = 30 * FINE;
/// A term is marked as used at least this often while it is.
pub const TERM_LIFE: i64 = HOUR;
/// After a long pause, each run catches up by so many minutes.
const MINUTES_A_RUN: usize = 30;

/// Returns the frame's size.
pub fn insert<F: Frame>(
    database: &Connection,
    start: i64,
    end: i64,
    coarse: bool,
    frame: &F,
) -> Result<usize> {
    let data = postcard::to_stdvec(frame)?;
    let mut insert =
        database.prepare_cached(&format!("INSERT INTO {} VALUES (?, ?, ?, ?)", F::TABLE))?;
    insert.execute(params![start, end, coarse, data])?;
    Ok(data.len())
}

/// Says whether it had to forget everything.
pub fn run(database: &Connection, now: i64, max_size: u64) -> Result<bool> {
    coarsen::<Sample>(database, now - FINE)?;
    coarsen::<Changes>(database, now - FINE)?;
    let oldest: Option<i64> =
        database.query_row("SELECT min(end) FROM samples", [], |row| row.get(0))?;
    // An hour at a time, since finding the terms to forget takes a search of them all.
    if oldest.is_some_and(|oldest| oldest < now - KEPT - HOUR) {
        forget(database, now - KEPT)?;
    }
    // A tenth is left for the log, and for what is added before the next run.
    while size(database)? > max_size / 10 * 9 {
        // By their number and not by their times, which a clock may have stepped.
        let fiftieth = "SELECT end FROM samples WHERE (SELECT count(*) FROM samples) > 60
            ORDER BY end LIMIT 1 OFFSET (SELECT count(*) FROM samples) / 50";
        let Some(until) = database.query_row(fiftieth, [], |row| row.get(0)).optional()? else {
            for table in ["samples", "changes", "departures", "totals", "terms"] {
                database.execute(&format!("DELETE FROM {table}"), [])?;
            }
            return Ok(true);
        };
        forget(database, until)?;
    }
    Ok(false)
}

fn size(database: &Connection) -> Result<u64> {
    let used = "SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(database.query_row(used, [], |row| row.get::<_, i64>(0))? as u64)
}

fn coarsen<F: Frame>(database: &Connection, before: i64) -> Result<()> {
    let table = F::TABLE;
    // The search starts at the newest coarse frame, so as not to pass a month of them.
    let last =
        format!("SELECT end FROM {table} WHERE coarse AND end <= ? ORDER BY end DESC LIMIT 1");
    let mut done: i64 =
        database.query_row(&last, [before], |row| row.get(0)).optional()?.unwrap_or(0);
    for _ in 0..MINUTES_A_RUN {
        let next = format!("SELECT min(end) FROM {table} WHERE end > ?");
        let next: Option<i64> = database.query_row(&next, [done], |row| row.get(0))?;
        let minute = next.map(|end| (end - 1) / MINUTE * MINUTE);
        let Some(minute) = minute.filter(|minute| minute.saturating_add(MINUTE) <= before) else {
            break;
        };
        let (mut joined, mut first, mut last) = (F::default(), i64::MAX, 0);
        let within = format!("FROM {table} WHERE end > {minute} AND end <= {minute} + {MINUTE}");
        let mut frames =
            database.prepare(&format!("SELECT start, end, data {within} ORDER BY end"))?;
        let mut frames = frames.query([])?;
        while let Some(row) = frames.next()? {
            (first, last) = (first.min(row.get(0)?), row.get(1)?);
            // A damaged frame is dropped, or it would stop all upkeep.
            joined.append(
                postcard::from_bytes(row.get_ref(2)?.as_bytes().unwrap_or_default())
                    .unwrap_or_default(),
            );
        }
        database.execute(&format!("DELETE {within}"), [])?;
        insert(database, first, last, true, &joined)?;
        done = minute + MINUTE;
    }
    Ok(())
}

fn forget(database: &Connection, until: i64) -> Result<()> {
    for table in ["samples", "departures"] {
        database.execute(&format!("DELETE FROM {table} WHERE end <= ?"), [until])?;
    }
    // The totals at `until` are the last whole ones before it, with the changes since.
    let last = "SELECT ifnull(max(end), 0) FROM totals WHERE end <= ?";
    let base: i64 = database.query_row(last, [until], |row| row.get(0))?;
    database.execute("DELETE FROM totals WHERE end < ?", [base])?;
    database.execute("DELETE FROM changes WHERE end <= ?", [base])?;
    database.execute("DELETE FROM terms WHERE used < ? - ?", [base, TERM_LIFE + MINUTE])?;
    Ok(())
}
