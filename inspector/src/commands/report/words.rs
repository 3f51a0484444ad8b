//! The small pieces of a page. A server's text gets there only through these, which bound it.

use std::time::SystemTime;

use maud::{Markup, html};

use crate::{text, units};

/// Of one text, in characters.
const WIDEST: usize = 600;
const MOST_LINES: usize = 80;

/// A server's text, on one line.
pub fn code(content: &str) -> Markup {
    html! { code { (plain(content, WIDEST)) } }
}

/// The same where markup cannot go.
pub fn plain(content: &str, width: usize) -> String {
    let start = String::from_iter(content.chars().take(width));
    let more = if start.len() < content.len() { "…" } else { "" };
    text::safe(&start).into_owned() + more
}

/// A statement, without its line breaks and indentation.
pub fn statement(content: &str, width: usize) -> Markup {
    html! { code { (plain(&Vec::from_iter(content.split_ascii_whitespace()).join(" "), width)) } }
}

/// A stack, of which the end matters most.
pub fn lines(content: &str) -> Markup {
    let skipped = content.lines().count().saturating_sub(MOST_LINES);
    html! {
        pre {
            @if skipped > 0 { "(" (skipped) " earlier lines are left out)\n" }
            @for line in content.lines().skip(skipped) {
                (plain(&line.replace('\t', "    "), WIDEST)) "\n"
            }
        }
    }
}

pub fn route(route: Option<&str>) -> Markup {
    route.map_or(html! { span.faint { "no route" } }, code)
}

pub fn note(content: &str) -> Markup {
    html! { p.note { (content) } }
}

/// Says so if a list of `all` was cut to `most`.
pub fn cut(all: usize, most: usize, things: &str) -> Markup {
    html! { @if all > most { p.note { "Only " (most) " of the " (all) " " (things) " are shown." } } }
}

pub fn percent(part: f64) -> String {
    match part * 100.0 {
        0.0 => "0%".into(),
        ..0.1 => "<0.1%".into(),
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent if percent.is_finite() => format!("{percent:.0}%"),
        _ => String::new(),
    }
}

/// `1,234,567`
pub fn count(number: f64) -> String {
    let digits = format!("{:.0}", number.max(0.0));
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// `2030-01-31 03:00:00`
pub fn time(time: SystemTime) -> String {
    units::time(time).replace('T', " ").replace('Z', "")
}
