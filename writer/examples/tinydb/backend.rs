//! The processes that do the work. A key is a file, and its value is what the file holds.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use shmstat::{Handle, Segment, State, WaitEvent};

use crate::audit::Audit;
use crate::stats::{Io, Query, Statements};
use crate::{Result, views};

const HELP: &str = "try SET key value, GET key, SLEEP ms, or SHOW activity, io or statements";

/// Made in the postmaster, and used as it is by every child.
pub struct Database {
    segment: Segment,
    data: PathBuf,
    io: Handle<Io>,
    statements: Handle<Statements>,
    idle: State,
    active: State,
    reading: WaitEvent,
    writing: WaitEvent,
    sleeping: WaitEvent,
}

impl Database {
    pub fn new(segment: &Segment, data: PathBuf) -> Result<Self> {
        Ok(Self {
            segment: segment.clone(),
            data,
            io: segment.register()?,
            statements: segment.register()?,
            idle: segment.idle_state("idle")?,
            active: segment.state("active")?,
            reading: segment.wait_event("io:read")?,
            writing: segment.wait_event("io:write")?,
            sleeping: segment.wait_event("timeout:sleep")?,
        })
    }

    /// Answers one connection's statements, which come one to a line.
    pub fn backend(&self, mut connection: &UnixStream) -> Result<()> {
        self.segment.set_role("backend")?;
        // Loaded after the fork: the postmaster never hears of the plug-in's kind.
        let audit = Audit::load(&self.segment)?;
        self.idle.set();
        for statement in BufReader::new(connection).lines() {
            let statement = statement?;
            self.active.set();
            let answer = self.run(&statement);
            audit.after_statement(&statement, answer.is_ok());
            self.idle.set();
            writeln!(connection, "{}", answer.unwrap_or_else(|error| format!("ERROR: {error}")))?;
        }
        Ok(())
    }

    fn run(&self, statement: &str) -> Result<String> {
        let _activity = self.segment.activity(statement);
        let started = Instant::now();
        let (text, answer) = match Vec::from_iter(statement.splitn(3, ' '))[..] {
            ["GET", key] => (format!("GET {key}"), self.read(&self.file(key)?)?),
            ["SET", key, value] => (format!("SET {key} ?"), self.write(&self.file(key)?, value)?),
            ["SHOW", view] => (format!("SHOW {view}"), views::show(&self.segment.reader(), view)?),
            ["SLEEP", ms] => {
                let _waiting = self.sleeping.enter();
                thread::sleep(Duration::from_millis(ms.parse()?));
                ("SLEEP ?".into(), "OK".into())
            }
            _ => return Err(HELP.into()),
        };
        let seconds = started.elapsed().as_secs_f64();
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        self.statements.update_with_text(Query { id: hasher.finish() }, &text, |m| {
            m.calls.inc();
            m.time.add(seconds);
            m.slowest.observe(seconds);
        });
        Ok(answer)
    }

    /// Reads every key now and then, for the sake of a second role and a long job.
    pub fn vacuum(&self) -> Result<()> {
        self.segment.set_role("vacuum")?;
        loop {
            self.active.set();
            let files = fs::read_dir(&self.data)?.collect::<Result<Vec<_>, _>>()?;
            let progress = self.segment.progress("vacuum", files.len() as u64);
            for file in files {
                self.read(&file.path())?;
                progress.advance(1);
            }
            drop(progress);
            self.idle.set();
            thread::sleep(Duration::from_secs(1));
        }
    }

    fn file(&self, key: &str) -> Result<PathBuf> {
        match key.chars().all(char::is_alphanumeric) {
            true => Ok(self.data.join(key)),
            false => Err("a key is letters and digits".into()),
        }
    }

    fn read(&self, file: &Path) -> Result<String> {
        let _waiting = self.reading.enter();
        let value = fs::read_to_string(file)?;
        self.io.update((), |m| {
            m.reads.inc();
            m.moved.add(value.len() as u64);
        });
        Ok(value)
    }

    fn write(&self, file: &Path, value: &str) -> Result<String> {
        let _waiting = self.writing.enter();
        fs::write(file, value)?;
        self.io.update((), |m| {
            m.writes.inc();
            m.moved.add(value.len() as u64);
        });
        Ok("OK".into())
    }
}
