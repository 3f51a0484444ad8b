//! `shmstat sql`
//!
//! `views` says what can be queried, and `database` runs a statement on the views that it reads.

mod database;
#[cfg(test)]
mod tests;
mod views;

use std::collections::HashSet;
use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rusqlite::types::Value;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use crate::evidence::{Evidence, Origin};
use crate::table::{Column, Table};
use crate::window::Window;
use crate::{json, source, units};
use database::{Answer, Query};
use views::Input;

/// The default step makes at most this many, and a chosen one at most [`MOST_STEPS`].
const USUAL_STEPS: u32 = 100;
const MOST_STEPS: u32 = 100_000;

/// Query a segment, a snapshot file or a recording with SQL
#[derive(clap::Args)]
#[command(after_help = views::help())]
pub struct Args {
    #[arg(value_name = "NAME", help = source::ANY_HELP)]
    source: String,
    /// One SELECT statement, in SQLite's dialect
    statement: String,
    #[command(flatten)]
    window: Window,
    /// The time that a row of load, changes or usage covers [default: about a hundredth of the period]
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    step: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let query = Query::new(&self.statement)?;
        let evidence = Evidence::open(&self.source, self.window)?;
        let step = self.step(&evidence)?;
        let answer = query.run(&Input { evidence: &evidence, step })?;
        if self.json {
            write_json(out, &answer)?;
        } else {
            write_table(out, &answer)?;
        }
        match &evidence.origin {
            Origin::Recording(recording, period) => source::tell_period(recording, *period),
            _ => Ok(()),
        }
    }

    fn step(&self, evidence: &Evidence) -> Result<Duration> {
        let Some(period) = evidence.timeline() else { return Ok(Duration::from_secs(1)) };
        let grain = evidence.grain()?;
        let Some(step) = self.step else { return Ok(period.round_step(USUAL_STEPS, grain)) };
        ensure!(step.subsec_nanos() == 0, "--step must be a whole number of seconds");
        let least = period.round_step(MOST_STEPS, grain);
        ensure!(
            step >= grain && step >= period.length() / MOST_STEPS,
            "--step {} is too short for {period}; try {}",
            units::duration(step),
            units::duration(least)
        );
        Ok(step)
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn write_table(out: &mut dyn Write, Answer { columns, rows }: &Answer) -> Result<()> {
    let column = |(at, name): (usize, &String)| {
        let is_text = rows.iter().any(|row| matches!(row[at], Value::Text(_) | Value::Blob(_)));
        match name.to_uppercase() {
            title if !is_text => Column::right(title),
            title if at + 1 == columns.len() => Column::left(title).cut(),
            title => Column::left(title),
        }
    };
    let mut table = Table::new(columns.iter().enumerate().map(column));
    for row in rows {
        table.row(row.iter().map(|value| match value {
            Value::Null => String::new(),
            Value::Integer(number) => number.to_string(),
            Value::Real(number) => units::number(*number),
            Value::Text(text) => text.clone(),
            Value::Blob(bytes) => hex(bytes),
        }));
    }
    Ok(table.write(out)?)
}

/// A row, with its keys in the order of the columns.
struct Object<'a>(&'a [String], &'a [Value]);

impl Serialize for Object<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().zip(self.1.iter().map(|value| match value {
            Value::Null => Json::Null,
            Value::Integer(number) => (*number).into(),
            Value::Real(number) => json::float(*number),
            Value::Text(text) => text.as_str().into(),
            Value::Blob(bytes) => hex(bytes).into(),
        })))
    }
}

fn write_json(out: &mut dyn Write, Answer { columns, rows }: &Answer) -> Result<()> {
    let mut seen = HashSet::new();
    if let Some(name) = columns.iter().find(|name| !seen.insert(*name)) {
        bail!("two columns are called {name:?}, which JSON cannot hold; rename one with AS");
    }
    Ok(json::write(out, &json::Lazy(rows.iter().map(|row| Object(columns, row))))?)
}
