//! The page that `?` opens.

use ratatui::text::Line;

use super::grid::fact;
use super::theme::{PLAIN, TITLE, span};
use crate::top::state::View;

const KEYS: [(&str, &str); 7] = [
    ("1-4 Tab ←→", "Change the view"),
    ("↑↓ j k", "Move; also PgUp, PgDn, Home and End"),
    ("Enter Esc", "Open the row; go back, or clear the filter"),
    ("/", "Filter: rows with every word, and with no !word"),
    ("s S r", "Sort by the next or the previous column; reverse"),
    ("i", "Hide or show what is idle"),
    ("g", "Group waits by wait, route, stack, class or role"),
];
const LIVE_KEYS: [(&str, &str); 2] = [
    ("p Space", "Pause the screen; sampling goes on"),
    ("+ -", "Lengthen or shorten the interval"),
];
const REPLAY_KEYS: [(&str, &str); 3] = [
    (", . [ ] { }", "Go back or forward: by a step, by ten, or all the way"),
    ("p Space", "Play, at a step a second, or pause"),
    ("+ -", "Lengthen or shorten the step"),
];

fn meanings(view: View) -> &'static [(&'static str, &'static str)] {
    match view {
        View::Processes => &[
            ("FOR", "The age of the activity or, without one, of the state"),
            ("CPU MEM", "Of the whole process: part of one core, and resident memory"),
            ("WAIT", "The innermost wait first"),
            ("ROUTE", "The pattern that the request matched, or the name of a task"),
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
            ("EXIT", "Its cause, if that is known; else orderly or unexplained"),
            ("AGO AGE MEM", "Since it left; how long it lived; its last known memory"),
            ("REQUESTS", "How many were in flight, if several; Enter lists them"),
            ("( )", "What had ended before it left"),
        ],
    }
}

pub fn page(view: View, is_replay: bool, width: usize) -> Vec<Line<'static>> {
    let section = |title: &str, facts: &[(&str, &str)]| {
        let facts = facts.iter().flat_map(|(title, content)| fact(title, content, PLAIN, width));
        Vec::from_iter([span(title, TITLE).into()].into_iter().chain(facts))
    };
    let of_time: &[_] = if is_replay { &REPLAY_KEYS } else { &LIVE_KEYS };
    let keys = [&KEYS, of_time, &[("q", "Quit")]].concat();
    [section("Keys", &keys), vec![Line::default()], section(&format!("{view:?}"), meanings(view))]
        .concat()
}
