//! What the supervisor checks: after each death, and when all have gone.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::{Context, Result, bail, ensure};
use shmstat::reader::{Error, Space};
use shmstat::{Reader, Snapshot};

use super::Churn;
use super::books::Book;
use super::judge::Judge;
use super::ledger::{LANES, lanes_of};
use super::page::{self, Shown};
use crate::process::{await_unlocked, later_ids};

/// Twice what the kinds, the series and the slots of the most threads take together.
const MOST_SHARED_BYTES: u64 = 2 << 20;

pub struct Auditor {
    churn: &'static Churn,
    reader: Reader,
    judge: Judge,
    /// How many processes had a post and may have attached, though they did not get to say so.
    unannounced: u64,
    /// At the last audit: exits beyond those that the ledger is sure of, and dropped updates.
    extra_exits: u64,
    pub dropped: u64,
    pub space: Space,
    pub size: u64,
}

impl Auditor {
    pub fn new(churn: &'static Churn) -> Result<Self> {
        Ok(Self {
            churn,
            reader: Reader::open(&churn.run.path)?,
            judge: Judge::new(churn),
            unannounced: 0,
            extra_exits: 0,
            dropped: 0,
            space: Space::default(),
            size: 0,
        })
    }

    /// Closes the books of the dead process at `post`. An update that it died in may or may not
    /// have landed. We look which, and from then on every snapshot must agree.
    pub fn retire(&mut self, post: usize) -> Result<()> {
        let Churn { ledger, file, is_cramped, .. } = self.churn;
        let attach_id = ledger.posts[post].attach_id.load(SeqCst);
        self.unannounced += u64::from(attach_id == 0);
        await_unlocked(file, attach_id..attach_id + 1)?;
        for (book, row) in self.rows() {
            for lane in lanes_of(post) {
                let (cell, done) = (ledger.cell(row, lane), ledger.cell(row, lane).get().done());
                if *is_cramped || !book.is_lasting() {
                    cell.doubt();
                } else if cell.get().is_under_way() {
                    let count = self.read_row(book, row, lane)?;
                    ensure!(
                        count == done || count == done + 1,
                        "G3, G4: {} row {row}: lane {lane} died after {done} updates, and shows {count}",
                        book.name()
                    );
                    cell.settle(count);
                }
            }
        }
        ledger.retire(post);
        Ok(())
    }

    fn rows(&self) -> impl Iterator<Item = (Book, usize)> + use<> {
        self.churn.books.iter().flat_map(|&book| book.rows().map(move |row| (book, row)))
    }

    /// Reads one count through the calls for a single series and a single kind.
    fn read_row(&self, book: Book, row: usize, lane: usize) -> Result<u64> {
        let labels = [row.to_string(), lane.to_string()];
        let labels = &labels.each_ref().map(String::as_str)[..1 + usize::from(book.is_by_lane())];
        let mut page = vec![Shown::default(); book.rows().len()];
        if book.is_limited() {
            page = page::read(book, self.insist(|reader| reader.kind(book.name()))?.as_ref())?;
        } else if let Some(found) = self.insist(|reader| reader.series(book.name(), labels))? {
            page::add(book, &found.definition, &found.series, &mut page).context(book.name())?;
        }
        Ok(page[row - book.rows().start].counts[lane])
    }

    fn insist<T>(&self, read: impl Fn(&Reader) -> Result<T, Error>) -> Result<T> {
        for _ in 0..100 {
            match read(&self.reader) {
                Err(Error::Busy { .. }) => self.churn.run.counts.busy.add(1),
                reading => return Ok(reading?),
            };
        }
        bail!("G5: one series was Busy a hundred times running")
    }

    fn snapshot(&mut self) -> Result<Snapshot> {
        self.judge.snapshot(|| self.reader.snapshot()).context("no snapshot of a quiet segment")
    }

    /// With no writer left the ledger leaves nothing open, and one fold must free all that they had.
    pub fn audit(&mut self) -> Result<()> {
        await_unlocked(&self.churn.file, later_ids(&self.churn.pens.segment)?)?;
        let unfolded = self.snapshot()?;
        let folded = self.churn.pens.segment.fold().context("G7: a fold failed")?;
        ensure!(folded.is_some(), "G3: the fold lock is still held, by the dead");
        let snapshot = self.snapshot()?;
        for &book in self.churn.books {
            let [before, after] =
                [&unfolded, &snapshot].map(|from| page::read(book, from.kind(book.name())));
            let totals = |shown: &Shown| {
                (shown.counts, shown.series.as_ref().map(|series| (series.cost, series.last)))
            };
            ensure!(
                before?.iter().map(totals).eq(after?.iter().map(totals)),
                "G4: a fold changed {}",
                book.name()
            );
        }
        let [before, after] = [unfolded.exits, snapshot.exits];
        ensure!(
            (before.orderly, before.unexplained) == (after.orderly, after.unexplained),
            "G4: a fold changed the count of exits"
        );
        // The fold is what counts a death as unknown.
        let causes = || before.by_cause().zip(after.by_cause()).map(|(old, new)| (old.1, new.1));
        ensure!(causes().all(|(old, new)| old <= new), "G4: a fold lowered the count of a cause");
        ensure!(
            causes().map(|(_, new)| new).sum::<u64>() <= after.orderly + after.unexplained,
            "G4: an exit is counted under two causes"
        );

        (self.space, self.size) = (self.reader.check()?, snapshot.segment.size);
        let (Space { dead, garbage, shared, .. }, slots) =
            (self.space, snapshot.segment.slots_used);
        ensure!(
            (dead, garbage, slots) == (0, 0, 1),
            "G3: a fold has left {slots} slots, {:?}",
            self.space
        );
        ensure!(shared <= MOST_SHARED_BYTES, "G6: {shared} bytes are in use");
        if self.churn.is_cramped {
            return self.account_for_drops(&snapshot);
        }
        let stale = snapshot.kinds.iter().find(|kind| kind.other_definitions > 0);
        ensure!(stale.is_none(), "G6: a definition that nobody uses is still there");

        let exits = snapshot.exits.orderly + snapshot.exits.unexplained;
        let least = self.churn.ledger.retired() + self.extra_exits;
        let allowed = least..=least + std::mem::take(&mut self.unannounced);
        ensure!(allowed.contains(&exits), "G4: {exits} exits are shown, of {allowed:?}");
        self.extra_exits += exits - least;
        Ok(())
    }

    /// Each update is in the totals or is counted as dropped or diverted, but for those that a process died in.
    fn account_for_drops(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (mut done, mut begun, mut shown) = (0, 0, 0);
        for &book in self.churn.books {
            for (row, found) in book.rows().zip(page::read(book, snapshot.kind(book.name()))?) {
                for lane in 0..LANES {
                    let cell = self.churn.ledger.cell(row, lane);
                    (done, begun) = (done + cell.get().done(), begun + cell.get().begun());
                    shown += found.counts[lane];
                    cell.settle(found.counts[lane]);
                }
            }
        }
        let dropped = snapshot.shortages.dropped_updates + page::diverted(snapshot) - self.dropped;
        self.dropped += dropped;
        ensure!(
            (done..=begun).contains(&(shown + dropped)),
            "G7: {shown} updates are shown and {dropped} dropped, of {done} to {begun}"
        );
        Ok(())
    }
}
