//! The server in which the victim is a worker: its kinds, its past, and its master.

use std::path::{Path, PathBuf};

use shmstat::{
    Counter, Definition, ExponentialHistogram, Field, Gauge, Handle, Histogram, Kind, Labels,
    Maximum, Segment, SegmentOptions,
};
use shmstat_test_support::in_child;

#[derive(Clone, Copy, Labels)]
pub struct Queue<'a> {
    pub queue: &'a str,
}

/// In use before the victim starts.
pub const MAIL: Queue = Queue { queue: "mail" };
/// New to the segment.
pub const SMS: Queue = Queue { queue: "sms" };

#[derive(Kind)]
#[kind(labels = Queue, series_limit = 4)]
pub struct Jobs {
    pub done: Counter,
    #[field(buckets = [2.0])]
    pub time: Histogram,
    pub slowest: Maximum,
    pub running: Gauge,
    /// It observes what `time` does.
    pub spread: ExponentialHistogram,
}

impl Jobs {
    /// Changes every field but the gauge. Each process has its own `amount`, so sums tell them apart.
    pub fn finish(&mut self, amount: u32) {
        self.done.add(amount.into());
        self.time.observe(amount.into());
        self.spread.observe(amount.into());
        self.slowest.observe(amount.into());
    }
}

/// A lone counter, whose entry has no second copy.
#[derive(Kind)]
pub struct Hits {
    pub count: Counter,
}

/// A kind that is new to the segment.
pub fn cache() -> Definition {
    Definition::new("cache").label("pool").field(Field::counter("misses")).series_limit(4)
}

/// `Jobs` after a redeploy: only `done` carries on.
pub fn newer_jobs() -> Definition {
    let jobs = Definition::new("jobs").label("queue").series_limit(4);
    jobs.field(Field::counter("done")).field(Field::counter("retries"))
}

pub const SLOTS: u32 = 8;

/// Small, since it is copied for each trial.
pub fn options() -> SegmentOptions {
    Segment::options().max_size(2 << 20).slots(SLOTS).activity_bytes(64)
}

/// A worker that recorded 1 to `mail` and to `hits` has come and gone, and has been folded.
pub fn quiet_past(path: &Path) {
    let segment = options().create(path).unwrap();
    in_child(|| {
        segment.register::<Jobs>().unwrap().update(MAIL, |m| m.finish(1));
        segment.register::<Hits>().unwrap().update((), |m| m.count.inc());
    });
    assert_eq!(segment.fold().unwrap(), Some(1));
}

/// The segment as the victim and its rival inherit it.
pub struct Server {
    pub path: PathBuf,
    master: Option<(Segment, Handle<Jobs>)>,
}

impl Server {
    /// If the segment is there, the caller becomes its master, and records 10 to `mail`.
    pub fn start(path: PathBuf) -> Self {
        let master = path.exists().then(|| {
            let segment = Segment::open(&path).unwrap();
            let jobs = segment.register::<Jobs>().unwrap();
            jobs.update(MAIL, |m| m.finish(10));
            (segment, jobs)
        });
        Self { path, master }
    }

    pub fn segment(&self) -> Segment {
        match &self.master {
            Some((segment, _)) => segment.clone(),
            None => options().open_or_create(&self.path).unwrap(),
        }
    }

    /// The master's handle. A child that takes it has not attached yet.
    pub fn inherited_jobs(&self) -> &Handle<Jobs> {
        &self.master.as_ref().expect("a master").1
    }

    /// A handle whose kind the caller has joined.
    pub fn jobs(&self) -> Handle<Jobs> {
        self.segment().register().unwrap()
    }
}
