//! `shmstat diff`

mod changed;

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Value as Json, json};
use shmstat_reader::{
    Difference, Field, FieldDifference, Interruption, KindDifference, KindSnapshot,
    SeriesDifference, SeriesSnapshot, Sieve, Snapshot, Value,
};

use super::stats::{label_list, label_order};
use crate::select::Selection;
use crate::source::Source;
use crate::table::{Column, Table};
use crate::window::Window;
use crate::{distribution, json, source, text, units};

/// Show what changed between two snapshots, or in a period of a recording, and how fast
#[derive(clap::Args)]
pub struct Args {
    #[arg(help = source::ANY_HELP)]
    a: String,
    /// Likewise, unless A is a recording. Whichever is older counts as the start
    b: Option<String>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    window: Window,
    /// Print JSON, with the unchanged series too
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(mut self, out: &mut dyn Write) -> anyhow::Result<()> {
        let [mut before, mut after] = match (Source::open_for(&self.a, self.window)?, &self.b) {
            (Source::Recording(recording), glob) => {
                glob.iter().try_for_each(|glob| self.selection.prepend(glob))?;
                let period = recording.period(self.window)?;
                source::tell_period(&recording, period)?;
                recording.ends(period, &|name| self.selection.wants(name))?
            }
            (a, Some(b)) => {
                let ends = self.read([a, Source::open(b)?])?;
                ends.iter().for_each(source::warn_of_skipped);
                ends
            }
            (_, None) => {
                let missing = clap::error::ErrorKind::MissingRequiredArgument;
                return Err(
                    clap::Error::raw(missing, "give two snapshots, or one recording\n").into()
                );
            }
        };
        if after.taken_at < before.taken_at {
            std::mem::swap(&mut before, &mut after);
        }
        self.selection.apply(&mut [&mut before, &mut after])?;
        for kind in before.kinds.iter_mut().chain(&mut after.kinds) {
            kind.series.sort_by(label_order);
        }
        if !self.json && before.kinds.is_empty() && after.kinds.is_empty() {
            text::warn("there are no series to compare");
            return Ok(());
        }
        let write = if self.json { write_json } else { write_text };
        Ok(write(out, [&before, &after], &after.since(&before))?)
    }

    /// Both snapshots, in any order. Where it can, it leaves out the series that will not be shown.
    fn read(&self, mut sources: [Source; 2]) -> anyhow::Result<[Snapshot; 2]> {
        let read =
            |source: &_, sieve: Option<&dyn Sieve>| self.selection.read(source, false, sieve);
        sources.sort_by_key(|source| !matches!(source, Source::File(_)));
        if let [file @ Source::File(_), other] = &sources
            && !self.json
            && !self.selection.has_labels()
        {
            let ends =
                changed::only(|sieve| read(file, Some(sieve)), |sieve| read(other, Some(sieve)))?;
            // Across segments, even a series that is the same has a note.
            if ends[0].segment.id == ends[1].segment.id {
                return Ok(ends);
            }
        }
        Ok([read(&sources[0], None)?, read(&sources[1], None)?])
    }
}

/// An interruption's name, and what it means for the figures.
fn describe(interruption: Interruption) -> (&'static str, &'static str) {
    match interruption {
        Interruption::Reset => ("reset", "a reset lies between; changes count from the reset"),
        Interruption::Recreated => {
            ("recreated", "the series was removed and used again; changes count from then")
        }
        Interruption::Redefined => {
            ("redefined", "the field is new or has changed; its whole total is shown")
        }
        Interruption::NewSegment => ("new_segment", "changes count from the new segment's start"),
        Interruption::Restored => {
            ("restored", "totals were carried over; counts after the last save are lost")
        }
        _ => ("interrupted", "some counts may be missing"),
    }
}

fn write_text(out: &mut dyn Write, ends: [&Snapshot; 2], diff: &Difference) -> io::Result<()> {
    let [from, to] = ends.map(|snapshot| units::time(snapshot.taken_at));
    writeln!(out, "From {from} to {to} ({})", units::duration(diff.elapsed))?;
    if diff.other_segment {
        let created = units::time(ends[1].segment.created_at);
        writeln!(out, "The later snapshot is of a new segment, created {created}.")?;
    }
    let mut changed = !diff.removed.is_empty();
    for kind in &diff.kinds {
        let table = changes(kind);
        if !table.is_empty() {
            changed = true;
            writeln!(out, "\n{}", text::safe(&kind.after.definition.name))?;
            table.write(out)?;
        }
    }
    for kind in &diff.removed {
        writeln!(out, "\n{}: removed", text::safe(&kind.definition.name))?;
    }
    let series = diff.kinds.iter().flat_map(|kind| &kind.series);
    let fields = series.flat_map(|series| &series.fields);
    let interruptions: BTreeSet<_> = fields.filter_map(|field| field.interruption).collect();
    for (index, (name, meaning)) in interruptions.into_iter().map(describe).enumerate() {
        writeln!(out, "{}{name}: {meaning}.", if index == 0 { "\n" } else { "" })?;
    }
    if !changed {
        writeln!(out, "No changes.")?;
    }
    Ok(())
}

/// A row for each field that has changed or was interrupted, and for each series that has gone.
fn changes(kind: &KindDifference) -> Table {
    let mut table = Table::new([
        Column::left("SERIES").optional(),
        Column::left("FIELD"),
        Column::right("BEFORE"),
        Column::right("AFTER"),
        Column::right("CHANGE"),
        Column::right("RATE"),
        Column::right("MEAN").optional(),
        Column::right("P50").optional(),
        Column::right("P99").optional(),
        Column::left("NOTE").optional(),
    ]);
    for series in &kind.series {
        for (field, before, after, diff) in fields(kind, series) {
            if before.map(|(_, value)| value) == Some(after) && diff.interruption.is_none() {
                continue;
            }
            let before = before.map(|(field, value)| units::value(value, &field.unit));
            let distribution = distribution::cells(&diff.change, field, &distribution::USUAL);
            let added = series.before.is_none().then_some("new");
            let note = diff.interruption.map(|cause| describe(cause).0).or(added);
            let cells = [
                label_list(kind.after, series.after),
                units::title(field),
                before.unwrap_or_default(),
                units::value(after, &field.unit),
                signed(units::value(&diff.change, &field.unit)),
                rate(field, diff).unwrap_or_default(),
            ];
            let cells = cells.into_iter().chain(distribution);
            table.row(cells.chain(note.map(String::from)));
        }
    }
    for (before, series) in removed(kind) {
        table.row([&label_list(before, series), "", "", "", "", "", "", "", "", "removed"]);
    }
    table
}

fn signed(change: String) -> String {
    match change.chars().next() {
        None | Some('-') => change,
        Some(_) => format!("+{change}"),
    }
}

fn rate(field: &Field, diff: &FieldDifference) -> Option<String> {
    let observations = field.field_type.traits().has_buckets;
    let unit = if observations { "" } else { &field.unit };
    Some(units::quantity(diff.rate()?, unit) + "/s")
}

type Earlier<'a> = Option<(&'a Field, &'a Value)>;

/// Each field, with its namesake in the earlier snapshot, its later total, and the difference.
fn fields<'a>(
    kind: &'a KindDifference,
    series: &'a SeriesDifference,
) -> impl Iterator<Item = (&'a Field, Earlier<'a>, &'a Value, &'a FieldDifference)> {
    let earlier = |name| {
        let definition = &kind.before?.definition;
        let index = definition.field_index(name)?;
        Some((&definition.fields[index], &series.before?.total[index]))
    };
    let fields = kind.after.definition.fields.iter();
    let fields = fields.zip(&series.after.total).zip(&series.fields);
    fields.map(move |((field, after), diff)| (field, earlier(&field.name), after, diff))
}

fn removed<'a>(
    kind: &'a KindDifference,
) -> impl Iterator<Item = (&'a KindSnapshot, &'a SeriesSnapshot)> {
    let removed = kind.removed.iter();
    removed.filter_map(|&series| Some((kind.before?, series)))
}

fn write_json(out: &mut dyn Write, ends: [&Snapshot; 2], diff: &Difference) -> io::Result<()> {
    let kinds = diff.kinds.iter().map(|kind| {
        let removed = removed(kind).map(|(before, series)| {
            json!({
                "labels": json::labels(before, series),
                "overflow": series.overflow,
            })
        });
        let head = json!({
            "name": kind.after.definition.name,
            "removed_series": removed.collect::<Json>(),
        });
        let series = kind.series.iter().map(|series| series_json(kind, series));
        json::with_array(head, "series", json::Lazy(series))
    });
    let removed = diff.removed.iter().map(|kind| kind.definition.name.clone());
    let head = json!({
        "from": json::time(ends[0].taken_at),
        "to": json::time(ends[1].taken_at),
        "seconds": diff.elapsed.as_secs_f64(),
        "other_segment": diff.other_segment,
        "removed_kinds": removed.collect::<Json>(),
    });
    json::write(out, &json::with_array(head, "kinds", json::Lazy(kinds)))
}

fn series_json(kind: &KindDifference, series: &SeriesDifference) -> Json {
    let fields = fields(kind, series).map(|(field, before, after, diff)| {
        let row = json!({
            "before": before.map(|(field, value)| json::value(value, field, &distribution::USUAL)),
            "after": json::value(after, field, &distribution::USUAL),
            "change": json::value(&diff.change, field, &distribution::USUAL),
            "rate": json::float(diff.rate()),
            "interruption": diff.interruption.map(|cause| describe(cause).0),
        });
        (field.name.clone(), row)
    });
    json!({
        "labels": json::labels(kind.after, series.after),
        "overflow": series.after.overflow,
        "new": series.before.is_none(),
        "fields": fields.collect::<Json>(),
    })
}
