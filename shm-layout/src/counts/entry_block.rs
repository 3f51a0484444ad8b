//! A block of entries, as its owner or a fold has it. `copies` draws one.
//!
//! A block belongs to one thread and one definition. For as long as it exists, neither the kind's
//! region nor that definition is freed.

use std::sync::atomic::Ordering::SeqCst;

use crate::counts::copies::{BLOCK_HEADER_WORDS, ENTRIES, KIND, REGION, ROW, VERSION};
use crate::counts::kind::Kind;
use crate::counts::{entry, pages};
use crate::memory::access::{View, Writer};
use crate::memory::word::{Word, Words, fence, store_all};
use crate::model::fault::{Fault, Result};
use crate::model::shape::Shape;
use crate::sets::member::MemberId;
use crate::space::heap::{self, Block, Use};

#[derive(Clone, Copy)]
pub(crate) struct EntryBlock<'a> {
    block: Block<'a>,
    words: &'a [Word],
}

impl<'a> EntryBlock<'a> {
    pub fn new(writer: Writer<'a>, block: Block<'a>) -> Result<Self> {
        Ok(Self { block, words: writer.span_mut(block.address, block.words)? })
    }

    pub fn at(writer: Writer<'a>, address: usize) -> Result<Self> {
        let block =
            heap::block_starting_at(*writer, address).filter(|block| block.is_for(Use::Entries));
        Self::new(writer, block.ok_or(Fault::Damaged("a block of entries has lost its owner"))?)
    }

    /// Claims a block of at least `words` words and lists it, unless `kind` has been removed.
    pub fn claim(
        writer: Writer<'a>,
        kind: Kind,
        version: u64,
        words: usize,
    ) -> Result<Option<Self>> {
        let claim = heap::claim(writer, words, Use::Held)?;
        let words = claim.words;
        store_all(words, [writer.id.get(), kind.member.0, kind.region as u64, 0, version]);
        let this = Self { block: claim.keep_for(Use::Entries), words };
        // ORDERING(kind-pinned): either we see the removal, or the collector sees this block.
        fence(SeqCst);
        let listed = kind.current(*writer).and_then(|current| match current {
            Some(_) => {
                kind.open(*writer)?.directory().list(writer, this.address(), words).map(Some)
            }
            None => Ok(None),
        });
        if listed != Ok(Some(())) {
            this.block.share(writer);
        }
        Ok(listed?.map(|()| this))
    }

    pub fn address(&self) -> usize {
        self.block.address
    }

    pub fn words(&self) -> usize {
        self.words.len()
    }

    pub fn kind(&self) -> Kind {
        Kind { member: MemberId(self.words[KIND].get()), region: self.words[REGION].get() as usize }
    }

    pub fn has_entries(&self) -> bool {
        self.words[ENTRIES].get() != 0
    }

    pub fn version(&self) -> u64 {
        self.words[VERSION].get()
    }

    /// The id of each entry's series, in a block that no longer changes.
    pub fn series_ids(&self, shape: Shape) -> Result<impl ExactSizeIterator<Item = usize>> {
        let length = (self.words[ENTRIES].get() as usize).saturating_mul(shape.words());
        let entries = self.words[BLOCK_HEADER_WORDS..].get(..length);
        let entries =
            entries.ok_or(Fault::Damaged("a block claims more entries than it can hold"))?;
        Ok(entries.chunks_exact(shape.words()).map(|entry| entry::series_id(entry.into())))
    }

    /// One of the entries that those ids are of.
    pub fn entry(&self, shape: Shape, at: usize) -> Words<'a> {
        let entry = self.words[BLOCK_HEADER_WORDS..].chunks_exact(shape.words()).nth(at);
        entry.unwrap_or_default().into()
    }

    /// Names the version, while the block has no entries.
    pub fn set_version(&self, serial: u64) {
        self.words[VERSION].set(serial);
    }

    /// Adds an empty entry, if there is room.
    pub fn append(&self, shape: Shape) -> Option<&'a [Word]> {
        let entries = self.words[ENTRIES].get();
        let entry =
            self.words[BLOCK_HEADER_WORDS..].chunks_exact(shape.words()).nth(entries as usize)?;
        // ORDERING(entry-listed): a reader that counts an entry knows its version, and finds the
        // schema and the exited pages that go with it.
        self.words[ENTRIES].release(entries + 1);
        Some(entry)
    }

    /// The address and the words of room for the `index`th page, in a block that lists no entry.
    pub fn page(&self, index: usize) -> Option<(usize, &'a [Word])> {
        let start = BLOCK_HEADER_WORDS + index * pages::ITEM_WORDS;
        Some((self.address() + start, self.words.get(start..start + pages::ITEM_WORDS)?))
    }

    /// Takes the block out of its kind's directory, whose region must still be there.
    fn unlist(&self, writer: Writer<'a>) -> Result<()> {
        let directory = self.kind().open(*writer)?.directory();
        directory.unlist(writer, self.address(), self.words[ROW].get() as usize)
    }

    /// Gives up a block of our own that holds nothing that counts.
    pub fn abandon(self, writer: Writer<'a>) -> Result<()> {
        self.unlist(writer)?;
        let is_removed = self.kind().is_removed(*writer);
        self.block.share(writer);
        self.note_loose(writer, is_removed);
        Ok(())
    }

    /// Frees a dead process's block, and says whether its kind is there. The caller holds the fold lock.
    pub fn free(self, writer: Writer<'a>) -> Result<bool> {
        // A removed kind's region may be gone, so its blocks stay listed.
        let is_there = self.kind().current(*writer)?.is_some();
        if is_there {
            self.unlist(writer)?;
        }
        self.block.free(writer);
        self.note_loose(writer, !is_there);
        Ok(is_there)
    }

    fn note_loose(&self, writer: Writer, is_removed: bool) {
        // The block may be the last that keeps a removed kind's series, which take far more than it.
        heap::note_loose(writer, self.words() * if is_removed { 16 } else { 1 });
    }
}

/// The region that a block of entries keeps from being freed.
pub(crate) fn pinned_region(view: View, block: &Block) -> Result<usize> {
    Ok(view.span(block.address, BLOCK_HEADER_WORDS)?.get(REGION) as usize)
}
