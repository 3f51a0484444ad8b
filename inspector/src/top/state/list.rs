//! What each view remembers: its order, its filter and its place.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    Processes,
    Statistics,
    Waits,
    Departures,
}

impl View {
    pub const ALL: [Self; 4] = [Self::Processes, Self::Statistics, Self::Waits, Self::Departures];

    /// The first is the default.
    pub fn sorts(self) -> &'static [Sort] {
        use Sort::*;
        match self {
            Self::Processes => &[Age, Cpu, Memory, Wait, Activity, Pid, Role, State, Route],
            Self::Statistics => &[Rate, Mean, P50, P99, Name, Total],
            Self::Waits => &[Share, Now, Name],
            Self::Departures => &[Ago, State, Wait, Activity, Pid, Role, Exit, Route],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort {
    Activity,
    Age,
    Ago,
    Cpu,
    Exit,
    Mean,
    Memory,
    Name,
    Now,
    P50,
    P99,
    Pid,
    Rate,
    Role,
    Route,
    Share,
    State,
    Total,
    Wait,
}

impl Sort {
    /// Quantities come largest first, and names from A to Z.
    pub fn is_descending(self) -> bool {
        use Sort::*;
        matches!(self, Age | Cpu | Mean | Memory | Now | P50 | P99 | Rate | Share | Total)
    }
}

pub struct List {
    pub sort: Sort,
    pub reversed: bool,
    pub filter: String,
    pub hide_idle: bool,
    pub cursor: usize,
    pub viewport: Viewport,
    /// The names of the attributes that have been shown.
    pub attributes: RefCell<BTreeSet<String>>,
}

/// What one drawing leaves for the next, so that rows and columns keep their places.
#[derive(Default)]
pub struct Viewport {
    pub first: Cell<usize>,
    pub height: Cell<usize>,
    pub widths: Widths,
}

/// The widest that each column has had to be, by title.
pub type Widths = RefCell<HashMap<String, usize>>;

impl List {
    pub fn new(view: View) -> Self {
        Self {
            sort: view.sorts()[0],
            reversed: false,
            filter: String::new(),
            // Idle workers would flatten the chart.
            hide_idle: view == View::Waits,
            cursor: 0,
            viewport: Viewport::default(),
            attributes: RefCell::default(),
        }
    }

    /// The order of two rows by their keys. One without a key comes last either way.
    pub fn order<K: PartialOrd>(&self, a: Option<K>, b: Option<K>) -> Ordering {
        // NaN is not even equal to itself.
        let ordered = |key: &K| key.partial_cmp(key).is_some();
        match (a.filter(ordered), b.filter(ordered)) {
            (Some(a), Some(b)) => {
                let ascending = a.partial_cmp(&b).unwrap_or(Ordering::Equal);
                if self.is_descending() { ascending.reverse() } else { ascending }
            }
            (a, b) => b.is_some().cmp(&a.is_some()),
        }
    }

    pub fn is_descending(&self) -> bool {
        self.sort.is_descending() != self.reversed
    }
}

impl Viewport {
    /// Which of `rows` to show in `height` lines, having scrolled no further than `cursor` needs.
    pub fn scroll(&self, cursor: usize, rows: usize, height: usize) -> std::ops::Range<usize> {
        let first = self.first.get().max((cursor + 1).saturating_sub(height)).min(cursor);
        let first = first.min(rows.saturating_sub(height));
        self.first.set(first);
        self.height.set(height);
        first..rows.min(first.saturating_add(height))
    }
}
