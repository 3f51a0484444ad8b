//! Opening a recording to read it, and what all its readings share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde::de::DeserializeOwned;
use shmstat_reader::{Departure, Snapshot};

use super::file::{self, millis};
use super::frames::{self, Frame, TermId};
use crate::window::{Period, Window};

/// A recording, open for reading. A recorder may go on adding to it.
pub struct Recording {
    pub(super) database: Connection,
    /// The segment as it was last recorded, without slots, departures or kinds.
    pub header: Snapshot,
    /// The same as JSON, in which to read a kind.
    pub(super) header_json: serde_json::Value,
    name: String,
    terms: RefCell<HashMap<TermId, Arc<dyn std::any::Any + Send + Sync>>>,
}

impl Recording {
    pub fn open(name: &str) -> Result<Self> {
        let open = || {
            let path = Path::new(name).canonicalize()?;
            let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            database.busy_timeout(file::PATIENCE)?;
            database.pragma_update(None, "trusted_schema", false)?;
            file::check(&database)?;
            let header = database.query_row("SELECT snapshot FROM header", [], |row| row.get(0));
            let header: String =
                header.optional()?.context("nothing has been recorded in it yet")?;
            anyhow::Ok(Self {
                database,
                header: Snapshot::read_json(header.as_bytes())?,
                header_json: serde_json::from_str(&header)?,
                name: name.into(),
                terms: RefCell::default(),
            })
        };
        open().with_context(|| format!("cannot read recording {name:?}"))
    }

    /// From the start of its first sample to the end of its last.
    pub fn span(&self) -> Result<Period> {
        self.reading(|| {
            // A server that dies as it starts does so before the first sample, if there is one at all.
            let ends = "WITH first(at) AS (SELECT min(start, end - 1) FROM samples ORDER BY end LIMIT 1),
                early(at) AS (SELECT ifnull((SELECT at FROM first) - 3000, 0))
                SELECT (SELECT min(at) / 1000 * 1000 FROM (SELECT at FROM first
                    UNION ALL SELECT min(end) - 1 FROM changes WHERE end > (SELECT at FROM early)
                    UNION ALL SELECT min(end) - 1 FROM departures WHERE end > (SELECT at FROM early))),
                max((SELECT ifnull(max(end), 0) FROM samples), (SELECT ifnull(max(end), 0) FROM changes),
                    (SELECT ifnull(max(end), 0) FROM departures))";
            let (from, to): (Option<i64>, Option<i64>) =
                self.database.query_row(ends, [], |row| row.try_into())?;
            let (from, to) = from.zip(to).context("nothing has been recorded in it yet")?;
            Ok(Period {
                from: file::time(from),
                to: file::time(to.saturating_add(999) / 1000 * 1000),
            })
        })
    }

    /// The part of it that `window` asks for.
    pub fn period(&self, window: Window) -> Result<Period> {
        window.within(self.span()?)
    }

    /// How much of `period` lies outside its gaps.
    pub fn covered(&self, period: Period) -> Result<Duration> {
        self.reading(|| {
            let sum = "SELECT total(end - start) FROM samples WHERE end > ? AND end <= ?";
            let sum: f64 =
                self.database
                    .query_row(sum, [period.from, period.to].map(millis), |row| row.get(0))?;
            Ok(Duration::from_millis(sum as u64))
        })
    }

    /// The parts of `period` that have no samples, oldest first. A lone second is not counted as one.
    pub fn gaps(&self, period: Period) -> Result<Vec<Period>> {
        self.reading(|| {
            let within = "SELECT start, end FROM samples WHERE end > ? AND end <= ? ORDER BY end";
            let mut within = self.database.prepare(within)?;
            let mut rows = within.query([period.from, period.to].map(millis))?;
            let (mut gaps, mut from) = (Vec::new(), period.from);
            let mut note = |gap: Period| gaps.extend((gap.length().as_secs() > 1).then_some(gap));
            while let Some(row) = rows.next()? {
                note(Period { from, to: file::time(row.get(0)?) });
                from = file::time(row.get(1)?);
            }
            note(Period { from, to: period.to });
            Ok(gaps)
        })
    }

    /// The time between the oldest samples of `period`: a second or a minute.
    pub fn grain(&self, period: Period) -> Result<Duration> {
        self.reading(|| {
            let first =
                "SELECT coarse FROM samples WHERE end > ? AND end <= ? ORDER BY end LIMIT 1";
            let ends = [period.from, period.to].map(millis);
            let coarse = self.database.query_row(first, ends, |row| row.get(0)).optional()?;
            Ok(Duration::from_secs(if coarse == Some(true) { 60 } else { 1 }))
        })
    }

    /// The processes that left in `period`, newest first.
    pub fn departures(&self, period: Period) -> Result<Vec<Departure>> {
        self.reading(|| {
            let within = "SELECT data FROM departures WHERE end > ? AND end <= ? ORDER BY end DESC";
            let mut within = self.database.prepare(within)?;
            let ends = [period.from, period.to].map(millis);
            within
                .query_and_then(ends, |row| frames::decode_departure(row.get_ref(0)?.as_blob()?))?
                .collect()
        })
    }

    /// Looks for damage in all of it.
    pub fn check(&self) -> Result<()> {
        self.reading(|| {
            let found: String =
                self.database.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
            ensure!(found == "ok", "it is damaged: {found}");
            Ok(())
        })?;
        let all = self.span()?;
        self.profile(all).and(self.changes(all, &|_| true)).and(self.departures(all)).map(drop)
    }

    /// Runs `read` on one state of the file, and names the file in its errors.
    pub(super) fn reading<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = self.database.unchecked_transaction().map_err(Into::into);
        transaction
            .and_then(|_held| read())
            .with_context(|| format!("cannot read recording {:?}", self.name))
    }

    /// Visits each frame that ends in `period`, oldest first, with the time that it covers.
    pub(super) fn frames<F: Frame>(
        &self,
        period: Period,
        mut visit: impl FnMut(Period, F) -> Result<()>,
    ) -> Result<()> {
        let within = format!(
            "SELECT start, end, data FROM {} WHERE end > ? AND end <= ? ORDER BY end",
            F::TABLE
        );
        let mut within = self.database.prepare_cached(&within)?;
        let mut rows = within.query([period.from, period.to].map(millis))?;
        while let Some(row) = rows.next()? {
            let covered = Period { from: file::time(row.get(0)?), to: file::time(row.get(1)?) };
            visit(
                covered,
                postcard::from_bytes(row.get_ref(2)?.as_blob()?).context("a frame is damaged")?,
            )?;
        }
        Ok(())
    }

    pub(super) fn term<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        id: TermId,
    ) -> Result<Arc<T>> {
        if let Some(known) =
            self.terms.borrow().get(&id).and_then(|known| Arc::clone(known).downcast().ok())
        {
            return Ok(known);
        }
        let mut find = self.database.prepare_cached("SELECT json FROM terms WHERE id = ?")?;
        let json: String = find.query_row([id], |row| row.get(0)).context("a term is missing")?;
        let term = Arc::new(serde_json::from_str::<T>(&json).context("a term is damaged")?);
        self.terms.borrow_mut().insert(id, term.clone());
        Ok(term)
    }
}
