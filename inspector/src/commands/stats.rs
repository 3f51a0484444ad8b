//! `shmstat stats`

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use serde_json::{Value as Json, json};
use shmstat_reader::{Field, KindSnapshot, SeriesSnapshot, Sieve, Snapshot, Value};

use crate::select::{self, Selection};
use crate::source::Source;
use crate::table::{Column, Table};
use crate::window::Window;
use crate::{distribution, json, merge, source, text, units};

/// Show the totals of each kind or, in a recording, what was counted in a period
#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "NAME", help = source::ANY_HELP)]
    source: String,
    #[command(flatten)]
    selection: Selection,
    /// Show each live process's share, and that of the processes that have gone
    #[arg(long)]
    per_process: bool,
    /// Merge the series that agree in these labels
    #[arg(long, value_name = "LABEL", value_delimiter = ',')]
    by: Vec<String>,
    /// Put the largest values of this field first; a histogram counts by its sum
    #[arg(long, value_name = "FIELD")]
    sort: Option<String>,
    /// Show at most this many series of each kind
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Which percentiles of each histogram to show
    #[arg(long, value_name = "PERCENT", value_delimiter = ',', default_value = "50,99", value_parser = distribution::parse_percent)]
    percentiles: Vec<f64>,
    #[command(flatten)]
    window: Window,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self, out: &mut dyn Write) -> Result<()> {
        let mut snapshot = match Source::open_for(&self.source, self.window)? {
            Source::Recording(recording) => {
                ensure!(
                    !self.per_process,
                    "a recording keeps no shares, so it has no --per-process"
                );
                let period = recording.period(self.window)?;
                source::tell_period(&recording, period)?;
                recording.changes(period, &|name| self.selection.wants(name))?
            }
            source => {
                let wants_few = self.limit.is_some() && self.by.is_empty();
                self.selection
                    .read(&source, self.per_process, wants_few.then_some(&self))
                    .inspect(source::warn_of_skipped)?
            }
        };
        self.selection.apply(&mut [&mut snapshot])?;
        source::warn_of_texts(snapshot.segment.texts);
        self.group(&mut snapshot.kinds)?;
        self.order(&mut snapshot.kinds)?;
        if self.json {
            return Ok(write_json(out, &snapshot, self.per_process, &self.percentiles)?);
        }
        if snapshot.kinds.is_empty() {
            text::warn("there are no series to show");
        }
        for (index, kind) in snapshot.kinds.iter().enumerate() {
            write!(out, "{}", if index > 0 { "\n" } else { "" })?;
            write_kind(out, &snapshot, kind, self.per_process, &self.percentiles)?;
        }
        Ok(())
    }

    fn group(&self, kinds: &mut Vec<KindSnapshot>) -> Result<()> {
        if self.by.is_empty() {
            return Ok(());
        }
        let names = self.by.iter().map(String::as_str);
        select::require_labels(names, kinds.iter().map(|kind| &kind.definition))?;
        kinds.retain_mut(|kind| {
            let mut labels = self.by.clone();
            labels.retain(|name| select::has_label(&kind.definition, name));
            merge::group_by(kind, &labels);
            !labels.is_empty()
        });
        Ok(())
    }

    fn order(&self, kinds: &mut [KindSnapshot]) -> Result<()> {
        let fields = kinds.iter().flat_map(|kind| &kind.definition.fields);
        let names = fields.map(|field| field.name.as_str());
        if let Some(name) = &self.sort
            && !names.clone().any(|known| known == name)
        {
            bail!("there is no field {name:?}; {}", select::choices("fields", names));
        }
        kinds.iter_mut().for_each(|kind| self.keep_first(kind, self.sort.as_deref()));
        Ok(())
    }

    /// Orders the series by `field`, if the kind has it, and cuts them to the limit.
    fn keep_first(&self, kind: &mut KindSnapshot, field: Option<&str>) {
        kind.series.sort_by(|a, b| label_order(a, b).then(b.created_at.cmp(&a.created_at)));
        kind.series.dedup_by(|a, b| label_order(a, b).is_eq());
        if let Some(field) = field.and_then(|name| kind.definition.field_index(name)) {
            let size = |series: &SeriesSnapshot| {
                let value = &series.total[field];
                let sum = value.count_and_sum().map(|(_, sum)| sum);
                sum.or(value.as_f64()).unwrap_or(f64::NEG_INFINITY)
            };
            kind.series.sort_by(|a, b| size(b).total_cmp(&size(a)));
        }
        kind.series.truncate(self.limit.unwrap_or(usize::MAX));
        kind.series.shrink_to_fit();
    }
}

impl Sieve for Args {
    fn sift(&self, kind: &mut KindSnapshot, _: bool) {
        let is_shown = |field: &&str| self.selection.shows(&kind.definition, field);
        self.keep_first(kind, self.sort.as_deref().filter(is_shown));
    }
}

/// By labels, with the overflow series last.
pub fn label_order(a: &SeriesSnapshot, b: &SeriesSnapshot) -> std::cmp::Ordering {
    (a.overflow, &a.labels).cmp(&(b.overflow, &b.labels))
}

pub fn write_kind(
    out: &mut dyn Write,
    snapshot: &Snapshot,
    kind: &KindSnapshot,
    per_process: bool,
    percents: &[f64],
) -> io::Result<()> {
    writeln!(out, "{}", text::safe(&heading(snapshot, kind)))?;
    let fields = &kind.definition.fields;
    let process = [Column::right("PID"), Column::left("PROCESS")];
    let last = [Column::left("NOTE").optional(), Column::left("TEXT").optional().cut()];
    let columns = label_columns(kind).into_iter();
    let columns = columns.chain(process.map(Column::optional));
    let mut table = Table::new(
        columns.chain(fields.iter().flat_map(|field| value_columns(field, percents))).chain(last),
    );
    for series in &kind.series {
        let mut row = |process: [&str; 2], values: &[Value], last: [&str; 2]| {
            let values = fields
                .iter()
                .zip(values)
                .flat_map(|(field, value)| value_cells(field, value, percents));
            let cells = label_cells(kind, series).into_iter();
            let cells = cells.chain(process.map(String::from)).chain(values);
            table.row(cells.chain(last.map(String::from)));
        };
        let note = note(snapshot, kind, series);
        let last = [&note, series.text.as_deref().unwrap_or_default()];
        if !per_process {
            row(["", ""], &series.total, last);
            continue;
        }
        for share in &series.shares {
            let note = event(snapshot, "restarted", share.restarted_at).unwrap_or_default();
            let pid = share.process.pid.to_string();
            row([&pid, &share.role], &share.values, [&note, ""]);
        }
        row(["", "(exited)"], &series.exited, ["", ""]);
        row(["", "(total)"], &series.total, last);
    }
    table.write(out)
}

fn heading(snapshot: &Snapshot, kind: &KindSnapshot) -> String {
    let definition = &kind.definition;
    let help = definition.help.lines().next();
    let evicted = (kind.evicted > 0).then(|| format!("{} series evicted", kind.evicted));
    let reset = kind.reset_at.map(|time| {
        let ago = units::duration(snapshot.age(time));
        format!("reset {} ({ago} ago)", units::time(time))
    });
    let extremes = event(snapshot, "extremes reset", kind.extremes_reset_at);
    let notes = [reset, extremes, evicted].into_iter().flatten();
    let mut heading = definition.name.clone();
    heading.extend(help.map(|help| format!(": {help}")));
    heading.extend(notes.map(|note| format!("  [{note}]")));
    heading
}

/// What is true of `series` and not of its whole kind.
fn note(snapshot: &Snapshot, kind: &KindSnapshot, series: &SeriesSnapshot) -> String {
    let own = |time: Option<_>, kinds| time.filter(|_| time != kinds);
    let extremes_reset_at = own(series.extremes_reset_at, kind.extremes_reset_at);
    let notes = [
        event(snapshot, "reset", own(series.reset_at, kind.reset_at)),
        event(snapshot, "extremes reset", extremes_reset_at),
        series.unsettled.then(|| "unsettled".into()),
    ];
    Vec::from_iter(notes.into_iter().flatten()).join(", ")
}

fn event(snapshot: &Snapshot, what: &str, time: Option<std::time::SystemTime>) -> Option<String> {
    time.map(|time| format!("{what} {} ago", units::duration(snapshot.age(time))))
}

fn label_columns(kind: &KindSnapshot) -> Vec<Column> {
    match &kind.definition {
        definition if definition.free_labels => vec![Column::left("LABELS")],
        definition => {
            let names = definition.labels.iter();
            names.map(|name| Column::left(name.to_uppercase())).collect()
        }
    }
}

fn label_cells(kind: &KindSnapshot, series: &SeriesSnapshot) -> Vec<String> {
    if kind.definition.free_labels {
        vec![label_list(kind, series)]
    } else if series.overflow {
        vec![label_list(kind, series); kind.definition.labels.len()]
    } else {
        series.labels.clone()
    }
}

/// All of a series' labels in one cell.
pub fn label_list(kind: &KindSnapshot, series: &SeriesSnapshot) -> String {
    if series.overflow {
        return "(overflow)".into();
    }
    let pairs = kind.labels_of(series);
    Vec::from_iter(pairs.map(|(name, value)| format!("{name}={value}"))).join(",")
}

fn value_columns(field: &Field, percents: &[f64]) -> Vec<Column> {
    let mut titles = vec![units::title(field).to_uppercase()];
    if field.field_type.traits().has_buckets {
        titles[0] += ".COUNT";
        titles.push("MEAN".into());
        titles.extend(percents.iter().map(|percent| format!("P{percent}")));
    }
    titles.into_iter().map(Column::right).collect()
}

fn value_cells(field: &Field, value: &Value, percents: &[f64]) -> Vec<String> {
    let mut cells = vec![units::value(value, &field.unit)];
    if field.field_type.traits().has_buckets {
        cells.extend(distribution::cells(value, field, percents));
    }
    cells
}

fn write_json(
    out: &mut dyn Write,
    snapshot: &Snapshot,
    per_process: bool,
    percents: &[f64],
) -> io::Result<()> {
    let kinds = snapshot.kinds.iter().map(|kind| {
        let definition = &kind.definition;
        let head = json!({
            "name": definition.name,
            "help": definition.help,
            "labels": definition.labels,
            "fields": definition.fields.iter().map(json::field).collect::<Json>(),
            "evicted": kind.evicted,
            "reset_at": json::time(kind.reset_at),
        });
        let series = kind.series.iter();
        let series = series.map(move |series| series_json(kind, series, per_process, percents));
        json::with_array(head, "series", json::Lazy(series))
    });
    let head = json!({ "taken_at": json::time(snapshot.taken_at) });
    json::write(out, &json::with_array(head, "kinds", json::Lazy(kinds)))
}

fn series_json(
    kind: &KindSnapshot,
    series: &SeriesSnapshot,
    per_process: bool,
    percents: &[f64],
) -> Json {
    let values = |values| json::values(values, &kind.definition.fields, percents);
    let exemplars = series.exemplars.iter().map(|exemplar| {
        json!({
            "field": kind.definition.fields[exemplar.field].name,
            "value": exemplar.value,
            "at": json::time(exemplar.at),
            "labels": Json::from_iter(exemplar.labels.iter().cloned()),
        })
    });
    let mut row = json!({
        "labels": json::labels(kind, series),
        "overflow": series.overflow,
        "text": series.text,
        "reset_at": json::time(series.reset_at),
        "extremes_reset_at": json::time(series.extremes_reset_at),
        "unsettled": series.unsettled,
        "total": values(&series.total),
        "live": values(&series.live),
        "exited": values(&series.exited),
        "exemplars": Json::from_iter(exemplars),
    });
    if per_process {
        let shares = series.shares.iter().map(|share| {
            json!({
                "pid": share.process.pid,
                "attach_id": share.process.attach_id,
                "role": share.role,
                "restarted_at": json::time(share.restarted_at),
                "values": values(&share.values),
            })
        });
        row["shares"] = shares.collect();
    }
    row
}
