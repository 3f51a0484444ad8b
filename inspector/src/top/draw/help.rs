//! The page that `?` opens.

use ratatui::text::Line;

use super::grid::fact;
use super::theme::{PLAIN, TITLE, span};
use crate::top::state::View;

const KEYS: [(&str, &str); 10] = [
    ("1-4 Tab ←→", "Change the view"),
    ("↑↓ j k", "Move; also PgUp, PgDn, Home and End"),
    ("Enter Esc", "Open the row; go back, or clear the filter"),
    ("/", "Filter: rows with every word, and with no !word"),
    ("s S r", "Sort by the next or the previous column; reverse"),
    ("i", "Hide or show what is idle"),
    ("g", "Group waits by wait, stack, class or role"),
    ("p Space", "Pause the screen; sampling goes on"),
    ("+ -", "Lengthen or shorten the interval"),
    ("q", "Quit"),
];

fn meanings(view: View) -> &'static [(&'static str, &'static str)] {
    match view {
        View::Processes => &[
            ("FOR", "The age of the activity or, without one, of the state"),
            ("CPU MEM", "Of the whole process: part of one core, and resident memory"),
            ("WAIT", "The innermost wait first"),
            ("( )", "What has ended"),
        ],
        View::Statistics => &[
            ("Bold rows", "A field over all the series that the filter keeps"),
            ("TOTAL", "Over live and exited processes; of a histogram, its count"),
            ("RATE - P99", "Over the last interval"),
            ("TREND", "A counter's rate, a histogram's mean, another field's value"),
        ],
        View::Waits => &[
            ("NOW", "How many slots were in it in the last interval, on average"),
            ("MEAN PEAK", "The same over the whole chart, and its highest"),
            ("TIME SHARE", "The time spent in it, summed over slots, and its part"),
            ("running", "Busy, and in no wait"),
        ],
        View::Departures => &[
            ("unexplained", "It crashed, was ended by a signal, or called _exit or exec"),
            ("AGO", "Since it left or, if unexplained, since a writer noticed"),
            ("( )", "What had ended before it left"),
        ],
    }
}

pub fn page(view: View, width: usize) -> Vec<Line<'static>> {
    let section = |title: &str, facts: &[(&str, &str)]| {
        let facts = facts.iter().flat_map(|(title, content)| fact(title, content, PLAIN, width));
        Vec::from_iter([span(title, TITLE).into()].into_iter().chain(facts))
    };
    [section("Keys", &KEYS), vec![Line::default()], section(&format!("{view:?}"), meanings(view))]
        .concat()
}
