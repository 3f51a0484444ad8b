"""Activities, waits and progress."""

import asyncio
import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import greenlet
import pytest

import shmstat
from shmstat import activity, progress, wait
from support import BIN, busy_slots, in_killed_worker, python
from support import run as command

pytestmark = pytest.mark.usefixtures("registry")


def test_blocks_nest_in_a_threads_own_slot():
    with activity("outer"), progress("export", 10) as job:
        with activity("inner \udc80"), wait("db:query"), wait("net:read"):
            job.advance()
            job.advance(2)
            assert busy_slots() == [("inner \ufffd", "db:query", "net:read", ("export", "", 3, 10))]
        job.set("index", 1, 4)
        job.set_done(2)
        assert busy_slots() == [("outer", ("export", "index", 2, 4))]
    assert busy_slots() == []
    assert [slot["thread_id"] for slot in shmstat.snapshot()["slots"]] == [
        threading.get_native_id()
    ]


def test_a_wait_has_the_help_that_it_is_given_or_else_the_standard_one(tmp_path):
    code = """
        import shmstat
        for name, text in [("wal:flush", ""), ("wal:flush", "The log."), ("db:query", "")]:
            with shmstat.wait(name, help=text):
                pass
        shmstat.wait("dns:lookup", help="A name server.")(print)
    """
    python(code, SHMSTAT_SEGMENT=tmp_path / "shop")
    listed = json.loads(command(BIN / "shmstat", "waits", tmp_path / "shop", "--json").stdout)
    assert {row["wait"]: row["help"] for row in listed} == {
        "db:query": "Waiting for a database to answer.",
        "dns:lookup": "A name server.",
        "wal:flush": "The log.",
    }


def test_decorators_cover_a_call_and_a_coroutine_also_when_it_fails():
    job = progress("job", 2)

    def decorate(function):
        return activity("a")(wait("w:x")(job(function)))

    @decorate
    def call():
        job.advance()
        raise KeyError(busy_slots())

    @decorate
    async def run():
        await asyncio.sleep(0)
        job.advance()
        raise KeyError(busy_slots())

    for work in (call, lambda: asyncio.run(run()), call):
        with pytest.raises(KeyError) as raised:
            work()
        assert raised.value.args[0] == [("a", "w:x", ("job", "", 1, 2))]
        assert busy_slots() == []


def test_mistakes_are_refused_and_leave_nothing():
    with pytest.raises(ValueError, match="class:event"), wait("query"):
        pass
    with pytest.raises(ValueError, match="class:event"):
        wait("query")(print)
    with pytest.raises(ValueError, match="units of work"), progress("job") as job:
        job.advance(-1)
    assert busy_slots() == []


def test_overlapping_coroutines_each_have_a_row_and_leave_nothing():
    shared = wait("db:query")

    async def request(name, go):
        with activity(name), shared:
            await go.wait()

    async def overlap():
        events = {name: asyncio.Event() for name in "abc"}
        tasks = {name: asyncio.create_task(request(name, go)) for name, go in events.items()}
        await asyncio.sleep(0)
        assert busy_slots() == [(name, "db:query") for name in "abc"]
        events["a"].set()
        tasks["c"].cancel()
        await asyncio.wait([tasks["a"], tasks["c"]])
        assert busy_slots() == [("b", "db:query")]
        events["b"].set()
        await tasks["b"]

    asyncio.run(overlap())
    assert (busy_slots(), len(shmstat.snapshot()["slots"])) == ([], 1)


def test_overlapping_greenlets_each_have_a_row_and_leave_nothing():
    def request(name):
        with activity(name), wait(f"db:{name}"):
            greenlet.getcurrent().parent.switch()

    requests = {name: greenlet.greenlet(request) for name in "abc"}
    for name in requests:
        requests[name].switch(name)
    assert busy_slots() == [(name, f"db:{name}") for name in "abc"]
    requests["a"].switch()
    del requests["c"]
    assert busy_slots() == [("b", "db:b")]
    requests["b"].throw()
    assert (busy_slots(), len(shmstat.snapshot()["slots"])) == ([], 1)


def test_a_wait_in_a_child_task_or_a_thread_counts_for_its_request():
    look = wait("db:query")(busy_slots)

    async def child():
        return look()

    async def outlive(go):
        await go.wait()
        return look()

    async def request():
        go = asyncio.Event()
        with activity("GET /"):
            assert await asyncio.to_thread(look) == [("GET /", "db:query")]
            assert await asyncio.create_task(child()) == [("GET /", "db:query")]
            later = asyncio.create_task(outlive(go))
        go.set()
        assert await later == [("", "db:query")]

    asyncio.run(request())
    assert busy_slots() == []


def test_a_crowd_of_coroutines_takes_a_bounded_number_of_slots():
    async def request(number):
        with activity(str(number)), wait("db:query"):
            for _ in range(2 + number * 7 % 5):
                await asyncio.sleep(0)

    async def crowd():
        tasks = asyncio.gather(*map(request, range(1200)))
        await asyncio.sleep(0)
        assert len(shmstat.snapshot()["slots"]) == 1 + 1024
        await tasks

    asyncio.run(crowd())
    assert (busy_slots(), len(shmstat.snapshot()["slots"])) == ([], 1)


def test_an_abandoned_coroutine_leaves_nothing():
    async def request():
        with activity("a"), wait("db:query"):
            await asyncio.Event().wait()

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(request())
    loop.run_until_complete(asyncio.sleep(0))
    assert busy_slots() == [("a", "db:query")]
    loop.close()
    del task
    gc.collect()
    assert busy_slots() == []


def test_a_block_that_another_thread_ends_goes_at_its_own_threads_next():
    def rows():
        with activity("stream"), wait("db:cursor"):
            yield

    stream = rows()
    next(stream)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(stream.close).result()
    with activity("next"):
        assert busy_slots() == [("next",)]
    assert busy_slots() == []


def test_other_threads_may_advance_a_job():
    with progress("job", 100) as job:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(job.advance, [1] * 100))
        assert ("", ("job", "", 100, 100)) in busy_slots()
    assert busy_slots() == []


def test_a_killed_worker_leaves_its_role_and_last_activity_and_not_its_parents():
    def work():
        inherited.__exit__(None, None, None)
        shmstat.set_role("worker")
        doomed.__enter__()

    inherited, doomed = activity("parent"), activity("POST /export")
    with inherited:
        in_killed_worker(work)
        assert busy_slots() == [("parent",)]
    [departure] = shmstat.snapshot()["departures"]
    slot = departure["slot"]
    assert (slot["role"], slot["activity"]["text"]) == ("worker", "POST /export")
    assert not departure["orderly"]


def test_states_and_attributes_go_to_the_slot_of_the_thread_or_task():
    def shown():
        slots = shmstat.snapshot()["slots"]
        return [(s["state"]["name"], s["state"]["idle"], dict(s["attributes"])) for s in slots]

    async def request():
        with activity("GET /"):
            shmstat.set_state("active")
            await asyncio.to_thread(shmstat.set_attribute, "user", 7)
            return shown()

    shmstat.set_state("idle", idle=True)
    shmstat.set_attribute("queue", "mail")
    thread = ("idle", True, {"queue": "mail"})
    assert asyncio.run(request()) == [thread, ("active", False, {"user": "7"})]
    shmstat.set_attribute("queue", None)
    assert shown() == [("idle", True, {})]


def test_names_without_end_fail_no_request_and_take_no_more_memory(folder):
    code = """
        import os, re, shmstat
        def megabytes():
            return int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
        sizes = []
        for batch in range(3):
            for number in range(20_000):
                with shmstat.wait(f"db:{batch}-{number:{WIDTH}}"):
                    pass
            sizes.append(megabytes())
        # AddressSanitizer keeps what is freed.
        assert sizes[2] - sizes[0] < 4 or "ASAN_OPTIONS" in os.environ, sizes
        shmstat.set_state("one more")
        app = shmstat.WSGIMiddleware(lambda environ, start: [b"ok"])
        print(app({"REQUEST_METHOD": "GET"}, None))
        shmstat.set_role("late")
    """
    # One segment runs out of names, and the other of room.
    for width, size in [(1, "64M"), (200, "3M")]:
        settings = {"SHMSTAT_SEGMENT": folder / size, "SHMSTAT_MAX_SIZE": size}
        assert python(code.replace("{WIDTH}", str(width)), **settings).stdout == "[b'ok']\n"


def test_a_snapshot_gives_totals_and_shares(folder):
    hits = shmstat.Counter("hits", "h", ["a"], registry=None).labels("x")
    hits.inc(2)
    in_killed_worker(hits.inc)
    [series] = shmstat.snapshot(folder / "segment", shares=True)["kinds"][0]["series"]
    parts = [series[part]["total"] for part in ("total", "live", "exited")]
    assert (series["labels"], parts) == (["x"], [3, 2, 1])
    assert [share["values"] for share in series["shares"]] == [{"total": 2}]
