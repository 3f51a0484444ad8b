"""gunicorn and uvicorn, with workers being recycled, reloaded and killed."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys

import pytest

import shmstat
from servers import Load, Server, running, serving
from support import BIN, busy_slots, python, require, run, until

ANSWERED = "http_requests_total{method=GET,route=,status=200}"
IN_PROGRESS = "http_requests_in_progress"
RECYCLED = ("--max-requests", 30)
WORKERS, MONITORING = 54321, 54322


def workers(server, segment):
    return {slot["process"]["pid"] for slot in shmstat.snapshot(segment)["slots"]} - {
        server.master.pid
    }


@contextlib.contextmanager
def stuck_request(server, segment):
    """Yields the pid of a worker that is stuck in a request, and then kills that worker."""
    # A worker that is being recycled may drop a connection that it has accepted.
    while True:
        with server.connect() as connection:
            connection.request("GET", "/stuck?token=secret")
            connection.sock.setblocking(False)
            until(lambda: ("GET /stuck", "db:lock") in busy_slots(segment) or is_closed(connection))
            if stuck := [slot for slot in shmstat.snapshot(segment)["slots"] if slot["waits"]]:
                yield stuck[0]["process"]["pid"]
                os.kill(stuck[0]["process"]["pid"], signal.SIGKILL)
                return


def is_closed(connection):
    try:
        return connection.sock.recv(1) == b""
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def put_through_its_paces(server, segment, page):
    """`page` is the server that is asked for the totals."""
    with Load(server) as load:
        load.wait_for(70)
        recycled = until(lambda: workers(server, segment))
        until(lambda: not recycled & workers(server, segment))
        load.wait_for(10)
        old = until(lambda: workers(server, segment))
        server.master.send_signal(signal.SIGHUP)
        until(lambda: not old & workers(server, segment))
        for _ in range(2):
            load.wait_for(20)
            with stuck_request(server, segment):
                pass
        load.wait_for(20)

    # A request is counted before its client has the answer. So every answer has been counted,
    # and a request that a kill cut off may have been.
    until(lambda: page.metrics()[IN_PROGRESS] == 0)
    before = page.metrics()
    assert sum(load.outcomes) <= before[ANSWERED] <= before["orders_total"] <= len(load.outcomes)

    server.order(70)
    with stuck_request(server, segment) as pid:
        until(lambda: page.metrics()[IN_PROGRESS] == 1)
        pid_and_thread = rf"{pid} +(\d+ +)?"
        row = pid_and_thread + "worker .*db:lock.*GET /stuck$"
        assert re.search(row, shmstat_says("ps", segment), re.MULTILINE)
    until(lambda: page.metrics()[IN_PROGRESS] == 0)

    after = page.metrics()
    for name in (ANSWERED, "orders_total", "http_latency_seconds_count{method=GET,route=}"):
        assert after[name] - before[name] == 70
    assert (after["build_info{version=1}"], busy_slots(segment)) == (1, [])
    snapshot = shmstat.snapshot(segment)
    assert snapshot["exits"]["unexplained"] >= 3
    # A worker that is reloaded while it still imports has never attached, and so is no exit.
    assert snapshot["exits"]["orderly"] >= len(recycled)
    exits = snapshot["exits"]
    assert exits["orderly"] + exits["unexplained"] >= len(recycled) + len(old) + 3
    assert not any(snapshot["shortages"].values())
    assert "secret" not in json.dumps(snapshot)


def shmstat_says(*arguments):
    return run(BIN / "shmstat", *arguments).stdout


@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["lazy", "preload"])
@pytest.mark.parametrize("worker_class", ["sync", "gthread", "gevent"])
def test_gunicorn(folder, worker_class, preload):
    threads = ["--threads", 4] if worker_class == "gthread" else []
    arguments = ["--worker-class", worker_class, *threads, *preload, *RECYCLED, "shop:wsgi"]
    with serving("gunicorn", *arguments, SHMSTAT_SEGMENT=folder / "shop") as server:
        put_through_its_paces(server, folder / "shop", server)


def test_uvicorn(folder):
    arguments = ["--limit-max-requests", 30, "--timeout-graceful-shutdown", 120, "shop:asgi"]
    with serving("uvicorn", *arguments, SHMSTAT_SEGMENT=folder / "shop") as server:
        put_through_its_paces(server, folder / "shop", server)


@pytest.mark.parametrize(("program", "app"), [("uvicorn", "asgi"), ("gunicorn", "wsgi")])
def test_a_worker_that_is_killed_as_its_answer_leaves_has_counted_it(folder, program, app):
    with serving(program, f"last_words:{app}", SHMSTAT_SEGMENT=folder / "shop") as server:
        assert server.get("/order") == b"ok"
        until(lambda: shmstat.snapshot(folder / "shop")["exits"]["unexplained"])
        assert server.metrics()[ANSWERED] == 1


def test_a_worker_that_uvicorn_shuts_down_leaves_in_order(folder):
    arguments = ["--workers", 1, "--lifespan", "on", "shop:asgi"]
    with serving("uvicorn", *arguments, SHMSTAT_SEGMENT=folder / "shop") as server:
        server.master.terminate()
        assert server.master.wait() == -signal.SIGTERM
    exits = shmstat.snapshot(folder / "shop")["exits"]
    assert (exits["orderly"], exits["unexplained"]) == (1, 0)


def test_a_deployment_that_wipes_its_folder_after_preloading(folder):
    python("import shop; shop.ORDERS.inc(1000)", PROMETHEUS_MULTIPROC_DIR=folder)
    arguments = ["--config", "wiping.conf.py", "--preload", *RECYCLED, "shop:wsgi"]
    with serving("gunicorn", *arguments, PROMETHEUS_MULTIPROC_DIR=folder) as server:
        put_through_its_paces(server, folder / "shmstat.db", server)


def test_profile_shows_where_a_worker_waits(folder):
    segment = folder / "shop"
    with (
        serving("gunicorn", "shop:wsgi", SHMSTAT_SEGMENT=segment) as server,
        stuck_request(server, segment),
    ):
        assert "db:lock" in shmstat_says("profile", segment, "--for", "200ms")


# The interpreter may lie where only root can read, so the command is loaded first.
AS_MONITORING = f"""
import os
from shmstat.__main__ import main
os.setgroups([]), os.setgid({MONITORING}), os.setuid({MONITORING})
main()
"""


def test_a_root_master_with_a_sidecar_of_another_user_and_pid_namespace(folder):
    apart = ["unshare", "--pid", "--fork"]
    is_root = os.geteuid() == 0
    require(is_root and subprocess.call([*apart, "true"]) == 0, "root, and a pid namespace")
    folder.chmod(0o755)
    segment = folder / "shop"
    settings = {"SHMSTAT_SEGMENT": segment, "SHMSTAT_MODE": "640", "SHMSTAT_GROUP": MONITORING}
    master = ["--preload", "--user", WORKERS, "--group", WORKERS, *RECYCLED, "shop:wsgi"]
    serve = [
        *apart,
        sys.executable,
        "-c",
        AS_MONITORING,
        "serve",
        segment,
        "--listen",
        "127.0.0.1:0",
    ]
    with (
        serving("gunicorn", *master, **settings) as server,
        running(serve, stdout=subprocess.PIPE) as sidecar,
    ):
        port = re.search(rb"127\.0\.0\.1:(\d+)", sidecar.stdout.readline())[1]
        assert {os.stat(f"/proc/{pid}").st_gid for pid in workers(server, segment)} <= {0, WORKERS}
        put_through_its_paces(server, segment, Server(int(port), sidecar))
