//! One name that is pushed, whichever segment has it now.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use glob::Pattern;
use shmstat_reader::prometheus::{Page, python};
use shmstat_reader::{Error, OpenError, Reader, Snapshot, SnapshotOptions, data};

use super::own::{self, Sample};
use crate::cpu::Cpu;
use crate::text;

/// How often a busy segment is tried before it shows as down.
const TRIES: usize = 3;

pub struct Reading {
    pub taken_at: SystemTime,
    /// With its kinds as a page shows them; `None` while the segment is down.
    pub snapshot: Option<Arc<Snapshot>>,
    pub own: Vec<Sample>,
}

pub struct Followed {
    name: String,
    kinds: Vec<Pattern>,
    with_exemplars: bool,
    reader: Option<Reader>,
    cpu: Cpu,
    since: SystemTime,
    /// The last reading of a segment that has lost the name, until it is sent.
    pub parting: Option<Reading>,
    /// Why it is down, as last said on standard error.
    trouble: Option<String>,
    has_checked_globs: bool,
}

impl Followed {
    /// Fails only for a name that no segment can ever have.
    pub fn new(name: &str, kinds: Vec<Pattern>, with_exemplars: bool) -> Result<Self, Error> {
        let reader = match Reader::open(name) {
            Err(error @ Error::Open { cause: OpenError::BadName, .. }) => return Err(error),
            opened => opened.ok(),
        };
        Ok(Self {
            name: name.into(),
            kinds,
            with_exemplars,
            reader,
            cpu: Cpu::default(),
            since: SystemTime::now(),
            parting: None,
            trouble: None,
            has_checked_globs: false,
        })
    }

    /// Follows the name, and counts the CPU time that pushes alone would miss.
    pub fn watch(&mut self) {
        if self.reader.as_ref().is_some_and(Reader::is_unlinked) {
            if self.parting.is_none() {
                self.parting = self.read().ok();
                // Prometheus refuses two values for one millisecond.
                std::thread::sleep(Duration::from_millis(2));
            }
            self.reader = None;
        }
        // The next push says what is wrong.
        self.reader = self.reader.take().or_else(|| Reader::open(&self.name).ok());
        if let Some(reader) = &self.reader {
            let _ = self.cpu.look(reader);
        }
    }

    pub fn read(&mut self) -> Result<Reading, Error> {
        // An error closes it, since the file may be made good in place.
        let reader = self.reader.take().map_or_else(|| Reader::open(&self.name), Ok)?;
        let wanted = |name: &str| {
            let is_chosen = self.kinds.is_empty() || self.kinds.iter().any(|it| it.matches(name));
            name != data::KIND && (is_chosen || name == python::WORKERS)
        };
        let read = || reader.snapshot_with(&SnapshotOptions::new().kinds(&wanted));
        let mut tries = (1..TRIES).map(|_| read());
        let mut snapshot =
            tries.find(|read| !matches!(read, Err(Error::Busy { .. }))).unwrap_or_else(read)?;
        self.check_globs(&snapshot);

        let mut page = Page::new().own_metrics(&snapshot);
        if let Ok((now, usage)) = self.cpu.look(&reader) {
            page = self.cpu.add_to(page.usage(&now, &usage));
        }
        self.reader = Some(reader);
        python::resolve_in_place(&mut snapshot);
        if !self.with_exemplars {
            let series = snapshot.kinds.iter_mut().flat_map(|kind| &mut kind.series);
            series.for_each(|series| series.exemplars.clear());
        }
        let own = own::samples(with_up(page, true), self.since);
        Ok(Reading { taken_at: snapshot.taken_at, snapshot: Some(snapshot.into()), own })
    }

    /// If the segment cannot be read, only that it is down.
    pub fn read_or_down(&mut self) -> Reading {
        let read = self.read();
        let now = read.as_ref().err().map(Error::to_string);
        if std::mem::replace(&mut self.trouble, now.clone()) != now {
            match now {
                Some(cause) => text::warn(format_args!("{cause}; it shows as down meanwhile")),
                None => text::warn(format_args!("segment {:?} is up", self.name)),
            }
        }
        read.unwrap_or_else(|_| Reading {
            taken_at: SystemTime::now(),
            snapshot: None,
            own: own::samples(with_up(Page::new(), false), self.since),
        })
    }

    /// No error, since the server may register the kind later.
    fn check_globs(&mut self, snapshot: &Snapshot) {
        if !std::mem::replace(&mut self.has_checked_globs, true) {
            for glob in &self.kinds {
                if !snapshot.kinds.iter().any(|kind| glob.matches(&kind.definition.name)) {
                    text::warn(format_args!("no kind matches {:?} at present", glob.as_str()));
                }
            }
        }
    }
}

fn with_up(page: Page, is_up: bool) -> Page {
    page.exporter_metric("up", "Whether the segment could be read.", [(vec![], is_up.into())])
}
