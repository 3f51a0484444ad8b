//! A profile in pprof's format: a gzipped `profile.proto`, of which this has the fields that it needs.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use shmstat_reader::Profile;

use super::flame;
use super::report::Key;

pub const WHAT: &str = "pprof file";

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64, tag = "1")]
    name: i64,
    #[prost(int64, tag = "2")]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    /// Or pprof would look for a binary to take the names from.
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
}

impl Pprof {
    fn of(profile: &Profile, by: &[Key]) -> Self {
        let nanoseconds = |seconds: f64| (seconds * 1e9).round() as i64;
        let mut pprof = Self {
            string_table: ["", "samples", "count", "wall", "nanoseconds"].map(String::from).into(),
            sample_type: vec![ValueType { name: 1, unit: 2 }, ValueType { name: 3, unit: 4 }],
            mapping: vec![Mapping { id: 1, has_functions: true }],
            duration_nanos: nanoseconds(profile.duration.as_secs_f64()),
            ..Self::default()
        };
        let mut ids = HashMap::<String, u64>::new();
        for (frames, tally) in profile.group_by(|row| flame::frames(row, by)) {
            let id = |frame| *ids.entry(frame).or_insert_with_key(|name| pprof.add_frame(name));
            let location_id = frames.into_iter().rev().map(id).collect();
            let samples = tally.samples.try_into().unwrap_or(i64::MAX);
            let value = vec![samples, nanoseconds(tally.seconds)];
            pprof.sample.push(Sample { location_id, value });
        }
        pprof
    }

    /// Adds a function, and its one location. They have the same id.
    fn add_frame(&mut self, name: &str) -> u64 {
        let id = self.function.len() as u64 + 1;
        self.function.push(Function { id, name: self.string_table.len() as i64 });
        self.location.push(Location { id, mapping_id: 1, line: vec![Line { function_id: id }] });
        self.string_table.push(name.into());
        id
    }
}

pub fn write(file: &Path, profile: &Profile, by: &[Key]) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&Pprof::of(profile, by).encode_to_vec())?;
        fs::write(file, encoder.finish()?)
    };
    write().with_context(|| flame::cannot_write(WHAT, file))
}
