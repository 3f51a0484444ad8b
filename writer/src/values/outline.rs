//! A series' label values as pieces of three words, which are quick to hash and to compare.

use crate::values::labels::{Ends, Label};

/// The ends of this many labels stay in registers between hashing and comparing.
const FEW_LABELS: usize = 4;

/// Some labels, as pieces that tell them from all others.
pub(crate) trait Pieces {
    fn each(&self, take: impl FnMut(Ends));
}

impl<L: Label> Pieces for [L] {
    #[inline(always)]
    fn each(&self, mut take: impl FnMut(Ends)) {
        for label in self {
            let value = label.label_value();
            take(value.ends());
            value.middle(&mut take);
        }
    }
}

/// The pieces of labels that are few and short, as most are. It gives the same ones, without loops.
pub(crate) struct Outline {
    ends: [Ends; FEW_LABELS],
    labels: usize,
}

impl Outline {
    /// `labels` must be [short](is_short).
    #[inline(always)]
    pub fn of(labels: &[impl Label]) -> Self {
        let mut ends = [[0; 3]; FEW_LABELS];
        for (ends, label) in ends.iter_mut().zip(labels) {
            *ends = label.label_value().ends();
        }
        Self { ends, labels: labels.len().min(FEW_LABELS) }
    }
}

impl Pieces for Outline {
    #[inline(always)]
    fn each(&self, take: impl FnMut(Ends)) {
        self.ends[..self.labels].iter().copied().for_each(take);
    }
}

/// Whether an [`Outline`] is all there is to `labels`.
#[inline(always)]
pub(crate) fn is_short(labels: &[impl Label]) -> bool {
    // Not `all`, which is not always inlined.
    let mut is_short = labels.len() <= FEW_LABELS;
    for label in labels {
        is_short = is_short && !label.label_value().has_middle();
    }
    is_short
}
