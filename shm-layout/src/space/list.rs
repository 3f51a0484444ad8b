//! A linked list of items with a key each. It only grows, at its head, and a new item is all zeros.
//!
//! ```text
//! item   key << 32 │ the address of the next, in one word; then the item's own words
//! ```

use std::sync::atomic::Ordering::Release;

use crate::memory::access::{View, Writer};
use crate::memory::word::{Word, Words};
use crate::model::fault::{Fault, Result, TRIES, Try, retry};
use crate::space::heap::{self, Use};
use crate::space::marks::Marks;

/// What the items of some list are like.
#[derive(Clone, Copy)]
pub(crate) struct Items {
    /// The length of one, without its first word.
    pub words: usize,
    /// A list with more than these runs in a circle.
    pub most: usize,
}

/// The first word of an item.
pub(crate) fn item_header(key: u32, next: u64) -> u64 {
    u64::from(key) << 32 | next
}

/// The key in an item's first word.
#[inline(always)]
pub(crate) fn key_in(header: u64) -> u32 {
    (header >> 32) as u32
}

impl Items {
    fn follow<'a>(
        self,
        view: View<'a>,
        head: u64,
    ) -> impl Iterator<Item = Result<(usize, Words<'a>)>> {
        let (mut next, mut allowed) = (head as u32 as usize, 0..self.most);
        std::iter::from_fn(move || {
            let address = Some(std::mem::take(&mut next)).filter(|&address| address != 0)?;
            let counted = allowed.next().ok_or(Fault::Damaged("a list has no end"));
            let item = counted.and_then(|_| view.span(address, 1 + self.words));
            item.iter().for_each(|item| next = item.get(0) as u32 as usize);
            Some(item.map(|item| (address, item)))
        })
    }

    /// The key and the words of each item of the list whose first is at `head`.
    pub fn each<'a>(
        self,
        view: View<'a>,
        head: u64,
    ) -> impl Iterator<Item = Result<(u32, Words<'a>)>> {
        let parts =
            move |(_, item): (_, Words<'a>)| (key_in(item.get(0)), item.part(1, self.words));
        self.follow(view, head).map(move |item| item.map(parts))
    }

    /// The item with `key`, with its first word.
    pub fn find<'a>(self, view: View<'a>, head: u64, key: u32) -> Result<Option<Words<'a>>> {
        let is_other = |&(_, item): &(_, Words)| key_in(item.get(0)) != key;
        let found = self.follow(view, head).find(|item| !item.as_ref().is_ok_and(is_other));
        Ok(found.transpose()?.map(|item| item.1))
    }

    /// The own words of the item with `key`, in a list that all processes share. That gets one if it has
    /// none and `may_add`.
    pub fn find_or_add<'a>(
        self,
        writer: Writer<'a>,
        link: &[Word],
        key: u32,
        may_add: impl Fn() -> Result<()>,
    ) -> Result<&'a [Word]> {
        retry(TRIES, || {
            let first = head(link.into());
            if let Some(item) = self.find(*writer, first, key)? {
                return Ok(Try::Done(&writer.writable(item)[1..]));
            }
            may_add()?;
            let item = heap::claim(writer, 1 + self.words, Use::Item)?;
            let words = item.words;
            words[0].set(item_header(key, first));
            // ORDERING(item-ready): whoever finds the item finds its key, the rest of the list, and zeros.
            let linked = link[0].cas(first, item.address() as u64, Release);
            Ok(Try::done_if(linked.then(|| item.linked()).map(|()| &words[1..=self.words])))
        })
    }

    /// Marks the items of a shared list.
    pub fn walk(self, view: View, link: Words, marks: &mut Marks) -> Result<()> {
        for item in self.follow(view, head(link)) {
            if !marks.follow(item?.0, 1 + self.words, Use::Item)? {
                break;
            }
        }
        Ok(())
    }
}

/// The address of a shared list's first item.
pub(crate) fn head(link: Words) -> u64 {
    // ORDERING(item-ready): pairs with `find_or_add`.
    link.acquire(0)
}
