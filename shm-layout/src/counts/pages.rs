//! The buckets of exponential histograms, which are stored eight to a *page* as values reach them.
//!
//! ```text
//! page   copy 0: eight counts │ copy 1        an item of a list, whose key says which buckets they are
//! ```
//!
//! An entry has a list of pages, and so have a series' exited values. Each page is a further part of the
//! two-copy record that it belongs to, under that record's sequence. So it is written and read as the
//! rest is. An entry's pages lie in blocks of entries that list no entry, and are freed with those.

use std::ops::Range;

use crate::memory::access::View;
use crate::memory::word::Word;
use crate::model::distribution::ExponentialBuckets;
use crate::model::exponential::{Bucket, PAGE_BUCKETS, most_pages};
use crate::model::fault::{Fault, Result};
use crate::space::list::{self, Items};

/// The length of a page, with the first word of its item.
pub(crate) const ITEM_WORDS: usize = 1 + 2 * PAGE_BUCKETS;
/// The length of a reader's copy: the key, and one copy of the counts.
const COPIED_WORDS: usize = 1 + PAGE_BUCKETS;

pub(crate) fn items(schema: i8) -> Items {
    Items { words: 2 * PAGE_BUCKETS, most: most_pages(schema) }
}

/// One page of an entry, as its thread has it.
#[derive(Clone, Copy)]
pub struct Page<'a>(&'a [Word; ITEM_WORDS]);

impl<'a> Page<'a> {
    /// From the whole of its item.
    pub(crate) fn new(words: &'a [Word]) -> Result<Self> {
        words.first_chunk().map(Self).ok_or(Fault::Damaged("a page is too short"))
    }

    /// The [key](Bucket::page_key) of its buckets.
    #[inline(always)]
    pub fn key(self) -> u32 {
        list::key_in(self.0[0].get())
    }

    /// The count of `bucket`, which must be one of this page's, in one of the copies.
    #[inline(always)]
    pub fn count(self, bucket: Bucket, copy: usize) -> &'a Word {
        &self.0[1 + copy % 2 * PAGE_BUCKETS + bucket.within()]
    }
}

/// Stands for some pages in a copied entry or in a total, where the link to them was. 0 is none.
pub(crate) type Handle = u64;

enum Node {
    Copied(Range<usize>),
    Sum(Handle, Handle),
    Difference(Handle, Handle),
}

/// The pages that a reading has copied. Adding some up only notes that they belong together, so that a
/// total stays a few words.
#[derive(Default)]
pub(crate) struct Pages {
    pub words: Vec<u64>,
    nodes: Vec<Node>,
}

impl Pages {
    fn add(&mut self, node: Node) -> Handle {
        self.nodes.push(node);
        self.nodes.len() as Handle
    }

    fn node(&self, handle: Handle) -> Option<&Node> {
        self.nodes.get(handle.checked_sub(1)? as usize)
    }

    /// The handle of the pages in that part of [`words`](Self::words).
    pub fn handle(&mut self, words: Range<usize>) -> Handle {
        if words.is_empty() { 0 } else { self.add(Node::Copied(words)) }
    }

    /// The words of pages that were copied together.
    pub fn copied(&self, handle: Handle) -> &[u64] {
        match self.node(handle) {
            Some(Node::Copied(words)) => &self.words[words.clone()],
            _ => &[],
        }
    }

    /// How far it has got, for [`truncate`](Self::truncate).
    pub fn len(&self) -> (usize, usize) {
        (self.words.len(), self.nodes.len())
    }

    /// Forgets a try at copying.
    pub fn truncate(&mut self, (words, nodes): (usize, usize)) {
        self.words.truncate(words);
        self.nodes.truncate(nodes);
    }

    /// Takes one `copy` of each page of a list.
    pub fn copy(&mut self, view: View, head: u64, schema: i8, copy: usize) -> Result<Handle> {
        let start = self.words.len();
        for page in items(schema).each(view, head) {
            let (key, page) = page?;
            self.words.push(key.into());
            self.words.extend(page.part(copy * PAGE_BUCKETS, PAGE_BUCKETS).values());
        }
        Ok(self.handle(start..self.words.len()))
    }

    /// Pages that hold `buckets`.
    pub fn holding(&mut self, buckets: &[(Bucket, u64)]) -> Handle {
        let start = self.words.len();
        for buckets in buckets.chunk_by(|a, b| a.0.page_key() == b.0.page_key()) {
            let mut counts = [0; PAGE_BUCKETS];
            buckets.iter().for_each(|&(bucket, count)| counts[bucket.within()] = count);
            self.words.push(buckets[0].0.page_key().into());
            self.words.extend(counts);
        }
        self.handle(start..self.words.len())
    }

    pub fn sum(&mut self, a: Handle, b: Handle) -> Handle {
        if a == 0 || b == 0 { a | b } else { self.add(Node::Sum(a, b)) }
    }

    /// What an entry's pages have gained since its `baseline`.
    pub fn since(&mut self, now: Handle, baseline: Handle) -> Handle {
        if baseline == 0 { now } else { self.add(Node::Difference(now, baseline)) }
    }

    /// The key and the counts of each page that `handle` adds up to, by key.
    pub fn total(&self, handle: Handle) -> Vec<(u32, [u64; PAGE_BUCKETS])> {
        let (mut pages, mut pending) = (Vec::new(), vec![handle]);
        let of = |handle| {
            let copied = self.copied(handle).as_chunks::<COPIED_WORDS>().0.iter();
            copied.map(|&[key, counts @ ..]| (key as u32, counts))
        };
        while let Some(handle) = pending.pop() {
            match self.node(handle) {
                Some(&Node::Sum(a, b)) => pending.extend([a, b]),
                Some(&Node::Difference(now, baseline)) => {
                    let mut then = Vec::from_iter(of(baseline));
                    then.sort_unstable_by_key(|page| page.0);
                    pages.extend(of(now).map(|(key, counts)| {
                        let at = then.binary_search_by_key(&key, |page| page.0);
                        let then = at.map_or([0; PAGE_BUCKETS], |at| then[at].1);
                        (key, std::array::from_fn(|at| counts[at].saturating_sub(then[at])))
                    }));
                }
                _ => pages.extend(of(handle)),
            }
        }
        pages.sort_unstable_by_key(|page| page.0);
        pages.dedup_by(|later, first| {
            if later.0 == first.0 {
                first.1 = std::array::from_fn(|at| first.1[at].saturating_add(later.1[at]));
            }
            later.0 == first.0
        });
        pages
    }

    /// The buckets that `handle` adds up to. Those that no value can fall in are damage, and left out.
    pub fn buckets(&self, handle: Handle, schema: i8, sum: f64) -> ExponentialBuckets {
        let buckets = self.total(handle).into_iter().flat_map(|(key, counts)| {
            let counts = counts.into_iter().enumerate().filter(|&(_, count)| count > 0);
            counts.filter_map(move |(at, count)| Some((Bucket::in_page(key, at, schema)?, count)))
        });
        ExponentialBuckets::of(schema, sum, buckets)
    }
}
