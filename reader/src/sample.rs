//! A small snapshot for tests to change.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::*;

pub fn at(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::new(1_800_000_000 + seconds, 123_456_789)
}

/// Requests, latency buckets and sum, open connections, and the slowest request.
pub fn values(requests: u64, counts: [u64; 3], sum: f64, open: i64, slowest: f64) -> Vec<Value> {
    vec![
        Value::Unsigned(requests),
        Value::Histogram(Buckets::new(counts.into(), sum)),
        Value::Signed(open),
        Value::Float(slowest),
    ]
}

pub fn series(route: &str, total: Vec<Value>) -> SeriesSnapshot {
    let mut exited = values(0, [0; 3], 0.0, 0, 0.0);
    exited[2..].fill(Value::Absent);
    SeriesSnapshot {
        labels: vec![route.into()],
        overflow: false,
        text: None,
        created_at: at(2),
        reset_at: None,
        extremes_reset_at: None,
        unsettled: false,
        live: total.clone(),
        total,
        exited,
        shares: Vec::new(),
        exemplars: Vec::new(),
    }
}

/// Taken at second 100, of a segment created at second 0, with the series `/` and `/cart`.
pub fn snapshot() -> Snapshot {
    let definition = Definition::new("http")
        .label("route")
        .field(Field::counter("requests").help("Requests answered."))
        .field(Field::histogram("latency", [0.1, 1.0]).unit("seconds"))
        .field(Field::gauge("open", Combine::Sum))
        .field(Field::maximum("slowest").float().unit("seconds"));
    let http = KindSnapshot {
        definition,
        other_definitions: 0,
        series_limit: 500,
        evicted: 0,
        created_at: at(1),
        reset_at: None,
        extremes_reset_at: None,
        series: vec![
            series("/", values(10, [7, 2, 1], 4.5, 3, 2.0)),
            series("/cart", values(4, [4, 0, 0], 0.25, 0, 0.1)),
        ],
    };
    Snapshot {
        taken_at: at(100),
        segment: SegmentInfo {
            name: "shop".into(),
            id: u128::MAX - 1,
            format_version: 1,
            created_at: at(0),
            restored_as_of: None,
            unlinked: false,
            size: 1 << 20,
            max_size: 1 << 30,
            slots_used: 0,
            max_slots: 1024,
            activity_bytes: 1024,
            processes: 0,
            mode: Some(0o640),
            owner: Some(33),
            group: Some(119),
            backend: Backend::Linux,
            unconfirmed_exits: 0,
            outdated_processes: 0,
            switched_off: SwitchedOff::default(),
            private_texts: false,
            texts: Texts::Shown,
        },
        slots: Vec::new(),
        departures: Vec::new(),
        exits: Exits::default(),
        shortages: Shortages::default(),
        skipped: Vec::new(),
        kinds: vec![http],
    }
}
