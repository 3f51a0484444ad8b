//! Every way to make an update: typed and dynamic handles, by labels and through held series.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use fastrand::Rng;
use once_cell::race::OnceBox;
use shmstat::{DynamicHandle, Error, Handle, Segment, Series, Update};

use super::books::{
    self, Book, Levels, Lone, LoneCleared, Removed, Reset, Row, RowAndLane, Steady, Wide,
};
use super::ledger::Ledger;

/// From this many updates on, a burst is made in the fastest way.
const LONG_BURST: u64 = 100;

/// The handles of one process, or those that it has inherited.
pub struct Pens {
    pub segment: Segment,
    pub levels: Handle<Levels>,
    steady: Handle<Steady>,
    held: Vec<Series<Steady>>,
    wide: Handle<Wide>,
    reset: Handle<Reset>,
    removed: Handle<Removed>,
    lone: Handle<Lone>,
    lone_cleared: Handle<LoneCleared>,
    /// By book. Each is registered at its first use, with no lock that a fork could inherit held.
    dynamic: [OnceBox<DynamicHandle>; Book::ALL.len()],
}

/// Some updates of one row by one lane.
#[derive(Clone, Copy)]
pub struct Burst {
    pub book: Book,
    pub row: usize,
    pub lane: usize,
    pub updates: u64,
    /// That of the redeployed book, if this process has yet to register it.
    pub version: usize,
}

impl Pens {
    pub fn new(segment: Segment) -> Result<Self, Error> {
        let steady = segment.register::<Steady>()?;
        Ok(Self {
            levels: segment.register()?,
            held: Book::Steady.rows().map(|row| steady.series(Row { row })).collect(),
            steady,
            wide: segment.register()?,
            reset: segment.register()?,
            removed: segment.register()?,
            lone: segment.register()?,
            lone_cleared: segment.register()?,
            dynamic: Default::default(),
            segment,
        })
    }

    pub fn dynamic(&self, book: Book, version: usize) -> Result<&DynamicHandle, Error> {
        let register = || self.segment.register_definition(book.definition(version)).map(Box::new);
        self.dynamic[book as usize].get_or_try_init(register)
    }

    pub fn write(&self, ledger: &Ledger, burst: Burst, rng: &mut Rng) -> Result<(), Error> {
        let Burst { book, row, lane, .. } = burst;
        macro_rules! typed {
            ($handle:expr, $labels:expr, |$kind:ident, $number:pat_param| $fill:expr) => {
                if rng.bool() {
                    let series = $handle.series($labels);
                    burst.repeat(ledger, |$number| series.update(|$kind| $fill));
                } else {
                    burst.repeat(ledger, |$number| $handle.update($labels, |$kind| $fill));
                }
            };
        }
        match (book, rng.u8(..4)) {
            (_, 0) if burst.updates < LONG_BURST => return self.write_dynamic(ledger, burst, rng),
            (Book::Steady, 1) => {
                let series = &self.held[row - book.rows().start];
                burst.repeat(ledger, |number| series.update(|m| m.fill(row, lane, number)));
            }
            (Book::Steady, _) => typed!(self.steady, Row { row }, |m, n| m.fill(row, lane, n)),
            (Book::Wide, _) => typed!(self.wide, Row { row }, |m, n| m.fill(row, lane, n)),
            (Book::Reset, _) => typed!(self.reset, Row { row }, |m, n| m.fill(row, lane, n)),
            (Book::Removed, _) => typed!(self.removed, Row { row }, |m, n| m.fill(row, lane, n)),
            (Book::Lone, _) => typed!(self.lone, RowAndLane { row, lane }, |m, _| m.updates.inc()),
            (Book::LoneCleared, _) => {
                typed!(self.lone_cleared, RowAndLane { row, lane }, |m, _| m.updates.inc())
            }
            _ => return self.write_dynamic(ledger, burst, rng),
        }
        Ok(())
    }

    fn write_dynamic(&self, ledger: &Ledger, burst: Burst, rng: &mut Rng) -> Result<(), Error> {
        let Burst { book, row, lane, version, .. } = burst;
        let handle = self.dynamic(book, version)?;
        let label = if book.is_limited() { rng.usize(..books::LIMITED_LABELS) } else { row };
        let labels = [label.to_string(), lane.to_string()];
        let labels = &labels.each_ref().map(String::as_str)[..handle.definition().labels.len()];
        let text = if book == Book::Evicting { books::text(row) } else { String::new() };

        let fields = &handle.definition().fields;
        let changes: Vec<Change> = fields.iter().map(|field| change(field, row, lane)).collect();
        let fill = |update: &mut Update, number| {
            for (field, change) in changes.iter().enumerate() {
                match *change {
                    Change::Add(amount) => update.add(field, amount),
                    Change::Observe(value) => update.observe(field, value),
                    Change::Cost => {
                        update.add(field, books::cost(lane));
                        books::bad_amount(number).inspect(|&bad| update.add(field, bad));
                    }
                    Change::Sign(sign) => {
                        update.observe(field, sign * books::signature(number, lane))
                    }
                }
            }
        };
        if rng.bool() {
            let series = handle.series_with_text(labels, &text);
            burst.repeat(ledger, |number| series.update(|update| fill(update, number)));
        } else {
            burst.repeat(ledger, |number| {
                handle.update_with_text(labels, &text, |update| fill(update, number));
            });
        }
        Ok(())
    }
}

enum Change {
    Add(u64),
    Observe(f64),
    Cost,
    Sign(i64),
}

/// What a typed update does to the field of this name.
fn change(field: &shmstat::Field, row: usize, lane: usize) -> Change {
    match field.name.as_str() {
        "lanes" => Change::Observe(lane as f64),
        "spread" => Change::Observe(books::spread(lane)),
        "cost" => Change::Cost,
        "last" => Change::Sign(1),
        "last_negated" => Change::Sign(-1),
        "weight" => Change::Add(books::weight(row, lane)),
        books::EXTRA => Change::Observe(field.bounds()[books::extra_bucket(field)]),
        _ => Change::Add(1),
    }
}

impl Burst {
    #[inline]
    fn repeat(self, ledger: &Ledger, update: impl Fn(u64)) {
        let (cell, is_lasting) = (ledger.cell(self.row, self.lane), self.book.is_lasting());
        for _ in 0..self.updates {
            cell.during(|number| {
                if !is_lasting {
                    // See `Ledger::end_clearing`.
                    fence(SeqCst);
                }
                update(number);
            });
        }
    }
}
