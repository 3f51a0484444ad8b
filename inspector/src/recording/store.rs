//! Adding to a recording. Each look is one transaction, so a kill or a full disk loses that look alone.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, OpenFlags, OptionalExtension, params};
use serde::Serialize;
use serde_json::Value as Json;
use shmstat_layout::model::compat::cut;
use shmstat_layout::model::compat::push_mut;
use shmstat_reader::{
    Departure, ExitCause, KindSnapshot, Process, SeriesDifference, SeriesSnapshot, Snapshot, Usage,
};

use super::file::{self, millis};
use super::frames::{self, Changes, Doing, Sample, Series, Slot, TermId, Used};
use super::upkeep::{self, TERM_LIFE};
use super::values::Stored;
use crate::admin;

/// A sample lists this many busy slots, and only counts the rest.
const LISTED_SLOTS: usize = 64;
/// It has this many bytes for their activities, and each may take [`ACTIVITY_BYTES`].
const TEXT_BYTES: usize = 128;
const ACTIVITY_BYTES: usize = 64;

/// What the recorder has seen at one moment.
pub struct Look<'a> {
    pub snapshot: &'a Snapshot,
    /// Whether its slots are to be the sample of their second.
    pub is_sample: bool,
    pub usage: Vec<(Process, Usage)>,
    pub exits: Vec<(ExitCause, u64)>,
    /// Those that are new, or of which more is known.
    pub departures: &'a [Departure],
    /// The last snapshot with kinds, if this one has kinds too.
    pub earlier: Option<&'a Snapshot>,
    /// Whether to keep this one's totals whole.
    pub with_totals: bool,
}

pub struct Store {
    database: Connection,
    max_size: u64,
    terms: Terms,
    /// Whether the next look that has kinds must keep its totals whole.
    lacks_totals: bool,
    /// Last: closing any descriptor of the file ends SQLite's locks on it.
    _lock: File,
}

/// The ids of the terms that have been marked as used of late.
#[derive(Default)]
struct Terms {
    since: i64,
    doings: HashMap<Doing, TermId>,
    processes: HashMap<Process, TermId>,
    kinds: HashMap<String, (shmstat_reader::Definition, TermId)>,
    series: HashMap<Series, TermId>,
}

impl Store {
    /// Opens the recording of the segment called `name`, and creates it if need be.
    pub fn open(path: &Path, name: &str, max_size: u64) -> Result<Self> {
        // Activities and stacks can hold secrets.
        let lock = File::options().read(true).append(true).create(true).mode(0o600).open(path)?;
        ensure!(
            lock.metadata()?.is_file() && (lock.metadata()?.len() == 0 || file::is_database(path)),
            "it is some other sort of file; choose another name"
        );
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another recorder is writing to it"),
            locked => locked?,
        }
        let database =
            Connection::open_with_flags(path.canonicalize()?, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        database.busy_timeout(file::PATIENCE)?;
        if file::is_blank(&database)? {
            file::create(&database)?;
        }
        file::check(&database)?;
        let header = "SELECT snapshot ->> '$.segment.name' FROM header";
        let recorded: Option<String> =
            database.query_row(header, [], |row| row.get(0)).optional()?;
        let last_part = |name: &str| name.rsplit('/').next().map(String::from);
        if let Some(other) = recorded.filter(|other| last_part(other) != last_part(name)) {
            bail!("it is a recording of segment {other:?}; choose another name");
        }
        // The log is moved into the file every few seconds, so that a copy of that alone misses little.
        database.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 48;
             PRAGMA journal_size_limit = 1000000",
        )?;
        database.set_prepared_statement_cache_capacity(32);
        Ok(Self { database, max_size, terms: Terms::default(), lacks_totals: false, _lock: lock })
    }

    /// Returns how many bytes the changes of totals took.
    pub fn add(&mut self, look: &Look) -> Result<usize> {
        let now = millis(look.snapshot.taken_at);
        if now.abs_diff(self.terms.since) > TERM_LIFE as u64 {
            self.terms = Terms { since: now, ..Terms::default() };
        }
        let with_totals = look.with_totals || self.lacks_totals && look.earlier.is_some();
        let transaction = self.database.transaction()?;
        let mut adding = Adding { database: &transaction, terms: &mut self.terms, now };
        let added = adding
            .look(look, with_totals)
            .and_then(|bytes| Ok(transaction.commit().map(|()| bytes)?));
        match added {
            Ok(_) => self.lacks_totals &= !with_totals,
            Err(_) => self.terms = Terms::default(),
        }
        added
    }

    /// Does a bounded share of the coarsening and forgetting that is due at `now`.
    pub fn keep_up(&mut self, now: SystemTime) -> Result<()> {
        let transaction = self.database.transaction()?;
        let is_wiped = upkeep::run(&transaction, millis(now), self.max_size)?;
        transaction.commit()?;
        if is_wiped {
            (self.terms, self.lacks_totals) = (Terms::default(), true);
            bail!("not even a minute fits, so it has begun again; raise --max-size");
        }
        Ok(())
    }

    #[cfg(test)]
    pub fn database(&self) -> &Connection {
        &self.database
    }
}

impl Drop for Store {
    /// Leaves one plain file, which can be read where nothing can be written.
    fn drop(&mut self) {
        let _ = self.database.execute_batch("PRAGMA journal_mode = DELETE");
    }
}

struct Adding<'a> {
    database: &'a Connection,
    terms: &'a mut Terms,
    now: i64,
}

fn term(database: &Connection, content: &impl Serialize, now: i64) -> Result<TermId> {
    let json = serde_json::to_string(content)?;
    // Not one statement, which would use up an id each time, and small ids take fewer bytes.
    let mut known = database
        .prepare_cached("UPDATE terms SET used = max(used, ?2) WHERE json = ?1 RETURNING id")?;
    match known.query_row(params![json, now], |row| row.get(0)).optional()? {
        Some(id) => Ok(id),
        None => Ok(database
            .prepare_cached("INSERT INTO terms (json, used) VALUES (?, ?)")?
            .insert(params![json, now])?),
    }
}

fn cached<T: Serialize + Eq + std::hash::Hash>(
    database: &Connection,
    ids: &mut HashMap<T, TermId>,
    content: T,
    now: i64,
) -> Result<TermId> {
    if let Some(&id) = ids.get(&content) {
        return Ok(id);
    }
    let id = term(database, &content, now)?;
    ids.insert(content, id);
    Ok(id)
}

fn exits_of(look: &Look) -> BTreeMap<u8, u64> {
    let exits = look.exits.iter().filter(|(_, count)| *count > 0);
    exits.map(|&(cause, count)| (cause as u8, count)).collect()
}

/// The same without what changes from moment to moment.
fn bare(snapshot: &Snapshot) -> Snapshot {
    let mut bare = snapshot.clone();
    (bare.slots, bare.departures, bare.kinds, bare.skipped) = Default::default();
    bare
}

fn to_json(snapshot: &Snapshot) -> Result<Json> {
    let mut text = Vec::new();
    snapshot.write_json(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

impl Adding<'_> {
    fn look(&mut self, look: &Look, with_totals: bool) -> Result<usize> {
        let Look { snapshot, departures, .. } = *look;
        if look.is_sample {
            let (sample, start) = (self.sample(look)?, self.now - self.now % 1000);
            upkeep::insert(self.database, start, start + 1000, false, &sample)?;
        } else if let exits = exits_of(look)
            && !exits.is_empty()
        {
            upkeep::insert(
                self.database,
                self.now,
                self.now,
                false,
                &Sample { exits, ..Sample::default() },
            )?;
        }
        departures.iter().try_for_each(|departure| self.departure(snapshot, departure.clone()))?;
        let (mut bytes, mut header) = (0, None);
        if let Some(earlier) = look.earlier {
            let changes = self.changes(snapshot, earlier, &mut header)?;
            if !changes.0.is_empty() {
                bytes = upkeep::insert(
                    self.database,
                    millis(earlier.taken_at),
                    self.now,
                    false,
                    &changes,
                )?;
            }
        }
        if with_totals {
            let nothing = bare(snapshot);
            let totals = postcard::to_stdvec(&self.changes(snapshot, &nothing, &mut header)?)?;
            self.database
                .execute("REPLACE INTO totals VALUES (?, ?)", params![self.now, totals])?;
            let header = to_json(&nothing)?.to_string();
            self.database
                .execute("REPLACE INTO header (rowid, snapshot) VALUES (1, ?)", [header])?;
        }
        Ok(bytes)
    }

    fn sample(&mut self, look @ Look { snapshot, usage, .. }: &Look) -> Result<Sample> {
        let Self { database, terms, now } = self;
        // The time of a thread that is polling a task is the task's.
        let slots =
            snapshot.slots.iter().filter(|slot| slot.role != admin::ROLE && slot.polling.is_none());
        let with_age =
            slots.map(|slot| (slot, slot.current_activity().map(|it| snapshot.age(it.since))));
        let mut slots = Vec::from_iter(with_age);
        slots.sort_by_key(|&(_, age)| Reverse(age));
        let (mut sample, mut room) = (Sample { ticks: 1, ..Sample::default() }, TEXT_BYTES);
        for (slot, age) in slots {
            let doing = cached(database, &mut terms.doings, Doing::of(slot), *now)?;
            if slot.is_idle() || sample.slots.len() == LISTED_SLOTS {
                *sample.rest.entry(doing).or_default() += 1;
                continue;
            }
            let activity = slot.current_activity().and_then(|activity| {
                let kept = cut(&activity.text, ACTIVITY_BYTES);
                room = room.checked_sub(kept.len() + 2)?;
                Some((kept.into(), activity.truncated || kept.len() < activity.text.len()))
            });
            let process = cached(database, &mut terms.processes, slot.process, *now)?;
            let age = age.map_or(0, |age| age.as_millis() as u64 + 1);
            sample.slots.push(Slot { process, index: slot.index, doing, age, activity });
        }
        for &(process, Usage { cpu_time, resident_bytes, .. }) in usage {
            let used = Used {
                resident_kib: resident_bytes >> 10,
                cpu_millis: cpu_time.as_millis() as u64,
            };
            sample.usage.insert(cached(database, &mut terms.processes, process, *now)?, used);
        }
        sample.exits = exits_of(look);
        Ok(sample)
    }

    /// What was known before stays: a segment forgets, and so does a recorder that is restarted.
    fn departure(&self, snapshot: &Snapshot, mut departure: Departure) -> Result<()> {
        let (segment, process) =
            (format!("{:032x}", snapshot.segment.id), departure.slot.process.attach_id as i64);
        let mut find = self
            .database
            .prepare_cached("SELECT data FROM departures WHERE segment = ? AND attach_id = ?")?;
        let stored: Option<Vec<u8>> =
            find.query_row(params![segment, process], |row| row.get(0)).optional()?;
        if let Some(known) = stored.and_then(|bytes| frames::decode_departure(&bytes).ok()) {
            departure.left_at = known.left_at.or(departure.left_at);
            departure.rss_bytes = departure.rss_bytes.or(known.rss_bytes);
            departure.exit_status = departure.exit_status.or(known.exit_status);
            departure.signal = departure.signal.or(known.signal);
            departure.stack = departure.stack.or(known.stack);
            if departure.cause == ExitCause::Unknown {
                departure.cause = known.cause;
            }
            if known.requests.len() > departure.requests.len() {
                (departure.requests, departure.requests_omitted) =
                    (known.requests, known.requests_omitted);
            }
        }
        let (end, data) =
            (departure.left_at.map_or(self.now, millis), frames::encode_departure(&departure)?);
        let mut replace =
            self.database.prepare_cached("REPLACE INTO departures VALUES (?, ?, ?, ?)")?;
        Ok(replace.execute(params![segment, process, end, data]).map(drop)?)
    }

    fn changes(
        &mut self,
        snapshot: &Snapshot,
        earlier: &Snapshot,
        header: &mut Option<Snapshot>,
    ) -> Result<Changes> {
        let mut changes = Changes::default();
        let difference = snapshot.since(earlier);
        let mut add = |kind: &KindSnapshot, series: &SeriesSnapshot, values| {
            let kind = self.kind(kind, || header.get_or_insert_with(|| bare(snapshot)).clone())?;
            let (labels, text) = (series.labels.clone(), series.text.clone());
            let series = Series { kind, labels, overflow: series.overflow, text };
            changes
                .0
                .insert(cached(self.database, &mut self.terms.series, series, self.now)?, values);
            anyhow::Ok(())
        };
        let mut removed = Vec::new();
        for kind in &difference.removed {
            removed.extend(kind.series.iter().map(|series| (*kind, series)));
        }
        for kind in &difference.kinds {
            removed.extend(kind.removed.iter().filter_map(|&series| Some((kind.before?, series))));
            for series in &kind.series {
                changed(kind.after, series)
                    .map(|values| add(kind.after, series.after, values))
                    .transpose()?;
            }
        }
        // What has gone has no level any more.
        for (kind, series) in removed {
            let rates = kind.definition.fields.iter().map(|field| field.field_type.has_rate());
            if rates.clone().any(|has_rate| !has_rate) {
                add(
                    kind,
                    series,
                    rates
                        .map(|has_rate| if has_rate { Stored::Still } else { Stored::Absent })
                        .collect(),
                )?;
            }
        }
        Ok(changes)
    }

    fn kind(&mut self, kind: &KindSnapshot, header: impl FnOnce() -> Snapshot) -> Result<TermId> {
        let known = self.terms.kinds.get(&kind.definition.name);
        if let Some((_, id)) = known.filter(|(definition, _)| *definition == kind.definition) {
            return Ok(*id);
        }
        // Nothing but its definition, so that it is the same term in every segment.
        let (mut alone, mut kind) = (header(), kind.clone());
        (kind.series, kind.evicted, kind.other_definitions) = Default::default();
        (kind.created_at, kind.reset_at, kind.extremes_reset_at) =
            (SystemTime::UNIX_EPOCH, None, None);
        kind.series_limit = kind.definition.series_limit;
        let definition = push_mut(&mut alone.kinds, kind).definition.clone();
        let json = to_json(&alone)?;
        let id =
            term(self.database, json["kinds"].get(0).context("a kind was not written")?, self.now)?;
        self.terms.kinds.insert(definition.name.clone(), (definition, id));
        Ok(id)
    }
}

/// `None` for a series that is as it was.
fn changed(kind: &KindSnapshot, series: &SeriesDifference) -> Option<Vec<Stored>> {
    let is_still = series.before.is_some_and(|before| before.total == series.after.total)
        && series.fields.iter().all(|field| field.interruption.is_none());
    let fields = kind.definition.fields.iter().zip(&series.fields).zip(&series.after.total);
    let stored = fields.map(|((field, difference), total)| match field.field_type.has_rate() {
        true => Stored::counted(&difference.change),
        false => Stored::level(total),
    });
    (!is_still).then(|| stored.collect())
}
