//! How the time and memory of reading grow with processes, series, kinds and exits.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use shmstat::reader::SnapshotOptions;
use shmstat::reader::prometheus::{Format, Page};
use shmstat::{Counter, Definition, Field, Kind, Labels, Reader, Segment};
use shmstat_benches::work::snapshot;
use shmstat_benches::{Contender, duration, mebibytes, print_cells, print_head, print_row, race};
use shmstat_test_support::{Child, in_child, linger};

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

/// A segment in which each of some processes, all alive, has counted once in each series.
struct Server {
    segment: Segment,
    _workers: Vec<Child>,
}

impl Server {
    fn new(processes: u64, series: u64) -> Self {
        Self::after_exits(processes, series, 0)
    }

    /// Each process that exits has counted in ten of the series.
    fn after_exits(processes: u64, series: u64, exits: u64) -> Self {
        let segment = Segment::unnamed().unwrap();
        let http = segment.register::<Http>().unwrap();
        let count = |routes: std::ops::Range<u64>| {
            for route in routes {
                http.update(Request { route: route % series, status: 200 }, |m| m.requests.inc());
            }
        };
        let _workers = (0..processes).map(|_| linger(|| count(0..series))).collect();
        (0..exits).for_each(|exit| in_child(|| count(10 * exit..10 * exit + 10)));
        let snapshot = snapshot(&segment);
        let total: u64 = Http::all_totals(&snapshot).map(|(_, totals)| totals.requests).sum();
        assert_eq!(total, processes * series + 10 * exits);
        Self { segment, _workers }
    }
}

fn size(segment: &Segment) -> u64 {
    snapshot(segment).segment.size
}

fn scrape(reader: &Reader) {
    std::hint::black_box(Page::of(&reader.snapshot().unwrap()).encode(Format::Text));
}

fn main() {
    print_head();
    // First, while this process is small and forks fast.
    let [few, many] = [100, 100_000].map(|exits| Server::after_exits(16, 1000, exits));
    compare("after 100,000 exits", &many, "after 100", &few);
    drop((few, many));
    let small = Server::new(16, 1000);
    compare("160 processes × 1,000 series", &Server::new(160, 1000), "16 processes", &small);
    compare("16 processes × 10,000 series", &Server::new(16, 10_000), "1,000 series", &small);
    drop(small);

    by_label();
    let server = Server::new(64, 1000);
    one_process(&server);
    beside_full_kinds(&server);
    print_size("Segment, empty", &Segment::unnamed().unwrap());
    print_size("Segment, 64 processes × 1,000 counter series", &server.segment);
    fixed_kinds();

    let reader = server.segment.reader();
    let [whole, page, one] = race([
        Contender::new("", |_| drop(reader.snapshot().unwrap())),
        Contender::new("", |_| scrape(&reader)),
        Contender::new("", |_| assert!(reader.series("http", &["7", "200"]).unwrap().is_some())),
    ])
    .map(|timing| duration(timing.nanoseconds));
    println!(
        "\nOf 64 processes × 1,000 counter series, a snapshot takes {whole}, a scrape {page}, and one series {one}."
    );
}

fn compare(work: &str, large: &Server, beside: &'static str, small: &Server) {
    let segments = [&large.segment, &small.segment];
    let readers = segments.map(Segment::reader);
    let [ours, other] = race([
        Contender::new("", |_| scrape(&readers[0])),
        Contender::new(beside, |_| scrape(&readers[1])),
    ]);
    print_row(&format!("Scrape, {work}"), ours, &[other]);
    let heaps = segments.map(|segment| peak_heap(|| scrape(&segment.reader())));
    for (measure, [ours, other]) in [("Segment", segments.map(size)), ("Reader's heap", heaps)] {
        let (work, beside) =
            (format!("{measure}, {work}"), format!("{beside} {}", mebibytes(other)));
        print_cells(&work, &mebibytes(ours), &beside, ours as f64 / other as f64);
    }
}

fn print_size(work: &str, segment: &Segment) {
    println!("| {work} | {} | | |", mebibytes(size(segment)));
}

fn fixed_kinds() {
    let segment = Segment::unnamed().unwrap();
    let register = |kind| {
        let definition = Definition::new(format!("kind{kind}")).field(Field::counter("count"));
        segment.register_definition(definition).unwrap().series(&[])
    };
    let kinds: Vec<_> = (0..200).map(register).collect();
    let count = || kinds.iter().for_each(|kind| kind.add(0, 1));
    let _workers: Vec<_> = (0..64).map(|_| linger(count)).collect();
    let totals = snapshot(&segment).kinds.into_iter().map(|kind| kind.series[0].total[0].as_u64());
    assert_eq!(totals.collect::<Vec<_>>(), [Some(64); 200]);
    print_size("Segment, 64 processes × 200 fixed kinds", &segment);
}

/// The same 100 series, of one database, among few and among many.
fn by_label() {
    let servers = [100_000, 1000].map(|series: u32| {
        let segment = Segment::unnamed().unwrap();
        let tables = Definition::new("tables").label("database").label("table");
        let tables = tables.series_limit(series).field(Field::counter("rows"));
        let tables = segment.register_definition(tables).unwrap();
        let count = || {
            for table in 0..series {
                let labels = [table % (series / 100), table].map(|id| id.to_string());
                tables.update(&[&labels[0], &labels[1]], |update| update.add(0, 1));
            }
        };
        (segment.reader(), [(); 4].map(|()| linger(count)))
    });
    let options = SnapshotOptions::new().labels(&[("database", "7")]);
    let read = |at: usize| {
        assert_eq!(servers[at].0.snapshot_with(&options).unwrap().kinds[0].series.len(), 100);
    };
    let [ours, few, whole] = race([
        Contender::new("", |_| read(0)),
        Contender::new("among 1,000", |_| read(1)),
        Contender::new("all 100,000", |_| drop(servers[0].0.snapshot().unwrap())),
    ]);
    print_row("Read 100 series by label among 100,000", ours, &[few]);
    print_row("The same", ours, &[whole]);
}

fn one_process(crowded: &Server) {
    let few = Server::new(4, 1000);
    let workers = [crowded, &few].map(|server| {
        (server.segment.reader(), snapshot(&server.segment).slots.last().unwrap().process.attach_id)
    });
    let read = |at: usize| {
        let (reader, worker) = &workers[at];
        let own = reader.process(*worker, &SnapshotOptions::new()).unwrap().unwrap();
        assert_eq!(own.kinds[0].series.len(), 1000);
    };
    let [ours, other] =
        race([Contender::new("", |_| read(0)), Contender::new("among 4", |_| read(1))]);
    print_row("Read one process among 64", ours, &[other]);
}

fn beside_full_kinds(alone: &Server) {
    let crowded = Server::new(64, 1000);
    // In a child, so that its cache of 200,000 series does not litter this process's heap.
    let _filler = linger(|| {
        for kind in 0..200 {
            let other = Definition::new(format!("other{kind}")).label("id").series_limit(1000);
            let other = crowded.segment.register_definition(other.field(Field::counter("count")));
            let other = other.unwrap();
            (0..1000).for_each(|id| other.update(&[&id.to_string()], |update| update.add(0, 1)));
        }
    });
    let readers = [&crowded, alone].map(|server| server.segment.reader());
    let read =
        |at: usize| assert_eq!(readers[at].kind("http").unwrap().unwrap().series.len(), 1000);
    let [ours, other] =
        race([Contender::new("", |_| read(0)), Contender::new("alone", |_| read(1))]);
    print_row("Read one kind beside 200 full ones", ours, &[other]);
}

thread_local! {
    /// The bytes in use, and their peak.
    static HEAP: Cell<(i64, i64)> = const { Cell::new((0, 0)) };
}

fn peak_heap(work: impl FnOnce()) -> u64 {
    HEAP.set((0, 0));
    work();
    HEAP.get().1 as u64
}

struct Metered;

#[global_allocator]
static ALLOCATOR: Metered = Metered;

fn meter(change: i64) {
    HEAP.with(|heap| heap.update(|(used, peak)| (used + change, peak.max(used + change))));
}

// SAFETY: each call is passed to the system's allocator as it is.
unsafe impl GlobalAlloc for Metered {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        meter(layout.size() as i64);
        // SAFETY: see above.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        meter(-(layout.size() as i64));
        // SAFETY: see above.
        unsafe { System.dealloc(memory, layout) }
    }

    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        meter(size as i64 - layout.size() as i64);
        // SAFETY: see above.
        unsafe { System.realloc(memory, layout, size) }
    }
}
