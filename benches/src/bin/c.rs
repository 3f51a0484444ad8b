//! What recording costs from C, and from Lua in nginx. Its argument is a folder in memory, in which
//! `scripts/bench` has installed the C library and built `benches/c/calls.c`.

use std::ffi::{CString, c_char};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use libloading::Library;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use shmstat::{Counter, Kind, Labels, Reader, Segment};
use shmstat_benches::work::Lone;
use shmstat_benches::{Contender, Timing, print_head, print_row, race};

#[derive(Labels)]
struct Request<'a> {
    route: &'a str,
    status: &'a str,
}

#[derive(Kind)]
#[kind(labels = Request)]
struct Labelled {
    count: Counter,
}

fn main() {
    let folder = std::env::args().nth(1).expect("a folder");
    print_head();
    from_c(&folder);
    in_nginx(&folder);
}

fn total(reader: &Reader, kind: &str) -> u64 {
    reader.kind(kind).unwrap().unwrap().series[0].total[0].as_f64().unwrap() as u64
}

fn from_c(folder: &str) {
    let path = format!("{folder}/calls");
    let segment = Segment::create(&path).unwrap();
    let (held, labelled) =
        (segment.register::<Lone>().unwrap().series(()), segment.register::<Labelled>().unwrap());
    // SAFETY: the library is ours, these are its functions' types, and it is never unloaded.
    let [increment, look_up] = unsafe {
        let library = Box::leak(Box::new(Library::new(format!("{folder}/calls.so")).unwrap()));
        library.get::<extern "C" fn(*const c_char)>(b"set_up").unwrap()(
            CString::new(path).unwrap().as_ptr(),
        );
        ["increment", "look_up"]
            .map(|name| *library.get::<extern "C" fn(usize)>(name.as_bytes()).unwrap())
    };
    let request = || std::hint::black_box(Request { route: "/api/items/7", status: "200" });
    let [held_in_c, held, labelled_in_c, labelled] = race([
        Contender::batched("", |calls| increment(calls)),
        Contender::new("from Rust", |_| held.update(|m| m.count.inc())),
        Contender::batched("", |calls| look_up(calls)),
        Contender::new("from Rust", |_| labelled.update(request(), |m| m.count.inc())),
    ]);
    let totals = ["held_in_c", "lone", "labelled_in_c", "labelled"]
        .map(|kind| total(&segment.reader(), kind));
    assert_eq!(totals, [held_in_c, held, labelled_in_c, labelled].map(|timing| timing.calls));
    print_row("`shmstat_inc`, through the shared library", held_in_c, &[held]);
    print_row("`shmstat_update`, with two labels", labelled_in_c, &[labelled]);
}

fn in_nginx(folder: &str) {
    let mut nginx = Command::new("/usr/sbin/nginx")
        .args([
            "-e",
            "stderr",
            "-p",
            folder,
            "-c",
            concat!(env!("CARGO_MANIFEST_DIR"), "/c/nginx.conf"),
        ])
        .env("LD_LIBRARY_PATH", format!("{folder}/lib"))
        .stdout(Stdio::piped())
        .spawn()
        .expect("install nginx and its Lua module");
    let line = BufReader::new(nginx.stdout.take().unwrap()).lines().next();
    kill(Pid::from_raw(nginx.id() as i32), Signal::SIGTERM).unwrap();
    nginx.wait().unwrap();
    let numbers =
        Vec::from_iter(line.unwrap().unwrap().split(' ').map(|it| it.parse::<f64>().unwrap()));
    assert_eq!(
        total(&Reader::open(format!("{folder}/segment")).unwrap(), "hits"),
        numbers[3] as u64
    );
    let timing = |name, at: usize| Timing { name, nanoseconds: numbers[at], calls: 0 };
    let dictionary = [timing("`ngx.shared.DICT:incr`", 2)];
    print_row("Two nginx workers, `inc` on one held series", timing("", 0), &dictionary);
    print_row("The same, by its label", timing("", 1), &dictionary);
}
