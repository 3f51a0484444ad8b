//! Takes one ordering away, so that no build is needed to see which model misses it.
//!
//! `SHMSTAT_LOOM_WEAKEN=FILE:LINE` names the site. With `SHMSTAT_LOOM_SITES` set, each model
//! prints the sites that its races passed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::env;
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};

static WEAKENED: LazyLock<Option<(String, u32)>> = LazyLock::new(|| {
    let site = env::var("SHMSTAT_LOOM_WEAKEN").ok()?;
    let (file, line) = site.split_once(':').expect("FILE:LINE");
    Some((file.into(), line.parse().expect("FILE:LINE")))
});
static LISTS_SITES: LazyLock<bool> = LazyLock::new(|| env::var_os("SHMSTAT_LOOM_SITES").is_some());

thread_local! {
    static PASSED: RefCell<BTreeSet<(u32, &'static str)>> = RefCell::default();
}

pub fn order_at(
    site: &'static Location,
    order: Ordering,
    is_racing: impl FnOnce() -> bool,
) -> Ordering {
    if order != Relaxed && *LISTS_SITES && is_racing() {
        PASSED.with_borrow_mut(|passed| passed.insert((site.line(), site.file())));
    }
    match &*WEAKENED {
        Some((file, line)) if *line == site.line() && file == site.file() => match order {
            SeqCst => AcqRel,
            _ => Relaxed,
        },
        _ => order,
    }
}

pub fn report_sites(model: &str, executions: usize) {
    for (line, file) in PASSED.take() {
        println!("site {file}:{line} {executions} {model}");
    }
}
