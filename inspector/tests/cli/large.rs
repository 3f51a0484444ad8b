//! Kinds that are large enough to be read in pieces.

use shmstat::{Definition, DynamicHandle, Field, Segment, Selection};

use crate::support::*;

const SERIES: u64 = 17_000;

fn register(segment: &Segment) -> DynamicHandle {
    let kind = Definition::new("big").label("id").series_limit(SERIES as u32);
    segment
        .register_definition(kind.field(Field::counter("calls")).field(Field::counter("rows")))
        .unwrap()
}

#[test]
fn info_counts_and_stats_ranks_over_all_pieces() {
    let place = Place::new();
    let segment = place.open();
    let big = register(&segment);
    // The greatest are the first and the last to be made, and the least label is in the last piece.
    for id in (0..SERIES).rev().chain([SERIES]) {
        let calls = if [0, SERIES - 1].contains(&id) { 100 + id } else { 1 };
        big.update(&[&format!("{id:05}")], |update| update.add(0, calls));
    }

    let file = format!("{}.json", place.segment);
    segment.reader().snapshot().unwrap().save(&file).unwrap();
    for source in [&place.segment, &file] {
        let info = &json(&["info", source])["kinds"][0];
        assert_eq!(
            (info["series"].as_u64(), info["overflowed"].as_bool()),
            (Some(SERIES), Some(true))
        );
        let first = |more: &[&str]| {
            let stats = json(&[&["stats", source, "--limit", "3"], more].concat());
            let series = stats["kinds"][0]["series"].as_array().unwrap().iter();
            Vec::from_iter(series.map(|series| series["labels"]["id"].as_str().unwrap())).join(" ")
        };
        assert_eq!(first(&[]), "00000 00001 00002");
        assert_eq!(first(&["--sort", "calls"]), "16999 00000 00001");
    }
}

#[test]
fn diff_finds_the_few_changes_in_all_pieces() {
    let place = Place::new();
    let segment = place.open();
    let big = register(&segment);
    let call = |id: u64| big.update(&[&format!("{id:05}")], |update| update.add(0, 1));
    let one = |id: &str| Selection::series("big", &[id]);
    (0..SERIES).for_each(call);
    let file = format!("{}.json", place.segment);
    segment.reader().snapshot().unwrap().save(&file).unwrap();
    segment.remove(&one("16990")).unwrap();
    segment.reset(&one("00007")).unwrap();
    [3, 16_999, 20_000].into_iter().for_each(call);
    for sources in [[&file, &place.segment], [&place.segment, &file]] {
        let text = run(&["diff", sources[0], sources[1]]);
        let rows = text.lines().filter(|line| line.starts_with("id="));
        let rows = rows.map(|row| Vec::from_iter(row.split_whitespace()));
        let rows = rows.map(|cells| {
            [cells[0], cells[1], cells[2], cells[3], cells[cells.len() - 1]].join(" ")
        });
        let expected = [
            "id=00003 calls 1 2 -",
            "id=00007 calls 1 0 reset",
            "id=00007 rows 0 0 reset",
            "id=16999 calls 1 2 -",
            "id=20000 calls - 1 new",
            "id=20000 rows - 0 new",
            "id=16990 - - - removed",
        ];
        assert_eq!(Vec::from_iter(rows), expected, "{text}");
    }
}
