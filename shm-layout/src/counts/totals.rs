//! Reading one kind, so that every count is seen exactly once whatever is folded meanwhile.
//!
//! The order of reading is what makes that exact:
//!
//! 1. The entries.
//! 2. Each series' exited values, and then its generation.
//! 3. The kind's generation.
//! 4. The log of the folds that ran since we began.
//!
//! If a fold took an entry before step 1 reached it, step 2 finds its count in the exited values. If a
//! fold took it between the two steps, we have copied the count twice. Exited values name the ticket
//! of the fold that last wrote them, and step 4 gives each ticket's process, so we can drop the entry.
//!
//! A reading of some series chooses their ids first, and then takes the same steps for those alone.

use std::sync::atomic::Ordering::Acquire;

use crate::counts::adding::{Found, Reading, Targets};
pub use crate::counts::adding::{ProcessShare, SeriesTotals};
use crate::counts::copies::{Copies, Ids, Wanted};
use crate::counts::exited::{Columns, Mark};
use crate::counts::filter::Filter;
use crate::counts::kind::{self, Kind, Region};
use crate::counts::schema::Schema;
use crate::memory::access::{AttachId, Budget, View};
use crate::memory::word::{Words, fence};
use crate::model::definition::{Definition, Field};
use crate::model::fault::{Fault, Result, Try, retry};
use crate::model::field_type::{Combine, ExportedType};
use crate::model::key;
use crate::sets::member::{self, Times};
use crate::state::fold_log::Window;

/// A reading starts again only if the kind's definitions change, the fold log laps it, or an info outruns it.
const READINGS: usize = 12;
/// So many readings at most are given up for an info, so that one which never rests is still read.
const INFO_RETRIES: usize = 4;
/// An info's value moves to a new series at each change, and its writer keeps the latest four. So a reading
/// can miss them all only if it spans this many changes of the set: four insertions and a removal.
const OUTRUNNING_CHANGES: u64 = 5;
/// Memory is reserved for this many at most, since a damaged kind may claim millions.
const EXPECTED_SERIES: usize = 2048;

/// What to read of a kind.
#[derive(Clone, Copy, Default)]
pub struct Query<'q> {
    /// These few series alone, each given by its label values.
    pub labels: Option<&'q [&'q [&'q str]]>,
    /// Otherwise, the series that have all of these labels, as name and value.
    pub matching: &'q [(&'q str, &'q str)],
    /// The entries of this process alone, and only the series that it has one for. Nothing that has
    /// been folded is read, so the result is right only if the process is still alive afterwards.
    pub process: Option<AttachId>,
    /// The series whose ids are from the first of these up to the second, and no others.
    pub ids: Option<(usize, usize)>,
    /// Whether to give each live process's share.
    pub shares: bool,
    /// Whether shares count from the start, also where a view has been restarted.
    pub ignores_restarts: bool,
}

impl Query<'_> {
    fn is_partial(&self) -> bool {
        let has_filter = self.labels.is_some() || !self.matching.is_empty();
        has_filter || self.ids.is_some() || self.process.is_some()
    }
}

/// What a reader keeps from one kind to the next.
#[derive(Default)]
pub struct Scratch {
    words: Vec<u64>,
    /// What the snapshot has left.
    pub budget: Budget,
}

/// A kind as it was read. The reader's `KindSnapshot` describes the fields.
#[expect(missing_docs)]
pub struct KindTotals {
    pub definition: Definition,
    pub other_definitions: u32,
    pub series_limit: u32,
    pub evicted: u64,
    pub times: Times,
    pub series: Vec<SeriesTotals>,
}

/// Reads `kind`; `None` if it has been removed, or has no definition yet.
pub fn read(
    view: View,
    kind: Kind,
    query: Query,
    scratch: &mut Scratch,
    is_alive: &mut dyn FnMut(AttachId) -> bool,
) -> Result<Option<KindTotals>> {
    let mut info_retries = if query.is_partial() { 0 } else { INFO_RETRIES };
    retry(READINGS, || {
        let mut copies = Copies::reusing(std::mem::take(&mut scratch.words), scratch.budget);
        let reading = read_once(view, kind, query, &mut copies, &mut info_retries, is_alive);
        scratch.words = copies.words;
        // ORDERING(block-reused): pairs with `heap::claim`. A removed kind's region may be anything.
        // No model: `current` fences too, and then looks again.
        fence(Acquire);
        if kind.current(view)?.is_none() {
            return Ok(Try::Done(None));
        }
        if matches!(reading, Ok(Try::Done(_))) {
            scratch.budget = copies.budget;
        }
        reading
    })
}

fn read_once(
    view: View,
    kind: Kind,
    query: Query,
    copies: &mut Copies,
    info_retries: &mut usize,
    is_alive: &mut dyn FnMut(AttachId) -> bool,
) -> Result<Try<Option<KindTotals>>> {
    let region = kind.open(view)?;
    let (link, schema) = region.schema()?;
    if schema.versions.is_empty() {
        return Ok(Try::Done(None));
    }
    let mut fields = schema.versions.iter().flat_map(|version| &version.definition.fields);
    let is_info = fields.any(|field| field.exported_type == ExportedType::Info);
    let changes = (is_info && *info_retries > 0).then(|| region.series().changes()).transpose()?;
    let window = Window::open(view);
    let gathered = gather(view, region, &schema, query, copies, is_alive);
    // ORDERING(block-reused): pairs with `heap::claim`. A retired column may be anything.
    // No model: each step of `gather` ends in such a fence of its own.
    fence(Acquire);
    if !region.still_has(link, &schema)? {
        return Ok(Try::Again);
    }
    let mut reading = gathered?;
    if let Some([all, removals]) = changes {
        let now = region.series().changes()?;
        if now[0].wrapping_sub(all) >= OUTRUNNING_CHANGES && now[1] != removals {
            *info_retries -= 1;
            return Ok(Try::Again);
        }
    }
    let Some(kind) = kind.current(view)? else {
        return Ok(Try::Done(None));
    };
    let Some(tickets) = window.close(view) else {
        return Ok(Try::Again);
    };
    reading.add_entries(&kind, copies, &schema, &tickets, is_alive);
    let definition = schema.versions[reading.shown].definition.clone();
    Ok(Try::Done(Some(KindTotals {
        series: reading.finish(query.process.is_some()),
        definition,
        other_definitions: schema.versions.len() as u32 - 1,
        series_limit: region.series_limit(),
        evicted: region.words.get(kind::EVICTED),
        times: kind.times,
    })))
}

fn gather<'a>(
    view: View<'a>,
    region: Region<'a>,
    schema: &Schema,
    query: Query,
    copies: &mut Copies,
    is_alive: &mut dyn FnMut(AttachId) -> bool,
) -> Result<Reading<'a>> {
    let users = if schema.versions.len() > 1 { region.directory().users()? } else { Vec::new() };
    let shown = schema.shown(|at| {
        users.iter().any(|&(id, serial)| serial == schema.versions[at].serial && is_alive(id))
    });
    let version = &schema.versions[shown];
    let definition = &version.definition;
    let each = |field: &Field| field.field_type.traits().combine == Combine::Each;
    let filter = match (query.labels, query.matching) {
        (Some(values), _) => Some(Filter::exactly(version, values)),
        (None, []) => None,
        (None, labels) => Some(Filter::matching(version, labels)),
    };
    let mut reading = Reading {
        shown,
        shares: query.shares || definition.fields.iter().any(each),
        columns: Columns::of(view, std::slice::from_ref(version))?,
        found: Vec::new(),
        targets: Targets::default(),
        is_partial: query.is_partial(),
        live: Vec::new(),
        exited: Vec::new(),
    };

    let series = region.series();
    // One process's entries lead to its series, so then there is no need to search them all.
    let chosen = filter.as_ref().filter(|_| query.process.is_none());
    let chosen = chosen.map(|filter| filter.ids(view, series, &mut copies.budget));
    let mut chosen = chosen.transpose()?;
    if let Some((start, end)) = query.ids {
        let all = || Vec::from_iter(start..end.min(series.highest() + 1));
        chosen.get_or_insert_with(all).retain(|id| (start..end).contains(id));
    }
    let chosen = chosen.map(Ids::new);
    if chosen.as_ref().is_some_and(|ids| ids.list.is_empty()) {
        return Ok(reading);
    }
    let wanted = Wanted {
        series: chosen.as_ref(),
        process: query.process,
        baselines: reading.shares && !query.ignores_restarts,
    };
    region.directory().copy(schema, wanted, copies)?;
    reading.columns.pages = std::mem::take(&mut copies.pages);
    let has_exemplars = query.process.is_none() && reading.columns.has_exemplars();
    let ids = chosen.map(|ids| ids.list).or_else(|| query.process.map(|_| series_in(copies)));

    if ids.is_none() {
        reading.found.reserve(series.highest().min(EXPECTED_SERIES));
    }
    let mut key = Vec::new();
    let mut add_row = |budget: &mut Budget, id: usize, row: Words<'a>| {
        let start = reading.exited.len();
        reading.exited.resize(start + reading.columns.width, 0);
        let pages = reading.columns.pages.words.len();
        let mark = match query.process {
            Some(_) => Mark::default(),
            None => reading.columns.read(id, row, &mut reading.exited[start..])?,
        };
        let pages = reading.columns.pages.words.len() - pages;
        if pages > 0 {
            budget.spend(view, pages)?;
        }
        let exemplars =
            if has_exemplars { reading.columns.exemplars(id, budget)? } else { Vec::new() };
        let member = member::read(view, id, row, |content| {
            // The row may have gone to another series since it was chosen.
            let passes =
                |filter: &Filter| content.key_passes(|key, bytes| filter.passes(key, bytes));
            filter.as_ref().is_none_or(passes).then(|| {
                content.copy_key(&mut key);
                (content.text(), content.words())
            })
        })?;
        if let Some((seen, Some((text, words)))) = member {
            budget.spend(view, words)?;
            let ours = id == 0 || key::label_set(&key) == Some(version.label_set);
            if ours && seen.is_live() {
                let labels = if id == 0 { Vec::new() } else { key::labels(&key, definition)? };
                let (shares, removed) = (Vec::new(), false);
                reading.found.push(Found { seen, mark, labels, text, shares, exemplars, removed });
                return Ok(());
            }
        }
        reading.exited.truncate(start);
        Ok::<(), Fault>(())
    };
    match ids {
        Some(ids) => {
            let mut rows = series.rows.cursor();
            for id in ids {
                if let Some(row) = rows.row(view, id)? {
                    add_row(&mut copies.budget, id, row)?;
                }
            }
        }
        None => series.for_each_row(&mut copies.budget, add_row)?,
    }
    // One that was removed and inserted again meanwhile may have been met in two rows.
    for found in &mut reading.found {
        found.removed = !series.still_has(&found.seen)?;
    }
    Ok(reading)
}

/// The ids of the series that the copied entries are for, rising.
fn series_in(copies: &Copies) -> Vec<usize> {
    let entries = copies.blocks.iter().flat_map(|block| copies.entries(block));
    let mut ids = Vec::from_iter(entries.map(|entry| entry.series_id()));
    ids.sort_unstable();
    ids.dedup();
    ids
}
