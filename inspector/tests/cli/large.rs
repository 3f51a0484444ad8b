//! Kinds that are large enough to be read in pieces.

use shmstat::{Definition, Field};

use crate::support::*;

const SERIES: u64 = 17_000;

#[test]
fn info_counts_and_stats_ranks_over_all_pieces() {
    let place = Place::new();
    let segment = place.open();
    let kind = Definition::new("big").label("id").series_limit(SERIES as u32);
    let kind = kind.field(Field::counter("calls")).field(Field::counter("rows"));
    let big = segment.register_definition(kind).unwrap();
    // The greatest are the first and the last to be made, and the least label is in the last piece.
    for id in (0..SERIES).rev().chain([SERIES]) {
        let calls = if [0, SERIES - 1].contains(&id) { 100 + id } else { 1 };
        big.update(&[&format!("{id:05}")], |update| update.add(0, calls));
    }

    let info = &json(&["info", &place.segment])["kinds"][0];
    assert_eq!((info["series"].as_u64(), info["overflowed"].as_bool()), (Some(SERIES), Some(true)));
    let first = |more: &[&str]| {
        let stats = json(&[&["stats", &place.segment, "--limit", "3"], more].concat());
        let series = stats["kinds"][0]["series"].as_array().unwrap().iter();
        Vec::from_iter(series.map(|series| series["labels"]["id"].as_str().unwrap())).join(" ")
    };
    assert_eq!(first(&[]), "00000 00001 00002");
    assert_eq!(first(&["--sort", "calls"]), "16999 00000 00001");
}
