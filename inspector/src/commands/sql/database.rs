//! Running one statement, which may only read, on a database in memory. The source is never in it.

use anyhow::{Error, Result, anyhow, ensure};
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Connection, ErrorCode};

use super::views::{Input, VIEWS, View};

/// Of a view, and of an answer. Both are held in memory.
const MOST_ROWS: usize = 1_000_000;
const ONLY_SELECT: &str = "only a SELECT statement can be run: nothing can be changed or attached";

pub struct Query<'a> {
    database: Connection,
    statement: &'a str,
}

pub struct Answer {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
}

impl<'a> Query<'a> {
    /// Finds the faults of `statement` before any time is spent on the source.
    pub fn new(statement: &'a str) -> Result<Self> {
        let mut database = Connection::open_in_memory()?;
        // A sort must not spill activities into a file.
        database.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA journal_mode = OFF; BEGIN")?;
        VIEWS.iter().try_for_each(|view| create(&database, view))?;
        // These count as read-only, and a pragma acts as soon as it is prepared.
        database.authorizer(Some(|context: AuthContext| match context.action {
            AuthAction::Attach { .. }
            | AuthAction::Detach { .. }
            | AuthAction::Pragma { .. }
            | AuthAction::Transaction { .. }
            | AuthAction::Savepoint { .. } => Authorization::Deny,
            _ => Authorization::Allow,
        }))?;
        let prepared = database.prepare(statement).map_err(explain)?;
        ensure!(prepared.column_count() > 0 && prepared.readonly(), ONLY_SELECT);
        ensure!(prepared.parameter_count() == 0, "a statement can have no parameters, such as ?");
        drop(prepared);
        Ok(Self { database, statement })
    }

    pub fn run(self, input: &Input) -> Result<Answer> {
        for view in &VIEWS {
            // It reads those that it cannot do without. The authorizer is not told of a join by USING.
            self.database.execute_batch(&format!("DROP TABLE {}", view.name))?;
            let is_read = self.database.prepare(self.statement).is_err();
            create(&self.database, view)?;
            if is_read {
                self.fill(view, input)?;
            }
        }
        let mut prepared = self.database.prepare(self.statement).map_err(explain)?;
        let columns = Vec::from_iter(prepared.column_names().map(String::from));
        let (mut found, mut rows) = (prepared.raw_query(), Vec::new());
        while let Some(row) = found.next().map_err(explain)? {
            ensure!(rows.len() < MOST_ROWS, "the answer has over {MOST_ROWS} rows; add a LIMIT");
            let values = (0..columns.len()).map(|at| row.get_ref(at).map(owned));
            rows.push(values.collect::<Result<_, _>>()?);
        }
        Ok(Answer { columns, rows })
    }

    fn fill(&self, view: &View, input: &Input) -> Result<()> {
        let places = vec!["?"; view.columns().count()].join(", ");
        let mut insert =
            self.database.prepare(&format!("INSERT INTO {} VALUES ({places})", view.name))?;
        let mut rows = 0;
        let filled = (view.fill)(input, &mut |row| {
            rows += 1;
            ensure!(rows <= MOST_ROWS);
            Ok(insert.execute(row).map(drop)?)
        });
        // Said here, since a recording would tell it as a fault of its own.
        ensure!(
            rows <= MOST_ROWS,
            "view {} would have over {MOST_ROWS} rows; choose less time with --from and --to",
            view.name
        );
        filled
    }
}

fn create(database: &Connection, view: &View) -> Result<()> {
    Ok(database.execute_batch(&format!("CREATE TABLE {} ({})", view.name, view.definition))?)
}

/// A statement can make text that is not UTF-8.
fn owned(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(String::from_utf8_lossy(text).into()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
    }
}

fn explain(error: rusqlite::Error) -> Error {
    let message = match error {
        rusqlite::Error::MultipleStatement => return anyhow!("give one statement, not several"),
        _ if error.sqlite_error_code() == Some(ErrorCode::AuthorizationForStatementDenied) => {
            return anyhow!(ONLY_SELECT);
        }
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        other => other.to_string(),
    };
    if message.starts_with("no such table") {
        anyhow!("{message}; the views are {}", VIEWS.each_ref().map(|view| view.name).join(", "))
    } else if message.starts_with("no such column") {
        anyhow!("{message}; `shmstat sql --help` lists the columns")
    } else {
        anyhow!("cannot run the statement: {message}")
    }
}
