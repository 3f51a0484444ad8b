//! A series' label values as pieces of three words, which are quick to hash and to compare.

use crate::values::labels::{Ends, Label};

/// The ends of this many labels stay in registers between hashing and comparing.
const FIRST_LABELS: usize = 4;

/// As much of some labels as is quick to get: usually all.
pub(crate) struct Outline {
    ends: [Ends; FIRST_LABELS],
    pub labels: usize,
    pub has_rest: bool,
}

impl Outline {
    #[inline(always)]
    pub fn of(labels: &[impl Label]) -> Self {
        let mut this = Self {
            ends: [[0; 3]; FIRST_LABELS],
            labels: labels.len().min(FIRST_LABELS),
            has_rest: !is_short(labels),
        };
        for (ends, label) in this.ends.iter_mut().zip(labels) {
            *ends = label.label_value().ends();
        }
        this
    }

    #[inline(always)]
    pub fn ends(&self) -> &[Ends] {
        &self.ends[..self.labels]
    }
}

/// Whether an [`Outline`] is all there is to `labels`.
#[inline(always)]
pub(crate) fn is_short(labels: &[impl Label]) -> bool {
    // Not `all`, which is not always inlined.
    let mut is_short = labels.len() <= FIRST_LABELS;
    for label in labels {
        is_short = is_short && !label.label_value().has_middle();
    }
    is_short
}

/// Gives `take` what an [`Outline`] leaves out.
#[inline(always)]
pub(crate) fn rest(labels: &[impl Label], mut take: impl FnMut(Ends)) {
    for (at, label) in labels.iter().enumerate() {
        let value = label.label_value();
        if at >= FIRST_LABELS {
            take(value.ends());
        }
        value.middle(&mut take);
    }
}
