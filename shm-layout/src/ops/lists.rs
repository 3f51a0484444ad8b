//! What a thread adds to a series as values come: pages of buckets, and exemplars.

use crate::counts::copies::BLOCK_HEADER_WORDS;
use crate::counts::entry::{self, Stamps, Values};
use crate::counts::entry_block::EntryBlock;
use crate::counts::pages::{self, Page};
use crate::counts::{exemplar, exited};
use crate::memory::access::Writer;
use crate::memory::word::Word;
use crate::model::exponential::Bucket;
use crate::model::fault::{Fault, Result};
use crate::model::merge::LINK;
use crate::ops::registration::Registration;
use crate::sets::member::MemberId;
use crate::space::{heap, list};
use crate::state::upgrade;

/// How many pages a thread takes room for at first. Two such blocks hold three decades.
const FEW_PAGES: usize = if cfg!(loom) { 1 } else { 6 };

impl Registration {
    /// The page of `entry` that has `bucket` of the exponential histogram `field`, made if need be.
    /// `entry` is for the series with `id`. There is no page if the kind has been removed.
    pub fn page<'a>(
        &mut self,
        writer: Writer<'a>,
        entry: &[Word],
        id: usize,
        field: usize,
        bucket: Bucket,
    ) -> Result<Option<Page<'a>>> {
        let schema = self.merges.get(field).and_then(|merge| merge.paged());
        let schema = schema.ok_or(Fault::Damaged("a field has no pages"))?;
        let link =
            self.merges[..field].iter().map(|merge| merge.entry_width()).sum::<usize>() + LINK;
        let (first, key) = (Values::of(entry, self.shape).get(link), bucket.page_key());
        if let Some(page) = pages::items(schema).find(*writer, first, key)? {
            return Page::new(writer.writable(page)).map(Some);
        }
        self.reserve_page(writer, id, field, schema, key)?;
        let Some((address, item)) = self.room_for_page(writer)? else { return Ok(None) };
        item[0].set(list::item_header(key, first));
        entry::update(entry, self.shape, |values| values.set(link, address as u64));
        Page::new(item).map(Some)
    }

    /// Gives the series' exited values that page, so that no fold ever needs memory.
    pub(super) fn reserve_page(
        &self,
        writer: Writer,
        id: usize,
        field: usize,
        schema: i8,
        key: u32,
    ) -> Result<()> {
        let [lists, _] = exited::lists(*writer, self.version.columns[field])?;
        pages::items(schema)
            .find_or_add(writer, lists.make_row(writer, id)?, key, || Ok(()))
            .map(drop)
    }

    fn room_for_page<'a>(&mut self, writer: Writer<'a>) -> Result<Option<(usize, &'a [Word])>> {
        let (blocks, used) = &mut self.page_blocks;
        let last = blocks.last().map(|&last| EntryBlock::at(writer, last)).transpose()?;
        let mut room = last.and_then(|last| last.page(*used));
        if room.is_none() {
            // Blocks grow slowly, since most threads need few pages.
            let doublings =
                if heap::is_nearly_full(writer) { 0 } else { (blocks.len() / 4).min(8) };
            let words = BLOCK_HEADER_WORDS + (FEW_PAGES << doublings) * pages::ITEM_WORDS;
            let words = words.min(heap::MAX_BLOCK_WORDS);
            let block = EntryBlock::claim(writer, self.kind, self.version.serial, words)?;
            blocks.extend(block.map(|block| block.address()));
            room = block.and_then(|block| block.page(0)).inspect(|_| *used = 0);
        }
        *used += usize::from(room.is_some());
        Ok(room)
    }

    /// Gives `field` of `series` an exemplar of `value`, with labels that are
    /// [spelled](crate::counts::exemplar::spell) in `text`. Says whether those had room.
    pub fn exemplar(
        &self,
        writer: Writer,
        series: MemberId,
        field: usize,
        value: f64,
        text: &str,
    ) -> Result<bool> {
        let described = self.version.definition.fields.get(field);
        let Some(key) = described.and_then(|field| exemplar::key(field, value)) else {
            return Ok(true);
        };
        let (kind, set) = (self.kind.current(*writer)?, self.kind.open(*writer)?.series());
        let Some((kind, seen)) = kind.zip(set.current(series)?) else { return Ok(true) };
        // An exemplar is only an example, so it leaves the last of the memory to counts.
        let may_add =
            || upgrade::require_lists(writer).and_then(|()| heap::require_headroom(writer));
        let [_, lists] = exited::lists(*writer, self.version.columns[field])?;
        let link = match lists.row(*writer, series.id())? {
            Some(link) => writer.writable(link),
            None => may_add().and_then(|()| lists.make_row(writer, series.id()))?,
        };
        let item = exemplar::ITEMS.find_or_add(writer, link, key, may_add)?;
        Ok(exemplar::write(
            writer,
            item,
            Stamps::now(&kind, &seen),
            value,
            &writer.series_text(text),
        ))
    }
}
