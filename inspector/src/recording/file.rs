//! The tables of a recording, and telling one from other files.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use rusqlite::Connection;

/// `shms`
const APPLICATION_ID: i32 = 0x7368_6d73;
const VERSION: i32 = 1;
/// How long either side waits for the other, which only opening and closing can make it do.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// Times are in milliseconds since the Unix epoch. A row of `samples` or `changes` is found by its end.
const TABLES: &str = "
    CREATE TABLE header (snapshot TEXT NOT NULL);
    CREATE TABLE terms (id INTEGER PRIMARY KEY AUTOINCREMENT, json TEXT NOT NULL UNIQUE, used INTEGER NOT NULL);
    CREATE TABLE samples (start INTEGER NOT NULL, end INTEGER NOT NULL, coarse INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE TABLE changes (start INTEGER NOT NULL, end INTEGER NOT NULL, coarse INTEGER NOT NULL, data BLOB NOT NULL);
    CREATE TABLE totals (end INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE departures (segment TEXT NOT NULL, attach_id INTEGER NOT NULL, end INTEGER NOT NULL,
        data BLOB NOT NULL, UNIQUE (segment, attach_id));
    CREATE INDEX samples_by_end ON samples (end);
    CREATE INDEX changes_by_end ON changes (end);
    CREATE INDEX departures_by_end ON departures (end);
";

/// Whether `path` starts as an SQLite file does.
pub fn is_database(path: &Path) -> bool {
    let mut start = [0; 16];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && &start == b"SQLite format 3\0"
}

/// Whether the database has nothing in it yet.
pub fn is_blank(database: &Connection) -> Result<bool> {
    Ok(database.query_row("SELECT count(*) = 0 FROM sqlite_schema", [], |row| row.get(0))?)
}

pub fn create(database: &Connection) -> Result<()> {
    Ok(database.execute_batch(&format!(
        "PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL; BEGIN; {TABLES}
         PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION}; COMMIT"
    ))?)
}

pub fn check(database: &Connection) -> Result<()> {
    let pragma = |name| database.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    ensure!(pragma("application_id")? == APPLICATION_ID, "it is some other SQLite database");
    let version = pragma("user_version")?;
    ensure!(version == VERSION, "it is a recording of version {version}; upgrade shmstat");
    Ok(())
}

pub fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

/// A damaged time is brought within the years that can be printed.
pub fn time(millis: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis.clamp(0, 250_000_000_000_000) as u64)
}
