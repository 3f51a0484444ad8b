//! What recording costs while it is switched off, and while a library has no segment.

use std::hint::black_box;

use shmstat::{Counter, Handle, Histogram, Kind, Labels, Segment, WaitEvent};
use shmstat_benches::work::snapshot;
use shmstat_benches::{Contender, print_head, print_row, race};

#[derive(Labels)]
struct Request<'a> {
    method: &'a str,
    route: &'a str,
}

#[derive(Kind)]
struct Hits {
    count: Counter,
}

#[derive(Kind)]
#[kind(labels = Request)]
struct Http {
    requests: Counter,
    latency: Histogram,
}

static HTTP: Handle<Http> = Handle::new();
static QUERY: WaitEvent = WaitEvent::new("db:query", "");

fn request() -> Request<'static> {
    Request { method: black_box("GET"), route: black_box("/cart") }
}

fn compare<W: FnMut(usize)>(title: &str, work: impl Fn(&Segment) -> W) {
    let [off, on] = [(); 2].map(|()| Segment::unnamed().unwrap());
    let contenders = [Contender::new("", work(&off)), Contender::new("switched on", work(&on))];
    off.switch_activities(false);
    off.switch_waits(false);
    let kinds = snapshot(&off).kinds;
    kinds.iter().for_each(|kind| off.switch_kind(&kind.definition.name, false).unwrap());
    let [ours, beside] = race(contenders);
    assert_eq!(snapshot(&off).kinds, kinds);
    print_row(title, ours, &[beside]);
}

fn main() {
    print_head();
    compare("`inc`, held handle, kind of one counter", |segment| {
        let hits = segment.register::<Hits>().unwrap().series(());
        move |_| hits.update(|m| m.count.inc())
    });
    compare("`observe`, held handle", |segment| {
        let cart = segment.register::<Http>().unwrap().series(request());
        move |call| cart.update(|m| m.latency.observe(call as f64 / 1e4))
    });
    compare("Look up two labels, and `inc`", |segment| {
        let http = segment.register::<Http>().unwrap();
        move |_| http.update(request(), |m| m.requests.inc())
    });
    compare("Enter and leave a wait", |segment| {
        let query = segment.wait_event("db:query").unwrap();
        move |_| drop((query.enter(), black_box(())))
    });
    compare("Begin and end a 64-byte activity", |segment| {
        let (segment, text) = (segment.clone(), "x".repeat(64));
        move |_| drop((segment.activity(&text), black_box(())))
    });

    assert!(Segment::get_default().is_none(), "unset SHMSTAT_SEGMENT");
    let [update, wait, branch] = race([
        Contender::new("", |_| {
            HTTP.update(Request { method: "GET", route: "/" }, |m| m.requests.inc())
        }),
        Contender::new("", |_| drop(QUERY.enter())),
        Contender::new("a load and a branch", |_| assert!(!*black_box(&false))),
    ]);
    print_row("A static's update, with no default segment", update, &[branch]);
    print_row("A static's wait, with no default segment", wait, &[branch]);
}
