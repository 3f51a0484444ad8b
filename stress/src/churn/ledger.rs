//! The oracle: what writers have done, in shared memory of its own. It knows nothing of shmstat.
//!
//! A writing process holds a *post*, and each of its threads one of that post's *lanes*. A *row*
//! is something that every lane counts in. A lane notes that it begins an update, makes it, and
//! notes that it is done. So a [`View`] from before a snapshot and one from after it give, for
//! each row and lane, the least and the most that the snapshot may show.

use std::array::from_fn;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

pub const POSTS: usize = 8;
pub const THREADS: usize = 3;
pub const LANES: usize = POSTS * THREADS;
/// A set of rows is one word.
pub const ROWS: usize = 32;

pub fn lanes_of(post: usize) -> Range<usize> {
    post * THREADS..(post + 1) * THREADS
}

/// One lane's updates of one row: `doubtful << 40 │ done << 1 │ under way`. An update is doubtful
/// if its process died in it, and nobody can tell whether it landed.
#[derive(Clone, Copy, Default)]
pub struct Tally(u64);

const DOUBTFUL: u64 = 1 << 40;

impl Tally {
    pub fn done(self) -> u64 {
        self.0 % DOUBTFUL / 2
    }

    fn doubtful(self) -> u64 {
        self.0 / DOUBTFUL
    }

    pub fn is_under_way(self) -> bool {
        self.0 & 1 == 1
    }

    fn ended(self) -> u64 {
        self.done() + self.doubtful()
    }

    pub fn begun(self) -> u64 {
        self.ended() + (self.0 & 1)
    }
}

/// A [`Tally`] that one thread changes, or the supervisor once that thread is dead.
#[derive(Default)]
pub struct Cell(AtomicU64);

impl Cell {
    pub fn get(&self) -> Tally {
        Tally(self.0.load(Acquire))
    }

    /// Notes the start and the end of `update`, which is given its number, from 1.
    #[inline]
    pub fn during(&self, update: impl FnOnce(u64)) {
        let before = self.0.load(Relaxed);
        self.0.store(before + 1, Relaxed);
        fence(Release);
        update(Tally(before + 1).begun());
        self.0.store(before + 2, Release);
    }

    /// Gives up on the update that was under way.
    pub fn doubt(&self) {
        if self.get().is_under_way() {
            self.0.fetch_add(DOUBTFUL - 1, Release);
        }
    }

    /// Holds every later snapshot to exactly `done` updates.
    pub fn settle(&self, done: u64) {
        self.0.store(done * 2, Release);
    }
}

/// What a reset or removal clears.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Counts,
    Extremes,
}

/// How many of a lane's updates of a row have been cleared.
#[derive(Default)]
struct Cleared<T> {
    /// Of those that have ended.
    surely: T,
    /// Of those that are done.
    perhaps: T,
}

#[derive(Default)]
struct Account {
    cell: Cell,
    /// By scope.
    cleared: [Cleared<AtomicU64>; 2],
    /// The most that any snapshot has shown, in a row that is never cleared.
    seen: AtomicU64,
}

struct Lane {
    accounts: [Account; ROWS],
    /// By scope, the rows that this lane is clearing.
    clearing: [AtomicU64; 2],
    /// Changes to the gauges of the process that has the post now.
    gauge: Cell,
    /// How many threads have had it.
    threads: AtomicU64,
}

#[derive(Default)]
pub struct Post {
    /// 0 while the post is free.
    pub pid: AtomicU64,
    /// 0 until the process has attached.
    pub attach_id: AtomicU64,
    /// That of the last process here that has been waited for.
    retired: AtomicU64,
}

pub struct Ledger {
    lanes: [Lane; LANES],
    pub posts: [Post; POSTS],
    /// The bits of each row's greatest float total in any snapshot.
    seen_floats: [AtomicU64; ROWS],
    seen_exits: AtomicU64,
    retired: AtomicU64,
}

fn mask(rows: Range<usize>) -> u64 {
    rows.fold(0, |mask, row| mask | 1 << row)
}

impl Ledger {
    pub fn shared() -> &'static Self {
        // SAFETY: it consists of atomic integers.
        unsafe { crate::process::shared() }
    }

    pub fn cell(&self, row: usize, lane: usize) -> &Cell {
        &self.lanes[lane].accounts[row].cell
    }

    pub fn gauge(&self, lane: usize) -> &Cell {
        &self.lanes[lane].gauge
    }

    /// Notes that a new thread has the lane, and so perhaps other entries.
    pub fn take_over(&self, lane: usize) {
        self.lanes[lane].threads.fetch_add(1, SeqCst);
    }

    /// Notes the start and the end of `clear`, which says whether it surely cleared `rows`.
    pub fn clearing(
        &self,
        lane: usize,
        rows: Range<usize>,
        scope: Scope,
        clear: impl FnOnce() -> bool,
    ) {
        let cells =
            || rows.clone().flat_map(|row| self.lanes.iter().map(move |lane| &lane.accounts[row]));
        let ended: Vec<u64> = cells().map(|account| account.cell.get().ended()).collect();
        let scopes = scope as usize..2;
        for clearing in &self.lanes[lane].clearing[scopes.clone()] {
            clearing.store(mask(rows.clone()), SeqCst);
        }
        fence(SeqCst);
        if clear() {
            for (account, ended) in cells().zip(ended) {
                for cleared in &account.cleared[scopes.clone()] {
                    cleared.surely.fetch_max(ended, SeqCst);
                }
            }
        }
        self.end_clearing(lane);
    }

    fn end_clearing(&self, lane: usize) {
        // With the fence in an update of a row that can be cleared: either that update sees the
        // reset, or we see the update.
        fence(SeqCst);
        for (scope, clearing) in self.lanes[lane].clearing.iter().enumerate() {
            let rows = clearing.load(SeqCst);
            for row in (0..ROWS).filter(|row| rows >> row & 1 == 1) {
                for account in self.lanes.iter().map(|lane| &lane.accounts[row]) {
                    let tally = account.cell.get();
                    let overlapped = tally.done() + u64::from(tally.is_under_way());
                    account.cleared[scope].perhaps.fetch_max(overlapped, SeqCst);
                }
            }
            clearing.store(0, SeqCst);
        }
    }

    /// Frees the post of a process that is dead, and whose updates are settled or doubted.
    pub fn retire(&self, post: usize) {
        let attach_id = self.posts[post].attach_id.swap(0, SeqCst);
        self.posts[post].retired.fetch_max(attach_id, SeqCst);
        self.retired.fetch_add((attach_id != 0).into(), SeqCst);
        for lane in lanes_of(post) {
            self.end_clearing(lane);
            self.gauge(lane).settle(0);
        }
        self.posts[post].pid.store(0, SeqCst);
    }

    /// How many processes have surely attached and gone.
    pub fn retired(&self) -> u64 {
        self.retired.load(SeqCst)
    }

    /// How many updates are done.
    pub fn updates(&self) -> u64 {
        let accounts = self.lanes.iter().flat_map(|lane| &lane.accounts);
        accounts.map(|account| account.cell.get().done()).sum()
    }

    /// Holds later snapshots to at least the `count` that one has shown.
    pub fn saw(&self, row: usize, lane: usize, count: u64) {
        self.lanes[lane].accounts[row].seen.fetch_max(count, SeqCst);
    }

    /// The same for a float total, which is not negative.
    pub fn saw_float(&self, row: usize, total: f64) {
        self.seen_floats[row].fetch_max(total.to_bits(), SeqCst);
    }

    /// The same for the count of exits.
    pub fn saw_exits(&self, exits: u64) {
        self.seen_exits.fetch_max(exits, SeqCst);
    }

    /// Fills `view` with the ledger as it is now.
    pub fn look(&self, view: &mut View) {
        fence(SeqCst);
        // First, so that a clearing that ends meanwhile is seen in one way or the other.
        view.clearing = from_fn(|scope| {
            self.lanes.iter().fold(0, |rows, lane| rows | lane.clearing[scope].load(SeqCst))
        });
        view.lines.clear();
        view.lines.extend(self.lanes.iter().flat_map(|lane| &lane.accounts).map(|account| Line {
            tally: account.cell.get(),
            cleared: account.cleared.each_ref().map(|cleared| Cleared {
                surely: cleared.surely.load(SeqCst),
                perhaps: cleared.perhaps.load(SeqCst),
            }),
            seen: account.seen.load(SeqCst),
        }));
        view.posts = from_fn(|post| {
            let Post { attach_id, retired, .. } = &self.posts[post];
            let first = attach_id.load(SeqCst);
            let tallies: [Tally; THREADS] = from_fn(|at| self.gauge(post * THREADS + at).get());
            Holder {
                attach_id: if attach_id.load(SeqCst) == first { first } else { 0 },
                retired: retired.load(SeqCst),
                done: tallies.iter().map(|tally| tally.done()).sum(),
                begun: tallies.iter().map(|tally| tally.begun()).sum(),
            }
        });
        view.threads = from_fn(|lane| self.lanes[lane].threads.load(SeqCst));
        view.seen_floats.clear();
        view.seen_floats
            .extend(self.seen_floats.iter().map(|bits| f64::from_bits(bits.load(SeqCst))));
        (view.retired, view.seen_exits) = (self.retired(), self.seen_exits.load(SeqCst));
        fence(SeqCst);
    }
}

struct Line {
    tally: Tally,
    cleared: [Cleared<u64>; 2],
    seen: u64,
}

/// The process at a post, and its changes to its gauges.
#[derive(Clone, Copy, Default)]
pub struct Holder {
    /// 0 if there is none.
    pub attach_id: u64,
    /// No process with this attach id or a lower one is alive at this post.
    pub retired: u64,
    pub done: u64,
    pub begun: u64,
}

/// A copy of the ledger.
#[derive(Default)]
pub struct View {
    clearing: [u64; 2],
    lines: Vec<Line>,
    threads: [u64; LANES],
    pub posts: [Holder; POSTS],
    pub seen_floats: Vec<f64>,
    /// How many processes have surely attached and gone.
    pub retired: u64,
    pub seen_exits: u64,
}

impl View {
    fn line(&self, row: usize, lane: usize) -> &Line {
        &self.lines[lane * ROWS + row]
    }

    pub fn tally(&self, row: usize, lane: usize) -> Tally {
        self.line(row, lane).tally
    }

    pub fn seen(&self, row: usize, lane: usize) -> u64 {
        self.line(row, lane).seen
    }
}

/// The ledger on either side of a snapshot.
#[derive(Default)]
pub struct Bracket {
    pub before: View,
    pub after: View,
}

impl Bracket {
    pub fn around<T>(&mut self, ledger: &Ledger, read: impl FnOnce() -> T) -> T {
        ledger.look(&mut self.before);
        let reading = read();
        ledger.look(&mut self.after);
        reading
    }

    /// How many of the lane's updates of the row may show in the fields of `scope`.
    #[inline]
    pub fn allows(&self, row: usize, lane: usize, scope: Scope) -> RangeInclusive<u64> {
        let (before, after) = (self.before.line(row, lane), self.after.line(row, lane));
        let least = match self.after.clearing[scope as usize] >> row & 1 {
            0 => before.tally.done().saturating_sub(after.cleared[scope as usize].perhaps),
            _ => 0,
        };
        least..=after.tally.begun() - before.cleared[scope as usize].surely
    }

    /// Whether the lane's updates meanwhile were all of one thread, and so of one entry in each row.
    pub fn had_one_thread(&self, lane: usize) -> bool {
        self.before.threads[lane] == self.after.threads[lane]
    }

    /// The numbers of the lane's updates of the row that may show in its extremes.
    pub fn numbers(&self, row: usize, lane: usize) -> RangeInclusive<u64> {
        let cleared = self.before.line(row, lane).cleared[Scope::Extremes as usize].surely;
        cleared + 1..=self.after.tally(row, lane).begun()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(ledger: &Ledger, times: usize) {
        (0..times).for_each(|_| ledger.cell(3, 5).during(|_| {}));
    }

    fn allowed(ledger: &Ledger, scope: Scope, meanwhile: impl FnOnce()) -> RangeInclusive<u64> {
        let mut bracket = Bracket::default();
        bracket.around(ledger, meanwhile);
        bracket.allows(3, 5, scope)
    }

    #[test]
    fn only_updates_that_overlap_a_snapshot_are_left_open() {
        let ledger = Ledger::shared();
        update(ledger, 7);
        assert_eq!(allowed(ledger, Scope::Counts, || {}), 7..=7);
        assert_eq!(allowed(ledger, Scope::Counts, || update(ledger, 2)), 7..=9);
        ledger.cell(3, 5).during(|number| {
            assert_eq!((number, allowed(ledger, Scope::Counts, || {})), (10, 9..=10));
        });
    }

    #[test]
    fn only_updates_that_overlap_a_reset_are_left_open() {
        let ledger = Ledger::shared();
        update(ledger, 7);
        ledger.clearing(0, 2..4, Scope::Counts, || {
            update(ledger, 2);
            assert_eq!(allowed(ledger, Scope::Counts, || {}), 0..=9);
            true
        });
        update(ledger, 4);
        assert_eq!(allowed(ledger, Scope::Counts, || {}), 4..=6);
        ledger.clearing(0, 3..4, Scope::Extremes, || true);
        assert_eq!(allowed(ledger, Scope::Counts, || {}), 4..=6);
        assert_eq!(allowed(ledger, Scope::Extremes, || {}), 0..=0);
    }

    #[test]
    fn a_reset_that_was_cut_short_may_or_may_not_have_happened() {
        let ledger = Ledger::shared();
        update(ledger, 7);
        ledger.clearing(0, 3..4, Scope::Counts, || false);
        update(ledger, 1);
        assert_eq!(allowed(ledger, Scope::Counts, || {}), 1..=8);
    }

    #[test]
    fn a_doubt_lasts_until_the_next_reset() {
        let ledger = Ledger::shared();
        ledger.cell(3, 5).0.store(2 * 7 + 1, Relaxed);
        ledger.cell(3, 5).doubt();
        assert_eq!(allowed(ledger, Scope::Counts, || {}), 7..=8);
        ledger.clearing(0, 3..4, Scope::Counts, || true);
        update(ledger, 1);
        assert_eq!(allowed(ledger, Scope::Counts, || {}), 1..=1);
    }
}
