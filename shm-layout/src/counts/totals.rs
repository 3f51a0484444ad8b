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

use std::collections::HashMap;
use std::sync::atomic::Ordering::Acquire;

use crate::counts::copies::{CopiedBlock, Copies, Ids, Wanted};
use crate::counts::entry::{Copied, Stamps};
use crate::counts::exemplar::ExemplarData;
use crate::counts::exited::{Columns, Mark, Part, Plan};
use crate::counts::filter::Filter;
use crate::counts::kind::{self, Kind, Region};
use crate::counts::schema::Schema;
use crate::memory::access::{AttachId, Budget, View};
use crate::memory::word::{Words, fence};
use crate::model::definition::{Definition, Field};
use crate::model::fault::{Fault, Result, Try, retry};
use crate::model::field_type::Combine;
use crate::model::key;
use crate::model::merge::{Merge, Valid};
use crate::model::shape::Shape;
use crate::model::sum::{self, Sum};
use crate::model::value::Value;
use crate::sets::member::{self, MemberId, Seen, Times};
use crate::state::fold_log::Window;

/// A reading starts again only if the kind's definitions change or the fold log laps it.
const READINGS: usize = 8;
/// Memory is reserved for this many at most, since a damaged kind may claim millions.
const EXPECTED_SERIES: usize = 2048;

/// What to read of a kind.
#[derive(Clone, Copy, Default)]
pub struct Query<'q> {
    /// The series with these label values alone.
    pub labels: Option<&'q [&'q str]>,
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

/// A series as it was read. The reader's `SeriesSnapshot` describes the fields.
#[expect(missing_docs)]
pub struct SeriesTotals {
    pub member: MemberId,
    pub labels: Vec<String>,
    pub text: Option<String>,
    pub times: Times,
    pub unsettled: bool,
    pub total: Vec<Value>,
    pub live: Vec<Value>,
    pub exited: Vec<Value>,
    pub shares: Vec<ProcessShare>,
    pub exemplars: Vec<ExemplarData>,
}

/// One live process's part of a series.
#[expect(missing_docs)]
pub struct ProcessShare {
    pub process: AttachId,
    pub restarted_at: u64,
    pub values: Vec<Value>,
}

/// Reads `kind`; `None` if it has been removed, or has no definition yet.
pub fn read(
    view: View,
    kind: Kind,
    query: Query,
    scratch: &mut Scratch,
    is_alive: &mut dyn FnMut(AttachId) -> bool,
) -> Result<Option<KindTotals>> {
    retry(READINGS, || {
        let mut copies = Copies::reusing(std::mem::take(&mut scratch.words), scratch.budget);
        let reading = read_once(view, kind, query, &mut copies, is_alive);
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
    is_alive: &mut dyn FnMut(AttachId) -> bool,
) -> Result<Try<Option<KindTotals>>> {
    let region = kind.open(view)?;
    let (link, schema) = region.schema()?;
    if schema.versions.is_empty() {
        return Ok(Try::Done(None));
    }
    let window = Window::open(view);
    let gathered = gather(view, region, &schema, query, copies, is_alive);
    // ORDERING(block-reused): pairs with `heap::claim`. A retired column may be anything.
    // No model: each step of `gather` ends in such a fence of its own.
    fence(Acquire);
    if !region.still_has(link, &schema)? {
        return Ok(Try::Again);
    }
    let mut reading = gathered?;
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

/// A series whose entries have yet to be added.
struct Found<'a> {
    seen: Seen<'a>,
    mark: Mark,
    labels: Vec<String>,
    text: Option<String>,
    shares: Vec<ProcessShare>,
    exemplars: Vec<ExemplarData>,
    removed: bool,
}

/// What is needed for each entry, kept apart so that it stays in the cache.
#[derive(Clone, Copy, Default)]
struct Target {
    now: Stamps,
    fold: u64,
    position: u32,
    used: bool,
    unsettled: bool,
}

/// The target of each series that was found: by id or, where they are few among many, in a list.
#[derive(Default)]
struct Targets {
    by_id: Vec<Target>,
    listed: Vec<(usize, Target)>,
}

impl Targets {
    #[inline(always)]
    fn get(&mut self, id: usize) -> Option<&mut Target> {
        #[cold]
        fn search(listed: &mut [(usize, Target)], id: usize) -> Option<&mut Target> {
            let at = listed.binary_search_by_key(&id, |target| target.0).ok()?;
            Some(&mut listed[at].1)
        }
        self.by_id.get_mut(id).or_else(|| search(&mut self.listed, id))
    }
}

struct Reading<'a> {
    shown: usize,
    shares: bool,
    columns: Columns<'a>,
    found: Vec<Found<'a>>,
    targets: Targets,
    /// Whether only some series are read.
    is_partial: bool,
    /// A total for each series found.
    live: Vec<u64>,
    exited: Vec<u64>,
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
        is_partial: filter.is_some() || query.ids.is_some() || query.process.is_some(),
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

impl Reading<'_> {
    fn add_entries(
        &mut self,
        kind: &Seen,
        copies: &Copies,
        schema: &Schema,
        tickets: &HashMap<AttachId, u64>,
        is_alive: &mut dyn FnMut(AttachId) -> bool,
    ) {
        self.aim(kind);
        let plans: Vec<Plan> =
            schema.versions.iter().map(|version| self.columns.plan(version)).collect();
        let by_process = self.shares || self.columns.parts.iter().any(|part| part.merge.is_gauge());
        let mut blocks: Vec<&CopiedBlock> =
            copies.blocks.iter().filter(|block| !plans[block.version].is_empty()).collect();
        blocks.sort_by_key(|block| block.process);
        for blocks in blocks.chunk_by(|a, b| a.process == b.process) {
            if blocks.iter().all(|block| copies.entries(block).next().is_none()) {
                continue;
            }
            let ticket = tickets.get(&blocks[0].process).copied();
            let alive = ticket.is_none() && is_alive(blocks[0].process);
            let ticket = ticket.unwrap_or(u64::MAX);
            if by_process {
                self.add_process(copies, blocks, &plans, ticket, alive);
                continue;
            }
            let (totals, width) =
                (if alive { &mut self.live } else { &mut self.exited }, self.columns.width);
            // In a local, so that the loops below keep it in registers.
            let mut targets = std::mem::take(&mut self.targets);
            for block in blocks {
                let (plan, targets) = (&plans[block.version], &mut targets);
                let mut admit = |entry: &Copied| admit(targets, entry, ticket);
                // What the general loop does for a lone counter, in a third of the time.
                if let ([Part { merge, .. }], Shape::SINGLE) =
                    (&self.columns.parts[..], block.shape)
                {
                    let entries = copies.entries_as(block, Shape::SINGLE);
                    let counted = entries.filter_map(|entry| match admit(&entry)? {
                        (at, Valid { counts: true, .. }) => Some((at, entry.values[0])),
                        _ => None,
                    });
                    match merge {
                        Merge::Count => counted.for_each(|(at, count)| {
                            totals[at] = totals[at].saturating_add(count);
                        }),
                        _ => counted.for_each(|(at, bits)| {
                            let total = &mut totals.as_chunks_mut::<{ sum::WORDS }>().0[at];
                            Sum::add_float_to(f64::from_bits(bits), total);
                        }),
                    }
                    continue;
                }
                for entry in copies.entries(block) {
                    if let Some((position, valid)) = admit(&entry) {
                        plan.add(
                            &mut self.columns.pages,
                            &mut totals[position * width..],
                            entry.values,
                            valid,
                        );
                    }
                }
            }
            self.targets = targets;
        }
    }

    /// Works out each series' stamps, and empties the exited values that a reset has cleared.
    fn aim(&mut self, kind: &Seen) {
        let nobody =
            Target { now: Stamps { series: u64::MAX, ..Stamps::default() }, ..Target::default() };
        let ids = self.found.last().map_or(0, |found| found.seen.member.id() + 1);
        if !self.is_partial || ids <= 4 * self.found.len() {
            self.targets.by_id = vec![nobody; ids];
        }
        self.live = vec![0; self.exited.len()];
        let totals = self.exited.chunks_exact_mut(self.columns.width);
        for (position, (found, exited)) in self.found.iter().zip(totals).enumerate() {
            let (now, Mark { stamps, fold }) = (Stamps::now(kind, &found.seen), found.mark);
            self.columns.expire(exited, stamps, now);
            let used = stamps.valid_at(now).is_some();
            let target = Target { now, fold, position: position as u32, used, unsettled: false };
            match self.targets.by_id.get_mut(found.seen.member.id()) {
                Some(place) => *place = target,
                None => self.targets.listed.push((found.seen.member.id(), target)),
            }
        }
    }

    /// The slower way, for gauges and shares, which need each process's total by itself.
    fn add_process(
        &mut self,
        copies: &Copies,
        blocks: &[&CopiedBlock],
        plans: &[Plan],
        ticket: u64,
        alive: bool,
    ) {
        let mut entries = Vec::new();
        for block in blocks {
            let mut baselines = copies.baseline(block);
            for entry in copies.entries(block) {
                let baseline = baselines.next();
                // A share is no more settled than the baseline that it counts from.
                let unsettled = baseline.is_some_and(|baseline| {
                    baseline.unsettled
                        && baseline.stamps.valid_at(entry.stamps).is_some_and(|valid| valid.counts)
                });
                let entry = Copied { unsettled: entry.unsettled || unsettled, ..entry };
                if let Some((position, valid)) = admit(&mut self.targets, &entry, ticket) {
                    entries.push((position, valid, &plans[block.version], entry, baseline));
                }
            }
        }
        entries.sort_by_key(|entry| entry.0);
        let restarted_at = blocks.iter().map(|block| block.restarted_at()).max().unwrap_or(0);
        let width = self.columns.width;
        let mut own = vec![0; width];
        for entries in entries.chunk_by(|a, b| a.0 == b.0) {
            let position = entries[0].0;
            own.fill(0);
            entries.iter().for_each(|(_, valid, plan, entry, _)| {
                plan.add(&mut self.columns.pages, &mut own, entry.values, *valid)
            });
            let totals = if alive { &mut self.live } else { &mut self.exited };
            self.columns.add(&mut totals[position * width..], &own, alive);
            if self.shares && alive {
                own.fill(0);
                for (_, valid, plan, entry, baseline) in entries {
                    let since = baseline
                        .map(|baseline| plan.since(&mut self.columns.pages, entry, &baseline));
                    plan.add(
                        &mut self.columns.pages,
                        &mut own,
                        since.as_deref().unwrap_or(entry.values),
                        *valid,
                    );
                }
                let share = ProcessShare {
                    process: blocks[0].process,
                    restarted_at,
                    values: self.columns.values(&own),
                };
                self.found[position].shares.push(share);
            }
        }
    }

    fn finish(self, only_used: bool) -> Vec<SeriesTotals> {
        let Self { mut columns, found, mut targets, live, exited, .. } = self;
        let mut total = vec![0; columns.width];
        let parts = live.chunks_exact(columns.width).zip(exited.chunks_exact(columns.width));
        let mut series = Vec::with_capacity(found.len());
        for (Found { seen, labels, text, shares, mut exemplars, removed, .. }, (live, exited)) in
            found.into_iter().zip(parts)
        {
            let target = targets.get(seen.member.id()).copied().unwrap_or_default();
            if removed || (only_used || seen.member.is_reserved()) && !target.used {
                continue;
            }
            exemplars.retain(|it| it.stamps.valid_at(target.now).is_some_and(|valid| valid.counts));
            total.copy_from_slice(exited);
            columns.add(&mut total, live, true);
            series.push(SeriesTotals {
                member: seen.member,
                labels,
                text,
                times: seen.times,
                unsettled: target.unsettled,
                total: columns.values(&total),
                live: columns.values(live),
                exited: columns.values(exited),
                shares,
                exemplars,
            });
        }
        series
    }
}

/// Where `entry` counts, and how much of it, unless it is stale or already in the exited values.
/// `ticket` is that of its process's fold.
#[inline(always)]
fn admit(targets: &mut Targets, entry: &Copied, ticket: u64) -> Option<(usize, Valid)> {
    let target = targets.get(entry.series_id()).filter(|target| target.fold < ticket)?;
    let valid = entry.stamps.valid_at(target.now)?;
    target.used = true;
    target.unsettled |= entry.unsettled;
    Some((target.position as usize, valid))
}
