//! Making room in a full kind by discarding its least-used series.
//!
//! Ranking series by their counter alone would always discard the newest. So each series gets a head
//! start, the kind's *floor* at the time of its insertion, and its score is that plus its counter. Each
//! round of eviction raises the floor to the lowest score that survived.
//!
//! A new series thus starts level with the weakest survivor. If it is used once, it soon goes. If it is
//! used often, it stays, and in the end it overtakes one that was busy only long ago.
//!
//! A round reads the whole kind. So in a large kind it begins a little before the last place is taken,
//! and each new series takes one step of it. Only if the places run out even so is it finished at once.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::counts::entry::Stamps;
use crate::counts::exited::Columns;
use crate::counts::kind::{EVICTED, EVICTION_FLOOR, EVICTION_ROUND, Kind, Region};
use crate::counts::schema::Version;
use crate::memory::access::{View, Writer};
use crate::memory::pace::Pace;
use crate::memory::word::fence;
use crate::model::definition::Definition;
use crate::model::fault::Result;
use crate::model::field_type::Number;
use crate::model::shape::Shape;
use crate::sets::member::MemberId;
use crate::sets::set::REMOVAL_COST;

/// How many steps one insertion may take before it overflows instead.
pub(crate) const STEPS: usize = 8;
/// A round discards one series in this many, to share its cost.
const BATCH_DIVISOR: usize = 20;
/// With a limit of this many series or more, a round begins when one place in `LEAD_DIVISOR` is left.
const LARGE: usize = 1024;
const LEAD_DIVISOR: usize = 50;
/// A ranking that was begun longer ago, in nanoseconds, may hold series that have become busy since.
const OLDEST: u64 = 300_000_000_000;

// The allowance of a step, and the costs of an entry and of a series.
const STEP: usize = 200_000;
const ENTRY: usize = 12;
const SERIES: usize = 150;

/// One thread's round, while that is paused.
#[derive(Clone, Default)]
pub(crate) struct Eviction {
    /// The kind's count of rounds. If that changes, another round has done the work.
    round: u64,
    began_at: u64,
    has_paused: bool,
    /// The rows of the directory that have been read, and by id what their entries add up to.
    blocks: usize,
    sums: Vec<[u64; 3]>,
    /// The ids that have been ranked: by score and then age.
    ids: usize,
    ranking: BinaryHeap<Reverse<(u64, u64, MemberId)>>,
    doomed: Vec<MemberId>,
    is_removing: bool,
}

/// How many series a kind with `limit` may have before a round begins.
pub(crate) fn threshold(limit: usize) -> usize {
    if limit < LARGE { limit } else { limit - limit / LEAD_DIVISOR }
}

/// Goes on with the `paused` round, or begins one, and returns it if it pauses again. The caller has a
/// block in `kind`, and uses `version`.
pub(crate) fn step(
    writer: Writer,
    kind: Kind,
    version: &Version,
    paused: Option<Box<Eviction>>,
) -> Result<Option<Box<Eviction>>> {
    let region = kind.open(*writer)?;
    let (series, limit) = (region.series(), region.series_limit() as usize);
    let round = region.words.get(EVICTION_ROUND);
    let is_good = |it: &Eviction| {
        it.round == round && writer.host.wall_clock().abs_diff(it.began_at) < OLDEST
    };
    let mut eviction = paused.filter(|it| is_good(it)).unwrap_or_else(|| {
        Box::new(Eviction { round, began_at: writer.host.wall_clock(), ..Eviction::default() })
    });
    if !eviction.is_removing {
        if series.has_room(threshold(limit)) {
            return Ok(None);
        }
        let is_full = !series.has_room(limit);
        let pace = &Pace::new(if is_full { Pace::UNLIMITED } else { STEP });
        let is_ranked = eviction.add_entries(region, version, pace)?
            && eviction.rank(*writer, kind, version, pace)?
            && eviction.choose(limit, pace);
        // A kind that has never been full loses nothing.
        if !is_ranked || !is_full && round == 0 {
            eviction.has_paused = true;
            return Ok(Some(eviction));
        }
        // Of those who found the kind full together, one discards.
        if series.has_room(threshold(limit))
            || !region.word(writer, EVICTION_ROUND).cas(round, round + 1, Relaxed)
        {
            return Ok(None);
        }
        if let Some(Reverse((floor, ..))) = std::mem::take(&mut eviction.ranking).peek() {
            region.word(writer, EVICTION_FLOOR).set(*floor);
        }
        eviction.doomed.reverse();
        (eviction.round, eviction.is_removing) = (round + 1, true);
    }
    // ORDERING(floor-raised): whoever takes a place that this round makes starts from its floor.
    fence(Release);
    for doomed in std::iter::from_fn(|| eviction.doomed.pop()).take(STEP / REMOVAL_COST) {
        if series.remove(writer, doomed)? {
            region.word(writer, EVICTED).add(1, Relaxed);
        }
    }
    Ok((!eviction.doomed.is_empty()).then_some(eviction))
}

/// `version`, with no field but the counter that it evicts by.
fn counter_of(version: &Version) -> Version {
    let Definition { evict_by, fields, .. } = &version.definition;
    let at = fields.iter().position(|field| Some(&field.name) == evict_by.as_ref()).unwrap_or(0);
    let mut alone = Version { columns: vec![version.columns[at]], ..version.clone() };
    alone.definition.fields = vec![fields[at].clone()];
    alone
}

// Each of these says whether it has finished. A count that is folded meanwhile may be added twice.
impl Eviction {
    fn add_entries(&mut self, region: Region, version: &Version, pace: &Pace) -> Result<bool> {
        if self.ids > 0 {
            return Ok(true);
        } else if self.sums.is_empty() {
            self.sums = vec![[0; 3]; region.series().ids()?.end() + 1];
        }
        let (counter, versions) = (counter_of(version), region.schema()?.1.versions);
        let is_float = counter.definition.fields[0].number == Number::Float;
        let place = |serial| {
            let version = versions.iter().find(|version| version.serial == serial)?;
            let at = version.columns.iter().position(|&column| column == counter.columns[0])?;
            let fields = &version.definition.fields;
            Some((Shape::of(fields), Shape::offsets(fields).nth(at)?))
        };
        let (directory, mut entries) = (region.directory(), Vec::new());
        while pace.left() > 0 {
            if !directory.peek(self.blocks, place, &mut entries)? {
                return Ok(true);
            }
            self.blocks += 1;
            pace.charge(SERIES + entries.len() * ENTRY);
            for &(Stamps { series, counts, .. }, word) in &entries {
                let Some([known, stamp, sum]) = self.sums.get_mut(MemberId(series).id()) else {
                    continue;
                };
                // Both only grow, so the greatest are those that may still count.
                if (series, counts) > (*known, *stamp) {
                    (*known, *stamp, *sum) = (series, counts, 0);
                }
                if (series, counts) == (*known, *stamp) {
                    let amount = if is_float { f64::from_bits(word) } else { word as f64 };
                    *sum = (f64::from_bits(*sum) + amount).to_bits();
                }
            }
        }
        Ok(false)
    }

    fn rank(&mut self, view: View, kind: Kind, version: &Version, pace: &Pace) -> Result<bool> {
        let Some(seen) = kind.current(view)? else { return Ok(true) };
        let set = kind.open(view)?.series();
        let mut columns = Columns::of(view, &[counter_of(version)])?;
        let mut exited = vec![0; columns.width];
        while let Some(&[known, stamp, sum]) = self.sums.get(self.ids + 1) {
            if pace.left() == 0 {
                return Ok(false);
            }
            pace.charge(SERIES);
            self.ids += 1;
            let Some((series, ())) = set.read(self.ids, drop)? else { continue };
            let (now, created_at) = (Stamps::now(&seen, &series), series.times.created_at);
            // We may have passed the entries of one that is newer than the round.
            if series.is_live() && !(self.has_paused && created_at >= self.began_at) {
                let mark = columns.read(self.ids, series.row, &mut exited)?;
                columns.expire(&mut exited, mark.stamps, now);
                let live = if (known, stamp) == (now.series, now.counts) { sum } else { 0 };
                let score = columns.parts[0].merge.value(&exited).as_f64().unwrap_or(0.0)
                    + f64::from_bits(live)
                    + f64::from_bits(series.payload);
                // No score is negative, so their bits are in the same order.
                self.ranking.push(Reverse((score.to_bits(), created_at, series.member)));
            }
        }
        Ok(true)
    }

    fn choose(&mut self, limit: usize, pace: &Pace) -> bool {
        let excess = (self.ranking.len() + self.doomed.len()).saturating_sub(limit);
        while self.doomed.len() < (limit / BATCH_DIVISOR).max(1) + excess && pace.left() > 0 {
            pace.charge(SERIES);
            let Some(Reverse((.., series))) = self.ranking.pop() else { break };
            self.doomed.push(series);
        }
        pace.left() > 0
    }
}
