//! The heap. It is made of chunks, and each chunk is cut into blocks of one size, its *class*.
//!
//! ```text
//! chunk table word   bit 8: probably full │ bits 0-7: class + 1, or 0 for an unused chunk
//! chunk              512 words: one owner word for each block │ 7,680 words: the blocks
//! owner word         bits 56-63: use │ bits 0-55: attach id, or 0 once shared │ all 0: free
//! ```
//!
//! A process claims a block by one compare-and-swap on the block's *owner word*, and that word is all the
//! accounting there is. So a process that dies with a block leaks nothing: a fold finds the block by the
//! attach id there. Once a block is linked into a common structure, its process *shares* it by clearing
//! the id, and it then stays for as long as it can be reached. Only the holder of the fold lock frees.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::memory::access::{AttachId, Effort, View, Writer};
use crate::memory::header::{self, CHUNK_HEADER_WORDS, CHUNK_WORDS};
use crate::memory::pace::{self, Pace};
use crate::memory::word::{Word, Words, clear, fence};
use crate::model::fault::{Fault, Result, TRIES, Try, retry};

/// Block sizes in words: whole cache lines, so that no two writers share one.
pub(crate) const CLASSES: &[usize] = match cfg!(loom) {
    false => &[16, 32, 64, 120, 240, 480, 960, 1920, 3840, 7680],
    true => &[16, 32, 64, 128, 256],
};
pub(crate) const MAX_BLOCK_WORDS: usize = CLASSES[CLASSES.len() - 1];
const _: () = assert!(CHUNK_WORDS == CHUNK_HEADER_WORDS + MAX_BLOCK_WORDS);

/// What is [noted as loose](note_loose) when a process has died in the middle of something that only a
/// collection clears up.
pub(crate) const DEBRIS: usize = 1 << if usize::BITS < 64 { 30 } else { 40 };
/// The cost of a load that misses the cache.
pub(crate) const MISS: usize = 80;
/// The cost of looking through a chunk's owner words, on a page that this process may not have touched.
const CHUNK: usize = 1000;
/// The most chunks that one call adds. The kernel zeroes them all.
const LONGEST_GROWTH: usize = 8;
/// A round of upkeep in a heap of fewer chunks takes one step.
const FEW_CHUNKS: usize = 32;

const CLASS_MASK: u64 = 0xff;
const FULL: u64 = 1 << 8;

/// What a block is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    /// Nothing yet, or nothing any more.
    Held = 1,
    Entries,
    Slot,
    Page,
    Member,
    Kind,
    Schema,
    Column,
    Baseline,
    StandIn,
    Annex,
    /// An item of a [list](crate::space::list).
    Item,
}

impl Use {
    const LAST: Self = Self::Item;

    pub(crate) fn owned_by(self, process: AttachId) -> u64 {
        self.shared() | process.get()
    }

    fn shared(self) -> u64 {
        (self as u64) << AttachId::BITS
    }
}

/// A block that is not free, as its owner word was when we looked.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub address: usize,
    pub words: usize,
    pub state: u64,
    chunk: usize,
    owner: Words<'a>,
}

impl<'a> Block<'a> {
    pub fn process(&self) -> Option<AttachId> {
        AttachId::from_word(self.state)
    }

    pub fn is_for(&self, purpose: Use) -> bool {
        self.state >> AttachId::BITS == purpose as u64
    }

    /// Whether it is one that a process keeps to the end, and that its departure is made from.
    pub fn describes_process(&self) -> bool {
        self.is_for(Use::StandIn) || self.is_for(Use::Annex)
    }

    /// Whether a later release has a use for it that this one does not know. It is then left alone.
    pub fn has_unknown_use(&self) -> bool {
        self.state >> AttachId::BITS > Use::LAST as u64
    }

    /// Whether its owner word is as it was.
    pub fn is_unchanged(&self) -> bool {
        self.owner.get(0) == self.state
    }

    /// Hands the block over to the collector, which keeps it for as long as it is reachable.
    pub fn share(&self, writer: Writer<'a>) {
        let shared = match self.is_for(Use::Entries) {
            true => Use::Held.shared(),
            false => self.state >> AttachId::BITS << AttachId::BITS,
        };
        // ORDERING(block-shared): a collector that takes this block for a candidate sees the link
        // to it.
        writer.writable(self.owner)[0].release(shared);
    }

    /// Leaves a block of garbage shared, but for nothing. The caller holds the fold lock.
    pub fn end_use(&self, writer: Writer<'a>) {
        Self { state: Use::Held.shared(), ..*self }.share(writer);
    }

    /// Frees the block. The caller holds the fold lock.
    pub fn free(&self, writer: Writer<'a>) {
        // ORDERING(block-free): the next owner's stores come after whatever unlinked the block.
        writer.writable(self.owner)[0].release(0);
        #[cfg(kill_points)]
        writer.span_mut(self.address, self.words).into_iter().flatten().for_each(Word::poison);
        mark_not_full(writer, self.chunk);
    }
}

/// A zeroed block of this process's. Dropping it shares it, linked or not.
pub(crate) struct Claim<'a> {
    writer: Writer<'a>,
    block: Block<'a>,
    pub words: &'a [Word],
    linked: bool,
}

impl<'a> Claim<'a> {
    pub fn address(&self) -> usize {
        self.block.address
    }

    /// Shares a block that can now be reached from the header.
    pub fn linked(mut self) {
        self.linked = true;
    }

    /// Makes the block a kind's region, now that it is zeroed. Stale pins can lead to a region.
    pub fn turn_into_region(&mut self) {
        self.block.state = Use::Kind.owned_by(self.writer.id);
        // ORDERING(region-ready): a collector that takes the block for a region finds it zeroed.
        self.writer.writable(self.block.owner)[0].release(self.block.state);
    }

    /// Keeps the block for this process: as a block of entries, a stand-in or an annex.
    pub fn keep_for(self, purpose: Use) -> Block<'a> {
        let state = purpose.owned_by(self.writer.id);
        // ORDERING(entries-ready): the collector reads the block's header once it sees this.
        // No model: a collector that misses the header is covered by `kind-pinned`.
        self.writer.writable(self.block.owner)[0].release(state);
        let block = Block { state, ..self.block };
        std::mem::forget(self);
        block
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.block.share(self.writer);
        if !self.linked {
            note_loose(self.writer, self.block.words);
        }
    }
}

/// Notes that about `words` words may have become garbage, which decides when to collect.
pub(crate) fn note_loose(writer: Writer, words: usize) {
    writer.word(header::LOOSE_WORDS).add(words as u64, Relaxed);
}

fn class_for(words: usize) -> Result<usize> {
    CLASSES.iter().position(|&size| size >= words).ok_or(Fault::TooLarge)
}

/// Claims a block of at least `words` words: a free one, else one that a fold frees, else one
/// from a longer file.
pub(crate) fn claim(writer: Writer, words: usize, purpose: Use) -> Result<Claim> {
    let class = class_for(words)?;
    let find = || find_free(writer, class, purpose.owned_by(writer.id));
    let cursor = writer.word(header::CLASS_CURSORS + class);
    let block = retry(TRIES, || {
        let (chunks, last_chunk) = (chunk_count(*writer), cursor.get());
        if let Some(block) = find()? {
            // A round takes many steps, so it must begin while there is still room for their calls.
            let is_early = chunks >= FEW_CHUNKS && !writer.resigned.memory;
            if is_early && cursor.get() != last_chunk && is_nearly_full(writer) {
                writer.reclaim(Effort::BeforeGrowing);
            }
            return Ok(Try::Done(block));
        }
        if writer.resigned.memory {
            return Err(Fault::NoMemory);
        }
        if writer.reclaim(Effort::BeforeGrowing)
            && let Some(block) = find()?
        {
            return Ok(Try::Done(block));
        }
        if grow(writer, chunks) {
            return Ok(Try::Again);
        }
        writer.reclaim(Effort::WhenFull);
        find()?.map(Try::Done).ok_or(Fault::NoMemory)
    })?;
    // ORDERING(block-reused): a reader still in the block cannot see our stores and miss the
    // store that unlinked it.
    fence(Release);
    let words = writer.span_mut(block.address, block.words)?;
    clear(words);
    Ok(Claim { writer, block, words, linked: false })
}

/// How many chunks the heap can get.
fn ceiling(writer: Writer) -> usize {
    writer.geometry().chunks_within(writer.host.ceiling()).max(chunk_count(*writer))
}

/// How many blocks of `words` words would take half the memory that the heap can get.
pub(crate) fn blocks_in_half(writer: Writer, words: usize) -> Result<usize> {
    Ok(ceiling(writer) / 2 * (MAX_BLOCK_WORDS / CLASSES[class_for(words)?]))
}

/// Whether no more than a quarter of the memory that the heap can get is left. That quarter is kept
/// for new workers' entries and for upkeep, so that a runaway label cannot silence them.
pub(crate) fn is_nearly_full(writer: Writer) -> bool {
    let (chunks, ceiling) = (chunk_count(*writer), ceiling(writer));
    let wanted = (ceiling / 4).saturating_sub(ceiling - chunks);
    let table = chunk_table(*writer).0.iter().rev();
    table.filter(|chunk| chunk.get() == 0).take(wanted).count() < wanted
}

/// Fails if the heap [is nearly full](is_nearly_full), even after a fold.
pub(crate) fn require_headroom(writer: Writer) -> Result<()> {
    if !writer.resigned.headroom && is_nearly_full(writer) {
        writer.reclaim(Effort::WhenFull);
    }
    if is_nearly_full(writer) { Err(Fault::NearlyFull) } else { Ok(()) }
}

fn find_free(writer: Writer, class: usize, state: u64) -> Result<Option<Block>> {
    let table = writer.writable(chunk_table(*writer));
    let cursor = writer.word(header::CLASS_CURSORS + class);
    let start = (cursor.get() as usize).min(table.len());
    let wanted = class as u64 + 1;
    // Part-used chunks first, so that unused ones stay available to every class.
    for sought in [wanted, 0] {
        for chunk in (start..table.len()).chain(0..start) {
            if table[chunk].get() != sought {
                continue;
            }
            if sought == 0 {
                table[chunk].cas(0, wanted, Relaxed);
            }
            if let Some(block) = claim_in(writer, chunk, class, state)? {
                if chunk != start {
                    cursor.set(chunk as u64);
                }
                return Ok(Some(block));
            }
            // A block freed meanwhile stays hidden until the next one is, or until a collection.
            table[chunk].cas(wanted, wanted | FULL, Relaxed);
        }
    }
    Ok(None)
}

fn claim_in(writer: Writer, chunk: usize, class: usize, state: u64) -> Result<Option<Block>> {
    let owners = owners(*writer, chunk, class)?;
    for (index, owner) in writer.writable(owners).iter().enumerate() {
        // ORDERING(block-free): pairs with `Block::free` and `release_chunk`.
        if owner.get() == 0 && owner.cas(0, state, Acquire) {
            // The chunk may have changed class since we chose it. While we hold a word, it cannot.
            if class_of(*writer, chunk) == Some(class) {
                // ORDERING(chunk-released): pairs with `release_chunk`.
                // No model: a race of a fold, a collection and a claim is too large to search that deep.
                fence(Acquire);
                return Ok(Some(block_at(*writer, chunk, class, owners, index, state)));
            }
            owner.cas(state, 0, Relaxed);
            break;
        }
    }
    Ok(None)
}

/// Makes the heap longer than `chunks`, by several if it is long and there is that much memory.
fn grow(writer: Writer, chunks: usize) -> bool {
    let geometry = writer.geometry();
    let extend = |step: usize| {
        let longer = (chunks + step).min(geometry.max_chunks);
        let (from, to) = (geometry.words_with(chunks), geometry.words_with(longer));
        (to > from && writer.host.extend(from, to)).then_some(longer)
    };
    let generous = (chunks >= 32).then(|| extend((chunks / 16).min(LONGEST_GROWTH))).flatten();
    if let Some(longer) = generous.or_else(|| extend(1)) {
        writer.word(header::CHUNKS).raise(longer as u64, Relaxed);
    }
    chunk_count(*writer) > chunks
}

/// Calls `visit` for each block that is not free.
pub(crate) async fn scan<'a>(
    view: View<'a>,
    pace: &Pace,
    mut visit: impl FnMut(Block<'a>),
) -> Result<()> {
    for chunk in 0..chunk_count(view) {
        pace.spend(CHUNK).await;
        let Some(class) = class_of(view, chunk) else {
            continue;
        };
        let owners = owners(view, chunk, class)?;
        pace.charge(3 * owners.0.len());
        for (index, state) in owners.values().enumerate().filter(|&(_, state)| state != 0) {
            visit(block_at(view, chunk, class, owners, index, state));
        }
        // ORDERING(block-shared, entries-ready): pairs with the stores to the owner words.
        fence(Acquire);
    }
    Ok(())
}

/// The same with no pause.
pub(crate) fn for_each_block<'a>(view: View<'a>, visit: impl FnMut(Block<'a>)) -> Result<()> {
    pace::at_once(async |pace| scan(view, pace, visit).await)
}

/// The block that starts at `address`, if there is one and it is not free.
pub(crate) fn block_starting_at(view: View, address: usize) -> Option<Block> {
    let offset = address.checked_sub(view.geometry().heap)?;
    let chunk = Some(offset / CHUNK_WORDS).filter(|&chunk| chunk < chunk_count(view))?;
    let class = class_of(view, chunk)?;
    let within = (offset % CHUNK_WORDS).checked_sub(CHUNK_HEADER_WORDS)?;
    let (owners, index) = (owners(view, chunk, class).ok()?, within / CLASSES[class]);
    let block = block_at(view, chunk, class, owners, index, owners.get(index));
    (block.address == address && block.state != 0).then_some(block)
}

/// Returns each empty chunk to the pool that every class draws on, and drops what dead processes
/// held in unused chunks or beyond a chunk's last block. The caller holds the fold lock.
pub(crate) async fn tidy_chunks(writer: Writer<'_>, pace: &Pace) -> Result<()> {
    for chunk in 0..chunk_count(*writer) {
        pace.spend(CHUNK).await;
        let class = class_of(*writer, chunk);
        // A later release may have more sizes of block.
        if (chunk_table(*writer).get(chunk) & CLASS_MASK) as usize > CLASSES.len() {
            continue;
        }
        let all = writer.writable(owners(*writer, chunk, 0)?);
        let (blocks, beyond) =
            all.split_at(class.map_or(0, |class| MAX_BLOCK_WORDS / CLASSES[class]));
        for (owner, state) in beyond.iter().map(|owner| (owner, owner.get())) {
            // Had the chunk found a class since, this could be a real block of entries.
            let abandoned = state != 0
                && AttachId::from_word(state).is_some_and(|id| writer.is_dead(id))
                && class_of(*writer, chunk) == class;
            if abandoned {
                owner.cas(state, 0, Relaxed);
            }
        }
        mark_not_full(writer, chunk);
        if class.is_some() && blocks.iter().all(|owner| owner.get() == 0) {
            pace.charge(blocks.len() * 12);
            release_chunk(writer, chunk, blocks);
        }
    }
    Ok(())
}

fn release_chunk(writer: Writer, chunk: usize, owners: &[Word]) {
    let held = Use::Held.owned_by(writer.id);
    let taken = owners.iter().take_while(|owner| owner.cas(0, held, Relaxed)).count();
    if taken == owners.len() {
        // ORDERING(chunk-released): `block-free` for smaller blocks, whose owner words are others.
        // No model: a fold fences too, so it takes two collectors and a claim, which is too large.
        writer.writable(chunk_table(*writer))[chunk].release(0);
    }
    // ORDERING(block-free): whoever claims one of these words sees that the class has gone.
    owners[..taken].iter().for_each(|owner| owner.release(0));
}

fn mark_not_full(writer: Writer, chunk: usize) {
    let word = &writer.writable(chunk_table(*writer))[chunk];
    let state = word.get();
    if state & FULL != 0 {
        word.cas(state, state & !FULL, Relaxed);
    }
}

pub(crate) fn chunk_count(view: View) -> usize {
    (view.header().get(header::CHUNKS) as usize).min(view.geometry().max_chunks)
}

fn chunk_table(view: View) -> Words {
    view.fixed(view.geometry().chunk_table, chunk_count(view))
}

fn class_of(view: View, chunk: usize) -> Option<usize> {
    let class = (chunk_table(view).get(chunk) & CLASS_MASK).checked_sub(1)? as usize;
    (class < CLASSES.len()).then_some(class)
}

fn owners(view: View, chunk: usize, class: usize) -> Result<Words> {
    view.span(view.geometry().words_with(chunk), MAX_BLOCK_WORDS / CLASSES[class])
}

fn block_at<'a>(
    view: View,
    chunk: usize,
    class: usize,
    owners: Words<'a>,
    index: usize,
    state: u64,
) -> Block<'a> {
    let words = CLASSES[class];
    let address = view.geometry().words_with(chunk) + CHUNK_HEADER_WORDS + index * words;
    Block { address, words, state, chunk, owner: owners.part(index, 1) }
}
