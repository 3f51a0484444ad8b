//! A writer's short life: some random steps, threads and forks, and then an exit or a lit fuse.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;
use shmstat::{Error, Segment, Selection};

use super::books::Book;
use super::ledger::{POSTS, Scope, THREADS, lanes_of};
use super::pens::{Burst, Pens};
use super::{Churn, SPAWNED_POSTS, slots};
use crate::process::{self, Fuse};
use crate::run::spread;

/// What a thread is in the middle of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Attach,
    Update,
    Gauges,
    Describe,
    Fold,
    Clear,
    Upkeep,
    Nap,
    Spawn,
}

impl Step {
    pub const ALL: [Self; 9] = [
        Self::Attach,
        Self::Update,
        Self::Gauges,
        Self::Describe,
        Self::Fold,
        Self::Clear,
        Self::Upkeep,
        Self::Nap,
        Self::Spawn,
    ];

    fn any(rng: &mut Rng) -> Self {
        match rng.u8(..100) {
            0..55 => Self::Update,
            55..65 => Self::Gauges,
            65..70 => Self::Describe,
            70 => Self::Fold,
            71..76 => Self::Clear,
            76..78 => Self::Upkeep,
            78..96 => Self::Nap,
            _ => Self::Spawn,
        }
    }

    /// A step for a signal to land in.
    fn target(rng: &mut Rng) -> Self {
        match rng.u8(..100) {
            0..40 => Self::Update,
            40..45 => Self::Gauges,
            45..50 => Self::Describe,
            50..85 => Self::Fold,
            85..95 => Self::Clear,
            95..98 => Self::Upkeep,
            _ => Self::Spawn,
        }
    }
}

fn fuse_length(rng: &mut Rng) -> Duration {
    Duration::from_nanos(spread(rng, 4_000, 300_000))
}

/// One thread of a writer.
struct Writer {
    churn: &'static Churn,
    pens: &'static Pens,
    lane: usize,
    rng: Rng,
    /// That of the redeployed book.
    version: usize,
    /// Few, so that they are hit again and again.
    books: [Book; 3],
    /// The process's other threads, if this one may start threads and fork.
    others: Option<[Option<JoinHandle<()>>; THREADS - 1]>,
}

/// Lives at `post`, with the supervisor's handles or with new ones.
pub fn live(churn: &'static Churn, post: usize, version: usize, mut rng: Rng) {
    churn.ledger.posts[post].pid.store(std::process::id().into(), SeqCst);
    let mut writer = Writer::new(churn, &churn.pens, post, version, rng.fork());
    writer.others = Some(Default::default());
    let reopens = rng.u8(..8) == 0;
    writer.live(reopens);
}

impl Writer {
    fn new(
        churn: &'static Churn,
        pens: &'static Pens,
        post: usize,
        version: usize,
        mut rng: Rng,
    ) -> Self {
        let books = [(); 3].map(|()| churn.books[rng.usize(..churn.books.len())]);
        Self { churn, pens, lane: lanes_of(post).start, rng, version, books, others: None }
    }

    fn live(mut self, reopens: bool) {
        let (mut kill, mut stop) = (Fuse::new(Signal::SIGKILL), Fuse::new(Signal::SIGSTOP));
        self.churn.ledger.take_over(self.lane);
        self.note(Step::Attach);
        if self.rng.u8(..16) == 0 {
            kill.light(fuse_length(&mut self.rng));
        }
        let attached = self.attach(reopens);
        if !self.succeeded(attached) {
            return;
        }
        for _ in 0..spread(&mut self.rng, 1, 32) {
            if self.churn.record.readers_lag.load(Relaxed) {
                thread::sleep(Duration::from_micros(spread(&mut self.rng, 200, 20_000)));
            }
            // Only the supervisor's own children stop, since only they are sure to be resumed.
            let step = if self.others.is_some() && self.rng.u8(..32) == 0 {
                stop.light(fuse_length(&mut self.rng));
                Step::target(&mut self.rng)
            } else {
                Step::any(&mut self.rng)
            };
            self.take(step);
        }
        if self.rng.u8(..8) == 0 {
            // Saying so must not let anybody fold us: we and our threads are still recording.
            self.pens.segment.mark_orderly_exit();
            return [Step::Nap, Step::Update].into_iter().for_each(|step| self.take(step));
        }
        let last = Step::target(&mut self.rng);
        kill.light(fuse_length(&mut self.rng));
        loop {
            self.take(last);
        }
    }

    fn attach(&mut self, reopens: bool) -> Result<(), Error> {
        if reopens {
            // Never dropped: the process keeps one attach id to its end.
            let segment = Box::leak(Box::new(Segment::open(&self.churn.run.path)?));
            self.pens = Box::leak(Box::new(Pens::new(segment.clone())?));
        }
        if self.rng.u8(..8) == 0 {
            self.pens.segment.share_entries();
        }
        let attach_id = self.pens.segment.attach_id()?;
        self.churn.ledger.posts[self.lane / THREADS].attach_id.store(attach_id, SeqCst);
        Ok(())
    }

    fn note(&self, step: Step) {
        self.churn.record.steps[self.lane].store(step as u64, Relaxed);
    }

    /// `Busy` is counted, a cramped segment may refuse for want of room, and nothing else may fail.
    fn succeeded<T>(&self, result: Result<T, Error>) -> bool {
        match result {
            Ok(_) => return true,
            Err(Error::Busy { .. }) => drop(self.churn.run.counts.busy.add(1)),
            Err(Error::Full { .. }) if self.churn.is_cramped => {}
            Err(error) => self.churn.run.violation(error),
        }
        false
    }

    fn take(&mut self, step: Step) {
        self.note(step);
        match step {
            Step::Attach => unreachable!("a process attaches once"),
            Step::Update => self.update(),
            Step::Gauges => self.change_gauges(),
            Step::Describe => slots::describe(&self.pens.segment, &mut self.rng),
            Step::Fold => drop(self.succeeded(self.pens.segment.fold())),
            Step::Clear => self.clear(),
            Step::Upkeep => self.upkeep(),
            Step::Nap => thread::sleep(Duration::from_micros(spread(&mut self.rng, 20, 4_000))),
            Step::Spawn => self.spawn(),
        }
    }

    fn update(&mut self) {
        let book = self.books[self.rng.usize(..self.books.len())];
        let updates = match book {
            // Long enough for a reader to give up on the entry.
            Book::Wide if self.rng.u8(..64) == 0 => 100_000,
            Book::Evicting | Book::Limited | Book::LimitedRemoved => spread(&mut self.rng, 1, 20),
            Book::Outliving | Book::Redeployed => spread(&mut self.rng, 1, 100),
            _ => spread(&mut self.rng, 1, 500),
        };
        let row = self.rng.usize(book.rows());
        let burst = Burst { book, row, lane: self.lane, updates, version: self.version };
        let written = self.pens.write(self.churn.ledger, burst, &mut self.rng);
        self.succeeded(written);
    }

    fn change_gauges(&mut self) {
        // In a cramped segment, the books must account for every update that is dropped.
        if self.churn.is_cramped {
            return;
        }
        let post = (self.lane / THREADS) as i64;
        for _ in 0..spread(&mut self.rng, 1, 100) {
            self.churn.ledger.gauge(self.lane).during(|_| {
                self.pens.levels.update((), |m| {
                    m.changes.inc();
                    m.halves.add(0.5);
                    m.highest_post.set(post);
                    m.lowest_post.set(post);
                    m.latest_post.set(post);
                });
            });
        }
    }

    fn clear(&mut self) {
        use Book::{Evicting, LimitedRemoved, LoneCleared, Removed, Reset};
        let book = [Reset, Reset, Removed, Removed, LoneCleared, LimitedRemoved, Evicting]
            [self.rng.usize(..7)];
        let row = self.rng.usize(book.rows());
        let label = row.to_string();
        let (rows, selection) = match self.rng.u8(..8) {
            _ if book.is_limited() => (book.rows(), Selection::kind(book.name())),
            0 => (book.rows(), Selection::kind(book.name())),
            1 => (book.rows(), Selection::matching(book.name(), &[])),
            2..6 if !book.is_by_lane() => (row..row + 1, Selection::series(book.name(), &[label])),
            _ => (row..row + 1, Selection::matching(book.name(), &[("row", &label)])),
        };
        type Action = fn(&Segment, &Selection) -> Result<usize, Error>;
        let (scope, action): (_, Action) = match (book, self.rng.u8(..4)) {
            (Reset | Removed, 0) => (Scope::Extremes, Segment::reset_extremes),
            (Reset, _) | (_, 1) => (Scope::Counts, Segment::reset),
            _ => (Scope::Counts, Segment::remove),
        };
        let clear = || self.succeeded(action(&self.pens.segment, &selection));
        self.churn.ledger.clearing(self.lane, rows, scope, clear);
    }

    /// What must change no total.
    fn upkeep(&mut self) {
        let (segment, limit) = (&self.pens.segment, self.rng.u32(1..=self.churn.record.limit()));
        let done = match self.rng.u8(..5) {
            0 => segment.reset(&Selection::kind(Book::Outliving.name())).map(drop),
            1 => segment.reset(&Selection::kind("levels")).map(drop),
            2 => segment.set_series_limit(Book::Limited.name(), limit).map(drop),
            3 => segment.set_series_limit(Book::LimitedRemoved.name(), limit).map(drop),
            _ => {
                let post = &self.churn.ledger.posts[self.rng.usize(..POSTS)];
                segment.restart_view(post.attach_id.load(SeqCst).max(1))
            }
        };
        self.succeeded(done);
    }

    fn spawn(&mut self) {
        let Self { churn, pens, version, books, .. } = *self;
        let (mut rng, other) = (self.rng.fork(), self.rng.usize(..THREADS));
        let Some(others) = &mut self.others else { return };
        let Some(thread) = others.get_mut(other) else {
            return fork(churn, pens, version, rng);
        };
        if thread.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return;
        }
        // The next thread takes over the slot and the entries of the last.
        thread.take().map(JoinHandle::join);
        let (lane, steps) = (self.lane + 1 + other, spread(&mut rng, 1, 40));
        *thread = Some(thread::spawn(move || {
            churn.ledger.take_over(lane);
            let mut writer = Self { churn, pens, lane, rng, version, books, others: None };
            process::or_exit(|| {
                for _ in 0..steps {
                    let step = Step::any(&mut writer.rng);
                    writer.take(step);
                }
            });
        }));
    }
}

/// Forks a writer, while our other threads record. We never wait for it, so it may be a zombie
/// for as long as we live, or outlive us.
fn fork(churn: &'static Churn, pens: &'static Pens, version: usize, rng: Rng) {
    let posts = || (SPAWNED_POSTS..POSTS).map(|post| (post, &churn.ledger.posts[post].pid));
    if posts().all(|(_, pid)| pid.load(SeqCst) != 0) {
        return;
    }
    process::fork(|| {
        let own = std::process::id().into();
        let free = posts().find(|(_, pid)| pid.compare_exchange(0, own, SeqCst, SeqCst).is_ok());
        if let Some((post, _)) = free {
            Writer::new(churn, pens, post, version, rng).live(false);
        }
    });
}
