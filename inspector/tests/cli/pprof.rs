//! `profile --pprof`, decoded by the field numbers of `profile.proto`.

use std::fs::File;
use std::io::Read;
use std::mem::forget;

use flate2::read::GzDecoder;
use prost::Message;
use shmstat_test_support::linger;

use crate::support::*;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<Numbers>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Numbers>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Numbers>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    nanoseconds: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Numbers>,
}

/// Any message whose first two fields are integers, or lists of them.
#[derive(Message)]
struct Numbers {
    #[prost(uint64, repeated, tag = "1")]
    first: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    second: Vec<u64>,
}

#[test]
fn it_has_the_frames_of_the_folded_stacks_and_their_time() {
    let place = Place::new();
    let segment = place.open();
    segment.set_role("web").unwrap();
    let _workers = [&["db:query", "lock:row"][..], &["db:query"]].map(|waits| {
        linger(|| {
            forget(segment.activity("GET /café"));
            waits.iter().for_each(|wait| forget(segment.wait_event(wait).unwrap().enter()));
        })
    });
    let file = place.path("profile.pb.gz");
    let options = ["--for", "200ms", "--busy", "--by", "activity", "--folded", "--pprof", &file];
    let folded = run(&[&["profile", &place.segment][..], &options].concat());

    let mut bytes = Vec::new();
    GzDecoder::new(File::open(&file).unwrap()).read_to_end(&mut bytes).unwrap();
    let profile = Profile::decode(&*bytes).unwrap();
    let text = |at: &[u64]| &*profile.strings[at[0] as usize];
    let types = profile.sample_types.iter().map(|it| (text(&it.first), text(&it.second)));
    assert_eq!(Vec::from_iter(types), [("samples", "count"), ("wall", "nanoseconds")]);
    assert_eq!(text(&[0]), "");
    let name = |id: &u64| {
        let line = &profile.locations.iter().find(|location| location.id == *id).unwrap().lines[0];
        text(&profile.functions.iter().find(|it| it.first == line.first).unwrap().second)
    };
    let mut stacks = Vec::new();
    for Numbers { first: locations, second: values } in &profile.samples {
        let stack = Vec::from_iter(locations.iter().rev().map(name)).join(";");
        assert!(folded.contains(&format!("{stack} {}\n", values[0])), "{stack} in {folded}");
        // Each worker was in its wait throughout.
        assert!(values[1] > 0 && values[1].abs_diff(profile.nanoseconds) < 1000);
        stacks.push(stack);
    }
    stacks.sort();
    assert_eq!(stacks, ["web;GET /café;db:query", "web;GET /café;db:query;lock:row"]);

    let onto_the_segment = ["profile", &place.segment, "--for", "1h", "--pprof", &place.segment];
    fails(&onto_the_segment, &["cannot write pprof file", "that is a segment"]);
}
