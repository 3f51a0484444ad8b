//! Reads a book out of a snapshot, and checks all that needs no ledger: that no update is torn.

use std::collections::HashSet;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use shmstat::reader::{KindSnapshot, SeriesSnapshot};
use shmstat::{Buckets, Definition, Snapshot, Value};

use super::books::{self, Book};
use super::ledger::LANES;

/// How far a float total may be from its exact value, for rounding within the entries.
const TOLERANCE: f64 = 1e-9;

/// One row of the ledger, as a snapshot shows it.
#[derive(Clone, Debug, Default)]
pub struct Shown {
    /// By lane.
    pub counts: [u64; LANES],
    /// The rest is known only if the row is one series.
    pub series: Option<Details>,
}

#[derive(Clone, Debug)]
pub struct Details {
    pub created_at: SystemTime,
    pub unsettled: bool,
    pub cost: f64,
    /// The greatest signature.
    pub last: Option<i64>,
}

/// Each row of `book`. What is not there is zero.
pub fn read(book: Book, kind: Option<&KindSnapshot>) -> Result<Vec<Shown>> {
    let mut page = vec![Shown::default(); book.rows().len()];
    let Some(KindSnapshot { definition, series, .. }) = kind else {
        return Ok(page);
    };
    let mut labels = HashSet::with_capacity(series.len());
    for series in series {
        let context = || format!("{} {:?}", book.name(), series.labels);
        ensure!(labels.insert(&series.labels), "G4: {} is there twice", context());
        add(book, definition, series, &mut page).with_context(context)?;
    }
    let limit = match book {
        Book::Limited | Book::LimitedRemoved => books::HIGHEST_LIMIT,
        Book::Evicting => books::EVICTING_LIMIT,
        _ => definition.series_limit,
    };
    let count = series.iter().filter(|series| !series.overflow).count();
    ensure!(count <= limit as usize, "{} has {count} series, and a limit of {limit}", book.name());
    Ok(page)
}

/// The updates that went to an overflow series for want of memory. Those of the evicting book may also
/// go there because others took every place that it had made, again and again.
pub fn diverted(snapshot: &Snapshot) -> u64 {
    let books = Book::ALL.into_iter().filter(|&book| !book.is_limited() && book != Book::Evicting);
    let updates = |kind: &KindSnapshot| {
        kind.overflow()?.total[kind.definition.field_index("updates")?].as_f64()
    };
    books.filter_map(|book| updates(snapshot.kind(book.name())?)).sum::<f64>() as u64
}

/// Adds one series to the rows of its book.
pub fn add(
    book: Book,
    definition: &Definition,
    series: &SeriesSnapshot,
    page: &mut [Shown],
) -> Result<()> {
    let label = |at: usize| series.labels.get(at).and_then(|label| label.parse::<usize>().ok());
    let row = match label(0) {
        _ if book.is_limited() => book.rows().start,
        // See `diverted`.
        None if series.overflow => return Ok(()),
        Some(row) if book.rows().contains(&row) => row,
        _ => bail!("nobody has used these labels"),
    };
    let shown = &mut page[row - book.rows().start];
    let count = |values: &[Value]| values[0].as_f64().unwrap_or(0.0) as u64;
    if book.is_by_lane() {
        let lane = label(1).and_then(|lane| shown.counts.get_mut(lane));
        *lane.context("nobody has used these labels")? = count(&series.total);
        let parts = count(&series.live) + count(&series.exited);
        ensure!(parts == count(&series.total), "G4: live and exited do not add up to the total");
        return Ok(());
    }
    let text = (book == Book::Evicting).then(|| books::text(row));
    ensure!(series.text == text, "its text is {:?}", series.text);

    let total = Fields { definition, values: &series.total };
    let counts = &total.buckets("lanes")?.counts;
    shown.counts.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    let [live, exited] = [&series.live, &series.exited].map(|values| Fields { definition, values });
    let parts = live.buckets("lanes")?.counts.iter().zip(&exited.buckets("lanes")?.counts);
    ensure!(
        parts.map(|(live, exited)| live + exited).eq(counts.iter().copied()),
        "G4: live and exited do not add up to the total"
    );
    if !series.unsettled {
        total.check_whole(book, row).context("G2: torn")?;
        for share in &series.shares {
            let share = Fields { definition, values: &share.values };
            ensure!(
                share.count("updates")? <= live.count("updates")?,
                "a share exceeds the live part"
            );
            share.check_counts(row).context("G2: a share is torn")?;
        }
    }
    if !book.is_limited() {
        shown.series = Some(Details {
            created_at: series.created_at,
            unsettled: series.unsettled,
            cost: total.float("cost")?,
            last: total.get("last")?.as_i64(),
        });
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Fields<'a> {
    definition: &'a Definition,
    values: &'a [Value],
}

impl<'a> Fields<'a> {
    fn get(self, name: &str) -> Result<&'a Value> {
        let value = self.definition.field_index(name).and_then(|index| self.values.get(index));
        value.with_context(|| format!("{name} is missing"))
    }

    fn count(self, name: &str) -> Result<u64> {
        self.get(name)?.as_u64().with_context(|| format!("{name} is no count"))
    }

    fn float(self, name: &str) -> Result<f64> {
        self.get(name)?.as_f64().with_context(|| format!("{name} is no number"))
    }

    fn buckets(self, name: &str) -> Result<&'a Buckets> {
        self.get(name)?.as_buckets().with_context(|| format!("{name} is no histogram"))
    }

    fn check_counts(self, row: usize) -> Result<()> {
        let lanes = self.buckets("lanes")?;
        let sum = |each: &dyn Fn(usize) -> u64| -> u64 {
            lanes
                .counts
                .iter()
                .enumerate()
                .map(|(lane, count)| count.wrapping_mul(each(lane)))
                .fold(0, u64::wrapping_add)
        };
        let shown = (self.count("updates")?, self.count("weight")?, lanes.sum);
        let expected =
            (lanes.count(), sum(&|lane| books::weight(row, lane)), sum(&|lane| lane as u64) as f64);
        ensure!(
            shown == expected,
            "updates, weight and sum are {shown:?}, and the buckets say {expected:?}"
        );
        if let Some(spread) = self.get("spread").ok().and_then(Value::as_exponential) {
            let expected = (0..).step_by(4).zip(lanes.counts.iter().copied());
            ensure!(
                expected.filter(|&(_, count)| count > 0).eq(spread.positive.iter().copied()),
                "the exponential histogram has {spread:?}, and the fixed one {lanes:?}"
            );
        }
        Ok(())
    }

    fn check_whole(self, book: Book, row: usize) -> Result<()> {
        self.check_counts(row)?;
        let lanes = self.buckets("lanes")?;
        let costs =
            lanes.counts.iter().enumerate().map(|(lane, &count)| count as f64 * books::cost(lane));
        let (cost, expected) = (self.float("cost")?, costs.sum::<f64>());
        ensure!(
            (cost - expected).abs() <= expected * TOLERANCE,
            "the float total is {cost}, and the buckets say {expected}"
        );
        let (last, negated) = (self.get("last")?.as_f64(), self.get("last_negated")?.as_f64());
        ensure!(last == negated.map(|value| -value), "the extremes are {last:?} and {negated:?}");
        ensure!(last.is_none() || lanes.count() > 0, "there is a maximum of no updates");

        if let Some(index) = self.definition.field_index(books::EXTRA) {
            let (extra, bucket) =
                (self.buckets(books::EXTRA)?, books::extra_bucket(&self.definition.fields[index]));
            let expected = match book {
                Book::Redeployed => self.count(&format!("only_in_{bucket}"))?,
                _ => lanes.count(),
            };
            ensure!(
                extra.counts[bucket] == expected
                    && extra.count() == expected
                    && expected <= lanes.count(),
                "the extra histogram has {} values, {} of them in its own bucket, after {expected} updates",
                extra.count(),
                extra.counts[bucket]
            );
        }
        Ok(())
    }
}
