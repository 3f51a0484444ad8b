//! The heart of a fold: adding one process's entries of one kind to the exited values.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::counts::copies::Copies;
use crate::counts::entry::Stamps;
use crate::counts::entry_block::EntryBlock;
use crate::counts::exited::{Columns, Mark};
use crate::counts::kind::Kind;
use crate::memory::access::Writer;
use crate::memory::pace::Pace;
use crate::model::fault::{Fault, Result};
use crate::model::shape::Shape;
use crate::reclaim::collect::KIND;
use crate::space::heap::Block;

// The costs of finding an entry, of a series, and of each word that is copied and added.
const ENTRY: usize = 25;
const SERIES: usize = 450;
const WORD: usize = 12;

/// Entries by the id of their series, with the address of their block and their position in it.
type Queue = BinaryHeap<Reverse<(u32, u32, u32)>>;

/// Adds the entries of the blocks at `addresses`, for the fold with `ticket`. `owned` gives a block
/// unless another folder has freed it, which that does only once it has added them all.
pub(super) async fn kind<'a>(
    writer: Writer<'a>,
    kind: Kind,
    ticket: u64,
    addresses: &[u32],
    owned: impl Fn(u32) -> Option<Block<'a>>,
    pace: &Pace,
) -> Result<()> {
    let block = |address| owned(address).map(|block| EntryBlock::new(writer, block)).transpose();
    let (mut queue, mut rest) = (Queue::new(), addresses.iter());
    while rest.len() > 0 || !queue.is_empty() {
        pace.spend(KIND).await;
        // Anything may have happened to the kind during a pause, so each step opens it afresh.
        let Some(seen) = kind.current(*writer)? else { break };
        let region = kind.open(*writer)?;
        let versions = region.schema()?.1.versions;
        let version_of = |block: &EntryBlock| {
            let found = versions.iter().position(|version| version.serial == block.version());
            found.ok_or(Fault::Damaged("a block has entries of an unknown definition"))
        };
        let shapes = Vec::from_iter(versions.iter().map(|it| Shape::of(&it.definition.fields)));
        for &address in rest.by_ref() {
            let Some(block) = block(address)? else { return Ok(()) };
            let ids = block.series_ids(shapes[version_of(&block)?])?;
            pace.charge(ids.len() * ENTRY);
            queue.extend(ids.zip(0..).map(|(id, at)| Reverse((id as u32, address, at))));
            if pace.left() == 0 {
                break;
            }
        }
        if rest.len() > 0 {
            continue;
        }

        let mut columns = Columns::of(*writer, &versions)?;
        let plans = Vec::from_iter(versions.iter().map(|version| columns.plan(version)));
        let (mut own, mut total) = (vec![0; columns.width], vec![0; columns.width]);
        let (set, mut copies, mut entries) = (region.series(), Copies::default(), Vec::new());
        // All of a process's entries for a series go in together, as its ticket says that they have.
        while let Some(id) = pop_series(&mut queue, &mut entries) {
            pace.charge(SERIES + columns.width * WORD);
            if let Some((series, ())) = set.read(id, drop)? {
                columns.pages.truncate((0, 0));
                let mark = columns.read(id, series.row, &mut total)?;
                let (now, mut any) = (Stamps::now(&seen, &series), false);
                own.fill(0);
                for &(address, at) in entries.iter().filter(|_| mark.fold != ticket) {
                    let Some(block) = block(address)? else { return Ok(()) };
                    let version = version_of(&block)?;
                    let (fields, shape) = (&versions[version].definition.fields, shapes[version]);
                    let words = block.entry(shape, at as usize);
                    let entry = copies.copy_alone(*writer, words, fields, &mut columns.pages)?;
                    if let Some(valid) = entry.stamps.valid_at(now) {
                        plans[version].add(&mut columns.pages, &mut own, entry.values, valid);
                        any = true;
                    }
                    pace.charge(ENTRY + shape.width * WORD);
                }
                if any {
                    columns.expire(&mut total, mark.stamps, now);
                    columns.add(&mut total, &own, false);
                    let mark = Mark { stamps: now, fold: ticket };
                    columns.write(writer, id, series.row, mark, &total)?;
                }
                pace.charge(columns.pages.words.len() * WORD);
            }
            if pace.left() == 0 {
                break;
            }
        }
    }
    Ok(())
}

/// Moves the entries of the next series to `entries`, and returns its id.
fn pop_series(queue: &mut Queue, entries: &mut Vec<(u32, u32)>) -> Option<usize> {
    let Reverse((id, ..)) = *queue.peek()?;
    entries.clear();
    while let Some(&Reverse((_, address, at))) = queue.peek().filter(|next| next.0.0 == id) {
        entries.push((address, at));
        queue.pop();
    }
    Some(id as usize)
}
