"""What prometheus_client's multiprocess mode gets wrong."""

import asyncio
import contextlib
import inspect
import itertools
import math
import mmap
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

import shmstat
from shmstat import Counter, Enum, Gauge, Histogram, Info, Summary
from support import BIN, in_killed_worker, parse, python, run, samples, scrape, until, worker


@pytest.mark.parametrize(
    ("mode", "while_alive", "afterwards"),
    [
        ("sum", 9, 9),
        ("livesum", 9, 2),
        ("max", 7, 7),
        ("livemax", 7, 2),
        ("mostrecent", 7, 7),
        ("livemostrecent", 7, 2),
        ("min", -7, -7),
        ("livemin", -7, 2),
    ],
)
def test_a_killed_workers_live_gauge_goes_with_no_hook(registry, mode, while_alive, afterwards):
    gauge = Gauge("g", "h", multiprocess_mode=mode, registry=registry)
    gauge.set(2)
    with worker(lambda: gauge.set(-7 if "min" in mode else 7)):
        assert scrape(registry) == {"g": while_alive}
    assert scrape(registry) == {"g": afterwards}


@pytest.mark.parametrize("mode", ["all", "liveall"])
def test_a_gauge_for_each_process_drops_the_dead(registry, mode):
    gauge = Gauge("g", "h", multiprocess_mode=mode, registry=registry)
    gauge.set(2)
    ours = {f"g{{pid={os.getpid()}}}": 2}
    with worker(lambda: gauge.inc(7)) as pid:
        assert scrape(registry) == {**ours, f"g{{pid={pid}}}": 7}
    assert scrape(registry) == ours


@pytest.mark.parametrize("mode", ["min", "livemin", "mostrecent", "all"])
def test_a_child_that_never_set_a_gauge_adds_no_zero(registry, mode):
    gauge = Gauge("g", "h", multiprocess_mode=mode, registry=registry)
    assert scrape(registry) == {}
    gauge.set(5)

    def declare_and_record_others():
        Gauge("g", "h", multiprocess_mode=mode, registry=None)
        Counter("c", "h", registry=None).inc()

    with worker(declare_and_record_others):
        assert list(scrape(registry).values()) == [5]


def test_remove_clear_and_reset_act_on_all_processes(registry):
    hits = Counter("hits", "h", ["a", "b"], registry=registry)
    held = hits.labels("x", "1")

    def record():
        for a in "xyz":
            for b in "12":
                hits.labels(a, b).inc()

    in_killed_worker(record)
    with worker(record):
        hits.remove("x", "1")
        hits.remove_by_labels({"a": "y"})
        hits.labels("z", "1").reset()
        left = {"hits_total{a=x,b=2}": 2, "hits_total{a=z,b=1}": 0, "hits_total{a=z,b=2}": 2}
        assert scrape(registry) == left
        in_killed_worker(hits.clear)
        assert scrape(registry) == {}
    held.inc()
    assert scrape(registry) == {"hits_total{a=x,b=1}": 1}


def test_info_and_enum_keep_the_last_value_that_any_process_gave(registry):
    build = Info("build", "h", registry=registry)
    phase = Enum("phase", "h", states=["new", "busy"], registry=registry)
    assert scrape(registry) == {"phase{phase=new}": 1, "phase{phase=busy}": 0}
    build.info({"version": "1", "host": "a"})
    in_killed_worker(lambda: (build.info({"version": "2"}), phase.state("busy")))
    # A new worker declares them again.
    in_killed_worker(lambda: Info("build", "h", registry=None))
    in_killed_worker(lambda: Enum("phase", "h", states=["new", "busy"], registry=None))
    expected = {"build_info{version=2}": 1, "phase{phase=new}": 0, "phase{phase=busy}": 1}
    assert scrape(registry) == expected


def test_a_new_release_of_an_enum_drops_the_states_that_it_no_longer_has(registry):
    in_killed_worker(lambda: Enum("e", "h", states=["a", "b", "c"], registry=None).state("c"))
    Enum("e", "h", states=["a", "b"], registry=registry)
    assert scrape(registry) == {"e{e=a}": 1, "e{e=b}": 0}


def test_racing_processes_leave_one_info_and_one_state(registry):
    build = Info("build", "h", registry=registry)
    phase = Enum("phase", "h", states=list("abc"), registry=registry)

    def insist(value):
        for _ in range(30):
            build.info({"by": value})
            phase.state(value)

    for _ in range(10):
        with contextlib.ExitStack() as stack:
            racers = [stack.enter_context(worker(lambda v=v: insist(v), wait=False)) for v in "abc"]
            for finished in racers:
                finished()
        shown = [name.split("{")[0] for name, value in scrape(registry).items() if value]
        assert shown == ["build_info", "phase"]


@pytest.mark.parametrize("labels", [[], ["job"]])
def test_an_info_or_an_enum_has_one_whole_value_during_a_change_and_after_a_kill(registry, labels):
    build = Info("build", "h", labels, registry=registry)
    phase = Enum("phase", "h", labels, states=list("abc"), registry=registry)
    build, phase = (one.labels("x") if labels else one for one in (build, phase))
    build.info({"a": "0", "b": "0"})

    def change_for_ever():
        for number in itertools.count(1):
            build.info({"a": str(number), "b": str(number)})
            phase.state("abc"[number % 3])

    def version():
        shown = [name for name, on in parse(shmstat.generate_latest(registry)).items() if on]
        assert [name.split("{")[0] for name in shown] == ["build_info", "phase"]
        return re.match(r"build_info{a=(\d+),b=\1\b", shown[0])[1]

    for _ in range(15):
        before = version()
        with worker(change_for_ever, wait=False), worker(change_for_ever, wait=False):
            until(lambda before=before: version() != before)
            for _ in range(30):
                version()
    version()
    build.info({"a": "0", "b": "0"})
    kinds = {kind["name"]: kind for kind in shmstat.snapshot()["kinds"]}
    assert (version(), len(kinds["build"]["series"])) == ("0", 4)


def test_a_scrape_that_is_stopped_while_an_info_changes_still_shows_it(registry):
    build = Info("build", "h", ["job"], registry=registry)
    # A reading passes the rows that x will use, and then takes long over the others.
    for job in range(200):
        build.labels(job).info({"v": "first"})
    for job in range(8):
        build.remove(job)
    build.labels("x").info({"v": "first"})
    pages, misses, pid = range(3)
    shared = memoryview(mmap.mmap(-1, 24)).cast("Q")

    def scrape_for_ever():
        shared[pid] = os.getpid()
        while True:
            page = shmstat._collect.read({"build"}).text(False, False)
            shared[misses] += b'job="x"' not in page
            shared[pages] += 1

    with worker(scrape_for_ever, wait=False):
        for number in range(100):
            before = shared[pages]
            until(lambda before=before: shared[pages] > before)
            os.kill(shared[pid], signal.SIGSTOP)
            os.waitpid(shared[pid], os.WUNTRACED)
            for step in range(5):
                build.labels("x").info({"v": f"{number}.{step}"})
            os.kill(shared[pid], signal.SIGCONT)
    assert shared[misses] == 0


def test_a_kill_after_each_step_of_a_change_leaves_the_new_value(registry, folder):
    build = Info("build", "h", registry=registry)
    phase = Enum("phase", "h", states=list("abc"), registry=registry)

    def change(metric, value, steps):
        def count(frame, event, called):
            nonlocal steps
            if event == "c_return" and called.__name__ in ("set_flag", "remove"):
                steps -= 1
                steps or os.kill(os.getpid(), signal.SIGKILL)

        if os.fork() == 0:
            sys.setprofile(count)
            metric(value)
            os._exit(0)
        assert os.wait()[1] == signal.SIGKILL

    build.info({"v": "first"})
    for steps, state in [(1, "b"), (1, "c"), (2, "a"), (2, "b")]:
        change(build.info, {"v": state}, steps)
        change(phase.state, state, steps)
        expected = {f"build_info{{v={state}}}", f"phase{{phase={state}}}"}
        by_command = parse(run(BIN / "shmstat", "metrics", folder / "segment").stdout)
        for page in (scrape(registry), by_command):
            assert {name for name, on in page.items() if on and "shmstat_" not in name} == expected


def test_an_info_that_is_overtaken_in_mid_change_leaves_the_newer_value(registry):
    build = Info("build", "h", registry=registry)

    def overtake(frame, event, called):
        if event == "c_return" and called.__name__ == "set_flag":
            sys.setprofile(None)
            in_killed_worker(lambda: [build.info({"v": version}) for version in "abcde"])

    sys.setprofile(overtake)
    build.info({"v": "slow"})
    assert scrape(registry) == {"build_info{v=e}": 1}


def test_an_info_with_room_for_one_series_still_changes(registry):
    build = Info("build", "h", registry=registry, series_limit=1)
    for version in "123":
        build.info({"v": version})
    assert [name for name in scrape(registry) if "overflow" not in name] == ["build_info{v=3}"]


def test_a_worker_lets_go_of_the_children_that_another_process_removes(everyone, compat):
    jobs = Counter("jobs", "h", ["job"], registry=None)
    held = jobs.labels("held")
    for batch in range(6):
        for number in range(1000):
            jobs.labels(f"{batch}-{number}").inc()
        held.inc()
        in_killed_worker(jobs.clear)
        assert len(jobs._metrics) < 2600
    assert samples(jobs.collect()) == {}
    held.inc()
    assert samples(jobs.collect())["jobs_total{job=held}"] == 1


def test_a_histogram_is_never_torn_by_a_kill(registry):
    sizes = Histogram("sizes", "h", buckets=[1], registry=registry)

    def observe_for_ever():
        while True:
            sizes.observe(2)

    def count():
        seen = parse(shmstat.generate_latest(registry))
        assert seen["sizes_sum"] == 2 * seen["sizes_count"]
        return seen["sizes_count"]

    for _ in range(20):
        before = count()
        with worker(observe_for_ever, wait=False):
            until(lambda before=before: count() > before)
    assert count() >= 20


def test_the_file_does_not_grow_as_workers_come_and_go(registry):
    hits = Counter("hits", "h", ["a"], registry=registry)

    def size_after(exits):
        for _ in range(exits):
            in_killed_worker(lambda: [hits.labels(a).inc() for a in range(50)])
        return shmstat.snapshot()["segment"]["size"]

    assert size_after(30) * 1.2 >= size_after(120)
    assert set(scrape(registry).values()) == {150}


def test_decorators_cover_a_coroutines_whole_run(registry):
    took, failures = Summary("took", "h", registry=registry), Counter("bad", "h", registry=registry)
    running = Gauge("running", "h", multiprocess_mode="livesum", registry=registry)
    seen = []

    @took.time()
    @running.track_inprogress()
    @failures.count_exceptions()
    async def work():
        await asyncio.sleep(0)
        seen.append(registry.get_sample_value("running"))
        time.sleep(0.01)
        await asyncio.sleep(0)
        raise KeyError

    async def overlap():
        await asyncio.gather(work(), work(), return_exceptions=True)

    assert inspect.iscoroutinefunction(work)
    asyncio.run(overlap())
    totals = scrape(registry)
    assert seen == [2, 2]
    assert totals.pop("took_sum") >= 0.04
    assert totals == {"took_count": 2, "bad_total": 2, "running": 0}


def test_decorators_cover_a_generators_whole_run_and_pass_everything_on(registry):
    took, failures = Summary("took", "h", registry=registry), Counter("bad", "h", registry=registry)
    running = Gauge("running", "h", multiprocess_mode="livesum", registry=registry)

    def decorate(function):
        return took.time()(running.track_inprogress()(failures.count_exceptions()(function)))

    @decorate
    def rows():
        try:
            yield (yield registry.get_sample_value("running"))
        except KeyError:
            yield "caught"
        return "done"

    @decorate
    async def events():
        try:
            yield (yield registry.get_sample_value("running"))
        except KeyError:
            yield "caught"

    async def read():
        whole, failing, closed = events(), events(), events()
        seen = [await anext(whole), await whole.asend("sent"), await whole.athrow(KeyError())]
        assert (seen, await anext(whole, "done")) == ([1, "sent", "caught"], "done")
        await anext(failing), await anext(closed), await closed.aclose()
        with pytest.raises(OSError):
            await failing.athrow(OSError())

    assert inspect.isgeneratorfunction(rows) and inspect.isasyncgenfunction(events)
    whole, failing, closed = rows(), rows(), rows()
    assert [next(whole), whole.send("sent"), whole.throw(KeyError())] == [1, "sent", "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(whole)
    next(failing), next(closed), closed.close()
    with pytest.raises(OSError):
        failing.throw(OSError())
    asyncio.run(read())
    totals = scrape(registry)
    assert (totals["took_count"], totals["bad_total"], totals["running"]) == (6, 2, 0)


def test_a_timer_takes_its_labels_late_and_tells_its_duration(registry):
    took = Histogram("took", "h", ["result"], registry=registry)
    last = Gauge("last", "h", multiprocess_mode="mostrecent", registry=registry)
    with last.time() as outer, took.time() as timer:
        time.sleep(0.01)
        timer.labels(result="ok")
    assert 0.01 <= timer.duration <= outer.duration == scrape(registry)["last"]
    assert scrape(registry)["took_sum{result=ok}"] == timer.duration


def test_an_odd_label_value_cannot_spoil_a_scrape(registry):
    hits = Counter("hits", "Help \udc80\0.", ["a"], registry=registry)
    for value in ["\udc80", "\0", "\ud800", "a\r\nb", "x" * 5000, "fine"] * 2:
        hits.labels(value).inc()
    Info("build", "h", registry=registry).info({"a": "\udc80\0"})
    assert scrape(registry) == {
        "hits_total{a=\ufffd}": 6,
        "hits_total{a=a\r\nb}": 2,
        "hits_total{shmstat_overflow=true}": 2,
        "hits_total{a=fine}": 2,
        "build_info{a=\ufffd\ufffd}": 1,
    }
    if shutil.which("promtool"):
        page = shmstat.generate_latest(registry)
        subprocess.run(["promtool", "check", "metrics"], input=page, check=True)


def test_series_past_the_limit_keep_the_total_and_take_no_more_memory(registry):
    hits = Counter("hits", "h", ["a"], registry=registry, series_limit=10)
    for a in range(100):
        hits.labels(a).inc()
    totals = scrape(registry)
    assert (len(totals), totals["hits_total{shmstat_overflow=true}"]) == (11, 90)
    assert len(hits._metrics) <= 10


@pytest.mark.parametrize("mode", ["livesum", "max"])
def test_a_function_says_that_it_cannot_work_and_exports_no_zero(registry, mode):
    gauge, values = Gauge("g", "h", multiprocess_mode=mode, registry=registry), [4, 6]
    with pytest.warns(RuntimeWarning, match="function of gauge:g runs only"):
        gauge.set_function(values.pop)
    outsider = python(
        "import shmstat; print(shmstat.generate_latest().decode())",
        SHMSTAT_SEGMENT=shmstat._segment._homes[0].name,
    )
    assert "g" not in parse(outsider.stdout)
    assert parse(shmstat.generate_latest(registry)) == {"g": 6}
    assert registry.get_sample_value("g") == 4


def test_what_is_not_kept_is_warned_of_once(registry):
    hits, sizes = Counter("hits", "h", registry=registry), Summary("sizes", "h", registry=registry)
    level = Gauge("level", "h", multiprocess_mode="max", registry=registry)
    level.set(1)
    for call, warning in [
        (lambda: hits.inc(math.inf), "counter:hits ignores"),
        (lambda: sizes.observe(math.nan), "summary:sizes ignores"),
        (lambda: level.inc(math.nan), "gauge:level ignores"),
    ]:
        with pytest.warns(RuntimeWarning, match=warning) as warned:
            call()
        assert warned[0].filename == __file__
        call()
    assert scrape(registry) == {"hits_total": 0, "level": 1, "sizes_count": 0, "sizes_sum": 0}
    assert shmstat.snapshot()["shortages"]["values"] == 6
    with pytest.warns(RuntimeWarning, match="two different metrics are called level"):
        Counter("level", "h", registry=None)


def test_a_metric_that_the_segment_refuses_is_not_left_in_the_registry(registry):
    with pytest.raises(ValueError, match='label "pid" is needed'):
        Gauge("g", "h", ["pid"], registry=registry)
    Gauge("g", "h", ["pid"], multiprocess_mode="sum", registry=registry).labels(1).set(2)
    assert scrape(registry) == {"g{pid=1}": 2}
