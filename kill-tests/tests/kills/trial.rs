//! One cut of one operation, in a segment of its own.

use std::cell::{Cell, OnceCell};
use std::path::Path;

use shmstat::{Reader, Segment, Selection};
use shmstat_test_support::{Child, Signal, WaitStatus, fork};

use crate::rival::Rival;
use crate::server::{SLOTS, Server};
use crate::sight::Sight;
use crate::victim::{Cut, Steps, has_finished, steps_done};

/// Far longer than a trial takes, in seconds: it only turns a hang into a failure.
const PATIENCE: u32 = 120;

/// What the victim does.
pub type Operation<'a> = &'a (dyn Fn(&Server, &Steps) + Sync);

/// What happens to the victim at its cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Killed,
    /// Stopped while the rival works, and then let go on.
    Continued,
    /// Stopped while the rival works, and then killed.
    KilledLater,
}

/// What came of a trial.
pub struct Outcome {
    /// How many whole steps the victim had done at its cut.
    pub steps: usize,
    /// At the cut; after the rival; after the victim has gone on, if it does; after both are folded.
    pub sights: Vec<Sight>,
    /// The shared bytes that are left once every kind has been removed.
    pub remains: u64,
}

pub struct Trial<'a> {
    pub directory: &'a Path,
    /// The segment to start from a copy of, if there is such a file.
    pub template: &'a Path,
    pub operation: Operation<'a>,
    pub fate: Fate,
    pub rival: Rival,
    pub crowded: bool,
}

impl Trial<'_> {
    /// `None` if the operation ends before `cut`.
    pub fn run(&self, cut: Cut) -> Option<Outcome> {
        let (path, log) = (self.directory.join("segment"), self.directory.join("steps"));
        let _ = std::fs::remove_file(&path);
        if self.template.exists() {
            std::fs::copy(self.template, &path).unwrap();
        }
        let server = Server::start(path);
        let take_slots = || Vec::from_iter((1..SLOTS).map(|_| server.segment().task_slot()));
        let crowd = self.crowded.then(take_slots);
        let victim = self.start_victim(&server, cut, &log)?;
        let steps = steps_done(&log);

        let (victim_pid, rival_pid) = (Some(victim.pid()), Cell::new(None));
        let name = |pid| match Some(pid) {
            pid if pid == victim_pid => "victim",
            pid if pid == rival_pid.get() => "rival",
            pid if pid == Some(std::process::id()) => "master",
            _ => "an earlier worker",
        };
        let reader = OnceCell::new();
        let look = || match server.path.exists() {
            true => Sight::of(reader.get_or_init(|| Reader::open(&server.path).unwrap()), &name),
            false => Sight::default(),
        };
        let mut sights = vec![look()];

        let mut rival = fork(|parent| {
            let segment = server.segment();
            self.rival.run(&segment);
            parent.pause();
        });
        rival_pid.set(Some(rival.pid()));
        rival.await_pause();
        sights.push(look());
        if self.fate == Fate::Continued {
            victim.signal(Signal::SIGCONT);
            assert!(matches!(victim.peek(), WaitStatus::Stopped(..)) && has_finished(&log));
            sights.push(look());
        }

        drop((victim, rival, crowd));
        let segment = server.segment();
        segment.fold().unwrap().expect("the fold lock is free, or taken over");
        let folded = look();
        assert_eq!((folded.space.dead, folded.space.garbage, folded.slots_used), (0, 0, 1));
        sights.push(folded);

        fill_each_kind(&segment);
        // A slot's body is kept for its next owner, so each trial ends with all of them.
        let _tasks = take_slots();
        segment.remove(&Selection::everything()).unwrap();
        let space = segment.reader().check().unwrap();
        assert_eq!((space.live, space.dead, space.garbage), (0, 0, 0));
        Some(Outcome { steps, sights, remains: space.shared })
    }

    /// Returns once the victim is at its cut, dead or stopped.
    fn start_victim(&self, server: &Server, cut: Cut, log: &Path) -> Option<Child> {
        let signal = if self.fate == Fate::Killed { Signal::SIGKILL } else { Signal::SIGSTOP };
        let victim = fork(|_| {
            nix::unistd::alarm::set(PATIENCE);
            (self.operation)(server, &Steps::new(cut, signal, log));
        });
        match victim.peek() {
            WaitStatus::Stopped(..) if has_finished(log) => None,
            WaitStatus::Signaled(_, got, _) | WaitStatus::Stopped(_, got) if got == signal => {
                Some(victim)
            }
            status => panic!("the victim ended with {status:?}"),
        }
    }
}

/// No place in a kind has been lost: each takes new series up to its limit, and no further.
fn fill_each_kind(segment: &Segment) {
    let reader = segment.reader();
    for kind in reader.snapshot().unwrap().kinds {
        let (name, limit) = (kind.definition.name.clone(), kind.series_limit as usize);
        if kind.definition.is_fixed() || limit > 8 {
            continue;
        }
        segment.switch_kind(&name, true).unwrap();
        let handle = segment.register_definition(kind.definition).unwrap();
        (0..=limit).for_each(|id| handle.update(&[&format!("new {id}")], |m| m.add(0, 1)));
        let series = reader.kind(&name).unwrap().unwrap().series;
        assert_eq!(series.iter().filter(|series| !series.overflow).count(), limit, "{name}");
    }
}
