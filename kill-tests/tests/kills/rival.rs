//! The new writer that comes while the victim is dead or stopped.

use shmstat::{Definition, Field, Segment, Selection};

use crate::server::{self, Hits, Jobs, MAIL, Queue, SMS};

/// What it does to the things that the victim is working on. All but the last end by recording
/// 1,000 to them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rival {
    Records,
    Resets,
    /// And gives their rows to other series.
    RemovesSeries,
    /// And gives their memory to another kind.
    RemovesKinds,
    Redeploys,
    /// Finishes what the victim has begun, and leaves no successor for it to find.
    RecordsAndRemovesKinds,
}

impl Rival {
    pub const ALL: &[Self] = &[
        Self::Records,
        Self::Resets,
        Self::RemovesSeries,
        Self::RemovesKinds,
        Self::Redeploys,
        Self::RecordsAndRemovesKinds,
    ];

    pub fn removes(self) -> bool {
        matches!(self, Self::RemovesSeries | Self::RemovesKinds | Self::RecordsAndRemovesKinds)
    }

    pub fn run(self, segment: &Segment) {
        segment.set_role("rival").unwrap();
        match self {
            Self::Records => {}
            Self::Resets => drop(segment.reset(&Selection::everything()).unwrap()),
            Self::RemovesSeries => {
                segment.remove(&Selection::matching("jobs", &[])).unwrap();
                segment.fold().unwrap();
                let jobs = segment.register::<Jobs>().unwrap();
                jobs.update(Queue { queue: "print" }, |m| m.finish(1000));
            }
            Self::RemovesKinds => replace_kinds(segment),
            Self::Redeploys => {
                let jobs = segment.register_definition(server::newer_jobs()).unwrap();
                jobs.update(&["mail"], |m| m.add(1, 1000));
                segment.fold().unwrap();
            }
            Self::RecordsAndRemovesKinds => {
                record(segment);
                return replace_kinds(segment);
            }
        }
        record(segment);
    }
}

fn replace_kinds(segment: &Segment) {
    segment.remove(&Selection::everything()).unwrap();
    let filler = Definition::new("filler").label("id").field(Field::counter("count"));
    let filler = segment.register_definition(filler).unwrap();
    (0..12).for_each(|id| filler.update(&[&id.to_string()], |m| m.add(0, 1000)));
}

fn record(segment: &Segment) {
    let jobs = segment.register::<Jobs>().unwrap();
    for queue in [MAIL, SMS] {
        jobs.update(queue, |m| {
            m.finish(1000);
            m.running.inc();
        });
    }
    segment.register::<Hits>().unwrap().update((), |m| m.count.add(1000));
    let cache = segment.register_definition(server::cache()).unwrap();
    cache.update(&["pages"], |m| m.add(0, 1000));
}
