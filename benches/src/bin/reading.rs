//! What a snapshot costs, and what the segment takes.

use shmstat::{Counter, Definition, Field, Kind, Labels, Segment};
use shmstat_benches::{Contender, duration, race};
use shmstat_test_support::{Child, linger};

const PROCESSES: u64 = 64;
const SERIES: u64 = 1000;

#[derive(Labels)]
struct Request {
    route: u64,
    status: u16,
}

#[derive(Kind)]
#[kind(labels = Request)]
struct Http {
    requests: Counter,
}

/// A segment in which each of the processes, all alive, has counted once in each series.
fn populated() -> (Segment, Vec<Child>) {
    let segment = Segment::unnamed().unwrap();
    let http = segment.register::<Http>().unwrap();
    let count = || {
        (0..SERIES)
            .for_each(|route| http.update(Request { route, status: 200 }, |m| m.requests.inc()))
    };
    let workers = (0..PROCESSES).map(|_| linger(count)).collect();
    (segment, workers)
}

fn add_full_kinds(segment: &Segment, kinds: usize) {
    for kind in 0..kinds {
        let definition =
            Definition::new(format!("other{kind}")).label("id").field(Field::counter("count"));
        let other = segment.register_definition(definition.series_limit(SERIES as u32)).unwrap();
        (0..SERIES).for_each(|id| other.update(&[&id.to_string()], |update| update.add(0, 1)));
    }
}

fn main() {
    let (alone, _workers) = populated();
    let reader = alone.reader();
    let whole = race([
        Contender::new("Snapshot of 64 processes × 1,000 counter series", |_| {
            drop(reader.snapshot().unwrap())
        }),
        Contender::new("One series of it", |_| {
            assert!(reader.series("http", &["7", "200"]).unwrap().is_some())
        }),
    ]);

    let (crowded, _more_workers) = populated();
    // In a child, so that its cache of 200,000 series does not litter this process's heap.
    let _filler = linger(|| add_full_kinds(&crowded, 200));
    let crowded_reader = crowded.reader();
    let read_http = |reader: &shmstat::Reader| {
        assert_eq!(reader.kind("http").unwrap().unwrap().series.len() as u64, SERIES)
    };
    let one_kind = race([
        Contender::new("That kind alone", |_| read_http(&reader)),
        Contender::new("That kind beside 200 full ones", |_| read_http(&crowded_reader)),
    ]);
    let snapshot = reader.snapshot().unwrap();
    assert_eq!(
        Http::all_totals(&snapshot).map(|(_, totals)| totals.requests).sum::<u64>(),
        PROCESSES * SERIES
    );

    println!("| Work | Time |\n|---|---|");
    whole
        .iter()
        .chain(&one_kind)
        .for_each(|timing| println!("| {} | {} |", timing.name, duration(timing.nanoseconds)));
    let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let empty = Segment::unnamed().unwrap().reader().snapshot().unwrap().segment.size;
    println!(
        "\nThat segment takes {:.2} MiB; an empty one {:.2} MiB.",
        mebibytes(snapshot.segment.size),
        mebibytes(empty)
    );
}
