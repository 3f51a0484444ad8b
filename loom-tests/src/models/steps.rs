//! A round of upkeep that pauses at every place where it can, while others go on.

use shmstat_layout::memory::access::Effort;
use shmstat_layout::reclaim::upkeep::Upkeep;
use shmstat_layout::sets::member::Reset;

use crate::race::{expect_of_all, race};
use crate::server::{Process, Segment, other, pair};

/// A process in the middle of a round.
struct Stepper(Process, Upkeep<'static>);

impl Stepper {
    fn begin(process: Process, effort: Effort) -> Self {
        let mut stepper = Self(process.impatient(), Upkeep::default());
        stepper.1.step(stepper.0.writer, Some(effort), &mut 1).unwrap();
        stepper
    }

    /// Takes up to so many of the shortest steps, and says whether the round has more.
    fn go(&mut self, steps: usize) -> bool {
        for _ in 0..steps {
            self.1.step(self.0.writer, None, &mut 1).unwrap();
        }
        self.1.is_paused()
    }

    fn finish(&mut self) {
        while self.go(1) {}
    }
}

#[derive(Clone, Copy)]
struct Scene {
    segment: Segment,
    first: Process,
    second: Process,
}

/// Exited values, two dead workers, of which one has two entries for a series, and a removed kind.
fn scene() -> Scene {
    let segment = Segment::new();
    let (first, second) = (segment.attach(), segment.worker());
    segment.dead_worker(&pair(), &["a"], 1);
    first.fold(Effort::Routine);
    segment.dead_worker(&pair(), &["a", "b", "a"], 2);
    segment.dead_worker(&pair(), &["b"], 4);
    segment.dead_worker(&other(), &["x"], 8);
    assert_eq!(first.admin_of("other").unwrap().remove(), Ok(true));
    Scene { segment, first, second }
}

const TOTALS: &str = "a=5,5 b=6,6";

fn steps_in(effort: Effort) -> usize {
    let mut stepper = Stepper::begin(scene().first, effort);
    let steps = std::iter::from_fn(|| stepper.go(1).then_some(())).count();
    assert!(steps > 20, "a round has only {steps} pauses");
    steps
}

/// Runs `rival` in each pause in turn. It returns the totals that must hold from then on.
fn in_each_pause(rival: impl Fn(Scene) -> &'static str) {
    for steps in 0..steps_in(Effort::Everything) {
        let scene = scene();
        let mut stepper = Stepper::begin(scene.first, Effort::Everything);
        assert!(stepper.go(steps));
        assert_eq!(scene.segment.read(), TOTALS, "after {steps} steps");
        let totals = rival(scene);
        while stepper.go(4) {
            assert_eq!(scene.segment.read(), totals, "with a rival after {steps} steps");
        }
        assert_eq!(scene.segment.audited(), totals, "with a rival after {steps} steps");
    }
}

#[test]
fn steps_do_all_that_a_whole_round_does() {
    let (whole, stepped) = (scene(), scene());
    whole.first.fold(Effort::Everything);
    Stepper::begin(stepped.first, Effort::Everything).finish();
    assert_eq!(stepped.segment.check(), whole.segment.check());
    assert_eq!((stepped.segment.check().dead, stepped.segment.exits()), (0, 4));
}

#[test]
fn another_runs_a_whole_round_in_a_pause() {
    for effort in [Effort::Routine, Effort::Everything] {
        in_each_pause(|Scene { segment, second, .. }| {
            assert!(second.fold(effort).ran);
            assert_eq!(segment.exits(), 4);
            TOTALS
        });
    }
}

#[test]
fn the_blocks_of_a_paused_round_are_folded_and_reused() {
    in_each_pause(|Scene { segment, second, .. }| {
        second.fold(Effort::Routine);
        segment.dead_worker(&pair(), &["b", "c"], 16);
        second.record(&pair(), "a", 32);
        "a=37,37 b=22,22 c=16,16"
    });
}

#[test]
fn the_kind_is_made_anew_in_a_pause() {
    in_each_pause(|Scene { second, .. }| {
        second.remove_kind_and_collect();
        second.record(&pair(), "b", 16);
        "b=16,16"
    });
}

#[test]
fn the_kind_is_reset_in_a_pause() {
    in_each_pause(|Scene { second, .. }| {
        assert_eq!(second.admin().unwrap().reset(Reset::Counts), Ok(true));
        second.record(&pair(), "b", 16);
        "a=0,0 b=16,16"
    });
}

#[test]
fn a_series_gives_way_to_another_in_a_pause() {
    in_each_pause(|Scene { second, .. }| {
        let user = second.register(&pair());
        assert_eq!(second.admin().unwrap().remove_series(user.series("a").unwrap()), Ok(true));
        user.entry("c").add(16);
        "b=6,6 c=16,16"
    });
}

#[test]
fn two_rounds_take_turns() {
    for lead in 0..steps_in(Effort::Everything) {
        for (ours, theirs) in [(1, 1), (1, 3), (3, 1)] {
            let Scene { segment, first, second } = scene();
            let mut one = Stepper::begin(first, Effort::Everything);
            one.go(lead);
            let mut two = Stepper::begin(second, Effort::Everything);
            while two.go(theirs) | one.go(ours) {
                assert_eq!(segment.read(), TOTALS, "with a lead of {lead}");
            }
            assert_eq!((segment.check().dead, segment.exits()), (0, 4), "with a lead of {lead}");
            assert_eq!(segment.audited(), TOTALS);
        }
    }
}

#[test]
fn another_folder_is_killed_at_any_store_in_a_pause() {
    for steps in (0..steps_in(Effort::Routine)).step_by(3) {
        for stores in 0.. {
            let Scene { segment, first, .. } = scene();
            let (mut stepper, victim) = (Stepper::begin(first, Effort::Routine), segment.attach());
            stepper.go(steps);
            let finished = victim.die_in(stores, || _ = victim.fold(Effort::Routine));
            stepper.finish();
            assert_eq!(segment.audited(), TOTALS, "after {steps} steps and {stores} stores");
            if finished {
                break;
            }
        }
    }
}

#[test]
fn a_round_in_steps_is_killed_at_any_store() {
    for stores in 0.. {
        let Scene { segment, first, second } = scene();
        let finished = first.die_in(stores, || Stepper::begin(first, Effort::Everything).finish());
        assert_eq!(segment.read(), TOTALS, "after {stores} stores");
        Stepper::begin(second, Effort::Everything).finish();
        assert_eq!((segment.exits(), segment.audited()), (4, TOTALS.into()), "{stores} stores");
        if finished {
            break;
        }
    }
}

#[test]
fn a_reader_watches_two_take_turns_at_a_fold() {
    let handed_over_at = |steps| {
        let segment = Segment::new();
        let (first, second) = (segment.attach(), segment.attach());
        segment.dead_worker(&pair(), &["a", "b"], 1);
        race()
            .thread(move || {
                let mut stepper = Stepper::begin(first, Effort::Routine);
                stepper.go(steps);
                second.fold(Effort::Routine);
                stepper.finish();
            })
            .thread(move || segment.read())
            .then(move || format!("{}, {} exit", segment.audited(), segment.exits()))
            .depth(1)
    };
    let pauses = (0..steps_in(Effort::Routine)).step_by(8);
    expect_of_all(pauses.map(handed_over_at), &["a=1,1 b=1,1 | a=1,1 b=1,1, 1 exit"]);
}
