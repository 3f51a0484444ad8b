//! Recording to a known series, and saying what a thread does, makes no allocation and no system call.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, sigaction};
use shmstat::{Combine, Definition, Field, Gauge, Histogram, Label, Maximum, Minimum, Selection};
use shmstat::{FutureExt, Handle, waits};
use shmstat_test_support::{Signal, WaitStatus, heap};

use crate::*;

const ROUNDS: u64 = 100;
/// Exit statuses. Those below are the number of a system call, plus one.
const ALLOCATED: c_int = 255;
const LAST_CALL: c_int = 253;

#[derive(Clone, Copy, Labels)]
struct Request<'a> {
    route: &'a str,
    status: u16,
}

#[derive(Kind)]
#[kind(labels = Request, role_label)]
struct Http {
    requests: Counter,
    seconds: Counter<f64>,
    latency: Histogram,
    fastest: Minimum<f64>,
    largest: Maximum,
    running: Gauge,
    #[field(combine = latest)]
    load: Gauge<f64>,
}

fn serve(m: &mut Http) {
    m.requests.inc();
    m.seconds.add(0.25);
    m.latency.observe(0.25);
    m.latency.observe(2.0);
    m.fastest.observe(0.25);
    m.largest.observe(512);
    m.running.inc();
    m.load.set(0.5);
}

#[derive(Debug, PartialEq)]
enum Cost {
    Nothing,
    Allocation,
    SystemCall(i64),
}

fn exit(status: c_int) -> ! {
    // SAFETY: it ends the process.
    unsafe { libc::_exit(status) }
}

extern "C" fn on_system_call(_: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a `siginfo_t`, in which `si_syscall` is the seventh `int`.
    exit(unsafe { *details.cast::<c_int>().add(6) }.min(LAST_CALL) + 1);
}

/// From now on, any system call but `exit_group` and `allowed` ends the process.
fn forbid_system_calls(allowed: i64) {
    let handler = SigHandler::SigAction(on_system_call);
    let step = |code: u32, k: u32, jt: u8| libc::sock_filter { code: code as u16, jt, jf: 0, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_exit_group as u32, 2),
        step(libc::BPF_JMP | libc::BPF_JEQ, allowed as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_TRAP, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the handler only exits, and the kernel copies the filter.
    unsafe {
        sigaction(Signal::SIGSYS, &SigAction::new(handler, SaFlags::empty(), SigSet::empty()))
            .unwrap();
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter), 0);
    }
}

/// In a new worker: runs `prepare`, runs what that returns once, and says what [`ROUNDS`] more cost.
fn cost_allowing<W: FnMut()>(allowed: i64, prepare: impl FnOnce() -> W) -> Cost {
    let worker = fork(|_| {
        let mut work = prepare();
        work();
        forbid_system_calls(allowed);
        let ((), usage) = heap::measure(|| (0..ROUNDS).for_each(|_| work()));
        exit(if usage.calls == 0 { 0 } else { ALLOCATED });
    });
    match worker.wait() {
        WaitStatus::Exited(_, 0) => Cost::Nothing,
        WaitStatus::Exited(_, ALLOCATED) => Cost::Allocation,
        WaitStatus::Exited(_, call) => Cost::SystemCall((call - 1).into()),
        status => panic!("the worker ended with {status:?}"),
    }
}

fn cost(work: impl FnMut()) -> Cost {
    cost_allowing(libc::SYS_exit_group, || work)
}

/// The one call to allow to work that reads the clock: none, unless this machine's clock needs it.
fn clock_call() -> i64 {
    match cost(|| _ = black_box(std::time::Instant::now())) {
        Cost::Nothing => libc::SYS_exit_group,
        _ => libc::SYS_clock_gettime,
    }
}

#[test]
fn the_measure_notices_one_allocation_and_one_system_call() {
    isolated(|| {
        assert_eq!(cost(|| {}), Cost::Nothing);
        assert_eq!(cost(|| drop(black_box(Box::new(1)))), Cost::Allocation);
        assert_eq!(cost(|| _ = nix::unistd::getppid()), Cost::SystemCall(libc::SYS_getppid));
    });
}

#[test]
fn a_typed_update_of_every_sort_of_field_costs_nothing() {
    isolated(|| {
        let shop = Shop::unnamed();
        shop.segment.set_role("worker").unwrap();
        let http = shop.segment.register::<Http>().unwrap();
        let long = "/cart".repeat(500);
        let requests = ["/cart", &long].map(|route| Request { route, status: 200 });
        let held = http.series(requests[0]);
        let record = || {
            shop.count(1);
            held.update(serve);
            requests.into_iter().for_each(|request| http.update(request, serve));
            http.update_with_text(requests[0], "GET /cart", serve);
        };
        assert_eq!(cost(record), Cost::Nothing);
        assert_eq!(shop.live_and_exited(), (0, ROUNDS + 1));
        let cart = shop.reader.series("http", &["/cart", "200", "worker"]).unwrap().unwrap();
        assert_eq!(cart.total("requests").unwrap().as_u64(), Some(3 * (ROUNDS + 1)));
    });
}

#[test]
fn guards_durations_and_every_sort_of_label_cost_nothing() {
    #[derive(Label)]
    enum Method {
        Get,
    }

    #[derive(Labels)]
    struct Visit {
        tenant: String,
        user: Option<String>,
        method: Method,
        tls: bool,
        peer: IpAddr,
    }

    #[derive(Kind)]
    #[kind(labels = &Visit, series_limit = 2)]
    struct Visits {
        running: Gauge,
        busy: Counter<Duration>,
        slowest: Maximum<Duration>,
        largest: Maximum<u64>,
        latency: Histogram,
    }

    fn finish(m: &mut Visits, took: Duration) {
        m.busy.add(took);
        m.slowest.observe(took);
        m.largest.observe(512);
        m.latency.observe_duration(took);
    }

    isolated(|| {
        let segment = Segment::unnamed().unwrap();
        let visits = segment.register::<Visits>().unwrap();
        // The third overflows, and so is formatted each time.
        let peers: [IpAddr; 3] =
            [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into(), [0xff; 16].into()];
        let all = peers.map(|peer| Visit {
            tenant: "acme".into(),
            user: peer.is_ipv4().then(|| "ann".into()),
            method: Method::Get,
            tls: true,
            peer,
        });
        let held = visits.series(&all[0]);
        let record = || {
            let _guards = (held.hold(|m| &mut m.running), held.time(finish));
            for visit in &all {
                let _guards = (visits.hold(visit, |m| &mut m.running), visits.time(visit, finish));
            }
        };
        assert_eq!(cost_allowing(clock_call(), || record), Cost::Nothing);
        let snapshot = segment.reader().snapshot().unwrap();
        let mut counts =
            Vec::from_iter(Visits::all_totals(&snapshot).map(|(_, all)| all.latency.count()));
        counts.sort_unstable();
        assert_eq!(counts, [1, 1, 2].map(|each| each * (ROUNDS + 1)));
    });
}

#[test]
fn a_dynamic_update_of_up_to_sixteen_changes_costs_nothing() {
    const COUNTERS: usize = 15;
    isolated(|| {
        let segment = Segment::unnamed().unwrap();
        let definition = Definition::new("jobs")
            .label("queue")
            .field(Field::histogram("duration", [0.1, 1.0]))
            .field(Field::gauge("running", Combine::Sum));
        let definition =
            (0..COUNTERS).fold(definition, |kind, n| kind.field(Field::counter(format!("c{n}"))));
        let jobs = segment.register_definition(definition).unwrap();
        let held = jobs.series(&["mail"]);
        let few = || {
            held.observe(0, 0.5);
            held.set(1, 3);
            held.add(2, 1);
            jobs.update(&["mail"], |update| (1..4).for_each(|field| update.add(field, 1)));
        };
        assert_eq!(cost(few), Cost::Nothing);
        let all = || held.update(|update| (1..COUNTERS + 2).for_each(|field| update.add(field, 1)));
        assert_eq!(cost(all), Cost::Nothing);
        let mail = segment.reader().series("jobs", &["mail"]).unwrap().unwrap();
        assert_eq!(mail.total("c0").unwrap().as_u64(), Some(3 * (ROUNDS + 1)));
    });
}

#[test]
fn more_held_series_than_a_thread_has_lines_cost_nothing() {
    isolated(|| {
        let shop = Shop::unnamed();
        let held: Vec<_> = (0..5000).map(|id| shop.hits.series(Id { id })).collect();
        assert_eq!(
            cost(|| held.iter().for_each(|hits| hits.update(|m| m.count.inc()))),
            Cost::Nothing
        );
        assert_eq!(shop.live_and_exited(), (0, 5000 * (ROUNDS + 1)));
    });
}

#[test]
fn an_update_that_overflows_is_refused_or_follows_a_reset_costs_nothing() {
    isolated(|| {
        let shop = Shop::unnamed();
        let http = shop.segment.register::<Http>().unwrap();
        shop.segment.set_series_limit("hits", 1).unwrap();
        let mut rounds = 0;
        let record = || {
            shop.spread(0..10);
            http.update(Request { route: "/", status: 200 }, |m| m.seconds.add(f64::NAN));
            if rounds == 0 {
                shop.segment.reset(&Selection::everything()).unwrap();
            }
            rounds += 1;
        };
        assert_eq!(cost_allowing(clock_call(), || record), Cost::Nothing);
        assert_eq!(shop.live_and_exited(), (0, 10 * ROUNDS));
        assert_eq!(shop.snapshot().shortages.values, ROUNDS + 1);
    });
}

#[test]
fn waits_and_attributes_cost_nothing() {
    isolated(|| {
        let shop = Shop::unnamed();
        let [outer, inner] =
            ["db:query", "io:read"].map(|name| shop.segment.wait_event(name).unwrap());
        let wait = || {
            let _waits = (outer.enter(), inner.enter());
            shop.segment.set_attribute("client", "10.0.0.7");
            shop.segment.clear_attribute("user");
        };
        assert_eq!(cost(wait), Cost::Nothing);
        let slot = &shop.snapshot().departures[0].slot;
        assert_eq!((slot.last_wait.as_deref(), slot.attributes.len()), (Some("io:read"), 1));
    });
}

#[test]
fn states_activities_and_progress_cost_nothing_on_a_threads_slot_or_a_tasks() {
    isolated(|| {
        let shop = Shop::unnamed();
        let (segment, query) = (&shop.segment, &shop.segment.wait_event("db:query").unwrap());
        let states = &[segment.state("active").unwrap(), segment.idle_state("idle").unwrap()];
        let long = &"SELECT ".repeat(500);
        let prepare = || {
            let (task, job) = (segment.task_slot(), segment.progress("export", 0));
            move || {
                for state in states {
                    state.set();
                    task.set_state(state);
                }
                drop((segment.activity(long), task.activity("GET /feed"), task.wait(query)));
                job.set("rows", 1, 10);
                job.advance(1);
            }
        };
        assert_eq!(cost_allowing(clock_call(), prepare), Cost::Nothing);
        let slot = &shop.snapshot().departures[0].slot;
        assert_eq!(slot.state.as_ref().unwrap().name, "idle");
        assert_eq!(slot.activity.as_ref().unwrap().text, "GET /feed");
    });
}

#[test]
fn statics_cost_nothing_without_a_segment_with_one_switched_off_or_in_a_task() {
    static HTTP: Handle<Http> = Handle::new();
    fn record() {
        let _waiting = waits::DB_QUERY.enter();
        HTTP.update(Request { route: "/cart", status: 200 }, serve);
        HTTP.update(Request { route: "/cart", status: 200 }, |m| m.requests.inc());
    }
    isolated(|| {
        assert_eq!(cost(record), Cost::Nothing);
        let shop = Shop::unnamed();
        shop.segment.set_default().unwrap();
        assert_eq!(cost(record), Cost::Nothing);
        let in_a_task = || {
            let slot = shop.segment.task_slot();
            move || {
                let task = pin!(async { record() }.in_slot(slot.clone()));
                assert!(task.poll(&mut Context::from_waker(Waker::noop())).is_ready());
            }
        };
        assert_eq!(cost_allowing(clock_call(), in_a_task), Cost::Nothing);
        shop.segment.switch_waits(false);
        shop.segment.switch_kind("http", false).unwrap();
        assert_eq!(cost(record), Cost::Nothing);
        let http = shop.segment.reader().kind("http").unwrap().unwrap();
        assert_eq!(http.series[0].total[0].as_u64(), Some(2 * 2 * (ROUNDS + 1)));
    });
}

#[test]
fn known_powers_of_two_and_exemplars_cost_nothing() {
    #[derive(Kind)]
    struct Calls {
        time: shmstat::ExponentialHistogram,
    }
    isolated(|| {
        let shop = Shop::unnamed();
        let calls = shop.segment.register::<Calls>().unwrap();
        let dynamic = shop.segment.register_definition(Calls::definition()).unwrap().series(&[]);
        let mut round = 0.0;
        let mut observe = || {
            // Other buckets of the same powers of two.
            round += 0.009;
            for value in [1e-9f64, 1.0, 1e6].map(|size| (size.log2().floor() + round).exp2()) {
                calls.update((), |m| {
                    [value, -value, 0.0].into_iter().for_each(|it| m.time.observe(it))
                });
                dynamic.observe(0, value);
            }
        };
        assert_eq!(cost(&mut observe), Cost::Nothing);
        let traced =
            || calls.update_with_exemplar((), &[("trace_id", "abc")], |m| m.time.observe(1.0));
        assert_eq!(cost_allowing(clock_call(), || traced), Cost::Nothing);
    });
}

#[test]
fn a_known_series_takes_no_part_in_upkeep_even_off_the_hot_path() {
    let segment = Segment::unnamed().unwrap();
    let jobs = Definition::new("jobs").label("id").field(Field::counter("done"));
    let jobs = segment.register_definition(jobs).unwrap();
    // An exemplar takes no shortcut.
    let count = |id: &str| jobs.update_with_exemplar(&[id], &[("a", "b")], |it| it.add(0, 1));
    fork(|_| (0..9000).for_each(|id| jobs.update(&[&id.to_string()], |it| it.add(0, 1)))).join();
    let dead = || segment.reader().check().unwrap().dead;
    let left = dead();
    // One of these pauses a fold, and so each later worker has a round of its own.
    (0..8).for_each(|_| fork(|_| count("0")).join());
    assert_eq!(cost_allowing(clock_call(), || || count("0")), Cost::Nothing);
    assert!(dead() >= left);
}
