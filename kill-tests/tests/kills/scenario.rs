//! Every cut of one operation, and the verdict on each.
//!
//! The victim is first cut between its steps, where there is no doubt about what it has done. A cut
//! inside a step must then look like the cut before that step or the cut after it.

use std::collections::BTreeSet;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use shmstat_test_support::in_child;

use crate::rival::Rival;
use crate::server;
use crate::sight::{EMPTY, Sight};
use crate::trial::{Fate, Operation, Outcome, Trial};
use crate::victim::Cut;

/// Whether to try every fate with every rival, and every variant of a scenario.
pub fn is_full() -> bool {
    std::env::var_os("SHMSTAT_FULL").is_some()
}

#[must_use]
pub struct Scenario<'a> {
    operation: Operation<'a>,
    past: &'a dyn Fn(&Path),
    rivals: &'a [Rival],
    spared: &'a [Rival],
    apart: &'a [&'a str],
    ensuring_step: Option<usize>,
    crowded: bool,
}

impl<'a> Scenario<'a> {
    pub fn new(operation: Operation<'a>) -> Self {
        let past = &server::quiet_past;
        Self {
            operation,
            past,
            rivals: &[],
            spared: &[],
            apart: &[],
            ensuring_step: None,
            crowded: false,
        }
    }

    /// Sets what made the segment. If it makes none, the server starts without one.
    pub fn past(self, past: &'a dyn Fn(&Path)) -> Self {
        Self { past, ..self }
    }

    /// The master holds every slot, so that neither the victim nor its rival gets one.
    pub fn crowded(self) -> Self {
        Self { crowded: true, ..self }
    }

    /// Rivals that every run sets on the stopped victim, beside the one that only records.
    pub fn rivals(self, rivals: &'a [Rival]) -> Self {
        Self { rivals, ..self }
    }

    /// Rivals against which the operation is not promised to be one step.
    pub fn spared(self, spared: &'a [Rival]) -> Self {
        Self { spared, ..self }
    }

    /// For a call that does several things in turn: each fact whose key contains one of `apart` may
    /// change by itself, and a new series among them may be seen empty first.
    pub fn apart(self, apart: &'a [&'a str]) -> Self {
        Self { apart, ..self }
    }

    /// For a step that records nothing, and only sees to it that a kind or series exists. If a rival
    /// removes what it has made before it returns, it makes that again.
    pub fn ensuring_step(self, step: usize) -> Self {
        Self { ensuring_step: Some(step), ..self }
    }

    /// Cuts at every store. `expect` is given what a reader sees before the first step and after each.
    pub fn run(self, expect: impl Fn(&[&Sight])) {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let template = &directory.path().join("template");
        in_child(|| (self.past)(template));

        let (mut trials, mut stores) = (0, 0);
        for (fate, rival) in self.pairings() {
            let (directory, operation) = (directory.path(), self.operation);
            let trial =
                Trial { directory, template, operation, fate, rival, crowded: self.crowded };
            let between: Vec<_> = (0..).map_while(|steps| trial.run(Cut::Steps(steps))).collect();
            if (fate, rival) == (Fate::Continued, Rival::Records) {
                expect(&between.iter().map(|outcome| &outcome.sights[0]).collect::<Vec<_>>());
            }
            let judge = |stores| {
                let outcome = trial.run(Cut::Stores(stores))?;
                let (before, after) = (&between[outcome.steps], &between[outcome.steps + 1]);
                self.judge(&outcome, before, after, rival);
                Some(())
            };
            let explained = |stores| {
                catch_unwind(AssertUnwindSafe(|| judge(stores))).unwrap_or_else(|_| {
                    panic!("that was after {stores} stores, with {fate:?} and {rival:?}")
                })
            };
            stores = (0..).map_while(explained).count();
            assert!(stores > 0, "the operation was never cut");
            trials += stores;
        }
        // Past the test harness, which hides what a passing test prints.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        let line = format!("{stores:5} stores {trials:6} cuts  {test}\n");
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }

    fn pairings(&self) -> Vec<(Fate, Rival)> {
        let fates = [Fate::Continued, Fate::Killed, Fate::KilledLater];
        let all = Rival::ALL.iter().flat_map(|&rival| fates.map(|fate| (fate, rival)));
        let wanted = |&(fate, rival): &(Fate, Rival)| match fate {
            _ if is_full() => !self.spared.contains(&rival),
            Fate::Continued => rival == Rival::Records || self.rivals.contains(&rival),
            Fate::Killed => rival == Rival::Records,
            Fate::KilledLater => false,
        };
        all.filter(wanted).collect()
    }

    fn judge(&self, cut: &Outcome, before: &Outcome, after: &Outcome, rival: Rival) {
        let may_repeat = self.ensuring_step == Some(cut.steps) && rival.removes();
        let mut has_happened = false;
        for (moment, seen) in cut.sights.iter().enumerate() {
            let (before, after) = (&before.sights[moment], &after.sights[moment]);
            let differences = |other| -> (BTreeSet<_>, BTreeSet<_>) {
                let is_apart = |key: &&str| self.apart.iter().any(|part| key.contains(part));
                seen.differences(other).into_iter().partition(is_apart)
            };
            let (apart_before, not_before) = differences(before);
            let (apart_after, not_after) = differences(after);
            let mut wrong = &apart_before & &apart_after;
            wrong.retain(|key| seen.get(key) != Some(EMPTY));
            if !not_after.is_empty() && (has_happened || !not_before.is_empty()) {
                wrong.extend(&not_before | &not_after);
            }
            let shown = wrong.iter().map(|key| {
                let [before, seen, after] = [before, seen, after].map(|sight| sight.get(key));
                format!("\n{key}\n  before {before:?}\n  seen   {seen:?}\n  after  {after:?}")
            });
            assert!(
                wrong.is_empty(),
                "sight {moment} of a cut in step {} is neither before nor after:{}",
                cut.steps,
                shown.collect::<String>()
            );
            has_happened |= !not_before.is_empty() && !may_repeat;
        }
        assert!(cut.remains <= before.remains.max(after.remains), "shared space has leaked");
    }
}
