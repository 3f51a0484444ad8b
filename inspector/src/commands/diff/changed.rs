//! Reading two snapshots without the series that are the same in both.
//!
//! One is read twice: first for a digest of each series, and last for the series that the other did not match.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use anyhow::Result;
use shmstat_reader::{KindSnapshot, Sieve, Snapshot};

use crate::commands::stats::label_order;

type Digest = [u64; 2];

#[derive(Clone, Copy, Default, PartialEq)]
enum Pass {
    #[default]
    Digest,
    Match,
    Rest,
}

#[derive(Default)]
struct Unchanged {
    pass: Cell<Pass>,
    hashers: [RandomState; 2],
    /// By kind: whether each series of the first snapshot is in the second too.
    is_matched: RefCell<HashMap<String, HashMap<Digest, bool>>>,
    /// How many series of the kind that is being read have been kept.
    kept: Cell<usize>,
}

/// `stored` must give the same snapshot each time.
pub fn only(
    stored: impl Fn(&dyn Sieve) -> Result<Snapshot>,
    other: impl FnOnce(&dyn Sieve) -> Result<Snapshot>,
) -> Result<[Snapshot; 2]> {
    let sieve = Unchanged::default();
    stored(&sieve)?;
    sieve.pass.set(Pass::Match);
    let mut other = other(&sieve)?;
    for kind in &mut other.kinds {
        // Of a series that came twice, the newer stands.
        kind.series.sort_by(|a, b| label_order(a, b).then(b.created_at.cmp(&a.created_at)));
        kind.series.dedup_by(|a, b| label_order(a, b).is_eq());
    }
    sieve.pass.set(Pass::Rest);
    Ok([stored(&sieve)?, other])
}

impl Sieve for Unchanged {
    fn sift(&self, kind: &mut KindSnapshot, is_first: bool) {
        let (pass, mut kinds) = (self.pass.get(), self.is_matched.borrow_mut());
        let is_matched = kinds.entry(kind.definition.name.clone()).or_default();
        if is_first && pass == Pass::Match {
            is_matched.values_mut().for_each(|is_matched| *is_matched = false);
        }
        // A change to the kind shows in each of its series.
        let whole = (format!("{:?}", kind.definition), kind.reset_at, kind.extremes_reset_at);
        let whole = self.hashers.each_ref().map(|hasher| hasher.hash_one(&whole));
        let mut piece = kind.series.split_off(if is_first { 0 } else { self.kept.get() });
        piece.retain(|it| {
            let times = (it.created_at, it.reset_at, it.extremes_reset_at);
            let content = (whole, it.overflow, &it.labels, times, format!("{:?}", it.total));
            let digest = self.hashers.each_ref().map(|hasher| hasher.hash_one(&content));
            match pass {
                Pass::Digest => {
                    is_matched.insert(digest, false);
                    false
                }
                Pass::Match => is_matched.get_mut(&digest).map(|found| *found = true).is_none(),
                Pass::Rest => is_matched.get(&digest) != Some(&true),
            }
        });
        kind.series.append(&mut piece);
        kind.series.shrink_to_fit();
        self.kept.set(kind.series.len());
    }
}
