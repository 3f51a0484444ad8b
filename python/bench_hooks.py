#!/usr/bin/env python3
"""Times what `shmstat.instrument()` adds, beside OpenTelemetry's instrumentors, in Markdown.

It makes a release build in a virtual environment of its own. Three processes take turns: a plain
one, one with shmstat and one with OpenTelemetry's SDK, whose exporter throws everything away. Each
figure is the least of many runs, less that of the plain process. Every count is checked.
"""

import asyncio
import contextlib
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")).resolve()
PEERS = [
    "flask==3.1.3",
    "redis==8.2.1",
    "starlette==1.11.2",
    "opentelemetry-sdk==1.45.2",
    "opentelemetry-instrumentation-flask==0.66b2",
    "opentelemetry-instrumentation-sqlite3==0.66b2",
]
ROUNDS, LOOPS = 150, 100
# Each piece of work's name, and whether OpenTelemetry instruments it here.
WORK = {
    "wait": ("A wait: a Redis command in a request, without the network", False),
    "query": ("A SQLite statement in a request", True),
    "flask": ("A Flask request", True),
    "flask_with_query": ("A Flask request with one statement", True),
    "starlette": ("A Starlette request", False),
}


def use_shmstat(folder):
    import shmstat

    shmstat.open(f"{folder}/segment")
    shmstat.instrument()

    def count():
        kinds = {kind["name"]: kind["series"] for kind in shmstat.snapshot()["kinds"]}
        requests = sum(one["total"]["total"] for one in kinds["http_requests"])
        return requests + sum(one["total"]["calls"] for one in kinds["sql_statements"])

    return count


def use_opentelemetry(_folder):
    from opentelemetry import metrics, trace
    from opentelemetry.instrumentation.flask import FlaskInstrumentor
    from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

    batches = []

    class Discard(SpanExporter):
        def export(self, spans):
            batches.append(len(spans))
            return SpanExportResult.SUCCESS

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(Discard(), max_queue_size=100_000))
    trace.set_tracer_provider(provider)
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    FlaskInstrumentor().instrument()
    SQLite3Instrumentor().instrument()
    return lambda: provider.force_flush() and sum(batches)


def timed(work):
    start = time.perf_counter()
    for _ in range(LOOPS):
        work()
    return (time.perf_counter() - start) / LOOPS


def make_work():
    """Functions that each time one piece of work, by name."""
    import sqlite3

    import flask
    import redis
    from starlette.applications import Starlette
    from starlette.responses import PlainTextResponse
    from starlette.routing import Route
    from werkzeug.test import create_environ

    class Unconnected(redis.Redis):
        def _execute_command(self, *args, **options):
            pass

    cache, cursor, inside = Unconnected(), sqlite3.connect(":memory:").cursor(), []

    def query():
        cursor.execute("SELECT ? + 1", (1,))
        return str(cursor.fetchone())

    site = flask.Flask("bench")
    site.get("/users/<name>", endpoint="user")(lambda name: "ok")
    site.get("/orders/<name>", endpoint="order")(lambda name: query())
    site.get("/inside", endpoint="inside")(lambda: inside.append(timed(inside.pop())) or "ok")

    def request(path):
        environ = create_environ(path)

        def call():
            body = site(dict(environ), lambda status, headers, error=None: None)
            b"".join(body)
            body.close()

        return call

    def in_request(work):
        inside.append(work)
        request("/inside")()
        return inside.pop()

    async def user(_request):
        return PlainTextResponse("ok")

    async def ignore(_message=None):
        pass

    api = Starlette(routes=[Route("/users/{name}", user)])

    async def time_api():
        scope = {"type": "http", "method": "GET", "path": "/users/7", "headers": []}
        start = time.perf_counter()
        for _ in range(LOOPS):
            await api(dict(scope), ignore, ignore)
        return (time.perf_counter() - start) / LOOPS

    return {
        "wait": lambda: in_request(lambda: cache.execute_command("GET", "a")),
        "query": lambda: in_request(query),
        "flask": lambda: timed(request("/users/7")),
        "flask_with_query": lambda: timed(request("/orders/7")),
        "starlette": lambda: asyncio.run(time_api()),
    }


def obey(pipe, use, folder):
    count = use and use(folder)
    work = {**make_work(), "count": count}
    while name := pipe.recv():
        pipe.send(work[name]())


@contextlib.contextmanager
def subject(use):
    """Yields a function that has a new process do a piece of work, by name."""
    ours, theirs = multiprocessing.Pipe()

    def call(name):
        ours.send(name)
        return ours.recv()

    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="shmstat-bench-") as folder:
        spawn = multiprocessing.get_context("spawn")
        process = spawn.Process(target=obey, args=(theirs, use, folder))
        process.start()
        theirs.close()
        try:
            yield call
        finally:
            ours.send(None)
            process.join()


def main():
    print("| Work | Plain | shmstat adds | OpenTelemetry adds | Ratio |\n|---|---|---|---|---|")
    with subject(None) as plain, subject(use_shmstat) as ours, subject(use_opentelemetry) as theirs:
        for name, (title, has_peer) in WORK.items():
            calls = (plain, ours, theirs)[: 2 + has_peer]
            turns = [[call(name) * 1e6 for call in calls] for _ in range(ROUNDS)]
            base, *others = map(min, zip(*turns, strict=True))
            added, *peer = (other - base for other in others)
            beside = f"{peer[0]:.1f} µs | {added / peer[0]:.3f}" if peer else "|"
            print(f"| {title} | {base:.1f} µs | {added:.1f} µs | {beside} |", flush=True)
        # Each request and each statement is one, and so is a request that holds a loop.
        for call, expected in (ours, 5 * LOOPS + 2), (theirs, 4 * LOOPS + 1):
            if (found := call("count")) != ROUNDS * expected:
                sys.exit(f"{found} requests and statements were seen, not {ROUNDS * expected}")


def rerun_with_a_release_build():
    venv = TARGET / "python" / "bench"
    python = venv / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, HERE, *PEERS], check=True)
    # -I keeps this folder, which holds the package's source, off the module path.
    os.execv(python, [python, "-I", __file__, "--installed"])


if __name__ == "__main__":
    main() if sys.argv[1:] == ["--installed"] else rerun_with_a_release_build()
