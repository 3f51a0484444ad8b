//! `shmstat info`

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::{Value as Json, json};
use shmstat_reader::{Backend, KindSnapshot, SegmentInfo, Sieve, Snapshot, SnapshotOptions, Texts};

use crate::table::{Column, Table};
use crate::{json, source, units};

/// Show a segment's limits, how much of each is used, and what could not be recorded
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::HELP)]
    source: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> anyhow::Result<()> {
        let counts = Counts::default();
        let snapshot = source::read(&self.source, &SnapshotOptions::new().sieve(&counts))?;
        if self.json {
            return Ok(json::write(out, &to_json(&snapshot, &counts))?);
        }
        write_segment(out, &snapshot)?;
        write_section(out, &cautions(&snapshot.segment))?;
        write_section(out, &shortages(&snapshot))?;
        write_section(out, &clashes(&snapshot))?;
        Ok(write_section(out, &kinds(&snapshot, &counts))?)
    }
}

fn write_section(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    if table.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    table.write(out)
}

fn write_segment(out: &mut dyn Write, snapshot: &Snapshot) -> io::Result<()> {
    let (segment, exits) = (&snapshot.segment, snapshot.exits);
    let mut table = Table::new([Column::left(""), Column::left("")]);
    let mut row = |title: &str, value: String| table.row([title, &value]);
    let unlinked = if segment.unlinked { " (since removed)" } else { "" };
    row("Segment", format!("{}{unlinked}", segment.name));
    row("Id", format!("{:032x}", segment.id));
    row("Format", segment.format_version.to_string());
    let portable = segment.backend == Backend::Portable;
    row("Back end", if portable { "portable; see below" } else { "linux" }.into());
    row("Read at", units::time(snapshot.taken_at));
    let age = units::duration(snapshot.age(segment.created_at));
    row("Created", format!("{} ({age} earlier)", units::time(segment.created_at)));
    if let Some(time) = segment.restored_as_of {
        row("Restored", format!("from a snapshot of {}", units::time(time)));
    }
    let [size, max_size] = [segment.size, segment.max_size].map(|n| units::bytes(n as f64));
    row("Size", format!("{size} of {max_size}"));
    row("Slots", format!("{} of {}", segment.slots_used, segment.max_slots));
    row("Activity", format!("up to {} bytes", segment.activity_bytes));
    let off = super::switch::summary(&segment.switched_off);
    if !off.is_empty() {
        row("Switched off", off);
    }
    match segment.texts {
        Texts::Shown if segment.private_texts => {
            row("Texts", "private to the owner and root".into())
        }
        Texts::Shown => {}
        Texts::Withheld => row("Texts", "withheld: private to the owner and root".into()),
        _ => row("Texts", "withheld: the file was saved without secrets".into()),
    }
    row("Processes", segment.processes.to_string());
    row("Exits", format!("{} orderly, {} unexplained", exits.orderly, exits.unexplained));
    let short = snapshot.shortages.iter().any(|(_, count)| count > 0);
    row("Shortages", if short { "see below" } else { "none" }.into());
    table.write(out)
}

/// What the portable back end cannot promise, and who is affected now.
fn cautions(segment: &SegmentInfo) -> Table {
    let mut table = Table::new([Column::left("CAUTION")]);
    if segment.backend == Backend::Portable {
        table.row(["Totals are exact on the portable back end, but it cannot promise:"]);
        table.row([
            "- to reclaim the space of processes that were killed in another pid namespace;",
        ]);
        table.row([
            "- to show a worker of another pid namespace as alive once it has closed the file;",
        ]);
        table.row(["- on a kernel without MADV_WIPEONFORK, to notice a fork that bypasses libc."]);
    }
    let processes = |count: u32| units::count(count as usize, "process", "processes");
    if segment.unconfirmed_exits > 0 {
        let gone = processes(segment.unconfirmed_exits);
        table.row([format!("Space is still held for {gone} of another pid namespace.")]);
    }
    if segment.outdated_processes > 0 {
        let old = processes(segment.outdated_processes);
        table.row([format!("Upgrade shmstat in {old}: that release can lose counts here.")]);
    }
    table
}

fn shortages(snapshot: &Snapshot) -> Table {
    let columns = [Column::left("SHORTAGE"), Column::right("COUNT"), Column::left("MEANING")];
    let mut table = Table::new(columns);
    for (name, count) in snapshot.shortages.iter().filter(|&(_, count)| count > 0) {
        table.row([name, &count.to_string(), meaning(name)]);
    }
    table
}

fn meaning(shortage: &str) -> &'static str {
    match shortage {
        "dropped_updates" => "updates were lost, for the other causes here",
        "slots" => "no slot was free, so some state was not shown; create the segment with more",
        "memory" => {
            "the segment or its file system was full, or nearly; look for a kind with very many series"
        }
        "attach" => "a process could not reopen or lock the file; check its owner and mode",
        "series" => "updates went to an overflow series; see shmstat limit",
        "labels" => "labels were too long or did not fit; updates went to an overflow series",
        "values" => "values were refused: NaN, out of range, or a negative increment",
        "slot_details" => {
            "a slot had no room for a wait, an attribute or a counter of a job, or a writer no key for a text"
        }
        _ => "",
    }
}

fn clashes(snapshot: &Snapshot) -> Table {
    let mut table = Table::new(["CLASH", "CRATES", "MEANING"].map(Column::left));
    for (kind, crates) in snapshot.clashes() {
        let meaning = "their counts are mixed; give each crate's kind a namespace";
        table.row([kind, &Vec::from_iter(crates).join(", "), meaning]);
    }
    table
}

fn kinds(snapshot: &Snapshot, counts: &Counts) -> Table {
    let mut table = Table::new([
        Column::left("KIND"),
        Column::right("FIELDS"),
        Column::right("SERIES"),
        Column::right("LIMIT"),
        Column::left("RESET").optional(),
        Column::left("NOTE").optional(),
    ]);
    for kind in &snapshot.kinds {
        let definitions = u64::from(kind.other_definitions) + 1;
        let notes = [
            kind.overflow().map(|_| "has overflowed".into()),
            (kind.evicted > 0).then(|| format!("{} evicted", kind.evicted)),
            (definitions > 1).then(|| format!("{definitions} definitions")),
            kind.definition.transient.then(|| "never restored".into()),
        ];
        let limit = (!kind.definition.is_fixed()).then(|| kind.series_limit.to_string());
        table.row([
            kind.definition.name.clone(),
            kind.definition.fields.len().to_string(),
            counts.of(kind).to_string(),
            limit.unwrap_or_default(),
            kind.reset_at.map(units::time).unwrap_or_default(),
            Vec::from_iter(notes.into_iter().flatten()).join(", "),
        ]);
    }
    table
}

/// By kind, how many series were counted and let go.
#[derive(Default)]
struct Counts(RefCell<HashMap<String, usize>>);

impl Counts {
    /// The overflow series does not count against the limit.
    fn of(&self, kind: &KindSnapshot) -> usize {
        let gone = self.0.borrow().get(&kind.definition.name).copied().unwrap_or(0);
        gone + kind.series.iter().filter(|series| !series.overflow).count()
    }
}

impl Sieve for Counts {
    fn sift(&self, kind: &mut KindSnapshot, is_first: bool) {
        let before = kind.series.len();
        if kind.definition != shmstat_reader::clashes::definition() {
            kind.series.retain(|series| series.overflow);
            kind.series.shrink_to_fit();
        }
        let mut counts = self.0.borrow_mut();
        let gone = counts.entry(kind.definition.name.clone()).or_default();
        *gone = if is_first { 0 } else { *gone } + before - kind.series.len();
    }
}

fn to_json(snapshot: &Snapshot, counts: &Counts) -> Json {
    let kinds = snapshot.kinds.iter().map(|kind| {
        json!({
            "name": kind.definition.name,
            "series": counts.of(kind),
            "series_limit": kind.series_limit,
            "overflowed": kind.overflow().is_some(),
            "evicted": kind.evicted,
            "other_definitions": kind.other_definitions,
            "transient": kind.definition.transient,
            "reset_at": json::time(kind.reset_at),
        })
    });
    json!({
        "taken_at": json::time(snapshot.taken_at),
        "segment": snapshot.segment,
        "exits": snapshot.exits,
        "shortages": snapshot.shortages,
        "kinds": kinds.collect::<Json>(),
        "skipped": snapshot.skipped,
        "clashes": snapshot.clashes(),
    })
}
