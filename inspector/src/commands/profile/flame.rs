//! A profile as folded stacks, and the flame graph of those.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use shmstat_reader::{Profile, ProfileRow};

use super::report::{self, Key};
use crate::commands::save::is_segment;
use crate::text;

pub const WHAT: &str = "flame graph";
/// Far above any true count, and low enough that those of a damaged file can be added up.
const MAX_COUNT: u64 = 1 << 40;

const WHO: Color = Color { r: 222, g: 200, b: 150 };
const RUNNING: Color = Color { r: 240, g: 120, b: 70 };
const IDLE: Color = Color { r: 205, g: 205, b: 205 };
/// For the classes of waits, largest first.
const WAITING: [Color; 6] = [
    Color { r: 110, g: 165, b: 235 },
    Color { r: 110, g: 200, b: 160 },
    Color { r: 185, g: 150, b: 225 },
    Color { r: 120, g: 205, b: 220 },
    Color { r: 175, g: 205, b: 110 },
    Color { r: 230, g: 155, b: 195 },
];

/// The role; then the process, state, route, activity and task's phase if they are among `by`; then the waits, which
/// stand on the idle state if there is one.
pub fn frames(row: &ProfileRow, by: &[Key]) -> Vec<String> {
    let mut frames = vec![if row.role.is_empty() { "(no role)".into() } else { frame(&row.role) }];
    frames.extend(by.iter().filter_map(|key| match key {
        Key::Process => row.process.map(|process| format!("pid:{}", process.pid)),
        Key::State if !row.idle && !row.state.is_empty() => Some(frame(&row.state)),
        Key::Activity => row.activity.as_deref().filter(|text| !text.is_empty()).map(frame),
        Key::Route => row.route.as_deref().map(frame),
        Key::Task => row.task.map(|phase| format!("task:{}", phase.name())),
        _ => None,
    }));
    let state = if row.state.is_empty() { "idle" } else { &row.state };
    frames.extend((row.idle && !row.waits.is_empty()).then(|| frame(state)));
    frames.extend(super::stack(row).into_iter().map(frame));
    frames
}

/// A server's text as one frame. The format has no escapes, so what it would misread is replaced.
fn frame(text: &str) -> String {
    let not_in_xml = ['\u{fffe}', '\u{ffff}'];
    let mut frame = text::safe(text.trim()).replace(';', ",").replace(not_in_xml, "\u{fffd}");
    if frame.starts_with("# ") {
        frame.replace_range(1..2, "_");
    }
    // A number at the end would be taken for the first count of a differential stack.
    if let Some((start, end)) = frame.rsplit_once(' ')
        && end.chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        frame = format!("{start}_{end}");
    }
    if frame.is_empty() { "_".into() } else { frame }
}

/// The counts are samples, weighted like the table's shares if ticks were missed.
fn folded(profile: &Profile, by: &[Key]) -> Vec<String> {
    let total = profile.total();
    let stacks = profile.group_by(|row| frames(row, by).join(";")).into_iter();
    let count = |share: f64| ((share * total.samples as f64).round() as u64).clamp(1, MAX_COUNT);
    stacks.map(|(stack, tally)| format!("{stack} {}", count(tally.share_of(total)))).collect()
}

pub fn write_folded(out: &mut dyn Write, profile: &Profile, by: &[Key]) -> io::Result<()> {
    folded(profile, by).iter().try_for_each(|line| writeln!(out, "{line}"))
}

pub fn cannot_write(what: &str, file: &Path) -> String {
    format!("cannot write {what} {file:?}")
}

/// Fails now, rather than after the sampling, and changes nothing.
pub fn check_destination(what: &str, file: &Path) -> Result<()> {
    let cannot = cannot_write(what, file);
    ensure!(!is_segment(file), "{cannot}: that is a segment; choose another name");
    let is_recording = crate::recording::is_database(file);
    ensure!(!is_recording, "{cannot}: that is a recording; choose another name");
    let is_saved = file.is_file() && crate::source::holds_json(file);
    ensure!(!is_saved, "{cannot}: that is a JSON file; choose another name");
    match fs::metadata(file) {
        Ok(found) if found.is_file() || found.is_dir() => {
            File::options().append(true).open(file).map(drop)
        }
        Err(_) if !file.is_symlink() => File::create_new(file).and_then(|_| fs::remove_file(file)),
        // Opening a pipe to try it would end its reader.
        _ => Ok(()),
    }
    .context(cannot)
}

pub fn draw(file: &Path, source: &str, profile: &Profile, by: &[Key]) -> Result<()> {
    let mut colours = colours(profile, by);
    let mut options = Options::default();
    options.title = format!("Where the time goes in {}", frame(source));
    options.subtitle = Some(report::summary(profile));
    options.name_type = String::new();
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.frame_height = 22;
    options.bgcolors = Some(BackgroundColor::Grey);
    options.palette_map = Some(&mut colours);
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, folded(profile, by).iter().map(String::as_str), &mut svg)
        .and_then(|()| fs::write(file, svg))
        .with_context(|| cannot_write(WHAT, file))
}

/// Running is orange, idle is grey, and the waits of one class share a cool colour.
fn colours(profile: &Profile, by: &[Key]) -> PaletteMap {
    let mut colours = PaletteMap::default();
    // The frame that spans the whole graph has no name.
    colours.insert("", WHO);
    // Idle rows first, so that a wait that busy slots share ends up with its own colour.
    for idle in [true, false] {
        for row in profile.rows.iter().filter(|row| row.idle == idle) {
            let frames = frames(row, by);
            let own = super::stack(row).len() + usize::from(idle && !row.waits.is_empty());
            for (depth, frame) in frames.into_iter().rev().enumerate() {
                let colour = if idle { IDLE } else { RUNNING };
                colours.insert(frame, if depth < own { colour } else { WHO });
            }
        }
    }
    let mut classes = std::collections::HashMap::new();
    for frame_name in profile.rows.iter().filter(|row| !row.idle).flat_map(super::stack) {
        let (class, next) = (frame_name.split(':').next(), WAITING[classes.len() % WAITING.len()]);
        if !matches!(class, Some("running" | "cpu")) {
            colours.insert(frame(frame_name), *classes.entry(class).or_insert(next));
        }
    }
    colours
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_cannot_end_its_line_split_itself_or_pass_for_a_count_or_a_comment() {
        let cases = [
            ("db:query", "db:query"),
            ("GET /a;b\nc 9x", r"GET /a,b\nc 9x"),
            ("shard:read 12", "shard:read_12"),
            ("# web", "#_web"),
            (" ", "_"),
        ];
        cases.into_iter().for_each(|(text, expected)| assert_eq!(frame(text), expected));
    }
}
