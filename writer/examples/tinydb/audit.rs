//! A plug-in. It is given the segment, and registers a kind that the rest of the server knows
//! nothing about. `shmstat stats` shows it, and checkpoints keep it, like any other.

use shmstat::{Counter, Handle, Kind, Labels, Segment};

#[derive(Labels)]
struct Access {
    writes: bool,
}

/// Statements that the audit plug-in has seen.
#[derive(Kind)]
#[kind(name = "audit", labels = Access)]
struct Seen {
    /// Those that succeeded.
    succeeded: Counter,
    /// Those that failed.
    failed: Counter,
}

pub struct Audit(Handle<Seen>);

impl Audit {
    pub fn load(segment: &Segment) -> Result<Self, shmstat::Error> {
        segment.register().map(Self)
    }

    pub fn after_statement(&self, statement: &str, succeeded: bool) {
        let access = Access { writes: statement.starts_with("SET ") };
        self.0.update(access, |m| if succeeded { m.succeeded.inc() } else { m.failed.inc() });
    }
}
