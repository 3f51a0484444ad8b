"""The package on a platform that shmstat does not run on."""

import subprocess
import sys

from support import environment

# The standard library reads the platform when it is imported, so that comes first.
ELSEWHERE = """
import asyncio, importlib.metadata, sys, warnings, opentelemetry.metrics, prometheus_client
asyncio.new_event_loop().close()  # Which makes it choose the real system's loop.
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["shmstat._native", "grp", "pwd", "fcntl"]))
"""


def elsewhere(code, **settings):
    command = [sys.executable, "-c", ELSEWHERE + code]
    return subprocess.run(command, env=environment(**settings), capture_output=True, text=True)


def test_a_whole_program_runs_on_the_peers_metrics_with_one_warning(folder):
    done = elsewhere(
        """
import shmstat, shmstat.otel
from shmstat import *
from shmstat.multiprocess import MultiProcessCollector

shmstat.open("shop", mode=0o640), install(compat="strict"), instrument(), set_role("web")
hits = Counter("hits", "h", ["route"], series_limit=10)
latency = Histogram("latency", "h", buckets=EXPONENTIAL.schema(2))
Enum("phase", "h", ["a"], states=["x", "y"]).labels("1").state("y")
assert isinstance(hits, prometheus_client.Counter) and shmstat.__version__

@wait("db:query", help="h")
def query():
    return 7

def app(environ, start_response):
    with activity("GET /"), progress("job", 3) as job:
        job.advance(), job.set("phase", 1, 2), set_state("busy"), set_route("/")
        hits.labels("/").inc(query()), latency.observe(0.2), set_attribute("a", 1)
    return [b"ok"]

async def asynchronous(scope, receive, send):
    hits.labels("/async").inc()

assert WSGIMiddleware(app, namespace="x")({}, None) == [b"ok"]
asyncio.run(ASGIMiddleware(asynchronous)({}, None, None))
shmstat.otel.MeterProvider(interval=1).get_meter("m").create_counter("c").add(1)
print(generate_latest().decode())
""",
        SHMSTAT_SEGMENT=folder / "segment",
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Warning") == 1
    assert "prometheus_client's own" in done.stderr
    expected = ['hits_total{route="/"} 7.0', 'hits_total{route="/async"} 1.0']
    expected += ['latency_bucket{le="0.25"} 1.0', 'phase{a="1",phase="y"} 1.0']
    assert set(expected) <= set(done.stdout.splitlines())
    assert not list(folder.iterdir())


def test_what_needs_a_segment_says_why_there_is_none():
    for call in ("import shmstat; shmstat.snapshot()", "from shmstat.__main__ import *; main()"):
        done = elsewhere(call)
        assert done.returncode == 1
        assert "only on 64-bit Linux" in done.stderr.splitlines()[-1]
