//! Runs threads against each other, and compares the set of outcomes with the one expected.
//!
//! An execution's *depth* is its preemptions plus its lagging words. A race is searched to its
//! depth. With `SHMSTAT_LOOM_FULL` set it goes one deeper, and further for as long as that is
//! cheap. Cheap is counted in executions, not in time, so every run searches the same.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;

use crate::memory::{self, Execution, Left};
use crate::weakening;

const USUAL_DEPTH: usize = 2;
const GREATEST_DEPTH: usize = 8;
/// The next depth is searched if the last took fewer executions than this.
const CHEAP: usize = 3000;

/// What a thread adds to the outcome.
pub trait Report {
    fn text(self) -> Option<String>;
}

impl Report for () {
    fn text(self) -> Option<String> {
        None
    }
}

impl Report for String {
    fn text(self) -> Option<String> {
        Some(self)
    }
}

type Part = Rc<dyn Fn() -> Option<String>>;

/// Threads that start from the memory as it is now. An outcome is what each reports, and then
/// what is reported afterwards, joined by ` | `.
#[derive(Clone, Default)]
pub struct Race {
    threads: Vec<Part>,
    afterwards: Vec<Part>,
    depth: Option<usize>,
    deeper_outcomes: Vec<&'static str>,
}

impl Race {
    pub fn thread<R: Report>(mut self, run: impl Fn() -> R + 'static) -> Self {
        self.threads.push(Rc::new(move || run().text()));
        self
    }

    /// Runs once all threads have ended.
    pub fn then<R: Report>(mut self, run: impl Fn() -> R + 'static) -> Self {
        self.afterwards.push(Rc::new(move || run().text()));
        self
    }

    /// For a race that needs more than [`USUAL_DEPTH`], or cannot afford it.
    pub fn depth(self, depth: usize) -> Self {
        Self { depth: Some(depth), ..self }
    }

    /// An outcome that the full search must find, and that the usual one is too shallow for.
    pub fn and_deeper(mut self, outcome: &'static str) -> Self {
        self.deeper_outcomes.push(outcome);
        self
    }

    /// Fails unless the outcomes are exactly `expected`.
    pub fn expect(self, expected: &[&str]) {
        expect_of_all([self], expected);
    }
}

pub fn race() -> Race {
    Race::default()
}

/// Fails unless the outcomes of all `races` together are exactly `expected`.
pub fn expect_of_all(races: impl IntoIterator<Item = Race>, expected: &[&str]) {
    let full = std::env::var_os("SHMSTAT_LOOM_FULL").is_some();
    let (mut seen, mut executions, mut depths) = (BTreeSet::new(), 0, BTreeSet::new());
    let races = Vec::from_iter(races);
    let deeper = races.iter().filter(|_| full).flat_map(|race| &race.deeper_outcomes);
    let expected: BTreeSet<String> =
        expected.iter().chain(deeper).map(|&outcome| outcome.into()).collect();
    let cheap = if full { CHEAP / races.len() } else { 0 };
    for race in races {
        let least = race.depth.unwrap_or(USUAL_DEPTH);
        SEARCH.set(Search { race, expected: expected.clone(), ..Search::default() });
        depths.insert(deepen(least + usize::from(full), cheap));
        let mut search = SEARCH.take();
        executions += search.executions;
        seen.append(&mut search.seen);
    }
    let model = std::thread::current().name().unwrap_or_default().to_owned();
    println!("{model}: {executions} executions, to depth {}", depths.first().unwrap_or(&0));
    weakening::report_sites(&model, executions);
    assert_eq!(seen, expected, "an expected outcome never came about");
}

#[derive(Default)]
struct Search {
    race: Race,
    expected: BTreeSet<String>,
    contended: BTreeSet<usize>,
    /// Found during this pass. Loom replays, so they must wait for the next.
    newly_contended: BTreeSet<usize>,
    /// The reports and final memories that have been judged.
    judged: HashSet<(Vec<String>, Vec<(usize, u64)>)>,
    seen: BTreeSet<String>,
    executions: usize,
}

thread_local! {
    static SEARCH: RefCell<Search> = RefCell::default();
}

/// Returns the depth reached.
fn deepen(least: usize, cheap: usize) -> usize {
    let threads = SEARCH.with_borrow(|search| search.race.threads.len());
    let mut depth = 0;
    loop {
        let before = SEARCH.with_borrow(|search| search.executions);
        for lags in 0..=depth {
            spawn_orders(threads).into_iter().for_each(|order| pass(order, depth - lags, lags));
        }
        let (cost, complete) = SEARCH.with_borrow_mut(|search| {
            let complete = search.newly_contended.is_empty();
            search.contended.append(&mut search.newly_contended);
            (search.executions - before, complete)
        });
        if complete && depth >= least && (cost >= cheap || depth >= GREATEST_DEPTH) {
            return depth;
        }
        depth += usize::from(complete);
    }
}

fn spawn_orders(threads: usize) -> Vec<Vec<usize>> {
    let Some(last) = threads.checked_sub(1) else {
        return vec![Vec::new()];
    };
    let with_last = |order: Vec<usize>| {
        (0..threads).rev().map(move |at| [&order[..at], &[last], &order[at..]].concat())
    };
    spawn_orders(last).into_iter().flat_map(with_last).collect()
}

/// Runs every execution within the bounds.
fn pass(order: Vec<usize>, preemptions: usize, lags: usize) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 20_000;
    builder.check(move || execute(&order, lags));
}

fn execute(order: &[usize], lags: usize) {
    let (race, execution) = SEARCH.with_borrow_mut(|search| {
        search.executions += 1;
        (search.race.clone(), Execution::begin(&search.contended, lags))
    });
    let body = |thread: usize| {
        let run = Rc::clone(&race.threads[thread]);
        move || {
            memory::enter(thread);
            (thread, report(&run))
        }
    };
    let others: Vec<_> =
        order[1..].iter().map(|&thread| loom::thread::spawn(body(thread))).collect();
    let mut reports = vec![body(order[0])()];
    reports.extend(others.into_iter().map(|thread| thread.join().unwrap()));
    reports.sort();
    let mut reports: Vec<String> = reports.into_iter().filter_map(|(_, text)| text).collect();

    let left = execution.settle();
    SEARCH.with_borrow_mut(|search| match left {
        Left::Contended(words) => search.newly_contended.extend(words),
        Left::Words(words) => {
            if search.judged.insert((reports.clone(), words)) {
                reports.extend(race.afterwards.iter().filter_map(report));
                let outcome = reports.join(" | ");
                assert!(
                    search.expected.contains(&outcome),
                    "unexpected outcome {outcome:?} of\n{}",
                    execution.trace()
                );
                search.seen.insert(outcome);
            }
        }
    });
}

/// A panic is an outcome like any other, since its execution may be one that does not count.
fn report(part: &Part) -> Option<String> {
    panic::catch_unwind(AssertUnwindSafe(|| part())).unwrap_or_else(|cause| {
        let literal = cause.downcast_ref::<&str>().copied();
        let message = literal.or(cause.downcast_ref::<String>().map(String::as_str));
        Some(format!("panic: {}", message.unwrap_or_default()))
    })
}
