//! What a thread needs, beside its entry, to update a series: its gauges, and its pages of buckets.

use std::cell::{Cell, RefCell};

use shmstat_layout::counts::pages::Page;
use shmstat_layout::model::compat::cold_path;
use shmstat_layout::model::exponential::Bucket;
use shmstat_reader::Number;

use crate::values::gauge::{GaugeChange, GaugeRef};

/// By the position of their field.
pub(crate) struct Extras<'a>(pub Box<[Extra<'a>]>);

pub(crate) enum Extra<'a> {
    None,
    Gauge(GaugeRef<'a>),
    Pages(PageMap<'a>),
}

/// Changes the process's value of a gauge, and returns the ticket and value to publish.
#[inline]
pub(crate) fn change_gauge(
    extras: Option<&Extras>,
    field: usize,
    change: GaugeChange,
    number: Number,
) -> Option<(u64, u64)> {
    match extras?.0.get(field)? {
        Extra::Gauge(gauge) => Some(gauge.apply(change, number)),
        _ => None,
    }
}

/// The pages of the exponential histogram `field`.
#[inline(always)]
pub(crate) fn pages<'a, 'b>(
    extras: Option<&'a Extras<'b>>,
    field: usize,
) -> Option<&'a PageMap<'b>> {
    match extras?.0.get(field)? {
        Extra::Pages(pages) => Some(pages),
        _ => None,
    }
}

/// The page of that histogram that has `bucket`, if this thread has used it.
#[inline(always)]
pub(crate) fn page<'a>(
    extras: Option<&'a Extras>,
    field: usize,
    bucket: Bucket,
) -> Option<Page<'a>> {
    let pages = pages(extras, field)?;
    pages.recent(bucket).or_else(|| pages.search(bucket))
}

/// The pages of one histogram.
pub(crate) struct PageMap<'a> {
    /// A direct-mapped cache, for values that span 32 powers of two. Its length is a power of two.
    lines: Box<[Cell<Option<Page<'a>>>]>,
    rest: Box<Rest<'a>>,
}

#[derive(Default)]
struct Rest<'a> {
    /// A line of its own, since zeros come beside values of any size.
    zero: Cell<Option<Page<'a>>>,
    /// In order of their keys.
    all: RefCell<Vec<Page<'a>>>,
}

impl<'a> PageMap<'a> {
    pub fn new(schema: i8) -> Self {
        let lines = vec![Cell::new(None); 1 << (schema + 2).max(2)];
        Self { lines: lines.into(), rest: Box::default() }
    }

    #[inline(always)]
    fn line(&self, key: u32) -> Option<&Cell<Option<Page<'a>>>> {
        self.lines.get(key as usize & self.lines.len().wrapping_sub(1))
    }

    /// The hot path, which makes no call. It finds the page that was last [searched](Self::search) for.
    #[inline(always)]
    pub fn recent(&self, bucket: Bucket) -> Option<Page<'a>> {
        match self.line(bucket.page_key())?.get() {
            Some(page) if page.key() == bucket.page_key() => Some(page),
            _ => {
                cold_path();
                self.rest.zero.get().filter(|_| bucket == Bucket::ZERO)
            }
        }
    }

    #[cold]
    #[inline(never)]
    pub fn search(&self, bucket: Bucket) -> Option<Page<'a>> {
        let all = self.rest.all.try_borrow().ok()?;
        let page = all[all.binary_search_by_key(&bucket.page_key(), |page| page.key()).ok()?];
        let line = if bucket == Bucket::ZERO { &self.rest.zero } else { self.line(page.key())? };
        line.set(Some(page));
        Some(page)
    }

    pub fn insert(&self, page: Page<'a>) {
        if let Ok(mut all) = self.rest.all.try_borrow_mut() {
            let at = all.partition_point(|known| known.key() < page.key());
            all.insert(at, page);
        }
    }
}
