//! Adding up the entries and exited values that [`totals`](super::totals) has copied.

use std::collections::HashMap;

use crate::counts::copies::{CopiedBlock, Copies};
use crate::counts::entry::{Copied, Stamps};
use crate::counts::exemplar::ExemplarData;
use crate::counts::exited::{Columns, Mark, Part, Plan};
use crate::counts::schema::Schema;
use crate::memory::access::AttachId;
use crate::model::merge::{Merge, Valid};
use crate::model::shape::Shape;
use crate::model::sum::{self, Sum};
use crate::model::value::Value;
use crate::sets::member::{MemberId, Seen, Times};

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

/// A series whose entries have yet to be added.
pub(super) struct Found<'a> {
    pub seen: Seen<'a>,
    pub mark: Mark,
    pub labels: Vec<String>,
    pub text: Option<String>,
    pub shares: Vec<ProcessShare>,
    pub exemplars: Vec<ExemplarData>,
    pub removed: bool,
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
pub(super) struct Targets {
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

pub(super) struct Reading<'a> {
    pub shown: usize,
    pub shares: bool,
    pub columns: Columns<'a>,
    pub found: Vec<Found<'a>>,
    pub targets: Targets,
    /// Whether only some series are read.
    pub is_partial: bool,
    /// A total for each series found.
    pub live: Vec<u64>,
    pub exited: Vec<u64>,
}

impl Reading<'_> {
    pub fn add_entries(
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

    pub fn finish(self, only_used: bool) -> Vec<SeriesTotals> {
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
