"""Why processes have ended."""

import os
import signal
import subprocess
import sys

import pytest

import shmstat
from backends import redis_server
from servers import running, serving
from support import APPS, BIN, environment, python, until

OUTSIDE = APPS / "instrumenting"


def departures(segment):
    return shmstat.snapshot(segment)["departures"]


def only(segment, cause):
    """Waits for the departure with that cause."""
    [gone] = until(lambda: [one for one in departures(segment) if one["cause"] == cause])
    return gone


def in_flight(gone):
    return [(slot["activity"]["text"], slot["route"]) for slot in gone["requests"]]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("deeds.fail()", "exception"),
        ("sys.excepthook = print; deeds.fail()", "exception"),
        ("sys.exit(3)", "exit"),
        ("code.InteractiveInterpreter().runsource('1 / 0')", "exit"),
    ],
)
def test_only_an_uncaught_exception_is_a_failure(folder, ending, cause):
    code = f"import code, deeds, sys, shmstat; shmstat.Counter('a', 'b').inc(); {ending}"
    settings = environment(SHMSTAT_SEGMENT=folder / "s")
    subprocess.run([sys.executable, "-c", code], cwd=APPS, env=settings, capture_output=True)
    [gone] = departures(folder / "s")
    assert (gone["cause"], gone["orderly"]) == (cause, cause == "exit")
    if cause == "exception":
        assert gone["stack"].endswith(", in fail\nKeyError: 'no such thing'\n")


def test_the_children_of_multiprocessing(folder):
    code = """
        import multiprocessing, deeds, probe, shmstat
        def work(deed):
            shmstat.set_role(deed)
            deeds.do(deed)
        for deed in "ok", "fail", "crash":
            child = multiprocessing.get_context("fork").Process(target=work, args=[deed])
            child.start()
            child.join()
    """
    python(code, SHMSTAT_SEGMENT=folder / "s")
    facts = ("cause", "orderly", "exit_status", "signal")
    found = {one["slot"]["role"]: tuple(map(one.get, facts)) for one in departures(folder / "s")}
    assert found["ok"] == ("exit", True, 0, None)
    assert found["fail"] == ("exception", False, 1, None)
    assert found["crash"] == ("signal", False, None, signal.SIGSEGV)


@pytest.mark.parametrize("how", ["instrumented", "preloaded", "imported by the worker"])
def test_a_gunicorn_timeout_has_its_request_and_stack(folder, how):
    segment, settings = folder / "s", {"PYTHONPATH": OUTSIDE} if how == "instrumented" else {}
    arguments = ["--workers", 1, "--timeout", 3, *(["--preload"] if how == "preloaded" else [])]
    with serving(
        "gunicorn", *arguments, "plain_deeds:app", SHMSTAT_SEGMENT=segment, **settings
    ) as server:
        with server.connect() as connection:
            connection.request("GET", "/do/hang")
            gone = only(segment, "timeout")
        assert (gone["orderly"], in_flight(gone)) == (False, [("GET /do/hang", None)])
        assert gone["stack"].endswith(", in hang\n")
        if how != "imported by the worker":
            assert server.get("/do/crash") is None
            gone = only(segment, "signal")
            assert (gone["signal"], in_flight(gone)) == (signal.SIGSEGV, [("GET /do/crash", None)])


def test_an_abort_from_elsewhere_is_no_timeout(folder):
    segment = folder / "s"
    with serving("gunicorn", "--workers", 1, "plain_deeds:app", SHMSTAT_SEGMENT=segment):
        os.kill(shmstat.snapshot(segment)["slots"][0]["process"]["pid"], signal.SIGABRT)
        assert [gone["cause"] for gone in until(lambda: departures(segment))] == ["exit"]


def test_a_gunicorn_worker_that_cannot_load_its_application(folder):
    command = [BIN / "gunicorn", "--bind", f"unix:{folder}/socket", "--no-control-socket"]
    with running(
        [*command, "plain_deeds:app"], SHMSTAT_SEGMENT=folder / "s", FAIL_TO_LOAD=1
    ) as master:
        assert master.wait() != 0
    assert "in fail\nKeyError" in only(folder / "s", "exception")["stack"]


def test_celery_tasks_recycling_a_time_limit_and_a_crash(folder):
    segment = folder / "s"
    command = [BIN / "celery", "-A", "unchanged_celery", "worker", "--concurrency", 4]
    command += ["--max-tasks-per-child", 1, "--without-mingle", "--without-gossip"]
    send = "import unchanged_celery as c; [c.app.send_task('deeds.' + name) for name in %r]"
    with redis_server() as port:
        broker = f"redis://127.0.0.1:{port}"
        with running(command, SHMSTAT_SEGMENT=segment, PYTHONPATH=OUTSIDE, BROKER=broker):
            python(send % ["hang", "ok", "fail", "crash"], BROKER=broker)
            until(lambda: sum(gone["cause"] != "unknown" for gone in departures(segment)) == 4)
            late, crashed = only(segment, "timeout"), only(segment, "signal")
            snapshot = shmstat.snapshot(segment)
    assert (late["orderly"], in_flight(late)) == (False, [("deeds.hang", "deeds.hang")])
    assert ", in hang\n" in (late["stack"] or late["slot"]["stack"])
    assert (crashed["signal"], in_flight(crashed)) == (signal.SIGSEGV, [("deeds.crash",) * 2])
    assert sum(gone["orderly"] for gone in snapshot["departures"]) == 2
    kinds = {kind["name"]: [one["labels"] for one in kind["series"]] for kind in snapshot["kinds"]}
    for labels in ["deeds.ok", "SUCCESS"], ["deeds.fail", "FAILURE"]:
        assert labels in kinds["celery_tasks"] and labels[:1] in kinds["celery_task_seconds"]


def test_a_child_of_multiprocessing_can_still_be_pickled(folder):
    code = """
        import multiprocessing, pickle, sys, shmstat

        class Child(multiprocessing.get_context("fork").Process):
            def run(self):
                pickle.dumps(self.run.__func__)
                sys.exit("run" in vars(self))

        child = Child()
        child.start()
        child.join()
        print(child.exitcode)
    """
    assert python(code, SHMSTAT_SEGMENT=folder / "segment").stdout == "0\n"
