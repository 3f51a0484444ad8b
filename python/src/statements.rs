//! Calls and time by SQL statement.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use pyo3::prelude::*;
use shmstat::{Definition, DynamicHandle, Field};
use shmstat_layout::model::compat::cut;

use crate::sql::{Dialect, normalise};
use crate::state::Guard;

const MOST_STATEMENTS: u32 = 1000;
const MOST_TEXT_BYTES: usize = 4096;
const MOST_CACHED_BYTES: usize = 2 << 20;
/// What an entry of the cache takes besides its texts.
const ENTRY_BYTES: usize = 200;
const WAITS: [&str; 5] = ["db:select", "db:insert", "db:update", "db:delete", "db:commit"];

const CALLS: usize = 0;
const ERRORS: usize = 1;
const SECONDS: usize = 2;
const SLOWEST: usize = 3;

fn definition() -> Definition {
    Definition::new("sql_statements")
        .help("SQL statements, without their literals.")
        .label("system")
        .label("id")
        .field(Field::counter("calls").help("Statements run."))
        .field(Field::counter("errors").help("Statements that failed."))
        .field(Field::counter("seconds").float().unit("seconds").help("Time spent in statements."))
        .field(Field::maximum("slowest").float().unit("seconds").help("The longest run."))
        .series_limit(MOST_STATEMENTS)
        .evict_by("calls")
}

pub struct Statement {
    system: &'static str,
    id: String,
    text: String,
    pub wait: &'static str,
    handle: Option<DynamicHandle>,
}

/// One segment's statements, by the text that the program gave.
#[derive(Default)]
pub struct Statements {
    handle: Option<DynamicHandle>,
    known: [HashMap<Box<str>, Arc<Statement>>; 4],
    bytes: usize,
}

impl Statements {
    pub fn find(&mut self, segment: &shmstat::Segment, system: &str, sql: &str) -> Arc<Statement> {
        let (dialect, system) = match system {
            "postgresql" => (Dialect::Postgresql, "postgresql"),
            "mysql" => (Dialect::Mysql, "mysql"),
            "mysql without escapes" => (Dialect::PlainMysql, "mysql"),
            _ => (Dialect::Sqlite, "sqlite"),
        };
        if let Some(known) = self.known[dialect as usize].get(sql) {
            return Arc::clone(known);
        }
        if self.handle.is_none() {
            self.handle = segment.register_definition(definition()).ok();
        }
        let text = normalise(dialect, sql);
        let verb = text.trim_start_matches(['(', ' ']).split(|c: char| !c.is_alphabetic()).next();
        let is_verb = |wait: &&str| verb.is_some_and(|verb| verb.eq_ignore_ascii_case(&wait[3..]));
        let statement = Arc::new(Statement {
            system,
            id: format!("{:016x}", fnv(&text)),
            text: cut(&text, MOST_TEXT_BYTES).into(),
            wait: WAITS.into_iter().find(is_verb).unwrap_or("db:query"),
            handle: self.handle.clone(),
        });
        let bytes = sql.len() + statement.text.len() + ENTRY_BYTES;
        if bytes < MOST_CACHED_BYTES / 16 {
            if self.bytes + bytes > MOST_CACHED_BYTES {
                (self.known, self.bytes) = Default::default();
            }
            self.bytes += bytes;
            self.known[dialect as usize].insert(sql.into(), Arc::clone(&statement));
        }
        statement
    }
}

/// The same in every process and release, as the standard library's hash is not.
fn fnv(text: &str) -> u64 {
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    text.bytes().fold(0xcbf2_9ce4_8422_2325, mix)
}

/// One run of a statement, as a context manager.
#[pyclass(frozen, module = "shmstat._native")]
pub struct Run {
    pub statement: Option<Arc<Statement>>,
    pub wait: Guard,
    pub start: Instant,
}

#[pymethods]
impl Run {
    fn __enter__(&self) {}

    fn __exit__(&self, kind: &Bound<PyAny>, _error: &Bound<PyAny>, _traceback: &Bound<PyAny>) {
        let seconds = self.start.elapsed().as_secs_f64();
        self.wait.end(kind.py());
        if let Some(Statement { system, id, text, handle: Some(handle), .. }) =
            self.statement.as_deref()
        {
            handle.update_with_text(&[system, id], text, |update| {
                update.add(CALLS, 1);
                update.add(ERRORS, u64::from(!kind.is_none()));
                update.add(SECONDS, seconds);
                update.observe(SLOWEST, seconds);
            });
        }
    }
}
