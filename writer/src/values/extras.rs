//! What a thread needs, beside its entry, to update a series: its gauges, and its pages of buckets.

use std::cell::RefCell;

use shmstat_layout::counts::pages::Page;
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

/// The page of an exponential histogram that has `bucket`, if this thread has used it.
#[inline(always)]
pub(crate) fn page<'a>(
    extras: Option<&'a Extras>,
    field: usize,
    bucket: Bucket,
) -> Option<Page<'a>> {
    match extras?.0.get(field)? {
        Extra::Pages(pages) => pages.get(bucket),
        _ => None,
    }
}

/// The pages of one histogram, for each side of zero.
#[derive(Default)]
pub(crate) struct PageMap<'a>(RefCell<[Window<'a>; 3]>);

/// A place for each page from the lowest that has been used to the highest.
#[derive(Default)]
struct Window<'a> {
    first: i32,
    pages: Box<[Option<Page<'a>>]>,
}

impl<'a> PageMap<'a> {
    #[inline(always)]
    pub fn get(&self, bucket: Bucket) -> Option<Page<'a>> {
        let Window { first, pages } = &self.0.try_borrow().ok()?[bucket.side as usize];
        *pages.get(bucket.page().wrapping_sub(*first) as u32 as usize)?
    }

    pub fn insert(&self, bucket: Bucket, page: Page<'a>) {
        let Ok(mut windows) = self.0.try_borrow_mut() else { return };
        let (Window { first, pages }, number) = (&mut windows[bucket.side as usize], bucket.page());
        let known =
            if pages.is_empty() { number..number } else { *first..*first + pages.len() as i32 };
        if !known.contains(&number) {
            let wanted = known.start.min(number)..known.end.max(number + 1);
            let old = |number: i32| {
                known.contains(&number).then(|| pages[(number - known.start) as usize])?
            };
            (*first, *pages) = (wanted.start, wanted.map(old).collect());
        }
        pages[(number - *first) as usize] = Some(page);
    }
}
