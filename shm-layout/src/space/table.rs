//! An array of rows that grows a page at a time. Rows never move, and a new one is all zeros.
//!
//! Its root is four addresses: of the first page, then of trees of pages one, two and three
//! levels deep. So a small table costs one page, and a large one three more loads.

use std::sync::atomic::Ordering::Release;

use crate::memory::access::{View, Writer};
use crate::memory::word::{Word, Words};
use crate::model::fault::{Fault, Result};
use crate::space::heap::{self, Use};
use crate::space::marks::Marks;

pub(crate) const ROOT_WORDS: usize = 4;
/// The length of a page of addresses, and the least length of a page of rows.
const PAGE_WORDS: usize = if cfg!(loom) { 32 } else { 240 };

/// Marks what a row leads to.
type EachRow<'f, 'a> = &'f mut dyn FnMut(&mut Marks, Words<'a>) -> Result<()>;

#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    root: Words<'a>,
    width: usize,
    rows_per_page: usize,
}

impl<'a> Table<'a> {
    /// The table at `root`, whose rows are `width` words each.
    #[inline]
    pub fn new(root: Words<'a>, width: usize) -> Self {
        let rows_per_page = (PAGE_WORDS / width).max(1);
        Self { root, width, rows_per_page }
    }

    /// The row at `index`, unless its page has yet to be made.
    #[inline(always)]
    pub fn row(&self, view: View<'a>, index: usize) -> Result<Option<Words<'a>>> {
        let page = self.descend(view, index / self.rows_per_page, |_, _| Ok(()))?;
        Ok(page.map(|page| page.part(index % self.rows_per_page * self.width, self.width)))
    }

    /// Whether no row has been made.
    pub fn is_empty(&self) -> bool {
        self.root.values().take(ROOT_WORDS).all(|link| link == 0)
    }

    /// For visiting many rows, mostly in order.
    pub fn cursor(&self) -> Cursor<'a> {
        Cursor { table: *self, first: 0, page: None }
    }

    /// The row at `index`, with any page on the way to it made.
    pub fn make_row(&self, writer: Writer<'a>, index: usize) -> Result<&'a [Word]> {
        let page = self.descend(*writer, index / self.rows_per_page, |link, words| {
            if link.get(0) == 0 {
                let page = heap::claim(writer, words, Use::Page)?;
                // ORDERING(page-ready): whoever finds the page finds it zeroed.
                if writer.writable(link)[0].cas(0, page.address() as u64, Release) {
                    page.linked();
                }
            }
            Ok(())
        })?;
        let page = page.ok_or(Fault::Damaged("a page vanished from a table"))?;
        Ok(writer.writable(page.part(index % self.rows_per_page * self.width, self.width)))
    }

    #[inline(always)]
    fn descend(
        &self,
        view: View<'a>,
        mut page: usize,
        mut prepare: impl FnMut(Words<'a>, usize) -> Result<()>,
    ) -> Result<Option<Words<'a>>> {
        let (mut depth, mut pages) = (0, 1);
        while page >= pages {
            (page, pages, depth) = (page - pages, pages * PAGE_WORDS, depth + 1);
            if depth == ROOT_WORDS {
                return Err(Fault::Damaged("a row lies beyond its table"));
            }
        }
        let mut link = self.root.part(depth, 1);
        loop {
            let words = if pages > 1 { PAGE_WORDS } else { self.rows_per_page * self.width };
            prepare(link, words)?;
            // ORDERING(page-ready): pairs with `make_row`.
            let address = link.acquire(0) as usize;
            if address == 0 {
                return Ok(None);
            }
            let found = view.span(address, words)?;
            if pages == 1 {
                return Ok(Some(found));
            }
            pages /= PAGE_WORDS;
            // Most trees have one level, and a division is slow.
            let (at, within) = if pages == 1 { (page, 0) } else { (page / pages, page % pages) };
            (link, page) = (found.part(at, 1), within);
        }
    }

    /// Marks each page, and calls `each_row`, if any, for each row of the pages that were not marked yet.
    pub async fn walk(
        &self,
        view: View<'a>,
        marks: &mut Marks<'_>,
        mut each_row: Option<EachRow<'_, 'a>>,
    ) -> Result<()> {
        let mut links: Vec<_> =
            (0..ROOT_WORDS).map(|depth| (self.root.part(depth, 1), depth)).collect();
        while let Some((link, depth)) = links.pop() {
            marks.pace.spend(10).await;
            // ORDERING(page-ready): pairs with `make_row`.
            let address = link.acquire(0) as usize;
            let words = if depth > 0 { PAGE_WORDS } else { self.rows_per_page * self.width };
            if address == 0 || !marks.follow(address, words, Use::Page)? {
                continue;
            }
            let page = view.span(address, words)?;
            if depth > 0 {
                links.extend(page.records(1).map(|link| (link, depth - 1)));
            } else if let Some(each_row) = &mut each_row {
                for row in page.records(self.width) {
                    marks.pace.spend(self.width).await;
                    each_row(marks, row)?;
                }
            }
        }
        Ok(())
    }
}

/// A table and the page that was used last.
pub(crate) struct Cursor<'a> {
    table: Table<'a>,
    first: usize,
    page: Option<Words<'a>>,
}

impl<'a> Cursor<'a> {
    /// See [`Table::row`]. A page that was missing is looked for again.
    #[inline]
    pub fn row(&mut self, view: View<'a>, index: usize) -> Result<Option<Words<'a>>> {
        let Table { width, rows_per_page, .. } = self.table;
        if self.page.is_none() || index.wrapping_sub(self.first) >= rows_per_page {
            self.move_to(view, index / rows_per_page)?;
        }
        Ok(self.page.map(|page| page.part((index - self.first) * width, width)))
    }

    fn move_to(&mut self, view: View<'a>, page: usize) -> Result<()> {
        self.page = self.table.descend(view, page, |_, _| Ok(()))?;
        self.first = page * self.table.rows_per_page;
        Ok(())
    }
}
